"""Chooses the loads that are copied into stage buffers ahead of their readers, by TMA or cp.async.

A pipelined load is a tile whose snapshot has stages. A product reads it in place, and anything else as it would read
any snapshot, so casts, scales and unpacking run between the buffer and the atom.
"""

from collections.abc import Sequence
from dataclasses import replace
from enum import IntEnum, auto
from math import ceil, gcd, prod
from typing import NamedTuple

from tilemlir.dialects.xir.verify_hopper import MAX_BOX
from tilemlir.passes.analysis.atoms import transposed_source
from tilemlir.passes.analysis.graph import static_length
from tilemlir.passes.analysis.nodes import Load, Mma, Node, Reindex
from tilemlir.passes.analysis.sizes import round_up
from tilemlir.passes.gpu.schedule.accesses import Reading
from tilemlir.passes.gpu.schedule.context import Context
from tilemlir.passes.gpu.schedule.forms import (
    SWIZZLE_ROWS,
    PipelinedLoad,
    Route,
    Snapshot,
    StageBuffers,
    Sweep,
)
from tilemlir.passes.gpu.schedule.layout import blocked
from tilemlir.passes.gpu.schedule.routes import find_route, loop_around

_OUTER_STAGES = 2
# Narrower rows would be mostly padding in a panel.
_NARROWEST_BYTES = 64
# Smaller loads, such as scales, mostly come from the first-level cache.
_FEWEST_ELEMENTS = 512
_THREADS_A_GATHERED_ROW = 8
_SMALL_SHARE = 4


class Reach(IntEnum):
    """Which loads are pipelined. Each is a fallback for the one before, where shared memory is short."""

    ALL = auto()
    """All that share a loop with a product."""
    OPERANDS = auto()
    """Those that an operand is made from."""
    IN_PLACE = auto()
    """Those of 16 bits that atoms read as they stand."""


class _Use(NamedTuple):
    product: Mma
    number: int
    is_transposed: bool


def plan_pipelined_loads(context: Context, stages: int, reach: Reach, routes: dict[Node, Route | str]) -> None:
    """Changes the graph's marks: a pipelined load is not inline, and its indices are. `routes` is a cache."""
    graph, uses = context.graph, dict[Node, list[_Use]]()
    for product in context.units:
        for number, (source, is_transposed) in enumerate(map(transposed_source, product.operands[:2])):
            if isinstance(source.node, Load) and source.node.root is context.root:
                uses.setdefault(source.node, []).append(_Use(product, number, is_transposed))
    loops, behind = {loop_around(product) for product in context.units} - {None}, _behind_operands(context)
    found: list[tuple[Load, Route]] = []
    for load in (each for each in reversed(graph.all(Load)) if each.shape and each.root is context.root):
        is_beside = loop_around(load) in loops and (reach is Reach.ALL or (reach is Reach.OPERANDS and load in behind))
        is_index = any(load.result in (route.for_producer or route.for_trip or ()) for _, route in found)
        if is_index:
            continue
        if not (load in uses or is_beside):
            _decline(context, load, "shared memory is short", load in behind and loop_around(load) in loops)
            continue
        route = routes.get(load) or routes.setdefault(load, find_route(graph, load))
        if isinstance(route, str):
            _decline(context, load, route, load in behind and loop_around(load) in loops)
        elif load in behind or load.shape[route.minor] * load.result.itemsize >= _NARROWEST_BYTES:
            found.append((load, route))
    is_threads_own = False
    for load, route in sorted(found, key=lambda entry: (loop_around(entry[0]) not in loops, entry[0].position)):
        is_inner, own = (
            loop_around(load) in loops,
            [use for use in uses.get(load, ()) if _is_in_place(context, use, load, route)],
        )
        snapshot, filled = _snapshot(context, load, route, own)
        rows = _box_rows(context, route, snapshot, filled)
        # One block a multiprocessor, which a producer brings with it, would not hide the waits of cp.async.
        if not is_inner and (not own or not rows or (is_threads_own and not context.has_producer)):
            continue
        if not rows and route.for_trip is None:
            _decline(context, load, "its place depends on an earlier trip", load in behind)
            continue
        if reach is Reach.IN_PLACE and not (own and load.result.itemsize == 2):
            _decline(context, load, "shared memory is short", is_inner)
            continue
        is_outer = not is_inner and any(each and load.block.owner and load.block.owner.holds(each) for each in loops)
        snapshot.stages = _OUTER_STAGES if is_outer else stages
        is_threads_own |= not rows
        _pipeline(context, PipelinedLoad(load, snapshot, _sweep(context, route, filled), route, rows, is_outer), own)


def group_stage_buffers(context: Context) -> None:
    """Once the readers are known. TMA loads whose readers interleave share their mbarriers, and so do small ones."""
    spans = []
    for pipelined in (each for each in context.pipelined.values() if each.is_tma):
        readers = [
            each.within(pipelined.node.block) for each in context.readers.get(pipelined.snapshot, [pipelined.node])
        ]
        spans.append((readers[0], readers[-1], pipelined))
    for first, last, pipelined in sorted(spans, key=lambda span: span[0].position):
        groups = (each for each in context.stage_buffers if each.block is first.block)
        if group := next((each for each in groups if _belongs(pipelined, first, each)), None):
            group.loads.append(pipelined)
            if not _is_ready(pipelined, group):
                group.filled_at = max(group.filled_at, pipelined.node, key=lambda node: node.position)
            group.last = max(group.last, last, key=lambda node: node.position)
        else:
            mbarriers = context.allocate(Snapshot.for_mbarriers(2 * pipelined.snapshot.stages))
            context.stage_buffers.append(StageBuffers([pipelined], mbarriers, first, last, first))
    for group in context.stage_buffers:
        group.set_stages(min(each.snapshot.stages for each in group.loads))


