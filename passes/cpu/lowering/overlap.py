"""Prefetches, and the part of a row that can be streamed."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from tilemlir.dialects import xir
from tilemlir.passes.analysis.nodes import Elementwise, Node, Reindex, Value
from tilemlir.passes.cpu.lowering.evaluator import Evaluator
from tilemlir.passes.cpu.schedule.forms import Sweep
from tilemlir.passes.cpu.schedule.overlap import ROW_DISTANCE_BYTES
from tilemlir.passes.cpu.schedule.patterns import is_computed
from tilemlir.passes.lowering.addressing import Mask, linear
from tilemlir.passes.lowering.emitter import ONE, TRUE, ZERO, Packet, index
from tilemlir.passes.lowering.tiles import Position


def _byte_offset(ev: Evaluator, access: Node, position: Position) -> Packet:
    array = access.operands[0]
    offset = linear(ev.emit, ev.coordinates(access, position, Mask()), ev.arrays[array].strides)
    return ev.emit.multiply(offset, index(array.itemsize))


def prefetch_for_sweep(ev: Evaluator, sweep: Sweep, position: Position, mask: Mask) -> None:
    """Called for each packet. Only those that start a cache line fetch one."""
    if not sweep.prefetches or sweep.lane_axis is None or mask != ev.programs:
        return
    emit, line = ev.emit, ev.schedule.hardware.line_bytes
    first = tuple(emit.extract(each, 0) for each in position)
    start = first[sweep.lane_axis].offset
    assert isinstance(start, int)
    for each in sweep.prefetches:
        array = each.load.operands[0]
        if start * array.itemsize % line:
            continue
        ahead = index(ROW_DISTANCE_BYTES)
        if each.axis is not None:
            distance = ev.scalar(each.distance) if isinstance(each.distance, Value) else index(each.distance)
            ahead = emit.multiply(emit.multiply(ev.arrays[array].strides[each.axis], distance), index(array.itemsize))
        is_in_pieces = len(each.load.shape) < len(first)
        place = (linear(emit, first, (index(sweep.shape[-1]), ONE)),) if is_in_pieces else first
        offset = emit.add(_byte_offset(ev, each.load, place), ahead)
        for extra in range(0, sweep.width * array.itemsize, line):
            xir.PrefetchOp.create(ev.arrays[array].base, emit.scalar(emit.add(offset, index(extra))), 1)


def prefetch_rows(ev: Evaluator, sweep: Sweep, origin: Position, stops: Sequence[Packet]) -> None:
    """Called at the start of each row."""
    emit = ev.emit
    for ahead in sweep.rows_ahead:
        row = emit.minimum(emit.add(origin[ahead.axis], index(ahead.rows)), emit.subtract(stops[ahead.axis], ONE))
        position = (*origin[: ahead.axis], row, *origin[ahead.axis + 1 :])
        for sink in sweep.sinks:
            tiles = [sink] if isinstance(sink, Value) else sink.operands
            for tile in tiles:
                prefetch_tile(ev, tile, position, ahead.lines, ahead.loads)
            if isinstance(sink, Node) and sink in ahead.loads:
                _prefetch_lines(ev, sink, position, ahead.lines)


def prefetch_tile(ev: Evaluator, value: Value, position: Position, lines: int, loads: Collection[Node]) -> None:
    """Fetch `lines` lines for each of `loads` in an inline tile, from a position that may lie past the tile's end."""
    for load, place in _loads_of(ev, value, position, loads):
        _prefetch_lines(ev, load, place, lines)


