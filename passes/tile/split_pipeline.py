"""Shares a long pipeline among several programs, for launches that have too few to keep a target busy."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from math import ceil, inf, isfinite, prod

from mlir import ir

from tilemlir.dialects import build, tile
from tilemlir.errors import PlanError
from tilemlir.passes.analysis.graph import Graph
from tilemlir.passes.analysis.hardware import Hardware
from tilemlir.passes.analysis.merges import EXTREMES, MERGED_ELEMENTS, Merge, splittable_loop, step_of
from tilemlir.passes.analysis.nodes import For, Node, Parallel, Value, splat_of
from tilemlir.passes.analysis.parts import Cut
from tilemlir.passes.analysis.recorded_plan import recorded_plan
from tilemlir.passes.analysis.sizes import round_up
from tilemlir.passes.analysis.typical import Typical
from tilemlir.passes.base import TilePass, error_at
from tilemlir.passes.planner.geometry import check_splits
from tilemlir.passes.tile.cut_programs import cut_all_writes
from tilemlir.passes.tile.nests import at_least, digits_of, end_of, move_body, product_of, replace_nest
from tilemlir.plan import Plan

_WORKSPACE_BYTES = 64 << 20
_ROW_ELEMENTS = 16
_LOWEST = {"f32": -(2 - 2**-23) * 2.0**127, "f64": -sys.float_info.max}


@dataclass(frozen=True)
class SplitPipeline(TilePass):
    """Run each program's pipeline in `splits` parts (by default the plan's), which a second nest merges in order.

    It needs carries that are sums, extremes, or the sums of an online softmax, and refuses a precise kernel. A serial
    loop is split only if that changes no bit. The parts meet in workspaces of a fixed size, so a launch with more
    programs than those hold goes round again. Where programs are few, each merges only some rows of a tile.

        tile.parallel(%n) {                    tile.parallel(%n, %splits) { %t = scf.for ...; tile.store(%parts, %t) }
          %t = scf.for ...             ->      tile.parallel(%n, %c1) { %t = the sum of %parts; tile.store(%out, %t) }
          tile.store(%out, %t) }
    """

    name = "tile-split-pipeline"
    splits: int | None = None

    def run_on_kernel(self, function: ir.Operation) -> None:
        splits = Plan(pipeline_splits=self.splits)._over(recorded_plan(function)).pipeline_splits or 1
        if splits == 1:
            return
        graph = Graph(function)
        graph.require_sizes()
        if reason := check_splits(graph, splits):
            raise error_at(function, reason, PlanError)
        found, (root,) = splittable_loop(graph), graph.roots
        assert not isinstance(found, str)
        place, (loop, merges) = root.blocks[0].nodes.index(found[0]), found
        programs = prod(max(1.0, Typical(graph).of(count)) for count in root.operands)
        size = splits * sum(prod(_padded(each.shape)) * each.itemsize for each in loop.results)
        capacity = max(1, min(ceil(programs), _WORKSPACE_BYTES // max(1, size)))
        with ir.InsertionPoint(root.operation), root.operation.location:
            types = [
                ((capacity * splits, *_padded(each.shape)), build.element_of(each.handle.type)) for each in loop.results
            ]
            workspaces = [tile.WorkspaceOp.create(*each).result for each in types]
            length = len(root.blocks[0].nodes)
            _in_rounds(root, capacity, splits)
        parts, merge = Graph(function).roots
        with parts.operation.location:
            _keep_parts(merges, parts, parts.blocks[0].nodes[place - length], workspaces, splits)
            totals = _merge_parts(merges, merge, merge.blocks[0].nodes[place - length], workspaces, splits)
            _share_merge(Graph(function), totals, programs / Hardware.of(function).threads)


def _padded(shape: Sequence[int]) -> tuple[int, ...]:
    return (*shape[:-1], round_up(shape[-1], _ROW_ELEMENTS)) if shape else ()


def _in_rounds(root: Node, capacity: int, splits: int) -> None:
    """Replace a root by a loop of two copies of it, each over a program's place in its round and a part."""
    counts = [at_least(count.handle, 0) for count in root.operands]
    total, most = product_of(counts), build.index(capacity)

    def one_round(number: ir.Value, _: list[ir.Value]) -> list[ir.Value]:
        programs, indices = tile.RangeOp.create(total, most, number), []

        def decode(numbers: list[ir.Value]) -> None:
            indices.extend(digits_of(build.op("arith.addi", programs.start, numbers[0]), counts))

        one = build.index(1)
        nest = tile.ParallelOp.create([programs.length, build.index(splits)], decode)
        replace_nest(root, nest, indices)
        nest.operation.clone().operation.operands[1] = one
        return []

    # The loop stands before the root, which is gone by the time that the loop is finished.
    build.loop(build.index(0), tile.CountOp.create(total, most).result, build.index(1), [], one_round)


