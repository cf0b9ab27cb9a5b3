"""The text of a `tm.print`, which is the same on every target."""

from collections.abc import Iterable
from typing import Any

from tilemlir.language.arithmetic import native


def format_line(pieces: Iterable[Any], arrays: Iterable[Any]) -> str:
    """One line, without its newline.

    `pieces` has a string for each piece of text and a dictionary for each value. `arrays` has the values as NumPy
    arrays, cut to their lengths.
    """
    values = iter(arrays)
    return "".join(piece if isinstance(piece, str) else _format(next(values)) for piece in pieces)


def _format(array: Any) -> str:
    array = native(array)
    return f"[{', '.join(map(_format, array))}]" if array.ndim else str(array[()])
