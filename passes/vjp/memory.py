"""What the gradient needs of arrays that change: what a load saw, and where their own gradients are kept."""

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import NamedTuple

from tilemlir.passes.vjp.algebra import (
    apply,
    constant,
    is_launch_time,
    load,
    negation,
    number_of,
    rewrite,
    size_of,
    tiles_of,
    wide,
    write_at,
)
from tilemlir.passes.vjp.subscripts import are_apart, forms_of, lies_before, repeating, trip_of
from tilemlir.passes.vjp.terms import WRITES, Array, Loop, Term, Terms, make, nested, statements_in, variable, walk

_MOST_COMPARED = 128
_UNORDERED = ("parallel", "independent", "if")


class Site(NamedTuple):
    """A statement, with its number in program order and the loops around it."""

    number: int
    term: Term
    context: tuple[Loop, ...]


class Order(NamedTuple):
    """The tag of a store while it is differentiated."""

    overwrites: bool
    """Whether an earlier write may have reached its elements."""
    is_last: bool


def product(factors: Iterable[Term]) -> Term:
    return reduce(lambda left, right: apply("muli", left, right), factors, constant(1))


def natural(count: Term) -> Term:
    return count if count.op in ("dim", "count") else apply("maxsi", count, 0)


def tape(name: str, trips: Sequence[tuple[Term, Term]], element: str, dims: Terms) -> Term:
    """A load from a new array that has a tile for each value of some indices. Each comes with its bound."""
    extents = (product(natural(bound) for _, bound in trips), *map(size_of, dims))
    array = Array(name, element, extents, True, pins={each for each in walk(extents) if each.op == "size"})
    slot = reduce(lambda slot, each: apply("addi", apply("muli", slot, each[1]), each[0]), trips, constant(0))
    return load(array, [slot, *[constant(0)] * len(dims)], dims, range(-1, len(dims)))


def everywhere(array: Array, extents: Terms | None = None) -> tuple[list[Loop], Term]:
    """A nest that covers an array, and the load of each program's part."""
    extents = array.extents if extents is None else extents
    split = max(len(extents) - 2, 0)
    loops = [Loop("parallel", extent, variable()) for extent in extents[:split]]
    tiles = [tiles_of("parallel", extent) for extent in extents[split:]]
    indices = [*(each.index for each in loops), *(start for _, start, _ in tiles)]
    part = load(array, indices, [length for *_, length in tiles], [-1] * split + list(range(len(tiles))))
    return [*loops, *(loop for loop, *_ in tiles)] or [Loop("parallel", constant(1), variable())], part


def _shared(first: Site, second: Site) -> int:
    pairs = enumerate(zip(first.context, second.context, strict=False))
    return next(
        (depth for depth, (a, b) in pairs if a.index is not b.index), min(len(first.context), len(second.context))
    )


def may_follow(first: Site, second: Site) -> bool:
    """Whether the second may touch an element after the first has. No program touches what another writes."""
    a, b, shared = first.term, second.term, first.context[: _shared(first, second)]
    is_alike = (a.indices, a.dims, a.info[1:3]) == (b.indices, b.dims, b.info[1:3])
    for depth, loop in enumerate(shared):
        known = {each.index for each in shared[:depth]}
        is_apart = loop.kind in _UNORDERED or are_apart(a, b, (a.free | b.free) - known, loop.index)
        is_apart |= lies_before(a, first.context[depth + 1 :], b, loop)
        if not is_apart and (not is_alike or loop in repeating(a, first.context, first.context[depth:], known)):
            return True
    sides = [each.context[len(shared)].count for each in (first, second) if each.context[len(shared) :]]
    is_exclusive = len(sides) == 2 and sides[0].element == "i1" and negation(sides[0]) is sides[1]
    moving = (a.free | b.free) - {each.index for each in shared}
    is_apart = are_apart(a, b, moving) or any(lies_before(a, first.context[len(shared) :], b, each) for each in shared)
    return first.number < second.number and not is_exclusive and not is_apart


def _covers(store: Site, fetch: Site) -> bool:
    """Whether a store has written all that a later load reads."""
    shared = _shared(store, fetch)

    def reach(site: Site) -> list[object]:
        """Its subscript, in which a loop that the other lacks is known only by its extent."""
        own = {
            atom: (loop.count.args[0], atom.op) if atom.op == "start" else (loop.count, atom.op)
            for form in forms_of(site.term)
            for atom in form.terms
            for loop in site.context[shared:]
            if trip_of(atom, loop)
        }
        sizes = {
            dim: dim.args[0] for dim in site.term.dims if dim.op == "length" and any(dim.args == a.args for a in own)
        }
        return [
            (
                {(own.get(atom, atom), factor) for atom, factor in form.terms.items()},
                [
                    (sizes.get(site.term.dims[axis], site.term.dims[axis]), step)
                    for axis, step in form.positions.items()
                ],
                form.constant,
            )
            for form in forms_of(site.term)
        ]

    is_certain = store.term.op == "store" and number_of(store.term.args[1]) == 1 and store.number < fetch.number
    loops = store.context[shared:]
    is_certain &= all(
        each.kind not in ("if", "until") and (each.index in store.term.free or number_of(each.count)) for each in loops
    )
    return is_certain and reach(store) == reach(fetch)


