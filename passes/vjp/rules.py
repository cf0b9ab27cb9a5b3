"""The derivative of each op: given the gradient of its result, those of its operands."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import reduce

from tilemlir.errors import TraceError
from tilemlir.passes.vjp.algebra import (
    all_of,
    apply,
    cast,
    compare,
    constant,
    elements,
    full,
    gather,
    is_spread,
    masked,
    mma,
    negation,
    number_of,
    positions,
    select,
    size_of,
    splat,
    substitute,
    summed,
    swapped,
    taken,
    unmasked,
    view,
    wide,
)
from tilemlir.passes.vjp.online import combiner_of
from tilemlir.passes.vjp.terms import Loop, Term, Terms, make, variable

Parts = Iterator[tuple[Term, Term]]
"""Terms, each with a part of its gradient."""
_STEPS = ("math.floor", "math.ceil", "math.roundeven")


def refusal(term: Term, cause: str) -> TraceError:
    return TraceError(f"tm.vjp cannot differentiate this: {cause}", term.location)


def _mul(*factors: Term | float) -> Term:
    return reduce(lambda left, right: apply("mulf", left, right), factors)  # type: ignore[return-value]


def _over(numerator: Term, denominator: Term) -> Term:
    """With one division for a broadcast denominator."""
    if denominator.op == "view" and len(denominator.args[0].dims) < elements(denominator.dims):
        return _mul(numerator, apply("divf", 1, denominator))
    return apply("divf", numerator, denominator)


def _sign(x: Term) -> Term:
    return apply("math.copysign", 1, x)


_UNARY: dict[str, Callable[[Term, Term, Term], Term]] = {
    "arith.negf": lambda g, x, y: apply("negf", g),
    "math.exp": lambda g, x, y: _mul(g, y),
    "math.exp2": lambda g, x, y: _mul(g, y, math.log(2)),
    "math.log": lambda g, x, y: _over(g, x),
    "math.log2": lambda g, x, y: _mul(_over(g, x), 1 / math.log(2)),
    "math.sqrt": lambda g, x, y: _mul(_over(g, y), 0.5),
    "math.rsqrt": lambda g, x, y: _mul(g, y, y, y, -0.5),
    "math.tanh": lambda g, x, y: _mul(g, apply("subf", 1, _mul(y, y))),
    "math.erf": lambda g, x, y: _mul(g, apply("math.exp", apply("negf", _mul(x, x))), 2 / math.sqrt(math.pi)),
    "math.sin": lambda g, x, y: _mul(g, apply("math.cos", x)),
    "math.cos": lambda g, x, y: apply("negf", _mul(g, apply("math.sin", x))),
    "math.absf": lambda g, x, y: select(compare("une", x, 0), _mul(g, _sign(x))),
}


def of_elementwise(term: Term, gradient: Term) -> Parts:
    """Where a `select` did not take a value, the gradients of what made it are 0, even if their slopes are NaN."""
    plain, mask = unmasked(gradient)
    for operand, part in _elementwise(term, plain):
        yield operand, masked(part, mask)


def _elementwise(term: Term, g: Term) -> Parts:
    x, *others = term.args
    if term.op in _UNARY:
        yield x, _UNARY[term.op](g, x, term)
    elif term.op in ("arith.extf", "arith.truncf"):
        yield x, cast(g, wide(x.element))
    elif term.op in ("arith.addf", "arith.subf"):
        yield from ((x, g), (others[0], g if term.op == "arith.addf" else apply("negf", g)))
    elif term.op in ("arith.mulf", "math.fma"):
        yield from ((x, _mul(g, others[0])), (others[0], _mul(g, x)), *((each, g) for each in others[1:]))
    elif term.op == "arith.divf":
        yield from _quotient(term, g)
    elif term.op in ("arith.maximumf", "arith.minimumf"):
        share = select(compare("oeq", x, others[0]), _mul(g, 0.5), g)
        for one, other in (term.args, term.args[::-1]):
            yield one, select(compare("uge" if term.op == "arith.maximumf" else "ule", one, other), share)
    elif term.op == "arith.select":
        yield from ((others[0], masked(g, x)), (others[1], masked(g, negation(x))))
    elif term.op == "math.powf":
        power = others[0]
        yield x, select(compare("une", power, 0), _mul(g, power, apply("math.powf", x, apply("subf", power, 1))))
        yield power, select(compare("une", x, 0), _mul(g, term, apply("math.log", x)))
    elif term.op == "math.copysign":
        yield x, _mul(g, _sign(x), _sign(others[0]))
    elif term.op == "arith.bitcast":
        raise refusal(term, "it makes a float of the bits of one that has a gradient")
    elif term.op not in _STEPS:
        raise refusal(term, f"'{term.op}' has no derivative")


def _quotient(term: Term, g: Term) -> Parts:
    numerator, denominator = term.args
    added = denominator.args if denominator.op == "arith.addf" else ()
    power = next((each for each in added if each.op == "math.exp"), None)
    if power is not None and any(number_of(each) for each in added):
        # A logistic function. Where its exponential overflows or vanishes, the slope is 0, and not 0 times infinity.
        reciprocal = apply("divf", 1, denominator)
        share = _mul(select(compare("olt", power, math.inf), power), reciprocal)
        slope = apply("negf", _mul(_mul(g, reciprocal), numerator, share))
        yield from ((numerator, _mul(g, reciprocal)), (power.args[0], select(compare("une", share, 0), slope)))
    elif denominator.op == "view":
        yield from ((numerator, _over(g, denominator)), (denominator, apply("negf", _over(_mul(g, term), denominator))))
    else:
        yield from ((numerator, part := _over(g, denominator)), (denominator, apply("negf", _mul(part, term))))


def of_normalised(
    term: Term, stored: Term, g: Term, is_active: Callable[[Term], bool]
) -> list[tuple[Term, Term]] | None:
    """For a loop's result over a broadcast divisor. With the `stored` quotient, that result need not be made again."""
    if term.op not in ("arith.divf", "arith.mulf"):
        return None
    total, factor = term.args
    value = total.args[0] if total.op == "as" else total
    if value.op != "result" or value.args[0].op != "loop" or not is_spread(factor):
        return None
    if term.op == "arith.divf":
        return [(total, _over(g, factor)), (factor, apply("negf", _over(_mul(g, stored), factor)))]
    quotient, kept = unmasked(factor.args[0])
    if quotient.op == "arith.select" and number_of(quotient.args[1]) == 0:
        quotient, kept = quotient.args[2], all_of([negation(quotient.args[0]), *([kept] if kept else [])])
    if quotient.op != "arith.divf" or is_active(quotient.args[0]):
        return None
    part = apply("negf", apply("divf", of_view(factor, _mul(g, stored)), quotient.args[1]))
    return [(total, _mul(g, factor)), (quotient.args[1], masked(part, kept))]


