"""From a forward's trace to that of its gradients, through Tile IR."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from tilemlir.platforms import importing_mlir

with importing_mlir():
    from mlir import ir

from tilemlir import dtypes, remarks
from tilemlir.dialects import build, create_context
from tilemlir.language.conditions import Check, Conditions, Node, RootAxis, Values
from tilemlir.language.record import Automatic, Operation
from tilemlir.language.trace import Overlap, Parameter, Trace
from tilemlir.passes.vjp.differentiate import Derived, Expression, Wanted, differentiate
from tilemlir.pipelines import Pipeline
from tilemlir.replay import replay
from tilemlir.runtime.call import Call
from tilemlir.runtime.variant import ArgumentProperties

_NAMES = {"addi": "add", "subi": "sub", "muli": "mul", "minsi": "min", "maxsi": "max", "shrsi": "shr"}
_NAMES |= {"andi": "and", "ori": "or", "xori": "xor", "select": "select", "extui": "to_int"}
_DTYPES = {dtypes.in_ir(each): each for each in dtypes.ALL if each.kind != "uint" and each not in dtypes.FIELDS}


@dataclass(frozen=True, eq=False)
class DerivedTrace(Trace):
    forward: Trace | None = None
    has_products: bool = False

    def check(self, values: Values) -> None:
        """A forward that races has no gradient."""
        assert self.forward
        self.forward.check(values[: sum(each.kind != "scratch" for each in self.forward.parameters)])
        super().check(values)

    @property
    def multiplies(self) -> bool:
        return self.has_products

    def first(self, name: str) -> Operation | None:
        return None


class _Nodes:
    """The forward's conditions, and more."""

    def __init__(self, conditions: Conditions, call: Call) -> None:
        self.nodes, self.guards, self._call = list(conditions.nodes), list(conditions.guards), call
        self._scratch, self._count = conditions.scratch, len(call.values)
        self.forward_count = 0

    def add(self, name: str, *operands: int, detail: Any = None) -> int:
        self.nodes.append(Node(name, operands, detail))
        return len(self.nodes) - 1

    def constant(self, number: int) -> int:
        return self.add("constant", detail=number)

    def parameter(self, index: int, axis: int | None) -> int:
        name = self._call.names[index]
        return self.add("parameter", detail=(index, axis, name if axis is None else f"{name}.shape[{axis}]"))

    def of(self, expression: Expression) -> int:
        made: list[int] = []
        for op, operands, detail in expression:
            made.append(self._step(op.removeprefix("arith."), [made[each] for each in operands], detail))
        return made[-1]

    def _step(self, name: str, operands: list[int], detail: Any) -> int:
        if name == "constant":
            return self.constant(detail)
        if name == "argument":
            index, axis = detail
            return (
                self.parameter(index, axis)
                if index < self.forward_count
                else self._scratch[index - self.forward_count][axis]
            )
        if name == "cmpi":
            if detail[0] == "u":
                operands = [self.add("xor", each, self.constant(-(2**63))) for each in operands]
            return self.add(detail[-2:], *operands)
        if name == "count":
            up = self.add("neg", self.add("floordiv", self.add("neg", operands[0]), operands[1]))
            return self.add("max", up, self.constant(0))
        if name in ("divsi", "remsi"):
            rest = self.add("mod", *(self.add("abs", each) for each in operands))
            rest = self.add("select", self.add("lt", operands[0], self.constant(0)), self.add("neg", rest), rest)
            return rest if name == "remsi" else self.add("floordiv", self.add("sub", operands[0], rest), operands[1])
        return self.add(_NAMES[name], *operands)

    def holds(self, expression: Expression) -> bool:
        """The trace will serve only launches that agree."""
        node = self.add("ne", self.of(expression), self.constant(0))
        found = Conditions(tuple(self.nodes), ((node, True),), (), (), ()).accepts(self._call.sizes)
        self.guards.append((node, found))
        return found


