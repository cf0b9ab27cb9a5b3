"""Arrays inside a kernel: loads, stores, atomics and scratch."""

from typing import Any, NoReturn

from tilemlir import dtypes
from tilemlir.dtypes import DType
from tilemlir.errors import LimitError, TraceError
from tilemlir.language import limits
from tilemlir.language.conversion import as_dtype, as_index, as_tile, convert, describe, launch_scalar
from tilemlir.language.elementwise import truth
from tilemlir.language.locations import here
from tilemlir.language.primitives import effect, emit
from tilemlir.language.session import current
from tilemlir.language.shapes import broadcast_to
from tilemlir.language.subscripts import Run, Selector, Subscript, as_position, assemble, entries, run_of, slice_parts
from tilemlir.language.syntax.literals import FromEnd, mark_literals
from tilemlir.language.trace import Parameter
from tilemlir.language.values import Axes, Operand, Range, Tile


class Array:
    """An array argument or a scratch array. Indexing it loads, and assigning to it stores."""

    __slots__ = ("dtype", "name", "parameter", "scope", "shape")
    __array_ufunc__ = None

    def __init__(self, parameter: Parameter, extents: tuple[int, ...]) -> None:
        """Add the kernel's next parameter. The extents are launch-time nodes."""
        session = current()
        if len(extents) > limits.RANK:
            raise LimitError(f"{parameter.name} has {len(extents)} axes, and the limit is {limits.RANK}")
        self.name = parameter.name
        self.dtype: DType = parameter.dtype
        self.shape: tuple[Tile, ...] = tuple(map(launch_scalar, extents))
        self.parameter = len(session.parameters)
        self.scope = session.root
        session.parameters.append(parameter)
        session.extents.append(extents)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Operand:
        count: Operand = 1
        for extent in self.shape:
            count = extent * count
        return count

    def __getitem__(self, index: Any) -> Tile:
        return load(self, mark_literals(index))

    def __setitem__(self, index: Any, value: Operand) -> None:
        store(self, mark_literals(index), value)

    def __len__(self) -> int:
        return int(self.shape[0])

    def _refuse(self, *_: object) -> NoReturn:
        raise TraceError(f"{self.name} is an array: index it to load or store a tile, as in {self.name}[...]")

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _refuse
    __matmul__ = __neg__ = __lt__ = __le__ = __gt__ = __ge__ = __iter__ = __bool__ = _refuse
    astype = reshape = transpose = _refuse
    T = property(_refuse)

    def __repr__(self) -> str:
        return f"<array {self.name} of {self.dtype} and shape {self.shape}>"


def load(array: Array, index: Any, fill: Operand = 0) -> Tile:
    """`array[index]`, with `fill` at the positions that are outside the array."""
    subscript = _resolve(array, index)
    operands = [_fit(convert(as_tile(fill), array.dtype), subscript.axes, "a fill"), *subscript.operands()]
    return emit("load", operands, array.dtype, subscript.axes, array.parameter, subscript.walks, subscript.steps)


def store(array: Array, index: Any, value: Operand, where: Operand | None = None) -> None:
    """`array[index] = value`, at the positions where `where` holds."""
    _write("store", array, index, value, where)


def atomic_add(array: Array, index: Any, value: Operand, where: Operand | None = None) -> None:
    """Add to `array[index]`. Programs may do so at once, and an index may repeat."""
    _write("atomic_add", array, index, value, where)


def atomic_max(array: Array, index: Any, value: Operand, where: Operand | None = None) -> None:
    """Raise `array[index]` to at least `value`. Programs may do so at once, and an index may repeat."""
    _write("atomic_max", array, index, value, where)


def atomic_min(array: Array, index: Any, value: Operand, where: Operand | None = None) -> None:
    """Lower `array[index]` to at most `value`. Programs may do so at once, and an index may repeat."""
    _write("atomic_min", array, index, value, where)


