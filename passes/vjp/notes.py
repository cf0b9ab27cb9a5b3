"""Keeps what is costly to compute again, such as a softmax's maximum and sum, for the roots that follow."""

from collections.abc import Iterable, Sequence

from tilemlir.passes.vjp.algebra import constant, is_launch_time, load, number_of, write_at
from tilemlir.passes.vjp.memory import natural
from tilemlir.passes.vjp.subscripts import forms_of, length_of
from tilemlir.passes.vjp.terms import Array, Loop, Term, locate, make, nested, walk

_MOST_AXES = 8


def containing(roots: Iterable[Term], ops: Sequence[str]) -> set[Term]:
    """The terms that have one of these ops in them."""
    found: set[Term] = set()
    for term in walk(roots):
        if term.op in ops or not found.isdisjoint(term.args):
            found.add(term)
    return found


def start_of(loop: Loop) -> Term | None:
    """That of each trip's tile, for a loop over tiles."""
    return make("start", (*loop.count.args, loop.index), None, "i64") if loop.count.op == "count" else None


class Notes:
    """A note has a value for each program of one root. `stores` are the forward's, whose elements have one writer."""

    def __init__(self, stores: Sequence[Term]) -> None:
        self._stores = stores
        self._loads: dict[Term, Term | None] = {}
        self.writers: list[Term] = []
        """A nest for each note. Those that nothing comes to read are pruned."""

    def of(self, roots: Sequence[Term], nests: Sequence[Loop], is_repeated: bool) -> dict[Term, Term]:
        """The loads that can replace the costly parts of some terms.

        Without `is_repeated` each program's value is read once, and only a loop's result is worth its memory.
        """
        costly = containing(roots, ("loop", "mma", "reduce") if is_repeated else ("loop",))
        for product in (each for each in walk(roots) if each.op == "mma" and is_repeated):
            operands = (each.args[0] if each.op == "view" else each for each in product.args[:2])
            costly.update(each for each in operands if each.is_elementwise and each.op != "arith.extf")
        indices, found = {each.index for each in nests}, {}

        def enters(term: Term) -> bool:
            is_value = term.element and term.op != "view" and term in costly and term.free <= indices
            if is_value and (note := self._note(term, nests)) is not None:
                found[term] = note
            return term not in found

        walk(roots, enters)
        return found

    def _note(self, term: Term, nests: Sequence[Loop]) -> Term | None:
        if term not in self._loads:
            free, loops = set(term.free), list[Loop]()
            for loop in reversed(nests):
                if loop.index in free:
                    loops.insert(0, loop)
                    free |= loop.count.free
            locate(term.location)
            note = self._loads[term] = self._place(term, loops)
            if note is not None:
                store = write_at("store", note, note.info.array, term)
                self.writers += nested(loops or [nests[0]._replace(count=constant(1))], [store])
        return self._loads[term]

    def _place(self, term: Term, loops: list[Loop]) -> Term | None:
        """Along a loop's tiles it goes by position, so that its readers may have tiles of another size."""
        tiled = {length_of(start): (loop, start) for loop in loops if (start := start_of(loop))}
        ragged = [dim for dim in term.dims if number_of(dim) is None]
        if len(set(ragged)) < len(ragged) or not set(ragged) <= set(tiled):
            return None
        for length in tiled:
            if length.args[1].op == "size" and (length not in ragged or _mixes(term, length)):
                return None
        rows, told = [], {tiled[dim][0].index for dim in ragged}
        for axis, dim in enumerate(term.dims):
            row = (constant(0), dim) if dim not in tiled else (tiled[dim][1], dim.args[0])
            if not is_launch_time(row[1]):
                if (found := self._as_stored(tiled[dim][1])) is None:
                    return None
                row, told = found[:2], told | found[2]
            rows.append((*row, axis))
        rows[:0] = [(each.index, each.count, -1) for each in loops if each.index not in told]
        if len(rows) > _MOST_AXES or not all(is_launch_time(extent) for _, extent, _ in rows):
            return None
        extents = tuple(natural(extent) for _, extent, _ in rows)
        array = Array("note", term.element, extents, True, pins={each for each in walk(extents) if each.op == "size"})
        return load(array, [row[0] for row in rows], term.dims, [row[2] for row in rows])

    def _as_stored(self, start: Term) -> tuple[Term, Term, frozenset[Term]] | None:
        """For tiles of a loaded extent: their index in an output, its extent, and the variables that only it needs."""
        for store in self._stores:
            forms = forms_of(store)
            for axis, form in enumerate(forms):
                walked = [(store.dims[each], step) for each, step in form.positions.items()]
                if form.is_affine and form.terms.get(start) == 1 and walked == [(length_of(start), 1)]:
                    others = (each.free for each in (*forms[:axis], *forms[axis + 1 :]))
                    return form.start, store.info.array.extents[axis], form.free.difference(*others)
        return None


def _mixes(term: Term, length: Term) -> bool:
    """Whether floats meet across the positions of an axis, so that the term may depend on the size of its tiles."""
    return any(each.args[0].is_float for each in crossing(walk([term]), length))


def crossing(terms: Iterable[Term], length: Term) -> list[Term]:
    """Those that do not keep to one position at a time, along the axes that have this length."""

    def crosses(term: Term) -> bool:
        if term.op == "reduce":
            return any(term.args[0].dims[axis] is length for axis in term.info.axes)
        if term.op == "view":
            pairs = zip(term.args[0].dims, term.info.axes, strict=True)
            return any(dim is length and axis < 0 for dim, axis in pairs)
        if term.op == "gather":
            rows = zip(term.args[0].dims, term.indices, term.info.axes, term.info.steps, strict=True)
            return any(
                dim is length and (number_of(i) != 0 or a < 0 or (term.dims[a], s) != (dim, 1)) for dim, i, a, s in rows
            )
        return term.op in ("mma", "sort") and term.args[0].dims[-1] is length

    return list(filter(crosses, terms))
