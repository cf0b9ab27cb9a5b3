"""Chooses the unit that an `mma` runs on, and how its operands get there."""

from collections.abc import Mapping
from math import isqrt

from tilemlir.dialects.tile import attributes
from tilemlir.passes.analysis.expression import Expression
from tilemlir.passes.analysis.graph import REDUCTIONS, Node, Value, is_elementwise
from tilemlir.passes.gpu.schedule.accesses import (
    Reading,
    contiguous_axis,
    followed_axes,
    has_scalar_indices,
    is_aligned,
    is_invariant,
)
from tilemlir.passes.gpu.schedule.forms import Feed, Operand, Product, Snapshot, Step, Unit
from tilemlir.passes.gpu.schedule.layout import Layout, blocked, for_atoms
from tilemlir.passes.gpu.schedule.site import Site
from tilemlir.passes.schedule.forms import round_up

FMA_RUN = 4
"""The terms of one step of the k loop on FMAs, and the neighbouring outputs of a lane."""
_MOST_OUTPUTS_ON_FMAS = 64
_MOST_OUTPUTS_ON_ATOMS = 256
_MOST_TERMS = 512
_SCALAR_OPS = ("tile.range", "tile.count", "tile.dim", "tile.size", "arith.constant")


def plan_product(site: Site, node: Node, steps: Mapping[Node, Step], stages: int) -> Product:
    layout = _atom_layout(site, node)
    unit = Unit.FMA if layout is None else Unit.PACKET
    layout = layout or _fma_layout(site, node.shape)
    a, b = (_operand(site, node, number, unit, layout, steps, stages) for number in range(2))
    return Product(unit, site.sweep(node.shape, node.lengths[:-1], _reading(node.operands[2]), layout), a, b)


def scalars_behind(load: Node) -> list[Node] | None:
    """The ops of a loop's body that say where a load is, if they can run for any trip at any time."""
    found, stack = set(), [load]
    while stack:
        for operand in stack.pop().operands:
            source = operand.node
            if operand.block is not load.block or operand is load.block.arguments[0] or source in found:
                continue
            if source is None or source.blocks or any(each.shape for each in (operand, *source.operands)):
                return None
            if not (is_elementwise(source) or source.name in (*_SCALAR_OPS, "tile.load")):
                return None
            found.add(source)
            stack.append(source)
    return sorted(found, key=lambda node: node.position)


def _reading(value: Value) -> Expression:
    reading = Reading(len(value.shape))
    reading.read(value)
    return reading