def _slot(nest: Node, part: ir.Value, carry: Value, splits: int) -> tile.Subscript:
    first = build.op("arith.muli", nest.blocks[0].arguments[0].handle, build.index(splits))
    starts = [build.op("arith.addi", first, part), *[build.index(0)] * len(carry.shape)]
    return tile.Subscript(starts, _lengths(carry), (-1, *range(len(carry.shape))))


def _lengths(carry: Value) -> list[ir.Value]:
    return [
        build.index(size) if each is None else each.handle
        for size, each in zip(carry.shape, carry.lengths, strict=True)
    ]


def _spread(value: ir.Value, carry: Value) -> ir.Value:
    """A scalar, or a tile along the carry's first axis, in the carry's shape."""
    rank = len(build.shape_of(value.type))
    return (
        value
        if rank == len(carry.shape)
        else tile.ReindexOp.create(value, carry.shape, _lengths(carry), range(rank)).result
    )


def _filled(number: float, carry: Value) -> ir.Value:
    return _spread(build.constant(number, build.element_of(carry.handle.type)), carry)


def _inside(access: tile.SubscriptOp, carry: Value) -> tile.SubscriptOp:
    access.operation.attributes["in_bounds"] = build.integers_attr([1] * (1 + len(carry.shape)))
    return access


def _keep_parts(merges: Sequence[Merge], nest: Node, loop: Node, workspaces: Sequence[ir.Value], splits: int) -> None:
    body, part, counter = nest.blocks[0], nest.blocks[0].arguments[1].handle, loop.blocks[0].arguments[0]
    for node in reversed(body.nodes[body.nodes.index(loop) + 1 : -1]):
        node.operation.erase()
    with ir.InsertionPoint(loop.operation):
        trips, zero = loop.operands[1].handle, build.index(0)
        share = tile.CountOp.create(trips, build.index(splits)).result
        first = build.op("arith.muli", share, part)
        left = build.op("arith.subi", build.op("arith.maxsi", trips, zero), first)
        loop.operation.operands[1] = build.op("arith.minsi", left, share)
        for number, (carry, merge) in enumerate(zip(loop.results, merges, strict=True)):
            if merge.combine not in EXTREMES:
                loop.operation.operands[3 + number] = _filled(-0.0, carry)
    for top in {merge.top for merge in merges if merge.top is not None}:
        _keep_finite(loop, top, part)
    with ir.InsertionPoint(loop.blocks[0].nodes[0].operation):
        shifted = build.op("arith.addi", counter.handle, first)
        counter.handle.replace_all_uses_except(shifted, shifted.owner.operation)
    with ir.InsertionPoint(body.nodes[-1].operation):
        for carry, workspace in zip(loop.results, workspaces, strict=True):
            always = build.constant(1, build.integer(1))
            _inside(tile.StoreOp.create(workspace, carry.handle, always, _slot(nest, part, carry, splits)), carry)


