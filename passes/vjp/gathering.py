"""Turns a sum that many programs would add to into a root in which one program owns each part of it.

    parallel m:  for n in tiles(seen(m)):  add dk[n], f(m, n)
    ->  parallel n in tiles(keys):  total = sum over the m that see n of f(m, n);  add dk[n], total

The loops whose indices tell which element is touched become the programs. The others are summed inside.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from math import ceil
from typing import NamedTuple

from tilemlir.passes.vjp.algebra import (
    USUAL_SIZE,
    all_of,
    apply,
    compare,
    constant,
    count_of,
    elements,
    full,
    is_launch_time,
    is_spread,
    load,
    masked,
    mma,
    number_of,
    plus,
    positions,
    rewrite,
    substitute,
    summed,
    swapped,
    tiles_of,
    view,
    wide,
    write_at,
)
from tilemlir.passes.vjp.memory import everywhere, natural, product
from tilemlir.passes.vjp.narrowing import narrowed
from tilemlir.passes.vjp.notes import crossing, start_of
from tilemlir.passes.vjp.subscripts import Form, form_of, forms_of, is_injective, length_of, owners
from tilemlir.passes.vjp.terms import Array, Loop, Term, make, nested, variable, walk

# A chunk of a sum has this many trips if that leaves enough programs, and more if there would be too many.
_CHUNK, _FEWEST_PROGRAMS, _MOST_PROGRAMS = 16, 32, 1024

Holds = Callable[[Term], bool]
"""Whether a launch-time condition holds, so that the code may rely on it."""


class Inversion(NamedTuple):
    """A loop that gives way to one over an array's axis. Its index there is `index // divisor`, or else its own plus
    `shift`, with the start of its tile for its own if it has one."""

    loop: Loop
    shift: Term | None = None
    divisor: Term | None = None
    start: Term | None = None
    quotient: Term | None = None


class Split(NamedTuple):
    """How the loops around an add are shared out. Adds with equal splits can share a root."""

    owners: tuple[Loop, ...]
    inversions: tuple[Inversion, ...]
    summed: tuple[Loop, ...]
    inner: tuple[Loop, ...]
    """These stay as they are."""


def split_of(
    add: Term, context: Sequence[Loop], depth: int, holds: Holds, multiplies: bool
) -> tuple[Split, list[int]] | None:
    """For the first `depth` loops. Also gives the array's axis for each inversion."""
    outer, inner = context[:depth], tuple(context[depth:])
    known = add.free - frozenset().union(*(each.term.binds for each in context))
    among = [each for each in outer if each.kind != "if"]
    while True:
        found = owners(add, context, among, known)
        unowned = {each.index for each in outer if each.index not in found}
        kept = [each for each in among if each.index not in found or unowned.isdisjoint(each.count.free)]
        if kept == among:
            break
        among = kept
    inversions: dict[int, Inversion] = {}
    for axis, form in enumerate(forms_of(add)):
        if not unowned.isdisjoint(form.free):
            candidates = [each for each in outer if each.index in unowned and each.kind != "if"]
            options = (_inversion(form, add, each, unowned, holds) for each in candidates)
            if (chosen := next(filter(None, options), None)) is None:
                return None
            inversions[axis] = chosen
    gone = [each.loop for each in inversions.values()]
    lengths = {length_of(each.start) for each in inversions.values() if each.start}
    if len(set(gone)) < len(gone) or any(not unowned.isdisjoint(dim.free) for dim in set(add.dims) - lengths):
        return None
    rest = [
        each
        for each in outer
        if each.index in unowned and not any(each is one.loop and one.shift for one in inversions.values())
    ]
    for each in inversions.values():
        moving = (each.shift or each.loop.count).free | each.loop.count.free
        if any(other.index in moving for other in (*gone, *inner)):
            return None
        # Each program looks at every trip that could reach it. That is cheap only beside products, or for a few taps.
        is_cheap = all(is_launch_time(loop.count) and loop.kind != "parallel" for loop in rest if loop.index in moving)
        if not (is_cheap or (multiplies and each.start)):
            return None
    split = Split(tuple(each for each in outer if each.index in found), tuple(inversions.values()), tuple(rest), inner)
    return split, list(inversions)


