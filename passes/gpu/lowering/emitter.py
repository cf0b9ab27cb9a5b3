"""The emitter for code in which a vector is some of one lane's elements, so that vectors of many widths meet."""

from collections.abc import Sequence
from math import gcd

from mlir import ir

from tilemlir.dialects import build
from tilemlir.passes.lowering.emitter import Emitter, Packet, index, lanewise

# Powers of two that divide a number survive wrapping, and none above this one is of any use.
_LARGEST_DIVISOR = 1 << 16
_FEWEST_COMPARED = 8
# Beyond the constant part of any natural packet.
_FARTHEST = 1 << 30
_KEEP_DIVISORS = ("arith.addi", "arith.subi", "arith.minsi", "arith.maxsi", "arith.select")


class LaneEmitter(Emitter):
    def __init__(self, entry: ir.Block) -> None:
        super().__init__(entry)
        self._divisors: dict[ir.Value, int] = {}
        self._bounds: dict[ir.Value, int] = {}
        self._elements: dict[ir.Value, Sequence[Packet]] = {}

    def promise(self, packet: Packet, divisor: int, is_natural: bool = False) -> Packet:
        """Say what divides the run-time part of a scalar, and whether that part is a small natural number."""
        if packet.value is not None:
            (self._multiples if is_natural else self._divisors)[packet.value] = divisor
        return packet

    def promise_start(self, start: Packet, size: int) -> None:
        """Say that a scalar is where a range starts, so that it is natural and no position in the range wraps."""
        if start.value is not None and not start.offset:
            self._multiples.setdefault(start.value, size)

    def divisor(self, packet: Packet) -> int:
        """A power of two that divides an `i64` scalar."""
        assert isinstance(packet.offset, int)
        return gcd(_LARGEST_DIVISOR, packet.offset, 0 if packet.value is None else self._divisor(packet.value, 24))

    def bound(self, packet: Packet, most: int) -> None:
        """Say that the run-time part of a scalar is from 0 to `most`."""
        if packet.value is not None:
            self._bounds[packet.value] = most

    def is_below(self, packet: Packet, limit: int) -> bool:
        """Whether every lane of an `i64` packet is sure to be in `range(limit)`."""
        offsets = packet.offset if isinstance(packet.offset, tuple) else (packet.offset,)
        most = 0 if packet.value is None else self._bounds.get(packet.value, limit)
        return min(offsets) >= 0 and most + max(offsets) < limit

    def apply(self, name: str, *operands: Packet, element: str | None = None, **attributes: ir.Attribute) -> Packet:
        """The low bits of an index leave out its terms that cannot change them, such as the start of a range."""
        mask = operands[-1].constant
        if name == "arith.andi" and mask and mask > 0 and not mask & mask + 1:
            low = operands[0]
            if low.element == "i64" and low.value is not None and not low.wide:
                low = Packet("i64", self._beyond(low.value, mask + 1), lanewise(lambda each: each & mask, low.offset))
                return low if self.is_below(low, mask + 1) else super().apply(name, low, operands[1])
        is_small = name == "arith.shrsi" and operands[0].element == "i64" and not operands[0].wide
        if is_small and mask and 0 < mask < 30 and operands[0].varies and self.is_below(operands[0], _FARTHEST):
            return self.divide(operands[0], index(1 << mask))[0]
        return super().apply(name, *operands, element=element, **attributes)

    def compare(self, predicate: str, left: Packet, right: Packet) -> Packet:
        """Positions that differ by constants are compared in 32 bits, with the distance to what they meet."""
        is_swapped = right.varies and not left.varies
        many, one = (right, left) if is_swapped else (left, right)
        is_run = many.element == "i64" and many.value is not None and not many.wide and self.is_natural(many)
        # LLVM folds a comparison with a constant where it knows the range of a lane's number.
        is_run &= one.constant is None
        if not is_run or one.varies or not isinstance(many.offset, tuple) or len(many.offset) < _FEWEST_COMPARED:
            return super().compare(predicate, left, right)
        base = many._replace(offset=0)
        distance = self.narrow_index(self.apply("arith.minui", self.subtract(one, base), index(_FARTHEST)))
        is_before = super().compare("ult" if predicate[0] == "u" else "slt", one, base)
        sides = [Packet("i32", None, many.offset), self.select(is_before, self.number(-1, "i32"), distance)]
        return super().compare(predicate.replace("u", "s"), *(sides[::-1] if is_swapped else sides))

    def divide(self, packet: Packet, divisor: Packet) -> tuple[Packet, Packet]:
        if (by := divisor.constant) and by > 1 and not packet.wide:
            rest = packet._replace(offset=lanewise(lambda each: each % by, packet.offset))
            whole = Packet("i64", None, lanewise(lambda each: each // by, packet.offset))
            if self.is_below(rest, by):
                return whole, rest
            if (
                packet.value in self._bounds
                and not packet.varies
                and (granule := gcd(self.divisor(rest._replace(offset=0)), by))
            ):
                assert isinstance(rest.offset, int)
                quotient, remainder = super().divide(rest._replace(offset=rest.offset - rest.offset % granule), divisor)
                return self.add(quotient, whole), self.add(remainder, index(rest.offset % granule))
        return super().divide(packet, divisor)

    def assemble(self, scalars: Sequence[Packet]) -> Packet:
        """A packet of the current width."""
        first = scalars[0]
        if all(each == first for each in scalars):
            return first
        if first.element[0] == "i" and all(each.value is first.value for each in scalars):
            return first._replace(offset=tuple(each.offset for each in scalars))  # type: ignore[misc]
        value = self._op("vector.from_elements", tuple(map(self.scalar, scalars)), first.element, True)
        self._elements[value] = scalars
        return Packet(first.element, value, 0, True)

    def extract(self, packet: Packet, lane: int) -> Packet:
        if packet.wide and packet.value in self._elements:
            return self._elements[packet.value][lane]
        if packet.wide and packet.element == "i64" and (terms := _scalar_and_vector(packet.value)):
            # The lanes of a gather then share the scalar's part of their addresses.
            return self.add(Packet("i64", terms[0]), self.extract(Packet("i64", terms[1], 0, True), lane))
        return super().extract(packet, lane)

    def split(self, packet: Packet) -> list[Packet]:
        return [self.extract(packet, lane) for lane in range(self.width)]

    def narrow_index(self, packet: Packet) -> Packet:
        """A number that fits in 32 bits, which is what a lane computes in."""
        return self.apply("arith.trunci", packet, element="i32")

    def modulo(self, packet: Packet, modulus: int) -> Packet:
        """Of a natural number that fits in 32 bits."""
        if packet.constant is not None:
            return index(packet.constant % modulus)
        rest = self.apply("arith.remui", self.narrow_index(packet), self.number(modulus, "i32"))
        return self.apply("arith.extui", rest, element="i64")

    def _beyond(self, value: ir.Value, modulus: int) -> ir.Value | None:
        """A scalar without its terms that are multiples of a power of two."""
        if self._divisor(value, 24) % modulus == 0:
            return None
        source = build.defining_op(value)
        if source is not None and source.name == "arith.addi" and value not in self._bounds:
            for one, other in (source.operands, list(source.operands)[::-1]):
                if self._divisor(one, 24) % modulus == 0:
                    return self._beyond(other, modulus)
        return value

    def _divisor(self, value: ir.Value, depth: int) -> int:
        if value not in self._divisors:
            source, found = build.defining_op(value), self._multiples.get(value, 1)
            if source is not None and source.name == "arith.constant":
                found = source.attributes["value"].value
            elif source is not None and depth and source.name in ("arith.muli", *_KEEP_DIVISORS):
                left, right = (self._divisor(each, depth - 1) for each in list(source.operands)[-2:])
                found = left * right if source.name == "arith.muli" else gcd(left, right)
            self._divisors[value] = gcd(_LARGEST_DIVISOR, found)
        return self._divisors[value]


def _scalar_and_vector(total: ir.Value) -> tuple[ir.Value, ir.Value] | None:
    """The terms of a sum of which one is the same in all lanes."""
    source = build.defining_op(total)
    terms = list(source.operands) if source is not None and source.name == "arith.addi" else []
    for one, other in zip(terms, terms[::-1], strict=True):
        if (spread := build.defining_op(one)) is not None and spread.name == "vector.broadcast":
            return spread.operands[0], other
    return None
