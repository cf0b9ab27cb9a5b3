"""Repeats a function that checks its arguments, allocates its results and launches kernels, with no Python.

All that such a function does follows from what the launcher's key holds: dtypes, shapes, strides, overlaps, numbers and
settings. So one call is recorded, and each array of its launches is found again within an argument or an allocation.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tilemlir.dtypes import DType
from tilemlir.runtime import allocation, arrays, settings, tensors
from tilemlir.runtime.call import Constant
from tilemlir.runtime.checks import written_tensors
from tilemlir.runtime.cpu.dispatcher import NativeCall, split_arguments
from tilemlir.runtime.cpu.entries import is_read_natively, make_entry
from tilemlir.runtime.cpu.layout import MAX_ALLOCATIONS
from tilemlir.runtime.cpu.native import is_loaded
from tilemlir.runtime.recording import Recording, deferring, recorded
from tilemlir.runtime.target import Links

# Recording takes longer than a call, so it waits for the second with a key.
_SEEN, _UNREPEATABLE = "seen", "unrepeatable"
_IMMUTABLE = (type(None), bool, int, float, str, DType, Constant, np.integer, np.floating, np.bool_)

Shortcut = Callable[[tuple[Any, ...], dict[str, Any]], Callable[..., Any] | None]
"""From a call that recorded a gradient, perhaps a quicker function for all like it, of their values in order."""


class Repeater(NativeCall):
    def __init__(self, function: Callable[..., Any], shortcut: Shortcut | None = None) -> None:
        super().__init__()
        self._function, self._shortcut = function, shortcut

    def _miss(
        self, passed: tuple[Any, ...], keywords: tuple[str, ...] | None, key: bytes | None, float_key: bytes | None
    ) -> Any:
        known = self._entries.get(float_key or b"")
        if callable(known) and tensors.is_unwatched():
            return known(*passed)
        positional, named = split_arguments(passed, keywords)
        if deferring() is not None:
            return allocation.sharing_workspaces(lambda: self._function(*positional, **named))
        if float_key is None or known is not _SEEN or settings.CURRENT.get().is_recorded or not _is_plain(passed):
            result = self._function(*positional, **named)
            if float_key is not None and known is None:
                self._entries.add(float_key, _SEEN)
            if is_loaded():
                self._go_native()
        elif any(tensors.is_tensor(each) and tensors.is_recording_gradient(each) for each in _leaves(passed)):
            result = self._function(*positional, **named)
            self._entries.add(float_key, (self._shortcut and self._shortcut(positional, named)) or _UNREPEATABLE)
        else:
            with recorded() as recording:
                result = self._function(*positional, **named)
            self._entries.add(float_key, _entry(recording, passed, keywords, result) or _UNREPEATABLE)
        return result


def _leaves(values: tuple[Any, ...]) -> Iterator[Any]:
    for value in values:
        yield from _leaves(value) if isinstance(value, tuple) else (value,)


def _is_plain(passed: tuple[Any, ...]) -> bool:
    """Whether the launcher reads every argument, and autograd is the only part of PyTorch that may watch the call."""
    for leaf in _leaves(passed):
        if tensors.is_tensor(leaf) and not all(each.holds() for each in tensors.quiet()):
            return False
        if not isinstance(leaf, _IMMUTABLE) and not is_read_natively(leaf):
            return False
    return True


def _entry(recording: Recording, passed: tuple[Any, ...], keywords: object, result: Any) -> tuple[Any, ...] | None:
    given = list(_leaves(passed))
    leaves = [*given, *recording.arrays]
    if None in recording.launches or not recording.launches or len(recording.arrays) > MAX_ALLOCATIONS:
        return None
    found = {leaf: arrays.read(each, "array") for leaf, each in enumerate(leaves) if not isinstance(each, _IMMUTABLE)}
    spans = {leaf: each.span() for leaf, each in found.items()}
    unused = {leaf for leaf, each in found.items() if 0 not in each.shape}
    launches, guards = [], []
    for launch, state in recording.launches:
        values = {}
        for index, array in launch.call.arrays.items():
            low, high = array.span()
            holders = [leaf for leaf, (start, end) in spans.items() if start <= low < high <= end]
            if not holders and low < high:
                return None
            if holders:
                leaf = max(holders, key=lambda leaf: leaves[leaf] is array.owner)
                values[index] = leaf, array.address - found[leaf].address
                unused.difference_update(holders)
        written = [values[index][0] for index in written_tensors(launch.trace, launch.call) if index in values]
        launches.append(
            (launch, Links(values, [leaf for leaf in written if leaf < len(given) and found[leaf].kind == "torch"]))
        )
        guards += state.renewed()
    places = {id(each): leaf for leaf, each in enumerate(leaves)}
    # An array that no kernel takes may have been read by the function, as a tensor that is an integer is.
    if unused or any(id(each) not in places for each in _leaves((result,))):
        return None
    wanted = tuple(places[id(each)] for each in result) if isinstance(result, tuple) else places[id(result)]
    kept = (
        keywords,
        [type(each) for each in passed],
        [each if isinstance(each, _IMMUTABLE) else type(each) for each in given],
    )
    return make_entry(launches, guards, kept, tuple(map(allocation.allocator_like, recording.arrays)), wanted)
