"""Arrays inside a kernel: loads, stores, atomics and scratch."""

from typing import Any, NoReturn

from tilemlir import dtypes
from tilemlir.dtypes import DType
from tilemlir.errors import LimitError, TraceError
from tilemlir.language import limits
from tilemlir.language.conversion import (
    as_dtype,
    as_index,
    as_number,
    as_tile,
    convert,
    describe,
    is_numeric,
    launch_scalar,
)
from tilemlir.language.elementwise import holding, truth
from tilemlir.language.locations import here, is_asked_by_user
from tilemlir.language.primitives import effect, emit
from tilemlir.language.session import current
from tilemlir.language.shapes import broadcast_to
from tilemlir.language.subscripts import (
    Run,
    Selector,
    Subscript,
    as_position,
    assemble,
    check_own,
    entries,
    run_of,
    slice_parts,
)
from tilemlir.language.trace import Parameter
from tilemlir.language.values import Axes, Operand, Range, Tile


class Array:
    """An array argument or a scratch array. Indexing it loads, and assigning to it stores."""

    __slots__ = ("dtype", "kind", "name", "parameter", "scope", "shape")
    __array_ufunc__ = None

    def __init__(self, parameter: Parameter, extents: tuple[int, ...], kind: type | None = None) -> None:
        """Add the kernel's next parameter. The extents are launch-time nodes, and `kind` is the argument's class."""
        self.kind = kind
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

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """What `isinstance` and `match` also take it for."""
        return self.python_type() if is_asked_by_user() else Array

    def python_type(self) -> type:
        if self.kind is None or self.scope.owner is None:
            return Array
        self.scope.owner.kinds[self.parameter] = self.kind
        return self.kind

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
        return _load(self, _resolve(self, index, is_python=True), 0)

    def __setitem__(self, index: Any, value: Operand) -> None:
        stored = _store(self, _resolve(self, index, is_python=True), value, None)
        if current().tracing:
            current().assigned.add(stored.handle)

    def __len__(self) -> int:
        return int(self.shape[0])

    def _refuse(self, *_: object) -> NoReturn:
        raise TraceError(f"{self.name} is an array: index it to load or store a tile, as in {self.name}[...]")

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _refuse
    __matmul__ = __neg__ = __lt__ = __le__ = __gt__ = __ge__ = __iter__ = __bool__ = _refuse
    astype = reshape = transpose = _refuse
    T = property(_refuse)
    __hash__ = object.__hash__

    def __eq__(self, other: object) -> bool:
        if other is not self and (isinstance(other, Array) or is_numeric(other)) and is_asked_by_user():
            self._refuse()
        return self is other

    def __repr__(self) -> str:
        return f"<array {self.name} of {self.dtype} and shape {self.shape}>"


def load(array: Array, index: Any, fill: Operand = 0) -> Tile:
    """`array[index]`, with `fill` at the positions that are outside the array."""
    return _load(array, _resolve(array, index), fill)


def _load(array: Array, subscript: Subscript, fill: Operand) -> Tile:
    if array.dtype is dtypes.f8e8m0 and as_number(fill) == 0:
        fill = dtypes.LEAST_SCALE
    operands = [_fit(convert(_held(fill, array), array.dtype), subscript.axes, "a fill"), *subscript.operands()]
    tile = emit("load", operands, array.dtype, subscript.axes, array.parameter, subscript.walks, subscript.steps)
    tile.is_loaded = True
    return tile


def store(array: Array, index: Any, value: Operand, where: Operand | None = None) -> None:
    """`array[index] = value`, at the positions where `where` holds."""
    _store(array, _resolve(array, index), value, where)


def atomic_add(array: Array, index: Any, value: Operand, where: Operand | None = None) -> Tile:
    """Add to `array[index]`, and return what it held. Programs may do so at once, and an index may repeat."""
    return _update("atomic_add", array, _resolve(array, index), value, where)


def atomic_max(array: Array, index: Any, value: Operand, where: Operand | None = None) -> Tile:
    """As `atomic_add`, but raise `array[index]` to at least `value`."""
    return _update("atomic_max", array, _resolve(array, index), _held(value, array), where)


def atomic_min(array: Array, index: Any, value: Operand, where: Operand | None = None) -> Tile:
    """As `atomic_add`, but lower `array[index]` to at most `value`."""
    return _update("atomic_min", array, _resolve(array, index), _held(value, array), where)


def scratch(shape: Any, dtype: object = dtypes.f32) -> Array:
    """A zeroed array that the kernel's nests share for one launch. Its extents must be known at launch."""
    session, element = current(), as_dtype(dtype, of_array=True)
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


def _held(value: Operand, array: Array) -> Tile:
    """A value that is to keep its meaning in the array's dtype."""
    tile = as_tile(value)
    if tile.storage is dtypes.i64 and holding([tile], array.dtype) is not array.dtype:
        raise TraceError(f"{tile} may not fit the dtype of {array.name}, {array.dtype}: convert it with .astype")
    return tile


def _store(array: Array, subscript: Subscript, value: Operand, where: Operand | None) -> Tile:
    operands = _written(array, subscript, value, where)
    effect("store", operands, array.parameter, subscript.walks, subscript.steps)
    return operands[0]


def _update(name: str, array: Array, subscript: Subscript, value: Operand, where: Operand | None) -> Tile:
    if array.dtype is dtypes.bool:
        raise TraceError(f"tm.{name} does not take a bool array: use an integer one")
    if dtypes.is_tiny_float(array.dtype):
        raise TraceError(f"tm.{name} does not take an array of {array.dtype}: update a wider one, and convert that")
    if array.dtype.kind == "float" and current().reproducible:
        raise TraceError("float atomics are refused under tm.reproducible(): store partial results, and reduce them")
    operands = _written(array, subscript, value, where)
    return emit(name, operands, array.dtype, subscript.axes, array.parameter, subscript.walks, subscript.steps)


def _written(array: Array, subscript: Subscript, value: Operand, where: Operand | None) -> list[Tile]:
    tile = broadcast_to(convert(as_tile(value), array.dtype), subscript.axes, "the stored value")
    mask = _fit(convert(truth(True if where is None else where), dtypes.bool), subscript.axes, "a mask")
    return [tile, mask, *subscript.operands()]


def _fit(tile: Tile, axes: Axes, role: str) -> Tile:
    return broadcast_to(tile, axes, role) if tile.axes else tile


def _resolve(array: Array, index: Any, is_python: bool = False) -> Subscript:
    """With `is_python` the index stands in brackets, where Python's own rules hold."""
    if not isinstance(array, Array):
        raise TraceError(f"expected an array argument or a scratch array, and found {describe(array)}")
    current().check_visible(array.scope)
    extents = iter(array.shape)
    parts = entries(index, array.ndim, array.name)
    return assemble([None if part is None else _selector(part, next(extents), array, is_python) for part in parts])


def _selector(entry: Any, extent: Tile, array: Array, is_python: bool) -> Selector:
    if isinstance(entry, slice):
        return _slice(entry, extent)
    if is_python and isinstance(entry, Range | Tile):
        check_own(entry, extent, array.name)
    elif is_python and isinstance(position := as_position(entry), int) and position < 0:
        return extent + position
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
    if step > 0 and stop is not None and min(bounds) >= 0 and _at_most(stop, extent):
        return run_of(range(start or 0, stop, step))
    return run_of(range(int(extent))[start:stop:step])
