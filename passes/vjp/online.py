"""Makes softmaxes cheap to differentiate, however they are written.

An online softmax rescales its sums whenever the maximum moves, so each trip depends on the one before:

    top' = maximum(top, ...)    total' = total * exp(top - top') + sum(exp(x - top'))

For derivatives, `unscaled` stands a plain sum in for it, whose terms are measured from the last maximum. Then
`without_shifts` finds the maxima that cancel out of all that the kernel stores, and lets no gradient flow into them.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tilemlir.passes.vjp.algebra import apply, full, number_of, rewrite, substitute
from tilemlir.passes.vjp.pruning import pruned
from tilemlir.passes.vjp.terms import WRITES, Loop, Term, make, variable, walk

_EXTREMES = ("arith.maximumf", "arith.minimumf")
_CASTS = ("arith.extf", "arith.truncf")
_BASES = {"exp": 1.0, "exp2": math.log(2), "log": 1.0, "log2": 1 / math.log(2)}
_DEEPEST = 16


class Response(NamedTuple):
    """What becomes of a value when `d` is added to a maximum: "shift" adds `rate * d`, and "scale" multiplies by its
    exponential. "none" does nothing, "any" is for zeros and infinities, which fit either, and "unknown" is the rest."""

    kind: str
    rate: float = 0.0
    factors: tuple[tuple[int, int, Term], ...] = ()
    """Run-time scalars that the rate is also multiplied by, each after its serial number and its power."""
    axes: tuple[int, ...] = ()
    """Where the axes of the maximum are in the value."""


NONE, ANY, UNKNOWN = Response("none"), Response("any"), Response("unknown")


def _added(left: Response, right: Response, kind: str, sign: int = 1) -> Response:
    """Of a sum of shifts, or of a product of scales."""
    if right.kind in ("none", "any"):
        return left if left.kind in (kind, "none") else NONE if left is ANY else UNKNOWN
    if left.kind in ("none", "any"):
        return right._replace(rate=sign * right.rate) if right.kind == kind else UNKNOWN
    if not left.kind == right.kind == kind or left[2:] != right[2:]:
        return UNKNOWN
    return (
        NONE
        if math.isclose(left.rate, -sign * right.rate, rel_tol=1e-7)
        else left._replace(rate=left.rate + sign * right.rate)
    )


def _either(left: Response, right: Response) -> Response:
    if ANY in (left, right):
        return right if left is ANY else left
    return (
        left
        if left._replace(rate=0) == right._replace(rate=0) and math.isclose(left.rate, right.rate, rel_tol=1e-7)
        else UNKNOWN
    )


def _shifted(maximum: Term) -> dict[Term, Response]:
    axes = tuple(axis for axis, dim in enumerate(maximum.dims) if number_of(dim) != 1)
    return {maximum: Response("shift", 1.0, (), axes)}


class Responses:
    """Those of all terms, given those of some."""

    def __init__(self, known: dict[Term, Response]) -> None:
        self._known = known
        self._found: dict[Term, Response] = dict(known)
        self._loops: dict[Term, list[Response]] = {}

    def of(self, term: Term) -> Response:
        first = min(each.serial for each in self._known)

        def is_open(each: Term) -> bool:
            return each not in self._found and each.serial >= first

        for each in walk([term], lambda each: is_open(each) and each.op not in ("loop", "for")):
            if each not in self._found:
                self._found[each] = self._of(each) if is_open(each) else NONE
        return self._found[term]

    def _fitting(self, term: Term, kind: str) -> Response:
        number = number_of(term)
        return ANY if number is not None and (number == 0 if kind == "scale" else math.isinf(number)) else self.of(term)

    def _joined(self, left: Term, right: Term) -> Response:
        kind = "scale" if "scale" in (self.of(left).kind, self.of(right).kind) else "shift"
        found = _either(self._fitting(left, kind), self._fitting(right, kind))
        return NONE if found is ANY else found

    def _of(self, term: Term) -> Response:
        if term.op == "loop":
            return NONE
        if term.op == "for":
            inner = self._inside(Loop.of(term))[1]
            return NONE if all(inner.of(each) is NONE for each in (term.args[0].args[0], *term.args[1:])) else UNKNOWN
        if term.op == "result" and term.args[0].op == "loop":
            loop = Loop.of(term)
            return self._inside(loop)[0][loop.number(term)]
        if term.op == "as":
            return self.of(term.args[1]) if term.args[1:] else NONE
        found = [self.of(each) for each in term.args]
        if all(each in (NONE, ANY) for each in found):
            return ANY if ANY in found and term.op in ("view", "arith.mulf", *_CASTS) else NONE
        if UNKNOWN in found or term.op in WRITES:
            return UNKNOWN
        return self._elementwise(term, found) if term.is_elementwise else self._moved(term, found)

    def _inside(self, loop: Loop) -> tuple[list[Response], "Responses"]:
        """Those of the carries, and of the values in the body."""
        guesses = [ANY if number_of(each) == 0 else self.of(each) for each in loop.initial]
        if self.of(loop.count) is not NONE:
            guesses = [UNKNOWN] * len(guesses)
        guesses, own = self._loops.get(loop.term, guesses), loop.term.binds
        is_varying = any(each.kind == "shift" and not own.isdisjoint(term.free) for term, each in self._known.items())

        def steady(found: Response, first: Term) -> Response:
            """Terms that are measured from different maxima do not scale as one. A zero is no shift of anything."""
            is_mixed = is_varying or any(not own.isdisjoint(each.free) for *_, each in found.factors)
            return UNKNOWN if (found.rate and is_mixed) or (found.kind == "shift" and number_of(first) == 0) else found

        while True:
            inner = Responses(self._known | {k: v for k, v in zip(loop.carries, guesses, strict=True) if v is not NONE})
            inner._found |= {term: each for term, each in self._found.items() if own.isdisjoint(term.free)}
            rows = zip(guesses, loop.initial, loop.yields, strict=True)
            found = [steady(_either(each, inner.of(following)), first) for each, first, following in rows]
            if found == guesses:
                self._loops[loop.term] = found
                return [NONE if each is ANY else each for each in found], inner
            guesses = found

    def _moved(self, term: Term, found: list[Response]) -> Response:
        first = found[0]
        if term.op == "result":
            return first
        if term.op == "view":
            is_whole = all(
                term.info.axes[a] >= 0 and (term.info.steps[a], term.info.offsets[a]) == (1, 0) for a in first.axes
            )
            return first._replace(axes=tuple(term.info.axes[axis] for axis in first.axes)) if is_whole else UNKNOWN
        if term.op == "reduce" and combiner_of(term) == "arith.addf" and set(first.axes).isdisjoint(term.info.axes):
            kept = tuple(axis - sum(each < axis for each in term.info.axes) for axis in first.axes)
            return (
                _either(first._replace(axes=kept), self._fitting(term.args[1], "scale"))
                if first.kind == "scale"
                else UNKNOWN
            )
        rank = len(term.dims)
        if term.op == "mma" and rank - 1 not in first.axes and rank - 2 not in found[1].axes:
            return _either(_added(first, found[1], "scale"), self._fitting(term.args[2], "scale"))
        return UNKNOWN

    def _elementwise(self, term: Term, found: list[Response]) -> Response:
        name, args, first = term.op.partition(".")[2], term.args, found[0]
        if term.op in _CASTS:
            return first
        if name == "negf":
            return first._replace(rate=-first.rate) if first.kind == "shift" else first
        if name in _BASES:
            before, after = ("shift", "scale") if name.startswith("exp") else ("scale", "shift")
            return first._replace(kind=after, rate=first.rate * _BASES[name]) if first.kind == before else UNKNOWN
        if name in ("addf", "subf"):
            is_shift = "shift" in (first.kind, found[1].kind)
            return _added(first, found[1], "shift", 1 if name == "addf" else -1) if is_shift else self._joined(*args)
        if name == "fma":
            return self.of(apply("addf", apply("mulf", *args[:2]), args[2]))
        if name in ("mulf", "divf"):
            power = 1 if name == "mulf" else -1
            if first.kind == "shift" or (found[1].kind == "shift" and power > 0):
                shift, factor = (first, args[1]) if first.kind == "shift" else (found[1], args[0])
                return self._times(shift, factor, power)
            return _added(first, found[1], "scale", power)
        if name == "cmpf":
            return NONE if self._fitting(args[1], first.kind) is ANY else UNKNOWN
        if name == "select":
            return self._select(*args)
        return UNKNOWN

    def _times(self, shift: Response, factor: Term, power: int) -> Response:
        scalar = factor.args[0] if factor.op == "view" else factor
        if scalar.dims or self.of(scalar) is not NONE or number_of(scalar) == 0:
            return UNKNOWN
        if number_of(scalar) is not None:
            return shift._replace(rate=shift.rate * number_of(scalar) ** power)
        return shift._replace(factors=tuple(sorted([*shift.factors, (scalar.serial, power, scalar)])))

    def _select(self, condition: Term, then: Term, otherwise: Term) -> Response:
        """A test for a sum of nothing, or a maximum of nothing, guards a case in which there is no gradient."""
        test = condition.args[0] if condition.op == "view" else condition
        if test.op == "arith.cmpf" and self.of(tested := test.args[0]) is not NONE:
            is_limit = self.of(tested).kind == "shift" or _is_positive(tested)
            if test.info == "oeq" and number_of(otherwise) is None:
                return self.of(otherwise) if number_of(then) is not None else self._joined(then, otherwise)
            if number_of(otherwise) is not None and (test.info == "une" or (test.info == "ogt" and is_limit)):
                return self.of(then)
        return self._joined(then, otherwise)


def _is_positive(term: Term) -> bool:
    """Whether it is a sum of exponentials."""
    pending = [term]
    while pending:
        term = pending.pop()
        if term.op == "result" and term.args[0].op == "loop":
            loop = Loop.of(term)
            pending += (loop.initial[loop.number(term)], loop.yields[loop.number(term)])
        elif term.op == "result" and combiner_of(term.args[0]) == "arith.addf":
            pending += term.args[0].args[:2]
        elif term.op in ("view", "arith.addf", "arith.mulf", "as"):
            pending += term.args[-1:] if term.op == "as" else term.args
        elif term.op not in ("math.exp", "math.exp2", "variable") and (number_of(term) is None or number_of(term) < 0):
            return False
    return True


def combiner_of(reduction: Term, number: int | None = None) -> str | None:
    """The one op that combines a reduction's tile, whatever its other tiles hold. With no number, its only tile."""
    count = len(reduction.args) // 5
    if number is None and count > 1:
        return None
    left, right, combined = (reduction.args[part * count + (number or 0)] for part in (2, 3, 4))
    return combined.op if len(combined.args) == 2 and set(combined.args) == {left, right} else None


