"""What tile-bench needs from a device."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from tilemlir.tools.bench.method import Method
from tilemlir.tools.bench.results import Figure, Roofline, Row


@dataclass(frozen=True)
class Choices:
    """What the command line asks of every case."""

    target: str
    method: Method
    arrays: str
    """The kind that our side is called on: "torch" or "numpy"."""
    inductor: bool
    unfused: bool
    tuned: bool


class Device(Protocol):
    shapes: Mapping[str, Sequence[tuple[int, ...]]]
    """The standard ones, by op or by group."""
    native_groups: Sequence[str]
    """Those whose native entries are timed unless the command line says otherwise."""
    threads: int
    figures: Mapping[str, Callable[[], list[Figure]]]

    def hardware(self) -> dict[str, Any]:
        """Its "name" heads the table and the chart."""

    def versions(self) -> dict[str, str]:
        """Of the peers' libraries."""

    def roofline(self, threads: int) -> Roofline: ...

    def measure(self, row: Row) -> None:
        """Fills in the work and the times of the case that the row names."""
