"""A kernel as expressions, which can be moved to another loop or another root by naming them there.

Equal expressions are one `Term`, and a term has no place: it is computed wherever its free variables are known. Only
statements have an order. Beside the ops of `arith` and `math`, which keep their names, `op` is one of:

| op | args | info |
|---|---|---|
| constant | | the number, and its text |
| argument, dim, size | | the `ir.Value`; the array and the axis; an id |
| variable | | a serial number |
| count; start, length | extent, size; and an index | |
| iota, view, reshape, mma, sort, expect | as the Tile op | a view's `Walk`, or attributes |
| load, gather | the fill or the source, *indices | `Access` |
| reduce | *tiles, *seeds, *lefts, *rights, *combined | `Reduction` |
| loop | count, index, *carries, *initial, *yields | its kind: see `Loop` |
| result | a reduce or a loop | its number, or the info of its carry |
| as | a value, and maybe the term that stands for it in derivatives | |
| anchored | a value, and the variable without which it must not be computed | |
| refused | | why this term cannot be computed |
| store, atomic, add | value, mask, *indices | `Access` |
| for | a loop, *statements | |

The last two rows are statements, and so is a load whose `Access` has a tag: its array changes around it. An "add" is
a part of a gradient that has no writer yet.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tilemlir.errors import SourceLocation

WRITES = ("store", "atomic", "add")
Terms = tuple["Term", ...]


@dataclass(eq=False, repr=False, slots=True)
class Term:
    op: str
    args: Terms
    info: Any
    element: str
    dims: Terms
    """The length of each axis: a constant, or a "length"."""
    serial: int
    """Greater than those of its parts."""
    location: SourceLocation | None
    free: frozenset[Term] = frozenset()
    """The variables and the tagged loads that it reads, and does not bind."""
    binds: frozenset[Term] = frozenset()
    """Those that a loop or a "for" binds, at any depth of statements."""

    @property
    def parts(self) -> Terms:
        return (*self.args, *self.dims)

    @property
    def is_float(self) -> bool:
        return self.element.startswith(("f", "bf"))

    @property
    def is_elementwise(self) -> bool:
        return self.op.startswith(("arith.", "math."))

    @property
    def is_fetch(self) -> bool:
        return self.op == "load" and self.info.tag is not None

    @property
    def indices(self) -> Terms:
        return self.args[2 if self.op in WRITES else 1 :]


@dataclass(eq=False, repr=False)
class Array:
    name: str
    element: str
    extents: Terms = ()
    is_scratch: bool = False
    """Whether each launch has its own, which starts as zeros."""
    is_tape: bool = False
    """Whether it is scratch that one root both writes and reads."""
    pins: set[Term] = field(default_factory=set)
    """The automatic sizes that its extents need to be numbers."""


class Access(NamedTuple):
    array: Array
    """None for a gather."""
    axes: tuple[int, ...]
    steps: tuple[int, ...]
    tag: Any = None
    """An atomic's kind, or what sets an ordered load or an add apart from all others."""


class Walk(NamedTuple):
    axes: tuple[int, ...]
    steps: tuple[int, ...]
    offsets: tuple[int, ...]


class Reduction(NamedTuple):
    axes: tuple[int, ...]
    policy: str
    identity: tuple[float, ...] | None


