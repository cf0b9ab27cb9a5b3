"""Subscripts as sums of the loops' indices and a tile's positions, and what follows for who touches which element."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tilemlir.passes.vjp.algebra import all_of, apply, compare, constant, number_of, positions, size_of
from tilemlir.passes.vjp.terms import Loop, Term, make

Atom = Term | int
"""An integer that is not taken apart, or the number of an axis for the position along it."""
_DEEPEST = 24


class Form(NamedTuple):
    factors: frozenset[tuple[Atom, int]] = frozenset()
    constant: int = 0

    @classmethod
    def of_atom(cls, atom: Atom, factor: int = 1) -> "Form":
        return cls(frozenset([(atom, factor)] if factor else ()))

    def plus(self, other: "Form", times: int = 1) -> "Form":
        factors = dict(self.factors)
        for atom, factor in other.factors:
            factors[atom] = factors.get(atom, 0) + times * factor
        return Form(frozenset(each for each in factors.items() if each[1]), self.constant + times * other.constant)

    @property
    def terms(self) -> dict[Term, int]:
        found = [(atom, factor) for atom, factor in self.factors if isinstance(atom, Term)]
        return dict(sorted(found, key=lambda each: each[0].serial))

    @property
    def positions(self) -> dict[int, int]:
        return dict(sorted((atom, factor) for atom, factor in self.factors if isinstance(atom, int)))

    @property
    def free(self) -> frozenset[Term]:
        return frozenset().union(*(each.free for each in self.terms))

    @property
    def is_affine(self) -> bool:
        return not any(each.dims for each in self.terms)

    @property
    def start(self) -> Term:
        """The value of an affine form at the first position."""
        total = constant(self.constant)
        for atom, factor in self.terms.items():
            total = apply("addi" if factor > 0 else "subi", total, apply("muli", atom, abs(factor)))
        return total


def form_of(term: Term, depth: int = _DEEPEST) -> Form:
    if term.op == "constant":
        return Form(constant=term.info[0])
    if term.op == "iota":
        return Form.of_atom(0)
    if term.op == "view" and (inner := form_of(term.args[0], depth)).is_affine:
        found = Form(frozenset(inner.terms.items()), inner.constant)
        for axis, factor in inner.positions.items():
            along, step, offset = (each[axis] for each in term.info)
            found = found.plus(Form.of_atom(along, step * (along >= 0))._replace(constant=offset), factor)
        return found
    if term.op in ("arith.addi", "arith.subi", "arith.muli") and term.element == "i64" and depth:
        left, right = (form_of(each, depth * 3 // 4) for each in term.args)
        if term.op != "arith.muli":
            return left.plus(right, 1 if term.op == "arith.addi" else -1)
        if not (left.factors and right.factors):
            return Form().plus(left, right.constant) if left.factors else Form().plus(right, left.constant)
    return Form.of_atom(term)


def forms_of(access: Term) -> list[Form]:
    """For each axis of the array of a load or a write."""
    walks = zip(access.indices, access.info.axes, access.info.steps, strict=True)
    return [form_of(index).plus(Form.of_atom(axis, step * (axis >= 0))) for index, axis, step in walks]


def inside_array(access: Term) -> Term:
    tests = []
    for index, axis, step, extent in zip(access.indices, *access.info[1:3], access.info.array.extents, strict=True):
        place = index if axis < 0 else apply("addi", index, apply("muli", positions(access.dims, axis), step))
        tests.append(compare("ult", place, extent))
    return all_of(tests)


def length_of(start: Term) -> Term:
    return make("length", start.args, None, "i64")


def trip_of(atom: Term, loop: Loop) -> int:
    """1 if an atom is the loop's index, or the start of its tile; -1 if so but counted from the end; or else 0."""
    if atom.op == "start" and not any(loop.index in each.free for each in atom.args[:2]):
        own = {each: factor for each, factor in form_of(atom.args[2]).terms.items() if loop.index in each.free}
        return own[loop.index] if own in ({loop.index: 1}, {loop.index: -1}) else 0
    return atom is loop.index


def _span(form: Form, dims: Sequence[Term], context: Sequence[Loop], varying: Iterable[Term]) -> int | None:
    """How far apart two values of a form can be, as its positions and the atoms in `varying` run."""
    counts = {loop.index: loop.count for loop in context if loop.kind != "if"}
    pairs = [(size_of(dims[axis]), factor) for axis, factor in form.positions.items()]
    pairs += [(counts.get(atom, atom), form.terms[atom]) for atom in varying]
    numbers = [(number_of(count), abs(factor)) for count, factor in pairs]
    return (
        None if any(count is None for count, _ in numbers) else sum((count - 1) * factor for count, factor in numbers)
    )


