"""Builds elementwise ops for one shape. Scalars stay scalars until they meet a tile."""

from collections.abc import Sequence
from typing import Any

from mlir import ir

from tilemlir.dialects import build, tile
from tilemlir.dtypes import DType, in_ir

Term = Any
"""An `ir.Value`, or a Python number that takes the element type of the other operands."""


def element_type(dtype: DType) -> ir.Type:
    return ir.Type.parse(in_ir(dtype))


def _is_number(term: Term) -> bool:
    return isinstance(term, int | float)


class Builder:
    def __init__(self, shape: Sequence[int | None], lengths: Sequence[ir.Value]) -> None:
        self._shape = shape
        self._lengths = lengths
        self._splats: dict[ir.Value, ir.Value] = {}

    def __call__(self, name: str, *terms: Term) -> ir.Value:
        """An op whose operands and result have one type. A name with no dialect is in `arith`."""
        return build.op(name if "." in name else f"arith.{name}", *self._align(self._typed(terms)))

    def compare(self, predicate: str, left: Term, right: Term) -> ir.Value:
        return build.compare(predicate, *self._align(self._typed([left, right])))

    def select(self, condition: ir.Value, then: Term, otherwise: Term) -> ir.Value:
        return build.op("arith.select", *self._align([condition, *self._typed([then, otherwise])]))

    def convert(self, name: str, value: ir.Value, dtype: DType) -> ir.Value:
        return build.op(f"arith.{name}", value, type=build.with_element(value.type, element_type(dtype)))

    def constant(self, number: float, like: ir.Value) -> ir.Value:
        return build.constant(number, build.element_of(like.type))

    def splat(self, value: ir.Value) -> ir.Value:
        """The value in the builder's shape."""
        if not self._shape or build.shape_of(value.type):
            return value
        if value not in self._splats:
            self._splats[value] = tile.ReindexOp.create(value, self._shape, self._lengths).result
        return self._splats[value]

    def _typed(self, terms: Sequence[Term]) -> list[ir.Value]:
        like = next(term for term in terms if not _is_number(term))
        return [self.constant(term, like) if _is_number(term) else term for term in terms]

    def _align(self, values: list[ir.Value]) -> list[ir.Value]:
        return list(map(self.splat, values)) if any(build.shape_of(value.type) for value in values) else values
