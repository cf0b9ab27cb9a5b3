"""Makes terms in their simplest form, and rewrites them."""

import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from typing import Any

from tilemlir.passes.vjp.terms import (
    Access,
    Array,
    Loop,
    Reduction,
    Term,
    Terms,
    Walk,
    locate,
    make,
    unique,
    variable,
    walk,
)

Operand = Term | float
USUAL_SIZE = 64
"""What an automatic size is taken for."""
_FOLDS: dict[str, Callable[[Any, Any], Any]] = {
    "arith.addi": operator.add,
    "arith.subi": operator.sub,
    "arith.muli": operator.mul,
    "arith.minsi": min,
    "arith.maxsi": max,
}
_NEUTRAL = {"arith.addi": 0, "arith.muli": 1, "arith.mulf": 1, "arith.andi": 1}


def constant(number: float, element: str = "i64") -> Term:
    number = float(number) if element.startswith(("f", "bf")) else abs(int(number)) if element == "i1" else int(number)
    return make("constant", (), (number, repr(number)), element)


def full(number: float, element: str, dims: Sequence[Term]) -> Term:
    return splat(constant(number, element), dims)


def number_of(term: Term) -> Any:
    """The number that a scalar is, or that a tile is filled with, or None."""
    term = term.args[0] if term.op == "view" else term
    return term.info[0] if term.op == "constant" else None


def size_of(dim: Term) -> Term:
    return dim.args[1] if dim.op == "length" else dim


def elements(dims: Iterable[Term]) -> int:
    """About how many positions a tile has."""
    return math.prod(USUAL_SIZE if size.op == "size" else number_of(size) for size in map(size_of, dims))


def wide(element: str) -> str:
    """The type of a float's gradient."""
    return "f64" if element == "f64" else "f32"


def view(source: Term, dims: Sequence[Term], axes: Sequence[int], steps: Any = None, offsets: Any = None) -> Term:
    """A `tile.reindex`, which is never one of another."""
    rank = len(axes)
    moves = list(zip(axes, steps or (1,) * rank, offsets or (0,) * rank, strict=True))
    if source.op == "view":
        moves = [
            (-1, 1, offset) if axis < 0 else (moves[axis][0], step * moves[axis][1], offset + step * moves[axis][2])
            for axis, step, offset in zip(*source.info, strict=True)
        ]
        source = source.args[0]
    moves = [(axis, step, offset) if axis >= 0 and step else (-1, 1, offset) for axis, step, offset in moves]
    if tuple(dims) == source.dims and moves == [(axis, 1, 0) for axis in range(len(dims))]:
        return source
    return make(
        "view", (source,), Walk(*(tuple(move[part] for move in moves) for part in range(3))), source.element, dims
    )


def splat(scalar: Term, dims: Sequence[Term]) -> Term:
    return view(scalar, dims, ())


def positions(dims: Sequence[Term], axis: int) -> Term:
    return view(make("iota", (), None, "i64", [dims[axis]]), dims, [axis])


def is_spread(term: Term) -> bool:
    """Whether it is a view that only broadcasts and transposes."""
    if term.op != "view" or any(term.info.offsets) or set(term.info.steps) - {1}:
        return False
    lengths = (term.dims[axis] if axis >= 0 else constant(1) for axis in term.info.axes)
    return tuple(lengths) == term.args[0].dims


def swapped(term: Term) -> Term:
    """With its last two axes changed over."""
    *batch, rows, columns = range(len(term.dims))
    return view(term, (*term.dims[:-2], term.dims[-1], term.dims[-2]), (*batch, columns, rows))


def apply(op: str, *operands: Operand, element: str = "", info: Any = None) -> Term:
    """An elementwise op. Scalars are broadcast, and a number takes the type of the last term."""
    op = op if "." in op else f"arith.{op}"
    terms = [each for each in operands if isinstance(each, Term)]
    dims = max((each.dims for each in terms), key=len)
    args = [each if isinstance(each, Term) else constant(each, terms[-1].element) for each in operands]
    args = [each if each.dims else splat(each, dims) for each in args]
    element = element or args[-1].element
    if (folded := _folded(op, args, element)) is not None:
        return folded
    # Work on broadcasts is done before the broadcast.
    if dims and all(map(is_spread, args)):
        tiles = [each for each in args if each.args[0].dims] or args
        if len({each.info for each in tiles}) == 1 and len({*tiles[0].info.axes} - {-1}) < len(dims):
            return view(apply(op, *(each.args[0] for each in args), element=element, info=info), dims, *tiles[0].info)
    return make(op, args, info, element, dims)


