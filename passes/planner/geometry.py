"""Applies a plan's choices to a graph, or says why they are illegal. The solver and the rewrites both come here."""

from collections.abc import Sequence
from math import ceil
from typing import NamedTuple

from tilemlir.passes.analysis.graph import Graph, static_length
from tilemlir.passes.analysis.hardware import Hardware
from tilemlir.passes.analysis.merges import splittable_loop
from tilemlir.passes.analysis.nodes import Mma, Node, Size
from tilemlir.plan import Plan

MOST_TILE_ELEMENTS = 1 << 26
# The most multiply-adds that one block may write out.
UNROLL_BUDGET = 256
_MOST = {"unroll": 16, "reduction_partitions": 16, "pipeline_stages": 8, "pipeline_splits": 48}


class Digit(NamedTuple):
    """One place of a program's number. It counts blocks of `factor` if `outer`, and positions in a block if not."""

    axis: int
    factor: int = 1
    outer: bool = True


def automatic_domains(graph: Graph) -> int:
    return 1 + max((node.id for node in graph.all(Size)), default=-1)


def check_sizes(graph: Graph, sizes: Sequence[int]) -> str | None:
    """Resizes the graph, if the sizes suit it."""
    wanted = automatic_domains(graph)
    if len(sizes) != wanted:
        return f"tile_sizes has {len(sizes)} entries, and the kernel has {wanted} domains with no size"
    graph.resize(sizes)
    for value, _ in graph.open:
        if value.size > MOST_TILE_ELEMENTS:
            return f"a tile of shape {value.shape} has more than {MOST_TILE_ELEMENTS} elements"
    return None


def check_counts(plan: Plan, hardware: Hardware) -> str | None:
    width, block = hardware.packet_width, plan.block_size
    for name, most in _MOST.items():
        if (getattr(plan, name) or 1) > most:
            return f"{name} is at most {most}, not {getattr(plan, name)}"
    if (plan.block_size or width) % width:
        return f"block_size must be a multiple of the packet width {width}, not {plan.block_size}"
    if (plan.cluster_size or 1) > (most := 2 if hardware.has_tma else 1):
        return f"cluster_size is at most {most} on this target, not {plan.cluster_size}"
    if block and hardware.block_lanes:
        if block > hardware.block_lanes or block.bit_count() > 1:
            return f"block_size is a power of two up to {hardware.block_lanes} on this target, not {block}"
        if plan.local_lanes and width < plan.local_lanes != block:
            return (
                f"a program of several packets is a block, and local_lanes={plan.local_lanes} is not block_size={block}"
            )
    return None


def check_splits(graph: Graph, splits: int) -> str | None:
    if splits > _MOST["pipeline_splits"]:
        return f"pipeline_splits is at most {_MOST['pipeline_splits']}, not {splits}"
    found = splittable_loop(graph) if splits > 1 else None
    return f"pipeline_splits={splits} is not possible, since {found}" if isinstance(found, str) else None


def check_traversal(graph: Graph, plan: Plan) -> str | None:
    given = {"root_axis_order": plan.root_axis_order, "root_axis_tiles": plan.root_axis_tiles}
    ranks = sorted({len(root.operands) for root in graph.roots})
    for name, values in given.items():
        if values is not None and len(values) not in ranks:
            found = f"its root has {' or '.join(map(str, ranks))} axes" if ranks else "it has no root nest"
            return f"{name} has {len(values)} entries, and {found}"
    if len({len(values) for values in given.values() if values is not None}) > 1:
        return "root_axis_order and root_axis_tiles differ in length"
    factors = plan.root_axis_tiles or ()
    for root in graph.roots:
        for axis, (count, factor) in enumerate(zip(root.operands, factors, strict=False)):
            if len(factors) == len(root.operands) and count.constant is not None and max(0, count.constant) % factor:
                return (
                    f"root_axis_tiles[{axis}] is {factor}, which does not divide that axis's {count.constant} programs"
                )
    return None


def traversal(root: Node, plan: Plan) -> list[Digit]:
    """The digits of a program's number, slowest first. Unit digits are dropped, and neighbours of one axis merged."""
    rank = len(root.operands)
    order, factors = plan.root_axis_order or tuple(range(rank)), plan.root_axis_tiles or (1,) * rank
    if len(order) != rank or len(factors) != rank:
        return [Digit(axis) for axis in range(rank)]
    whole = [axis for axis in order if factors[axis] > 1 and root.operands[axis].constant == factors[axis]]
    digits = [Digit(axis, factors[axis]) for axis in order if axis not in whole]
    for axis in order:
        if axis in whole:
            digits.append(Digit(axis))
        elif factors[axis] > 1 and digits[-1].axis == axis:
            digits[-1] = Digit(axis)
        elif factors[axis] > 1:
            digits.append(Digit(axis, factors[axis], outer=False))
    return digits


def map_lanes(graph: Graph, lanes: int | None, hardware: Hardware) -> str | None:
    width, most = hardware.packet_width, hardware.block_lanes
    fewest = 2 if hardware.splits_packets else width
    if most and lanes and lanes > 1 and not (fewest <= lanes <= most and lanes.bit_count() == 1):
        return f"local_lanes is 1 or a power of two from {fewest} to {most} on this target, not {lanes}"
    if not hardware.block_lanes and lanes not in (None, 1, width):
        return f"local_lanes is 1 or the packet width {width} on this target, not {lanes}"
    width = min(width, lanes or width)
    widest = {root: widest_tile(graph, root) for root in graph.roots}
    # However small its tiles are, a product in the matrix units' order takes a whole packet.
    for node in graph.all(Mma) if hardware.atoms else ():
        if node.root and node.order in ("native", "hopper"):
            widest[node.root] = max(widest[node.root], width)
    if lanes is not None and lanes > 1 and widest and max(widest.values()) < width:
        return (
            f"local_lanes={lanes} needs a tile of at least {width} elements, and the widest has {max(widest.values())}"
        )
    for root, elements in widest.items():
        root.local_lanes = 1 if lanes == 1 or elements < width else lanes or width
    return None


def cap_products(graph: Graph, cap: int) -> None:
    for node in graph.all(Mma):
        terms = static_length(node.operands[0].shape[-1], node.lengths[-1])
        node.unrolled = terms is not None and terms <= min(cap or UNROLL_BUDGET, UNROLL_BUDGET)


def block_products(graph: Graph, block: int | tuple[int, int], width: int) -> None:
    for node in graph.all(Mma):
        root = next((each for each in node.ancestors() if each in graph.roots), None)
        along = 1 if root and root.local_lanes == 1 else width
        node.output_block = (1, block * along) if isinstance(block, int) else block
        rows, packets = admitted_block(node, along)
        node.output_block = (rows, min(node.output_block[1], packets * along))


def admitted_block(node: Mma, width: int) -> tuple[int, int]:
    """The rows and packets of the block, clipped to the tile. One that breaks the unroll budget falls back to 1."""
    *_, m, n = node.shape
    rows, columns = node.output_block
    rows, packets = max(1, min(rows, m)), max(1, ceil(min(columns, n) / width))
    terms = node.operands[0].shape[-1] if node.unrolled else 1
    return (rows, packets) if rows * packets * max(1, terms) <= UNROLL_BUDGET else (1, 1)


def widest_tile(graph: Graph, root: Node) -> int:
    tiles = (each for node in graph.inside(root) for each in (*node.operands, *node.results) if not each.array)
    return max((each.size for each in tiles), default=1)
