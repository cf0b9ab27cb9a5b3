"""The plan that a kernel carries as an attribute: the planner writes it, and each rewrite reads its own part."""

from typing import Any

from mlir import ir

from tilemlir.dialects import build
from tilemlir.dialects.tile import attributes
from tilemlir.errors import PlanError
from tilemlir.passes.base import error_at
from tilemlir.plan import Plan


def record_plan(function: ir.Operation, plan: Plan) -> None:
    entries = {name: _attribute(value) for name, value in plan._pinned().items()}
    function.attributes[attributes.PLAN] = ir.DictAttr.get(entries)


def recorded_plan(function: ir.Operation) -> Plan:
    if attributes.PLAN not in function.attributes:
        return Plan()
    entries = {entry.name: _value(entry.attr) for entry in function.attributes[attributes.PLAN]}
    for name in entries.keys() - Plan.__dataclass_fields__.keys():
        raise error_at(function, f"a plan has no field {name!r}", PlanError)
    try:
        return Plan(**entries)
    except PlanError as error:
        raise error_at(function, error.cause, PlanError) from None


def _attribute(value: Any) -> ir.Attribute:
    if isinstance(value, bool):
        return ir.BoolAttr.get(value)
    if isinstance(value, frozenset):
        return ir.ArrayAttr.get([ir.StringAttr.get(name) for name in sorted(value)])
    return build.integers_attr(value) if isinstance(value, tuple) else build.integer_attr(value)


def _value(attribute: ir.Attribute) -> Any:
    if isinstance(attribute, ir.ArrayAttr):
        return tuple(map(_value, attribute))
    if isinstance(attribute, ir.DenseI64ArrayAttr):
        return tuple(attribute)
    return attribute.value if isinstance(attribute, ir.BoolAttr | ir.IntegerAttr | ir.StringAttr) else str(attribute)
