"""`mma` on the matrix instructions of one packet."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial, reduce
from itertools import product as pairs
from typing import NamedTuple

from mlir import ir

from tilemlir.dialects import xir
from tilemlir.hardware.atoms import Atom
from tilemlir.passes.analysis.nodes import Mma
from tilemlir.passes.gpu.lowering.evaluator import Evaluator
from tilemlir.passes.gpu.lowering.sweeps import declare
from tilemlir.passes.gpu.schedule.forms import ACCESS_BYTES, Operand, Product
from tilemlir.passes.gpu.schedule.layout import Digit
from tilemlir.passes.lowering.addressing import Mask
from tilemlir.passes.lowering.emitter import Packet, index

Elements = dict[tuple[int, ...], Packet]
"""A lane's scalars of a matrix, by their offsets."""
# The offsets of the pairs in each fragment of `xir.mma`: along m or n, and along k.
PAIRS_OF_A = ((0, 0), (8, 0), (0, 8), (8, 8))
_PAIRS_OF_B = ((0, 0), (0, 8), (8, 0), (8, 8))
OUTPUTS = ((0, 0), (0, 1), (8, 0), (8, 1))
# In a square of 8, a lane has one pair of neighbours.
_ROW, _PAIR = Digit(4, 8, 1), Digit(1, 4, 2)


def fragment(ev: Evaluator, scalars: Sequence[Packet]) -> ir.Value:
    with ev.emit.vectors_of(len(scalars)):
        return ev.emit.vector(ev.emit.assemble(scalars))


