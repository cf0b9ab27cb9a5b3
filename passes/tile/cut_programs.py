"""Computes tiles that are too large for a program's fast memory a few rows at a time."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod

from mlir import ir

from tilemlir.dialects import build, tile
from tilemlir.passes.analysis.atoms import atoms_for
from tilemlir.passes.analysis.graph import OPEN, Graph, static_length
from tilemlir.passes.analysis.hardware import Hardware
from tilemlir.passes.analysis.nodes import ArrayAccess, Block, Load, Mma, Node, Parallel, Reduce, Value, Write
from tilemlir.passes.analysis.parts import Cut, Part, parts_behind
from tilemlir.passes.analysis.readers import is_free, may_alias, same_elements
from tilemlir.passes.base import TilePass, remark
from tilemlir.passes.tile.simplify import Simplify
from tilemlir.passes.tile.slicer import InPlace, Slicer

# In elements: the tiles that are cut, and the most that a piece has.
_LIMITS_OF_A_GPU, _LIMITS_OF_A_CPU = (1 << 15, 1 << 14), (1 << 17, 1 << 15)
# The rows of a matrix instruction, which a piece of a product keeps.
_ATOM_ROWS = 64
# A longer axis is left whole, since the sums over its pieces are not compensated.
_MOST_SUMMED = 1024
_MOST_CUTS = 6


@dataclass(frozen=True)
class CutPrograms(TilePass):
    """Cut an oversized tile along an axis that its readers either keep or sum over, and on a GPU a batch of products.

        %v = tile.load(%x) : tensor<64x4096xf32>           %s = scf.for (16 pieces) {
        tile.store(%y, %v)                           ->      %v = tile.load(%x) : tensor<4x4096xf32>
        %s = tile.reduce(%v) {axes = [0]}                    tile.store(%y, %v); tile.reduce(%v, %s) }

    Where nothing is summed, the pieces are the programs of an inner nest, which `tile-merge-nests` can take further.
    """

    name = "tile-cut-programs"

    def run_on_kernel(self, function: ir.Operation) -> None:
        hardware = Hardware.of(function)
        for _ in range(_MOST_CUTS):
            graph = Graph(function)
            if not any(_try(graph, *each) for each in _wanted_cuts(graph, hardware)):
                return
            Simplify().run_on_kernel(function)


def _wanted_cuts(graph: Graph, hardware: Hardware) -> Iterator[tuple[Value, Cut]]:
    limit, piece = _LIMITS_OF_A_GPU if hardware.is_gpu else _LIMITS_OF_A_CPU
    for root in graph.roots:
        products = [node for node in graph.inside(root) if isinstance(node, Mma)]
        for node in products:
            if len(node.shape) > 2 and atoms_for(node, hardware):
                yield node.result, Cut(0, 1, drops=True)
        if products and not hardware.is_gpu:
            continue  # A CPU's products block themselves.
        made = (each for node in products or graph.inside(root) for each in node.results if not is_free(each))
        largest = max(made, key=_elements, default=None)
        if largest is None or _elements(largest) <= limit:
            continue
        sizes = largest.shape
        for axis in sorted(range(len(sizes)), key=lambda axis: -sizes[axis] if products else sizes[axis]):
            rows = 1 << max(0, (piece * sizes[axis] // _elements(largest)).bit_length() - 1)
            rows = max(rows, _ATOM_ROWS) if products else rows
            if rows < sizes[axis] < _elements(largest):
                yield largest, Cut(axis, rows, drops=rows == 1)


def _elements(value: Value) -> int:
    """Of the axes whose size is not the planner's to choose."""
    return prod(size for size in value.shape if size != OPEN)


def _try(graph: Graph, target: Value, cut: Cut) -> bool:
    assert target.node
    for owner in reversed([each for each in target.node.ancestors() if each.root or isinstance(each, Parallel)]):
        block = next(each for each in owner.blocks if any(n is target.node or n.holds(target.node) for n in each.nodes))
        sinks = dict(_sinks(block, target, cut))
        if sinks and (later := _to_delay(graph, sinks, target, cut)) is not None:
            size = "position" if cut.size == 1 else f"{cut.size} positions"
            remark(target.node.operation, f"this tile is computed for each {size} of its axis {cut.axis} in turn")
            _rewrite(sinks, later, target, cut)
            return True
    return False


def cut_all_writes(graph: Graph, root: Parallel, target: Value, cut: Cut) -> bool:
    """If that can be done, give all that a root's programs write to one inner nest, with a program for each piece."""
    sinks = dict(_sinks(root.body, target, cut))
    if set(sinks) != {node for node in graph.inside(root) if node.has_effect} or not sinks:
        return False
    if (later := _to_delay(graph, sinks, target, cut)) is not None:
        _rewrite(sinks, later, target, cut)
    return later is not None


def _inputs(sink: Node, cut: Cut) -> list[Part]:
    pieces = sink.tiles if isinstance(sink, Reduce) else sink.operands
    return [(each, cut if each.shape and each in pieces else None) for each in sink.operands]


def _sinks(block: Block, target: Value, cut: Cut) -> Iterator[tuple[Node, Cut]]:
    """The writes and the reductions that run along the cut axis, each with its own cut."""
    for node in block.nodes:
        is_free = isinstance(node, Reduce) and node.policy == "unordered_tree" and node.identity is not None
        axes = node.axes if isinstance(node, Reduce) and is_free and target.shape[cut.axis] <= _MOST_SUMMED else ()
        for axis in range(len(node.shape)) if isinstance(node, Write) and not node.results else axes:
            own = cut._replace(axis=axis)
            is_alike = _is_alike(node.shape, node.lengths, own, target, cut)
            if is_alike and (target, cut) in InPlace(node).behind(_inputs(node, own)):
                yield node, own
                break


