"""What the generator knows of an expression, and the conversions that keep that knowledge."""

from dataclasses import dataclass
from math import inf, prod
from typing import NamedTuple

from tilemlir import dtypes

DTYPES = [each for each in dtypes.ALL if each is not dtypes.f8e8m0]
"""Those that hold small whole numbers, and so can be a value's. The others are only passed through."""


@dataclass(eq=False)
class Domain:
    """One axis of an open nest. If it yields ranges it is also an axis of tiles."""

    name: str
    extent: int
    """An upper bound, if the extent is computed in the kernel."""
    size: int | None = None
    """The size of its ranges; 0 if the planner picks it, and None for a scalar index."""
    parallel: bool = False
    known: bool = True
    """Whether `extent` is the extent itself."""
    start: str | None = None
    """The variable at which its ranges start. The body first shifts them back to 0."""

    @property
    def automatic(self):
        return self.size == 0

    @property
    def independent(self):
        """Whether its trips must leave each other's elements alone. An automatic size must not show in the result."""
        return self.parallel or self.automatic

    @property
    def trips(self):
        """In the interpreter."""
        return -(-self.extent // (32 if self.automatic else self.size or 1))

    @property
    def ordinal(self):
        return self.name if self.size is None else f"{self.name}.start // {self.size}"

    def __repr__(self):
        return self.name


class Value(NamedTuple):
    text: str
    dtype: dtypes.DType
    axes: tuple = ()
    """Numbers and domains."""
    bound: float = inf
    """If finite, every element is a whole number of at most this magnitude."""

    def __str__(self):
        return self.text

    @property
    def is_float(self):
        return self.dtype.kind == "float"

    @property
    def is_integer(self):
        return self.dtype.kind in ("int", "uint")

    def cast(self, dtype):
        if dtype is self.dtype:
            return self
        bound = 1 if dtypes.bool in (dtype, self.dtype) else self.bound
        holds = 2**24 if dtype in (dtypes.f32, dtypes.f64) else 1 if dtype.kind == "uint" else 127
        holds = 8 if dtypes.is_tiny_float(dtype) else holds
        if bound > holds or (dtype.kind == "uint" and self.dtype is not dtypes.bool):
            bound = inf
        return Value(f"{self}.astype({dtype!r})", dtype, self.axes, bound)

    def spread(self, axes):
        """Broadcast to the whole of `axes`."""
        return self if self.axes == axes else self._replace(text=f"tm.full({axes}, {self})", axes=axes)

    def transposed(self, order):
        if list(order) == sorted(order):
            return self
        text = f"{self}.T" if len(order) == 2 else f"{self}.transpose{tuple(order)}"
        return self._replace(text=text, axes=tuple(self.axes[each] for each in order))

    def aligned(self, axes, rng):
        """A view that broadcasts to `axes`, or None if there is none."""
        free, places = list(range(len(axes))), []
        for axis in self.axes:
            matches = [place for place in free if axes[place] == axis]
            if not matches:
                return None
            places.append(matches[0] if rng.random() < 0.7 else rng.choice(matches))
            free.remove(places[-1])
        value = self.transposed(sorted(range(len(places)), key=places.__getitem__))
        if not free or not places:
            return value
        subscript = ", ".join("None" if place in free else ":" for place in range(len(axes)))
        shape = tuple(1 if place in free else axis for place, axis in enumerate(axes))
        return value._replace(text=f"{value}[{subscript}]", axes=shape)


def is_automatic(axis):
    return isinstance(axis, Domain) and axis.automatic


def length(axis):
    """The most positions that an axis has."""
    return axis if isinstance(axis, int) else min(axis.extent, axis.size or axis.extent)


def volume(axes):
    return prod(max(1, length(axis)) for axis in axes)


def positions(axis):
    return f"tm.arange({axis})" if isinstance(axis, int) else f"{axis}.index"
