"""Builds XIR on packets. It folds constants, shares equal ops, and keeps index arithmetic symbolic.

An `i64` packet stays "a scalar plus a constant for each lane" for as long as it can. That is how a load learns that
its lanes are neighbours, whatever views and index tiles lie between it and the loop.
"""

import operator
import struct
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from math import gcd
from typing import Any, NamedTuple, TypeVar

from mlir import ir

from tilemlir.dialects import build, xir

T = TypeVar("T")
Offset = int | tuple[int, ...]


class Packet(NamedTuple):
    """A value in each lane: `value + offset`. Only an `i64` scalar has both; an integer constant has no value."""

    element: str
    value: ir.Value | None
    offset: Offset = 0
    wide: bool = False
    """Whether `value` is a vector."""

    def __eq__(self, other: object) -> bool:
        # The bindings cannot compare a value with None, and the emitter hands out one object for each value.
        return isinstance(other, Packet) and self.value is other.value and self[::2] == other[::2]

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash((id(self.value), self.offset))

    @property
    def varies(self) -> bool:
        return self.wide or isinstance(self.offset, tuple)

    @property
    def constant(self) -> int | None:
        """The integer that every lane holds, if that is known."""
        return self.offset if self.value is None and isinstance(self.offset, int) else None


def index(number: int) -> Packet:
    return Packet("i64", None, number)


TRUE, FALSE, ZERO, ONE = Packet("i1", None, 1), Packet("i1", None, 0), index(0), index(1)

_FOLDS: dict[str, Callable[[int, int], int]] = {
    "arith.addi": operator.add,
    "arith.subi": operator.sub,
    "arith.muli": operator.mul,
    "arith.andi": operator.and_,
    "arith.ori": operator.or_,
    "arith.xori": operator.xor,
    "arith.maxsi": max,
    "arith.minsi": min,
    "arith.minui": lambda left, right: min(left, right, key=lambda each: each % (1 << 64)),
}
_ORDERS = {
    "eq": operator.eq,
    "ne": operator.ne,
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
}


def _wrap(number: int, element: str) -> int:
    if element == "i1":
        return number & 1
    half = 1 << (int(element[1:]) - 1)
    return (number + half) % (2 * half) - half


def lanewise(function: Callable[..., int], *offsets: Offset) -> Offset:
    width = max((len(each) for each in offsets if isinstance(each, tuple)), default=0)
    if not width:
        return function(*offsets)
    lanes = tuple(map(function, *(each if isinstance(each, tuple) else (each,) * width for each in offsets)))
    return lanes[0] if lanes.count(lanes[0]) == width else lanes


