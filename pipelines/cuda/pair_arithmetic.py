"""Decodes small integers to 16-bit floats two at a time, where that changes no bit."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from mlir import ir

from tilemlir.dialects import build, xir
from tilemlir.passes.base import KernelPass
from tilemlir.passes.replace import replace_all
from tilemlir.passes.xir.lanes import Constants, Lanes, shuffle
from tilemlir.pipelines.common import values
from tilemlir.pipelines.common.values import operands_of

# For each format: the power of two from which its last place counts ones, and that number's bits.
_UNITS = {"bf16": (128, 0x4300), "f16": (1024, 0x6400)}


@dataclass(frozen=True)
class CudaPairArithmetic(KernelPass):
    """Compute `xir.narrow((sitofp(field) - zero) * scale)` on pairs of 16-bit floats. Both last steps are optional.

        bitcast(fields | 0x43004300) - (128 + zero)

    is exact for a field and a zero point below 128, and takes no conversion. A signed byte is its low seven bits less
    its top bit. The scale must have been widened from the same format, so that the product is rounded once either way.
    """

    name = "cuda-pair-arithmetic"

    def run_on_kernel(self, function: ir.Operation) -> None:
        constants = Constants(function)
        replace_all(function, {xir.NarrowOp.name: lambda each: _Pairs(xir.NarrowOp(each), constants).rewrite()})


class _Integer(NamedTuple):
    value: ir.Value | int
    most: int


class _Pairs:
    def __init__(self, narrow: xir.NarrowOp, constants: Constants) -> None:
        self.source, self.format, self.constants = narrow.operands[0], narrow.format, constants
        self.words = narrow.result.type

    def rewrite(self) -> list[ir.Value] | None:
        if self.format not in _UNITS or not isinstance(self.words, ir.VectorType) or self.words.shape[0] % 2:
            return None
        factors = operands_of(self.source, "arith.mulf")
        levels, scale = factors or (self.source, None)
        widening = scale and build.defining_op(_one_of(scale))
        if scale is not None and not (
            widening and widening.name == xir.WidenOp.name and xir.WidenOp(widening).format == self.format
        ):
            return None
        codes, zero = operands_of(levels, "arith.subf") or (levels, None)
        terms = [_integer(codes), _Integer(0, 0) if zero is None else _integer(zero)]
        if all(each and each.most < _UNITS[self.format][0] for each in terms):
            first, second = (self._biased(each.value) for each in terms if each)
        elif zero is None and (signed := operands_of(codes, "arith.sitofp")) and _is_bytes(signed[0]):
            first, second = (self._of_bytes(signed[0], mask) for mask in (0x7F, 0x80))
        else:
            return None
        result = first - second
        return [(result * self._floats(widening.operands[0]) if widening else result).bits().value]

    def _biased(self, integer: ir.Value | int) -> Lanes:
        """The unit plus each integer."""
        bits = _UNITS[self.format][1]
        if isinstance(integer, int):
            return self._floats(self.constants.get(bits + integer, self.words))
        value = Lanes(integer, self.constants)
        if isinstance(integer.type, ir.VectorType) and value.width == 32:
            return self._floats(build.op("vector.bitcast", self._paired(value, bits * 0x10001), type=self.words))
        if value.width != 16:
            value = value.convert("arith.extui" if value.width < 16 else "arith.trunci", build.integer(16))
        return self._floats((value | bits).value)

    def _of_bytes(self, signed: ir.Value, mask: int) -> Lanes:
        """The unit plus some bits of each byte. Bit 7 adds 128 in both formats."""
        halves = Lanes(signed, self.constants).convert("arith.extui", build.integer(16)).value
        words = build.op(
            "vector.bitcast", halves, type=ir.VectorType.get([self.words.shape[0] // 2], build.integer(32))
        )
        masked = values.each_element(words, partial(_masked, mask * 0x10001, _UNITS[self.format][1] * 0x10001))
        return self._floats(build.op("vector.bitcast", masked, type=self.words))

    def _paired(self, fields: Lanes, unit: int) -> ir.Value:
        """Neighbours as the halves of words, with the bits of `unit`. A multiplication parts the nibbles of a byte."""
        count = self.words.shape[0]

        def every_other(value: ir.Value, first: int) -> Lanes:
            return fields.wrap(shuffle(value, value, range(first, count, 2)))

        masked, mask = operands_of(fields.value, "arith.andi") or (None, None)
        shifted, amounts = (masked and operands_of(masked, "arith.shrsi")) or (None, None)
        if shifted and _has_twins(shifted) and len(masks := set(_numbers(mask))) == 1:
            both, (widened,) = int(masks.pop()) * 0x10001, operands_of(shifted, "arith.extui") or (shifted,)
            if _numbers(amounts) == [0, 16] * (count // 2):
                return values.each_element(every_other(shifted, 0).value, partial(_masked, both, unit))
            if both == 0xF000F and _is_bytes(widened) and _numbers(amounts) == [0, 4] * (count // 2):
                return values.each_element((every_other(shifted, 0) * 0x1001).value, partial(_masked, both, unit))
        return (every_other(fields.value, 0) | every_other(fields.value, 1) << 16 | unit).value

    def _floats(self, bits: ir.Value) -> Lanes:
        bits = bits if bits.type == self.words else build.op("vector.broadcast", bits, type=self.words)
        return Lanes(bits, self.constants).convert("arith.bitcast", ir.Type.parse(self.format))


def _is_bytes(value: ir.Value) -> bool:
    return isinstance(value.type, ir.VectorType) and build.element_of(value.type).width == 8


def _has_twins(vector: ir.Value) -> bool:
    """Whether each even element equals the next."""
    if own := operands_of(vector, "vector.from_elements"):
        return own[::2] == own[1::2]
    if operands := operands_of(vector, "arith.extui", "arith.shrsi"):
        return all(map(_has_twins, operands))
    return _one_of(vector) is not vector or len(set(_numbers(vector))) == 1


def _masked(mask: int, ones: int, word: ir.Value) -> ir.Value:
    """`word & mask | ones`. Left to itself, ptxas spends an instruction on each constant."""
    text, registers = ir.StringAttr.get("lop3.b32 $0, $1, $2, $3, 0xEA;"), ir.StringAttr.get("=r,r,r,r")
    return build.op(
        "llvm.inline_asm", word, values.word(mask), values.word(ones), asm_string=text, constraints=registers
    )


def _one_of(value: ir.Value) -> ir.Value:
    """The scalar of a broadcast, or else the value."""
    return (operands_of(value, "vector.broadcast") or (value,))[0]


def _numbers(value: ir.Value | None) -> list[float]:
    source = None if value is None else build.defining_op(value)
    if source is None or source.name != "arith.constant":
        return []
    found = source.attributes["value"]
    if not isinstance(found, ir.DenseElementsAttr):
        return [found.value]
    return [found.get_splat_value().value] * len(found) if found.is_splat else list(found)


def _integer(value: ir.Value) -> _Integer | None:
    """What some floats were converted from, if that is not negative."""
    value = _one_of(value)
    if numbers := _numbers(value):
        is_natural = len(set(numbers)) == 1 and numbers[0] > 0 and float(numbers[0]).is_integer()
        return _Integer(int(numbers[0]), int(numbers[0])) if is_natural else None
    if (converted := operands_of(value, "arith.sitofp", "arith.uitofp")) is None:
        return None
    (integer,) = converted
    most, width = _greatest(integer), build.element_of(integer.type).width
    if most >> (width - 1):
        return None
    (wide,) = operands_of(integer, "arith.trunci") or (integer,)
    return _Integer(wide if _greatest(wide) == most else integer, most)


def _greatest(value: ir.Value, depth: int = 6) -> int:
    """A bound on integers that are taken as unsigned, all of whose bits are ones."""
    every, source = (1 << int(build.element_of(value.type).width)) - 1, build.defining_op(value)
    if numbers := _numbers(value):
        return (1 << max(int(each) & every for each in numbers).bit_length()) - 1
    if source is None or not depth:
        return every
    if source.name in ("arith.trunci", "arith.extui", "vector.broadcast", "arith.andi", "arith.ori"):
        return every & (max if source.name == "arith.ori" else min)(
            _greatest(each, depth - 1) for each in source.operands
        )
    if (
        source.name == "arith.shli"
        and (amounts := _numbers(source.operands[1]))
        and 0 <= min(amounts) <= max(amounts) < 64
    ):
        return every & ((_greatest(source.operands[0], depth - 1) + 1 << int(max(amounts))) - 1)
    return every
