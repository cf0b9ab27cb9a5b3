"""The plans that the search may try on a GPU."""

from collections.abc import Sequence
from typing import Any

from tilemlir.dialects import tile
from tilemlir.passes.planner.space import Space
from tilemlir.plan import FUSIONS, Plan

# Tiles to start from: along the last root axis, along the other root axes, and along serial axes; and their lanes.
_WITH_PRODUCTS = ((128, 128, 64, 128), (256, 128, 64, 256), (128, 128, 128, 256), (64, 64, 64, 128), (64, 64, 32, 128))
_WITHOUT = ((2048, 1, 16, 128), (256, 8, 32, 128), (64, 64, 256, 256))


class GpuSpace(Space):
    def starts(self) -> list[list[Plan]]:
        shapes = _WITH_PRODUCTS if self.products else _WITHOUT
        shared = [self.pinned._over(self._start_from(*shape)) for shape in shapes]
        alone = [self.pinned._over(self._start_from(4, 1, 4, 1))]
        return (
            [shared] if (self.pinned.local_lanes or 0) > 1 else [alone] if self.pinned.local_lanes else [shared, alone]
        )

    def _start_from(self, last: int, others: int, serial: int, lanes: int) -> Plan:
        bounds = [serial] * len(self.largest)
        for root in self.graph.roots:
            counts = [each.node for each in root.operands if each.node and each.node.name == "tile.count"]
            sizes = [size for count in counts if (size := count.operands[1].node) and size.name == "tile.size"]
            for size in sizes:
                bounds[tile.SizeOp(size.operation).id] = last if size is sizes[-1] else others
        if lanes > 1 and self.pinned.block_size:
            lanes = self.pinned.block_size
        sizes_wanted = list(map(min, self.largest, bounds))
        if lanes > 1 and sizes_wanted:
            sizes_wanted[-1] = max(sizes_wanted[-1], self.width)
        narrowest = min(
            (each.itemsize for each in self.graph.body.arguments if each.array and each.itemsize > 1), default=4
        )
        return Plan(
            tile_sizes=tuple(sizes_wanted),
            local_lanes=lanes,
            unroll=min(8, 16 // narrowest),
            pipeline_stages=3 if self.products else 1,
            fusion=frozenset(FUSIONS),
        )

    def choices(self, plan: Plan) -> dict[str, Sequence[Any]]:
        lanes, rank = plan.local_lanes or 1, max((len(root.operands) for root in self.graph.roots), default=0)
        near = [each for each in (2 * lanes, lanes // 2) if self.width <= each <= self.target.hardware.block_lanes]
        may_tile = self.products and rank > 1 and self._has_dynamic_counts()
        choices: dict[str, Sequence[Any]] = {
            "local_lanes": near,
            "unroll": () if self.products else (8, 4, 1),
            "pipeline_stages": (2, 3, 4, 6) if self.products else (),
            "root_axis_tiles": [(*[1] * (rank - 2), 8, 1)] if may_tile else (),
            "cluster_size": (2,) if self.products and self.target.hardware.matrix_lanes > self.width else (),
        }
        return {name: values for name, values in choices.items() if getattr(self.pinned, name) is None}
