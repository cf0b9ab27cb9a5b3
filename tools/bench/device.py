"""What tile-bench needs from a device."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from tilemlir.tools.bench.method import Method
from tilemlir.tools.bench.results import Figure, Roofline, Row, Timing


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
    dtype: str
    """The float type of the inputs that have none of their own."""


class Device(Protocol):
    shapes: Mapping[str, Sequence[tuple[int, ...]]]
    """The standard ones, by op or by group."""
    threads: int
    """0 for a GPU."""
    figures: Mapping[str, Callable[[], list[Figure]]]

    def timings(self, group: str) -> Sequence[Timing]:
        """Those that a group gets unless the command line says otherwise."""

    def prepare(self, rows: Sequence[Row]) -> None:
        """Does ahead what is quicker done for all the cases at once."""

    def hardware(self) -> dict[str, Any]:
        """Its "name" heads the table and the chart."""

    def versions(self) -> dict[str, str]:
        """Of the peers' libraries."""

    def roofline(self, threads: int) -> Roofline: ...

    def measure(self, row: Row) -> None:
        """Fills in the work and the times of the case that the row names."""
