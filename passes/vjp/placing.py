"""Gives each part of a gradient a writer: the program that made it, a root of its own, or else an atomic."""

from collections.abc import Iterable, Sequence
from itertools import combinations, takewhile

from tilemlir import remarks
from tilemlir.passes.vjp.algebra import apply, substitute, taken
from tilemlir.passes.vjp.gathering import Gathered, Holds, Split, is_positionwise, split_of
from tilemlir.passes.vjp.notes import Notes, containing
from tilemlir.passes.vjp.pruning import pruned
from tilemlir.passes.vjp.subscripts import is_injective, owners, part_of, repeating
from tilemlir.passes.vjp.terms import (
    Array,
    Loop,
    Term,
    edited,
    locate,
    make,
    nested,
    statements_in,
    unique,
    variable,
    walk,
)

Context = tuple[Loop, ...]
Unchunked = dict[object, tuple[Term, Context]]
"""By its tag, each add whose programs were then taken in chunks, and the loops that it had."""
_MOST_COPIES = 16


def _nests(context: Context) -> Context:
    return tuple(takewhile(lambda each: each.kind == "parallel", context))


def _multiplies(terms: Iterable[Term]) -> bool:
    return any(each.op == "mma" for each in walk(terms))


def merged(statements: Iterable[Term]) -> list[Term]:
    """Joins the parallel nests that have one index."""
    found: dict[object, list[Term]] = {}
    for number, each in enumerate(statements):
        is_nest = each.op == "for" and each.args[0].info == "parallel"
        found.setdefault(each.args[0] if is_nest else number, []).append(each)
    return [
        make("for", (key, *merged(inner for each in same for inner in each.args[1:])))
        if isinstance(key, Term)
        else same[0]
        for key, same in found.items()
    ]


def _chain(statement: Term) -> tuple[Context, Sequence[Term]]:
    """The parallel nests that hold all of a root, and what is inside them."""
    loops, body = list[Loop](), (statement,)
    while len(body) == 1 and body[0].op == "for" and body[0].args[0].info == "parallel":
        loops.append(Loop.of(body[0]))
        body = body[0].args[1:]  # type: ignore[assignment]
    return tuple(loops), body


def _in_turn(scatter: Term) -> list[Term]:
    """Positions that may name one element add to it one after the other, along as few axes as that takes."""
    locate(scatter.location)
    rank = len(scatter.dims)
    choices = (axes for count in range(rank + 1) for axes in combinations(range(rank), count))
    found = (_at(scatter, {axis: Loop("serial", scatter.dims[axis], variable()) for axis in axes}) for axes in choices)
    return nested(*next((loops, [add]) for loops, add in found if is_injective(add)))


def _at(write: Term, loops: dict[int, Loop]) -> tuple[list[Loop], Term]:
    """The part of a write that is at each trip of some loops over its axes."""
    kept = [axis for axis in range(len(write.dims)) if axis not in loops]
    places = {axis: loop.index for axis, loop in loops.items()}
    value, mask, *indices = (taken(each, places) if each.dims else each for each in write.args)
    for number, (axis, step) in enumerate(zip(write.info.axes, write.info.steps, strict=True)):
        if axis in places:
            indices[number] = apply("addi", indices[number], apply("muli", places[axis], step))
    indices = [each.args[0] if each.op == "view" and not each.args[0].dims else each for each in indices]
    access = write.info._replace(axes=tuple(kept.index(a) if a in kept else -1 for a in write.info.axes), tag=unique())
    return list(loops.values()), make("add", (value, mask, *indices), access, "", [write.dims[axis] for axis in kept])


