"""Runs a root backwards: from the gradients of what it stores, to an "add" for each load."""

import heapq
from collections.abc import Iterable, Sequence

from tilemlir.passes.vjp import rules
from tilemlir.passes.vjp.algebra import (
    apply,
    cast,
    constant,
    count_of,
    full,
    is_launch_time,
    load_at,
    masked,
    negation,
    number_of,
    plus,
    size_of,
    substitute,
    values_of,
    wide,
    write_at,
)
from tilemlir.passes.vjp.memory import Memory, tape
from tilemlir.passes.vjp.pruning import pruned
from tilemlir.passes.vjp.subscripts import forms_of, inside_array, trip_of
from tilemlir.passes.vjp.terms import Access, Loop, Term, Terms, locate, make, statements_in, unique, variable, walk

# A gather's gradient is found by comparing positions, if that takes at most this many tests an element.
_MOST_COMPARISONS = 32
# The trips that a tape holds where nothing says how many there are, and the longest loop that gets one for them all.
_GUESSED_TRIPS, _MOST_TRIPS = 64, 1 << 30
_CARRIES_BITS = ("view", "reshape", "gather", "sort")


class UncountedProgramsError(Exception):
    """A tape is needed in a nest whose count is loaded."""


class Reverser:
    """For one root."""

    def __init__(self, memory: Memory, root: Term) -> None:
        self.memory, self.changing = memory, memory.changing_in(root)
        self.programs: list[Loop] = []
        self._active: dict[Term, bool] = {}

    def is_active(self, term: Term) -> bool:
        """Whether a gradient that reaches it may go on to an input. Carries are taken to be."""
        for each in walk([term], lambda each: each not in self._active):
            if each not in self._active:
                self._active[each] = self._is_active(each)
        return self._active[term]

    def _is_active(self, term: Term) -> bool:
        active = [self._active[each] for each in term.args]
        if term.op == "variable":
            return term.is_float and isinstance(term.info, int)
        if term.op == "load":
            return active[0] or (term.info.array in self.memory.adjoints and term.info.tag not in self.memory.initial)
        if term.op == "as":
            return any(active[1:])
        if term.op in _CARRIES_BITS:
            return active[0]
        if term.op == "result":
            return term.is_float and active[0]
        # An integer is active only as the bits of a float.
        is_bits = term.op == "arith.bitcast" or not term.is_elementwise
        return any(
            is_active and (is_bits or each.is_float == term.is_float) and term.element != "i1"
            for each, is_active in zip(term.args, active, strict=True)
        )

    def slot(self, name: str, element: str, dims: Terms, *trips: tuple[Term, Term]) -> Term:
        """A load of this program's own tile in a new array."""
        if not all(is_launch_time(each.count) for each in self.programs):
            raise UncountedProgramsError
        found = tape(name, [*((each.index, each.count) for each in self.programs), *trips], element, dims)
        found.info.array.is_tape = True
        return found

    def nest(self, statement: Term) -> Term:
        """All that a program reads is differentiated inside it, down to the loads."""
        self.programs.append(loop := Loop.of(statement))
        block = Block(self, None)
        statements = block.reverse(statement.args[1:])
        self.programs.pop()
        return loop.around(statements)


