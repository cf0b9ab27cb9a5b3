"""Turns the record of an `xir.print` into a line on `sys.stdout`."""

import ctypes
import json
import math
import sys

import numpy as np

from tilemlir import dtypes


def print_record(text: bytes | str, record: int | None) -> None:
    from tilemlir.language.printing import format_line

    pieces = json.loads(text)
    position = record or 0
    arrays = []
    for piece in pieces:
        if isinstance(piece, dict):
            dtype, shape = dtypes.from_name(piece["dtype"]), piece["shape"]
            lengths = (ctypes.c_int64 * len(shape)).from_address(position)
            position += ctypes.sizeof(lengths)
            elements = ctypes.string_at(position, math.prod(shape) * dtype.itemsize)
            position += -(-len(elements) // 8) * 8
            array = np.frombuffer(elements, dtype.numpy).reshape(shape)
            arrays.append(np.asarray(array[tuple(slice(max(length, 0)) for length in lengths)]))
    if sys.stdout is not None:
        # One write, so that lines from several threads do not mix.
        sys.stdout.write(format_line(pieces, arrays) + "\n")


CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_void_p)(print_record)
"""The CPU's `Runtime.print`."""