def _tells(form: Form, dims: Sequence[Term], loop: Loop, context: Sequence[Loop], unknown: set[Term]) -> bool:
    """Whether an element's index gives the trip of a loop that touches it, whatever the `unknown` variables are."""
    varying = [atom for atom in form.terms if not unknown.isdisjoint(atom.free)]
    own = next((atom for atom in varying if trip_of(atom, loop)), None)
    if own is None or not form.is_affine or not unknown.isdisjoint(own.free - {loop.index}):
        return False
    factor, others = form.terms[own], [each for each in varying if each is not own]
    stride = abs(factor)
    if own.op == "start":
        if not others and [(dims[axis], step) for axis, step in form.positions.items()] == [(length_of(own), factor)]:
            return True
        stride *= number_of(own.args[1]) or 1
    span = _span(form, dims, context, others)
    return span is not None and span < stride


def owners(access: Term, context: Sequence[Loop], among: Sequence[Loop], known: Iterable[Term] = ()) -> dict[Term, int]:
    """Those loops of which only one trip touches any element, by their index, each with the array's axis that tells."""
    forms, found = forms_of(access), dict[Term, int]()
    unknown = set(access.free) - {loop.index for loop in context if loop.kind == "if" or number_of(loop.count) == 1}
    unknown.difference_update(known)
    for _ in among:
        for loop in among:
            telling = (axis for axis, form in enumerate(forms) if _tells(form, access.dims, loop, context, unknown))
            if loop.index in unknown and (axis := next(telling, None)) is not None:
                found[loop.index] = axis
                unknown.remove(loop.index)
    return found


def repeating(access: Term, context: Sequence[Loop], among: Sequence[Loop], known: Iterable[Term] = ()) -> list[Loop]:
    """Those loops of which several trips may touch one element, for given values of the `known` variables."""
    found = owners(access, context, among, known)
    return [each for each in among if each.index not in found and each.kind != "if" and number_of(each.count) != 1]


def is_injective(access: Term) -> bool:
    """Whether the positions of the tile are at different elements."""
    unknown = {axis for axis, dim in enumerate(access.dims) if number_of(dim) != 1}
    forms = [each for each in forms_of(access) if each.is_affine]
    for form in forms * len(access.dims):
        if steps := {axis: abs(step) for axis, step in form.positions.items() if axis in unknown}:
            axis = max(steps, key=steps.__getitem__)
            span = _span(Form(frozenset(each for each in steps.items() if each[0] != axis)), access.dims, (), ())
            unknown -= {axis} if span is not None and span < steps[axis] else set()
    return not unknown


def interval(form: Form, dims: Sequence[Term]) -> tuple[int, int] | None:
    """The least and the greatest value of a form, but for its terms."""
    sizes = [(number_of(size_of(dims[axis])), step) for axis, step in form.positions.items()]
    if not form.is_affine or any(size is None for size, _ in sizes):
        return None
    reaches = [(size - 1) * step for size, step in sizes]
    return form.constant + sum(min(each, 0) for each in reaches), form.constant + sum(max(each, 0) for each in reaches)


def are_apart(first: Term, second: Term, moving: Iterable[Term], later: Term | None = None) -> bool:
    """Whether two accesses share no element, though the variables in `moving` differ between them.

    The index `later` may move too, but is no less for the second than for the first.
    """
    for one, other in zip(forms_of(first), forms_of(second), strict=True):
        ours, theirs = interval(one, first.dims), interval(other, second.dims)
        if ours is None or theirs is None or one.terms != other.terms:
            continue
        varying = {atom: factor for atom, factor in one.terms.items() if not atom.free.isdisjoint(moving)}
        rises = varying.pop(later, 0)  # type: ignore[arg-type]
        if not varying and ((rises >= 0 and ours[1] < theirs[0]) or (rises <= 0 and theirs[1] < ours[0])):
            return True
    return False


def part_of(access: Term, found: dict[Term, int]) -> frozenset[object]:
    """Accesses for which this is equal, and which have all parallel loops for `owners`, keep to one program's part."""
    forms = forms_of(access)
    return frozenset(
        (index, axis, tuple(forms[axis].terms.items()), forms[axis].constant, *_walked(forms[axis], access))
        for index, axis in found.items()
    )


def _walked(form: Form, access: Term) -> list[tuple[Term, int]]:
    return [(access.dims[axis], step) for axis, step in form.positions.items()]


def lies_before(first: Term, context: Sequence[Loop], second: Term, loop: Loop) -> bool:
    """Whether an access stays below all that the second touches from this trip of a loop on, as `x[j]` does for `j`
    below `i` and `x[i]`. `context` has the first's loops inside that one."""
    for one, other in zip(forms_of(first), forms_of(second), strict=True):
        (atom, factor), reach = next(iter(one.terms.items()), (loop.index, 0)), interval(other, second.dims)
        walked = [(first.dims[axis], step) for axis, step in one.positions.items()]
        if atom.op == "start" and walked == [(length_of(atom), 1)]:
            ends = [atom.args[0]]
        else:
            ends = [each.count for each in context if each.index is atom and each.kind != "if" and not walked]
        if (factor, len(one.terms), other.terms) == (1, 1, {loop.index: 1}) and reach and ends:
            end = form_of(ends[0])
            if end.factors == {(loop.index, 1)} and end.constant + one.constant <= reach[0]:
                return True
    return False
