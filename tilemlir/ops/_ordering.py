"""Scans and orderings along one axis."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import tilemlir as tm
from tilemlir.dtypes import integer_range
from tilemlir.language.promotion import summing_dtype
from tilemlir.ops._calling import Shape, along, flag, inner_axis, lines, op, overlaps, produce, with_axes
from tilemlir.runtime.array import refusal
from tilemlir.runtime.arrays import describe

# Each float holds all the integers up to this.
_LAST_EXACT = {
    tm.f8e8m0: -1,
    tm.f8e5m2: 2**3,
    tm.f8e4m3: 2**4,
    tm.bf16: 2**8,
    tm.f16: 2**11,
    tm.f32: 2**24,
    tm.f64: 2**53,
}


@tm.kernel
def _cumsum(x: Any, out: Any, axis: Any) -> None:
    for place in tm.parallel(lines(x.shape, axis)):
        out[along(place, axis)] = tm.cumsum(x[along(place, axis)], 0)


def sums_dtype(dtype: tm.DType) -> tm.DType:
    return dtype if dtype.kind == "float" and dtype.itemsize > 1 else summing_dtype(dtype)


@op
def cumsum(x: Any, *, axis: int = -1, out: Any = None) -> Any:
    """The running sums along `axis`. Those of integers and bools have 64 bits."""
    _, dtype, shape = with_axes(x, "x")
    inner, holds = inner_axis(axis, shape), None if dtype.kind == "float" else integer_range(dtype)
    return produce(lambda out: _cumsum(x, out, inner), out, shape, sums_dtype(dtype), [x], holds=holds)


def resized(shape: Shape, axis: int, *extents: int) -> Shape:
    """With other extents, or none, in the place of that of `axis`."""
    place = len(shape) - 1 if (inner := inner_axis(axis, shape)) is None else inner
    return (*shape[:place], *extents, *shape[place + 1 :])


@tm.kernel
def _argmax(x: Any, out: Any, axis: Any) -> None:
    for place in tm.parallel(lines(x.shape, axis)):
        out[place] = tm.argmax(x[along(place, axis)], 0)


@op
def argmax(x: Any, *, axis: int = -1, out: Any = None) -> Any:
    """The `i64` position of the largest element along `axis`: the first of ties, and a NaN wins."""
    shape = with_axes(x, "x").shape
    inner = inner_axis(axis, shape)
    if not shape[axis]:
        raise refusal("x", f"has the shape {shape}, and an empty axis has no largest element")
    return produce_indices(lambda out: _argmax(x, out, inner), out, resized(shape, axis), x, axis)


def produce_indices(
    run: Callable[[Any], None], out: Any, shape: Shape, x: Any, axis: int, others: Sequence[Any] = ()
) -> Any:
    """Produces positions along an axis of `x`. A float `out` must hold each exactly."""
    last = max(describe(x, "x").shape[axis] - 1, 0)
    if out is not None and last > _LAST_EXACT.get(dtype := describe(out, "out").dtype, last):
        raise refusal("out", f"has the dtype {dtype.name}, and must hold integers from 0 to {last}")
    return produce(run, out, shape, tm.i64, (), [x, *others], (0, last))


@tm.kernel
def _sort(x: Any, values: Any, indices: Any, descending: bool, axis: Any) -> None:
    for place in tm.parallel(lines(x.shape, axis, together=False)):
        row = along(place, axis)
        values[row], indices[row] = tm.sort(x[row], descending=descending)


@op
def sort(x: Any, descending: bool = False, *, axis: int = -1, out: Any = None) -> tuple[Any, Any]:
    """`axis` in stable order, with NaN as the largest: its values and `i64` indices. `out` is a pair."""
    descending, shape = flag(descending, "descending"), with_axes(x, "x").shape
    inner = inner_axis(axis, shape)
    return _ordered(lambda *outputs: _sort(x, *outputs, descending, inner), x, axis, shape[axis], out)


@tm.kernel
def _topk(x: Any, values: Any, indices: Any, axis: Any) -> None:
    for place in tm.parallel(lines(x.shape, axis, together=False)):
        row = along(place, axis)
        values[row], indices[row] = tm.topk(x[row], int(values.shape[-1 if axis is None else axis]))


@op
def topk(x: Any, k: int, *, axis: int = -1, out: Any = None) -> tuple[Any, Any]:
    """The `k` largest along `axis`, largest first and stable: their values and `i64` indices. `out` is a pair."""
    is_integer, shape = not isinstance(k, bool) and hasattr(k, "__index__"), with_axes(x, "x").shape
    inner = inner_axis(axis, shape)
    if not is_integer or not 0 <= operator.index(k) <= shape[axis]:
        raise refusal("k", f"must be an integer from 0 to the width {shape[axis]}, not {k!r}")
    return _ordered(lambda *outputs: _topk(x, *outputs, inner), x, axis, operator.index(k), out)


def _ordered(kernel: Any, x: Any, axis: int, width: int, out: Any) -> tuple[Any, Any]:
    _, dtype, shape = with_axes(x, "x")
    shape = resized(shape, axis, width)
    if out is not None and (not isinstance(out, tuple | list) or len(out) != 2 or overlaps(out[0], out[1:])):
        raise refusal("out", "must be a pair of arrays, for the values and the indices, that do not overlap")
    values, indices = out or (None, None)

    def run(values: Any) -> None:
        nonlocal indices
        indices = produce_indices(lambda indices: kernel(values, indices), indices, shape, x, axis)

    return produce(run, values, shape, dtype, [x]), indices
