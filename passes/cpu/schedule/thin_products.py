"""Chooses how a product of few rows reads B, where its terms must keep their order."""

from tilemlir.passes.analysis.nodes import Mma, Value
from tilemlir.passes.cpu.schedule.bounds import is_scattered
from tilemlir.passes.cpu.schedule.forms import Product
from tilemlir.passes.cpu.schedule.operands import period_of, reading_of
from tilemlir.passes.cpu.schedule.patterns import is_computed
from tilemlir.passes.cpu.schedule.sweeps import Context

# As many of B's rows as a hardware prefetcher follows. Shorter rows than these gain nothing from that.
_SLICE_ROWS = 8
_LEAST_SLICED_BYTES = 1024
# B's expression is written out for each lane of a square.
_LARGEST_SQUARED = 4
# More sums than these leave no registers for a square.
_MOST_SUMS = 8


def plan_thin(context: Context, node: Mma, product: Product, m: float) -> None:
    """Without a fixed order, few rows would have their lanes along k, or the planner would pick a short k."""
    b, reading, width = node.b, reading_of(node.b), context.width
    *_, k, n = context.typical_lengths(b.shape, b.lengths)
    if m > product.rows or node.result.element != "f32" or period_of(node):
        return
    loads = [each.node for each in reading.reads if each.node and context.is_distant(each.node)]
    if context.is_contiguous(reading, reading.rank - 1):
        if (
            loads
            and not any(map(is_scattered, loads))
            and k > 2 * _SLICE_ROWS
            and n * b.itemsize >= _LEAST_SLICED_BYTES
        ):
            product.depth, product.terms_written_out = _SLICE_ROWS, False
    elif (
        context.is_contiguous(reading, reading.rank - 2) and reading.instructions <= _LARGEST_SQUARED and k >= 2 * width
    ):
        product.columns = min(product.columns, max(1, _MOST_SUMS // max(2, product.rows)))
        product.square, product.terms_written_out = width * (2 if narrow_terms(b).element == "bf16" else 1), False


def narrow_terms(operand: Value) -> Value:
    """The tile that an operand is widened from where it is read, or else itself."""
    node = operand.node
    return node.operands[0] if node and node.name == "arith.extf" and is_computed(operand) else operand