def _folded(op: str, args: list[Term], element: str) -> Term | None:
    numbers = list(map(number_of, args))
    if op in _FOLDS and element == "i64" and None not in numbers and abs(found := _FOLDS[op](*numbers)) < 2**63:
        return full(found, element, args[0].dims)
    if op in _NEUTRAL and _NEUTRAL[op] in numbers and (op != "arith.andi" or element == "i1"):
        return args[1 - numbers.index(_NEUTRAL[op])]
    if op == "arith.subi" and numbers[1] == 0:
        return args[0]
    if op == "arith.select" and (numbers[0] is not None or args[1] is args[2]):
        return args[1 if numbers[0] else 2]
    inner = args[0]
    if (op, inner.op) in (("arith.truncf", "arith.extf"), ("arith.negf", "arith.negf")):
        return inner.args[0] if inner.args[0].element == element else None
    return None


def compare(predicate: str, left: Term, right: Operand) -> Term:
    return apply("cmpf" if left.is_float else "cmpi", left, right, element="i1", info=predicate)


def select(condition: Term, then: Term, otherwise: Operand = 0) -> Term:
    return apply("select", condition, then, otherwise)


def all_of(conditions: Iterable[Term]) -> Term:
    return reduce(lambda left, right: apply("andi", left, right), conditions, constant(1, "i1"))


def cast(term: Term, element: str) -> Term:
    """Between floats."""
    if term.element == element:
        return term
    if (number := number_of(term)) in (0, 1):
        return full(number, element, term.dims)
    if term.op == "arith.select" and number_of(term.args[2]) == 0 and element == "f64":
        return select(term.args[0], cast(term.args[1], element))
    if "f32" not in (term.element, element):
        return cast(cast(term, "f32"), element)
    return apply("extf" if element == "f64" or term.element not in ("f32", "f64") else "truncf", term, element=element)


def unmasked(term: Term) -> tuple[Term, Term | None]:
    """A term that is 0 wherever a condition fails, as its value elsewhere and that condition."""
    if term.op == "arith.select" and number_of(term.args[2]) == 0:
        return term.args[1], term.args[0]
    return term, None


def masked(term: Term, mask: Term | None) -> Term:
    if mask is None:
        return term
    value, own = unmasked(term)
    return select(mask if own in (None, mask) else apply("andi", own, mask), value)


def plus(left: Term | None, right: Term) -> Term:
    """The sum of two parts of a gradient. A product takes the other part for its accumulator."""
    if left is None or number_of(left) == 0:
        return right
    if number_of(right) == 0:
        return left
    (first, first_mask), (second, second_mask) = unmasked(left), unmasked(right)
    if first_mask is not None and first_mask is second_mask:
        return select(first_mask, plus(first, second))
    for one, other in ((right, left), (left, right)):
        (value, mask), (rest, opposite) = unmasked(one), unmasked(other)
        if mask is not None and opposite is not None and opposite is negation(mask):
            return select(mask, value, rest)
        if one.op == "mma" and number_of(one.args[2]) == 0:
            return mma(one.args[0], one.args[1], other, one.info)
    return apply("addf", left, right)


def negation(condition: Term) -> Term:
    return apply("xori", condition, 1)


def mma(a: Term, b: Term, accumulator: Term, flags: Any) -> Term:
    return make("mma", (a, b, accumulator), flags, accumulator.element, accumulator.dims)


def reduced(
    tiles: Sequence[Term], seeds: Sequence[Term], how: Reduction, combine: Callable[[Terms, Terms], Sequence[Term]]
) -> list[Term]:
    lefts, rights = (
        tuple(make("variable", (), (side, number), each.element) for number, each in enumerate(tiles))
        for side in ("left", "right")
    )
    term = make("reduce", (*tiles, *seeds, *lefts, *rights, *combine(lefts, rights)), how)
    kept = [dim for axis, dim in enumerate(tiles[0].dims) if axis not in how.axes]
    return [make("result", (term,), number, each.element, kept) for number, each in enumerate(tiles)]


def summed(term: Term, axes: Iterable[int]) -> Term:
    """Over some axes. A factor that is the same along them is applied to the sum."""
    if not (axes := tuple(sorted(axes))):
        return term
    kept = [axis for axis in range(len(term.dims)) if axis not in axes]
    dims = [term.dims[axis] for axis in kept]

    def along_kept(each: Term) -> Term | None:
        if each.op != "view" or not set(each.info.axes).isdisjoint(axes):
            return None
        return view(
            each.args[0], dims, [kept.index(axis) if axis >= 0 else -1 for axis in each.info.axes], *each.info[1:]
        )

    if all(number_of(term.dims[axis]) == 1 for axis in axes):
        return view(term, dims, [kept.index(axis) if axis in kept else -1 for axis in range(len(term.dims))])
    if term.op == "arith.negf":
        return apply("negf", summed(term.args[0], axes))
    if term.op == "arith.mulf":
        for rest, factor in (term.args, term.args[::-1]):
            if (outside := along_kept(factor)) is not None:
                return apply("mulf", summed(rest, axes), outside)
    value, mask = unmasked(term)
    if mask is not None and (outside := along_kept(mask)) is not None:
        return select(outside, summed(value, axes))
    how = Reduction(axes, "unordered_tree", (-0.0,))
    return reduced([term], [constant(0, term.element)], how, lambda a, b: [apply("addf", a[0], b[0])])[0]


