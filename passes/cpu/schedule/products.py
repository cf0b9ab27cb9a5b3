"""Chooses how an `mma` runs: the direction of its lanes, and which operands are packed first."""

from dataclasses import replace
from math import ceil, lcm, prod

from tilemlir.passes.analysis.expression import Expression, Slopes, identity
from tilemlir.passes.analysis.graph import static_length
from tilemlir.passes.analysis.nodes import ELEMENT_BYTES, Mma, Range
from tilemlir.passes.analysis.sizes import round_up
from tilemlir.passes.cpu.schedule.bounds import is_scattered
from tilemlir.passes.cpu.schedule.forms import Product, Snapshot, Sweep
from tilemlir.passes.cpu.schedule.integer_products import MOST_BRIEF_TERMS, integer_dot, plan_steps, plan_words_along_n
from tilemlir.passes.cpu.schedule.operands import computes, pack, period_of, reading_of, reads_array
from tilemlir.passes.cpu.schedule.patterns import is_computed
from tilemlir.passes.cpu.schedule.reductions import unfused_view
from tilemlir.passes.cpu.schedule.sweeps import WRITTEN_OUT_ELEMENTS, Context
from tilemlir.passes.cpu.schedule.thin_products import plan_thin
from tilemlir.passes.planner.geometry import UNROLL_BUDGET, admitted_block

# With more rows than this, transposing B once costs less than reducing across lanes for each output.
_MOST_ROWS_ALONG_K = 16
# Rows of an array may all fall into one cache set, and a set has at least this many ways.
_MOST_ROWS_IN_PLACE = 8
# Up to this many rows, a copy of a B that a cache holds costs more than reading it in place for each block.
_MOST_ROWS_UNPACKED = 16
# With more rows and terms than these, `xir.dot_pairs` saves more than the look for tiny terms costs.
_MOST_ROWS_WIDENED = 4
_LEAST_DOTTED_PACKETS = 16
# Memory delivers rows of this length faster two at a time than many at a time.
_LONG_ROW_BYTES = 4096
# With fewer terms, the addition that takes a block's own sum into a carry is a cost to notice.
_LEAST_TERMS_APART = 32
# Where each term is decoded first, this many sums keep the FMAs from waiting for each other.
_BUSY_SUMS = 4


