"""Matrix products."""

from typing import Any

import numpy as np

import tilemlir as tm
from tilemlir.dtypes import integer_range, is_tiny_float
from tilemlir.language.promotion import promote, summing_dtype
from tilemlir.ops._calling import broadcast, op, produce, require_shape, with_axes
from tilemlir.ops._flattening import as_matrix
from tilemlir.runtime.allocation import indexable
from tilemlir.runtime.array import refusal
from tilemlir.runtime.arrays import describe

_MOST_TERMS_OF_BYTES = 1 << 15


def product_dtype(first: tm.DType, second: tm.DType, bias: tm.DType | None = None) -> tm.DType:
    """The promoted dtype of floats, and that of the sums of fp8 or integers. A bias only makes those floats."""
    dtype = promote(first, second)
    if dtype.kind != "float" and bias is not None:
        dtype = promote(dtype, bias)
    return dtype if dtype.kind == "float" and not is_tiny_float(dtype) else summing_dtype(dtype)


def accumulator_of(first: tm.DType, second: tm.DType) -> tm.DType:
    return summing_dtype(promote(first, second))


def multiply(a: Any, b: Any, total: Any) -> Any:
    """`tm.mma` on operands that may differ in dtype. Widening them to the accumulator's loses nothing."""
    if a.dtype != b.dtype or a.dtype == tm.bool:
        is_fp8_beside_float = a.dtype.kind == b.dtype.kind == "float" and 1 in (a.dtype.itemsize, b.dtype.itemsize)
        common = promote(a.dtype, b.dtype) if is_fp8_beside_float else total.dtype
        a, b = a.astype(common), b.astype(common)
    return tm.mma(a, b, total)


def _sums_fit_words(first: tm.DType, second: tm.DType, terms: int) -> bool:
    """Whether no sum of products of bytes can leave i32, in which hardware adds them up."""
    return first == second and first in (tm.i8, tm.u8) and terms <= _MOST_TERMS_OF_BYTES


@tm.kernel
def _matmul(a: Any, b: Any, out: Any, in_words: bool) -> None:
    for *batch, m, n in tm.parallel((*out.shape[:-2], tm.tiles(out.shape[-2]), tm.tiles(out.shape[-1]))):
        total = tm.zeros((m, n), tm.i32 if in_words else accumulator_of(a.dtype, b.dtype))
        for k in tm.pipeline(tm.tiles(a.shape[-1])):
            total = multiply(a[*batch, m, k], b[*batch, k, n], total)
        out[*batch, m, n] = total


@tm.kernel
def _linear(x: Any, weight: Any, bias: Any, out: Any, in_words: bool) -> None:
    dtype = accumulator_of(x.dtype, weight.dtype)
    for *batch, m, n in tm.parallel((*out.shape[:-2], tm.tiles(out.shape[-2]), tm.tiles(out.shape[-1]))):
        total = tm.zeros((m, n), tm.i32 if in_words else dtype)
        for k in tm.pipeline(tm.tiles(x.shape[-1])):
            total = multiply(x[*batch, m, k], weight[n, k].T, total)
        out[*batch, m, n] = total if bias is None else total.astype(dtype) + bias[n]


@op
def matmul(a: Any, b: Any, *, out: Any = None) -> Any:
    """`a @ b`, as NumPy's: leading axes broadcast, and an operand with one axis is a vector."""
    (_, first_dtype, left), (_, second_dtype, right) = with_axes(a, "a"), with_axes(b, "b")
    dtype, holds = product_dtype(first_dtype, second_dtype), _range_of(first_dtype, second_dtype)
    if left[-1] != right[-min(2, len(right))]:
        raise refusal("b", f"has the shape {right}, which does not multiply the shape {left} of `a`")
    in_words = _sums_fit_words(first_dtype, second_dtype, left[-1])
    if len(left) == len(right) == 2:
        return produce(lambda out: _matmul(a, b, out, in_words), out, (left[0], right[1]), dtype, (), [a, b], holds)
    try:
        batch = np.broadcast_shapes(left[:-2], right[:-2])
    except ValueError:
        raise refusal("b", f"has the shape {right}, whose leading axes do not broadcast with {left}") from None

    def run(out: Any) -> None:
        first, second, out = indexable(a), indexable(b), indexable(out)
        if len(right) == 1:
            second, out = second[:, None], out[..., None]
        if len(left) == 1:
            first, out = first[None], out[..., None, :]
        if second.ndim == 2:
            first, out = _as_rows(first, out)
        leading = tuple(out.shape[:-2])
        _matmul(
            broadcast(first, "a", (*leading, *first.shape[-2:])),
            broadcast(second, "b", (*leading, *second.shape[-2:])),
            out,
            in_words,
        )

    return produce(run, out, (*batch, *left[-2:-1], *(right[-1:] if len(right) > 1 else ())), dtype, (), [a, b], holds)


@op
def linear(x: Any, weight: Any, bias: Any = None, *, out: Any = None) -> Any:
    """`x @ weight.T + bias`, for a weight of shape [outputs, inputs]."""
    (_, first_dtype, shape), (_, second_dtype, found) = describe(x, "x"), describe(weight, "weight")
    if not shape or len(found) != 2 or found[1] != shape[-1]:
        with_axes(x, "x")
        raise refusal("weight", f"must have the shape (outputs, {shape[-1]}) to suit `x`, not {found}")
    if bias is not None:
        require_shape(bias, "bias", found[:1])

    def run(out: Any) -> None:
        is_one_matrix = len(shape) == 2 or (len(shape) == 3 and shape[0] == 1)
        rows, out = (x, out) if is_one_matrix else _as_rows(x, out)
        _linear(rows, weight, bias, out, _sums_fit_words(first_dtype, second_dtype, shape[-1]))

    dtype = product_dtype(first_dtype, second_dtype, None if bias is None else describe(bias, "bias").dtype)
    return produce(
        run, out, (*shape[:-1], found[0]), dtype, (), [x, weight, bias], _range_of(first_dtype, second_dtype)
    )


def _range_of(first: tm.DType, second: tm.DType) -> tuple[int, int] | None:
    """What an integer `out` holds at least. Whether that is enough for the sums depends on the data."""
    dtype = promote(first, second)
    return None if dtype.kind == "float" else integer_range(dtype)


def _as_rows(x: Any, out: Any) -> tuple[Any, Any]:
    """Both as matrices, if that takes no copy. Then all the rows share each pass over the other operand."""
    matrices = as_matrix(x), as_matrix(out)
    return (x, out) if any(each is None for each in matrices) else matrices
