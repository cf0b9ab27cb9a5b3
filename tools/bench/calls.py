"""Contenders that are called from Python, as a user calls them."""

import gc
import itertools
import time
from collections.abc import Callable, Sequence
from typing import Any

from tilemlir.tools.bench.method import Contender


def calling(
    function: Callable[..., Any], inputs: Sequence[tuple[Any, ...]], wait: Callable[[], None] = lambda: None
) -> Contender:
    """Calls take the sets of inputs in turn. The first, which may compile, is made here. `wait` is for a GPU."""
    turns = itertools.cycle(inputs)
    function(*next(turns))

    def repeat(count: int) -> tuple[float, Any]:
        gc.disable()
        try:
            wait()
            start = time.perf_counter()
            for arguments in itertools.islice(turns, count - 1):
                function(*arguments)
            result = function(*next(turns))
            wait()
            return time.perf_counter() - start, result
        finally:
            gc.enable()

    return Contender(repeat)


def time_loops(loops: Sequence[Callable[[int], None]], count: int) -> float:
    start = time.perf_counter()
    for loop in loops:
        loop(count)
    return time.perf_counter() - start
