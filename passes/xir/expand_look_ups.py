"""Turns a look-up of bytes into shuffles, selects and shifts."""

from dataclasses import dataclass

from mlir import ir

from tilemlir.dialects import build, xir
from tilemlir.passes.base import KernelPass
from tilemlir.passes.replace import replace_all


@dataclass(frozen=True)
class ExpandLookUps(KernelPass):
    """Expand xir.look_up: for each byte, select one of the table's four words, and shift the wanted byte out of it."""

    name = "xir-expand-look-ups"

    def run_on_kernel(self, function: ir.Operation) -> None:
        replace_all(function, {xir.LookUpOp.name: _expand})


def _expand(operation: ir.Operation) -> list[ir.Value]:
    table, codes = operation.operands
    type, lanes = table.type, range(table.type.shape[0])

    def by(name: str, words: ir.Value, number: int) -> ir.Value:
        return build.op(name, words, build.constant(number, type))

    picks = (build.integers_attr([lane // 4 * 4 + number for lane in lanes]) for number in range(4))
    words = [build.op("vector.shuffle", table, table, type=type, mask=each) for each in picks]
    result = build.constant(0, type)
    for low in range(0, 32, 8):
        code, choices = by("arith.shrui", codes, low), words
        for bit in (2, 3):
            is_set = build.op(
                "arith.trunci", by("arith.shrui", code, bit), type=build.with_element(type, build.integer(1))
            )
            pairs = zip(choices[::2], choices[1::2], strict=True)
            choices = [build.op("arith.select", is_set, odd, even, type=type) for even, odd in pairs]
        byte = build.op("arith.shrui", choices[0], by("arith.shli", by("arith.andi", code, 3), 3))
        result = build.op("arith.ori", result, by("arith.shli", by("arith.andi", byte, 0xFF), low))
    return [result]