class Emitter:
    def __init__(self, entry: ir.Block) -> None:
        self.width = 1
        self._entry = entry
        self._types: dict[tuple[str, int], ir.Type] = {}
        self._constants: dict[Hashable, ir.Value] = {}
        self._known: dict[Hashable, Any] = {}
        self._scopes: list[list[Hashable]] = [[]]
        self._multiples: dict[ir.Value, int] = {}
        """For each scalar that is known to be a small natural number, such as a loop's: a number that divides it."""

    def type(self, element: str, wide: bool = False) -> ir.Type:
        key = (element, self.width if wide else 0)
        if key not in self._types:
            scalar = ir.Type.parse(element)
            self._types[key] = ir.VectorType.get([self.width], scalar) if wide else scalar
        return self._types[key]

    @contextmanager
    def vectors_of(self, width: int) -> Iterator[None]:
        outer, self.width = self.width, width
        try:
            yield
        finally:
            self.width = outer

    def recall(self, key: Hashable) -> Any:
        """What was remembered under `key` at a place that comes before this one on every path, or None."""
        return self._known.get(key)

    def remember(self, key: Hashable, value: T) -> T:
        if key not in self._known:
            self._scopes[-1].append(key)
        self._known[key] = value
        return value

    @contextmanager
    def scope(self) -> Iterator[None]:
        self._scopes.append([])
        try:
            yield
        finally:
            for key in self._scopes.pop():
                del self._known[key]

    def number(self, number: float, element: str) -> Packet:
        if element[0] == "i":
            return Packet(element, None, _wrap(int(number), element))
        key = (element, struct.pack("d", number))
        return Packet(element, self._constant(key, lambda: build.constant(number, self.type(element))))

    def lanes(self, start: Packet, count: int) -> Packet:
        """`start`, `start + 1`, ... across a packet, or `start` alone for a count of 1."""
        return start if count == 1 else self.add(start, Packet("i64", None, tuple(range(count))))

    def scalar(self, packet: Packet) -> ir.Value:
        element, value, offset, _ = packet
        assert isinstance(offset, int) and not packet.wide
        if value is not None and not offset:
            return value
        constant = self._constant((element, offset), lambda: build.constant(offset, self.type(element)))
        return constant if value is None else self._op("arith.addi", (value, constant), element, False)

    def vector(self, packet: Packet) -> ir.Value:
        element, value, offset, wide = packet
        if wide:
            return value
        if value is None:
            return self._constant((element, offset, self.width), lambda: self._dense(element, offset))
        if isinstance(offset, int):
            return self._op("vector.broadcast", (self.scalar(packet),), element, True)
        parts = self.vector(Packet(element, value)), self.vector(Packet(element, None, offset))
        return self._op("arith.addi", parts, element, True)

    def value(self, packet: Packet, wide: bool) -> ir.Value:
        return self.vector(packet) if wide else self.scalar(packet)

    def apply(self, name: str, *operands: Packet, element: str | None = None, **attributes: ir.Attribute) -> Packet:
        """An elementwise op. Its result has `element`, by default that of the last operand."""
        element = element or operands[-1].element
        if name in _FOLDS and (folded := self._fold(name, *operands)):
            return folded
        if name in ("arith.extsi", "arith.trunci") and operands[0].value is None and operands[0].element != "i1":
            return Packet(element, None, lanewise(lambda each: _wrap(each, element), operands[0].offset))
        wide = any(each.varies for each in operands)
        values = tuple(self.value(each, wide) for each in operands)
        return Packet(element, self._op(name, values, element, wide, attributes), 0, wide)

    def add(self, left: Packet, right: Packet) -> Packet:
        return self.apply("arith.addi", left, right)

    def subtract(self, left: Packet, right: Packet) -> Packet:
        return self.apply("arith.subi", left, right)

    def multiply(self, left: Packet, right: Packet) -> Packet:
        return self.apply("arith.muli", left, right)

    def minimum(self, left: Packet, right: Packet) -> Packet:
        return self.apply("arith.minsi", left, right)

    def maximum(self, left: Packet, right: Packet) -> Packet:
        return self.apply("arith.maxsi", left, right)

    def both(self, left: Packet, right: Packet) -> Packet:
        return self.apply("arith.andi", left, right)

    def divide(self, packet: Packet, divisor: Packet) -> tuple[Packet, Packet]:
        """The quotient and remainder of a packet that is not negative in any lane that matters."""
        by, (_, value, offset, wide) = divisor.constant, packet
        if by == 1:
            return packet, ZERO
        if by and not wide:
            multiple = self._multiples.get(value, 1) if value is not None else by
            least, most = (min(offset), max(offset)) if isinstance(offset, tuple) else (offset, offset)
            if least >= 0 and multiple % by == 0:
                whole = ZERO if value is None else self.apply("arith.divui", Packet("i64", value), divisor)
                quotient = self.add(whole, Packet("i64", None, lanewise(lambda each: each // by, offset)))
                return quotient, Packet("i64", None, lanewise(lambda each: each % by, offset))
            granule = gcd(multiple, by)
            if least >= 0 and least < most and least // granule == most // granule:
                base = least - least % granule
                quotient, remainder = self.divide(Packet("i64", value, base), divisor)
                return quotient, self.add(remainder, Packet("i64", None, lanewise(lambda each: each - base, offset)))
        return self.apply("arith.divui", packet, divisor), self.apply("arith.remui", packet, divisor)

    def quotient(self, packet: Packet, divisor: int) -> Packet:
        if packet.constant is not None or divisor == 1:
            return self.divide(packet, index(divisor))[0]
        return self.apply("arith.divui", packet, index(divisor))

    def round_down(self, packet: Packet, multiple: int) -> Packet:
        """Of a length, which is never negative."""
        rounded = self.multiply(self.quotient(packet, multiple), index(multiple))
        self.note_multiple(rounded, multiple)
        return rounded

    def compare(self, predicate: str, left: Packet, right: Packet) -> Packet:
        if left.value is None and right.value is None and left.element != "i1":
            order, modulus = _ORDERS[predicate[-2:]], 1 << int(left.element[1:])
            if predicate[0] == "u":
                return Packet(
                    "i1", None, lanewise(lambda a, b: int(order(a % modulus, b % modulus)), left.offset, right.offset)
                )
            return Packet("i1", None, lanewise(lambda a, b: int(order(a, b)), left.offset, right.offset))
        attribute = build.integer_attr(build.INTEGER_PREDICATES.index(predicate))
        return self.apply("arith.cmpi", left, right, element="i1", predicate=attribute)

    def first_lanes(self, count: Packet, width: int, stride: int = 1) -> Packet:
        """True in each lane whose number, times `stride`, is below `count`."""
        if width == 1:
            return self.compare("sgt", count, ZERO)
        clipped = self.minimum(self.maximum(count, ZERO), index(width * stride))
        narrow = self.apply("arith.trunci", clipped, element="i32")
        return self.compare("slt", Packet("i32", None, tuple(range(0, width * stride, stride))), narrow)

    def select(self, condition: Packet, then: Packet, otherwise: Packet) -> Packet:
        if condition.constant is not None or then == otherwise:
            return otherwise if condition == FALSE else then
        if condition.value is None and then.value is None and otherwise.value is None:
            chosen = lanewise(lambda c, a, b: a if c else b, condition.offset, then.offset, otherwise.offset)
            return Packet(then.element, None, chosen)
        return self.apply("arith.select", condition, then, otherwise)

    def shuffle(self, first: Packet, second: Packet, picks: Sequence[int]) -> Packet:
        """Lane i of the result is lane `picks[i]` of the two packets side by side."""
        if first == second and not first.varies:
            return first
        values = self.vector(first), self.vector(second)
        return Packet(
            first.element,
            self._op("vector.shuffle", values, first.element, True, {"mask": build.integers_attr(picks)}),
            0,
            True,
        )

    def recast(self, packet: Packet, element: str, width: int) -> Packet:
        """The bits of a vector of the current width, as `width` other elements."""
        value = self.vector(packet)
        with self.vectors_of(width):
            return Packet(element, self._op("vector.bitcast", (value,), element, True), 0, True)

    def of_lanes(self, lanes: Sequence[Packet]) -> Packet:
        element = lanes[0].element
        return Packet(element, self._op("vector.from_elements", tuple(map(self.scalar, lanes)), element, True), 0, True)

    def extract(self, packet: Packet, lane: int) -> Packet:
        if not packet.wide:
            return packet._replace(offset=packet.offset[lane]) if isinstance(packet.offset, tuple) else packet
        attributes = {"static_position": build.integers_attr([lane])}
        return Packet(packet.element, self._op("vector.extract", (packet.value,), packet.element, False, attributes))

    def loop(
        self,
        start: Packet,
        stop: Packet,
        step: int,
        initial: Sequence[Packet],
        body: Callable[[Packet, list[Packet]], Sequence[Packet]],
        wide: bool = False,
        write_out: int = 1,
        until: int | None = None,
    ) -> list[Packet]:
        """A loop whose carries are vectors if `wide`. One of at most `write_out` known trips becomes straight code.

        No trip starts while the carry with the number `until` is true.
        """
        if start.constant is not None and stop.constant is not None and until is None:
            trips = range(start.constant, stop.constant, step)
            if not trips[write_out:]:
                carries = list(initial)
                for trip in trips:
                    carries = list(body(index(trip), carries))
                return carries
        wide = wide and self.width > 1

        def step_once(induction: ir.Value, values: list[ir.Value]) -> list[ir.Value]:
            if self.is_natural(start):
                self._multiples[induction] = gcd(step, self.multiple(start))
            with self.scope():
                return [self.value(each, wide) for each in body(Packet("i64", induction), packets(values))]

        def packets(values: Sequence[ir.Value]) -> list[Packet]:
            return [Packet(each.element, value, 0, wide) for each, value in zip(initial, values, strict=True)]

        first, last, stride = map(self.scalar, (start, stop, index(step)))
        marks = None if until is None else {xir.UNTIL: build.integer_attr(until)}
        return packets(build.loop(first, last, stride, [self.value(each, wide) for each in initial], step_once, marks))

    def branch(
        self,
        condition: Packet,
        then: Callable[[], Sequence[Packet]],
        otherwise: Callable[[], Sequence[Packet]] | None = None,
        elements: Sequence[str] = (),
        wide: bool = False,
    ) -> list[Packet]:
        """An `if` on a uniform condition, whose results have `elements`."""
        if condition.constant is not None:
            taken = then if condition.constant else otherwise
            return list(taken()) if taken else []
        wide = wide and self.width > 1

        def arm(body: Callable[[], Sequence[Packet]]) -> Callable[[], list[ir.Value]]:
            def run() -> list[ir.Value]:
                with self.scope():
                    return [self.value(each, wide) for each in body()]

            return run

        types = [self.type(element, wide) for element in elements]
        values = build.branch(self.scalar(condition), types, arm(then), arm(otherwise) if otherwise else None)
        return [Packet(element, value, 0, wide) for element, value in zip(elements, values, strict=True)]

    def _fold(self, name: str, left: Packet, right: Packet) -> Packet | None:
        element, fold = left.element, _FOLDS[name]
        if left.value is None and right.value is None and (element != "i1" or name[6:] in ("andi", "ori", "xori")):
            return Packet(element, None, lanewise(lambda a, b: _wrap(fold(a, b), element), left.offset, right.offset))
        if left.value is None and name != "arith.subi":
            left, right = right, left
        if element == "i1" and name in ("arith.andi", "arith.ori"):
            absorbs = right.constant == (name == "arith.ori")
            return right if absorbs else left if right.constant is not None or left == right else None
        if name not in ("arith.addi", "arith.subi", "arith.muli"):
            return None
        if right.constant == (name == "arith.muli"):
            return left
        if name == "arith.muli" and right.constant == 0:
            return right
        if element != "i64" or left.wide or right.wide or (name == "arith.muli" and right.constant is None):
            return None
        offset = lanewise(lambda a, b: _wrap(fold(a, b), element), left.offset, right.offset)
        first, second = Packet(element, left.value), right if name == "arith.muli" else Packet(element, right.value)
        if second == ZERO:
            return Packet(element, left.value, offset)
        if name == "arith.subi" and first == second:
            return Packet(element, None, offset)
        value = self._op(name, (self.scalar(first), self.scalar(second)), element, False)
        if name != "arith.subi" and self.is_natural(first) and self.is_natural(second):
            one, other = self.multiple(first), self.multiple(second)
            self._multiples[value] = one * other if name == "arith.muli" else gcd(one, other)
        return Packet(element, value, offset)

    def note_multiple(self, packet: Packet, multiple: int) -> None:
        """Say that a scalar is a natural number which `multiple` divides."""
        if packet.value is not None and not packet.wide and not packet.offset:
            self._multiples.setdefault(packet.value, multiple)

    def is_natural(self, packet: Packet) -> bool:
        """Whether no lane of an `i64` packet can be negative."""
        offsets = packet.offset if isinstance(packet.offset, tuple) else (packet.offset,)
        return (packet.value is None or packet.value in self._multiples) and 0 <= min(offsets) <= max(offsets) < 1 << 20

    def multiple(self, packet: Packet) -> int:
        """A number that divides a uniform packet; 0 for the packet 0."""
        assert isinstance(packet.offset, int)
        return gcd(0 if packet.value is None else self._multiples.get(packet.value, 1), packet.offset)

    def _op(
        self,
        name: str,
        operands: tuple[ir.Value, ...],
        element: str,
        wide: bool,
        attributes: dict[str, ir.Attribute] | None = None,
    ) -> ir.Value:
        key = (name, operands, element, wide and self.width, *(attributes or {}).values())
        value = self._known.get(key)
        if value is None:
            made = ir.Operation.create(name, [self.type(element, wide)], list(operands), attributes or None)
            value = self.remember(key, made.result)
        return value

    def _constant(self, key: Hashable, make: Callable[[], ir.Value]) -> ir.Value:
        if key not in self._constants:
            with ir.InsertionPoint.at_block_begin(self._entry):
                self._constants[key] = make()
        return self._constants[key]

    def _dense(self, element: str, offset: Offset) -> ir.Value:
        type = self.type(element, True)
        if isinstance(offset, int):
            return build.constant(offset, type)
        lanes = [build.number_attr(each, self.type(element)) for each in offset]
        return build.op("arith.constant", type=type, value=ir.DenseElementsAttr.get(lanes, type=type))
