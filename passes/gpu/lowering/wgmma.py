"""`mma` on a warpgroup's wgmma, which takes 64 rows at a time."""

from mlir import ir

from tilemlir.dialects import xir
from tilemlir.passes.gpu.lowering.atoms import OUTPUTS, Elements, fragment, words_of_a
from tilemlir.passes.gpu.lowering.evaluator import Evaluator
from tilemlir.passes.gpu.schedule.forms import WARPGROUP_LANES, Operand, Product
from tilemlir.passes.gpu.schedule.layout import Digit, Spread
from tilemlir.passes.lowering.emitter import Packet, index


def multiply(ev: Evaluator, product: Product, seeds: Elements, held: Elements | None) -> Elements:
    totals = Elements()
    for row in product.sweep.layout.spreads[0].offsets[::2]:
        result = issue(ev, product, seeds, fragments(ev, product, held, row), row)
        totals |= outputs(ev, product, result, row)
    return totals


def fragments(ev: Evaluator, product: Product, held: Elements | None, row: int = 0) -> list[ir.Value]:
    """One vector if A is in registers, and otherwise none."""
    assert product.atom
    if held is None:
        return []
    steps = range(0, product.b.sweep.shape[0], product.atom.terms)
    return [fragment(ev, [each for k in steps for each in words_of_a(held, row, k, product.atom)])]


def accumulator(ev: Evaluator, product: Product, seeds: Elements, row: int = 0) -> ir.Value:
    return fragment(ev, [seeds[place] for place in _places(product, row)])


def outputs(ev: Evaluator, product: Product, result: ir.Value, row: int = 0) -> Elements:
    packet = Packet(str(result.type.element_type), result, 0, True)
    return {place: ev.emit.extract(packet, number) for number, place in enumerate(_places(product, row))}


def issue(
    ev: Evaluator, product: Product, seeds: Elements, words: list[ir.Value], row: int = 0, is_running: bool = False
) -> ir.Value:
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
    left, named = words or _start(ev, a, down, row), [name for name, holds in units.items() if holds]
    c, right = accumulator(ev, product, seeds, row), _start(ev, b, across, 0)
    return xir.WgmmaOp.create(c, right, left, atom.operand, named, terms=b.sweep.shape[0], **strides).result


def _places(product: Product, row: int) -> list[tuple[int, int]]:
    return [(row + r, column + c) for column in product.sweep.layout.spreads[1].offsets[::2] for r, c in OUTPUTS]


def _start(ev: Evaluator, operand: Operand, spread: Spread, first: int) -> list[ir.Value]:
    """A warpgroup's rows or columns are whole panels if those run along them, and otherwise rows of each panel."""
    assert operand.snapshot
    emit, snapshot, buffer = ev.emit, operand.snapshot, ev.buffers[operand.snapshot]
    scale = snapshot.row if operand.minor == operand.k_axis else snapshot.panel_stride // snapshot.row
    outer = emit.add(ev.part(_of_warpgroup(spread)), index(first))
    return buffer.in_bytes(emit.add(buffer.start, emit.multiply(outer, index(scale))))


def _of_warpgroup(spread: Spread) -> list[Digit]:
    """The parts of its digits that tell warpgroups apart."""
    digits = []
    for divisor, radix, stride in spread.digits:
        inside = max(1, WARPGROUP_LANES // divisor)
        digits += [Digit(divisor * inside, radix // inside, stride * inside)] * (radix > inside)
    return digits
