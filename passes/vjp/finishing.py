"""The last decisions about each gradient's array: where it is summed, and whether it must be cleared first."""

from collections.abc import Sequence
from itertools import pairwise, takewhile

from tilemlir.passes.vjp.algebra import (
    all_of,
    apply,
    compare,
    constant,
    elements,
    full,
    load_at,
    number_of,
    rewrite,
    size_of,
    write_at,
)
from tilemlir.passes.vjp.gathering import Holds
from tilemlir.passes.vjp.memory import everywhere
from tilemlir.passes.vjp.placing import Unchunked
from tilemlir.passes.vjp.subscripts import forms_of, interval, length_of, repeating, trip_of
from tilemlir.passes.vjp.terms import Array, Loop, Term, edited, locate, make, nested, statements_in, unique, walk

_MOST_ROUNDINGS = 4
# A tile whose size must be known at launch gets about this many elements, and in a product this many along each axis.
_PINNED_ELEMENTS, _PINNED_PRODUCT, _LONGEST_PINNED = 8192, 64, 1024

Sites = list[tuple[Term, tuple[Loop, ...]]]


def _sites(roots: Sequence[Term], array: Array, unchunked: Unchunked) -> Sites:
    """Chunks hide which elements an add reaches, so it is taken as it was before."""
    found = []
    for term, context in statements_in(roots):
        if term.info.array is array:
            outer = tuple(takewhile(lambda each: each.kind != "parallel", context))
            before, loops = unchunked.get(term.info.tag, (term, context[len(outer) :]))
            found.append((before, outer + loops))
    return found


def _is_once(term: Term, context: Sequence[Loop]) -> bool:
    return term.op == "add" and not repeating(term, context, context)


def widest_first(statement: Term, arrays: Sequence[Array]) -> Term:
    """In each block, an add that may cover its program's part of a gradient goes before those that cannot."""
    if statement.op != "for":
        return statement

    def is_partial(each: Term) -> bool:
        if not all(term.op in ("add", "atomic") and term.info.array in arrays for term, _ in statements_in([each])):
            return False
        return each.args[0].info == "if" if each.op == "for" else each.op == "atomic" or not each.dims

    body = [widest_first(each, arrays) for each in statement.args[1:]]
    return make("for", (statement.args[0], *sorted(body, key=is_partial)))


def rounded_once(roots: list[Term], array: Array, unchunked: Unchunked) -> list[Term]:
    """A 16-bit gradient with many parts is summed in f32."""
    sites = _sites(roots, array, unchunked)
    if array.element in ("f32", "f64") or (len(sites) <= _MOST_ROUNDINGS and all(_is_once(*each) for each in sites)):
        return roots
    sums = Array(f"{array.name}.sums", "f32", array.extents, True)

    def moved(term: Term) -> list[Term]:
        locate(term.location)
        return [
            make(term.op, term.args, term.info._replace(array=sums), "", term.dims)
            if term.info.array is array
            else term
        ]

    roots = edited(roots, moved)
    loops, part = everywhere(array)
    return [*roots, *nested(loops, [write_at("add", part, array, load_at(part, sums))])]


def overwriting(roots: list[Term], array: Array, unchunked: Unchunked, holds: Holds) -> list[Term]:
    """For a gradient whose array holds nothing yet. The first adds store if they reach all of it."""
    first = {each.info.tag for each in _covering(_sites(roots, array, unchunked), holds)}
    if first:
        return edited(
            roots,
            lambda each: [
                write_at("store", each, array, each.args[0]) if each.op == "add" and each.info.tag in first else each
            ],
        )
    loops, part = everywhere(array)
    return [*nested(loops, [write_at("store", part, array, full(0, array.element, part.dims))]), *roots]