def of_product(term: Term, g: Term) -> Parts:
    """The gradient is rounded to the operands' type, so that these products run on the units that the first did."""
    a, b, accumulator = term.args
    element = a.element if a.element in ("f16", "bf16", "f32", "f64") else "bf16"
    narrow, left, right = cast(g, element), cast(a, element), cast(b, element)
    yield a, mma(narrow, swapped(right), full(0, wide(element), a.dims), term.info)
    yield b, mma(swapped(left), narrow, full(0, wide(element), b.dims), term.info)
    yield accumulator, g


def of_view(term: Term, g: Term) -> Term:
    source = term.args[0]
    if g.op == "mma" and number_of(g.args[2]) == 0 and len(source.dims) > 1 and swapped(source) is term:
        return mma(swapped(g.args[1]), swapped(g.args[0]), swapped(g.args[2]), g.info)
    return unsliced(g, source.dims, list(map(constant, term.info.offsets)), term.info.axes, term.info.steps)


def is_slice(gathering: Term) -> bool:
    walked = [axis for axis in gathering.info.axes if axis >= 0]
    return len(set(walked)) == len(walked) and not any(each.dims for each in gathering.indices)


def unsliced(g: Term, dims: Terms, starts: Sequence[Term], axes: Sequence[int], steps: Sequence[int]) -> Term:
    """A tile of zeros, with `g` added at the part that a slice took."""
    kept = sorted(axis for axis, step in zip(axes, steps, strict=True) if axis >= 0 and step)
    g = summed(g, set(range(len(g.dims))) - set(kept))
    indices, walks, strides = [constant(0)] * len(kept), [-1] * len(kept), [1] * len(kept)
    tests, is_whole = [], True
    for place, (dim, start, axis, step) in enumerate(zip(dims, starts, axes, steps, strict=True)):
        if axis not in kept or not step:
            if (number_of(dim), number_of(start)) != (1, 0):
                tests.append(compare("eq", positions(dims, place), start))
            continue
        own = kept.index(axis)
        is_whole &= (g.dims[own], number_of(start), step) == (dim, 0, 1)
        if abs(step) == 1:
            indices[own], walks[own], strides[own] = apply("muli", start, -step), place, step
        else:
            distance = apply("subi", positions(dims, place), start)
            indices[own] = apply("divsi", distance, step)
            tests.append(compare("eq", apply("remsi", distance, step), 0))
    spread = view(g, dims, walks) if is_whole else gather(g, indices, dims, walks, strides)
    return masked(spread, all_of(tests)) if tests else spread


