"""Products of fp8 with scales, in the layouts that `torch._scaled_mm` demands."""

from typing import Any

import torch

import tilemlir as tm
from tilemlir import ops
from tilemlir.tools.bench import BenchError
from tilemlir.tools.bench.cases.case import Case, Input, Ops, Shape, uniform

_BLOCK = 128

OPS = Ops()


def _values(shape: Shape) -> Input:
    return Input(
        shape,
        tm.f8e4m3,
        fill=lambda tensor, random: tensor.copy_(torch.randn(shape, generator=random, device=tensor.device)),
    )


def _case(m: int, n: int, k: int, a_scale: Shape, b_scale: Shape) -> Case:
    """All but `a` are stored transposed. The peer adds its sums in f32, as we do: `use_fast_accum` is off."""

    def spread(matrix: Any, scale: Any) -> Any:
        (rows, columns), wide = scale.shape, matrix.to(scale.dtype)
        return (wide.reshape(rows, -1, columns, wide.shape[1] // columns) * scale[:, None, :, None]).view_as(wide)

    def dequantised(a: Any, b: Any, left: Any, right: Any) -> Any:
        return spread(a, left.T) @ spread(b, right).T

    def pytorch(a: Any, b: Any, left: Any, right: Any) -> Any:
        if not a.is_cuda:
            return dequantised(a, b, left, right).bfloat16()
        return torch._scaled_mm(a, b.T, left.T, right.T, out_dtype=torch.bfloat16)

    def ours(a: Any, b: Any, left: Any, right: Any, out: Any = None) -> Any:
        return ops.scaled_matmul(a, b.T, left.T, right.T, out=out)

    inputs = [_values((m, k)), _values((n, k)), *(uniform(each[::-1], 0.5, 2, tm.f32) for each in (a_scale, b_scale))]
    return Case(inputs, ours, pytorch, 2 * m * n * k, dtypes={0: tm.bf16}, reference=dequantised)


@OPS.add("scaled")
def _fp8_rows(m: int, n: int, k: int) -> Case:
    return _case(m, n, k, (m, 1), (1, n))


@OPS.add("scaled")
def _fp8_blocks(m: int, n: int, k: int) -> Case:
    if n % _BLOCK or k % _BLOCK:
        raise BenchError(f"fp8_blocks needs n and k to be multiples of {_BLOCK}")
    return _case(m, n, k, (m, k // _BLOCK), (k // _BLOCK, n // _BLOCK))
