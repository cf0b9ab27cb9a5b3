"""`tm.Graph`."""

import contextlib
import itertools
from collections.abc import Callable
from typing import Any, NoReturn, Self

from tilemlir.errors import ArgumentError, LaunchError
from tilemlir.runtime import settings, tensors
from tilemlir.runtime.caller import caller_location
from tilemlir.runtime.checks import written_tensors
from tilemlir.runtime.cpu.dispatcher import refuse_inside_kernel
from tilemlir.runtime.recording import RECORDING, recorded
from tilemlir.runtime.target import Recorder, Step


class Graph:
    """Records the launches of a `with` block, and runs none. Each call of it then runs them all.

    Arrays are bound by address and kept alive, and numbers by value. What ops allocate inside belongs to the graph.
    """

    def __init__(self) -> None:
        self._block: contextlib.AbstractContextManager[object] | None = None
        self._is_open = False
        self._steps: list[tuple[Step, Recorder | None]] = []
        self._replays: list[Callable[[], None]] | None = None
        self._modes: set[bool | str] = set()
        self._storages: dict[int, tuple[Any, int]] = {}
        """Those of the tensors, each with its address. A tensor can be given another, and a storage can be resized."""
        self._written_tensors: dict[int, Any] = {}

    def __enter__(self) -> Self:
        refuse_inside_kernel()
        if self._block is not None:
            raise LaunchError("a graph is recorded only once: make another tm.Graph", caller_location())
        self._block, self._is_open = recorded(runs=False, defer=self._add), True
        self._block.__enter__()
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        assert self._block is not None
        self._is_open = False
        self._block.__exit__(None, None, None)
        if kind is not None:
            self._steps, self._storages, self._written_tensors = [], {}, {}
            return
        replays: list[Callable[[], None]] = []
        for recorder, group in itertools.groupby(self._steps, lambda each: each[1]):
            steps = [step for step, _ in group]
            replays += [step.run for step in steps] if recorder is None else [recorder(steps)]
        self._replays = replays

    def __call__(self) -> None:
        """Runs the launches in order, on what the arrays hold now."""
        current = settings.CURRENT.get()
        if self._replays is None:
            state = "is still being recorded" if self._is_open else "has no finished `with` block"
            raise LaunchError(f"this graph {state}, so it cannot be called", caller_location())
        if current.inside_kernel:
            refuse_inside_kernel()
        for mode in self._modes if current.reproducible else ():
            settings.require_mode(mode, "this graph was recorded")
        if self._storages:
            self._check_tensors()
        if current.is_recorded and not (recording := RECORDING.get()).runs:
            if recording.defer is not None:
                for step, _ in self._steps:
                    recording.defer(step, len(self._modes) == 1 and next(iter(self._modes)))
            return
        for tensor in self._written_tensors.values():
            tensors.mark_written(tensor)
        for replay in self._replays:
            replay()

    def __repr__(self) -> str:
        return f"<graph of {len(self._steps)} launches>"

    def __reduce__(self) -> NoReturn:
        raise ArgumentError("a graph holds addresses, so it cannot be pickled or copied", caller_location())

    def _add(self, step: Step, is_reproducible: bool | str) -> None:
        if not self._is_open:
            cause = "this thread or task was started inside the `with` block of a graph, which has ended"
            raise LaunchError(cause, caller_location())
        self._steps.append((step, step.recorder()))
        self._modes.add(is_reproducible)
        arrays = step.call.arrays
        for array in arrays.values():
            if array.kind == "torch":
                storage = array.owner.untyped_storage()
                self._storages.setdefault(id(storage), (storage, storage.data_ptr()))
        for index in written_tensors(step.trace, step.call):
            self._written_tensors[id(arrays[index].owner)] = arrays[index].owner

    def _check_tensors(self) -> None:
        if any(storage.data_ptr() != address for storage, address in self._storages.values()):
            cause = "a tensor of this graph has been resized, so its memory has moved: record the graph again"
            raise ArgumentError(cause, caller_location())
        if tensors.is_intercepted():
            raise ArgumentError("a tracer or a dispatch mode cannot see the work of a graph", caller_location())
