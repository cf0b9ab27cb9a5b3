"""Finds the operands that can be copied ahead of their `mma`, and how."""

from collections.abc import Iterable
from typing import NamedTuple

from tilemlir.dialects.tile import attributes
from tilemlir.dialects.xir.verify_bulk import MAX_BOX, MAX_TILE_RANK
from tilemlir.passes.analysis.expression import Expression
from tilemlir.passes.analysis.graph import Block, Node, Value, is_elementwise
from tilemlir.passes.analysis.readers import is_inline
from tilemlir.passes.gpu.schedule.accesses import (
    Reading,
    contiguous_axis,
    followed_axes,
    has_scalar_indices,
    is_aligned,
    is_invariant,
    unit_axes,
)
from tilemlir.passes.gpu.schedule.forms import Feed, Operand
from tilemlir.passes.gpu.schedule.site import Site

_SCALAR_OPS = ("tile.range", "tile.count", "tile.dim", "tile.size", "tile.load", "arith.constant")


class Preload(NamedTuple):
    reading: Expression
    """Of the operand, with the load taken as inline."""
    load: Node
    axes: tuple[int, ...]
    scalars: list[Node]


def find_feed(site: Site, node: Node, operand: Operand) -> Feed | None:
    loop, found = _pipeline_around(node), _plain_load(site, operand.value, operand.sweep.expression)
    if loop is None or found is None or not site.root or found[0].block is not node.block:
        return None
    (load, axes), scalars = found, _scalars_behind(site, found[0].operands, node.block)
    if scalars is None:
        return None
    feed = Feed(operand, load, axes, scalars)
    if _may_copy_boxes(site, loop) and _fits_a_box(load, axes[operand.k_axis]):
        needed = [*loop.operands[:2], *(each for source in (load, *scalars) for each in source.operands)]
        feed.before_loop = _scalars_behind(site, needed, loop.block)
    return feed


def find_preload(site: Site, node: Node, number: int) -> Preload | None:
    """An operand that is a plain load before the `mma`'s loop, and has no other use."""
    loop, tile, user = _pipeline_around(node), node.operands[number], node
    while tile.users == [user] and tile.node and tile.node.name == "tile.reindex" and is_inline(tile):
        user = tile.node
        tile = user.operands[0]
    if loop is None or not _may_copy_boxes(site, loop) or tile.block is not loop.block or tile.users != [user]:
        return None
    if (
        not tile.node
        or tile.node.name != "tile.load"
        or tile.node.fuse
        or node.operands.count(node.operands[number]) > 1
    ):
        return None
    reading = Reading(2, lambda value: value is tile or is_inline(value))
    reading.read(node.operands[number])
    found = _plain_load(site, node.operands[number], reading)
    scalars = _scalars_behind(site, [*loop.operands[:2], *tile.node.operands], loop.block)
    if found is None or scalars is None or not _fits_a_box(tile.node, found[1][1 - number]):
        return None
    return Preload(reading, *found, scalars)


def _pipeline_around(node: Node) -> Node | None:
    loop = node.block.owner
    return loop if loop and loop.name == "scf.for" and loop.attribute(attributes.PIPELINE) is not None else None


def _may_copy_boxes(site: Site, loop: Node) -> bool:
    return site.may_specialise and site.root is not None and loop.block.owner is site.root


def _plain_load(site: Site, value: Value, reading: Expression) -> tuple[Node, tuple[int, ...]] | None:
    """The load that an operand is, transposed or not, and for each axis of the operand that of the load."""
    if reading.operations or len(reading.reads) != 1:
        return None
    (access,), load = reading.reads, reading.reads[0].node
    if (
        load is None
        or load.subscript is None
        or load.operands[0].node
        or not access.exact
        or not has_scalar_indices(load)
    ):
        return None
    if (
        not is_invariant(site.graph, load)
        or not is_aligned(site.graph, load)
        or str(load.operands[1].constant) != "0.0"
    ):
        return None
    followed = followed_axes(access) or []
    if len(load.shape) != 2 or not {0, 1} <= {*followed} or {*load.subscript.steps} - {0, 1}:
        return None
    axes = tuple(load.subscript.axes[followed.index(axis)] for axis in range(2))
    is_whole = tuple(load.shape[axis] for axis in axes) == value.shape
    return (load, axes) if is_whole and contiguous_axis(access, value.shape) is not None else None


def _fits_a_box(load: Node, k_axis: int) -> bool:
    assert load.subscript
    (unit,) = unit_axes(load.operands[0])
    rows = load.shape[1 - load.subscript.axes[unit]]
    return load.shape[k_axis] % 16 == 0 and rows <= MAX_BOX and len(load.subscript.axes) <= MAX_TILE_RANK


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