def words_of_a(held: Elements, row: int, k: int, atom: Atom) -> list[Packet]:
    return [held[row + r, k + c * atom.terms // 16] for r, c in PAIRS_OF_A]


class Fragments(NamedTuple):
    """The operands of one step of terms: a vector of four words for each 16 rows of A, and each 16 columns of B."""

    lefts: list[ir.Value]
    rights: list[ir.Value]


def on_atoms(ev: Evaluator, product: Product, totals: Elements, held: Elements | None) -> Elements:
    return add_steps(ev, product, totals, steps_of(ev, product, held))


def on_shared_terms(node: Mma, ev: Evaluator, product: Product, totals: Elements, held: Elements | None) -> Elements:
    """Each of the packets with the same outputs sums a run of the terms, and then adds up all their sums."""
    emit, sharers, partials, element = ev.emit, product.sharers, product.partials, node.result.element
    assert sharers and partials
    own = on_atoms(ev, product, dict.fromkeys(totals, emit.number(0, element)), held)
    places, buffer, count, lanes = list(totals), ev.buffers[partials], len(OUTPUTS), ev.context.lanes
    # Each lane writes its outputs of one instruction side by side.
    runs = {start * lanes: places[start : start + count] for start in range(0, len(places), count)}

    def at(start: int, period: int) -> Packet:
        first = emit.add(buffer.start, ev.part([Digit(1, period, count)]))
        return emit.lanes(emit.add(first, index(start)), count)

    add = partial(emit.apply, "arith.addf" if element == "f32" else "arith.addi")
    sums: Elements = {}
    ev.hazards.touch(writes=[partials])
    with emit.vectors_of(count):
        for start, run in runs.items():
            ev.memory.write(buffer.region, at(start, lanes), emit.assemble([own[each] for each in run]), Mask())
    declare(ev, product.sweep, [node], [partials])
    with emit.vectors_of(count):
        for start, run in runs.items():
            starts = range(start, start + lanes * count, sharers.divisor * count)
            parts = [ev.memory.read(buffer.region, at(each, sharers.divisor), Mask()) for each in starts]
            total = reduce(add, parts, emit.assemble([totals[each] for each in run]))
            sums.update(zip(run, emit.split(total), strict=True))
    return sums


def steps_of(ev: Evaluator, product: Product, held: Elements | None) -> Iterator[Fragments]:
    """Each step is read when it is asked for."""
    (down, across), atom = product.sweep.layout.spreads, product.atom
    assert atom
    matrices = partial(_matrices, ev, product.sharers)
    for k in range(0, product.own_terms, atom.terms):
        if held is None:
            lefts = [matrices(product.a, down.digits, row, k) for row in down.offsets[::2]]
        else:
            lefts = [fragment(ev, words_of_a(held, row, k, atom)) for row in down.offsets[::2]]
        yield Fragments(lefts, [matrices(product.b, across.digits, each, k) for each in across.offsets[::4]])


def add_steps(ev: Evaluator, product: Product, totals: Elements, steps: Iterable[Fragments]) -> Elements:
    emit, (down, across), atom = ev.emit, product.sweep.layout.spreads, product.atom
    assert atom
    atoms = {
        (row, column): fragment(ev, [totals[row + r, column + c] for r, c in OUTPUTS])
        for row, column in pairs(down.offsets[::2], across.offsets[::2])
    }
    for lefts, rights in steps:
        for (column, words), half in pairs(zip(across.offsets[::4], rights, strict=True), range(2)):
            with emit.vectors_of(2):
                both = Packet("i32", words, 0, True)
                right = emit.shuffle(both, both, (2 * half, 2 * half + 1)).value
            for row, left in zip(down.offsets[::2], lefts, strict=True):
                place = row, column + 8 * half
                atoms[place] = xir.MmaOp.create(left, right, atoms[place], atom.operand).result
        ev.start_copies()
    return _taken_apart(ev, atoms, OUTPUTS)


def on_squares(ev: Evaluator, product: Product, totals: Elements, held: Elements | None) -> Elements:
    down, across = product.sweep.layout.spreads
    rows, columns = down.offsets, across.offsets[::2]
    atoms = {(r, c): fragment(ev, [totals[r, c], totals[r, c + 1]]) for r, c in pairs(rows, columns)}
    for k in range(0, product.b.sweep.shape[0], 8):
        if held is None:
            lefts = [fragment(ev, _pair(ev, product.a, down.digits, row, k, True)) for row in rows]
        else:
            lefts = [fragment(ev, [held[row, k], held[row, k + 1]]) for row in rows]
        for column in columns:
            right = fragment(ev, _pair(ev, product.b, across.digits, column, k, False))
            for row, left in zip(rows, lefts, strict=True):
                total = atoms[row, column]
                atoms[row, column] = xir.SquareMmaOp.create(left, right, total, product.a.value.element).result
    return _taken_apart(ev, atoms, OUTPUTS[:2])


def _taken_apart(ev: Evaluator, atoms: dict[tuple[int, int], ir.Value], places: Sequence[tuple[int, int]]) -> Elements:
    return {
        (row + r, column + c): ev.emit.extract(Packet(str(atom.type.element_type), atom, 0, True), number)
        for (row, column), atom in atoms.items()
        for number, (r, c) in enumerate(places)
    }


def _word(ev: Evaluator, halves: Sequence[Packet]) -> Packet:
    with ev.emit.vectors_of(2):
        return ev.emit.extract(ev.emit.recast(ev.emit.assemble(halves), "i32", 1), 0)


def _of_packet(ev: Evaluator, digits: Sequence[Digit]) -> list[Digit]:
    """Those that tell packets apart."""
    return [digit for digit in digits if digit.divisor >= ev.schedule.hardware.packet_width]


def _pair(ev: Evaluator, operand: Operand, digits: Sequence[Digit], outer: int, k: int, along_k: bool) -> list[Packet]:
    """This lane's two elements of a square of 8, which are neighbours along k or along the other axis."""
    emit = ev.emit
    assert operand.snapshot
    buffer = ev.buffers[operand.snapshot]
    other = emit.add(ev.part([_ROW if along_k else _PAIR, *_of_packet(ev, digits)]), index(outer))
    term = emit.add(ev.part([_PAIR if along_k else _ROW]), index(k))
    with emit.vectors_of(2):
        other, term = (other, emit.lanes(term, 2)) if along_k else (emit.lanes(other, 2), term)
        offset = buffer.offset((other, term) if operand.k_axis else (term, other))
        return emit.split(ev.memory.read(buffer.region, offset, Mask()))


def _matrices(
    ev: Evaluator, sharers: Digit | None, operand: Operand, digits: Sequence[Digit], outer: int, k: int
) -> ir.Value:
    """The fragments of 16 rows or columns and one step of terms, which for A go down first and for B along k first."""
    emit, snapshot = ev.emit, operand.snapshot
    assert snapshot and snapshot.minor is not None
    if not snapshot.panel_stride:
        places = PAIRS_OF_A if operand.k_axis else _PAIRS_OF_B
        words = [_word(ev, _pair(ev, operand, digits, outer + r, k + c, True)) for r, c in places]
        return fragment(ev, words)
    spreads = [
        [Digit(divisor, 2, ACCESS_BYTES // operand.value.itemsize if axis == operand.k_axis else 8)]
        for axis, divisor in enumerate((8, 16))
    ]
    spreads[1 - operand.k_axis] += _of_packet(ev, digits)
    spreads[operand.k_axis] += filter(None, [sharers])
    spreads[1 - operand.minor].append(Digit(1, 8, 1))
    starts, buffer = (outer, k) if operand.k_axis else (k, outer), ev.buffers[snapshot]
    position = [emit.add(ev.part(each), index(start)) for each, start in zip(spreads, starts, strict=True)]
    offset = buffer.offset(position[::-1] if operand.is_transposed else position)
    base, distance = buffer.in_bytes(offset)
    return xir.LoadMatricesOp.create(base, distance, operand.minor != operand.k_axis).result
