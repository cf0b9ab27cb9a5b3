"""Finds, at run time, the trips of a loop that reach a program's tile: the queries that see its keys."""

from collections.abc import Sequence

from tilemlir.passes.vjp.algebra import all_of, apply, compare, constant, negation, select, substitute
from tilemlir.passes.vjp.subscripts import form_of
from tilemlir.passes.vjp.terms import Loop, Term, make, variable


def narrowed(loop: Loop, gaps: Sequence[Term]) -> tuple[Loop, Term]:
    """A loop that has at least the trips in which all `gaps` are positive, and the trip that each of its own is.

    The last gap only rules out trips that do nothing.
    """
    signs = [_signs(each, loop.index) for each in gaps]
    tests = [compare("sgt", each, 0) for each in gaps]
    if all(len(each) < 2 for each in signs[:-1]):
        rising = all_of(test for test, each in zip(tests, signs, strict=True) if each == {1})
        others = all_of(test for test, each in zip(tests, signs, strict=True) if 1 not in each)
        first, end = _bisected(loop, (negation(rising), others))
    else:
        first, end = _scanned(loop, all_of(tests))
    count = make("expect", (apply("subi", end, first), apply("addi", apply("shrsi", loop.count, 1), 1)), None, "i64")
    found = Loop(loop.kind, count, variable())
    return found, apply("addi", first, found.index)


def _signs(term: Term, index: Term) -> set[int]:
    """Has 1 if an integer may rise with a loop's index, and -1 if it may fall."""
    factors, signs = {atom: factor for atom, factor in form_of(term).terms.items() if index in atom.free}, set[int]()
    for length in (each for each in list(factors) if each.op == "length"):
        # It stands for its tile's end, less its start.
        start = make("start", length.args, None, "i64")
        factors[start] = factors.get(start, 0) - factors[length]
    for atom, factor in factors.items():
        moving = [each for each in atom.args if index in each.free]
        if atom is index:
            own = {1}
        elif atom.op in ("start", "length"):
            own = {1} if moving == [index] and atom.args[2] is index else {1, -1}
        elif atom.op in ("arith.minsi", "arith.maxsi") or (atom.op == "arith.shrsi" and atom.args[1] not in moving):
            own = set().union(*(_signs(each, index) for each in moving))
        else:
            own = {1, -1}
        signs |= {each if factor > 0 else -each for each in own if factor}
    return signs


def _bisected(loop: Loop, tests: Sequence[Term]) -> list[Term]:
    """For how many trips each test holds, given that those come first."""
    bits, rest = constant(0), loop.count
    for shift in (32, 16, 8, 4, 2, 1):
        step = select(compare("sge", rest, 1 << shift), constant(shift))
        bits, rest = apply("addi", bits, step), apply("shrsi", rest, step)
    bits, index, counts = apply("addi", bits, rest), variable(), tuple(variable() for _ in tests)

    def following(count: Term, test: Term) -> Term:
        more = apply("addi", count, apply("shli", 1, apply("subi", apply("subi", bits, 1), index)))
        more = apply("minsi", more, loop.count)
        return select(substitute([test], {loop.index: apply("subi", more, 1)})[0], more, count)

    return Loop(
        "serial", bits, index, counts, (constant(0),) * len(tests), tuple(map(following, counts, tests))
    ).results


def _scanned(loop: Loop, test: Term) -> list[Term]:
    """The first trip in which it holds, and the end of the last."""
    index, low, high = variable(), variable(), variable()
    (test,) = substitute([test], {loop.index: index})
    yields = select(test, apply("minsi", low, index), low), select(test, apply("addi", index, 1), high)
    return Loop("serial", loop.count, index, (low, high), (loop.count, constant(0)), yields).results
