"""The limits on a kernel. They lie well above real use, and make a runaway kernel fail at once."""

from tilemlir.errors import LimitError

TILE_ELEMENTS = 1 << 26
RANK = 8
NESTING = 32
OPERATIONS = 50_000
# Tile IR has these two as well. Tracing may not import it.
REDUCED_TILES = 8
PRINTED_VALUES = 16


def too_many_operations() -> LimitError:
    return LimitError(f"the kernel unrolls to more than {OPERATIONS} operations: loop with tm.serial instead of range")