class Block:
    """The gradients in one body. Those of terms that read nothing in `inside` are left in `pending` for the caller."""

    def __init__(self, reverser: Reverser, inside: frozenset[Term] | None) -> None:
        self._reverser, self._inside = reverser, inside
        self.pending: dict[Term, Term] = {}
        self._results: dict[Term, dict[int, Term]] = {}
        """For a loop or a reduction, the gradients of its results."""
        self._queue: list[tuple[int, Term]] = []
        self._held: set[Term] = set()
        self._first: list[Term] = []
        self._statements: list[Term] = []

    def add(self, parts: Iterable[tuple[Term, Term]]) -> None:
        for term, part in parts:
            if self._reverser.is_active(term) and number_of(part) != 0:
                if term not in self.pending and term.op != "variable" and self._holds(term):
                    heapq.heappush(self._queue, (-term.serial, term))
                self.pending[term] = plus(self.pending.get(term), cast(part, wide(term.element)))

    def _holds(self, term: Term) -> bool:
        return self._inside is None or not self._inside.isdisjoint(term.free)

    def reverse(self, statements: Sequence[Term]) -> list[Term]:
        self._held = {each.args[0] if each.op == "for" else each for each in statements}
        for each in reversed(statements):
            own = each.args[0] if each.op == "for" else each
            if each.is_fetch or (each.op == "for" and Loop.of(each).carries):
                self._drain(own.serial)
            self._held.discard(own)
            locate(each.location)
            if each.op == "for" and own.info == "parallel":
                self._statements.append(self._reverser.nest(each))
            elif each.op == "for":
                self._loop(Loop.of(each), each.args[1:], each.binds, self._results.pop(own, {}))
            elif not each.is_fetch:
                self._write(each)
            elif each in self.pending:
                self._load(each, self.pending.pop(each))
        self._drain(-1)
        return [*self._first, *self._statements]

    def _drain(self, serial: int) -> None:
        """Passes on the gradients of the terms that were made after a given one."""
        while self._queue and -self._queue[0][0] > serial:
            term = heapq.heappop(self._queue)[1]
            locate(term.location)
            if term in self._held:
                continue
            if term in self.pending:
                self._pass_on(term, self.pending.pop(term))
            elif term in self._results and term.op == "loop":
                self._loop(Loop.of(term), (), term.binds, self._results.pop(term))
            elif term in self._results:
                self.add(rules.of_reduction(term, self._results.pop(term)))

    def _pass_on(self, term: Term, g: Term) -> None:
        source = term.args[0]
        if term.is_elementwise:
            self.add(rules.of_elementwise(term, g))
        elif term.op == "mma":
            self.add(rules.of_product(term, g))
        elif term.op == "load":
            self._load(term, g)
        elif term.op == "result":
            if source not in self._results:
                heapq.heappush(self._queue, (-source.serial, source))
            found = self._results.setdefault(source, {})
            number = Loop.of(source).number(term) if source.op == "loop" else term.info
            found[number] = plus(found.get(number), g)
        elif term.op in ("as", "anchored"):
            self.add([(term.args[term.op == "as"], g)])
        elif term.op == "reshape":
            self.add([(source, make("reshape", (g,), None, g.element, source.dims))])
        else:
            self.add([(source, rules.of_view(term, g) if term.op == "view" else self._scattered(term, g))])

    def _scattered(self, term: Term, g: Term) -> Term:
        source = term.args[0]
        if rules.is_slice(term):
            return rules.unsliced(g, source.dims, term.indices, term.info.axes, term.info.steps)
        tests = rules.comparisons_of(term)
        if tests is not None and tests <= _MOST_COMPARISONS:
            return rules.compared(term, g)
        slot = self._reverser.slot("scattered", g.element, source.dims)
        access = Access(slot.info.array, (-1, *term.info.axes), (1, *term.info.steps), "add")
        update = make("atomic", (g, constant(1, "i1"), slot.indices[0], *term.indices), access, "", g.dims)
        found = load_at(slot, access.array, is_ordered=True)
        self._statements += (write_at("store", slot, access.array, full(0, g.element, slot.dims)), update, found)
        return found

    def _load(self, term: Term, g: Term) -> None:
        memory, fill = self._reverser.memory, term.args[0]
        if term.info.array in memory.adjoints and term.info.tag not in memory.initial:
            self._statements.append(write_at("add", term, memory.adjoints[term.info.array], g))
        if self._reverser.is_active(fill):
            self.add([(fill, rules.fitted(masked(g, negation(inside_array(term))), fill))])

    def _write(self, term: Term) -> None:
        (value, mask), array = term.args[:2], term.info.array
        if (adjoint := self._reverser.memory.adjoints.get(array)) is None:
            return
        if term.op == "atomic" and term.info.tag != "add":
            raise rules.refusal(term, "an atomic maximum or minimum does not record which program won")
        found = load_at(term, adjoint, is_ordered=adjoint in self._reverser.changing)
        self._statements += [found] * found.is_fetch
        if term.op == "store" and term.info.tag.overwrites:
            self._statements.append(write_at("store", term, adjoint, full(0, adjoint.element, term.dims), mask))
        g = cast(found, wide(value.element))
        if term.op == "store" and term.info.tag.is_last and not array.is_scratch and number_of(mask) == 1:
            inner = value.args[0] if value.op == "arith.truncf" else value
            stored = cast(load_at(term, array), inner.element)
            if parts := rules.of_normalised(inner, stored, cast(g, wide(inner.element)), self._reverser.is_active):
                self.add(parts)
                return
        self.add([(value, masked(g, mask))])

    def _loop(self, loop: Loop, body: Terms, inside: frozenset[Term], seeds: dict[int, Term]) -> None:
        """A carry whose gradient is the same in every trip is a sum. It needs no carry here, and no order."""
        flowing, wanted = dict[int, Term](), list(seeds)
        while True:
            flowing |= {each: variable(wide(loop.carries[each].element), loop.carries[each].dims) for each in wanted}
            inner = Block(self._reverser, inside)
            inner.add((loop.yields[number], seeds[number] if loop.kind == "if" else g) for number, g in flowing.items())
            statements = inner.reverse(body)
            wanted = [n for n, each in enumerate(loop.carries) if each in inner.pending and n not in flowing]
            if not wanted or loop.kind == "if":
                break
        rows, same, ends = [], {}, {}
        for number in sorted({*flowing, *wanted}):
            carry = loop.carries[number]
            zeros = full(0, wide(carry.element), carry.dims)
            own = flowing.get(number) or variable(zeros.element, zeros.dims)
            first, following = seeds.get(number, zeros), inner.pending.pop(carry, zeros)
            if following is (first if loop.kind == "if" else own):
                same[own] = first
                self.add([(loop.initial[number], first)])
            else:
                rows.append((own, first, following))
                ends[own] = loop.initial[number]
        is_ordered = bool(rows) or any(
            each.info.array in self._reverser.changing for each, _ in statements_in(statements)
        )
        for term, part in inner.pending.items():
            own = variable(part.element, part.dims)
            rows.append((own, full(0, part.element, part.dims), part if loop.kind == "if" else plus(own, part)))
            ends[own] = term
        if rows or statements:
            locate(loop.term.location)
            carries, initial, yields = (tuple(row[part] for row in rows) for part in range(3))
            terms = values_of(substitute([*yields, *statements], same))
            back = Loop(loop.kind, loop.count, loop.index, carries, initial, tuple(terms[: len(rows)]))
            results = self._run(loop, back, terms[len(rows) :], is_ordered)
            self.add(zip(ends.values(), results, strict=True))

    def _run(self, loop: Loop, back: Loop, statements: list[Term], is_ordered: bool) -> list[Term]:
        """Gives the trips of `back` what the forward's carries were."""
        if loop.kind == "if":
            return self._emit(
                *_renamed(back, statements, variable(), dict(zip(loop.carries, loop.initial, strict=True)))
            )
        bound = loop.count
        if loop.kind == "until":
            counter = variable()
            counted = Loop(
                *loop[:3],
                (*loop.carries, counter),
                (*loop.initial, constant(0)),
                (*loop.yields, apply("addi", counter, 1)),
            )
            loop = loop._replace(kind="serial", count=counted.results[-1])
        back = back._replace(kind="pipeline" if loop.kind == "pipeline" else "serial", count=loop.count)
        free = frozenset().union(*(each.free for each in pruned([*back.yields, *statements])))
        needed = [each for each in loop.carries if each in free]
        bound = size_of(bound)
        if not needed or (is_launch_time(bound) and (number_of(bound) or 0) <= _MOST_TRIPS):
            forward, *reversed_ = self._taped(loop, back, statements, needed, bound, constant(0), is_ordered)
            self._first[:0] = forward
            return self._emit(*reversed_)  # type: ignore[arg-type]
        # The trips are taken in stretches that fit a tape, the last first. Each is reached by running those before it.
        bound, number = _guessed_trips(loop, statements), variable()
        stretches = count_of(loop.count, bound)
        start = apply("muli", apply("subi", apply("subi", stretches, 1), number), bound)
        length = apply("minsi", bound, apply("subi", loop.count, start))
        before, _ = _renamed(loop._replace(count=start), [], variable(), _fresh(loop.carries), renames=True)
        outer = tuple(_fresh(back.carries).values())
        stretch, part = (
            loop._replace(count=length, initial=tuple(before.results)),
            back._replace(count=length, initial=outer),
        )
        forward, part, statements = self._taped(stretch, part, statements, needed, bound, start, is_ordered)
        whole = Loop("serial", stretches, number, outer, back.initial, tuple(part.results))
        return self._emit(whole, [*forward, part.around(statements)])

    def _taped(
        self,
        loop: Loop,
        back: Loop,
        statements: list[Term],
        needed: list[Term],
        bound: Term,
        start: Term,
        is_ordered: bool,
    ) -> tuple[list[Term], Loop, list[Term]]:
        """The forward's loop as it fills the tapes, and the loop that reads them. Their trips count from `start`."""
        index = variable()
        trip = apply("subi", apply("subi", loop.count, 1), index) if is_ordered else index
        slots = {each: self._reverser.slot("tape", each.element, each.dims, (loop.index, bound)) for each in needed}
        read = substitute(slots.values(), {loop.index: trip})
        fetches = [make("load", each.args, each.info._replace(tag=unique()), each.element, each.dims) for each in read]
        back, statements = _renamed(
            back, statements, index, dict(zip(needed, fetches, strict=True)), apply("addi", start, trip)
        )
        moved = loop._replace(yields=tuple(substitute(loop.yields, {loop.index: apply("addi", start, loop.index)})))
        stores = [write_at("store", slot, slot.info.array, carry) for carry, slot in slots.items()]
        return [moved.around(stores)] * bool(needed), back, [*fetches, *statements]

    def _emit(self, loop: Loop, statements: list[Term]) -> list[Term]:
        self._statements += [loop.around(statements)] * bool(statements)
        return loop.results


