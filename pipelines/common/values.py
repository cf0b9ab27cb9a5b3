"""Small builders for the scalars and short vectors that a GPU's lane computes in."""

from collections.abc import Callable

from mlir import ir

from tilemlir.dialects import build


def word(number: int) -> ir.Value:
    return build.constant(number, build.integer(32))


def word_attr(number: int) -> ir.Attribute:
    return ir.IntegerAttr.get(build.integer(32), number)


def resize(value: ir.Value, bits: int) -> ir.Value:
    """An integer, truncated or extended with zeros."""
    if value.type.width == bits:
        return value
    return build.op("arith.trunci" if bits < value.type.width else "arith.extui", value, type=build.integer(bits))


def elements(value: ir.Value) -> list[ir.Value]:
    if not isinstance(value.type, ir.VectorType):
        return [value]
    return [build.extract(value, position) for position in range(value.type.shape[0])]


def each_element(value: ir.Value, apply: Callable[[ir.Value], ir.Value]) -> ir.Value:
    results = [apply(element) for element in elements(value)]
    return build.vector_of(results) if isinstance(value.type, ir.VectorType) else results[0]


def operands_of(value: ir.Value, *names: str) -> tuple[ir.Value, ...] | None:
    """Those of the op that makes `value`, if it has one of these names."""
    source = build.defining_op(value)
    return tuple(source.operands) if source is not None and source.name in names else None