def _keep_finite(loop: Node, number: int, part: ir.Value) -> None:
    """A later part that has seen only -inf must not make the NaNs that the whole loop makes only at its start."""
    assert isinstance(loop, For)
    step = step_of(loop)
    top, end, first = step.yields[number], step.block.nodes[-1], splat_of(loop.initial[number])
    is_guarded = all(user is end or user.name in ("arith.cmpf", "arith.select") for user in top.users)
    if is_guarded or (first is not None and isfinite(first)):
        return
    assert top.node
    with ir.InsertionPoint(loop.operation):
        bounds = (build.constant(each, build.element_of(top.handle.type)) for each in (-inf, _LOWEST[top.element]))
        floor = build.op("arith.select", build.compare("eq", part, build.index(0)), *bounds)
    with ir.InsertionPoint.after(top.node.operation):
        base = build.op("arith.maximumf", top.handle, _spread(floor, loop.results[number]))
    top.handle.replace_all_uses_except(base, [base.owner.operation, end.operation])


def _merge_parts(
    merges: Sequence[Merge], nest: Node, loop: Node, workspaces: Sequence[ir.Value], splits: int
) -> list[ir.Value]:
    def load(workspace: ir.Value, carry: Value, part: int) -> ir.Value:
        fill, place = build.constant(0, workspace.type.element_type), _slot(nest, build.index(part), carry, splits)
        return _inside(tile.LoadOp.create(workspace, fill, place, carry.shape), carry).result

    with ir.InsertionPoint(loop.operation):
        parts = [[load(*pair, part) for part in range(splits)] for pair in zip(workspaces, loop.results, strict=True)]
        merged: dict[int, ir.Value] = {}
        for number, merge in sorted(enumerate(merges), key=lambda entry: entry[1].top is not None):
            terms, combine = parts[number], partial(build.op, merge.combine)
            if merge.top is not None:
                fading = _fading(merged[merge.top], loop.results[merge.top], merge.exponential)
                factors = (_spread(fading(each), loop.results[number]) for each in parts[merge.top])
                terms = [build.op("arith.mulf", term, factor) for term, factor in zip(terms, factors, strict=True)]
            merged[number] = reduce(combine, terms, loop.operands[3 + number].handle)
    for number, carry in enumerate(loop.results):
        carry.handle.replace_all_uses_with(merged[number])
    loop.operation.erase()
    return list(merged.values())


def _share_merge(graph: Graph, totals: Sequence[ir.Value], busy: float) -> None:
    """Give each program of the merge some rows, where with all of them only a share `busy` of the threads has work."""
    root, largest = graph.roots[-1], max((graph.values[each] for each in totals), key=lambda each: each.size)
    if not largest.shape:
        return
    rows = max(largest.shape[0] * busy, MERGED_ELEMENTS * largest.shape[0] / max(1, largest.size), 1)
    cut = Cut(0, 1 << int(rows).bit_length() - 1)
    if cut.size >= largest.shape[0] or not cut_all_writes(graph, root, largest, cut):
        return
    with ir.InsertionPoint(root.operation):
        root.operation.operands[1] = build.index(ceil(largest.shape[0] / cut.size))
    root = Graph(graph.function).roots[-1]
    inner = next(each for each in root.body.nodes if isinstance(each, Parallel))
    piece, arms = root.indices[1].handle, []

    def arm() -> list[ir.Value]:
        arms.append(ir.InsertionPoint.current.block)
        return []

    with ir.InsertionPoint(inner.operation):
        build.branch(build.compare("slt", piece, inner.counts[0].handle), [], arm)
    move_body(inner, end_of(arms[0]), [piece])


def _fading(top: ir.Value, carry: Value, exponential: str) -> Callable[[ir.Value], ir.Value]:
    """What a part's sums are multiplied by, given its own top."""
    base = build.op("arith.select", build.compare("oeq", top, _filled(-inf, carry)), _filled(0, carry), top)
    return lambda own: build.op(exponential, build.op("arith.subf", own, base))