class Placer:
    """For one reversed root. `changing` are the adjoints that it also reads, and `stores` the forward's."""

    def __init__(
        self,
        root: Term,
        changing: set[Array],
        stores: Sequence[Term],
        holds: Holds,
        is_repeated: bool,
        is_reproducible: bool,
    ) -> None:
        self._root, self._changing, self._holds, self._is_repeated = root, changing, holds, is_repeated
        self._notes, self._is_reproducible = Notes(stores), is_reproducible
        self._sites = list(statements_in([root]))
        self._groups: dict[tuple[Split, int], list[tuple[Term, list[int]]]] = {}
        self._fused: tuple[Split, set[object]] | None = None
        """The adds, by their tags, that are summed over chunks of the root's own programs."""
        self._copies: dict[Term, int] = {}
        """For each add that stays in the root's own form, which run of the root makes it."""
        self._atomic: set[Term] = set()
        self.unchunked: Unchunked = {}

    def roots(self) -> list[Term]:
        staying: dict[Array, dict[object, list[Term]]] = {}
        for term, context in self._sites:
            if term.op == "add":
                locate(term.location)
                part = self._part(term, context)
                if part is not None or term.info.array in self._changing or not self._gather(term, context):
                    staying.setdefault(term.info.array, {}).setdefault(part, []).append(term)
        for array, parts in staying.items():
            self._share(array, parts)
        runs = [self._run(number) for number in range(1 + max(self._copies.values(), default=0))]
        main, others = runs[0], [each for run in runs[1:] for each in run]
        later, fused = [], []
        if self._fused is not None:
            body = _chain(main[0])[1]
            sites = (each for each in statements_in(main) if each[0].op == "add" and is_injective(each[0]))
            self.unchunked = {term.info.tag: (term, context) for term, context in sites}
            own = [each for each in body if each.op == "add" and each.info.tag in self._fused[1]]
            locate(own[0].location)
            gathered = Gathered(self._fused[0], [(each, []) for each in own])
            fused, main = gathered.chunked([each for each in body if each not in own], self._is_repeated), []
        for (split, _), adds in self._groups.items():
            locate(adds[0][0].location)
            gathered = Gathered(split, adds)
            is_long = any(each.kind == "parallel" for each in split.summed) and gathered.can_be_chunked
            if is_long and not (gathered.programs and _multiplies(each for each, _ in adds)):
                later += gathered.chunked((), self._is_repeated)
            else:
                later += gathered.whole()
        found = [*merged([*self._notes.writers, *main]), *fused, *others, *later]
        return edited(found, self._final)

    def _part(self, term: Term, context: Context) -> object:
        """What is equal for accesses that keep to one program's elements, or None if programs may meet."""
        nests, known = _nests(context), self._root.free
        return None if repeating(term, context, nests, known) else part_of(term, owners(term, context, nests, known))

    def _share(self, array: Array, parts: dict[object, list[Term]]) -> None:
        """Adds that are in different programs' parts of one array go to different runs of the root."""
        adds = [each for same in parts.values() for each in same]
        self._copies |= dict.fromkeys(adds, 0)
        if array in self._changing:
            sites = [(term, context) for term, context in self._sites if term.info.array is array]
            found = {self._part(*each) for each in sites}
            stored = {(each.indices, each.dims, each.info[1:3]) for each, _ in sites if each.op == "store"}
            if None in found or len(found) > 1:
                self._atomic.update(each for each in adds if (each.indices, each.dims, each.info[1:3]) not in stored)
        elif len(parts) > 1 and (self._changing or len(parts) > _MOST_COPIES):
            self._atomic.update(adds)
        else:
            self._atomic.update(parts.get(None, ()))
            self._copies |= {each: number for number, same in enumerate(parts.values()) for each in same}

    def _run(self, number: int) -> list[Term]:
        kept = edited([self._root], lambda each: [each] * (each.op != "add" or self._copies.get(each) == number))
        kept = edited(kept, lambda each: [self._atomically(each) if each in self._atomic else each])
        return pruned(kept, lambda array: array.is_tape)

    def _atomically(self, add: Term) -> Term:
        cause = "no program can own this part of the gradient, so it is added with atomics, in no fixed order"
        remarks.emit(remarks.Remark(cause, True, add.location))
        locate(add.location)
        return make("atomic", add.args, add.info._replace(tag="add"), "", add.dims)

    def _final(self, term: Term) -> list[Term]:
        is_scatter = term.op == "add" and not is_injective(term)
        if self._is_reproducible and (is_scatter or (term.op == "atomic" and term.info.array.is_tape)):
            return _in_turn(term)
        return [self._atomically(term) if is_scatter else term]

    def _gather(self, add: Term, context: Context) -> bool:
        nests = _nests(context)
        (alone,) = pruned([add])
        plain = tuple(Loop(*each[:3]) for each in context)
        free = alone.free.union(*(each.count.free for each in context)) - self._root.free
        is_movable = free <= {each.index for each in context}
        multiplies = _multiplies([alone])
        if self._fuses(add, context, is_movable):
            return True
        for depth in range(len(context), len(nests) - 1, -1) if is_movable else ():
            if (found := split_of(alone, plain, depth, self._holds, multiplies)) is None:
                continue
            split, axes = found
            taken = (*split.owners, *(each.loop for each in split.inversions))
            lifted = [each.index for each in taken if each.kind != "parallel"]
            # The notes are of the add as it stands in the root, so that they share its loops.
            (noted,) = pruned(substitute([add], self._notes.of([add], nests, bool(lifted))))
            costly = [
                each for each in walk([noted]) if each.op in ("loop", "mma") and each in containing([each], ["mma"])
            ]
            inside = frozenset().union(*(each.binds for each in costly))
            if any(index not in each.free for each in costly if inside.isdisjoint(each.free) for index in lifted):
                continue
            counts = [each.count for each in (*split.summed, *split.inner)]
            if all(is_positionwise([noted.args[0], *counts], each.start) for each in split.inversions if each.start):
                self._join(split, noted, axes)
                return True
        return False

    def _fuses(self, add: Term, context: Context, is_movable: bool) -> bool:
        """A sum over programs is made in the root's own pass over its arrays, unless that has products."""
        if context != _chain(self._root)[0] or (is_movable and _multiplies([self._root])):
            return False
        found = split_of(add, context, len(context), self._holds, False)
        if found is None or found[0].inversions or not Gathered(found[0], [(add, [])]).can_be_chunked:
            return False
        split, tags = self._fused = self._fused or (found[0], set())
        if split != found[0]:
            return False
        tags.add(add.info.tag)
        self._copies[add] = 0
        return True

    def _join(self, split: Split, add: Term, axes: list[int]) -> None:
        """Two adds to one array may not meet in a root."""
        number = 0
        while any(each.info.array is add.info.array for each, _ in self._groups.get((split, number), ())):
            number += 1
        self._groups.setdefault((split, number), []).append((add, axes))
