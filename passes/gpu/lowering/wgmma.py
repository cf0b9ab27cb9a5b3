"""`mma` on a warpgroup's wgmma, which takes 64 rows at a time."""

from mlir import ir

from tilemlir.dialects import xir
from tilemlir.passes.analysis.nodes import Node
from tilemlir.passes.gpu.lowering.atoms import OUTPUTS, Elements, fragment, words_of_a
from tilemlir.passes.gpu.lowering.evaluator import Evaluator, lanes_of
from tilemlir.passes.gpu.lowering.sweeps import Visit
from tilemlir.passes.gpu.schedule.forms import WARPGROUP_LANES, Operand, Product
from tilemlir.passes.gpu.schedule.layout import Digit, Spread
from tilemlir.passes.gpu.schedule.scaled_products import scaler_of
from tilemlir.passes.lowering.emitter import Packet, index

_OTHER_REGISTERS = 32


def multiply(node: Node, ev: Evaluator, product: Product, seeds: Elements, held: Elements | None) -> Elements:
    if ev.due_copies and product.atom and not product.atom.longest_run:
        return _beside_copies(ev, product, seeds, held)
    totals, scaler = Elements(), scaler_of(ev.schedule, node)
    *earlier, last = product.sweep.layout.spreads[0].offsets[::2]
    for row in earlier:
        totals |= (sums := _multiply_rows(ev, product, seeds, held, row))
        if scaler:
            _scale_early(ev, node, scaler, Visit(ev, product.sweep), sums)
    return totals | _multiply_rows(ev, product, seeds, held, last)


def _beside_copies(ev: Evaluator, product: Product, seeds: Elements, held: Elements | None) -> Elements:
    """The lanes start their copies while the wgmmas run."""
    words = {row: fragments(ev, product, held, row) for row in product.sweep.layout.spreads[0].offsets[::2]}
    running = {row: issue(ev, product, seeds, words[row], row, is_running=True) for row in words}
    ev.start_copies()
    totals = Elements()
    for row, result in running.items():
        totals |= outputs(ev, product, xir.AwaitWgmmaOp.create(result, words[row]).result, row)
    return totals


def _scale_early(ev: Evaluator, node: Node, scaler: Node, visit: Visit, sums: Elements) -> None:
    """The emitter shares equal ops, so the scaler's own sweep finds these."""
    scaled = []
    for spot in visit.spots:
        places, mask = lanes_of(spot.offsets, ev.emit.width), visit.mask(spot)
        if places[0] in sums:
            ev.supply(node.result, spot.position, mask, ev.emit.assemble([sums[place] for place in places]))
            scaled += ev.emit.split(ev.compute(scaler, spot.position, mask))
    xir.SettleOp.create(fragment(ev, scaled))


def _multiply_rows(ev: Evaluator, product: Product, seeds: Elements, held: Elements | None, row: int) -> Elements:
    """An atom whose sums are short starts each run of terms from zero, and the lanes add the runs up."""
    assert product.atom
    if (run := product.atom.longest_run) is None:
        return outputs(ev, product, issue(ev, product, seeds, fragments(ev, product, held, row), row), row)
    zero, depth = ev.emit.number(0, product.atom.accumulator), product.b.sweep.shape[0]
    totals: Elements = {place: seeds[place] for place in _places_of(product, row)}
    runs = [range(first, min(first + run, depth)) for first in range(0, depth, run)]
    # With registers for two runs' sums, the next runs while the lanes add up the last.
    needed = product.sweep.layout.elements + 2 * len(totals) + _OTHER_REGISTERS
    overlaps = len(runs) > 1 and held is None and needed <= ev.schedule.most_registers(ev.context)
    zeros, started = dict.fromkeys(totals, zero), list[ir.Value]()
    for number in range(len(runs)):
        for terms in runs[len(started) : number + 1 + overlaps]:
            started.append(issue(ev, product, zeros, fragments(ev, product, held, row, terms), row, overlaps, terms))
        later = len(started) - 1 - number
        result = xir.AwaitWgmmaOp.create(started[number], [], later).result if overlaps else started[number]
        sums = outputs(ev, product, result, row)
        totals = {
            place: sums[place] if total == zero else ev.emit.apply("arith.addf", total, sums[place])
            for place, total in totals.items()
        }
        if len(runs) > 1:
            xir.SettleOp.create(fragment(ev, list(totals.values())))
    return totals


