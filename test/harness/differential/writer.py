"""The state of a program that is being written: its lines, its arguments, and what is in scope."""

import itertools
from contextlib import contextmanager
from math import prod

from differential.layouts import Family
from differential.memory import FAR
from differential.values import DTYPES, Domain, Value, length, volume
from tilemlir import dtypes

_WEIGHTS = {dtypes.f32: 14, dtypes.i32: 5, dtypes.i64: 3, dtypes.f64: 2, dtypes.bf16: 2}
_SIZES = (0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 8, 9, 12, 15, 16, 16, 17, 20, 24, 31, 32, 32, 33, 48, 63, 64, 65)
_LARGE_SIZES = (100, 128, 129, 200, 256, 257, 300, 520)
# These bound the interpreter's time, which would otherwise be most of a run.
_MOST_ELEMENTS = 12_000
_MOST_WORK = 50_000
_STATEMENT_KINDS = 14


class Writer:
    def __init__(self, rng, precise, reproducible, exact):
        self.rng, self.precise, self.reproducible, self.exact = rng, precise, reproducible, exact
        self.lines = []
        self.families = []
        self.numbers = {}
        self.domains = []
        """Those of the open nests, outermost first."""
        self.roots = []
        self.automatic = []
        self.values = []
        self.unread = []
        self.depth = 0
        self.oddness = rng.choice((0.1, 0.4, 1, 1.5))
        """Scales the chance of an irregular access or layout. The fast paths need programs that have hardly any."""
        self.taste = [rng.choice((0, 1, 1, 1, 4)) for _ in range(_STATEMENT_KINDS)]
        """Scales the chance of each kind of statement, so that some programs hold many of a rare kind."""
        self._serials = itertools.count()
        # A program keeps to a few sizes and dtypes, so that its values fit together.
        self._roomy = self.chance(0.4)
        self._sizes = [self._any_size() for _ in range(self.pick(1, 2, 3, 3))]
        self._dtypes = rng.choices(DTYPES, [_WEIGHTS.get(each, 1) for each in DTYPES], k=3)

    def chance(self, probability):
        return self.rng.random() < probability

    def oddly(self, probability):
        return self.chance(probability * self.oddness)

    def pick(self, *options):
        return self.rng.choice(options)

    def name(self, prefix):
        return f"{prefix}{next(self._serials)}"

    def line(self, text):
        self.lines.append("    " * self.depth + text)

    @contextmanager
    def block(self, header, domains=()):
        self.line(header)
        start, visible, outer = len(self.lines), len(self.values), self.domains
        self.depth, self.domains = self.depth + 1, [*outer, *domains]
        for each in (each for each in domains if each.start):
            self.line(f"{each} = {each} - {each.start}")
        yield
        if len(self.lines) == start:
            self.line("pass")
        self.depth, self.domains = self.depth - 1, outer
        del self.values[visible:]
        for family, domain in itertools.product(self.families, domains):
            family.roles.pop(domain, None)

    def define(self, value):
        return self.define_several(value.text, [value])[0]

    def define_several(self, text, values):
        named = [value._replace(text=self.name("v")) for value in values]
        self.line(f"{', '.join(map(str, named))} = {text}")
        self.values += named
        self.unread += named
        return named

    def recall(self, suits=lambda value: True):
        """A value in scope, most often one of the latest, or None."""
        suitable = [value for value in self.values if suits(value)]
        if not suitable:
            return None
        value = suitable[-1] if self.chance(0.5) else self.rng.choice(suitable)
        if value in self.unread:
            self.unread.remove(value)
        return value

    def array(self, dtype, shape, kind, data=None):
        data = data or self.pick("small", "small", "finite", "finite" if self.precise else "small", "wild")
        family = Family(dtype, tuple(shape), data, kind, [self.name(kind[0].replace("i", "x"))])
        self.families.append(family)
        return family

    def number(self, value):
        """A run-time argument."""
        name = self.name("n")
        self.numbers[name] = value
        return name

    def dtype(self):
        return self.rng.choice(self._dtypes[: self.pick(1, 3)] if self.chance(0.9) else DTYPES)

    @property
    def trips(self):
        return prod(max(1, domain.trips) for domain in self.domains)

    @property
    def ranges(self):
        return [domain for domain in self.domains if domain.size is not None]

    def has_room(self, axes):
        """Whether a tile is small enough, also once a store has spread it over the automatic ranges."""
        spread = volume([*axes, *(each for each in self.ranges if each.automatic and each not in axes)])
        return len(axes) <= 4 and spread <= min(_MOST_ELEMENTS, _MOST_WORK // self.trips)

    def _any_size(self):
        sizes = _LARGE_SIZES if self.chance(0.12) else _SIZES
        return self.rng.choice([size for size in sizes if size >= 12 or not self._roomy])

    def size(self):
        return self.rng.choice(self._sizes) if self.chance(0.8) else self._any_size()

    def new_axis(self, beside=(), automatic=True):
        """An axis that a tile may have beside those given."""
        for _ in range(4):
            ranges = [each for each in self.ranges if each not in beside and (automatic or not each.automatic)]
            axis = self.rng.choice(ranges) if ranges and self.chance(0.65) else self.size()
            if self.has_room((*beside, axis)):
                return axis
        return self.pick(1, 2, 3)

    def shape(self, rank=None):
        axes = ()
        for _ in range(self.pick(0, 1, 1, 1, 1, 2, 2, 2, 2, 2, 3) if rank is None else rank):
            axes = (*axes, self.new_axis(axes))
        return axes

    def extent_for(self, axis):
        """An array's extent along a domain or a tile's axis: often just enough, and at times not."""
        extent = axis.extent if isinstance(axis, Domain) else length(axis)
        return extent if not self.oddly(0.25) else max(0, extent + self.pick(-9, -2, -1, 1, 1, 2, 5, extent))

    def index(self, wild=0.08):
        """The text of an integer scalar: near 0, or with the probability `wild` far outside every array."""
        if self.chance(wild):
            far = self.rng.choice(FAR)
            return self.number(far) if self.chance(0.5) else f"({far} + 0)"
        counters = [each.name if each.size is None else f"{each}.start" for each in self.domains if not each.automatic]
        counters += [f"{each}.size" for each in self.ranges if not each.automatic]
        if counters and self.chance(0.65):
            i, j, k = self.rng.choice(counters), self.rng.choice(counters), self.pick(1, 2, 3, 16)
            forms = (f"{i} + {k}", f"{i} - {k}", f"{k} - {i}", f"{i} * {k}", f"{i} // {k}", f"{i} % {k}", f"{i} + {j}")
            clamps = (f"min({i}, {k})", f"max({i} - {k}, 0)", f"{i} * {2**62}", f"tm.cdiv({i}, {k})")
            return i if self.chance(0.5) else f"({self.pick(*forms, *forms, *clamps)})"
        if self.chance(0.4) and (value := self.recall(lambda each: each.is_integer and not each.axes)):
            return value.cast(dtypes.i64).text
        return self.number(self.rng.randint(-2, 5)) if self.chance(0.3) else str(self.pick(0, 0, 1, 2))

    def tame(self, value, bound):
        """Floats become small whole numbers, on which every order of arithmetic, fused or not, gives the same bits."""
        return self.whole(value, bound) if self.exact else value

    @staticmethod
    def whole(value, bound):
        if not value.is_float or value.bound <= max(3, bound):
            return value
        return Value(f"({value}.astype(tm.i32) % 7 - 3).astype({value.dtype!r})", value.dtype, value.axes, 3)
