"""What the passes that rebuild nests share."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from math import prod

from mlir import ir

from tilemlir.dialects import build, tile
from tilemlir.passes.analysis.graph import OPEN, Graph
from tilemlir.passes.analysis.nodes import Loop, Mma, Node, Value
from tilemlir.passes.analysis.recorded_plan import recorded_plan
from tilemlir.passes.analysis.typical import Typical
from tilemlir.passes.planner.geometry import automatic_domains

_USUAL_SIZE = 128
# In elements of a tile: the work of an op on scalars, and the terms of a product that take as long as one.
_SCALAR_WORK, _TERMS_AN_ELEMENT = 0.25, 8


def product_of(values: Iterable[ir.Value]) -> ir.Value:
    first, *others = list(values) or [build.index(1)]
    return reduce(partial(build.op, "arith.muli"), others, first)


def at_least(value: ir.Value, least: int) -> ir.Value:
    return build.op("arith.maxsi", value, build.index(least))


def digits_of(number: ir.Value, counts: Sequence[ir.Value]) -> list[ir.Value]:
    """The point of a grid that has this number in row-major order."""
    digits = []
    for count in reversed(counts[1:]):
        radix = at_least(count, 1)
        digits.append(build.op("arith.remui", number, radix))
        number = build.op("arith.divui", number, radix)
    return [number, *reversed(digits)][: len(counts)]


def end_of(block: ir.Block) -> ir.Operation:
    return block.operations[len(block.operations) - 1].operation


def move_body(nest: Node, before: ir.Operation, indices: Sequence[ir.Value]) -> None:
    """Move a nest's ops, which then read `indices` in place of its own, and erase it."""
    for argument, index in zip(nest.blocks[0].arguments, indices, strict=True):
        argument.handle.replace_all_uses_with(index)
    for view in list(nest.operation.regions[0].blocks[0].operations)[:-1]:
        view.operation.move_before(before)
    nest.operation.erase()


def replace_nest(old: Node, new: tile.ParallelOp, indices: Sequence[ir.Value]) -> None:
    """Append a nest's ops to another nest, which takes its marks too."""
    for name in old.operation.attributes:
        new.operation.attributes[name] = old.operation.attributes[name]
    move_body(old, end_of(new.body), indices)


def typical_programs(graph: Graph, counts: Iterable[Value]) -> float:
    with _usual_sizes(graph) as typical:
        return prod(max(1.0, typical.of(count)) for count in counts)


def typical_work(graph: Graph, nodes: Iterable[Node], owner: Node | None) -> float:
    """How many elements the ops make or take in one trip of their owner, or in all."""
    total = 0.0
    with _usual_sizes(graph) as typical:
        for node in nodes:
            loops = (each for each in node.ancestors() if isinstance(each, Loop) and (not owner or owner.holds(each)))
            trips = prod(max(1.0, typical.of(count)) for loop in loops for count in loop.counts)
            sizes = (*node.shape, node.a.shape[-1]) if isinstance(node, Mma) else node.shape
            elements = prod(map(typical.length, sizes, node.lengths)) if node.lengths else _SCALAR_WORK
            total += trips * (elements / _TERMS_AN_ELEMENT if isinstance(node, Mma) else elements)
    return total


@contextmanager
def _usual_sizes(graph: Graph) -> Iterator[Typical]:
    """For guesses before planning."""
    graph.resize([_USUAL_SIZE] * automatic_domains(graph))
    yield Typical(graph)
    graph.resize([OPEN] * automatic_domains(graph))


def pins_axes_of(function: ir.Operation, root: Node) -> bool:
    """Whether the user's plan speaks of a root's axes, which must then stay as they are.

    A plan for another rank may be the planner's own, for the merged nest.
    """
    plan = recorded_plan(function)
    return len(plan.root_axis_order or plan.root_axis_tiles or ()) == len(root.operands)