def comparisons_of(gathering: Term) -> int | None:
    """How many elements `compared` would take for each one of the larger of the source and the result."""
    source, rank = gathering.args[0], len(gathering.dims)
    indexed = [dim for dim, index in zip(source.dims, gathering.indices, strict=True) if index.dims]
    walked = [axis for axis, index in zip(gathering.info.axes, gathering.indices, strict=True) if axis >= 0]
    if rank + len(indexed) > 8 or len(set(walked)) < len(walked):
        return None
    return elements((*gathering.dims, *indexed)) // max(elements(gathering.dims), elements(source.dims), 1)


def compared(gathering: Term, g: Term) -> Term:
    """The gradient of a gather's source: each position sums the gradients of those whose index names it."""
    source, rank = gathering.args[0], len(g.dims)
    starts, axes, steps = list(gathering.indices), list(gathering.info.axes), list(gathering.info.steps)
    indexed = [place for place, index in enumerate(starts) if index.dims]
    dims, hits = (*g.dims, *(source.dims[place] for place in indexed)), []
    for axis, place in enumerate(indexed, rank):
        index = view(starts[place], dims, range(rank))
        if axes[place] >= 0:
            index = apply("addi", index, apply("muli", positions(dims, axes[place]), steps[place]))
        hits.append(compare("eq", index, positions(dims, axis)))
        starts[place], axes[place], steps[place] = constant(0), axis, 1
    return unsliced(select(all_of(hits), view(g, dims, range(rank))), source.dims, starts, axes, steps)


def fitted(g: Term, operand: Term) -> Term:
    """For an operand that may be a scalar."""
    return g if operand.dims else summed(g, range(len(g.dims)))