def _inversion(form: Form, add: Term, loop: Loop, unowned: set[Term], holds: Holds) -> Inversion | None:
    start = start_of(loop)
    own = start if start in form.terms else loop.index
    walked = [(add.dims[axis], step) for axis, step in form.positions.items()]
    if form.is_affine and form.terms.get(own) == 1 and walked == ([(length_of(own), 1)] if own is start else []):
        shift = form.plus(Form.of_atom(own), -1).start
        is_alone = sum(not each.positions.keys().isdisjoint(form.positions) for each in forms_of(add)) <= 1
        return (
            Inversion(loop, shift, None, start if own is start else None)
            if is_alone and loop.index not in shift.free
            else None
        )
    if len(form.factors) == 1 and not form.constant and list(form.terms.values()) == [1]:
        divisor = _divisor(quotient := next(iter(form.terms)), loop.index)
        is_steady = divisor is not None and is_launch_time(divisor) and unowned.isdisjoint(loop.count.free)
        if divisor is not None and is_steady and holds(compare("sgt", divisor, 0)):
            return Inversion(loop, None, divisor, None, quotient)
    return None


def _divisor(term: Term, index: Term) -> Term | None:
    """The `d` of `index // d`, as the front end spells that."""
    if term.op == "arith.shrsi" and term.args[0] is index and 0 <= (bits := number_of(term.args[1]) or 0) < 62:
        return constant(1 << bits) if term.args[1].op == "constant" else None
    guarded = term.op == "arith.select" and term.args[1].op == "arith.muli" and term.args[1].args[0] is index
    floored = term.args[2] if guarded else term
    if floored.op != "arith.subi" or floored.args[1].op != "arith.extui":
        return None
    quotient = floored.args[0]
    if quotient.op != "arith.divsi" or quotient.args[0] is not index:
        return None
    divisor = term.args[1].args[1] if guarded else quotient.args[1]
    rest = apply("remsi", index, quotient.args[1])
    if not guarded:
        return divisor if floored.args[1].args[0] is compare("slt", rest, 0) else None
    special = compare("ule", apply("addi", divisor, 1), 1)
    up = apply("andi", compare("ne", rest, 0), compare("slt", apply("xori", rest, divisor), 0))
    spelled = (special, apply("select", special, 1, divisor), up)
    return divisor if (term.args[0], quotient.args[1], floored.args[1].args[0]) == spelled else None


def is_positionwise(roots: Sequence[Term], start: Term) -> bool:
    """Whether each position of the terms depends on a loop's tiles only through its own index."""
    length, index = length_of(start), start.args[2]
    if crossing(walk(roots, lambda each: index in each.free), length):
        return False
    pending, seen = list(roots), set()

    def is_balanced(form: Form, dims: Sequence[Term]) -> bool:
        pending.extend(each for each in form.terms if each is not start)
        steps = [step for axis, step in form.positions.items() if dims[axis] is length]
        return sum(steps) == form.terms.get(start, 0) and len(steps) <= 1

    while pending:
        if (term := pending.pop()) in seen or index not in term.free:
            continue
        seen.add(term)
        if term in (index, length):
            return False
        if term.op == "load":
            pending.append(term.args[0])
            if not all(is_balanced(form, term.dims) for form in forms_of(term)):
                return False
        elif term.element == "i64" and (term is start or (form := form_of(term)) != Form.of_atom(term)):
            if term is start or not is_balanced(form, term.dims):
                return False
        else:
            pending += term.args
    return True


def _confined(value: Term, axis: int, kept: Term) -> Term:
    """Zeros at the positions of an axis that are not `kept`. A product takes them in an operand."""
    rank = len(value.dims)
    if number_of(value) == 0:
        return value
    if value.op == "mma":
        a, b, accumulator = value.args
        a, b = (a, _confined(b, axis, kept)) if axis == rank - 1 else (_confined(a, axis, kept), b)
        return mma(a, b, _confined(accumulator, axis, kept), value.info)
    if value.op == "arith.truncf" and value.args[0].is_elementwise:
        return apply(value.op, _confined(value.args[0], axis, kept), element=value.element)
    if is_spread(value) and axis in value.info.axes and value.args[0].op != "load":
        return view(_confined(value.args[0], value.info.axes.index(axis), kept), value.dims, *value.info)
    return masked(value, view(kept, value.dims, [axis]))


def _turned(roots: Sequence[Term]) -> list[Term]:
    """Makes a transposed tile in that form from the start, so that it can pass from one product to the next."""

    def is_work(term: Term) -> bool:
        return len(term.dims) > 1 and (term.is_elementwise or term.op == "mma")

    def change(_: Term, term: Term) -> Term:
        if term.op != "view" or not is_work(source := term.args[0]) or swapped(source) is not term:
            return term
        work = [each for each in walk([source], is_work) if is_work(each)]
        if not any(each.op == "mma" for each in work):
            return term
        done: dict[Term, Term] = {}
        for each in work:
            args = [done.get(part) or swapped(part) for part in each.args]
            is_product = each.op == "mma"
            done[each] = (
                mma(args[1], args[0], args[2], each.info)
                if is_product
                else apply(each.op, *args, element=each.element, info=each.info)
            )
        return done[source]

    return rewrite(roots, change)