def _stand_ins(loop: Loop) -> list[Term]:
    """The yields of a loop, with the stand-ins of its inner loops."""
    own = loop.term.binds
    return rewrite(
        loop.yields, lambda _, new: new.args[-1] if new.op == "as" else new, lambda each: not own.isdisjoint(each.free)
    )


def _is_extreme(term: Term, carry: Term, others: frozenset[Term]) -> bool:
    """Whether a term is the greater or the lesser of a carry and of what no carry enters."""
    if term.op == "result" and term.args[0].op == "loop":
        inner = Loop.of(term)
        is_passed = inner.initial[number := inner.number(term)] is carry
        return is_passed and _is_extreme(inner.yields[number], inner.carries[number], others | {inner.carries[number]})
    return term.op in _EXTREMES and [each for each in term.args if not others.isdisjoint(each.free)] == [carry]


def _fading(term: Term, carry: Term, depth: int = _DEEPEST) -> Term | None:
    """The factor by which a term has a carry, if the rest is added to it and free of it."""
    if term.op == "result" and term.args[0].op == "loop":
        inner = Loop.of(term)
        number = inner.number(term)
        own, following = inner.carries[number], inner.yields[number]
        is_sum = carry not in following.free and number_of(_fading(following, own) or own) == 1
        return _fading(inner.initial[number], carry, depth) if is_sum else None
    if term is carry:
        return full(1, term.element, term.dims)
    holders = [each for each in term.args if carry in each.free]
    if len(holders) != 1 or not depth:
        return None
    if term.op == "arith.addf" or (term.op in ("mma", "math.fma") and holders[0] is term.args[2]):
        return _fading(holders[0], carry, depth - 1)
    if term.op in ("arith.mulf", "math.fma") and holders[0] is carry:
        return term.args[term.args[0] is carry]
    return None


