"""Turns a dot product of narrow integers into shifts, multiplications and additions."""

from dataclasses import dataclass

from mlir import ir

from tilemlir.dialects import build, xir
from tilemlir.passes.base import KernelPass
from tilemlir.passes.replace import replace_all


@dataclass(frozen=True)
class ExpandDotIntegers(KernelPass):
    """Expand xir.dot_integers into one 32-bit multiplication and addition for each term of a word."""

    name = "xir-expand-dot-integers"

    def run_on_kernel(self, function: ir.Operation) -> None:
        replace_all(function, {xir.DotIntegersOp.name: _expand})


def _expand(operation: ir.Operation) -> list[ir.Value]:
    left, right, total = operation.operands
    format = operation.attributes["format"].value
    bits = 16 if format == "i16" else 8

    def term(words: ir.Value, low: int, is_unsigned: bool) -> ir.Value:
        at_top = build.op("arith.shli", words, build.constant(32 - bits - low, words.type))
        return build.op("arith.shrui" if is_unsigned else "arith.shrsi", at_top, build.constant(32 - bits, words.type))

    def plus_products(total: ir.Value, lows: range) -> ir.Value:
        for low in lows:
            product = build.op("arith.muli", term(left, low, format[0] == "u"), term(right, low, format == "u8"))
            total = build.op("arith.addi", total, product)
        return total

    if format != "u8i8_halves":
        return [plus_products(total, range(0, 32, bits))]
    half, mask = (build.constant(each, total.type) for each in (16, 0xFFFF))
    low = build.op("arith.andi", plus_products(total, range(0, 16, 8)), mask)
    high = plus_products(build.op("arith.shrui", total, half), range(16, 32, 8))
    return [build.op("arith.ori", low, build.op("arith.shli", high, half))]
