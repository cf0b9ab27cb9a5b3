"""LLVM's bitstream: nested blocks of records, each a code and some unsigned numbers."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence

_END_BLOCK, _ENTER_BLOCK, _DEFINE_ABBREVIATION, _PLAIN_RECORD, _FIRST_ABBREVIATION = range(5)
_VARIABLE_WIDTH, _BLOB = 2, 5
# Of the number that starts each entry: outside all blocks, and in one.
_OUTER_BITS, _INNER_BITS = 2, 3


class Bitstream:
    def __init__(self, magic: bytes = b"") -> None:
        self._bytes = bytearray(magic)
        self._pending, self._pending_bits = 0, 0
        self._entry_bits = _OUTER_BITS

    def finish(self) -> bytes:
        self._align()
        return bytes(self._bytes)

    @contextlib.contextmanager
    def block(self, number: int) -> Iterator[None]:
        self._fixed(_ENTER_BLOCK, self._entry_bits)
        self.variable([number], 8)
        self.variable([_INNER_BITS], 4)
        self._align()
        self._bytes += bytes(4)
        start, outer, self._entry_bits = len(self._bytes), self._entry_bits, _INNER_BITS
        yield
        self._fixed(_END_BLOCK, self._entry_bits)
        self._align()
        self._bytes[start - 4 : start] = ((len(self._bytes) - start) // 4).to_bytes(4, "little")
        self._entry_bits = outer

    def record(self, code: int, numbers: Sequence[int] = ()) -> None:
        self._fixed(_PLAIN_RECORD, self._entry_bits)
        self.variable([code, len(numbers), *numbers], 6)

    def blob_record(self, code: int, numbers: Sequence[int], blob: bytes) -> None:
        """Only an abbreviated record can hold bytes. This defines its block's one abbreviation, and uses it."""
        self._fixed(_DEFINE_ABBREVIATION, self._entry_bits)
        self.variable([len(numbers) + 2], 5)
        self._fixed(1, 1)  # A literal.
        self.variable([code], 8)
        for _ in numbers:
            self._fixed(_VARIABLE_WIDTH << 1, 4)
            self.variable([6], 5)
        self._fixed(_BLOB << 1, 4)
        self._fixed(_FIRST_ABBREVIATION, self._entry_bits)
        self.variable([*numbers, len(blob)], 6)
        self._align()
        self._bytes += blob + bytes(-len(blob) % 4)

    def variable(self, numbers: Iterable[int], bits: int) -> None:
        """Each number in chunks of `bits`, whose top bit says that another follows."""
        more = 1 << bits - 1
        for number in numbers:
            while number >= more:
                self._fixed(number % more | more, bits)
                number >>= bits - 1
            self._fixed(number, bits)

    def _fixed(self, number: int, bits: int) -> None:
        self._pending |= number << self._pending_bits
        self._pending_bits += bits
        if self._pending_bits >= 32:
            self._bytes += (self._pending & 0xFFFFFFFF).to_bytes(4, "little")
            self._pending >>= 32
            self._pending_bits -= 32

    def _align(self) -> None:
        self._fixed(0, -self._pending_bits % 32)
