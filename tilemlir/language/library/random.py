"""Counter-based random numbers: Threefry-2x32 with 20 rounds (Salmon, Moraes, Dror and Shaw, 2011)."""

from tilemlir import dtypes
from tilemlir.errors import TraceError
from tilemlir.language.conversion import as_tile, convert
from tilemlir.language.values import Range, Tile

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_KEY_PARITY = 0x1BD11BDA


def rand(seed: Tile | int, index: Tile | Range | int) -> Tile:
    """A uniform f32 in [0, 1) for each pair of integers. Equal pairs give equal numbers, on every target."""
    low, high = _halves(index.index if isinstance(index, Range) else index)
    keys = _halves(seed)
    keys.append(keys[0] ^ keys[1] ^ _KEY_PARITY)
    low, high = low + keys[0], high + keys[1]
    for injection in range(1, 6):
        for rotation in _ROTATIONS[(injection - 1) % 2]:
            low = low + high
            high = ((high << rotation) | (high >> (32 - rotation))) ^ low
        low, high = low + keys[injection % 3], high + (keys[(injection + 1) % 3] + injection)
    return (low >> 8).astype(dtypes.i32).astype(dtypes.f32) * 2.0**-24


def _halves(value: Tile | int) -> list[Tile]:
    tile = as_tile(value)
    if tile.storage.kind == "float":
        raise TraceError(f"tm.rand takes an integer seed and integer indices, not {tile.dtype}")
    word = convert(tile, dtypes.u64)
    return [word.astype(dtypes.u32), (word >> 32).astype(dtypes.u32)]
