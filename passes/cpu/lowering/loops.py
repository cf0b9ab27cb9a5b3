"""The loops that walk a tile's domain. Whole packets run in loops of their own, with no mask."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from tilemlir.passes.analysis.expression import Expression
from tilemlir.passes.analysis.nodes import Store
from tilemlir.passes.cpu.lowering import overlap
from tilemlir.passes.cpu.lowering.evaluator import Evaluator, Square
from tilemlir.passes.cpu.lowering.rows import Row
from tilemlir.passes.cpu.schedule.bounds import Bound, tile_bounds
from tilemlir.passes.cpu.schedule.forms import Sweep
from tilemlir.passes.lowering.addressing import Mask
from tilemlir.passes.lowering.emitter import ONE, ZERO, Emitter, Packet, index
from tilemlir.passes.lowering.tiles import Position, TileEvaluator

Carries = list[Packet]
Place = Mapping[int, Packet]
"""The coordinates that the loops so far have fixed, by axis."""
_ALL_TRIPS = 1 << 30


class Stop(NamedTuple):
    """One packet's place on the innermost axis."""

    coordinate: Packet
    mask: Mask


Step = Callable[[list[Stop], Carries], Carries]
Body = Callable[[Place, Carries], Carries]


class Span(NamedTuple):
    """Positions from `start` up to `stop` of an axis that has at most `size`."""

    start: Packet
    stop: Packet
    size: int

    def piece(self, emit: Emitter, first: Packet, size: int) -> "Span":
        """The one of that size which starts at `first`, a multiple of it."""
        stop, is_even = emit.add(first, index(size)), self.stop.constant is not None and self.stop.constant % size == 0
        return Span(first, stop if is_even else emit.minimum(stop, self.stop), size)


def spans_of(ev: Evaluator, sweep: Sweep) -> list[Span]:
    return [Span(ZERO, ev.length(size, length), size) for size, length in zip(sweep.shape, sweep.lengths, strict=True)]


def position_of(place: Place, axis: int | None = None, coordinate: Packet = ZERO) -> Position:
    whole = place if axis is None else {**place, axis: coordinate}
    return tuple(whole[each] for each in sorted(whole))


def along(
    ev: Evaluator,
    span: Span,
    width: int,
    unroll: int,
    body: Step,
    carries: Sequence[Packet] = (),
    wide: bool = False,
    written_out: bool = False,
) -> Carries:
    """Walk one axis in order, `width` positions a packet. `body` takes up to `unroll` packets at a time."""
    emit, (start, stop, size) = ev.emit, span

    def packet_at(first: Packet, ragged: bool = False) -> Stop:
        ragged = ragged and width > 1
        mask = Mask(emit.first_lanes(emit.subtract(stop, first), width)) if ragged else ev.programs
        return Stop(emit.lanes(first, width), mask)

    def run(low: Packet, high: Packet, count: int, carries: Sequence[Packet], ragged: bool = False) -> Carries:
        def step(first: Packet, current: Carries) -> Carries:
            return body([packet_at(emit.add(first, index(each * width)), ragged) for each in range(count)], current)

        return emit.loop(low, high, count * width, carries, step, wide, _ALL_TRIPS if written_out else 1)

    def whole_steps(count: int) -> Packet:
        return emit.add(start, emit.round_down(emit.subtract(stop, start), count * width))

    done = whole_steps(unroll) if size >= unroll * width else start
    carries = run(start, done, unroll, carries) if size >= unroll * width else list(carries)
    if done.constant is not None and stop.constant is not None:
        rest = [packet_at(index(first), True) for first in range(done.constant, stop.constant, width)]
        return body(rest, carries) if rest else carries
    if unroll > 1 and size >= width and (width == 1 or not ev.schedule.hardware.cheap_masks):
        carries, done = run(done, whole_steps(1), 1, carries), whole_steps(1)
    return run(done, stop, 1, carries, True) if width > 1 else carries


def nest(
    ev: TileEvaluator,
    axes: Sequence[int],
    spans: Sequence[Span],
    place: Place,
    body: Body,
    carries: Sequence[Packet] = (),
    wide: bool = False,
    written_out: bool = False,
    backwards: bool = False,
) -> Carries:
    """Walk `axes` one position at a time, in row-major order or its reverse."""
    if not axes:
        return body(place, list(carries))
    emit, (start, stop, _) = ev.emit, spans[axes[0]]

    def step(count: Packet, current: Carries) -> Carries:
        coordinate = emit.subtract(emit.add(stop, index(-1)), count) if backwards else count
        return nest(ev, axes[1:], spans, {**place, axes[0]: coordinate}, body, current, wide, written_out, backwards)

    return emit.loop(start, stop, 1, carries, step, wide, _ALL_TRIPS if written_out else 1)


