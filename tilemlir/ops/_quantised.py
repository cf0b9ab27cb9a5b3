"""`linear` on a quantised weight."""

import math
from typing import Any

import tilemlir as tm
from tilemlir.ops._calling import blocks, floats, produce, require_shape
from tilemlir.ops._flattening import read_as_matrix, write_as_matrix
from tilemlir.ops._matmul import product_dtype
from tilemlir.ops._runs import (
    Form,
    form_for,
    goes_by_groups,
    operand_dtype,
    outputs_of,
    product_by_groups,
    product_of_rounded,
    round_rows,
    rows_in,
    rows_of,
    sums_dtype,
)
from tilemlir.quant import Weight
from tilemlir.runtime import allocation, arrays
from tilemlir.runtime.array import HOST, refusal

_ACTIVATIONS = {"int8": tm.i8, "fp8": tm.f8e4m3}


def codes_dtype(activations: Any, *weights: Any) -> tm.DType | None:
    """What an op's `activations` asks for the rows that multiply quantised weights to be rounded to."""
    if activations is None:
        return None
    if not (isinstance(activations, str) and activations in _ACTIVATIONS):
        raise refusal("activations", f"must be None, 'int8' or 'fp8', not {activations!r}")
    if not any(isinstance(each, Weight) for each in weights):
        raise refusal("activations", "needs a weight that is quantised too: make one with quant.quantize")
    return _ACTIVATIONS[activations]


@tm.kernel
def _decoding(x: Any, weight: Any, bias: Any, out: Any, on_gpu: bool) -> None:
    dtype = operand_dtype(x, on_gpu)
    for m, n in tm.parallel(tm.tiles(out.shape[0]), tm.tiles(out.shape[1])):
        total = tm.zeros((m, n), sums_dtype(x))
        for k in tm.pipeline(tm.tiles(x.shape[1])):
            total = tm.mma(x[m, k].astype(dtype), weight[n, k].astype(dtype).T, total)
        out[m, n] = total if bias is None else total + bias[n]


@tm.kernel
def backwards(grad: Any, weight: Any, out: Any, on_gpu: bool) -> None:
    """`grad @ weight`."""
    dtype = operand_dtype(grad, on_gpu)
    for m, k in tm.parallel(tm.tiles(out.shape[0]), tm.tiles(out.shape[1])):
        total = tm.zeros((m, k), sums_dtype(grad))
        for n in tm.pipeline(tm.tiles(grad.shape[1])):
            total = tm.mma(grad[m, n].astype(dtype), weight[n, k].astype(dtype), total)
        out[m, k] = total


@tm.kernel
def _by_groups(x: Any, weight: Any, bias: Any, out: Any, form: Form, dtype: tm.DType | None = None) -> None:
    """With a `dtype`, `x` is rounded to that first."""
    rows, product = (
        (x, product_by_groups) if dtype is None else (round_rows(x, weight, dtype, form), product_of_rounded)
    )
    for program in tm.parallel(rows_of(x, form), outputs_of(x, weight, out, form)):
        n, total = product(rows, weight, program, form)
        out[rows_in(program[0], form), n] = total if bias is None else total + bias[n]


@tm.kernel
def _gather(x: Any, order: Any, out: Any) -> None:
    for m, k in tm.parallel(blocks(out.shape)):
        out[m, k] = x[m, order[k]]


def quantised_linear(x: Any, weight: Weight, bias: Any, activations: str | None, out: Any) -> Any:
    _, dtype, shape = floats(x, "x")
    if weight.ndim != 2 or weight.shape[1] != shape[-1]:
        raise refusal("weight", f"must have the shape (outputs, {shape[-1]}) to suit `x`, not {weight.shape}")
    if bias is not None:
        require_shape(bias, "bias", weight.shape[:1])
    result, on_gpu = (*shape[:-1], weight.shape[0]), weight.device != HOST
    if (device := arrays.read(x, "x").device) != weight.device:
        raise refusal("weight", f"is on {weight.device} and 'x' is on {device}: move it with .to()")

    def run(out: Any) -> None:
        rows, count = read_as_matrix(x), math.prod(shape[:-1])
        if weight.order is not None:
            _gather(rows, weight.order, rows := allocation.allocate(x, (count, weight.sorted.shape[1]), dtype))
        arguments = rows, weight.sorted, bias, out
        if activations is not None or goes_by_groups(count, on_gpu):
            _by_groups(*arguments, form_for(count, on_gpu), codes_dtype(activations, weight))
        else:
            _decoding(*arguments, on_gpu)

    return produce(lambda out: write_as_matrix(run, out), out, result, product_dtype(dtype, dtype), (), [x, bias])
