"""Offsets that cut rows into segments. They are data on the device, so they may be anything."""

from collections.abc import Sequence
from typing import Any

import tilemlir as tm
from tilemlir.ops._calling import integers
from tilemlir.runtime import allocation
from tilemlir.runtime.array import refusal


def count_segments(offsets: Any, name: str, wanted: int | None = None, each: str = "") -> int:
    shape = integers(offsets, name).shape
    if wanted is not None and shape != (wanted + 1,):
        raise refusal(name, f"must have the shape ({wanted + 1},), with the start of {each} and the end, not {shape}")
    if len(shape) != 1 or not shape[0]:
        raise refusal(name, f"must have one axis, with the start of each sequence and the end, not the shape {shape}")
    return shape[0] - 1


def typical_length(rows: int, segments: int) -> int:
    """For `tm.expect`. It is a power of four, so that few lengths need code of their own."""
    return 1 << (rows // max(1, segments)).bit_length() // 2 * 2


def clipped(value: Any, low: Any, high: Any) -> Any:
    return tm.clip(value.astype(tm.i64), low, high)


@tm.kernel
def _settle(offsets: Any, settled: Any, outputs: Any) -> None:
    rows, count = outputs[0][0].shape[0], offsets.shape[0]
    for m in tm.parallel(tm.tiles(max(rows, 1), 128)):
        first = clipped(offsets[0], 0, rows)
        last = clipped(offsets[count - 1], first, rows)
        if m.start == 0:
            reached = first
            for s in tm.serial(tm.tiles(count, 256)):
                rising = tm.scan(clipped(offsets[s], reached, last), tm.maximum)
                settled[s], reached = rising, tm.max(rising)
        row = m.start if m.start < first else max(m.start, last)
        while row < min(m.start + m.size, rows):
            for out, fill in outputs:
                out[row, ...] = fill
            row = last if row + 1 == first else row + 1


def settled_offsets(offsets: Any, outputs: Sequence[tuple[Any, float]]) -> Any:
    """The nearest offsets that never fall and stay within the outputs' rows, so that each row has one writer.

    The rows that are in no segment get the value that comes with each output, unless that is None.
    """
    given = tuple(each for each in outputs if each[0] is not None)
    settled = allocation.allocate(given[0][0], (count_segments(offsets, "offsets") + 1,), tm.i64)
    _settle(offsets, settled, given)
    return settled