def plan_product(context: Context, node: Mma, precise: bool) -> Product:
    a, b, accumulator = node.operands[:3]
    rank = len(node.shape) + 1
    sizes = (*node.shape, a.shape[-1])
    m, n, k = context.typical_lengths(sizes, node.lengths)[-3:]
    rows, columns = admitted_block(node, context.width)
    product = Product(rows, columns, context.width, Expression(rank, is_computed), panel_rows=rows)
    product.terms_written_out = node.unrolled and static_length(sizes[-1], node.lengths[-1]) is not None
    product.dot = integer_dot(context, node, k)
    is_in_halves = product.dot and product.dot.steps_in_halves
    if context.width == 1:
        known = [static_length(size, length) for size, length in zip(node.shape, node.lengths, strict=False)]
        product.outputs_written_out = None not in known and prod(node.shape) <= WRITTEN_OUT_ELEMENTS // 4
    elif node.order == "hopper":
        _plan_as_on_hopper(context, node, product, m)
    elif (
        not is_in_halves and (product.dot or not (precise or node.is_strict)) and _runs_along_k(context, node, m, n, k)
    ):
        _plan_along_k(context, node, product, m, k)
    elif product.dot:
        plan_words_along_n(context, node, product, m)
    else:
        _plan_along_n(context, node, product, m, precise or node.is_strict)
    is_free = not precise and node.order is None and node.result.element[0] == "f"
    product.adds_seed_last = is_free and k >= _LEAST_TERMS_APART and accumulator.node is None
    if context.width > 1:
        product.k_unroll = max(1, min(context.unroll, UNROLL_BUDGET // 2 // (product.rows * product.columns)))
        if product.in_pairs:
            product.k_unroll = max(2, product.k_unroll // 2 * 2)
        # A square's step takes a cache line of each column.
        squares = max(1, min(2, context.hardware.line_bytes // 4 // context.width))
        product.k_unroll = product.square * squares or product.depth or product.k_unroll
        if product.dot:
            product.k_unroll = product.dot.terms * max(1, product.k_unroll // 2)
        product.period = 0 if product.along_k else period_of(node)
        terms = static_length(sizes[-1], node.lengths[-1]) or 0
        if product.period and product.b is None:
            # One row has room for a whole group's terms, which then share the work on their scale.
            group = min(terms or sizes[-1] or 1, MOST_BRIEF_TERMS)
            product.k_unroll = group if product.rows == 1 else product.period
            if is_free and not product.terms_written_out:
                product.chains = max(1, _BUSY_SUMS // (product.rows * product.columns))
        if product.is_brief:
            product.k_unroll = terms
        if product.dot:
            plan_steps(node, product, product.dot)
    for operand, packing, axes in ((a, product.a, (-3, -1)), (b, product.b, (-1, -2)), (accumulator, None, (-3, -2))):
        product.operands.append(Expression(rank, is_computed))
        if packing is None:
            product.operands[-1].read(operand, _placed(rank, axes))
            product.expression.reads += product.operands[-1].reads
    return product


def _placed(rank: int, axes: tuple[int, int]) -> Slopes:
    """The slopes of an operand whose last two axes are `axes` of the batch axes, M, N and K."""
    rows = identity(rank)
    return (*rows[: rank - 3], rows[axes[0]], rows[axes[1]])


def _runs_along_k(context: Context, node: Mma, m: float, n: float, k: float) -> bool:
    b = node.b
    view = unfused_view(len(b.shape), node)
    view.read(b)
    if k < 2 * context.width or (period_of(node) and context.is_contiguous(view, len(b.shape) - 1)):
        return False
    if 4 * n <= context.width:
        return True
    return (
        (m <= _MOST_ROWS_ALONG_K or _dots_pairs(context, node, m, k))
        and context.is_contiguous(view, len(b.shape) - 2)
        and not context.is_contiguous(view, len(b.shape) - 1)
    )


def _dots_pairs(context: Context, node: Mma, m: float, k: float) -> bool:
    elements = [each.element for each in (*node.operands[:2], node.result)]
    pays = m > _MOST_ROWS_WIDENED and k >= _LEAST_DOTTED_PACKETS * context.width
    return context.hardware.dot_pairs and pays and elements == ["bf16", "bf16", "f32"]


def _plan_along_k(context: Context, node: Mma, product: Product, m: float, k: float) -> None:
    a, b = node.operands[:2]
    registers = context.hardware.registers * 4 // ELEMENT_BYTES[node.result.element]
    product.along_k, product.terms_written_out = True, False
    product.rows = min(product.rows, max(1, registers // 4))
    product.columns = max(1, min(node.output_block[1], b.shape[-1], 8, (registers - 1) // (product.rows + 1)))
    piece = node.lengths[-1] and node.lengths[-1].node
    row = context.typical.of(piece.operands[0]) if isinstance(piece, Range) else k
    if product.rows == 1 and row * b.itemsize >= _LONG_ROW_BYTES:
        product.columns = min(product.columns, 2)
    product.panel_rows = a.shape[-2]
    product.in_pairs = (b.element, node.result.element) == ("bf16", "f32") and k >= 4 * context.width
    product.dots_pairs = _dots_pairs(context, node, m, k)
    element = product.dot.element if product.dot else "bf16" if product.dots_pairs else node.result.element
    last, is_reused = len(a.shape) - 1, b.shape[-1] > product.columns
    is_in_place = context.is_contiguous(reading_of(a), last) and not (computes(a, node) and is_reused)
    if product.in_pairs or product.dot or not is_in_place:
        product.a = pack(context, node, a, last, context.snapshot(element, a.shape[-2:], 1))
    if not context.is_contiguous(reading_of(b), last - 1):
        product.b = pack(context, node, b, last - 1, context.snapshot(element, b.shape[-2:], 0))


def _plan_as_on_hopper(context: Context, node: Mma, product: Product, m: float) -> None:
    """A step has several values for each output, and no chain of multiply-adds to wait for. So blocks are small."""
    product.rows = product.panel_rows = min(product.rows, 2)
    product.columns, product.terms_written_out = min(product.columns, 2), False
    _plan_along_n(context, node, product, m, False)
    product.powers = [replace(each.snapshot) for each in (product.a, product.b) if each]


def _plan_along_n(context: Context, node: Mma, product: Product, m: float, is_ordered: bool) -> None:
    if is_ordered:
        plan_thin(context, node, product, m)
    a, b = node.operands[:2]
    element, last = node.result.element, len(a.shape) - 1
    reading = reading_of(b)
    is_distant = any(each.node and context.is_distant(each.node) for each in reading.reads)
    most_rows = 2 * product.rows if is_distant else max(2 * product.rows, _MOST_ROWS_UNPACKED)
    reused = node.order == "hopper" or m > (product.rows if computes(b, node) else most_rows)
    is_gathered = any(each.node and context.is_distant(each.node) and is_scattered(each.node) for each in reading.reads)
    if not product.square and (
        not context.is_contiguous(reading, last)
        or is_gathered
        or (reused and (computes(b, node) or reads_array(reading)))
    ):
        width = context.width
        product.b = pack(
            context,
            node,
            b,
            last,
            Snapshot.in_panels(element, b.shape[-2], b.shape[-1], product.columns * width, width),
        )
        if _gathers(context, product.b.sweep) and context.is_contiguous(reading, last - 1) and b.shape[-2] >= width:
            terms = round_up(b.shape[-2], width)
            product.staged = pack(context, node, b, last - 1, context.snapshot(element, (terms, width), 0))
            panels = Snapshot.in_panels(element, terms, b.shape[-1], product.columns * width, width)
            product.b = pack(context, node, b, last - 1, panels)
    reading = reading_of(a)
    in_place = not reads_array(reading) or (
        context.is_contiguous(reading, last)
        and product.rows <= _MOST_ROWS_IN_PLACE
        and all(each.exact for each in reading.reads if each.node)
    )
    if not context.is_contiguous(reading, last) and (computes(a, node) or not in_place):
        product.panel_rows = lcm(product.rows, context.width)
    if product.b is None and reads_array(reading_of(b)):
        # All rows use each piece of B as it arrives, which spreads the misses evenly over the arithmetic.
        product.panel_rows = round_up(ceil(max(1, m)), product.panel_rows)
    if computes(a, node) or not in_place:
        panel = context.snapshot(element, (product.panel_rows, a.shape[-1]), 1)
        panel.mutable = True
        product.a = pack(context, node, a, last, panel)


def _gathers(context: Context, sweep: Sweep) -> bool:
    """Whether some read moves one element at a time."""
    assert sweep.lane_axis is not None
    strided = (each for each in sweep.expression.reads if context.step(each, sweep.lane_axis) is None)
    return any((each.node.result if each.node else each.source) not in sweep.transposed for each in strided)
