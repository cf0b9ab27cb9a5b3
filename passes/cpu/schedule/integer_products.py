"""Chooses the dot instruction for an `mma` of narrow integers, and how its operands become words."""

from math import lcm

from tilemlir.passes.analysis.graph import static_length
from tilemlir.passes.analysis.nodes import Load, Mma
from tilemlir.passes.analysis.sizes import round_up
from tilemlir.passes.cpu.schedule.fields import possible_bits
from tilemlir.passes.cpu.schedule.forms import IntegerDot, Product, Snapshot
from tilemlir.passes.cpu.schedule.operands import pack, period_of, reading_of
from tilemlir.passes.cpu.schedule.patterns import is_computed
from tilemlir.passes.cpu.schedule.sweeps import Context

# With fewer terms, packing them into words costs more than it saves.
_LEAST_INTEGER_TERMS = 9
# A dot product of this few terms would notice the start and the end of a loop.
MOST_BRIEF_TERMS = 32
_MOST_TERMS_IN_PLACE = 128


def integer_dot(context: Context, node: Mma, k: float) -> IntegerDot | None:
    if context.width == 1 or node.result.element != "i32" or k < _LEAST_INTEGER_TERMS:
        return None
    own = f"{'u' if node.is_unsigned else 'i'}{8 * node.a.itemsize}"
    suitable = (own, "u8i8", "i16") if node.a.element == "i8" else (own,)
    most = possible_bits(node.b)
    is_small = node.a.element == "i8" and not node.is_unsigned and most < 128
    is_cut = (static_length(node.a.shape[-1], node.lengths[-1]) or 1) % 4 == 0 and period_of(node) > 0
    for format in context.hardware.integer_dots:
        if format == "u8i8_halves" and is_small and is_cut:
            return IntegerDot(format, is_b_small=True, steps_in_halves=(1 << 15) // (2 * 128 * max(1, most)))
        if format in suitable:
            return IntegerDot(format, is_b_small=is_small and format == "u8i8")
    return None


def plan_steps(node: Mma, product: Product, dot: IntegerDot) -> None:
    if dot.steps_in_halves:
        # Each step of the k loop widens its sums at its end, so it had better be as long as they allow.
        terms = dot.terms << min(3, dot.steps_in_halves.bit_length() - 1)
        dot.steps_in_halves, product.k_unroll = terms // dot.terms, max(product.k_unroll, terms)
    if dot.format == "u8i8" and not dot.is_b_small:
        dot.flips_a = bool(product.b and not product.along_k)
        count = round_up(node.shape[-1], product.width) if dot.flips_a else product.panel_rows
        dot.excesses = Snapshot("i32", (1,), 0, count, mutable=True)


def plan_words_along_n(context: Context, node: Mma, product: Product, m: float) -> None:
    """B is packed as words, each with neighbouring terms of one column. A's rows end in zeros, which fill a word."""
    a, b, dot, width = node.a, node.b, product.dot, context.width
    assert dot
    last, reading = len(a.shape) - 1, reading_of(b)
    terms = round_up(a.shape[-1], dot.terms * width)
    known = static_length(a.shape[-1], node.lengths[-1]) or 0
    product.terms_written_out, product.is_brief = False, 0 < known <= MOST_BRIEF_TERMS and known % dot.terms == 0
    is_by_rows = context.is_contiguous(reading, last)
    if not is_by_rows and context.is_contiguous(reading, last - 1):
        product.staged = pack(context, node, b, last - 1, context.snapshot(dot.element, (terms, width), 0))
    if not is_by_rows or m > product.rows:
        panels = Snapshot.in_panels("i32", terms // dot.terms, b.shape[-1], product.columns * width, width)
        product.b = pack(context, node, b, last - 1 if product.staged else last, panels)
    if not context.is_contiguous(reading_of(a), last):
        product.panel_rows = lcm(product.rows, width)
    elif (product.is_brief or b.shape[-1] <= 2 * product.columns * width) and _has_words(context, node, dot):
        return
    product.a = pack(context, node, a, last, context.snapshot(dot.element, (product.panel_rows, terms + 4 * width), 1))


def _has_words(context: Context, node: Mma, dot: IntegerDot) -> bool:
    """Whether A's rows are short, and are whole words in its array."""
    a, terms = node.a, static_length(node.a.shape[-1], node.lengths[-1]) or 0
    if not (isinstance(a.node, Load) and is_computed(a) and all(a.node.subscript.in_bounds)):
        return False
    is_whole = 0 < terms <= _MOST_TERMS_IN_PLACE and terms % dot.terms == 0
    is_plain = a.element == dot.element and (dot.format != "u8i8" or dot.is_b_small)
    return (
        is_whole
        and is_plain
        and all(each.exact and context.step(each, len(a.shape) - 1) == 1 for each in reading_of(a).reads)
    )
