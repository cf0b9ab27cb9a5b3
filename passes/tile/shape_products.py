"""Gives products the form that a GPU's matrix instructions want."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

from mlir import ir

from tilemlir.dialects import build, tile
from tilemlir.dialects.tile import attributes
from tilemlir.hardware.atoms import FP8
from tilemlir.passes.analysis.atoms import atoms_for, contiguous_tile_axis, transposed_source
from tilemlir.passes.analysis.graph import Graph
from tilemlir.passes.analysis.hardware import Hardware
from tilemlir.passes.analysis.nodes import (
    Constant,
    Count,
    Elementwise,
    For,
    Iota,
    Load,
    Mma,
    Node,
    Range,
    Reindex,
    Reshape,
    Sort,
    Tiling,
    Value,
)
from tilemlir.passes.analysis.parts import Cut
from tilemlir.passes.analysis.readers import is_invariant
from tilemlir.passes.analysis.typical import Typical
from tilemlir.passes.base import TilePass, remark
from tilemlir.passes.replace import find
from tilemlir.passes.tile.nests import at_least, digits_of, product_of
from tilemlir.passes.tile.simplify import Simplify
from tilemlir.passes.tile.slicer import InPlace

# A product with more bytes of terms in a row is cut into trips of the second number.
_DEEPEST_BYTES, _TRIP_BYTES = 1024, 128
_FEW_ROWS, _THIN_TERMS = 32, 256


@dataclass(frozen=True)
class ShapeProducts(TilePass):
    """On a GPU, turn a deep `mma` of loads into a pipeline, and transpose one whose B must pass through registers.

        tile.mma(%a, %b, %c) with 4096 terms        ->    scf.for (64 trips) { tile.mma with 64 terms }
        scf.for { %c = tile.mma(%a, f(%b), %c) }    ->    scf.for { %ct = tile.mma(f(%b).T, %a.T, %ct) }

    Only A can come from registers. B needs them if it is computed from a load, or if its elements do not have 16 bits
    and its terms are not neighbours in memory. Each output keeps its order of terms.

    Loops of products that are perfectly nested become one, where cp.async would otherwise start afresh in each.
    Operands of fp8 are widened to f16 where only that has an atom. Scales that a loop loads after its one product are
    loaded before it, so that the product hides the wait. With TMA, the trips that reproducible mode has fixed get
    shorter for many rows, and longer for few.
    """

    name = "tile-shape-products"

    def run_on_kernel(self, function: ir.Operation) -> None:
        hardware = Hardware.of(function)
        if not hardware.is_gpu or not find(function, tile.MmaOp.name):
            return
        graph = Graph(function)
        if [node for node in graph.all(Mma) if _widen(node, hardware)]:
            graph = Graph(function)
        if [node for node in graph.all(Mma) if _lengthen_trips(graph, node, hardware)]:
            graph = Graph(function)
        while any(_cut_terms(graph, node, hardware) for node in graph.all(Mma)):
            Simplify().run_on_kernel(function)
            graph = Graph(function)
        while hardware.async_copies and any(_join_loops(loop, hardware) for loop in graph.all(For)):
            graph = Graph(function)
        while hardware.async_copies and any(_transpose(node) for node in graph.all(Mma) if atoms_for(node, hardware)):
            graph = Graph(function)
        for node in graph.all(Mma) if hardware.async_copies else ():
            _hoist_scales(node)


def _widen(node: Mma, hardware: Hardware) -> bool:
    if node.a.element not in FP8 or node.is_strict or node.result.element != "f32" or atoms_for(node, hardware):
        return False
    if not any(atom.operand == "f16" for atom in hardware.atoms):
        return False
    with ir.InsertionPoint(node.operation), node.operation.location:
        for number, each in enumerate(node.operation.operands[:2]):
            wide = build.with_element(each.type, ir.F16Type.get())
            node.operation.operands[number] = build.op("arith.extf", each, type=wide)
    return True


def _hoist_scales(product: Mma) -> None:
    nodes = product.block.nodes
    if not isinstance(product.block.owner, For) or sum(isinstance(each, Mma) for each in nodes) > 1:
        return
    after = takewhile(lambda each: not (each.has_effect or each.has_blocks), nodes[nodes.index(product) + 1 : -1])
    staying: set[Node | None] = {product}
    for node in after:
        is_large = isinstance(node, Load) and sum(size != 1 for size in node.shape) > 1
        if is_large or any(each.node in staying for each in node.operands):
            staying.add(node)
        else:
            node.operation.move_before(product.operation)


def _is_an_ordered_chain(node: Mma, hardware: Hardware) -> bool:
    """Whether reproducible mode has fixed the trips of a plain product's loop at a size that suits TMA badly."""
    loop, sources = node.block.owner, (transposed_source(each)[0].node for each in node.operands[:2])
    is_plain = isinstance(loop, For) and node.accumulator in loop.carries and node.order in ("native", "hopper")
    return (
        is_plain and hardware.has_tma and all(isinstance(each, Load) and each.block is node.block for each in sources)
    )


