"""Proves inequalities between a kernel's integers, from its loops and from what it assumes."""

from collections.abc import Iterator
from typing import NamedTuple

from tilemlir.dialects import build
from tilemlir.passes.analysis.graph import Graph
from tilemlir.passes.analysis.nodes import Assume, Count, Dim, Expect, For, Parallel, Range, Value

Atom = Value | tuple[Value, int]
"""An integer that is not taken apart, or an array with one of its axes."""
_MOST_STEPS = 200


class Linear(NamedTuple):
    terms: dict[Atom, int]
    constant: int = 0

    def plus(self, other: "Linear | int", times: int = 1) -> "Linear":
        if isinstance(other, int):
            return Linear(self.terms, self.constant + times * other)
        terms = dict(self.terms)
        for atom, factor in other.terms.items():
            terms[atom] = terms.get(atom, 0) + times * factor
        return Linear(
            {atom: factor for atom, factor in terms.items() if factor}, self.constant + times * other.constant
        )


NOTHING = Linear({})


class Prover:
    def __init__(self, graph: Graph) -> None:
        self._order = {value: number for number, value in enumerate(graph.values.values())}
        self._forms: dict[Value, tuple[Linear, int]] = {}
        self._facts: list[Linear] = []
        self._steps = 0
        for node in graph.body.nodes:
            if isinstance(node, Assume):
                self._assume(node.operands[0])

    def form(self, value: Value) -> Linear:
        return self._measured(value)[0]

    def extent(self, array: Value, axis: int) -> Linear:
        assert array.array
        known = array.array.extents[axis]
        return Linear({(array, axis): 1}) if known is None else Linear({}, known)

    def is_natural(self, form: Linear) -> bool:
        """Whether `form` is provably at least 0."""
        self._steps = _MOST_STEPS
        return self._search(form, 8)

    def _search(self, form: Linear, depth: int) -> bool:
        if form.constant >= 0 and all(factor > 0 and isinstance(atom, tuple) for atom, factor in form.terms.items()):
            return True
        self._steps -= 1
        if not depth or self._steps < 0:
            return False
        # The latest value is bounded by earlier ones, so it goes first.
        atoms = sorted(form.terms, key=lambda atom: -1 if isinstance(atom, tuple) else self._order[atom], reverse=True)
        for atom in atoms if atoms and isinstance(atoms[0], tuple) else atoms[:1]:
            factor = form.terms[atom]
            for fact in (*self._bounds(atom), *self._facts):
                own = fact.terms.get(atom, 0)
                if own * factor > 0 and factor % own == 0 and self._search(form.plus(fact, -factor // own), depth - 1):
                    return True
        return False

    def _bounds(self, atom: Atom) -> Iterator[Linear]:
        """Forms that hold `atom` and are at least 0."""
        own = Linear({atom: 1})
        if isinstance(atom, tuple):
            yield own
        elif count := _trip_count(atom):
            yield from (own, self.form(count).plus(own, -1).plus(-1))
        elif isinstance(atom.node, Range) and _is_counted(atom):
            extent, size = map(self.form, atom.node.operands[:2])
            start, length = (Linear({each: 1}) for each in atom.node.results)
            if atom is atom.node.results[1]:
                yield from (length.plus(-1), extent.plus(start, -1).plus(length, -1), size.plus(length, -1))
            else:
                last = (extent.constant - 1) % size.constant if not extent.terms and not size.terms else 0
                yield from (start, extent.plus(start, -1).plus(-1 - last))
        elif atom.node and atom.node.name == "arith.shrsi" and (shift := atom.node.operands[1].constant) in range(32):
            yield self.form(atom.node.operands[0]).plus(own, -(1 << int(shift or 0)))
        elif atom.node and atom.node.name in ("arith.minsi", "arith.maxsi"):
            sign = 1 if atom.node.name == "arith.minsi" else -1
            yield from (NOTHING.plus(self.form(each).plus(own, -1), sign) for each in atom.node.operands)

    def _assume(self, condition: Value) -> None:
        node = condition.node
        if node and node.name == "arith.andi":
            for operand in node.operands:
                self._assume(operand)
        elif node and node.name == "arith.cmpi" and node.operands[0].element == "i64":
            predicate = build.INTEGER_PREDICATES[node.attribute("predicate").value]
            left, right = map(self.form, node.operands)
            if predicate in ("eq", "sle", "slt"):
                self._facts.append(right.plus(left, -1).plus(-(predicate == "slt")))
            if predicate in ("eq", "sge", "sgt"):
                self._facts.append(left.plus(right, -1).plus(-(predicate == "sgt")))

    def _measured(self, value: Value, depth: int = 16) -> tuple[Linear, int]:
        """A value's form, and a bound on its bits. Arithmetic is taken apart only where it cannot wrap."""
        if value not in self._forms:
            self._forms[value] = self._measure(value, depth - 1) if depth else (Linear({value: 1}), 64)
        return self._forms[value]

    def _measure(self, value: Value, depth: int) -> tuple[Linear, int]:
        node, opaque = value.node, Linear({value: 1})
        if value.constant is not None:
            return Linear({}, int(value.constant)), int(value.constant).bit_length()
        if node is None:
            count = _trip_count(value)
            return opaque, self._measured(count, depth)[1] if count else 64
        if isinstance(node, Expect):
            return self._measured(node.operands[0], depth)
        if isinstance(node, Dim):
            # No loop could walk a longer axis.
            return self.extent(node.operands[0], node.axis), 48
        if isinstance(node, Count) or (isinstance(node, Range) and _is_counted(value)):
            return opaque, self._measured(node.operands[0], depth)[1]
        if node.name == "arith.shrsi":
            return opaque, self._measured(node.operands[0], depth)[1]
        if node.name == "arith.extui" and node.operands[0].element == "i1":
            return opaque, 1
        if node.name not in ("arith.addi", "arith.subi", "arith.muli", "arith.minsi", "arith.maxsi"):
            return opaque, 64
        (left, left_bits), (right, right_bits) = (self._measured(each, depth) for each in node.operands)
        bits = left_bits + right_bits if node.name == "arith.muli" else max(left_bits, right_bits) + 1
        if bits < 63 and node.name in ("arith.addi", "arith.subi"):
            return left.plus(right, 1 if node.name == "arith.addi" else -1), bits
        if bits < 63 and node.name == "arith.muli" and not (left.terms and right.terms):
            return NOTHING.plus(left, right.constant) if left.terms else NOTHING.plus(right, left.constant), bits
        return opaque, bits


def _trip_count(value: Value) -> Value | None:
    """For the index of a loop or a nest: how many values it takes."""
    owner = value.block.owner
    if value.node is not None or owner is None:
        return None
    number = value.block.arguments.index(value)
    if isinstance(owner, Parallel):
        return owner.operands[number]
    return owner.operands[1] if isinstance(owner, For) and number == 0 else None


def _is_counted(result: Value) -> bool:
    """Whether a range's index comes from a loop over just the tiles of its extent."""
    assert result.node
    extent, size, number = result.node.operands
    count = _trip_count(number)
    if count and count.constant is not None and extent.constant is not None and (size.constant or 0) > 0:
        return (count.constant - 1) * (size.constant or 0) < extent.constant
    return bool(count and isinstance(count.node, Count) and count.node.operands == [extent, size])
