"""The blocks that share a scale: their sizes as users give them, or as the count of scales implies them."""

from typing import Any

import numpy as np

from tilemlir.runtime.array import refusal

USUAL_BLOCKS = (32, 64, 128, 256)


def block_shape(block: Any, name: str) -> tuple[int, int]:
    is_pair = isinstance(block, tuple | list) and len(block) == 2
    if not is_pair or not all((type(each) is int or isinstance(each, np.integer)) and each > 0 for each in block):
        raise refusal(name, f"must be two positive integers, the rows and the columns of a block, not {block!r}")
    return int(block[0]), int(block[1])


def even_block(extent: int, count: int, name: str, axis: str, remedy: str) -> int:
    """The size of `count` blocks, unless the last may be short: 448 in four is more likely cut at 128."""
    size, rest = divmod(extent, count) if count else (0, extent)
    if rest:
        raise refusal(name, f"has {count} blocks, which do not divide {extent} {axis}: pass `{remedy}`")
    for usual in USUAL_BLOCKS if count > 1 else ():
        if usual != size and -(-extent // usual) == count:
            sizes = f"which may be of {size}, or of {usual} with a short last one"
            raise refusal(name, f"has {count} blocks for {extent} {axis}, {sizes}: pass `{remedy}`")
    return max(1, size)