def _is_alike(shape: Sequence[int], lengths: Sequence[Value | None], own: Cut, target: Value, cut: Cut) -> bool:
    one, other = (shape[own.axis], lengths[own.axis]), (target.shape[cut.axis], target.lengths[cut.axis])
    is_same = one == other or (
        one[0] == other[0] and static_length(*one) is not None and static_length(*one) == static_length(*other)
    )
    return is_same and own.size == cut.size


def _to_delay(graph: Graph, sinks: Mapping[Node, Cut], target: Value, cut: Cut) -> list[Node] | None:
    """The pieces run where the last sink stands. Returns the ops that must wait for them, or None if one cannot."""
    *_, last = sinks
    block, slicer = last.block, InPlace(last)
    parts = slicer.behind(part for sink in sinks.items() for part in _inputs(*sink))
    if not all(_is_alike(value.shape, value.lengths, own, target, cut) for value, own in parts if own):
        return None
    waiting, later = {result for sink in sinks for result in sink.results}, []
    for node in block.nodes[: block.nodes.index(last)]:
        if node not in sinks and waiting & {each for inner in (node, *graph.inside(node)) for each in inner.operands}:
            waiting.update(node.results)
            later.append(node)
    others = (node for node in graph.nodes if node.has_effect and node not in sinks)
    still = [*((each, None) for node in others for each in node.operands), *(p for p in parts if slicer.is_given(*p))]
    still += [(each, None) for owner in last.ancestors() for inner in owner.blocks for each in inner.yields]
    live = parts_behind(still, last, lambda value, _: value.node in sinks)
    if (target, None) in live or any(value in waiting for value, _ in parts):
        return None
    loads: dict[Node, Cut | None] = {
        value.node: own for value, own in parts if isinstance(value.node, Load) and not slicer.is_given(value, own)
    }
    return later if _may_move(graph, {**loads, **sinks}, parts, later) else None


def _may_move(graph: Graph, moved: Mapping[Node, Cut | None], parts: Collection[Part], later: Sequence[Node]) -> bool:
    """Whether the accesses that move keep their order with all that they may meet."""
    roots = {node.root for node in moved}
    # A load that comes into its root passes all that has run since.
    accesses = [node for node in graph.all(ArrayAccess) if node.root in roots or None in roots]
    delayed = [each for each in accesses if any(node is each or node.holds(each) for node in later)]
    for one, other in product((*(each for each in moved if each.subscript), *delayed), accesses):
        if one is other or not (one.has_effect or other.has_effect) or not may_alias(one, other):
            continue
        load, write = sorted((one, other), key=lambda each: each.position)
        is_update = (
            isinstance(load, Load) and write in moved and load.block is write.block and same_elements(load, write)
        )
        if not is_update or {own for value, own in parts if value is load.result} != {moved[write]}:
            return False
    return True


def _rewrite(sinks: Mapping[Node, Cut], later: Sequence[Node], target: Value, cut: Cut) -> None:
    *_, last = sinks
    slicer, sums = InPlace(last), [node for node in sinks if isinstance(node, Reduce)]
    with ir.InsertionPoint(last.operation), last.operation.location:
        extent = slicer.lengths(last.shape, last.lengths)[sinks[last].axis]
        count = tile.CountOp.create(extent, build.index(cut.size)).result

        def piece(number: ir.Value, carries: list[ir.Value]) -> list[ir.Value]:
            slicer.enter(extent, cut, number)
            slicer.make(part for sink in sinks.items() for part in _inputs(*sink))
            remaining, totals = iter(carries), []
            for node, own in sinks.items():
                with node.operation.location:
                    if isinstance(node, Write):
                        slicer.write(node, own, slicer.get(node.mask, own))
                    elif isinstance(node, Reduce):
                        totals += _add_piece(slicer, node, own, [next(remaining) for _ in node.results])
            return totals

        if sums:
            seeds = [_as_result(slicer, *pair) for node in sums for pair in zip(node.seeds, node.results, strict=True)]
            totals = build.loop(build.index(0), count, build.index(1), seeds, piece)
            for old, new in zip((each for node in sums for each in node.results), totals, strict=True):
                old.handle.replace_all_uses_with(new)
        else:
            tile.ParallelOp.create([count], lambda numbers: piece(numbers[0], []))  # type: ignore[arg-type]
    for node in later:
        node.operation.move_before(last.operation)
    for node in sinks:
        node.operation.erase()


def _as_result(slicer: Slicer, seed: Value, result: Value) -> ir.Value:
    if seed.shape or not result.shape:
        return seed.handle
    return tile.ReindexOp.create(
        seed.handle, slicer.shape(result.shape), slicer.lengths(result.shape, result.lengths)
    ).result


def _add_piece(slicer: Slicer, node: Reduce, cut: Cut, totals: list[ir.Value]) -> list[ir.Value]:
    tiles, kept = [slicer.get(each, cut) for each in node.tiles], cut._replace(drops=False)
    lengths = slicer.lengths(node.shape, node.lengths, kept)
    if cut.drops:
        axes = [axis for axis in range(len(node.shape)) if axis != cut.axis]
        tiles = [tile.ReindexOp.create(each, slicer.shape(node.shape, kept), lengths, axes).result for each in tiles]
    return slicer.reduce(node, tiles, totals, lengths, node.axes)