class Loop(NamedTuple):
    """A view of a "loop".

    Its kind is "parallel", "serial", "pipeline", "until", "independent" (a parallel nest that is run in order), or
    "if": a loop of one trip or none, whose count is a condition.
    """

    kind: str
    count: Term  # type: ignore[assignment]
    index: Term  # type: ignore[assignment]
    carries: Terms = ()
    initial: Terms = ()
    yields: Terms = ()

    @classmethod
    def of(cls, term: Term) -> Loop:
        term = term if term.op == "loop" else term.args[0]
        count, index, *rest = term.args
        size = len(rest) // 3
        return cls(term.info, count, index, *(tuple(rest[part * size : (part + 1) * size]) for part in range(3)))

    @property
    def term(self) -> Term:
        return make("loop", (self.count, self.index, *self.carries, *self.initial, *self.yields), self.kind)

    @property
    def results(self) -> list[Term]:
        term = self.term
        return [
            first if following is carry else make("result", (term,), carry.info, carry.element, carry.dims)
            for carry, first, following in zip(self.carries, self.initial, self.yields, strict=True)
        ]

    def number(self, result: Term) -> int:
        return [each.info for each in self.carries].index(result.info)

    def keeping(self, numbers: Iterable[int]) -> Loop:
        kept = sorted(numbers)
        return Loop(*self[:3], *(tuple(each[number] for number in kept) for each in self[3:]))

    def around(self, statements: Iterable[Term]) -> Term:
        return make("for", (self.term, *statements))


@dataclass
class _Table:
    terms: dict[Hashable, Term] = field(default_factory=dict)
    numbers: Iterator[int] = field(default_factory=itertools.count)
    location: SourceLocation | None = None


_TABLE: ContextVar[_Table] = ContextVar("terms")


@contextmanager
def table() -> Iterator[None]:
    """Terms are made inside this, and mean nothing outside."""
    token = _TABLE.set(_Table())
    try:
        yield
    finally:
        _TABLE.reset(token)


def locate(location: SourceLocation | None) -> None:
    """Sets the line of the terms that follow."""
    _TABLE.get().location = location


def unique() -> int:
    return next(_TABLE.get().numbers)


def make(op: str, args: Sequence[Term] = (), info: Any = None, element: str = "", dims: Sequence[Term] = ()) -> Term:
    found, key = _TABLE.get(), (op, tuple(args), info, element, tuple(dims))
    if (term := found.terms.get(key)) is None:
        term = found.terms[key] = Term(*key, unique(), found.location)
        if op == "loop":
            term.binds = frozenset(args[1 : 2 + (len(args) - 2) // 3])
        elif op == "reduce":
            term.binds = frozenset(args[len(args) // 5 * 2 : len(args) // 5 * 4])
        elif op == "for":
            term.binds = frozenset().union(*([each] if each.is_fetch else each.binds for each in args))
        own = [term] if op == "variable" or term.is_fetch else []
        term.free = frozenset(own).union(*(each.free for each in term.parts)) - term.binds
    return term


def variable(element: str = "i64", dims: Sequence[Term] = ()) -> Term:
    return make("variable", (), unique(), element, dims)


def walk(roots: Iterable[Term], enters: Callable[[Term], bool] = lambda _: True) -> list[Term]:
    """The roots and their parts, each after its own. It leaves out the parts of a term that it does not enter."""
    seen: set[Term] = set()
    pending = list(roots)
    while pending:
        if (term := pending.pop()) not in seen:
            seen.add(term)
            pending += term.parts if enters(term) else ()
    return in_order(seen)


def in_order(terms: Iterable[Term]) -> list[Term]:
    return sorted(terms, key=lambda each: each.serial)


def statements_in(
    statements: Iterable[Term], context: tuple[Loop, ...] = ()
) -> Iterator[tuple[Term, tuple[Loop, ...]]]:
    """Each write and each ordered load in program order, with the loops around it."""
    for each in statements:
        if each.op == "for":
            yield from statements_in(each.args[1:], (*context, Loop.of(each)))
        else:
            yield each, context


def edited(statements: Iterable[Term], edit: Callable[[Term], Iterable[Term]]) -> list[Term]:
    """With what `edit` gives in the place of each write and each ordered load. Loops that end up empty go."""
    found: list[Term] = []
    for each in statements:
        if each.op != "for":
            found += edit(each)
        elif body := edited(each.args[1:], edit):
            found.append(make("for", (each.args[0], *body)))
    return found


def nested(context: Sequence[Loop], statements: Iterable[Term]) -> list[Term]:
    body = list(statements)
    for loop in reversed(context):
        body = [loop.around(body)]
    return body
