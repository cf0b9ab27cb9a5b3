"""A quantised matrix, outside a kernel and inside one."""

import functools
import itertools
import math
import operator
import weakref
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

import tilemlir as tm
from tilemlir.language.arrays import Array
from tilemlir.language.coordinates import coordinates_of
from tilemlir.quant._format import Format, Scaled
from tilemlir.quant._host import Host, Place, as_integers, on_host, padded
from tilemlir.quant._layouts import PANELS, ROWS, Layout
from tilemlir.runtime import allocation, arrays, ndarrays, settings, targets, tensors
from tilemlir.runtime.array import HOST, refusal
from tilemlir.runtime.call import Constant
from tilemlir.runtime.caller import caller_location

_LONGEST_RUN, _SHORTEST_EVEN_RUN = 128, 32


@dataclass(frozen=True, repr=False)
class _Packing(Constant):
    """What a kernel is compiled for."""

    format: Format
    is_for_host: bool
    rank: int
    run: int
    is_reordered: bool

    @functools.cached_property
    def key(self) -> str:
        """Names it in a graph of PyTorch's. The number tells formats apart that differ only in their functions."""
        key = next(
            each for number in itertools.count() if (each := f"{self!r}, {self.rank} axes #{number}") not in PACKINGS
        )
        PACKINGS[key] = self
        return key

    @property
    def layout(self) -> Layout:
        return PANELS if self.is_for_host else ROWS

    def __repr__(self) -> str:
        layout = type(self.layout).__name__.lower()
        return f"{self.format} in {layout}, with runs of {self.run}{', reordered' * self.is_reordered}"


PACKINGS = weakref.WeakValueDictionary[str, _Packing]()
Flat = tuple[str, tuple[Any, ...], tuple[Any, ...]]
"""A packing's key, a shape and arrays. torch.compile can read these of a weight, and none of its items."""
# The native launcher knows a compile-time argument by its address.
_packing = functools.lru_cache(1024)(_Packing)


