"""Chooses how the operands of an `mma` get to its unit: in place, in registers, or through a snapshot of their own."""

from collections.abc import Mapping

from tilemlir.passes.analysis.atoms import transposed_source
from tilemlir.passes.analysis.expression import Expression
from tilemlir.passes.analysis.nodes import For, Mma, Node, Reindex, Value
from tilemlir.passes.analysis.sizes import round_up
from tilemlir.passes.gpu.schedule.accesses import Reading
from tilemlir.passes.gpu.schedule.context import Context
from tilemlir.passes.gpu.schedule.forms import ACCESS_BYTES, Operand, Product, Snapshot, Step, Sweep, Unit
from tilemlir.passes.gpu.schedule.layout import Digit, Layout, blocked, terms_of_a

# The most registers in which a thread holds an A that it has computed.
_MOST_HELD_WORDS = 64
_FEWEST_SHARED_STEPS = 16


def plan_product(context: Context, node: Mma, steps: Mapping[Node, Step]) -> Product:
    unit = context.units[node]
    a, b = (_operand(context, node, number, unit) for number in range(2))
    for operand in (a, b):
        operand.is_for_wgmma = unit.atom is not None and unit.atom.reads_shared_memory
        if operand.snapshot and not operand.is_placed:
            _hoist(context, node, operand, steps)
    outputs = context.sweep(node.shape, node.lengths[:-1], _reading(node.accumulator), unit.layout)
    product = Product(unit.atom, outputs, a, b)
    if sharers := _sharers(context, product):
        partials = Snapshot(node.result.element, (1,), 0, unit.layout.elements * context.lanes, must_be_shared=True)
        product.sharers, product.partials = sharers, context.allocate(partials)
    return product


def _sharers(context: Context, product: Product) -> Digit | None:
    """With too few outputs for all packets, the spare ones would only repeat the others' reads of shared memory."""
    atom, layout, terms = product.atom, product.sweep.layout, product.own_terms
    if not atom or atom.op != "xir.mma" or context.graph.precise or not product.a.snapshot:
        return None
    count = context.lanes // (used := layout.used_bits + 1)
    is_worth_it = count > 1 and terms >= _FEWEST_SHARED_STEPS * atom.terms and context.hardware.async_copies
    return Digit(used, count, terms // count) if is_worth_it and terms % (count * atom.terms) == 0 else None


def _reading(value: Value) -> Expression:
    reading = Reading(len(value.shape))
    reading.read(value)
    return reading


def _operand(context: Context, node: Mma, number: int, unit: Unit) -> Operand:
    value, atom, (*batch, m, n, k) = node.operands[number], unit.atom, node.lengths
    lengths, k_axis = ((*batch, k, n), len(batch)) if number else ((*batch, m, k), len(batch) + 1)
    terms = round_up(value.shape[k_axis], 16 if atom.op == "xir.square_mma" else atom.terms) if atom else 0
    filled = (terms, value.shape[-1]) if number else (value.shape[0], terms)
    if pipelined := context.in_place.get((node, number)):
        context.use(pipelined.snapshot)
        sweep = Sweep(filled, lengths, pipelined.sweep.layout, Reading(0))
        return Operand(
            value, k_axis, sweep, pipelined.snapshot, is_placed=True, is_transposed=transposed_source(value)[1]
        )
    reading = _reading(value)
    layout = context.layout_for(value.shape, reading)
    if atom is None:
        operand = Operand(value, k_axis, context.sweep(value.shape, lengths, reading, layout))
        operand.snapshot = context.allocate(Snapshot.plain(node.result.element, value.shape, len(batch) + 1))
        operand.is_unsigned = node.is_unsigned
        return operand
    if number == 0 and _may_hold(context, value, reading, layout, unit):
        layout = Layout(
            (unit.layout.spreads[0], terms_of_a(terms, 2 if atom.op == "xir.square_mma" else 4 // value.itemsize)),
            1,
            True,
        )
        return Operand(value, k_axis, context.sweep(value.shape, lengths, reading, layout))
    along = 1 if layout.lane_axis is None else layout.lane_axis
    # Terms past the end are filled with zeros. Rows and columns past it only spoil outputs that do not exist.
    padded = (terms, unit.reach(1)) if number else (unit.reach(0), terms)
    if not layout.is_fixed or value.shape != filled:
        layout = blocked(filled, context.lanes, along, min(8, ACCESS_BYTES // value.itemsize), 128)
    operand = Operand(value, k_axis, context.sweep(filled, lengths, reading, layout))
    make = Snapshot.swizzled if context.hardware.async_copies else Snapshot.plain
    minor = along if unit.may_transpose(number) else k_axis
    operand.snapshot = context.allocate(make(value.element, padded, minor))
    operand.snapshot.must_be_shared = operand.is_padded = True
    return operand


def _may_hold(context: Context, value: Value, reading: Expression, offered: Layout, unit: Unit) -> bool:
    """Whether A can be computed where the atom wants it: from a product with the same rows, or from stage buffers."""
    assert unit.atom
    rows, columns = unit.layout.spreads
    if len(columns.digits) > 1 and not unit.atom.reads_shared_memory:
        return False
    if offered.is_fixed:
        is_paired = value.itemsize == 2 or unit.atom.op == "xir.square_mma"
        return offered.spreads[0] == rows and len(offered.spreads[1].digits) == 1 and is_paired
    words = len(rows.offsets) * round_up(value.shape[1], unit.atom.terms) * value.itemsize // 16
    sources = [each for each in reading.reads if each.moves(0) and each.moves(1)]
    return (
        bool(sources) and words <= _MOST_HELD_WORDS and all(each.source.node in context.pipelined for each in sources)
    )


def _hoist(context: Context, node: Mma, operand: Operand, steps: Mapping[Node, Step]) -> None:
    """Fill the snapshot before the outermost loop in which the operand stays the same."""
    reads = operand.sweep.expression.reads
    if operand.sweep.expression.operations or any(access.node for access in reads) or not context.root:
        return
    views = [operand.value]
    while isinstance(views[-1].node, Reindex) and views[-1] is not (reads and reads[0].source):
        views.append(views[-1].node.source)
    needed = [views[-1], *(each for each in operand.sweep.lengths if each and each.constant is None)]
    target = None
    for loop in node.ancestors():
        if not isinstance(loop, For) or any(_position(each) >= loop.position for each in needed):
            break
        target = loop
    if target:
        assert operand.snapshot
        operand.is_placed, operand.snapshot.life = True, (target.position, target.end)
        steps[target].operands.append(operand)


def _position(value: Value) -> int:
    source = value.node or value.block.owner
    return source.position if source else -1