def _belongs(pipelined: PipelinedLoad, first: Node, group: StageBuffers) -> bool:
    """A wait and a release of its own are not worth the time by which a small load's stage would be free sooner."""
    sizes = sorted([pipelined.snapshot.size_in_bytes, sum(each.snapshot.size_in_bytes for each in group.loads)])
    between = [each for each in first.block.nodes if group.first.position <= each.position <= first.position]
    is_straight = not pipelined.is_outer and not any(each.blocks for each in between)
    load = pipelined.node
    is_whole = all(
        static_length(load.shape[axis], load.lengths[axis]) == pipelined.sweep.shape[axis]
        for axis in pipelined.term_axes
    )
    may_join = _is_ready(pipelined, group) or (is_straight and is_whole)
    return may_join and (first.position <= group.last.position or (is_straight and _SMALL_SHARE * sizes[0] <= sizes[1]))


def _is_ready(pipelined: PipelinedLoad, group: StageBuffers) -> bool:
    """Whether the load's place and lengths are known by the time that the group is first read."""
    scalars = (each.node for each in pipelined.route.for_producer or () if not each.shape)
    return all(node is None or node.position < group.first.position for node in scalars)


def _decline(context: Context, load: Load, cause: str, matters: bool) -> None:
    if matters and load.result.size >= _FEWEST_ELEMENTS:
        context.homes.notes.missed(load, f"the load does not overlap with the product, since {cause}", 2)


def _behind_operands(context: Context) -> set[Node]:
    found: set[Node] = set()
    stack = [each for product in context.units for each in product.operands[:2]]
    while stack:
        node = stack.pop().node
        if node and node.is_positionwise and node not in found:
            found.add(node)
            stack += [] if isinstance(node, Load) else [each for each in node.operands if each.shape]
    return found


def _k_axis(use: _Use) -> int:
    """Of the loaded tile."""
    return (1 - use.number) ^ use.is_transposed


def _is_in_place(context: Context, use: _Use, load: Load, route: Route) -> bool:
    """Whether the product can read the operand from the stage buffer."""
    atom, axis, product = context.units[use.product].atom, _k_axis(use), use.product
    ours, theirs = load.lengths[axis], product.lengths[-1]
    known = [static_length(load.shape[axis], each) for each in (ours, theirs)]
    if max(route.repeats) > 1 or not (ours is theirs or (known[0] is not None and known[0] == known[1])):
        return False
    if atom:
        return context.units[product].may_transpose(use.number) or route.minor == axis
    is_alone = not any(unit.atom for unit in context.units.values())
    return is_alone and route.minor == 1 and not use.is_transposed and load.result.element == product.result.element


def _snapshot(context: Context, load: Load, route: Route, uses: Sequence[_Use]) -> tuple[Snapshot, list[int]]:
    """Also returns the shape that the copies fill, which has zeros up to a whole step of each product's terms."""
    filled = [ceil(size / repeat) for size, repeat in zip(load.shape, route.repeats, strict=True)]
    held = list(filled)
    for use in uses:
        unit, axis = context.units[use.product], _k_axis(use)
        if unit.atom is None:
            return replace(Snapshot.plain(load.result.element, filled, route.minor), must_be_shared=True), filled
        filled[axis] = max(filled[axis], round_up(load.shape[axis], unit.atom.terms))
        held[1 - axis] = max(held[1 - axis], unit.reach(use.number))
    held = list(map(max, held, filled))
    return replace(Snapshot.swizzled(load.result.element, held, route.minor), repeats=route.repeats), filled


def _box_rows(context: Context, route: Route, snapshot: Snapshot, filled: Sequence[int]) -> int:
    """Those of one TMA copy, or 0. Each box but the first starts where the swizzle does."""
    has_atoms = any(unit.atom for unit in context.units.values())
    if not (context.may_specialise and has_atoms and snapshot.panel_stride) or route.for_producer is None:
        return 0
    rows, most = prod(filled) // filled[route.minor], min(route.box_rows, MAX_BOX)
    return rows if rows <= most else gcd(rows, most) * (gcd(rows, most) >= SWIZZLE_ROWS)


def _sweep(context: Context, route: Route, filled: Sequence[int]) -> Sweep:
    """Over what is copied. Each vector is one copy. A gathered row has a costly address, so few threads share it."""
    rows = prod(filled) // filled[route.minor]
    along = None if route.box_rows > 1 else max(_THREADS_A_GATHERED_ROW, context.lanes >> (rows - 1).bit_length())
    layout = replace(blocked(filled, context.lanes, route.minor, route.piece, 1 << 20, (), along), widest=route.piece)
    return Sweep(tuple(filled), (None,) * len(filled), layout, Reading(len(filled)))


def _pipeline(context: Context, pipelined: PipelinedLoad, uses: Sequence[_Use]) -> None:
    load, route, snapshot = pipelined.node, pipelined.route, pipelined.snapshot
    for value in (route.for_producer if pipelined.is_tma else route.for_trip) or ():
        if value.shape and value.node:
            value.node.fuse = "inline"
    for use in uses:
        context.in_place[use.product, use.number] = pipelined
        pipelined.term_axes.add(_k_axis(use))
        view = use.product.operands[use.number].node
        while isinstance(view, Reindex):
            view.fuse, view = "inline", view.source.node
    load.fuse, snapshot.is_exclusive = None, pipelined.is_tma
    context.pipelined[load] = pipelined
    context.homes.snapshots[load.result] = context.allocate(snapshot)
    context.has_producer |= pipelined.is_tma
    when = "while the program before it runs" if pipelined.is_outer else f"{snapshot.stages - 1} trips ahead"
    context.homes.notes.did(load, f"the load runs {when}, by {pipelined.means}")
