"""Chooses how memory traffic is hidden: what is prefetched and where, and which stores bypass the caches."""

from collections.abc import Mapping, Sequence
from math import ceil, prod

from tilemlir.dialects.tile import attributes
from tilemlir.passes.analysis.expression import Expression
from tilemlir.passes.analysis.graph import Graph
from tilemlir.passes.analysis.hardware import Hardware
from tilemlir.passes.analysis.nodes import Elementwise, For, Load, Node, Range, Store, Value
from tilemlir.passes.analysis.readers import may_alias
from tilemlir.passes.cpu.schedule.bounds import is_scattered
from tilemlir.passes.cpu.schedule.forms import Lookahead, Prefetch, Product, RowsAhead, Step, Sweep
from tilemlir.passes.cpu.schedule.operands import reading_of
from tilemlir.passes.cpu.schedule.sweeps import Context

# How far ahead along a row a sweep fetches: past the page's end, where the hardware stops.
ROW_DISTANCE_BYTES = 2048
# A hardware prefetcher follows this many rows side by side at full speed, and twice as many well enough.
FOLLOWED_ROWS = 8
_SHORTEST_STREAMED_BYTES = 256
# Beside streaming stores, more rows than this arrive sooner if they are left to the hardware.
_MOST_BESIDE_STREAMING = 2
# The most rows, and lines in all, that one step of a k loop fetches for an operand.
_MOST_ROWS = 6
_MOST_LINES = 32
_MOST_ROWS_AWAITING = 256
# A block with fewer terms ends before a line could arrive.
_LEAST_TERMS_FETCHING = 32
# How far ahead gathered rows are fetched: about what memory delivers to a core while one line is awaited.
_LINES_AHEAD = 48
# With fewer passes over B, each would fetch so much of the next one that it had to wait.
_LEAST_PASSES = 8