class Weight(tuple[Any, ...]):
    """An immutable matrix `[outputs, inputs]`, or a stack of them, repacked once for where it is.

    In a kernel `w[n, k]` is the decoded tile, in f32, for any subscript that an array takes.
    """

    # Kernels take it as they take a named tuple: its packing, its extents, an array for each field, and last, if the
    # inputs are reordered, the place of each and the input at each place.
    _fields = ()
    _flat: "Flat"

    def __new__(cls, format: Format, /, **fields: Any) -> "Weight":
        """From an array `[..., outputs, groups]` for each of the format's fields. It is where those are."""
        if not isinstance(format, Format):
            raise refusal("format", f"must be a quant.Format, not a {type(format).__name__}")
        if set(fields) != set(wanted := dict(format.fields)):
            raise refusal("fields", f"must be {', '.join(wanted)} for this format, not {', '.join(fields) or 'none'}")
        first = next(name for name, field in format.fields if field.group == 1)
        values = {name: on_host(array, name, 2, 3) for name, array in fields.items()}
        *leading, inputs = values[first].shape
        for name, field in format.fields:
            if values[name].shape != (shape := (*leading, field.columns(inputs))):
                raise refusal(name, f"must have the shape {shape} to suit {first!r}, not {values[name].shape}")
            values[name] = _as_stored(values[name], name, field.type)
        return packed(format, values, Place.of(fields[first], first))

    @classmethod
    def _make(cls, items: Iterable[Any]) -> "Weight":
        weight = tuple.__new__(cls, items)
        if not isinstance(weight._arrays[0], Array):
            plain = (as_integers(each) if isinstance(each, np.ndarray) else each for each in weight._arrays)
            weight._flat = weight._packing.key, weight.shape, tuple(plain)
        return weight

    @property
    def _packing(self) -> _Packing:
        found: _Packing = tuple.__getitem__(self, 0)
        return found

    @property
    def _arrays(self) -> tuple[Any, ...]:
        return tuple.__getitem__(self, slice(1 + self.ndim, None))

    @property
    def format(self) -> Format:
        return self._packing.format

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple.__getitem__(self, slice(1, 1 + self.ndim))

    @property
    def ndim(self) -> int:
        return self._packing.rank

    @property
    def dtype(self) -> tm.DType:
        """That of the decoded weights."""
        return tm.f32

    @property
    def nbytes(self) -> int:
        """The memory that it takes."""
        found = (arrays.describe(each, "weight") for each in self._arrays)
        return sum(math.prod(each.shape) * each.dtype.itemsize for each in found)

    @property
    def device(self) -> str:
        return Place.of(self._arrays[0], "weight").device

    @property
    def run(self) -> int:
        """How many neighbouring columns of `sorted` surely share their scale. It divides 128."""
        return self._packing.run

    @property
    def order(self) -> Any:
        """The input that each column of `sorted` is for, or -1. None where that is the weight itself."""
        return self._arrays[-1] if self._packing.is_reordered else None

    @property
    def sorted(self) -> "Weight":
        """With the inputs of each group side by side, which only GPTQ's `g_idx` may have kept apart."""
        if self.order is None:
            return self
        packing = _packing(self.format, self._packing.is_for_host, 2, self.run, False)
        return self._make((packing, self.shape[0], self.order.shape[0], *self._arrays[:-2]))

    def dequantize(self) -> Any:
        """The weights in f32, as an array on the same device."""
        out = allocation.allocate(self._arrays[0], self.shape, tm.f32)
        _decode(self, out)
        return out

    def to(self, target: Any) -> "Weight":
        """The same weights on "cpu", "cuda", "vulkan", "metal" or a `torch.device`, repacked for it."""
        here, is_device = (
            Place.of(self._arrays[0], "weight"),
            type(target).__module__ == "torch" and hasattr(target, "index"),
        )
        if str(target) in (here.device, here.device.partition(":")[0]):
            return self
        one_of(target.type if is_device else target, "target", targets.NAMES)
        stays_torch = here.is_torch and (target == HOST or (target == "cuda" and tensors.torch().cuda.is_available()))
        return packed(self.format, *self._unpacked(Place(str(target), is_device or stays_torch)))

    def _unpacked(self, place: Place) -> tuple[dict[str, Host], Place, Host | None]:
        """What `packed` takes after the format."""
        order = None if self.order is None else on_host(self.order, "weight")
        inputs, values = self.shape[-1] if order is None else len(order), {}
        for (name, field), array in zip(self.format.fields, self._arrays, strict=False):
            whole = self._packing.layout.unpack(field, on_host(array, "weight"))
            values[name] = whole[..., : self.shape[-2], : field.columns(inputs)]
        return values, place, order

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(self._arrays[0], Array):
            return self._matrix(index)
        (*leading, row, column), is_inside = coordinates_of(self.shape, "the weight", index)
        if self._packing.is_reordered:
            column = tm.load(self._arrays[-2], column)
        self.sorted.covers(*self.sorted.shape[-2:])
        found = self.stored(*leading, row, column)
        weights = found.decoded() if isinstance(found, Scaled) else found.astype(tm.f32)
        return weights if is_inside is None else tm.where(is_inside, weights, 0)

    def stored(self, *position: Any, first: Any = None) -> Any:
        """In a kernel: what the format's function gives for `sorted`, at an integer scalar or tile for each axis.

        If all the columns lie in one `run`, `first` may name one of them. What they share then has no axis for them.
        """
        *leading, row, column = position
        tiles = {}
        for (name, field), array in zip(self.format.fields, self._arrays, strict=False):
            shared = column if first is None else first
            place = column if field.group == 1 else 0 if field.group is None else shared // field.group
            tiles[name] = self._packing.layout.load(field, array, leading, row, place)
        return self.format.decoded(tiles)

    def runs(self, *position: Any, count: int) -> list[Any]:
        """In a kernel: `stored` for `count` runs, with one load of each field, so that a row's copy is long.

        The position ends in a tile of rows and the number of such a span. No group may straddle the edge of a span.
        """
        (*leading, rows, span), width = position, count * self.run
        parts: list[dict[str, Any]] = [{} for _ in range(count)]
        for (name, field), array in zip(self.format.fields, self._arrays, strict=False):
            size = min(field.group or width, width)
            place = span * (width // size) + tm.arange(width // size)[None, :]
            place = place if size < width else 0 if field.group is None else span // (field.group // width)
            tile = self._packing.layout.load(field, array, leading, rows[:, None], place)
            for number, part in enumerate(parts):
                first = number * self.run // size
                part[name] = tile[:, first : first + max(1, self.run // size)]
        return list(map(self.format.decoded, parts))

    @tm.function
    def covers(self, outputs: Any, inputs: Any) -> None:
        """In a kernel: asserts that `stored` has that many of each, so that loads below them need no bounds tests.

        It has whole runs of inputs, and on the CPU a multiple of 32 outputs.
        """
        for (_, field), array in zip(self.format.fields, self._arrays, strict=False):
            rows, columns = self._packing.layout.room(field, array)
            assert outputs <= rows
            assert (1 if field.group is None else inputs) <= columns * (field.group or 1)

    def _matrix(self, index: Any) -> "Weight":
        if settings.CURRENT.get().inside_kernel:
            raise tm.TraceError("a kernel can only index a quant.Weight that it takes as an argument: pass this one")
        if self.ndim == 2 or isinstance(index, bool) or not hasattr(index, "__index__") or np.ndim(index):
            raise refusal("index", "can only pick a matrix of a stack outside a kernel: index .dequantize() instead")
        if not -self.shape[0] <= (number := operator.index(index)) < self.shape[0]:
            raise refusal("index", f"is {number}, and the stack has {self.shape[0]} matrices")
        packing = _packing(self.format, self._packing.is_for_host, 2, self.run, False)
        return self._make((packing, *self.shape[1:], *(each[number] for each in self._arrays)))

    def __reduce__(self) -> tuple[Any, ...]:
        return packed, (self.format, *self._unpacked(Place.of(self._arrays[0], "weight")))

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise tm.ArgumentError("a quant.Weight is no array: use its .dequantize(), or ops.linear", caller_location())

    __add__ = __mul__ = __rmul__ = __matmul__ = __rmatmul__ = __contains__ = __array__
    T = property(__array__, doc="Refused, as all arithmetic is outside a kernel: use `.dequantize()`.")

    def __repr__(self) -> str:
        return f"<{self.format.name} weight of shape {self.shape}>"

    __eq__, __ne__, __hash__ = object.__eq__, object.__ne__, object.__hash__


def packed(
    format: Format, values: Mapping[str, Host], place: Place, order: Host | None = None, is_for_host: bool = True
) -> Weight:
    """From fields that are known to suit the format. Without `is_for_host`, even the host gets a GPU's layout."""
    *leading, columns = next(values[name].shape for name, field in format.fields if field.group == 1)
    run = math.gcd(_LONGEST_RUN, *(field.group for _, field in format.fields if field.group not in (1, None)))
    run = math.gcd(run, columns) if columns % _SHORTEST_EVEN_RUN == 0 else run
    packing = _packing(format, is_for_host and place.device == HOST, len(leading) + 1, run, order is not None)
    stored = [
        packing.layout.pack(field, padded(values[name], -1, run if field.group == 1 else 1))
        for name, field in format.fields
    ]
    if order is not None:
        places = np.argsort(order, kind="stable")[np.count_nonzero(order < 0) :].astype(np.int32)
        stored, columns = [*stored, places, order], len(places)
    return Weight._make((packing, *leading, columns, *place.copies(stored)))


def _as_stored(values: Host, name: str, type: tm.DType | int) -> Host:
    dtype = ndarrays.dtype_of(values.dtype, name)
    if not isinstance(type, int):
        if dtype is not type:
            raise refusal(name, f"must have the dtype {type.name}, not {dtype.name}")
        return values
    if dtype.kind == "float" or values.min(initial=0) < 0 or values.max(initial=0) >= 1 << type:
        raise refusal(name, f"must hold integers from 0 to {(1 << type) - 1}")
    return values.astype(np.uint8, copy=False)


def one_of(value: Any, name: str, choices: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise refusal(name, f"must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value


@tm.kernel
def _decode(weight: Any, out: Any) -> None:
    for where in tm.parallel((*out.shape[:-2], tm.tiles(out.shape[-2]), tm.tiles(out.shape[-1]))):
        out[where] = weight[where]