def _has_few_rows(graph: Graph, node: Mma) -> bool:
    rows = node.lengths[-3]
    extent = rows.node.extent if rows and isinstance(rows.node, Range) else rows
    return (Typical(graph).of(extent) if extent else node.shape[-2]) <= _FEW_ROWS


def _most_bytes(graph: Graph, node: Mma, hardware: Hardware) -> int:
    """Of a row's terms. Many rows of 128 leave room for too few stages."""
    return _TRIP_BYTES if _is_an_ordered_chain(node, hardware) and not _has_few_rows(graph, node) else _DEEPEST_BYTES


def _lengthen_trips(graph: Graph, node: Mma, hardware: Hardware) -> bool:
    """A thin product's trips are mostly waits. Steps of 16 terms add in the same order however many a trip has."""
    loop, length = node.block.owner, node.lengths[-1]
    if not (_is_an_ordered_chain(node, hardware) and _has_few_rows(graph, node) and node.a.itemsize == 2):
        return False
    assert isinstance(loop, For)
    terms, count, size = length and length.node, loop.trips.node, node.a.shape[-1]
    if not isinstance(terms, Range) or not isinstance(count, Count) or count.operands != terms.operands[:2]:
        return False
    tiles = [each for each in node.block.nodes if isinstance(each, Load | Reindex)]
    is_bare = len(node.block.nodes) == len(tiles) + 3 and loop.body.yields == [node.result]
    is_bare &= loop.counter.users == [terms] and all(each.lengths.count(length) == 1 for each in tiles)
    is_bare = is_bare and all(_walks_only_terms(each, terms) for each in tiles if isinstance(each, Load))
    if not is_bare or size % 16 or 2 * max(size, *node.shape) > _THIN_TERMS:
        return False
    with ir.InsertionPoint(loop.operation), loop.operation.location:
        longer = terms.operation.operands[1] = build.index(_THIN_TERMS)
        loop.operation.operands[1] = tile.CountOp.create(terms.extent.handle, longer).result
    for each in tiles:
        type = each.result.handle.type
        shape = [_THIN_TERMS if own is length else old for own, old in zip(each.lengths, type.shape, strict=True)]
        each.result.handle.set_type(ir.RankedTensorType.get(shape, type.element_type))
    remark(node.operation, f"the product takes {_THIN_TERMS} terms a trip, in the same order")
    return True


def _walks_only_terms(load: Load, terms: Range) -> bool:
    """Whether one axis of the array follows the range, and nothing else depends on where it starts."""
    axis, subscript = load.lengths.index(terms.length), load.subscript
    walks = zip(subscript.indices, subscript.axes, subscript.steps, strict=True)
    return [each for each in walks if each[0] is terms.start or each[1] == axis] == [(terms.start, axis, 1)]