def _fades_from(factor: Term, old: Term, new: Term) -> Response:
    """The scale of a factor that is `exp(rate * (old - new))`."""
    exponential = factor.args[0] if factor.op == "view" else factor
    falls, rises = Responses(_shifted(new)).of(factor), Responses(_shifted(old) | {new: NONE})
    if exponential.op not in ("math.exp", "math.exp2") or _added(falls, rises.of(factor), "scale") is not NONE:
        return UNKNOWN
    for each in walk([exponential], lambda each: each is not new and old in each.free):
        is_sum = each.op in ("arith.addf", "arith.subf", "math.fma") and each is not new and old in each.free
        if is_sum and not all(old in part.free for part in each.args[-1 if each.op == "math.fma" else 0 :]):
            return UNKNOWN
    return falls if falls.kind == "scale" else UNKNOWN


def _plain_sums(loop: Loop) -> dict[Term, Term]:
    """The stand-ins of a loop's results, if it has rescaled sums."""
    carries = frozenset(loop.carries)
    if loop.kind == "until" or len(carries) < 2 or any(each.is_fetch for each in loop.term.free):
        return {}
    yields = _stand_ins(loop)
    needed = [pruned([each])[0] for each in yields]
    for place, (top, moved) in enumerate(zip(loop.carries, yields, strict=True)):
        if not top.is_float or not _is_extreme(needed[place], top, carries):
            continue
        maximum = Loop(*loop[:3], (top,), (loop.initial[place],), (needed[place],)).results[0]
        last = make("as", (loop.results[place], maximum), None, top.element, top.dims)
        own = (n for n, carry in enumerate(loop.carries) if n != place and needed[n].free & carries == {carry, top})
        factors = {number: factor for number in own if (factor := _fading(yields[number], loop.carries[number]))}
        held, ones = (
            variable(top.element, top.dims),
            {each: full(1, each.element, each.dims) for each in factors.values()},
        )
        rows = {}
        for number, factor in factors.items():
            scale, initial = _fades_from(factor, top, moved), loop.initial[number]
            (plain,) = substitute([yields[number]], ones | {moved: held})
            (first,) = substitute([factor], {top: loop.initial[place], moved: last})
            (alone,) = pruned([plain])
            found = Responses(_shifted(held) | {loop.carries[number]: scale}).of(alone)
            if top not in alone.free and loop.index not in first.free and _either(found, scale) is not UNKNOWN:
                initial = initial if number_of(initial) == 0 else apply("mulf", initial, first)
                rows[number] = initial, substitute([plain], {held: last})[0]
        if rows:
            others = [number for number, each in enumerate(needed) if each.free & carries <= {loop.carries[number]}]
            rows |= {number: (loop.initial[number], yields[number]) for number in others if number != place}
        if rows and all(each.free & carries <= {loop.carries[number] for number in rows} for _, each in rows.values()):
            return {loop.results[place]: last, **_stood_in(loop, rows)}
    return {}