def versioned(
    ev: Evaluator,
    expression: Expression,
    run: Callable[[bool], Carries],
    elements: Sequence[str] = (),
    small: bool = False,
) -> Carries:
    """Test bounds once for the whole tile. `run(False)` emits the compact code for a tile that fails the test."""
    unproven = [each for each in tile_bounds((*expression.reads, *expression.writes)) if each not in ev.inside]
    if not unproven or small or ev.own_programs:
        return run(True)

    return ev.emit.branch(
        ev.all_inside(unproven), lambda: _inside(ev, unproven, partial(run, True)), partial(run, False), elements
    )


def _inside(ev: Evaluator, bounds: Iterable[Bound], run: Callable[[], Carries]) -> Carries:
    outer, ev.inside = ev.inside, ev.inside.union(bounds)
    results = run()
    ev.inside = outer
    return results


def sweep_over(
    ev: Evaluator,
    sweep: Sweep,
    visit: Callable[[Position, Mask], object],
    place: Place | None = None,
    spans: Sequence[Span] | None = None,
) -> None:
    """Visit every position once, in no promised order."""
    place, spans = place or {}, spans or spans_of(ev, sweep)
    lane_axis = sweep.lane_axis
    if lane_axis is None:
        visit((), ev.programs)
        return

    def run(fast: bool) -> Carries:
        squares = fast and sweep.block_axis is not None and not sweep.written_out
        inner = (lane_axis, sweep.block_axis) if squares else (lane_axis,)
        outer = [axis for axis in range(len(spans)) if axis not in inner and axis not in place]

        def body(place: Place, _: Carries) -> Carries:
            if squares:
                _in_squares(ev, sweep, visit, place, spans)
            elif sweep.tests_rows:
                _tested_row(ev, sweep, visit, place, spans)
            else:
                if fast and sweep.width > 1 and not sweep.written_out:
                    _begin_row(ev, sweep, place, spans)
                _along_row(ev, sweep, visit, place, spans[lane_axis], sweep.unroll if fast else 1)
            return []

        return nest(ev, outer, spans, place, body, written_out=sweep.written_out)

    versioned(ev, sweep.expression, run, small=sweep.written_out or sweep.tests_rows)


def _begin_row(ev: Evaluator, sweep: Sweep, place: Place, spans: Sequence[Span]) -> Row:
    assert sweep.lane_axis is not None
    origin = position_of(place, sweep.lane_axis, ZERO)
    overlap.prefetch_rows(ev, sweep, origin, [span.stop for span in spans])
    return Row(ev, sweep.sinks, origin, sweep.lane_axis)


def _tested_row(
    ev: Evaluator, sweep: Sweep, visit: Callable[[Position, Mask], object], place: Place, spans: Sequence[Span]
) -> None:
    """The interior of a row runs with no tests, and what lies before and after it in compact code that has them."""
    assert sweep.lane_axis is not None
    emit, (start, stop, size) = ev.emit, spans[sweep.lane_axis]
    low, high, bounds = _begin_row(ev, sweep, place, spans).interior(start, stop)

    def interior() -> Carries:
        _along_row(ev, sweep, visit, place, Span(low, high, size), sweep.unroll)
        return []

    def end(number: Packet, _: Carries) -> Carries:
        is_first = emit.compare("eq", number, ZERO)
        first = emit.round_down(emit.select(is_first, start, high), sweep.width)
        last = emit.select(is_first, emit.minimum(low, stop), stop)

        def packet(at: Packet, _: Carries) -> Carries:
            mask = Mask(emit.first_lanes(emit.subtract(last, at), sweep.width))
            visit(position_of(place, sweep.lane_axis, emit.lanes(at, sweep.width)), mask)
            return []

        return emit.loop(first, last, sweep.width, (), packet)

    _inside(ev, bounds, interior)
    has_tail = emit.apply("arith.extui", emit.compare("slt", high, stop), element="i64")
    has_head = emit.apply("arith.extui", emit.compare("sgt", low, start), element="i64")
    emit.loop(emit.subtract(ONE, has_head), emit.add(ONE, has_tail), 1, (), end)