class Gathered:
    """The root for some adds with one split. Each comes with the axes of its inversions."""

    def __init__(self, split: Split, adds: Sequence[tuple[Term, Sequence[int]]]) -> None:
        self.programs = [each._replace(kind="parallel") for each in split.owners]
        self._summed, self._inner = list(split.summed), list(split.inner)
        self._adds = [add for add, _ in adds]
        self._inversions = list(split.inversions)
        for number in range(len(split.inversions)):
            self._invert(self._inversions[number], [axes[number] for _, axes in adds])
        self._adds = _turned(self._adds)
        order = {each.index for each in self.programs}
        self.programs.sort(key=lambda each: not order.isdisjoint(each.count.free))

    def _substitute(self, mapping: dict[Term, Term], *others: Term) -> list[Term]:
        for loops in (self._summed, self._inner):
            loops[:] = map(Loop.of, substitute([each.term for each in loops], mapping))
        self._adds = substitute(self._adds, mapping)
        self._inversions = [
            Inversion(
                loop._replace(count=substitute([loop.count], mapping)[0]),
                *(each and substitute([each], mapping)[0] for each in rest),
            )
            for loop, *rest in self._inversions
        ]
        return substitute(others, mapping)

    def _invert(self, inversion: Inversion, axes: Sequence[int]) -> None:
        loop, shift, divisor, start, quotient = inversion
        extents = dict.fromkeys(add.info.array.extents[axis] for add, axis in zip(self._adds, axes, strict=True))
        extent = reduce(lambda left, right: apply("maxsi", left, right), extents)
        if divisor is not None and quotient is not None:
            owner = Loop("parallel", count_of(loop.count, divisor), variable())
            first = apply("muli", owner.index, divisor)
            member = Loop("serial", apply("minsi", divisor, apply("subi", loop.count, first)), variable())
            self._summed = [member if each.index is loop.index else each for each in self._summed]
            self._index(axes, owner.index)
            self._substitute({loop.index: apply("addi", first, member.index), quotient: owner.index})
        elif start is None:
            assert shift is not None
            owner = Loop("parallel", extent, variable())
            self._index(axes, owner.index)
            self._substitute({loop.index: (trip := apply("subi", owner.index, shift))})
            self._summed.append(
                Loop("if", apply("andi", compare("sge", trip, 0), compare("slt", trip, loop.count)), variable())
            )
        else:
            assert shift is not None
            owner = self._retile(start, shift, extent, axes)
        self.programs.append(owner)

    def _retile(self, start: Term, shift: Term, extent: Term, axes: Sequence[int]) -> Loop:
        """Each trip works on the whole of a program's tile, and counts only the positions that it had."""
        reach, size, _ = start.args
        owner, first, length = tiles_of("parallel", extent, None if size.op == "size" else size)
        walks = [next(iter(forms_of(add)[axis].positions)) for add, axis in zip(self._adds, axes, strict=True)]
        self._index(axes, first, walks)
        offset = apply("subi", first, shift)
        # A subscript adds the shift again.
        mapping = {start: offset, length_of(start): length, apply("addi", start, shift): first}
        self._substitute(mapping)
        own = apply("addi", positions([length], 0), offset)
        kept = all_of([compare("slt", own, reach), *([] if number_of(shift) == 0 else [compare("sge", own, 0)])])
        self._adds = [
            make("add", (_confined(add.args[0], along, kept), *add.args[1:]), add.info, "", add.dims)
            for add, along in zip(self._adds, walks, strict=True)
        ]
        gaps = apply("subi", reach, offset), apply("addi", offset, length), reach
        moving = [place for place, each in enumerate(self._summed) if any(each.index in gap.free for gap in gaps)]
        if moving and self._summed[moving[-1]].kind == "parallel":
            old = self._summed[moving[-1]]
            self._summed[moving[-1]], trip = narrowed(old, gaps)
            self._substitute({old.index: trip})
        return owner

    def _index(self, axes: Sequence[int], index: Term, walks: Sequence[int] | None = None) -> None:
        for number, (add, axis) in enumerate(zip(self._adds, axes, strict=True)):
            args, along, steps = list(add.args), list(add.info.axes), list(add.info.steps)
            args[2 + axis], along[axis], steps[axis] = index, -1 if walks is None else walks[number], 1
            self._adds[number] = make(
                "add", args, add.info._replace(axes=tuple(along), steps=tuple(steps)), "", add.dims
            )

    @property
    def can_be_chunked(self) -> bool:
        loops = [each for each in self._summed if each.kind != "if"]
        is_counted = all(is_launch_time(each.count) for each in (*loops, *self.programs))
        return bool(loops) and is_counted and all(len(each.info.array.extents) < 8 for each in self._adds)

    def _sums(self, loops: Sequence[Loop], riders: Sequence[Term] = ()) -> list[Term]:
        """The statements of one program."""
        loops = [each._replace(kind="if" if each.kind == "if" else "serial") for each in loops]
        if any(each.op == "mma" for each in walk(self._adds)) and not self._inner:
            last = max((place for place, each in enumerate(loops) if each.kind != "if"), default=None)
            loops = [each._replace(kind="pipeline") if place == last else each for place, each in enumerate(loops)]
        if self._inner:
            return nested([*loops, *self._inner], self._adds)

        def total(depth: int, initial: Sequence[Term]) -> tuple[list[Term], Sequence[Term]]:
            if depth == len(loops):
                return list(riders), [plus(each, add.args[0]) for each, add in zip(initial, self._adds, strict=True)]
            carries = tuple(variable(each.element, each.dims) for each in initial)
            statements, yields = total(depth + 1, carries)
            loop = Loop(*loops[depth][:3], carries, tuple(initial), tuple(yields))
            return [loop.around(statements)] * bool(statements), loop.results

        statements, sums = total(0, [full(0, add.args[0].element, add.dims) for add in self._adds])
        return [
            *statements,
            *(write_at("add", add, add.info.array, each) for add, each in zip(self._adds, sums, strict=True)),
        ]

    def whole(self) -> list[Term]:
        return nested(self.programs or [Loop("parallel", constant(1), variable())], self._sums(self._summed))

    def chunked(self, riders: Sequence[Term], is_repeated: bool) -> list[Term]:
        """Each program sums a chunk of the trips, and runs the `riders` in them. Further roots add the sums up."""
        loops = [each for each in self._summed if each.kind != "if"]
        total = product(natural(each.count) for each in loops)
        sizes = {each: constant(USUAL_SIZE) for each in walk(each.count for each in self.programs) if each.op == "size"}
        work = product([total, *map(natural, substitute([each.count for each in self.programs], sizes))])
        # A chunk's sums go through memory, which costs little where they are small beside its other tiles.
        largest = max(elements(each.dims) for each in walk(self._adds))
        most = ceil(_CHUNK * max(elements(each.dims) for each in self._adds) / max(1, largest))
        size = apply("minsi", count_of(work, constant(_FEWEST_PROGRAMS)), most)
        size = apply("maxsi", apply("maxsi", size, count_of(work, constant(_MOST_PROGRAMS))), 1)
        chunks, start, length = tiles_of("parallel", total, size)
        trips = Loop("serial", length, variable())
        number, digits = apply("addi", start, trips.index), {}
        for loop in loops[:0:-1]:
            radix = apply("maxsi", loop.count, 1)
            digits[loop.index], number = apply("remui", number, radix), apply("divui", number, radix)
        self._summed = [each for each in self._summed if each.kind == "if"]
        riders = self._substitute({loops[0].index: number, **digits}, *riders)
        pins, last = {each for each in walk([total]) if each.op == "size"}, []
        for place, add in enumerate(self._adds):
            target = add.info.array
            parts = Array(
                f"{target.name}.parts", wide(add.args[0].element), (chunks.count, *target.extents), True, pins=pins
            )
            access = add.info._replace(array=parts, axes=(-1, *add.info.axes), steps=(1, *add.info.steps))
            self._adds[place] = make("add", (*add.args[:2], chunks.index, *add.indices), access, "", add.dims)
            last += _total_of(parts, target, is_repeated)
        statements = self._sums([trips, *self._summed], riders)
        if not self._inner:
            count = len(self._adds)
            statements[-count:] = [
                write_at("store", each, each.info.array, each.args[0]) if is_injective(each) else each
                for each in statements[-count:]
            ]
        return [*nested([*self.programs, chunks], statements), *last]


def _total_of(parts: Array, target: Array, clears: bool) -> list[Term]:
    loops = [Loop("parallel", each, variable()) for each in target.extents[:-1]]
    columns, place = everywhere(target, target.extents[-1:])
    indices = [*(each.index for each in loops), *place.indices]
    own = load(target, indices, place.dims, [-1] * len(loops) + list(place.info.axes))
    rows, start, length = tiles_of("serial", parts.extents[0])
    terms = load(
        parts,
        [start, *indices],
        [length, *place.dims],
        [0, *(axis + (axis >= 0) for axis in own.info.axes)],
        None,
        clears,
    )
    carry = variable(parts.element, place.dims)
    rows = rows._replace(
        carries=(carry,), initial=(full(0, parts.element, place.dims),), yields=(plus(carry, summed(terms, [0])),)
    )
    cleared = [rows.around([terms, write_at("store", terms, parts, full(0, parts.element, terms.dims))])] * clears
    return nested([*loops, *columns], [*cleared, write_at("add", own, target, rows.results[0])])
