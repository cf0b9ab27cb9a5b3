"""Chooses the shape of a loop: the axis that lanes run along, what is transposed, and how far it is unrolled."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import ceil, prod

from tilemlir.passes.analysis.expression import Access, Expression, identity
from tilemlir.passes.analysis.graph import static_length
from tilemlir.passes.analysis.hardware import Hardware
from tilemlir.passes.analysis.nodes import Gather, Load, Node, Value
from tilemlir.passes.analysis.sizes import natural_axis
from tilemlir.passes.analysis.typical import Typical
from tilemlir.passes.cpu.schedule.bounds import index_tile, tests_by_rows
from tilemlir.passes.cpu.schedule.forms import Snapshot, Sweep
from tilemlir.passes.cpu.schedule.lanes import Lanes
from tilemlir.passes.cpu.schedule.patterns import is_computed, quotient_of, remainder_of, repeats_neighbours

# The most instructions that unrolling may grow a loop's body to, and that a sweep with no loops may have.
_UNROLLED_INSTRUCTIONS = 96
_WRITTEN_OUT_INSTRUCTIONS = 512
_TRANSPOSED_INSTRUCTIONS = 48
_WRITTEN_OUT_PACKETS = 4
WRITTEN_OUT_ELEMENTS = 64


@dataclass(frozen=True)
class Context:
    """What the choices for one sink depend on."""

    hardware: Hardware
    lanes: Lanes
    typical: Typical
    snapshots: Mapping[Value, Snapshot]
    unroll: int

    @property
    def width(self) -> int:
        return self.lanes.along_tile

    def snapshot(self, element: str, shape: tuple[int, ...], lane_axis: int | None) -> Snapshot:
        if self.lanes.own_programs or lane_axis is None:
            return Snapshot.lay_out(element, shape, lane_axis, self.width, self.lanes.programs)
        return Snapshot.lay_out(element, shape, lane_axis, self.width)

    def unit_axes(self, source: Value) -> Sequence[int]:
        if source.array:
            return [axis for axis, stride in enumerate(source.array.strides) if stride == 1]
        snapshot = self.snapshots.get(source)
        axis = snapshot.lane_axis if snapshot else natural_axis(source.shape)
        return () if axis is None else (axis,)

    def step(self, access: Access, axis: int) -> int | None:
        """A load that takes each of some neighbours several times counts as contiguous, and so does one of panels."""
        unit_axes = self.unit_axes(access.source)
        step = access.step(axis, unit_axes)
        if step is None and isinstance(access.node, Load) and self.width > 1:
            first, *others = (number for number, slope in enumerate(access.slopes) if slope[axis] != 0)
            if (
                not others
                and first in unit_axes
                and (tile := index_tile(access.node, first))
                and repeats_neighbours(tile)
            ):
                return 1
            if self.panel_of(access, axis):
                return 1
        return step

    def panel_of(self, access: Access, axis: int) -> int:
        """For a load such as `x[n // 16, k, n % 16]` in which each packet along n keeps to one panel: 16. Else 0."""
        panel, graph = 0, self.typical.graph
        for number, slope in enumerate(access.slopes):
            if slope[axis] != 0:
                tile = index_tile(access.node, number) if access.node else None
                is_unit = number in self.unit_axes(access.source)
                division = tile and (remainder_of if is_unit else quotient_of)(tile)
                if not division or not division.is_whole_in(graph, self.width):
                    return 0
                panel = division.divisor if is_unit else panel
        return panel

    def is_contiguous(self, expression: Expression, axis: int) -> bool:
        return all(self.step(access, axis) is not None for access in expression.reads)

    def typical_lengths(self, shape: Sequence[int], lengths: Sequence[Value | None]) -> list[float]:
        return [self.typical.length(size, length) for size, length in zip(shape, lengths, strict=True)]

    def typical_bytes(self, access: Node) -> float:
        """The size of the array that an access reaches into. An extent with no hint ends where the access does."""
        array, subscript = access.operands[0], access.subscript
        assert array.array and subscript
        lengths, total = self.typical_lengths(access.shape, access.lengths), float(array.itemsize)
        for axis, (start, walked) in enumerate(zip(subscript.indices, subscript.axes, strict=True)):
            middle = self.typical.of(start) if isinstance(start, Value) and not start.shape else 0
            reach = 2 * middle + (lengths[walked] if walked >= 0 else max(lengths) if index_tile(access, axis) else 1)
            total *= array.array.extents[axis] or (array.typical[axis] if array.typical else 0) or reach
        return total

    def is_distant(self, access: Node) -> bool:
        """Whether its array is too large to be waiting in the nearest caches."""
        return self.typical_bytes(access) > self.hardware.l2_bytes


def packet_cost(context: Context, expression: Expression, axis: int) -> float:
    """Roughly the instructions for one packet along `axis`. A strided access costs one a lane, and a write two."""
    reads = sum(context.step(access, axis) is None for access in expression.reads)
    writes = sum(context.step(access, axis) is None for access in expression.writes)
    return 1 + expression.instructions + (reads + 2 * writes) * context.width


def packets(typical: Sequence[float], axis: int, width: int) -> float:
    return prod(max(1, ceil(length / width) if each == axis else length) for each, length in enumerate(typical))


def reads_of(expression: Expression, tiles: Collection[Value]) -> list[Access]:
    """Those that are some tiles, or that those are computed from."""
    parts = Expression(expression.rank, is_computed)
    for node, slopes in expression.operations:
        if node.result in tiles:
            parts.read(node.result, slopes)
    return [
        each for each in expression.reads if (each.node.result if each.node else each.source) in tiles
    ] + parts.reads


def plan_sweep(
    context: Context,
    shape: tuple[int, ...],
    lengths: tuple[Value | None, ...],
    expression: Expression,
    sinks: Sequence[Node | Value],
    axes: Iterable[int] | None = None,
) -> Sweep:
    """A sweep along the cheapest of `axes`: by default, of all."""
    sweep = Sweep(shape, lengths, expression, width=context.width, sinks=sinks)
    if not shape:
        return sweep
    typical = context.typical_lengths(shape, lengths)
    candidates = sorted(range(len(shape)) if axes is None else axes, reverse=True)
    if context.width == 1:
        sweep.lane_axis = next((axis for axis in candidates if shape[axis] > 1), candidates[0])
    else:
        options = [(axis, *_transposition(context, shape, typical, expression, axis)) for axis in candidates]

        def cost(option: tuple[int, int | None, frozenset[Value]]) -> float:
            strided = sum(context.step(each, option[0]) is None for each in reads_of(expression, option[2]))
            saved = strided * context.width - len(option[2]) * context.width.bit_length()
            return packets(typical, option[0], context.width) * (packet_cost(context, expression, option[0]) - saved)

        sweep.lane_axis, sweep.block_axis, sweep.transposed = min(options, key=cost)
    size_up(context, sweep, expression.instructions)
    if context.width > 1 and not sweep.written_out and not sweep.transposed:
        sweep.tests_rows = tests_by_rows(expression, sinks, sweep.lane_axis, typical[sweep.lane_axis] / context.width)
    return sweep


def size_up(context: Context, sweep: Sweep, body: int) -> None:
    """Set how far a sweep is unrolled, given the instructions for one packet."""
    known = list(map(static_length, sweep.shape, sweep.lengths))
    if None not in known:
        # An empty axis counts too, since a reduction along it still has its outputs.
        count = prod(
            ceil((n or 1) / sweep.width) if axis == sweep.lane_axis else n or 1 for axis, n in enumerate(known)
        )
        most = WRITTEN_OUT_ELEMENTS if context.lanes.own_programs else _WRITTEN_OUT_PACKETS
        sweep.written_out = count <= most and count * body <= _WRITTEN_OUT_INSTRUCTIONS
    if sweep.lane_axis is not None and sweep.block_axis is None:
        accesses = (*sweep.expression.reads, *sweep.expression.writes)
        if not context.hardware.cheap_masks:
            body += 2 * sweep.width * sum(context.step(each, sweep.lane_axis) is None for each in accesses if each.node)
        fits = min(
            context.unroll, _UNROLLED_INSTRUCTIONS // max(1, body), ceil(sweep.shape[sweep.lane_axis] / sweep.width)
        )
        # A shuffle along a short axis needs all of that axis in one step.
        whole = (
            ceil(16 / sweep.width) if any(isinstance(node, Gather) for node, _ in sweep.expression.operations) else 1
        )
        sweep.unroll = max(1 << (max(1, fits).bit_length() - 1), min(whole, _WRITTEN_OUT_PACKETS))


def _transposition(
    context: Context, shape: Sequence[int], typical: Sequence[float], expression: Expression, axis: int
) -> tuple[int | None, frozenset[Value]]:
    """The axis along which most of the reads that are strided along `axis` are contiguous, and those reads."""
    width = context.width
    if width > 16 or min(shape[axis], 2 * typical[axis]) < width:
        return None, frozenset()
    other = 2 * len(shape) - 3 - axis  # Of the last two axes.
    has_squares = 0 <= other < len(shape) and min(shape[other], 2 * typical[other]) >= width
    if has_squares and (decoded := _decoded_across(context, shape, expression, axis, other)):
        return other, frozenset([decoded])
    if expression.instructions > _TRANSPOSED_INSTRUCTIONS:
        return None, frozenset()
    tiles = [access.node.result if access.node else access.source for access in expression.reads]
    by_axis: dict[int, set[Value]] = {}
    for access, tile in zip(expression.reads, tiles, strict=True):
        if access.exact and context.step(access, axis) is None and tiles.count(tile) == 1:
            for other, size in enumerate(shape):
                if min(size, 2 * typical[other]) >= width and context.step(access, other) == 1:
                    by_axis.setdefault(other, set()).add(tile)
    best = max(by_axis, key=lambda other: len(by_axis[other]), default=None)
    return best, frozenset(() if best is None else by_axis[best])


def _decoded_across(
    context: Context, shape: Sequence[int], expression: Expression, axis: int, other: int
) -> Value | None:
    """The outermost tile that is computed from panels whose lanes run along `other`. It is transposed whole."""
    if not any(each.node and context.panel_of(each, other) for each in expression.reads):
        return None
    nodes = [node for node, _ in expression.operations]
    for node, slopes in expression.operations:
        tile = node.result
        if not is_computed(tile) or tile.shape != tuple(shape) or tile.itemsize != 4 or nodes.count(node) > 1:
            continue
        part = Expression(expression.rank, is_computed)
        part.read(tile, slopes)
        if (
            slopes == identity(expression.rank)
            and context.is_contiguous(part, other)
            and not context.is_contiguous(part, axis)
        ):
            return tile
    return None
