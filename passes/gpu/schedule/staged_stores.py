"""Finds the stores whose lanes would write in small or scattered pieces, and stages them in shared memory."""

from dataclasses import replace

from tilemlir.passes.analysis.expression import Access, identity
from tilemlir.passes.analysis.nodes import Node, Store
from tilemlir.passes.gpu.schedule.accesses import Reading, contiguous_axis, has_scalar_indices, is_aligned
from tilemlir.passes.gpu.schedule.context import Context
from tilemlir.passes.gpu.schedule.forms import ACCESS_BYTES, PANEL, Snapshot, StagedStore
from tilemlir.passes.gpu.schedule.layout import Digit, Layout, Spread, blocked

_FEWEST_ELEMENTS = 256
_SHORTEST_SHIFTED_ROW = 64


def plan_staged_store(context: Context, store: Node, write: Access, layout: Layout) -> StagedStore | None:
    shape, value = store.shape, store.operands[1]
    axis = contiguous_axis(write, shape)
    if (
        not isinstance(store, Store)
        or axis is None
        or context.lanes == 1
        or layout.is_looped
        or layout.lane_axis is None
    ):
        return None
    piece = ACCESS_BYTES // value.itemsize
    if value.size < _FEWEST_ELEMENTS or shape[axis] < piece:
        return None
    is_plain = has_scalar_indices(store) and not store.operands[2].shape
    is_shifted = is_plain and not is_aligned(context.graph, store) and shape[axis] >= _SHORTEST_SHIFTED_ROW
    run = layout.spreads[axis].run if axis == layout.lane_axis else 0
    if not (run == 0 or (layout.is_fixed and run * value.itemsize < 8) or (is_shifted and run >= piece)):
        return None
    span = (
        _span(layout.spreads[axis], layout.width, shape[axis])
        if layout.is_fixed and axis == layout.lane_axis
        else shape[axis]
    )
    held = (*shape[:axis], span, *shape[axis + 1 :])
    visited = (*shape[:axis], span + (piece - 1) * is_shifted, *shape[axis + 1 :])
    reading = Reading(len(shape))
    reading.read(store.operands[2])
    reading.writes.append(Access(store.operands[0], store, *reading._subscripted(store, identity(len(shape)), True)))
    if any(not each.node and each.source not in context.homes.layouts for each in reading.reads):
        return None  # The mask or an index is made in the store's own sweep, so the lanes that write cannot have it.
    if span < shape[axis]:
        reading.reads = [access._replace(exact=False) if access.moves(axis) else access for access in reading.reads]
    # A shifted row has one more piece than is usual, which is no reason for twice the lanes.
    along = 1 << max(0, span // piece - 1).bit_length()
    writers = blocked(visited, context.lanes, axis, piece, 256, (), along)
    stays = (
        not is_shifted and _has_own_rows(context, layout) and axis == 1 and 1 < along <= context.hardware.packet_width
    )
    if stays:
        rows, down = layout.spreads[0], context.hardware.packet_width // along
        offsets = tuple(first + each for first in rows.offsets[::2] for each in range(0, 16, down))
        digits = Spread.of([Digit(along, down, 1), *rows.digits[1:]], (), 0, 0).digits
        writers = Layout((Spread(digits, offsets), writers.spreads[1]), 1)
    # Each vector of a shifted row is stored as one piece.
    sweep = context.sweep(visited, store.lengths, reading, replace(writers, widest=piece))
    snapshot = context.allocate(Snapshot.plain(value.element, held, axis, is_shifted))
    return StagedStore(store, snapshot, sweep, span, is_shifted, stays)


def _span(spread: Spread, width: int, size: int) -> int:
    """The fewest panels that can pass at a time: each vector must lie in one span, and in the same for all lanes."""
    ends = list(zip(spread.offsets[::width], spread.offsets[width - 1 :: width], strict=True))
    spans = range(PANEL, size, PANEL)
    return next((n for n in spans if all(first // n == (last + spread.reach) // n for first, last in ends)), size)


def _has_own_rows(context: Context, layout: Layout) -> bool:
    """Whether each packet has squares of 16 whole rows, as matrix instructions leave them."""
    if not layout.is_fixed or len(layout.spreads) != 2 or layout.used_bits != context.lanes - 1:
        return False
    return layout.spreads[0].digits[:1] == (Digit(4, 8, 1),) and layout.spreads[1].digits == (Digit(1, 4, 2),)