def fragments(
    ev: Evaluator, product: Product, held: Elements | None, row: int = 0, terms: range | None = None
) -> list[ir.Value]:
    """One vector if A is in registers, and otherwise none."""
    assert product.atom
    if held is None:
        return []
    steps = (terms or range(product.b.sweep.shape[0]))[:: product.atom.terms]
    return [fragment(ev, [each for k in steps for each in words_of_a(held, row, k, product.atom)])]


def joined(ev: Evaluator, product: Product, totals: Elements, row: int | None = None) -> ir.Value:
    """A lane's outputs as one vector: all of them, or those of the wgmma that starts at `row`."""
    return fragment(ev, [totals[place] for place in _places_of(product, row)])


def outputs(ev: Evaluator, product: Product, vector: ir.Value, row: int | None = None) -> Elements:
    """The inverse of `joined`."""
    packet = Packet(str(vector.type.element_type), vector, 0, True)
    return {place: ev.emit.extract(packet, number) for number, place in enumerate(_places_of(product, row))}


def issue(
    ev: Evaluator,
    product: Product,
    seeds: Elements,
    words: list[ir.Value],
    row: int = 0,
    is_running: bool = False,
    terms: range | None = None,
) -> ir.Value:
    """`terms`, by default all, start with a panel."""
    (down, across), a, b, atom = product.sweep.layout.spreads, product.a, product.b, product.atom
    assert atom
    units = {
        "fresh": all(each == ev.emit.number(0, atom.accumulator) for each in seeds.values()),
        "running": is_running,
        "a_across": a.snapshot and a.minor == 0,
        "b_across": b.minor == 1,
    }
    strides = {
        f"{name}_stride": each.snapshot.panel_stride * each.value.itemsize if each.snapshot else 0
        for name, each in (("a", a), ("b", b))
    }
    terms = terms or range(b.sweep.shape[0])
    left, named = words or _start(ev, a, down, row, terms.start), [name for name, holds in units.items() if holds]
    c, right = joined(ev, product, seeds, row), _start(ev, b, across, 0, terms.start)
    return xir.WgmmaOp.create(c, right, left, atom.operand, named, terms=len(terms), **strides).result


def _places_of(product: Product, row: int | None) -> list[tuple[int, int]]:
    """In the order of a wgmma's accumulator."""
    rows, columns = (each.offsets[::2] for each in product.sweep.layout.spreads)
    return [(top + r, left + c) for top in (rows if row is None else [row]) for left in columns for r, c in OUTPUTS]


def _start(ev: Evaluator, operand: Operand, spread: Spread, first: int, k: int) -> list[ir.Value]:
    """A warpgroup's rows or columns are whole panels if those run along them, and otherwise rows of each panel."""
    assert operand.snapshot
    emit, snapshot, buffer = ev.emit, operand.snapshot, ev.buffers[operand.snapshot]
    scale = snapshot.row if operand.minor == operand.k_axis else snapshot.panel_stride // snapshot.row
    outer = emit.add(ev.part(_of_warpgroup(spread), ev.first_of_packet()), index(first))
    panel = emit.add(buffer.start, index(k // snapshot.row * snapshot.panel_stride))
    return buffer.in_bytes(emit.add(panel, emit.multiply(outer, index(scale))))


def _of_warpgroup(spread: Spread) -> list[Digit]:
    """The parts of its digits that tell warpgroups apart."""
    digits = []
    for divisor, radix, stride in spread.digits:
        inside = max(1, WARPGROUP_LANES // divisor)
        digits += [Digit(divisor * inside, radix // inside, stride * inside)] * (radix > inside)
    return digits