def _cut_terms(graph: Graph, node: Mma, hardware: Hardware) -> bool:
    rank, terms = len(node.shape), node.a.shape[-1]
    if terms * node.a.itemsize <= _most_bytes(graph, node, hardware) or not node.root:
        return False
    cut = Cut(rank - 1, max(1, _TRIP_BYTES // node.a.itemsize))
    slicer, wanted = InPlace(node), [(node.a, cut), (node.b, cut._replace(axis=rank - 2))]
    parts = [(value, own) for value, own in slicer.behind(wanted) if not slicer.is_given(value, own)]
    is_cheap = all(
        value.node and not value.node.blocks and not isinstance(value.node, Mma | Reshape | Sort) for value, _ in parts
    )
    if not is_cheap or any(own and value.shape[own.axis] != terms for value, own in parts):
        return False
    if not all(is_invariant(graph, value.node) for value, _ in parts if isinstance(value.node, Load)):
        return False
    *lengths, extent = node.operation.operands[3:]

    def trip(number: ir.Value, totals: list[ir.Value]) -> list[ir.Value]:
        slicer.enter(extent, cut, number)
        slicer.make(wanted)
        a, b = (slicer.get(*part) for part in wanted)
        return [_like(node, a, b, totals[0], [*lengths, slicer.length(cut)])]

    with ir.InsertionPoint(node.operation), node.operation.location:
        count, marks = (
            tile.CountOp.create(extent, build.index(cut.size)).result,
            {attributes.PIPELINE: ir.UnitAttr.get()},
        )
        (total,) = build.loop(build.index(0), count, build.index(1), [node.accumulator.handle], trip, marks)
    remark(node.operation, f"the product's {terms} terms run as a pipeline of {cut.size} a trip")
    node.result.handle.replace_all_uses_with(total)
    node.operation.erase()
    return True


def _join_loops(inner: For, hardware: Hardware) -> bool:
    outer, own = inner.block.owner, inner.body.nodes
    if not isinstance(outer, For) or not outer.root or inner.until is not None or outer.until is not None:
        return False
    gathers = any(index.shape for node in own if isinstance(node, Load) for index in node.indices)
    if not any(isinstance(node, Mma) for node in own) or (hardware.has_tma and not gathers):
        return False
    others = [node for node in outer.body.nodes[:-1] if node is not inner]
    if (
        inner.initial != outer.carries
        or outer.body.yields != inner.results
        or any(len(each.users) > 1 for each in outer.carries)
    ):
        return False
    if not all(
        isinstance(node, Constant | Elementwise | Tiling | Iota | Reindex) and node.position < inner.position
        for node in others
    ):
        return False
    steady: list[Node] = []
    for node in others:
        if all(each.block is not outer.body or each.node in steady for each in node.operands):
            steady.append(node)
    if inner.trips.block is outer.body and inner.trips.node not in steady:
        return False
    for node in steady:
        node.operation.move_before(outer.operation)
    with inner.operation.location:
        with ir.InsertionPoint(outer.operation):
            counts = [at_least(each.trips.handle, 0) for each in (outer, inner)]
            inner.operation.operands[1] = product_of(counts)
        for position, operand in enumerate(outer.operands):
            if position != 1:
                inner.operation.operands[position] = operand.handle
        inner.operation.move_before(outer.operation)
        uses = [(use.owner.operation, use.operand_number) for use in inner.counter.handle.uses]
        with ir.InsertionPoint(own[0].operation):
            slow, fast = digits_of(inner.counter.handle, counts)
    for user, position in uses:
        user.operands[position] = fast
    outer.counter.handle.replace_all_uses_with(slow)
    for node in (each for each in others if each not in steady):
        node.operation.move_before(own[0].operation)
    for old, new in zip(outer.results, inner.results, strict=True):
        old.handle.replace_all_uses_with(new.handle)
    remark(inner.operation, "this loop and the one around it run as one pipeline")
    outer.operation.erase()
    return True


def _like(node: Mma, a: ir.Value, b: ir.Value, seed: ir.Value, lengths: Sequence[ir.Value]) -> ir.Value:
    flags = {"unsigned": node.is_unsigned, "tf32": node.allows_tf32} | ({node.order: True} if node.order else {})
    return tile.MmaOp.create(a, b, seed, lengths, **flags).result


def _is_read_in_place(operand: Value, k_axis: int) -> bool:
    """Whether an atom can read the operand from a plain copy of it."""
    source, is_transposed = transposed_source(operand)
    axis = contiguous_tile_axis(source.node) if isinstance(source.node, Load) else None
    return axis is not None and (operand.itemsize == 2 or axis ^ is_transposed == k_axis)


def _is_made_from_loads(value: Value, loop: For) -> bool:
    stack, seen = [value], {value}
    while stack:
        node = stack.pop().node
        if node is None or not (node.is_positionwise or isinstance(node, Iota | Constant)):
            return False
        tiles = {each for each in node.operands if each.shape and each.block is loop.body} - seen
        seen |= tiles
        stack += tiles
    return any(isinstance(each.node, Load) and each.block is loop.body for each in seen)


def _transpose(node: Mma) -> bool:
    loop, carry = node.block.owner, node.accumulator
    if not isinstance(loop, For) or len(node.shape) != 2 or carry not in loop.carries or carry.users != [node]:
        return False
    number = loop.carries.index(carry)
    if node.result.users != loop.body.nodes[-1:] or [each is node.result for each in loop.body.yields].count(True) != 1:
        return False
    if loop.body.yields[number] is not node.result or not _is_read_in_place(node.a, 1):
        return False
    if _is_read_in_place(node.b, 0) or not _is_made_from_loads(node.b, loop):
        return False
    m, n, k = node.operation.operands[3:]
    initial, result = loop.initial[number], loop.results[number]
    if None in initial.lengths:
        return False
    outer = [each.handle for each in initial.lengths if each]
    with node.operation.location:
        with ir.InsertionPoint(loop.operation):
            seed = loop.operation.operands[3 + number] = _flipped(initial.handle, outer)
        for each in (carry, result):
            each.handle.set_type(seed.type)
        with ir.InsertionPoint(node.operation):
            total = _like(
                node, _flipped(node.b.handle, [k, n]), _flipped(node.a.handle, [m, k]), carry.handle, [n, m, k]
            )
        with ir.InsertionPoint.after(loop.operation):
            back = _flipped(result.handle, outer[::-1])
    remark(node.operation, "the product is transposed, so that the operand that needs registers comes first")
    result.handle.replace_all_uses_except(back, back.owner.operation)
    node.result.handle.replace_all_uses_with(total)
    node.operation.erase()
    return True


def _flipped(matrix: ir.Value, lengths: Sequence[ir.Value]) -> ir.Value:
    return tile.ReindexOp.create(matrix, build.shape_of(matrix.type)[::-1], lengths[::-1], [1, 0]).result
