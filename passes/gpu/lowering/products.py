"""`mma`: its operands, and the unit that multiplies them."""

from collections.abc import Callable, Sequence
from functools import partial

from tilemlir.dialects import xir
from tilemlir.passes.analysis.nodes import Mma
from tilemlir.passes.gpu.lowering import mbarriers, operands, wgmma
from tilemlir.passes.gpu.lowering.atoms import Elements, fragment, on_atoms, on_shared_terms, on_squares
from tilemlir.passes.gpu.lowering.evaluator import Evaluator, lanes_of
from tilemlir.passes.gpu.lowering.sweeps import Carries, Visit, declare, sweep_over
from tilemlir.passes.gpu.schedule.forms import Operand, Product
from tilemlir.passes.gpu.schedule.units import FMA_RUN
from tilemlir.passes.lowering.emitter import ZERO, Packet, index

Instruction = Callable[[Evaluator, Product, Elements, Elements | None], Elements]


def multiply(ev: Evaluator, node: Mma, product: Product, instruction: Instruction | None = None) -> None:
    """It waits for stage buffers as late as it can, which is last of all if only the atoms read them."""
    read = {each for sweep in ev.schedule.steps[node].sweeps for each in sweep.snapshots}
    is_early = product.atom is None or any(each.is_exclusive for each in read)
    if is_early:
        mbarriers.acquire(ev, node)
    for operand in (product.a, product.b):
        if operand.snapshot and not operand.is_placed:
            operands.fill(ev, operand)
    held = None if product.a.snapshot else _held(ev, product.a, not product.is_on_squares)
    passes_turn = any(each.passed_before is node for each in ev.context.ping_pongs)
    if held and passes_turn and not any(each.first is node for each in ev.context.stage_buffers):
        xir.SettleOp.create(fragment(ev, list(held.values())))
    declare(ev, product.sweep, [node], list(filter(None, (product.a.snapshot, product.b.snapshot))))

    def block(visit: Visit) -> None:
        seeds = visit.read(node.accumulator)
        if product.atom is None:
            visit.define(node.result, _on_fmas(ev, node, product, visit, seeds))
            return
        if not is_early:
            mbarriers.acquire(ev, node)
        totals = (instruction or _instruction(node, product))(ev, product, elements_of(visit, seeds), held)
        visit.define(node.result, packets_of(visit, totals))

    sweep_over(ev, product.sweep, block)
    ev.start_copies()


def _instruction(node: Mma, product: Product) -> Instruction:
    if product.is_wgmma or product.sharers:
        return partial(wgmma.multiply if product.is_wgmma else on_shared_terms, node)
    return on_squares if product.is_on_squares else on_atoms


def elements_of(visit: Visit, packets: Sequence[Packet]) -> Elements:
    places = (place for spot in visit.spots for place in lanes_of(spot.offsets, visit.emit.width))
    return dict(zip(places, (scalar for packet in packets for scalar in visit.emit.split(packet)), strict=True))


def packets_of(visit: Visit, elements: Elements) -> list[Packet]:
    emit = visit.emit
    return [emit.assemble([elements[place] for place in lanes_of(spot.offsets, emit.width)]) for spot in visit.spots]


def _on_fmas(ev: Evaluator, node: Mma, product: Product, visit: Visit, seeds: Carries) -> Carries:
    """Each output takes its terms in ascending order. What lies past the lengths spoils no real output."""
    emit, rank = ev.emit, len(node.shape)
    assert product.a.snapshot and product.b.snapshot
    a, b = ev.buffers[product.a.snapshot], ev.buffers[product.b.snapshot]
    size, sizes = node.a.shape[-1], list(map(index, node.shape))

    def terms(first: Packet, totals: Carries, count: int) -> Carries:
        rows: dict[object, list[Packet]] = {}
        columns: dict[object, list[Packet]] = {}
        following = []
        for spot, total in zip(visit.spots, totals, strict=True):
            *batch, row, column = spot.position
            if (key := spot.offsets[:-1]) not in rows:
                mask = visit.below(spot, {axis: sizes[axis] for axis in range(rank - 1)})
                with emit.vectors_of(count):
                    rows[key] = emit.split(
                        ev.memory.read(a.region, a.offset([*batch, row, emit.lanes(first, count)]), mask)
                    )
            if (other := (*spot.offsets[:-2], spot.offsets[-1])) not in columns:
                mask = visit.below(spot, {axis: sizes[axis] for axis in (*range(rank - 2), rank - 1)})
                places = ([*batch, emit.add(first, index(each)), column] for each in range(count))
                columns[other] = [ev.memory.read(b.region, b.offset(place), mask) for place in places]
            for left, right in zip(rows[key], columns[other], strict=True):
                is_integer = total.element[0] == "i"
                total = (
                    emit.add(total, emit.multiply(left, right))
                    if is_integer
                    else emit.apply("math.fma", left, right, total)
                )
            following.append(total)
        return following

    length = ev.length(size, node.lengths[-1])
    whole = emit.round_down(length, FMA_RUN) if size >= FMA_RUN else ZERO
    totals = emit.loop(ZERO, whole, FMA_RUN, seeds, lambda first, totals: terms(first, totals, FMA_RUN), True)
    return emit.loop(whole, length, 1, totals, lambda first, totals: terms(first, totals, 1), True)


def _held(ev: Evaluator, operand: Operand, in_words: bool) -> Elements:
    """An operand that stays in registers. In words, an `i32` stands at the offsets of the first of its terms."""
    emit, terms, spread = ev.emit, 4 // operand.value.itemsize, operand.sweep.layout.spreads[1]
    ev.touch(operand.sweep)
    with emit.vectors_of(operand.sweep.layout.width):
        visit = Visit(ev, operand.sweep)
        (packets,) = visit.produce((), [operand.value])
        if not in_words:
            return elements_of(visit, operands.padded_terms(visit, operand, packets))
        places = [place for spot in visit.spots for place in lanes_of(spot.offsets, emit.width)[::terms]]

        def words(packets: Sequence[Packet]) -> list[Packet]:
            count = emit.width // terms
            return [emit.extract(emit.recast(each, "i32", count), n) for each in packets for n in range(count)]

        whole, length = words(packets), ev.length(operand.sweep.shape[1], operand.sweep.lengths[1])
        is_whole = emit.compare("sgt", length, index(spread.reach + spread.offsets[-1]))
        found = emit.branch(
            is_whole, lambda: whole, lambda: words(operands.padded_terms(visit, operand, packets)), ["i32"] * len(whole)
        )
    return dict(zip(places, found, strict=True))
