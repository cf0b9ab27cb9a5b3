"""The plans that the search may try on a GPU."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from math import prod
from typing import Any

from tilemlir.passes.analysis.atoms import is_computed_operand
from tilemlir.passes.analysis.merges import splittable_loop
from tilemlir.passes.analysis.nodes import Count, For, Loop, Range, Reduce, Size, Value
from tilemlir.passes.analysis.typical import Typical
from tilemlir.passes.gpu.schedule.accuracy import math_mode
from tilemlir.passes.gpu.schedule.routes import loop_around
from tilemlir.passes.planner.geometry import widest_tile
from tilemlir.passes.planner.space import Space
from tilemlir.plan import FUSIONS, Plan

# Tiles to start from: along the last root axis, along the other root axes, and along serial axes; lanes; and stages.
_WITH_PRODUCTS = (
    (128, 128, 128, 256, 2),
    (256, 128, 64, 256, 4),
    (192, 128, 64, 256, 4),
    (64, 128, 128, 256, 4),
    (128, 128, 64, 128, 3),
    (64, 64, 64, 128, 3),
    (64, 64, 64, 256, 2),
    (64, 64, 32, 128, 2),
)
# Where B is computed from what is loaded, more rows share that work. Sums of fp8 need registers for one more row block.
_WITH_MORE_ROWS = (128, 256, 64, 256, 3)
# Several products in a trip, as attention and its gradient have, may leave registers only for short steps.
_WITH_MANY_PRODUCTS = (128, 128, 64, 256, 3)
# With few rows, many narrow programs fill the GPU with no split, if they fetch far ahead.
_WITH_FEW_ROWS = (16, 16, 256, 128, 6)
# Those to start from where operands pass through registers, and shared memory is small.
_WITH_PLAIN_PRODUCTS = (
    (256, 128, 32, 256, 1),
    (128, 128, 32, 128, 1),
    (64, 64, 64, 128, 1),
    (64, 64, 32, 128, 1),
    (32, 32, 16, 64, 1),
)
_MOST_SPLITS = 48
_SOFTWARE = {f"math.{name}" for name in ("exp", "exp2", "log", "log2", "tanh", "erf", "sin", "cos", "powf")}
_WITHOUT = ((2048, 1, 16, 256, 1), (256, 8, 64, 128, 1), (64, 64, 256, 256, 1))
# A lane fetches its code from afar the first time, so with math in software a second vector takes longer than a block.
_LONGEST_VECTOR = 8
_WITH_SOFTWARE_MATH = (_LONGEST_VECTOR * 128, 1, 16, 128, 1)
# Programs whose tiles are fixed and have at most this many elements may share a warp.
_LONGEST_SHORT_ROW, _FEWEST_LANES = 256, 4
_MOST_OF_A_SHORT_ROW = 32
"""The elements of one lane."""
_SHORT_ROWS = ((1, 1, 1, 16, 1), (1, 1, 1, 32, 1))


class GpuSpace(Space):
    def starts(self) -> list[list[Plan]]:
        shared = self._unsplit + [split for plan in self._unsplit if (split := self._filling(plan)) != plan]
        alone = [self.pinned._over(self._start_from(4, 1, 4, 1, 1))]
        return (
            [shared] if (self.pinned.local_lanes or 0) > 1 else [alone] if self.pinned.local_lanes else [shared, alone]
        )

    def distant(self) -> list[Plan]:
        """Splits that give each multiprocessor two blocks, which also takes few stages and registers."""
        pairs = [(plan, parts) for plan in self._unsplit if self.products for parts in self._splits(plan)[2:3]]
        return [self.pinned._over(replace(plan, pipeline_splits=parts)) for plan, parts in pairs]

    @cached_property
    def _unsplit(self) -> list[Plan]:
        plain = (_WITH_SOFTWARE_MATH,) if self._is_a_map_in_software else _WITHOUT
        shapes = self._shapes_for_products() if self.products else _SHORT_ROWS if self._has_short_rows else plain
        return [self.pinned._over(self._start_from(*shape)) for shape in shapes]

    @cached_property
    def _is_a_map_in_software(self) -> bool:
        """Whether it is elementwise along one automatic axis, with math that must have a CPU's bits."""
        graph = self.graph
        is_map = len(self.largest) == 1 and not graph.all(Reduce) and not graph.all(For) and not self.products
        return is_map and math_mode(graph) == "portable" and any(each.name in _SOFTWARE for each in graph.nodes)

    def _shapes_for_products(self) -> Sequence[tuple[int, int, int, int, int]]:
        if not self.target.hardware.async_copies:
            return _WITH_PLAIN_PRODUCTS
        is_tall = any(is_computed_operand(each.operands[1]) or each.a.element[:2] == "f8" for each in self.products)
        are_many = max(Counter(each.block for each in self.products).values()) > 1
        is_thin = any(self.largest[size] <= _WITH_FEW_ROWS[1] for sizes in self._parallel_sizes for size in sizes[:-1])
        extras = {_WITH_MORE_ROWS: is_tall, _WITH_MANY_PRODUCTS: are_many, _WITH_FEW_ROWS: is_thin}
        return (*_WITH_PRODUCTS, *(shape for shape, suits in extras.items() if suits))

    def _start_from(self, last: int, others: int, serial: int, lanes: int, stages: int) -> Plan:
        bounds = [serial * 2 // self._term_bytes.get(number, 2) for number in range(len(self.largest))]
        for sizes in self._parallel_sizes:
            for size in sizes:
                bounds[size] = last if size == sizes[-1] else others
        if lanes > 1:
            lanes = self.pinned.block_size or min(lanes, self.target.hardware.block_lanes)
        sizes_wanted = list(map(min, self.largest, bounds))
        if lanes > 1 and sizes_wanted:
            sizes_wanted[-1] = max(sizes_wanted[-1], self.width)
        narrowest = min(
            (each.itemsize for each in self.graph.body.arguments if each.array and each.itemsize > 1), default=4
        )
        is_grid = len(self.graph.roots) == 1 and len(self.graph.roots[0].operands) == 2
        takes_rounds = is_grid and self._programs(sizes_wanted) > 2 * self.target.hardware.threads
        return Plan(
            tile_sizes=tuple(sizes_wanted),
            root_axis_tiles=next(iter(self._root_tiles()), None) if takes_rounds else None,
            local_lanes=lanes,
            unroll=min(8, 16 // narrowest),
            pipeline_stages=stages,
            fusion=frozenset(FUSIONS),
        )

    @cached_property
    def _parallel_sizes(self) -> list[list[int]]:
        """For each root: the automatic domains that tell its programs apart, with a product's columns last."""
        found = []
        for root in self.graph.roots:
            counts = [each.node for each in root.counts if isinstance(each.node, Count)]
            inner = (node for node in self.graph.inside(root) if isinstance(node, Count))
            counts += [each for each in inner if not any(isinstance(user, Loop) for user in each.result.users)]
            sizes = [each.size.node.id for each in counts if isinstance(each.size.node, Size)]
            columns = {_domain(each.lengths[-2]) for each in self.products if each.root is root}
            found.append(sorted(sizes, key=columns.__contains__))
        return found

    @cached_property
    def _term_bytes(self) -> dict[int | None, int]:
        """For each automatic domain that products sum over: the bytes of a term."""
        return {_domain(each.lengths[-1]): min(4, each.a.itemsize) for each in self.products}

    @cached_property
    def _has_short_rows(self) -> bool:
        if self.largest or self.products or not self.target.hardware.splits_packets:
            return False
        return self._widest <= _LONGEST_SHORT_ROW

    @cached_property
    def _widest(self) -> int:
        return max((widest_tile(self.graph, root) for root in self.graph.roots), default=0)

    @cached_property
    def _may_go_unpipelined(self) -> bool:
        """Where no tile can shrink, or no loop has trips to overlap."""
        return not (self.largest or self.graph.precise) or not any(map(loop_around, self.products))

    def leaner(self, start: Plan) -> Plan | None:
        """A fixed order of terms can fix tiles that leave no room for stages."""
        is_last = self.graph.precise and start.pipeline_stages == 2 and not self.pinned.pipeline_stages
        return replace(start, pipeline_stages=1) if is_last else super().leaner(start)

    def _filling(self, plan: Plan) -> Plan:
        """With the fewest parts, more than one, that fill the multiprocessors."""
        wanted = self._splits(plan)[1:2]
        return self.pinned._over(replace(plan, pipeline_splits=wanted[0] if wanted else None))

    def _splits(self, plan: Plan) -> list[int]:
        """One part, and enough to give each multiprocessor a block, or a few."""
        if not self.is_splittable:
            return []
        programs = self._programs(plan.tile_sizes or ())
        wanted = {min(_MOST_SPLITS, int(blocks * self.target.hardware.threads / programs)) for blocks in (1, 2, 4)}
        return sorted({1, *wanted} - {0})

    def _programs(self, sizes: Sequence[int]) -> float:
        self.graph.resize(sizes)
        return prod(max(1.0, Typical(self.graph).of(count)) for count in self.graph.roots[0].operands)

    def _has_few_rows(self, plan: Plan) -> bool:
        """Whether an atom would be mostly padding."""
        self.graph.resize(plan.tile_sizes or ())
        hardware = self.target.hardware
        # Only atoms have their operands copied ahead, which is worth more than the padding costs.
        is_a_choice = bool(hardware.atoms) and not hardware.async_copies
        return is_a_choice and any(each.shape[-2] <= 16 for each in self.products)

    def _root_tiles(self) -> list[tuple[int, ...]]:
        """Programs that run together then share their operands in the cache."""
        rank = max((len(root.operands) for root in self.graph.roots), default=0)
        return [(*[1] * (rank - 2), 8, 1)] if self.products and rank > 1 and self._has_dynamic_counts() else []

    @cached_property
    def is_splittable(self) -> bool:
        return not isinstance(splittable_loop(self.graph), str)

    def resized(self, plan: Plan, domain: int, grow: bool) -> Plan | None:
        """From a size that is no power of two, to the next that is."""
        sizes = list(plan.tile_sizes or ())
        sizes[domain] = 1 << (sizes[domain].bit_length() - 1 if grow else (sizes[domain] - 1).bit_length())
        if grow and self._is_a_map_in_software and sizes[domain] >= _LONGEST_VECTOR * (plan.local_lanes or 1):
            return None
        resized = super().resized(replace(plan, tile_sizes=tuple(sizes)), domain, grow)
        return self._filling(resized) if resized and (plan.pipeline_splits or 1) > 1 else resized

    def choices(self, plan: Plan) -> dict[str, Sequence[Any]]:
        lanes = plan.local_lanes or 1
        fewest = max(_FEWEST_LANES, self._widest / _MOST_OF_A_SHORT_ROW) if self._has_short_rows else self.width
        near = [each for each in (2 * lanes, lanes // 2) if fewest <= each <= self.target.hardware.block_lanes]
        choices: dict[str, Sequence[Any]] = {
            "local_lanes": () if self._is_a_map_in_software else near,
            "unroll": () if self.products else (8, 4, 2, 1),
            "pipeline_stages": (2, 3, 4, 6, *[1] * self._may_go_unpipelined)
            if self.products and self.target.hardware.async_copies
            else (),
            "mma_atoms": (False,) if self._has_few_rows(plan) else (),
            "root_axis_tiles": self._root_tiles(),
            "pipeline_splits": self._splits(plan),
            "cluster_size": (2,) if self.products and self.target.hardware.has_tma else (),
        }
        return {name: values for name, values in choices.items() if getattr(self.pinned, name) is None}


def _domain(length: Value | None) -> int | None:
    """The automatic domain of whose range it is the length."""
    size = length.node.size.node if length and isinstance(length.node, Range) else None
    return size.id if isinstance(size, Size) else None