def _covering(sites: Sites, holds: Holds) -> list[Term]:
    """Adds side by side along one axis may cover an array together."""
    boxes = []
    for term, context in sites:
        if context != sites[0][1] or not _is_once(term, context) or (box := _box(term, context)) is None:
            break
        boxes.append(box)
        differing = [axis for axis in range(len(box)) if len({each[axis] for each in boxes}) > 1]
        if len(differing) > 1 or (not differing and len(boxes) > 1):
            break
        whole = list(box)
        for axis in differing:
            if any(number_of(each[axis][1]) is None or each[axis][2] for each in boxes):
                return []
            pieces = sorted((each[axis][0], number_of(each[axis][1])) for each in boxes)
            if any(end > start for (_, end), (start, _) in pairwise(pieces)):
                return []
            is_joined = all(end == start for (_, end), (start, _) in pairwise(pieces))
            whole[axis] = pieces[0][0] if is_joined else 1, constant(pieces[-1][1]), None
        reaches = (
            compare("sge", end, extent) for (_, end, _), extent in zip(whole, term.info.array.extents, strict=True)
        )
        if all(start <= 0 for start, *_ in whole) and holds(all_of(reaches)):
            return [each for each, _ in sites[: len(boxes)]]
    return []


def _box(term: Term, context: Sequence[Loop]) -> list[tuple[int, Term, Term | None]] | None:
    """For each axis, the first index that an add reaches, its end, and what moves along it; if it leaves no gaps."""
    box: list[tuple[int, Term, Term | None]] = []
    unused = [each for each in context if number_of(each.count) != 1]
    if len({axis for form in forms_of(term) for axis in form.positions}) < sum(
        len(each.positions) for each in forms_of(term)
    ):
        return None
    for form in forms_of(term):
        walked = [(term.dims[axis], abs(step)) for axis, step in form.positions.items()]
        atom, factor = next(iter(form.terms.items()), (None, 0))
        loop = next((each for each in unused if atom is not None and each.kind != "if" and trip_of(atom, each)), None)
        span = interval(form, term.dims)
        is_dense = all(step == 1 and number_of(dim) for dim, step in walked) and len(walked) <= 1
        if len(form.terms) > 1 or (atom is not None and loop is None):
            return None
        if atom is None or loop is None:
            if not is_dense or span is None:
                return None
            box.append((span[0], constant(span[1] + 1), None))
            continue
        unused.remove(loop)
        if atom.op == "start":
            is_whole = loop.count.op == "count" and loop.count.args == atom.args[:2]
            trips = (loop.index, apply("subi", apply("subi", loop.count, 1), loop.index))
            if (
                not is_whole
                or atom.args[2] not in trips
                or (factor, walked) != (1, [(length_of(atom), 1)])
                or min(form.positions.values()) < 0
            ):
                return None
            box.append((form.constant, apply("addi", atom.args[0], form.constant), atom))
        elif is_dense and span is not None and factor == span[1] - span[0] + 1:
            box.append((span[0], apply("addi", apply("muli", loop.count, factor), span[0]), atom))
        else:
            return None
    return None if unused else box


def with_sizes(roots: list[Term], pins_all: bool) -> list[Term]:
    """Fixes the sizes that scratch arrays need, and gives each root automatic sizes of its own."""
    terms = walk(roots)
    arrays = {each.info.array for each in terms if each.op in ("load", "store", "atomic", "add")}
    pinned = {each for each in terms if each.op == "size" and pins_all}.union(*(each.pins for each in arrays))
    numbers = {each: constant(_pinned_size(each, terms)) for each in pinned}
    for array in arrays:
        array.extents = tuple(rewrite(array.extents, lambda old, new: numbers.get(old, new)))

    def own(root: Term) -> Term:
        key = unique()
        return rewrite(
            [root],
            lambda old, new: (
                numbers.get(old) or (make("size", (), (key, old.info), "i64") if old.op == "size" else new)
            ),
        )[0]

    return list(map(own, roots))


def _pinned_size(size: Term, terms: Sequence[Term]) -> int:
    tiles = [each for each in terms if size in map(size_of, each.dims)]
    if any(each.op == "mma" for each in tiles):
        return _PINNED_PRODUCT
    others = max((elements(dim for dim in each.dims if size_of(dim) is not size) for each in tiles), default=1)
    return min(1 << max(_PINNED_ELEMENTS // max(others, 1), 1).bit_length() - 1, _LONGEST_PINNED)