def load(
    array: Array, indices: Sequence[Term], dims: Sequence[Term], axes: Any, steps: Any = None, is_ordered: bool = False
) -> Term:
    access = Access(array, tuple(axes), tuple(steps or [1] * len(axes)), unique() if is_ordered else None)
    return make("load", (constant(0, array.element), *indices), access, array.element, dims)


def load_at(access: Term, array: Array, is_ordered: bool = False) -> Term:
    """What another array holds at the subscript of a load or a write."""
    return load(array, access.indices, access.dims, access.info.axes, access.info.steps, is_ordered)


def write_at(op: str, access: Term, array: Array, value: Term, mask: Term | None = None) -> Term:
    info = access.info._replace(array=array, tag={"atomic": "add", "add": unique()}.get(op))
    value = value if op == "add" else cast(value, array.element)
    return make(op, (value, mask or constant(1, "i1"), *access.indices), info, "", access.dims)


def gather(source: Term, indices: Sequence[Term], dims: Sequence[Term], axes: Any, steps: Any = None) -> Term:
    access = Access(None, tuple(axes), tuple(steps or [1] * len(axes)))  # type: ignore[arg-type]
    return make("gather", (source, *indices), access, source.element, dims)


def taken(tile: Term, places: Mapping[int, Term]) -> Term:
    """The elements at scalar positions along some axes. A broadcast stays one."""
    others = [axis for axis in range(len(tile.dims)) if axis not in places]
    dims = [tile.dims[axis] for axis in others]
    if is_spread(tile):
        inner = {own: places[axis] for own, axis in enumerate(tile.info.axes) if axis in places}
        walks = [others.index(axis) if axis >= 0 else -1 for axis in tile.info.axes if axis not in places]
        return view(taken(tile.args[0], inner) if inner else tile.args[0], dims, walks)
    starts = [places.get(axis, constant(0)) for axis in range(len(tile.dims))]
    return gather(tile, starts, dims, [others.index(axis) if axis in others else -1 for axis in range(len(starts))])


def count_of(extent: Term, size: Term) -> Term:
    if number_of(size) == 1:
        return apply("maxsi", extent, 0)
    return make("count", (extent, size), None, "i64")


def tiles_of(kind: str, extent: Term, size: Term | None = None) -> tuple[Loop, Term, Term]:
    """A loop over tiles, with their start and length. With no size, the planner chooses one."""
    index, size = variable(), size or make("size", (), ("new", unique()), "i64")
    start, length = (make(op, (extent, size, index), None, "i64") for op in ("start", "length"))
    return Loop(kind, make("count", (extent, size), None, "i64"), index), start, length


def is_launch_time(term: Term) -> bool:
    """Whether it follows from extents and integer arguments, once the tile sizes are numbers."""
    names = ("constant", "argument", "dim", "size", "count")
    ops = (
        *_FOLDS,
        *(f"arith.{each}" for each in ("select", "cmpi", "andi", "ori", "xori", "shrsi", "extui", "divsi", "remsi")),
    )
    return all((each.op in names or each.op in ops) and not each.is_float for each in walk([term]))


def rebuilt(term: Term, args: Sequence[Term], dims: Sequence[Term]) -> Term:
    if term.is_elementwise and args:
        return apply(term.op, *args, element=term.element, info=term.info)
    if term.op == "view":
        return view(args[0], dims, *term.info)
    return make(term.op, args, term.info, term.element, dims)


def rewrite(
    roots: Iterable[Term], change: Callable[[Term, Term], Term], enters: Callable[[Term], bool] = lambda _: True
) -> list[Term]:
    """`change` takes each term, and that term made of its changed parts."""
    done: dict[Term, Term] = {}
    for term in walk(roots := list(roots), enters):
        new = term
        locate(term.location)
        if enters(term) and any(done[each] is not each for each in term.parts):
            new = rebuilt(term, [done[each] for each in term.args], [done[each] for each in term.dims])
        done[term] = change(term, new)
    return [done[each] for each in roots]


def substitute(roots: Iterable[Term], mapping: Mapping[Term, Term]) -> list[Term]:
    """It does not look inside a loop that binds a key's variables."""
    frees = {each.free for each in mapping}
    return rewrite(
        roots,
        lambda old, new: mapping.get(old, new),
        lambda term: term not in mapping and any(free <= term.free for free in frees),
    )


def values_of(roots: Iterable[Term]) -> list[Term]:
    """With nothing left that is there only for derivatives."""
    return rewrite(roots, lambda _, new: new.args[0] if new.op in ("as", "anchored") else new)
