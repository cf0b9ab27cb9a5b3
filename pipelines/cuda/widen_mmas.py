"""Runs a warp's products of fp8 on the matrix instruction of f16."""

from dataclasses import dataclass

from mlir import ir

from tilemlir.dialects import build, xir
from tilemlir.hardware.atoms import FP8
from tilemlir.passes.base import KernelPass
from tilemlir.passes.replace import replace_all
from tilemlir.passes.xir.lanes import shuffle


@dataclass(frozen=True)
class WidenMmas(KernelPass):
    """Turn an xir.mma of fp8 into two of f16, on fragments that are widened in registers.

    A word's four terms become two pairs that the instruction takes to be 8 apart. A and B agree on that, so each term
    meets its partner.
    """

    name = "cuda-widen-mmas"

    def run_on_kernel(self, function: ir.Operation) -> None:
        known: dict[tuple[ir.Block, ir.Value], list[ir.Value]] = {}

        def widen(operation: ir.Operation) -> list[ir.Value] | None:
            if (format := xir.MmaOp(operation).format) not in FP8:
                return None
            *factors, total = operation.operands
            for each, picks in zip(factors, ((0, 2, 1, 3), (0, 1)), strict=True):
                if (operation.block, each) not in known:
                    words = _as_f16(each, format)
                    steps = [[first + pick for pick in picks] for first in (0, len(picks))]
                    known[operation.block, each] = [shuffle(words, words, step) for step in steps]
            for a, b in zip(*(known[operation.block, each] for each in factors), strict=True):
                total = xir.MmaOp.create(a, b, total, "f16").result
            return [total]

        replace_all(function, {xir.MmaOp.name: widen})


def _as_f16(words: ir.Value, format: str) -> ir.Value:
    count = words.type.shape[0]
    terms = build.op("vector.bitcast", words, type=ir.VectorType.get([4 * count], build.integer(8)))
    halves = xir.NarrowOp.create(xir.WidenOp.create(terms, format).result, "f16").result
    return build.op("vector.bitcast", halves, type=ir.VectorType.get([2 * count], build.integer(32)))
