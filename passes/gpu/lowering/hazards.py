"""Puts a barrier between two accesses of a program to one place, of which one writes and other lanes do the other."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple

from tilemlir.passes.analysis.nodes import Atomic, Node
from tilemlir.passes.analysis.readers import may_alias
from tilemlir.passes.gpu.schedule.forms import Snapshot

Place = Node | Snapshot
"""An array access, or a snapshot."""


class _Touch(NamedTuple):
    place: Place
    writes: bool
    stays_in_packet: bool = False


class Hazards:
    def __init__(self, emit_barrier: Callable[[], object]) -> None:
        self._emit_barrier = emit_barrier
        self._pending: set[_Touch] = set()
        """What some path has touched since its last barrier."""
        self._heads: list[set[_Touch]] = []
        """For each loop whose body has had no barrier yet, what it has touched."""

    def touch(self, reads: Iterable[Place] = (), writes: Iterable[Place] = ()) -> None:
        """Call before the accesses, which must not conflict with each other."""
        self._touch(_touches(reads, writes))

    def touch_in_packet(self, snapshot: Snapshot) -> None:
        """Each packet keeps to its own part of it, so it conflicts only with snapshots that have the same bytes."""
        self._touch({_Touch(snapshot, True, True)})

    def _touch(self, touches: set[_Touch]) -> None:
        if _conflict(self._pending, touches):
            self.barrier()
        for each in (self._pending, *self._heads):
            each |= touches

    def declare(self, writes: Iterable[Place]) -> None:
        """Of writes that have been made already."""
        self._pending |= _touches((), writes)

    def barrier(self) -> None:
        self._emit_barrier()
        self.forget()

    def forget(self) -> None:
        """All lanes have met in some other way."""
        self._pending, self._heads = set(), []

    def end_program(self) -> None:
        """Programs are independent, so only their snapshots can conflict."""
        self._pending = {each for each in self._pending if isinstance(each.place, Snapshot)}

    @contextmanager
    def trip(self) -> Iterator[None]:
        """Around the body of a loop, which may run any number of times."""
        with self.arms() as arm, arm():
            self._heads = [*self._heads, head := set[_Touch]()]
            yield
            if _conflict(self._pending, head):
                self.barrier()

    @contextmanager
    def arms(self) -> Iterator[Callable[[], AbstractContextManager[None]]]:
        """Around code of which any one arm, or none, may run."""
        before, heads, after = set(self._pending), self._heads, set(self._pending)

        @contextmanager
        def arm() -> Iterator[None]:
            self._pending, self._heads = set(before), heads
            yield
            after.update(self._pending)

        yield arm
        self._pending, self._heads = after, heads


def _touches(reads: Iterable[Place], writes: Iterable[Place]) -> set[_Touch]:
    return {*(_Touch(each, False) for each in reads), *(_Touch(each, True) for each in writes)}


def _conflict(earlier: set[_Touch], later: set[_Touch]) -> bool:
    pairs = ((one, other) for other in later for one in earlier if not (one.stays_in_packet and one == other))
    return any((one.writes or other.writes) and _meet(one.place, other.place) for one, other in pairs)


def _meet(one: Place, other: Place) -> bool:
    if not isinstance(one, Node) or not isinstance(other, Node):
        return isinstance(one, Snapshot) and isinstance(other, Snapshot) and one.overlaps(other)
    if isinstance(one, Atomic) and isinstance(other, Atomic) and one.array is other.array:
        return one.kind != other.kind or bool(one.results or other.results)
    return may_alias(one, other)
