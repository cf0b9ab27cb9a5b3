"""Python's operators on scalar and vector values, so that an algorithm that builds IR reads like its formula."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from mlir import ir

from tilemlir.dialects import build

Operand: TypeAlias = "Lanes | float"


class Constants:
    """The constants that a pass adds: each once at the start of a function, or with none where it is used."""

    def __init__(self, function: ir.Operation | None = None) -> None:
        self._function = function
        self._values: dict[tuple[ir.Type, str], ir.Value] = {}

    def get(self, number: float, type: ir.Type) -> ir.Value:
        if self._function is None:
            return build.constant(number, type)
        key = (type, repr(number))  # Unlike `==`, the text tells the zeros apart and finds a NaN.
        if key not in self._values:
            with ir.InsertionPoint.at_block_begin(self._function.regions[0].blocks[0]), self._function.location:
                self._values[key] = build.constant(number, type)
        return self._values[key]


@dataclass(frozen=True, eq=False)
class Lanes:
    """A scalar or a vector. Each operator builds one op, and turns a Python number into a constant of its type.

    Integers count as signed in comparisons and as unsigned in `>>`. A comparison with a NaN is false.
    """

    value: ir.Value
    constants: Constants

    @property
    def element(self) -> ir.Type:
        return build.element_of(self.value.type)

    @property
    def width(self) -> int:
        """The bits in an element."""
        return int(self.element.width)

    def wrap(self, value: ir.Value) -> "Lanes":
        return Lanes(value, self.constants)

    def like(self, operand: Operand) -> "Lanes":
        """`operand`, as a constant of this type if it is a number."""
        return operand if isinstance(operand, Lanes) else self.wrap(self.constants.get(operand, self.value.type))

    def apply(self, name: str, *others: Operand) -> "Lanes":
        return self.wrap(build.op(name, self.value, *(self.like(other).value for other in others)))

    def convert(self, name: str, element: ir.Type) -> "Lanes":
        return self.wrap(build.op(name, self.value, type=build.with_element(self.value.type, element)))

    def compare(self, predicate: str, other: Operand) -> "Lanes":
        return self.wrap(build.compare(predicate, self.value, self.like(other).value))

    def bits(self) -> "Lanes":
        return self.convert("arith.bitcast", build.integer(self.width))

    def as_float(self) -> "Lanes":
        """The float that has these bits."""
        return self.convert("arith.bitcast", {16: ir.F16Type, 32: ir.F32Type, 64: ir.F64Type}[self.width].get())

    def is_nan(self) -> "Lanes":
        return self.compare("uno", self)

    def any(self) -> ir.Value:
        """Whether a condition holds in some lane, as an `i1`."""
        if not isinstance(self.value.type, ir.VectorType):
            return self.value
        return build.op("vector.reduction", self.value, type=self.element, kind=ir.Attribute.parse("#vector.kind<or>"))

    def _is_float(self) -> bool:
        return isinstance(self.element, ir.FloatType)

    def __add__(self, other: Operand) -> "Lanes":
        return self.apply("arith.addf" if self._is_float() else "arith.addi", other)

    def __sub__(self, other: Operand) -> "Lanes":
        return self.apply("arith.subf" if self._is_float() else "arith.subi", other)

    def __rsub__(self, other: float) -> "Lanes":
        return self.like(other) - self

    def __mul__(self, other: Operand) -> "Lanes":
        return self.apply("arith.mulf" if self._is_float() else "arith.muli", other)

    def __truediv__(self, other: Operand) -> "Lanes":
        return self.apply("arith.divf", other)

    def __neg__(self) -> "Lanes":
        return self.apply("arith.negf")

    def __abs__(self) -> "Lanes":
        return self.apply("math.absf")

    def __and__(self, other: Operand) -> "Lanes":
        return self.apply("arith.andi", other)

    def __or__(self, other: Operand) -> "Lanes":
        return self.apply("arith.ori", other)

    def __xor__(self, other: Operand) -> "Lanes":
        return self.apply("arith.xori", other)

    def __lshift__(self, count: int) -> "Lanes":
        return self.apply("arith.shli", count)

    def __rshift__(self, count: int) -> "Lanes":
        return self.apply("arith.shrui", count)

    def __lt__(self, other: Operand) -> "Lanes":
        return self.compare("olt" if self._is_float() else "slt", other)

    def __gt__(self, other: Operand) -> "Lanes":
        return self.compare("ogt" if self._is_float() else "sgt", other)


def _typed(*operands: Operand) -> list[Lanes]:
    first = next(operand for operand in operands if isinstance(operand, Lanes))
    return [first.like(operand) for operand in operands]


def where(condition: Lanes, then: Operand, otherwise: Operand) -> Lanes:
    return condition.apply("arith.select", *_typed(then, otherwise))


def fma(left: Operand, right: Operand, addend: Operand) -> Lanes:
    first, *others = _typed(left, right, addend)
    return first.apply("math.fma", *others)


def polynomial(x: Lanes, coefficients: Sequence[float]) -> Lanes:
    """The polynomial with these coefficients, the constant first, by Horner's rule."""
    *rest, next_highest, highest = coefficients
    result = fma(x, highest, next_highest)
    for coefficient in reversed(rest):
        result = fma(result, x, coefficient)
    return result


def shuffle(left: ir.Value, right: ir.Value, positions: Sequence[int]) -> ir.Value:
    """The elements at `positions` of two vectors laid end to end."""
    type = ir.VectorType.get([len(positions)], left.type.element_type)
    return build.op("vector.shuffle", left, right, type=type, mask=build.integers_attr(positions))