def streaming_threshold(hardware: Hardware) -> int:
    """An output this large will have left the caches, which it shares with its inputs, before it is read."""
    return max(2 * hardware.l2_bytes * hardware.threads, hardware.l3_bytes // 4)


def plan_streaming(context: Context, graph: Graph, step: Step) -> None:
    sweep, threshold = step.sweep, streaming_threshold(context.hardware)
    assert sweep
    if sweep.lane_axis is None or sweep.width == 1 or sweep.written_out or sweep.transposed:
        return
    stores = [each for each in step.members if not (isinstance(each, Elementwise) and len(each.shape) == 1)]
    if not stores or any(not isinstance(each, Store) or not _is_unmasked(each) for each in stores):
        return
    row = context.typical_lengths(sweep.shape, sweep.lengths)[sweep.lane_axis]
    for write in (each for each in sweep.expression.writes if each.node in stores):
        assert write.node
        if not write.exact or context.step(write, sweep.lane_axis) != 1 or write.source.itemsize * sweep.width < 16:
            return
        if row * write.source.itemsize < _SHORTEST_STREAMED_BYTES or context.typical_bytes(write.node) < threshold:
            return
        if any(may_alias(load, write.node) or load.operands[0] is write.source for load in graph.all(Load)):
            return
    sweep.streams_from = threshold


def _is_unmasked(store: Node) -> bool:
    return bool(store.operands[2].constant)


def plan_prefetches(context: Context, root: Node | None, steps: Mapping[Node, Step]) -> set[Node]:
    """Returns the loads whose lines are fetched ahead."""
    if context.width == 1:
        return set()
    fetched: set[Node] = set()
    sweeps = {}
    for node, step in steps.items():
        if step.product:
            fetched |= _plan_lookaheads(context, node, step.product) | _plan_gathers(context, node, step.product)
            fetched |= _plan_panels(context, node, step.product)
            _plan_packing(context, node, step.product)
        elif (sweep := step.sweep or (step.reduction and step.reduction.sweep)) and not (
            step.unless_run or step.finishes
        ):
            sweeps[node] = sweep
    for node, sweep in sweeps.items():
        fetched |= _plan_rows_ahead(context, sweep)
        for load in _streamed_loads(context, sweep):
            if load not in fetched and (found := _place(context, root, load, node, sweeps)):
                found[0].prefetches.append(found[1])
                fetched.add(load)
    for sweep in sweeps.values():
        if (
            sweep.streams_from is not None
            and sum(each.axis is None for each in sweep.prefetches) > _MOST_BESIDE_STREAMING
        ):
            sweep.prefetches = [each for each in sweep.prefetches if each.axis is not None]
    return fetched


def _streamed_loads(context: Context, sweep: Sweep) -> list[Node]:
    """The loads that a sweep reads packet by packet, from arrays too large to be waiting in the nearest caches."""
    if sweep.lane_axis is None or sweep.written_out or sweep.transposed:
        return []
    return [
        access.node
        for access in sweep.expression.reads
        if access.node
        and is_plain(access.node)
        and context.step(access, sweep.lane_axis) == 1
        and context.is_distant(access.node)
    ]


def _gathered_rows(
    context: Context, expression: Expression, lengths: Sequence[float], lane_axis: int
) -> list[RowsAhead]:
    """For the loads whose rows are contiguous, and lie wherever a table says."""
    by_axis: dict[int, list[Node]] = {}
    for access in expression.reads:
        if access.node and context.step(access, lane_axis) == 1 and context.is_distant(access.node):
            axes = [axis for axis in range(expression.rank) if any(slope[axis] is None for slope in access.slopes)]
            if axes and is_scattered(access.node):
                by_axis.setdefault(axes[-1], []).append(access.node)
    found = []
    for axis, loads in by_axis.items():
        size = lengths[lane_axis] * min(load.result.itemsize for load in loads)
        lines = max(1, min(_MOST_LINES // 2, ceil(size / context.hardware.line_bytes)))
        found.append(RowsAhead(frozenset(loads), axis, ceil(_LINES_AHEAD / lines), lines))
    return found


def _plan_rows_ahead(context: Context, sweep: Sweep) -> set[Node]:
    if sweep.sinks and sweep.lane_axis is not None and not sweep.written_out and not sweep.transposed:
        lengths = context.typical_lengths(sweep.shape, sweep.lengths)
        sweep.rows_ahead = _gathered_rows(context, sweep.expression, lengths, sweep.lane_axis)
    return {load for each in sweep.rows_ahead for load in each.loads}


def _plan_gathers(context: Context, node: Node, product: Product) -> set[Node]:
    if (product.along_k or product.square) and not product.b:
        b = node.operands[1]
        lengths = context.typical_lengths(b.shape, b.lengths)
        found = _gathered_rows(context, reading_of(b), lengths, len(b.shape) - 2)
        product.rows_ahead = [each for each in found if each.axis == len(b.shape) - 1]
    fetched = {load for each in product.rows_ahead for load in each.loads}
    return fetched.union(*(_plan_rows_ahead(context, packing.sweep) for packing in product.packings))


def panel_loads(context: Context, steps: Mapping[Node, Step]) -> set[Node]:
    """Those that walk along panels. Each panel lies in one piece, so what follows in memory is read soon after."""
    found = set()
    for step in steps.values() if context.width > 1 else ():
        sweeps = [step.sweep, step.reduction and step.reduction.sweep]
        sweeps += [each.sweep for each in step.product.packings] if step.product else []
        walks = [(each.expression, each.lane_axis) for each in sweeps if each]
        walks += [(step.product.expression, step.product.expression.rank - 2)] if step.product else []
        for expression, axis in walks:
            for access in expression.reads if axis is not None else ():
                if access.node and context.panel_of(access, axis or 0):
                    found.add(access.node)
    return found.difference(*(step.product.panels_ahead for step in steps.values() if step.product))


def _plan_panels(context: Context, node: Node, product: Product) -> set[Node]:
    """Packing is too quick to hide the wait for its panels, so the blocks of the trip before fetch them."""
    m = context.typical.length(node.shape[-2], node.lengths[-3])
    if (
        product.b
        and not product.along_k
        and m >= _LEAST_PASSES * product.panel_rows
        and isinstance(node.block.owner, For)
    ):
        reading = reading_of(node.operands[1])
        loads = (each for each in reading.reads if each.node and not is_scattered(each.node))
        found = {each.node: context.panel_of(each, reading.rank - 1) for each in loads}
        product.panels_ahead = {load: panel for load, panel in found.items() if load and panel}
    return set(product.panels_ahead)


def _plan_packing(context: Context, node: Node, product: Product) -> None:
    """Where no lookahead has fetched B, its packing fetches some rows ahead: they are too short for the hardware to."""
    if product.b is None or product.staged or any(each.operand == 1 for each in product.lookaheads):
        return
    sweep, rank = product.b.sweep, len(node.shape)
    along = sweep.block_axis if sweep.transposed else sweep.lane_axis
    assert along is not None
    loads = [each for each in _rows_of(context, sweep.expression, along - rank) if context.is_distant(each)]
    if loads and not sweep.rows_ahead:
        size = context.typical_lengths(sweep.shape, sweep.lengths)[along] * loads[0].result.itemsize
        lines = max(1, min(_MOST_LINES // 2, ceil(size / context.hardware.line_bytes)))
        rows = sweep.width if sweep.transposed else ceil(_LINES_AHEAD / lines)
        sweep.rows_ahead = [RowsAhead(frozenset(loads), 2 * rank - 3 - along, rows, 1 if sweep.transposed else lines)]


def is_plain(load: Node) -> bool:
    assert load.subscript
    return not any(isinstance(index, Value) and index.shape for index in load.subscript.indices)


def _place(
    context: Context, root: Node | None, load: Node, reader: Node, sweeps: Mapping[Node, Sweep]
) -> tuple[Sweep, Prefetch] | None:
    """A program that makes several passes over its data fetches the next program's in the longest of the later ones.

    The pass that reads the data has loads of its own to wait for, so it is taken only if it is far the longest.
    """
    array, subscript = load.operands[0], load.subscript
    assert subscript
    along = [subscript.axes[axis] for axis in context.unit_axes(array)]
    hosts = {
        node: sweep
        for node, sweep in sweeps.items()
        if node.position >= reader.position and node.block is reader.block
        if sweep.shape == load.shape and sweep.lane_axis in along and not sweep.transposed
    }
    own = hosts.pop(reader, None)
    lengths = context.typical_lengths(load.shape, load.lengths)
    fits = prod(lengths) * array.itemsize <= context.hardware.l2_bytes / 4
    if root and hosts and fits and (step := _next_program(root, load)):
        longest, first = max(reversed(hosts.values()), key=_length), sweeps[reader]
        return first if _is_in_pieces(first, load) and _length(first) > 2 * _length(longest) else longest, step
    if own and own.lane_axis is not None and 2 * lengths[own.lane_axis] * array.itemsize >= ROW_DISTANCE_BYTES:
        return own, Prefetch(load)
    return None


def _length(sweep: Sweep) -> int:
    return sweep.expression.instructions


def _is_in_pieces(sweep: Sweep, load: Node) -> bool:
    """Whether a sweep's rows, end to end, cover a load of one axis."""
    if len(load.shape) != 1 or len(sweep.shape) != 2 or sweep.lane_axis != 1:
        return False
    return sweep.shape[0] == ceil(load.shape[0] / max(1, sweep.shape[1]))


def _next_program(root: Node, load: Node) -> Prefetch | None:
    assert load.subscript
    indices = root.blocks[0].arguments
    if not indices or load.block is not root.blocks[0]:
        return None
    for axis, start in enumerate(load.subscript.indices):
        source = start.node if isinstance(start, Value) else None
        if start is indices[-1]:
            return Prefetch(load, axis)
        if isinstance(source, Range) and source.operands[2] is indices[-1] and start is source.result:
            return Prefetch(load, axis, source.operands[1])
    return None


def _plan_lookaheads(context: Context, node: Node, product: Product) -> set[Node]:
    a, b = node.operands[:2]
    m, n, k = context.typical_lengths((*node.shape, a.shape[-1]), node.lengths)[-3:]
    line = context.hardware.line_bytes
    # Many long columns that are read side by side compete for cache sets, and prefetches only add to that.
    if product.along_k or (product.square and _pipelined_axis(node) != -2):
        loads = [] if product.b else _rows_of(context, reading_of(b), -2)
        if loads:
            lines = ceil(product.k_unroll * product.width * max(load.result.itemsize for load in loads) / line)
            product.lookaheads.append(Lookahead(1, -2, -1, product.columns, 1, lines))
        return set(loads)
    if (
        product.terms_written_out
        or product.is_brief
        or product.depth
        or product.square
        or k < product.k_unroll
        or (product.b is None and k <= 2 * FOLLOWED_ROWS)
    ):
        return set()
    across, fetched = ceil(n / product.width / product.columns), set()
    size = node.result.itemsize
    is_far = m * n * size > context.hardware.l2_bytes / 4 or any(map(context.is_distant, product.epilogue))
    product.fetches_outputs = is_far and k >= _LEAST_TERMS_FETCHING
    # Among many rows the wait for B is short beside their arithmetic, and a large next piece would crowd out this one.
    is_awaited = product.b is None or (m <= _MOST_ROWS_AWAITING and 3 * k * n * size <= context.hardware.l2_bytes)
    pieces = [(1, {-2: k, -1: n}, across * ceil(m / product.rows), _pipelined_axis(node))] * is_awaited
    if m > product.panel_rows:
        pieces.append((0, {-2: product.panel_rows, -1: k}, across * product.panel_rows // product.rows, None))
    for operand, lengths, blocks, shifted in pieces:
        reading = reading_of(node.operands[operand])
        minor = -1 if _rows_of(context, reading, -1) else -2
        loads = _rows_of(context, reading, minor)
        if not loads or (operand == 1 and shifted is None) or not blocks:
            continue
        count, size = max(1.0, lengths[-3 - minor]), max(load.result.itemsize for load in loads)
        rows, parts = min(_MOST_ROWS, ceil(count / blocks)), max(1, int(blocks / count))
        lines = ceil(lengths[minor] * size / parts / line / (k // product.k_unroll))
        ahead = Lookahead(operand, minor, shifted, rows, parts, min(lines, _MOST_LINES // rows))
        share, whole = ceil(count / blocks), ceil(lengths[minor] * size / line)
        if share > rows and (at_once := ceil(share / (k // product.k_unroll))) * whole <= _MOST_LINES:
            ahead = Lookahead(operand, minor, shifted, at_once, 1, whole, share)
        product.lookaheads.append(ahead)
        fetched.update(loads)
    return fetched


def _rows_of(context: Context, reading: Expression, axis: int) -> list[Node]:
    """The loads of an operand that are contiguous along one of its last two axes, and too large for the first cache."""
    return [
        access.node
        for access in reading.reads
        if access.node and access.exact and context.step(access, reading.rank + axis) == 1
        if context.typical_bytes(access.node) > context.hardware.l2_bytes / 8
    ]


def _pipelined_axis(node: Node) -> int | None:
    """The axis of B that is the range of the pipeline around the `mma`."""
    loop = node.block.owner
    if not isinstance(loop, For) or loop.attribute(attributes.PIPELINE) is None:
        return None
    for axis, length in ((-2, node.lengths[-1]), (-1, node.lengths[-2])):
        if length and isinstance(length.node, Range) and length.node.block is node.block:
            return axis
    # A range that is always whole has a constant length.
    return (
        -2 if node.lengths[-1] and node.lengths[-1].constant is not None and node.result in node.block.yields else None
    )
