"""What every op does around its kernel: checks shapes, makes views, and finds a place for the result."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Annotated, Any, NamedTuple, TypeVar, cast

import numpy as np

import tilemlir as tm
from tilemlir.dtypes import integer_range
from tilemlir.runtime import allocation, arrays, settings
from tilemlir.runtime.array import HOST, refusal
from tilemlir.runtime.arrays import Description, describe
from tilemlir.runtime.cpu.repeater import Repeater, Shortcut

Shape = tuple[int, ...]
Setting = Annotated[Any, "a number or an array"]

Function = TypeVar("Function", bound=Callable[..., Any])


def is_compiling() -> bool:
    return False


is_compiling._torchdynamo_inline = lambda: True  # type: ignore[attr-defined]


def op(function: Function, shortcut: Shortcut | None = None) -> Function:
    """Has the native launcher repeat the calls of a function that only checks, allocates, makes views and launches."""
    repeater = Repeater(function, shortcut)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return (function if is_compiling() else repeater.call)(*args, **kwargs)

    return cast(Function, call)


def floats(array: Any, name: str, least_rank: int = 1) -> Description:
    found = with_axes(array, name, least_rank)
    if found.dtype.kind != "float":
        raise refusal(name, f"must hold floats, not {found.dtype.name}")
    return found


def activations(array: Any, name: str) -> Description:
    """Floats whose dtype the op also keeps its own steps in."""
    found = floats(array, name)
    if found.dtype.itemsize < 2:
        raise refusal(name, f"must hold floats of at least 16 bits, not {found.dtype.name}")
    return found


def integers(array: Any, name: str, least_rank: int = 1) -> Description:
    found = with_axes(array, name, least_rank)
    if found.dtype.kind in ("float", "bool"):
        raise refusal(name, f"must hold integers, not {found.dtype.name}")
    return found


def with_axes(array: Any, name: str, least_rank: int = 1) -> Description:
    found = describe(array, name)
    if len(found.shape) < least_rank:
        raise refusal(name, f"must have at least {least_rank} axes, and has the shape {found.shape}")
    return found


def require_shape(array: Any, name: str, shape: Shape) -> None:
    if (found := describe(array, name).shape) != shape:
        raise refusal(name, f"must have the shape {shape}, not {found}")


def is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.integer | np.floating)


def number(value: Any, name: str) -> float:
    if type(value) is float:
        return value
    if isinstance(value, bool) or not is_number(value):
        raise refusal(name, f"must be a number, not a {type(value).__name__}")
    return float(value)


def flag(value: Any, name: str, advice: str = "") -> bool:
    if not isinstance(value, bool | np.bool_):
        raise refusal(name, f"must be True or False, not a {type(value).__name__}{advice}")
    return bool(value)


def broadcast(array: Any, name: str, shape: Shape, dtype: tm.DType | None = None) -> Any:
    _, found_dtype, found = describe(array, name)
    if dtype is not None and found_dtype != dtype:
        raise refusal(name, f"must have the dtype {dtype.name}, not {found_dtype.name}")
    if found == shape:
        return array
    extra = len(shape) - len(found)
    for axis, extent in enumerate(found, extra):
        if extra < 0 or (extent != 1 and extent != shape[axis]):
            raise refusal(name, f"has the shape {found}, which does not broadcast to {shape}")
    return allocation.broadcast_to(array, shape)


def produce(
    run: Callable[[Any], None],
    out: Any,
    shape: Shape,
    dtype: tm.DType,
    in_place: Sequence[Any],
    apart: Sequence[Any] = (),
    holds: tuple[int, int] | None = None,
) -> Any:
    """Call `run` with the array to write, and return the result, which is like the first input.

    The kernel may write over an input in `in_place` that is the very same view. Any other overlap would be a race
    between programs, so the result is then made elsewhere and copied. An integer `out` must hold the range `holds`,
    which is by default that of `dtype`.
    """
    like = (in_place or apart)[0]
    if out is None:
        run(out := allocation.allocate(like, shape, dtype))
        return out
    require_output(out, shape, dtype, holds)
    is_direct = not (apart and overlaps(out, apart))
    for each in in_place:
        if arrays.may_overlap(out, each) and not arrays.same_view(out, each):
            is_direct = False
    if is_direct:
        run(out)
    else:
        run(spare := allocation.allocate(like, shape, describe(out, "out").dtype))
        copy(spare, out)
    return out


class Result(NamedTuple):
    name: str
    shape: Shape
    dtype: tm.DType
    in_place: Sequence[Any] = ()


def produce_both(
    run: Callable[[Any, Any], None], out: Any, results: tuple[Result, Result], inputs: Sequence[Any]
) -> tuple[Any, Any]:
    """As `produce`, for two results. `out` is a pair, or the array for the first."""
    outs = list(out) if isinstance(out, tuple | list) else [out, None]
    if len(outs) != 2 or (outs[0] is not None and overlaps(outs[0], outs[1:])):
        names = " and the ".join(each.name for each in results)
        raise refusal("out", f"must be an array, or a pair for the {names} that do not overlap")

    def make(which: int, run: Callable[[Any], None]) -> None:
        _, shape, dtype, in_place = results[which]
        # An input that is passed twice may be written over only in the one role.
        apart = list(inputs)
        for each in in_place if outs[which] is not None else ():
            del apart[[id(other) for other in apart].index(id(each))]
        outs[which] = produce(run, outs[which], shape, dtype, () if outs[which] is None else in_place, apart)

    make(0, lambda first: make(1, lambda second: run(first, second)))
    return outs[0], outs[1]


def require_output(out: Any, shape: Shape, dtype: tm.DType, holds: tuple[int, int] | None = None) -> None:
    require_shape(out, "out", shape)
    found = describe(out, "out").dtype
    if dtype.kind == "float" and found.kind != "float":
        raise refusal("out", f"has the dtype {found.name}, and must hold floats, as the result does")
    if found.kind != "float":
        (least, greatest), (low, high) = integer_range(found), holds or integer_range(dtype)
        if low < least or greatest < high or (found is tm.bool and dtype is not tm.bool):
            raise refusal("out", f"has the dtype {found.name}, and must hold integers from {low} to {high}")


def overlaps(out: Any, inputs: Sequence[Any]) -> bool:
    return any(each is not None and arrays.may_overlap(out, each) for each in inputs)


def runs_on_a_gpu(array: Any) -> bool:
    """Whether a kernel that takes the array would."""
    target = settings.CURRENT.get().target or "cpu"
    return arrays.read(array, "array").device != HOST or not target.startswith(("cpu", settings.INTERPRET))


def blocks(shape: Any) -> Any:
    """The domains that cover an array for elementwise work: tiles of its last two axes, and indices of the others."""
    return (*shape[:-2], *map(tm.tiles, shape[-2:]))


def inner_axis(axis: Any, shape: Shape) -> int | None:
    """The number of an op's `axis`, or None for the last."""
    rank = len(shape)
    if isinstance(axis, bool) or not hasattr(axis, "__index__") or not -rank <= operator.index(axis) < rank:
        raise refusal("axis", f"must be an integer from {-rank} to {rank - 1} for the shape {shape}, not {axis!r}")
    number = operator.index(axis) % rank
    return None if number == rank - 1 else number


def lines(shape: Any, axis: Any, together: bool = True) -> Any:
    """The domains that cover an array but for an `inner_axis`. With `together`, a program has several lines."""
    if axis is None:
        return shape[:-1]
    return (*shape[: int(axis)], *shape[int(axis) + 1 : -1], tm.tiles(shape[-1]) if together else shape[-1])


def along(place: Any, axis: Any) -> Any:
    """The subscript of a program's `lines`. They run along the first axis of the tile."""
    split = len(place) if axis is None else int(axis)
    return (*place[:split], slice(None), *place[split:])


def elementwise(kernel: tm.Kernel) -> tm.Kernel:
    """Lets a kernel see a GPU's contiguous arrays of one shape as vectors, so that odd rows cost no alignment."""
    kernel._program.parameters.are_elementwise = True
    return kernel


def widened(tile: Any) -> Any:
    """A tile in the type that sums of it are made in."""
    return tile if tile.dtype == tm.f64 else tile.astype(tm.f32)


@tm.kernel
def copy(source: Any, out: Any) -> None:
    for where in tm.parallel(blocks(out.shape)):
        out[where] = source[where]