def _fma_layout(site: Site, shape: tuple[int, ...]) -> Layout:
    """Each lane gets a block that is about square, so that it reads the least for its multiplications."""
    *_, m, n = shape
    along = 1 << max(0, isqrt(site.lanes * n // max(1, m)).bit_length() - 1)
    along = max(along, site.lanes >> max(0, m - 1).bit_length())
    return blocked(shape, site.lanes, len(shape) - 1, FMA_RUN, _MOST_OUTPUTS_ON_FMAS, (), along)


def _atom_layout(site: Site, node: Node) -> Layout | None:
    a = node.operands[0]
    if a.element not in ("f16", "bf16") or node.result.element != "f32" or node.attribute("strict") is not None:
        return None
    if len(node.shape) != 2 or 0 in (*node.shape, *a.shape) or a.shape[-1] > _MOST_TERMS:
        return None
    if not site.hardware.matrix_lanes or site.lanes < site.hardware.packet_width:
        return None
    m, n = node.shape
    if 2 * (round_up(m, 64) + round_up(n, 64)) * round_up(a.shape[-1], 64) * site.programs > site.hardware.shared_bytes:
        return None
    down, across, by_rows = 1, 1, _is_worked_by_rows(site, node)
    while down * across * site.hardware.packet_width < site.lanes and max(m / down, n / across) > 16:
        if m / down > 16 and (by_rows or m / down >= n / across):
            down *= 2
        else:
            across *= 2
    layout = for_atoms(m, n, down, across)
    return layout if layout.elements <= _MOST_OUTPUTS_ON_ATOMS else None


def _is_worked_by_rows(site: Site, node: Node) -> bool:
    """Whether whole rows had better stay in one packet: a reduction or another `mma` in the same block needs that."""
    return any(each.name in REDUCTIONS or (each.name == "tile.mma" and each is not node) for each in node.block.nodes)


def _operand(
    site: Site, node: Node, number: int, unit: Unit, outputs: Layout, steps: Mapping[Node, Step], stages: int
) -> Operand:
    value, reading = node.operands[number], _reading(node.operands[number])
    *batch, m, n, k = node.lengths
    lengths, k_axis = ((*batch, k, n), len(batch)) if number else ((*batch, m, k), len(batch) + 1)
    layout = site.layout_for(value.shape, reading)
    if unit is Unit.FMA:
        operand = Operand(value, k_axis, site.sweep(value.shape, lengths, reading, layout))
        operand.snapshot = site.allocate(Snapshot.plain(node.result.element, value.shape, len(batch) + 1))
        operand.is_unsigned = node.attribute("unsigned") is not None
        return _hoisted(site, node, operand, steps)
    terms, spread = round_up(value.shape[k_axis], 16), outputs.spreads[number]
    if number == 0 and layout.is_fixed and layout.spreads[0] == spread and len(outputs.spreads[1].digits) == 1:
        layout = Layout((spread, for_atoms(16, terms, 1, 1).spreads[1]), 1, True)
        return Operand(value, k_axis, site.sweep(value.shape, lengths, reading, layout))
    minor = 1 if layout.lane_axis is None else layout.lane_axis
    # Terms past the end are filled with zeros. Rows and columns past it only spoil outputs that do not exist.
    outer = round_up(spread.reach + spread.offsets[-1] + 1, 16)
    padded, filled = ((terms, outer), (terms, value.shape[1])) if number else ((outer, terms), (value.shape[0], terms))
    if not layout.is_fixed or value.shape != filled:
        layout = blocked(filled, site.lanes, minor, 8, 128)
    operand = Operand(value, k_axis, site.sweep(filled, lengths, reading, layout))
    operand.snapshot = site.allocate(Snapshot.swizzled(value.element, padded, minor))
    if stages > 1 and not layout.is_looped and (feed := _feed(site, node, operand)):
        assert node.block.owner
        operand.is_placed, operand.snapshot.stages = True, stages
        steps[node.block.owner].feeds.append(feed)
        return operand
    return _hoisted(site, node, operand, steps)


def _hoisted(site: Site, node: Node, operand: Operand, steps: Mapping[Node, Step]) -> Operand:
    """Fill the snapshot before the outermost loop in which the operand stays the same."""
    reads = operand.sweep.expression.reads
    if operand.sweep.expression.operations or any(access.node for access in reads) or not site.root:
        return operand
    views = [operand.value]
    while views[-1].node and views[-1].node.name == "tile.reindex" and views[-1] is not (reads and reads[0].source):
        views.append(views[-1].node.operands[0])
    needed = [views[-1], *(each for each in operand.sweep.lengths if each and each.constant is None)]
    target = None
    for loop in node.ancestors():
        if loop.name != "scf.for" or any(_position(each) >= loop.position for each in needed):
            break
        target = loop
    if target:
        operand.is_placed = True
        steps[target].operands.append(operand)
    return operand


def _position(value: Value) -> int:
    source = value.node or value.block.owner
    return source.position if source else -1


def _feed(site: Site, node: Node, operand: Operand) -> Feed | None:
    loop, reading = node.block.owner, operand.sweep.expression
    if loop is None or loop.name != "scf.for" or loop.attribute(attributes.PIPELINE) is None or not site.root:
        return None
    if reading.operations or len(reading.reads) != 1:
        return None
    (access,), load = reading.reads, reading.reads[0].node
    if load is None or load.block is not node.block or not access.exact or not has_scalar_indices(load):
        return None
    assert load.subscript and operand.snapshot
    scalars = scalars_behind(load)
    if scalars is None or not all(is_invariant(site.graph, each) for each in (load, *scalars) if each.subscript):
        return None
    if str(load.operands[1].constant) != "0.0" or not is_aligned(site.graph, load):
        return None
    followed = followed_axes(access) or []
    if len(load.shape) != 2 or not {0, 1} <= set(followed) or any(step not in (0, 1) for step in load.subscript.steps):
        return None
    axes = tuple(load.subscript.axes[followed.index(axis)] for axis in range(2))
    if tuple(load.shape[axis] for axis in axes) != operand.value.shape:
        return None
    is_contiguous = contiguous_axis(access, operand.value.shape) == operand.snapshot.minor
    return Feed(operand, load, axes) if is_contiguous else None
