"""Finds the operands that can be copied ahead of their `mma`, and how."""

from collections.abc import Iterable

from tilemlir.dialects.tile import attributes
from tilemlir.dialects.xir.verify_bulk import MAX_BOX, MAX_TILE_RANK
from tilemlir.passes.analysis.graph import Block, Node, Value, is_elementwise
from tilemlir.passes.gpu.schedule.accesses import (
    contiguous_axis,
    followed_axes,
    has_scalar_indices,
    is_aligned,
    is_invariant,
)
from tilemlir.passes.gpu.schedule.forms import Feed, Operand
from tilemlir.passes.gpu.schedule.site import Site

_SCALAR_OPS = ("tile.range", "tile.count", "tile.dim", "tile.size", "tile.load", "arith.constant")


def find_feed(site: Site, node: Node, operand: Operand) -> Feed | None:
    loop, reading = node.block.owner, operand.sweep.expression
    if loop is None or loop.name != "scf.for" or loop.attribute(attributes.PIPELINE) is None or not site.root:
        return None
    if reading.operations or len(reading.reads) != 1:
        return None
    (access,), load = reading.reads, reading.reads[0].node
    if load is None or load.block is not node.block or not access.exact or not has_scalar_indices(load):
        return None
    assert load.subscript and operand.snapshot
    scalars = _scalars_behind(site, load.operands, load.block)
    if scalars is None or not is_invariant(site.graph, load) or not is_aligned(site.graph, load):
        return None
    followed, steps = followed_axes(access) or [], load.subscript.steps
    if (
        str(load.operands[1].constant) != "0.0"
        or len(load.shape) != 2
        or not {0, 1} <= {*followed}
        or {*steps} - {0, 1}
    ):
        return None
    axes = tuple(load.subscript.axes[followed.index(axis)] for axis in range(2))
    if tuple(load.shape[axis] for axis in axes) != operand.value.shape:
        return None
    if contiguous_axis(access, operand.value.shape) != operand.snapshot.minor:
        return None
    feed = Feed(operand, load, axes, scalars)
    if site.may_specialise and loop.block.owner is site.root and _fits_a_box(feed):
        needed = [*loop.operands[:2], *(each for source in (load, *scalars) for each in source.operands)]
        feed.before_loop = _scalars_behind(site, needed, loop.block)
    return feed


def _fits_a_box(feed: Feed) -> bool:
    shape, snapshot = feed.operand.value.shape, feed.operand.snapshot
    assert snapshot and snapshot.minor is not None and feed.load.subscript
    is_whole = shape[feed.operand.k_axis] % 16 == 0
    return is_whole and shape[1 - snapshot.minor] <= MAX_BOX and len(feed.load.subscript.axes) <= MAX_TILE_RANK


def _scalars_behind(site: Site, values: Iterable[Value], block: Block) -> list[Node] | None:
    """The ops of a block that compute some scalars, if they can run for any trip or program at any time."""
    counters = block.arguments if block.owner is site.root else block.arguments[:1]
    found, stack = set(), list(values)
    while stack:
        value = stack.pop()
        source = value.node
        if value.block is not block or value in counters or source in found:
            continue
        if source is None or any(each.shape for each in (value, *source.operands)):
            return None
        if not (is_elementwise(source) or source.name in _SCALAR_OPS):
            return None
        if source.subscript and not is_invariant(site.graph, source):
            return None
        found.add(source)
        stack += source.operands
    return sorted(found, key=lambda node: node.position)