def scratch(shape: Any, dtype: object = dtypes.f32) -> Array:
    """A zeroed array that the kernel's nests share for one launch. Its extents must be known at launch."""
    session, element = current(), as_dtype(dtype)
    if any(scope.kind not in ("kernel", "branch") for scope in session.scopes):
        raise TraceError("tm.scratch makes one array for the whole launch: call it outside every nest")
    launch, index = session.launch, len(session.parameters)
    if not session.tracing:
        # The interpreter skips branches, so it cannot count the scratch arrays for itself.
        index = session.next_note(int)
    extents = []
    for axis, entry in enumerate(shape if isinstance(shape, tuple | list) else (shape,)):
        node = None if isinstance(entry, Range) else as_tile(entry).node
        if node is None:
            raise TraceError("the shape of a scratch array must follow from extents and number arguments alone")
        as_index(entry, "an extent")
        launch.require(launch.apply("ge", node, launch.constant(0)), "a scratch array has a negative extent", here())
        extents.append(launch.scratch_extent(index, axis, node))
    array = Array(Parameter(f"scratch{len(launch.scratch)}", "scratch", element), tuple(extents))
    array.parameter = index
    launch.scratch.append(tuple(extents))
    if session.tracing:
        session.scopes[-1].notes.append(index)
    return array


def _write(name: str, array: Array, index: Any, value: Operand, where: Operand | None) -> None:
    subscript = _resolve(array, index)
    if name != "store" and array.dtype is dtypes.bool:
        raise TraceError(f"tm.{name} does not take a bool array: use an integer one")
    if name != "store" and array.dtype.kind == "float" and current().reproducible:
        raise TraceError("float atomics are refused under tm.reproducible(): store partial results, and reduce them")
    tile = broadcast_to(convert(as_tile(value), array.dtype), subscript.axes, "the stored value")
    mask = _fit(convert(truth(True if where is None else where), dtypes.bool), subscript.axes, "a mask")
    effect(name, [tile, mask, *subscript.operands()], array.parameter, subscript.walks, subscript.steps)


def _fit(tile: Tile, axes: Axes, role: str) -> Tile:
    return broadcast_to(tile, axes, role) if tile.axes else tile


def _resolve(array: Array, index: Any) -> Subscript:
    if not isinstance(array, Array):
        raise TraceError(f"expected an array argument or a scratch array, and found {describe(array)}")
    current().check_visible(array.scope)
    extents = iter(array.shape)
    parts = entries(index, array.ndim, array.name)
    return assemble([None if part is None else _selector(part, next(extents)) for part in parts])


def _selector(entry: Any, extent: Tile) -> Selector:
    if isinstance(entry, slice):
        return _slice(entry, extent)
    if isinstance(entry, FromEnd):
        return extent + int(entry)
    if isinstance(entry, Range | Tile) and entry.bound is not None:
        _at_most(entry.bound, extent)
    return Run(entry.first, 1, entry.axis) if isinstance(entry, Range) else as_position(entry)


def _at_most(bound: Operand, extent: Tile) -> bool:
    """Test a launch-time bound against an extent. Where it holds the compiler is told, and drops its bounds tests."""
    session, node = current(), as_tile(bound).node
    if node is None or extent.node is None or node == extent.node:
        return node is not None
    return session.launch.test(session.launch.apply("le", node, extent.node), here())


def _slice(entry: slice, extent: Tile) -> Run:
    """A slice is clipped to the array, as in NumPy. It specialises the extent only if that decides its length."""
    start, stop, step = slice_parts(entry)
    bounds = [bound for bound in (start, stop) if bound is not None]
    if any(bound < 0 and not isinstance(bound, FromEnd) for bound in bounds):
        raise TraceError(
            f"this slice has the computed bound {min(bounds)}, and only a negative literal counts from the end: "
            "write extent - n, or index with start + tm.arange(n)"
        )
    if step > 0 and stop is not None and min(bounds) >= 0 and _at_most(stop, extent):
        return run_of(range(start or 0, stop, step))
    return run_of(range(int(extent))[start:stop:step])
