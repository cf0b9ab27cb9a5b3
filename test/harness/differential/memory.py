"""A program's memory: seeded buffers between pages that fault, and the views of them that are its arguments."""

import ctypes
import mmap
from typing import NamedTuple

import numpy as np

from tilemlir import dtypes

FAR = (-(2**63), -(2**63) + 5, -(2**62), -(2**32), -(2**31), -1, -2, 2**31, 2**32, 2**32 + 1, 2**61, 2**62, 2**63 - 1)
"""Indices that come back inside an array if they are narrowed, scaled or added to without care."""
SMALL = 4
"""The largest magnitude in a buffer of "small" data."""
_LIBC = ctypes.CDLL(None)
_LIBC.mprotect.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)


class Buffer(NamedTuple):
    dtype: str
    count: int
    data: str
    """"small" whole numbers, any "finite" ones, "wild" ones with special values, "indices", or "distinct" indices."""
    seed: int
    place: str = "end"
    """At the "start" or the "end" of its pages, where one element further faults, or at an "odd" address."""
    ulps: int = 0
    """The error allowed in what is stored here."""


class View(NamedTuple):
    buffer: str
    offset: int
    shape: tuple
    strides: tuple


class Allocation:
    def __init__(self, buffer, subnormals=True):
        dtype = dtypes.from_name(buffer.dtype).numpy
        size = buffer.count * dtype.itemsize
        usable = (size // mmap.PAGESIZE + 1) * mmap.PAGESIZE
        pages = np.frombuffer(mmap.mmap(-1, usable + 2 * mmap.PAGESIZE), np.uint8)
        for fence in (0, mmap.PAGESIZE + usable):
            assert _LIBC.mprotect(pages.ctypes.data + fence, mmap.PAGESIZE, 0) == 0
        inside = pages[mmap.PAGESIZE : -mmap.PAGESIZE]
        inside[:] = 0xA5
        start = {"start": 0, "odd": 1, "end": usable - size}[buffer.place]
        self.guards = (inside[:start], inside[start + size :])
        self.elements = inside[start : start + size].view(dtype)
        with np.errstate(all="ignore"):
            self.elements[:] = _contents(buffer, subnormals).astype(dtype)

    def view(self, view):
        size = self.elements.itemsize
        strides = [stride * size for stride in view.strides]
        raw = self.elements.view(np.uint8)
        return np.ndarray(view.shape, self.elements.dtype, raw, view.offset * size, strides)

    def guards_intact(self):
        return all((guard == 0xA5).all() for guard in self.guards)


def _contents(buffer, subnormals):
    rng, count, dtype = np.random.default_rng(buffer.seed), buffer.count, dtypes.from_name(buffer.dtype)
    if dtype.kind == "bool":
        return rng.random(count) < 0.6
    if buffer.data == "small":
        return rng.integers(0 if dtype.kind == "uint" else -SMALL, SMALL + 1, count)
    if buffer.data == "distinct":
        values = rng.permutation(count + 4)[:count] - 2
        far = np.array(FAR) if dtype.itemsize == 8 else np.array([-(2**31), 2**31 - 1, 2**30])
        return _sprinkle(rng, values, far)
    if buffer.data == "indices":
        return _sprinkle(rng, rng.integers(-1, rng.choice([3, 8, 20, 70]), count), np.array(FAR))
    if dtype.kind != "float":
        least, greatest = dtypes.integer_range(dtype)
        values = rng.integers(-(2**63), 2**63, count) >> rng.integers(64 - dtype.bits, 64, count)
        edges = np.array([0, 1, -1, least, dtypes.wrap(greatest, dtypes.i64)])
        return _sprinkle(rng, values, edges) if buffer.data == "wild" else values
    values = rng.standard_normal(count) * 2.0 ** rng.integers(-3, 9, count)
    least, most = (1e-40, 3e38) if subnormals else (0.25, 1e25)  # A quotient by 3e38 is subnormal.
    specials = [0.0, -0.0, np.inf, -np.inf, np.nan, 0.5, -2.5, least, 6e-8, 65520, 2.0**31, -(2.0**63), most, 1e300]
    return _sprinkle(rng, values, np.array(specials)) if buffer.data == "wild" else values


def _sprinkle(rng, values, specials):
    return np.where(rng.random(len(values)) < 0.12, rng.choice(specials, len(values)), values)


def differences(expected, found, ulps):
    """Where two runs of elements differ. All NaNs are equal, and otherwise only `ulps` excuses other bits."""
    bits = f"u{expected.itemsize}"
    differs = expected.view(bits) != found.view(bits)
    if expected.dtype.kind in "iub" or not differs.any():
        return np.flatnonzero(differs)
    with np.errstate(all="ignore"):
        wanted, got = expected.astype(np.float64), found.astype(np.float64)
        differs &= ~(np.isnan(wanted) & np.isnan(got))
        if ulps:
            info = np.finfo(expected.dtype)
            allowed = ulps * float(info.eps) * np.abs(wanted) + float(info.smallest_normal)
            differs &= ~(np.isfinite(wanted) & (np.abs(wanted - got) <= allowed))
    return np.flatnonzero(differs)


def fenced(dtype, count, place="start"):
    """Small whole numbers, with a page that faults right before them, or right after."""
    return Allocation(Buffer(dtype, count, "small", 0, place)).elements
