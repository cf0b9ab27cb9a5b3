"""The plans that the search may try: where it starts, and the values of each field."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from math import ceil
from typing import Any

from tilemlir.passes.analysis.graph import Graph
from tilemlir.passes.analysis.nodes import Count, Mma, Size
from tilemlir.passes.analysis.typical import Typical
from tilemlir.passes.planner.geometry import automatic_domains
from tilemlir.passes.planner.target import TargetInfo
from tilemlir.plan import Plan

_LARGEST_SIZE = 16384
_ANY_SIZE = 256


class Space(ABC):
    def __init__(self, graph: Graph, target: TargetInfo, pinned: Plan) -> None:
        self.graph, self.target, self.pinned = graph, target, pinned
        self.width = target.hardware.packet_width
        self.products = graph.all(Mma)
        self.largest = self._largest_sizes()

    @abstractmethod
    def starts(self) -> list[list[Plan]]:
        """For each lane mapping, the plans that its descent may start from."""

    @abstractmethod
    def choices(self, plan: Plan) -> dict[str, Sequence[Any]]:
        """The values to try for each open field but the sizes, with the fields that matter most first."""

    def distant(self) -> list[Plan]:
        """Plans that are several steps from where a descent ends, of which no one step gains."""
        return []

    def resized(self, plan: Plan, domain: int, grow: bool) -> Plan | None:
        sizes = list(plan.tile_sizes or ())
        sizes[domain] = sizes[domain] * 2 if grow else sizes[domain] // 2
        if self.pinned.tile_sizes is not None or not 1 <= sizes[domain] <= self.largest[domain]:
            return None
        return replace(plan, tile_sizes=tuple(sizes))

    def leaner(self, start: Plan) -> Plan | None:
        """What to try in place of a start that is refused: one stage less."""
        stages = start.pipeline_stages or 1
        return replace(start, pipeline_stages=stages - 1) if stages > 2 and not self.pinned.pipeline_stages else None

    def _has_dynamic_counts(self) -> bool:
        return all(count.constant is None for root in self.graph.roots for count in root.operands)

    def _largest_sizes(self) -> list[int]:
        """For each automatic domain, the power of two that covers its typical extent."""
        count = automatic_domains(self.graph)
        self.graph.resize([_ANY_SIZE] * count)
        typical, largest = Typical(self.graph), [1] * count
        for node in self.graph.all(Size):
            extents = [typical.of(user.operands[0]) for user in node.result.users if isinstance(user, Count)]
            covering = 1 << max(0, ceil(max(extents, default=1)) - 1).bit_length()
            number = node.id
            largest[number] = max(largest[number], min(covering, _LARGEST_SIZE))
        return largest