def _stood_in(loop: Loop, rows: dict[int, tuple[Term, Term]]) -> dict[Term, Term]:
    own = {each: variable(each.element, each.dims) for each in (loop.index, *(loop.carries[each] for each in rows))}
    index, *carries = own.values()
    yields = substitute([following for _, following in rows.values()], own)
    plain = Loop(
        loop.kind, loop.count, index, tuple(carries), tuple(first for first, _ in rows.values()), tuple(yields)
    )
    pairs = zip((loop.results[number] for number in rows), plain.results, strict=True)
    return {result: make("as", (result, other), None, result.element, result.dims) for result, other in pairs}


def unscaled(roots: Sequence[Term]) -> list[Term]:
    found: dict[Term, dict[Term, Term]] = {}

    def change(_: Term, term: Term) -> Term:
        if term.op != "result" or (loop := term.args[0]).op != "loop":
            return term
        if loop not in found:
            found[loop] = _plain_sums(Loop.of(loop))
        return found[loop].get(term, term)

    return rewrite(roots, change)


def _is_maximum(term: Term) -> bool:
    if term.op == "result" and term.args[0].op == "loop":
        loop = Loop.of(term)
        return _is_extreme(loop.yields[loop.number(term)], loop.carries[loop.number(term)], frozenset(loop.carries))
    if term.op == "result":
        return combiner_of(term.args[0]) in _EXTREMES
    return term.op in _EXTREMES or (term.op == "as" and len(term.args) == 2 and _is_maximum(term.args[1]))


def without_shifts(root: Term) -> Term:
    """The later maxima go first: once one is known not to matter, it is as good as a constant."""
    terms = walk([root])
    shifted = {part for each in terms if each.op == "arith.subf" for part in walk(each.args[1:], _is_thin)}
    stopped: dict[Term, Response] = {}
    for maximum in (each for each in reversed(terms) if each in shifted and _is_maximum(each)):
        if Responses(stopped | _shifted(maximum)).of(root) is NONE:
            stopped[maximum] = NONE
    (root,) = rewrite(
        [root], lambda old, new: make("as", (new,), None, new.element, new.dims) if old in stopped else new
    )
    return root


def _is_thin(term: Term) -> bool:
    return term.op in ("view", "arith.select", "arith.mulf", *_CASTS, *_EXTREMES)
