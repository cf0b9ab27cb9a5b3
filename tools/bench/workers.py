"""Processes that run tasks, so that a crash or a hang costs only the task that it happened in.

They are forked, which takes no time and no imports. CUDA does not survive a fork, so the parent must not have used it.
On macOS they are spawned, since Metal does not work in any child of a fork.
"""

import contextlib
import multiprocessing
import signal
import sys
import time
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection, wait
from typing import Any, Self, TypeVar

from tilemlir.tools.bench import BenchError
from tilemlir.tools.bench.method import summarise

T = TypeVar("T")
_START_METHOD = "spawn" if sys.platform == "darwin" else "fork"


def _always() -> bool:
    return True


class Worker:
    """One process, which starts with the first task, and again after a task has killed or spoilt it."""

    def __init__(self, set_up: Callable[[], object] = object, is_sound: Callable[[], bool] = _always) -> None:
        """Both run in the process: `set_up` before its first task, and `is_sound` after each."""
        self._set_up, self._is_sound = set_up, is_sound
        self._process: Any = None
        self._limit = self.deadline = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def start(self) -> None:
        if self._process is None:
            context: Any = multiprocessing.get_context(_START_METHOD)
            self.pipe, theirs = context.Pipe()
            process = context.Process(target=self._serve, args=(theirs,), daemon=True)
            process.start()  # Spawning pickles this object, which a process cannot be part of.
            self._process = process
            theirs.close()

    def stop(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self.pipe.close()
            self._process = None

    def run(self, task: Callable[[], T], seconds: float) -> T:
        self.submit(task, seconds)
        value: T = self.result()
        return value

    def submit(self, task: Callable[[], object], seconds: float) -> None:
        self.start()
        self._limit, self.deadline = seconds, time.monotonic() + seconds
        with contextlib.suppress(ConnectionError):  # `result` says what became of it.
            self.pipe.send(task)

    def result(self) -> Any:
        try:
            if not self.pipe.poll(max(0, self.deadline - time.monotonic())):
                raise BenchError(f"it was stopped after {self._limit:g} s")
            value, failure, is_sound = self.pipe.recv()
        except (EOFError, ConnectionError):
            self._process.join(5)
            status = self._process.exitcode
            self.stop()
            raise BenchError(f"its process ended with status {status}") from None
        except BaseException:
            self.stop()
            raise
        if not is_sound:
            self.stop()
        if failure is not None:
            raise BenchError(failure)
        return value

    def _serve(self, pipe: Connection) -> None:
        self.pipe.close()
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        with contextlib.suppress(EOFError, ConnectionError):
            try:
                self._set_up()
            except Exception as error:
                pipe.recv()
                pipe.send((None, _describe(error), False))
                return
            while True:
                task, value, failure = pipe.recv(), None, None
                try:
                    value = task()
                except Exception as error:
                    failure = _describe(error)
                pipe.send((value, failure, self._is_sound()))


def in_parallel(tasks: Sequence[Callable[[], T]], workers: Sequence[Worker], seconds: float) -> list[T | BenchError]:
    """Each task's value or failure, in their order. `seconds` is the limit of one task. The workers are stopped."""
    outcomes: dict[int, T | BenchError] = {}
    waiting, idle = list(enumerate(tasks))[::-1], list(workers)
    busy: dict[Worker, int] = {}
    try:
        while waiting or busy:
            while waiting and idle:
                (index, task), worker = waiting.pop(), idle.pop()
                worker.submit(task, seconds)
                busy[worker] = index
            ready = wait([each.pipe for each in busy], max(0, min(each.deadline for each in busy) - time.monotonic()))
            for worker in [each for each in busy if each.pipe in ready or each.deadline <= time.monotonic()]:
                index = busy.pop(worker)
                try:
                    outcomes[index] = worker.result()
                except BenchError as error:
                    outcomes[index] = error
                idle.append(worker)
    finally:
        for worker in workers:
            worker.stop()
    return [outcomes[index] for index in range(len(tasks))]


def _describe(error: Exception) -> str:
    return str(error) if isinstance(error, BenchError) else summarise(error)