class Memory:
    """`gradients` has the array of each input's gradient, and of each output's."""

    def __init__(self, roots: Sequence[Term], gradients: dict[Array, Array]) -> None:
        self._sites: dict[Array, list[Site]] = {}
        for number, (term, context) in enumerate(statements_in(roots)):
            self._sites.setdefault(term.info.array, []).append(Site(number, term, context))
        self._orders: dict[Term, Order] = {}
        self._tapes: dict[Term, Term] = {}
        self._overwritten: set[Term] = set()
        self._shadows: dict[Array, Array] = {}
        self.initial: set[object] = set()
        """The tags of the ordered loads that see only what was there before the launch."""
        self.adjoints = dict(gradients)
        self.copies: list[Term] = []
        """Roots that fill the adjoints of outputs, where the gradients that came in would otherwise change."""
        for array in self._sites:
            self._study(array)
        loads = [each for each in walk(roots) if each.op == "load" and each.info.tag not in self.initial]
        changing = {each.info.array for each in loads}
        changing |= {each.info.array for each, order in self._orders.items() if order.overwrites}
        for array, sites in self._sites.items():
            if (
                array in changing
                and array.element.startswith(("f", "bf"))
                and any(each.term.op in WRITES for each in sites)
            ):
                self._give_adjoint(array, gradients.get(array))
        self.roots = rewrite(roots, self._for_derivatives)
        self.rerun = rewrite(roots, self._for_rerun)
        """The forward's roots, which write only scratch arrays."""

    def _study(self, array: Array) -> None:
        sites = self._sites[array]
        writes = [each for each in sites if each.term.op in WRITES]
        follows = may_follow if len(sites) <= _MOST_COMPARED else lambda *_: True
        is_known = True
        for site in sites:
            order = Order(any(follows(each, site) for each in writes), not any(follows(site, each) for each in writes))
            if site.term.op == "store":
                earlier = self._orders.get(site.term)
                self._orders[site.term] = order if earlier is None else Order(True, False)
            elif site.term.is_fetch:
                self.initial |= set() if order.overwrites else {site.term.info.tag}
                if not order.is_last:
                    self._overwritten.add(site.term)
                    is_known &= len(sites) <= _MOST_COMPARED and any(_covers(each, site) for each in writes)
        if array.is_scratch or is_known:
            self._shadows[array] = (
                array if array.is_scratch else Array(f"{array.name}.again", array.element, array.extents, True)
            )
            for site in (each for each in sites if each.term in self._overwritten):
                trips = [(loop.index, loop.count) for loop in site.context if loop.kind != "if"]
                if all(is_launch_time(bound) for _, bound in trips):
                    self._tapes[site.term] = tape(f"{array.name}.seen", trips, array.element, site.term.dims)

    def _give_adjoint(self, array: Array, incoming: Array | None) -> None:
        adjoint = self.adjoints[array] = Array(f"{array.name}.adjoint", wide(array.element), array.extents, True)
        if incoming is not None:
            loops, part = everywhere(incoming)
            self.copies += nested(loops, [write_at("store", part, adjoint, part)])

    def _lost(self, fetch: Term) -> Term:
        array = fetch.info.array
        cause = f"its gradient needs what this load saw, and the kernel then overwrites {array.name}"
        advice = "keep the value in a carry" if array in self._shadows else "store the result to another array"
        return make("refused", (), (f"{cause}: {advice}", fetch.info.tag), fetch.element, fetch.dims)

    def _for_derivatives(self, old: Term, new: Term) -> Term:
        """An ordered load gets its value from a load that needs no order."""
        if new.op == "for":
            return make("for", [each.args[1] if each.op == "as" else each for each in new.args])
        if new.op == "store":
            return make(new.op, new.args, new.info._replace(tag=self._orders[old]), "", new.dims)
        if not old.is_fetch:
            return new
        value = self._tapes.get(old) or (self._lost(old) if old in self._overwritten else _unordered(new))
        return make("as", (value, new), None, new.element, new.dims)

    def _for_rerun(self, old: Term, new: Term) -> Term:
        if old.op == "for":
            body = []
            for was, each in zip(old.args[1:], new.args[1:], strict=True):
                is_kept = each.op == "for" or ((each.op in WRITES or each.is_fetch) and each.info.array.is_scratch)
                body += [each] * is_kept
                if (slot := self._tapes.get(was)) is not None:
                    body.append(write_at("store", slot, slot.info.array, each))
            return make("for", (new.args[0], *body))
        if not (old.op in WRITES or old.is_fetch) or old.info.array.is_scratch:
            return new
        if old.is_fetch and old not in self._overwritten:
            return _unordered(new)
        if (shadow := self._shadows.get(old.info.array)) is None:
            return self._lost(old) if old.is_fetch else new
        return make(new.op, new.args, new.info._replace(array=shadow), new.element, new.dims)

    def changing_in(self, root: Term) -> set[Array]:
        """The adjoints that are both read and written as this statement is differentiated."""
        found = [each for each, _ in statements_in([root])]
        arrays = {each.info.array for each in found if each.is_fetch and each.info.tag not in self.initial}
        arrays &= {each.info.array for each in found if each.op in WRITES}
        arrays |= {each.info.array for each in found if each.op == "store" and each.info.tag.overwrites}
        return {self.adjoints[each] for each in arrays if each in self.adjoints}


def _unordered(fetch: Term) -> Term:
    return make("load", fetch.args, fetch.info._replace(tag=None), fetch.element, fetch.dims)