def prefetch_panels(
    ev: Evaluator, b: Value, panels: Mapping[Node, int], ends: Position, part: Packet, parts: Packet
) -> None:
    """Fetch one part of what follows B in each of its panels, up to B's length. `ends` has its batch and lengths."""
    emit, line, (*batch, terms, columns) = ev.emit, ev.schedule.hardware.line_bytes, ends

    def offset(load: Node, k: Packet, column: Packet) -> Packet:
        return _byte_offset(ev, load, dict(_loads_of(ev, b, (*batch, k, column), panels))[load])

    def fetch(load: Node, panel: int) -> None:
        last, step = emit.subtract(terms, ONE), index(panel * load.result.itemsize)
        length = emit.add(emit.subtract(offset(load, last, ZERO), offset(load, ZERO, ZERO)), step)
        share = emit.multiply(emit.add(emit.divide(length, emit.multiply(parts, index(line)))[0], ONE), index(line))

        def lines(at: Packet, _: list[Packet]) -> list[Packet]:
            def of_panel(column: Packet, _: list[Packet]) -> list[Packet]:
                ahead = emit.add(offset(load, last, column), emit.add(at, step))
                xir.PrefetchOp.create(ev.arrays[load.operands[0]].base, emit.scalar(ahead), 2)
                return []

            return emit.loop(ZERO, columns, panel, (), of_panel)

        start = emit.multiply(part, share)
        emit.loop(start, emit.minimum(emit.add(start, share), length), line, (), lines)

    for load, _ in _loads_of(ev, b, (*batch, ZERO, ZERO), panels):
        fetch(load, panels[load])


def _loads_of(
    ev: Evaluator, value: Value, position: Position, loads: Collection[Node]
) -> Iterator[tuple[Node, Position]]:
    """Those of `loads` that an inline tile reads for one position, and where."""
    stack, seen = [(value, position)], set()
    while stack:
        value, position = entry = stack.pop()
        node = value.node
        if node is None or not is_computed(value) or entry in seen:
            continue
        seen.add(entry)
        if isinstance(node, Elementwise):
            stack += [(operand, position) for operand in node.operands]
        elif isinstance(node, Reindex):
            stack.append((node.operands[0], ev.coordinates(node, position, Mask())))
        elif node in loads:
            yield node, position


def _prefetch_lines(ev: Evaluator, load: Node, position: Position, lines: int) -> None:
    emit, line = ev.emit, ev.schedule.hardware.line_bytes
    offset, base = _byte_offset(ev, load, position), ev.arrays[load.operands[0]].base
    for number in range(lines):
        xir.PrefetchOp.create(base, emit.scalar(emit.add(offset, index(number * line))), 2)


def prefetch_stores(ev: Evaluator, stores: Sequence[Node], position: Position) -> None:
    for store in stores:
        offset = _byte_offset(ev, store, position)
        xir.PrefetchOp.create(ev.arrays[store.operands[0]].base, ev.emit.scalar(offset), 1)


def streamed_step(ev: Evaluator, sweep: Sweep) -> int:
    """Positions that make whole lines of every array written."""
    smallest = min(write.source.itemsize for write in sweep.expression.writes)
    return max(sweep.width * min(2, sweep.unroll), ev.schedule.hardware.line_bytes // smallest, 16)


def streamed_part(ev: Evaluator, sweep: Sweep, start: Position, length: Packet) -> tuple[Packet, Packet]:
    """How many positions of a row come before its first whole line, and how many to stream after them.

    Both are 0 if the arrays turn out small, or their rows cannot be aligned together.
    """
    assert sweep.streams_from is not None
    emit, head, streams = ev.emit, None, TRUE
    # Past a reshape or a shuffle, packets have to start at multiples of the width.
    may_shift = all(read.exact for read in sweep.expression.reads)
    for write in (each for each in sweep.expression.writes if each.source.array):
        assert write.node
        array, size = ev.arrays[write.source], write.source.itemsize
        low_bits = index(max(ev.schedule.hardware.line_bytes, sweep.width * size) - 1)
        address = emit.add(Packet("i64", xir.AddressOp.create(array.base).result), _byte_offset(ev, write.node, start))
        if head is None:
            head = emit.quotient(emit.both(emit.subtract(ZERO, address), low_bits), size) if may_shift else ZERO
        aligned = emit.compare("eq", emit.both(emit.add(address, emit.multiply(head, index(size))), low_bits), ZERO)
        elements = ONE
        for extent in array.extents:
            elements = emit.multiply(elements, extent)
        streams = emit.both(
            streams, emit.both(aligned, emit.compare("sge", elements, index(sweep.streams_from // size)))
        )
    assert head is not None
    streams = emit.both(streams, emit.compare("sle", head, length))
    head = emit.select(streams, head, ZERO)
    return head, emit.round_down(emit.select(streams, emit.subtract(length, head), ZERO), streamed_step(ev, sweep))