def derive(
    name: str, forward: Trace, call: Call, pairs: dict[int, int], passes: Sequence[Any], accumulates: bool
) -> Trace:
    """`pairs` has the number of each gradient in the call, and that of its array."""
    total, count = len(forward.parameters), len(call.values) - len(pairs)
    nodes = _Nodes(forward.conditions, call)
    nodes.forward_count = count
    wanted = [Wanted(primal, dtypes.in_ir(call.arrays[own].dtype), not accumulates) for own, primal in pairs.items()]
    with create_context(), ir.Location.unknown(), remarks.collected() as found:
        unknown = [
            ArgumentProperties((False,) * each.rank, 1, number) for number, each in enumerate(forward.parameters)
        ]
        module = replay(forward, unknown)
        Pipeline(passes).run(module, verify=bool(passes))
        derived = differentiate(build.functions(module.operation)[0], wanted, total - count, nodes.holds)
        text = module.operation.get_asm(enable_debug_info=True, print_generic_op_form=True, assume_verified=True)

    # The IR has the forward's scratch arrays before the gradients, and a launch has them after.
    last = max(derived.arrays) + 1
    order = [*range(count), *range(total, total + len(pairs)), *range(count, total), *range(total + len(pairs), last)]
    places = {old: new for new, old in enumerate(order)}
    parameters = tuple(_parameter(forward, derived, old, call, places[old]) for old in order)
    checks = list(forward.conditions.checks)
    for own, primal in pairs.items():
        for axis in range(parameters[own].rank):
            same = nodes.add("eq", nodes.parameter(own, axis), nodes.parameter(primal, axis))
            checks.append(
                Check(same, f"{call.names[own]} must have the shape of {call.names[primal]}", forward.location)
            )
    added = [tuple(map(nodes.of, derived.arrays[old].extents)) for old in range(total + len(pairs), last)]
    roots = ((RootAxis(None, 1, None),),)
    conditions = Conditions(
        tuple(nodes.nodes), tuple(nodes.guards), tuple(checks), (*forward.conditions.scratch, *added), roots
    )
    changed: dict[str, Any] = {
        "name": name,
        "parameters": parameters,
        "conditions": conditions,
        "overlaps": _overlaps(forward, parameters[: len(call.values)], count),
        "sized": frozenset((places[index], axis) for index, axis in (*forward.sized, *derived.sized)),
        "digest": hashlib.sha256(repr((name, parameters, text)).encode(errors="backslashreplace")).hexdigest(),
        "operations": (),
        "automatic": tuple(map(Automatic, range(derived.sizes))),
        "probe": None,
        "has_effect": True,
        "written_out": (text, tuple(order), tuple(found)),
    }
    inherited = {key: getattr(forward, key) for key in Trace.__dataclass_fields__}
    return replace(DerivedTrace(**inherited | changed), forward=forward, has_products=derived.multiplies)


def _parameter(forward: Trace, derived: Derived, old: int, call: Call, new: int) -> Parameter:
    if old not in derived.arrays:
        return forward.parameters[old]
    use = derived.arrays[old]
    if old < len(forward.parameters):
        return forward.parameters[old]._replace(written=use.written, read=use.read, atomic=use.atomic)
    shape = tuple(each[0][2] if len(each) == 1 and each[0][0] == "constant" else None for each in use.extents)
    kind: Any = "array" if new in call.arrays else "scratch"
    return Parameter(use.name, kind, _DTYPES[use.element], shape, use.written, use.read, use.atomic)


def _overlaps(forward: Trace, parameters: Sequence[Parameter], count: int) -> tuple[Overlap, ...]:
    """Neither kernel's outputs may overlap anything else that it uses."""
    return tuple(
        Overlap(0, number, place, (None,), False, each.written)
        for listed in (forward.parameters[:count], parameters)
        for number, each in enumerate(listed)
        for place, other in enumerate(listed)
        if each.written and place != number and (other.read or other.written)
    )