def of_reduction(term: Term, gradients: dict[int, Term]) -> Parts:
    count, axes = len(term.args) // 5, term.info.axes
    dims = term.args[0].dims
    kept = [axis for axis in range(len(dims)) if axis not in axes]
    combiners = {number: combiner_of(term, number) for number in gradients}
    if not set(combiners.values()) <= {"arith.addf", "arith.maximumf", "arith.minimumf"}:
        found = _written_out(term)
        yield from ((found[number], g) for number, g in gradients.items())
        return
    for number, g in gradients.items():
        tile, seed = term.args[number], term.args[count + number]
        if combiners[number] == "arith.addf":
            yield from ((tile, view(g, dims, kept)), (seed, fitted(g, seed)))
            continue
        # Ties share it. A seed that is a constant takes no share, or -inf would.
        result = make("result", (term,), number, tile.element, g.dims)
        wins = apply("ori", compare("oeq", tile, view(result, dims, kept)), compare("uno", tile, tile))
        ties, ones = summed(select(wins, full(1, g.element, dims)), axes), full(1, g.element, g.dims)
        if number_of(seed) is None:
            ties = apply("addf", ties, select(seed_wins := compare("oeq", seed, result), ones))
            yield seed, fitted(select(seed_wins, apply("divf", g, ties)), seed)
        yield tile, select(wins, view(apply("divf", g, ties), dims, kept))


def _written_out(term: Term) -> list[Term]:
    """A reduction's results, from elementwise work and gathers."""
    count = len(term.args) // 5
    tiles, seeds, lefts, rights, combined = (term.args[part * count : (part + 1) * count] for part in range(5))
    dims, axes = tiles[0].dims, term.info.axes
    kept = [dim for axis, dim in enumerate(dims) if axis not in axes]

    def combine(left: Sequence[Term], right: Sequence[Term]) -> list[Term]:
        found = substitute(combined, dict(zip((*lefts, *rights), (*left, *right), strict=True)))
        return [each if each.dims else splat(each, left[0].dims) for each in found]

    def at(sources: Sequence[Term], places: dict[int, Term]) -> list[Term]:
        return [taken(each, places) for each in sources]

    def repeated(trips: Term, initial: Sequence[Term], step: Callable[[Term, Terms], Sequence[Term]]) -> list[Term]:
        index, carries = variable(), tuple(variable(each.element, each.dims) for each in initial)
        return Loop("serial", trips, index, carries, tuple(initial), tuple(step(index, carries))).results

    def fold(totals: Sequence[Term], places: dict[int, Term]) -> Sequence[Term]:
        is_left = term.info.policy == "fold_left"
        if len(places) == len(axes):
            return combine(totals, at(tiles, places)) if is_left else combine(at(tiles, places), totals)
        length = dims[axis := axes[len(places)]]

        def step(index: Term, carries: Terms) -> Sequence[Term]:
            return fold(carries, places | {axis: index if is_left else apply("subi", apply("subi", length, 1), index)})

        return repeated(length, totals, step)

    def level(sources: Sequence[Term], axis: int, distance: Term) -> list[Term]:
        """Each position that leads a pair takes in the other."""
        shape, own = sources[0].dims, positions(sources[0].dims, axis)
        starts = [distance if each == axis else constant(0) for each in range(len(shape))]
        others = [gather(each, starts, shape, range(len(shape))) for each in sources]
        leads = compare("eq", apply("andi", own, apply("subi", apply("muli", distance, 2), 1)), 0)
        leads = apply("andi", leads, compare("slt", apply("addi", own, distance), shape[axis]))
        return [select(leads, new, old) for new, old in zip(combine(sources, others), sources, strict=True)]

    seeds = tuple(each if each.dims else splat(each, kept) for each in seeds)
    if term.info.policy.startswith("fold") or not elements(dims[axis] for axis in axes):
        return list(fold(seeds, {}))
    left: Sequence[Term] = tiles
    for axis in reversed(axes):
        if (size := number_of(size_of(dims[axis]))) is None:
            bits = (compare("sgt", dims[axis], 1 << each) for each in range(26))
            levels = reduce(lambda a, b: apply("addi", a, b), (apply("extui", each, element="i64") for each in bits))
            left = repeated(levels, left, lambda index, each, axis=axis: level(each, axis, apply("shli", 1, index)))  # type: ignore[misc]
        for step in range(((size or 1) - 1).bit_length()):
            left = level(left, axis, constant(1 << step))
        left = at(left, {axis: constant(0)})
    return combine(seeds, left)