def _fresh(variables: Iterable[Term]) -> dict[Term, Term]:
    return {each: variable(each.element, each.dims) for each in variables}


def _renamed(
    loop: Loop,
    statements: list[Term],
    index: Term,
    mapping: dict[Term, Term],
    trip: Term | None = None,
    renames: bool = False,
) -> tuple[Loop, list[Term]]:
    """With another index, so that it can stand inside or beside the loop that it was made from."""
    terms = substitute([*loop.yields, *statements], {loop.index: trip or index, **mapping})
    carries = tuple(mapping[each] for each in loop.carries) if renames else loop.carries
    return loop._replace(index=index, carries=carries, yields=tuple(terms[: len(carries)])), terms[len(carries) :]


def _guessed_trips(loop: Loop, statements: Sequence[Term]) -> Term:
    """As many as walk an axis of an array, if they do."""
    for access in walk([*loop.yields, *statements]):
        if access.op == "load" and not access.info.array.is_tape:
            for form, extent in zip(forms_of(access), access.info.array.extents, strict=True):
                for atom, factor in form.terms.items():
                    if trip_of(atom, loop) and is_launch_time(extent):
                        step = atom.args[1] if atom.op == "start" else constant(abs(factor))
                        return apply("maxsi", count_of(extent, step), 1)
    return constant(_GUESSED_TRIPS)
