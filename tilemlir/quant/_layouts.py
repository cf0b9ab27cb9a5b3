"""Where a field's numbers lie in memory. Every layout works on every target, and each is quick on some."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

import tilemlir as tm
from tilemlir.quant._format import Field
from tilemlir.quant._host import Host, padded

# As many words as a cache line has, and the widest vector.
PANEL = 16
_ALIASING_BYTES = 1 << 14
_ROW_BYTES = 16


class Layout(ABC):
    @abstractmethod
    def pack(self, field: Field, values: Host) -> Host:
        """From `[..., outputs, columns]`, with a byte for each number of a few bits. It may add zeros."""

    @abstractmethod
    def unpack(self, field: Field, stored: Host) -> Host: ...

    @abstractmethod
    def load(self, field: Field, array: Any, leading: Any, row: Any, column: Any) -> Any:
        """In a kernel. The coordinates are scalars, or integer tiles that broadcast together."""

    @abstractmethod
    def room(self, field: Field, array: Any) -> tuple[Any, Any]:
        """In a kernel: the rows and the columns that an array has."""


class Panels(Layout):
    """For CPUs: `[outputs / 16, columns, 16]`, so that each lane has a row of its own, and a panel is one stream.

    Codes are in words. Byte j of a word has the columns j, j + 4, j + 8 and so on, from its low bits up. One shift and
    one mask thus give four neighbouring columns as bytes, which is what a dot instruction takes.
    """

    def pack(self, field: Field, values: Host) -> Host:
        if _is_in_words(field):
            count = 8 // field.bits
            fours = np.ascontiguousarray(padded(values, -1, 4 * count)).view(np.int32)
            values = _joined(fours, count, field.bits)
        size = values.shape[-1] * PANEL * values.itemsize
        # Panels that lie a power of two apart would compete for the same sets of a cache.
        values = padded(values, -1, values.shape[-1] + 1) if size and size % _ALIASING_BYTES == 0 else values
        values = padded(values, -2, 2 * PANEL)
        *leading, rows, columns = values.shape
        return values.reshape(*leading, rows // PANEL, PANEL, columns).swapaxes(-1, -2)

    def unpack(self, field: Field, stored: Host) -> Host:
        *leading, panels, columns, _ = stored.shape
        values = np.ascontiguousarray(stored.swapaxes(-1, -2)).reshape(*leading, panels * PANEL, columns)
        if not _is_in_words(field):
            return values
        fours = _parted(values.view(np.uint32), field.bits, ((1 << field.bits) - 1) * 0x01010101)
        return fours.view(np.uint8 if isinstance(field.type, int) else field.type.numpy)

    def load(self, field: Field, array: Any, leading: Any, row: Any, column: Any) -> Any:
        if not _is_in_words(field):
            return tm.load(array, (*leading, row // PANEL, column, row % PANEL))
        words = tm.load(array, (*leading, row // PANEL, column // (32 // field.bits), row % PANEL))
        shift = column % 4 * 8 + column // 4 % (8 // field.bits) * field.bits
        codes = words >> _narrow(shift)
        if isinstance(field.type, int):
            return codes & ((1 << field.bits) - 1)
        if field.type in (tm.i8, tm.u8):
            return codes.astype(field.type)
        return codes & 255 != 0 if field.type is tm.bool else tm.bitcast(codes.astype(tm.u8), field.type)

    def room(self, field: Field, array: Any) -> tuple[Any, Any]:
        return array.shape[-3] * int(array.shape[-1]), array.shape[-2] * (
            32 // field.bits if _is_in_words(field) else 1
        )


class Rows(Layout):
    """For GPUs: codes are row-major, in rows that a TMA copy can fetch.

    Those of a few bits are in words, with the even columns in the low half and the odd ones in the high half. One shift
    and one mask thus give two neighbours as the halves of a register. What groups share is `[columns, outputs]`, so
    that the rows of a tile have theirs side by side.
    """

    def pack(self, field: Field, values: Host) -> Host:
        if isinstance(field.type, int):
            *leading, columns = (values := padded(values, -1, count := 32 // field.bits)).shape
            halves = values.reshape(*leading, columns // count, count // 2, 2).swapaxes(-1, -2).reshape(values.shape)
            values = np.ascontiguousarray(_joined(halves, 8 // field.bits, field.bits)).view(np.int32)
        values = values if field.group == 1 else values.swapaxes(-1, -2)
        return padded(values, -1, _ROW_BYTES // values.itemsize)

    def unpack(self, field: Field, stored: Host) -> Host:
        values = stored if field.group == 1 else stored.swapaxes(-1, -2)
        if not isinstance(field.type, int):
            return values
        halves = _parted(np.ascontiguousarray(values).view(np.uint8), field.bits, (1 << field.bits) - 1)
        return halves.reshape(*values.shape, 2, 16 // field.bits).swapaxes(-1, -2).reshape(halves.shape)

    def load(self, field: Field, array: Any, leading: Any, row: Any, column: Any) -> Any:
        count = _in_a_word(field)
        place = (row, column // count if count > 1 else column)
        found = tm.load(array, (*leading, *(place if field.group == 1 else place[::-1])))
        if count == 1:
            return found
        pair = found >> _narrow(column % count // 2 * field.bits)
        return (pair >> _narrow(column % 2 * 16)) & ((1 << field.bits) - 1)

    def room(self, field: Field, array: Any) -> tuple[Any, Any]:
        rows, columns = array.shape[-2:] if field.group == 1 else array.shape[-2:][::-1]
        return rows, columns * _in_a_word(field)


PANELS, ROWS = Panels(), Rows()


def _is_in_words(field: Field) -> bool:
    return isinstance(field.type, int) or (field.bits == 8 and field.group == 1)


def _in_a_word(field: Field) -> int:
    return 32 // field.bits if isinstance(field.type, int) else 1


def _narrow(shift: Any) -> Any:
    return shift if isinstance(shift, int) else shift.astype(tm.i32)


def _joined(parts: Host, count: int, bits: int) -> Host:
    """Each `count` neighbours become one, with the first in its low bits."""
    joined = parts[..., ::count].copy()
    for number in range(1, count):
        joined |= parts[..., number::count] << number * bits
    return joined


def _parted(joined: Host, bits: int, mask: int) -> Host:
    parts = np.stack([(joined >> shift) & mask for shift in range(0, 8, bits)], -1)
    return parts.reshape(*joined.shape[:-1], joined.shape[-1] * (8 // bits))