def _along_row(
    ev: Evaluator, sweep: Sweep, visit: Callable[[Position, Mask], object], place: Place, span: Span, unroll: int
) -> None:
    streams = sweep.streams_from is not None and unroll == sweep.unroll
    # A snapshot ignores the edge, which may then lie inside it.
    keeps_edge = streams and not all(isinstance(each, Store) for each in sweep.sinks)

    def body(stops: list[Stop], _: Carries) -> Carries:
        for coordinate, mask in stops:
            position = position_of(place, sweep.lane_axis, coordinate)
            overlap.prefetch_for_sweep(ev, sweep, position, mask)
            visit(position, mask._replace(valid=ev.emit.both(mask.valid, mask.edge)) if keeps_edge else mask)
        return []

    if streams:
        span = _streamed(ev, sweep, body, place, span)
    along(ev, span, sweep.width, unroll, body, written_out=sweep.written_out)


def _streamed(ev: Evaluator, sweep: Sweep, body: Step, place: Place, span: Span) -> Span:
    """Store up to the first whole cache line, and then stream whole lines. Returns what is left of the row."""
    emit, width, step = ev.emit, sweep.width, overlap.streamed_step(ev, sweep)
    start = position_of(place, sweep.lane_axis, span.start)
    head, count = overlap.streamed_part(ev, sweep, start, emit.subtract(span.stop, span.start))
    head = emit.add(span.start, head)

    def leading(first: Packet, _: Carries) -> Carries:
        return body([Stop(emit.lanes(first, width), Mask(emit.first_lanes(emit.subtract(head, first), width)))], [])

    def lines(first: Packet, _: Carries) -> Carries:
        starts = (emit.add(emit.add(head, first), index(each)) for each in range(0, step, width))
        return body([Stop(emit.lanes(start, width), Mask()) for start in starts], [])

    emit.loop(span.start, head, width, (), leading)
    ev.streaming = True
    emit.loop(ZERO, count, step, (), lines)
    ev.streaming = False
    return Span(emit.add(head, count), span.stop, span.size)


def _in_squares(
    ev: Evaluator, sweep: Sweep, visit: Callable[[Position, Mask], object], place: Place, spans: Sequence[Span]
) -> None:
    emit, width, lane_axis, block_axis = ev.emit, sweep.width, sweep.lane_axis, sweep.block_axis
    assert lane_axis is not None and block_axis is not None
    rows, columns = spans[block_axis], spans[lane_axis]
    ends = {
        axis: emit.add(span.start, emit.round_down(emit.subtract(span.stop, span.start), width))
        for axis, span in ((block_axis, rows), (lane_axis, columns))
    }

    def squares(axes: Sequence[int], corner: Place) -> Carries:
        if axes:
            axis = axes[0]
            return emit.loop(
                spans[axis].start, ends[axis], width, (), lambda at, _: squares(axes[1:], {**corner, axis: at})
            )
        for lane in range(width) if sweep.rows_ahead else ():
            origin = position_of(corner, lane_axis, emit.add(corner[lane_axis], index(lane)))
            overlap.prefetch_rows(ev, sweep, origin, [span.stop for span in spans])
        for row in range(width):
            ev.square = Square(sweep.transposed, row)
            shifted = {**corner, block_axis: emit.add(corner[block_axis], index(row))}
            visit(position_of(shifted, lane_axis, emit.lanes(corner[lane_axis], width)), ev.programs)
        ev.square = None
        return []

    # The inner loop follows an array's rows: those written if there are any, and otherwise those read.
    writes_array = any(access.node for access in sweep.expression.writes)
    squares((block_axis, lane_axis) if writes_array else (lane_axis, block_axis), place)

    def rest_of(row: Packet, _: Carries) -> Carries:
        start = emit.select(emit.compare("slt", row, ends[block_axis]), ends[lane_axis], columns.start)
        _along_row(ev, sweep, visit, {**place, block_axis: row}, Span(start, columns.stop, width - 1), 1)
        return []

    first = emit.select(emit.compare("eq", ends[lane_axis], columns.stop), ends[block_axis], rows.start)
    emit.loop(first, rows.stop, 1, (), rest_of)
