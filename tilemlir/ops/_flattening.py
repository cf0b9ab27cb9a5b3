"""Sees an array's leading axes as one."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any

from tilemlir.ops._calling import copy
from tilemlir.runtime import allocation
from tilemlir.runtime.arrays import describe


def as_matrix(array: Any) -> Any:
    """A view, or None if the strides allow none."""
    kind, _, shape = describe(array := allocation.indexable(array), "array")
    if len(shape) == 2:
        return array
    strides = array.stride() if kind == "torch" else array.strides
    axes = [(extent, stride) for extent, stride in zip(shape[:-1], strides, strict=False) if extent != 1]
    is_even = all(outer == extent * stride for (_, outer), (extent, stride) in pairwise(axes))
    return array.reshape(math.prod(shape[:-1]), shape[-1]) if is_even else None


def read_as_matrix(array: Any) -> Any:
    """A view, or else a copy."""
    if (matrix := as_matrix(array)) is not None:
        return matrix
    copy(array, spare := _like(array))
    return as_matrix(spare)


def write_as_matrix(run: Callable[[Any], None], out: Any) -> None:
    """Calls `run` with a view of `out`, or else with a matrix that is then copied there."""
    if (matrix := as_matrix(out)) is not None:
        run(matrix)
    else:
        run(as_matrix(spare := _like(out)))
        copy(spare, out)


def _like(array: Any) -> Any:
    _, dtype, shape = describe(array, "array")
    return allocation.allocate(array, shape, dtype)
