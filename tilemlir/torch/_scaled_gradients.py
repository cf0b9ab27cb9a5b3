"""The gradients of `scaled_matmul`."""

from collections.abc import Sequence
from typing import Any

import torch

import tilemlir as tm
from tilemlir.ops import _matmul
from tilemlir.ops._calling import copy
from tilemlir.torch._autograd import Arguments


def scaled_matmul(wanted: Arguments, grad: Any, **given: Any) -> None:
    """Those of the product of the scaled matrices, which are made in f32."""
    for name, other in ("ab", "ba"):
        if name in wanted or f"{name}_scale" in wanted:
            (block, scales), factor = _blocks(given, name), (given[other].float() * _blocks(given, other)[1]).T
            found = _matmul.matmul(grad, factor) if name == "a" else _matmul.matmul(factor, grad)
            if name in wanted:
                copy(found * scales, wanted[name])
            if f"{name}_scale" in wanted:
                _block_sums(found * given[name].float(), wanted[f"{name}_scale"], *block)


def _blocks(given: Arguments, name: str) -> tuple[Sequence[int], Any]:
    """The shape of a matrix's blocks, and the scale of each of its elements."""
    matrix, scales = given[name], given[f"{name}_scale"].float()
    block = given[f"{name}_block"] or [
        each // max(1, count) for each, count in zip(matrix.shape, scales.shape, strict=True)
    ]
    rows, columns = (
        torch.arange(each, device=matrix.device) // max(1, size) for each, size in zip(matrix.shape, block, strict=True)
    )
    return block, scales[rows][:, columns]


@tm.kernel
def _block_sums(terms: Any, out: Any, rows: int, columns: int) -> None:
    for i, j in tm.parallel(out.shape):
        total, ends = (
            tm.zeros((), tm.f32),
            (min((i + 1) * rows, terms.shape[0]), min((j + 1) * columns, terms.shape[1])),
        )
        for m, n in tm.serial((tm.tiles(ends[0], start=i * rows), tm.tiles(ends[1], start=j * columns))):
            total += tm.sum(terms[m, n])
        out[i, j] = total
