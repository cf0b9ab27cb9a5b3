"""What lowering a kernel takes on every target: its signature, and the ops that only compute scalars."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from math import prod

from mlir import ir

from tilemlir.dialects import build, xir
from tilemlir.passes.analysis.graph import Graph
from tilemlir.passes.analysis.nodes import (
    Assume,
    Block,
    Count,
    Dim,
    Expect,
    Node,
    Range,
    Store,
    Value,
    Workers,
    Workspace,
)
from tilemlir.passes.base import error_at
from tilemlir.passes.lowering.addressing import Mask
from tilemlir.passes.lowering.emitter import ONE, ZERO, Packet, index
from tilemlir.passes.lowering.tiles import ArrayParts, TileEvaluator
from tilemlir.passes.xir.functions import create_function


def replace_kernel(graph: Graph, walker: Callable[[ir.Block], "Walker"], marks: Mapping[str, ir.Attribute]) -> None:
    """Put the XIR function in the place of the Tile one."""
    source, arguments = graph.function, graph.body.arguments
    types = [type for argument in arguments for type in _words(argument)]
    with ir.InsertionPoint(source):
        function = create_function(source.attributes["sym_name"].value, types)
    for name, mark in marks.items():
        function.attributes[name] = mark
    try:
        entry = function.regions[0].blocks[0]
        with ir.InsertionPoint(entry):
            walker(entry).block(graph.body)
            build.effect("func.return")
    except BaseException:
        function.erase()
        raise
    source.erase()


def _words(argument: Value) -> list[ir.Type]:
    if argument.array is None:
        return [argument.handle.type]
    return [build.pointer(), *[build.integer(64)] * (2 * len(argument.array.extents))]


class Walker(ABC):
    def __init__(self, graph: Graph, entry: ir.Block, ev: TileEvaluator) -> None:
        self.emit, self.tiles = ev.emit, ev
        words = iter(entry.arguments)

        def properties(known: Sequence[int | None]) -> list[Packet]:
            return [
                Packet("i64", word) if each is None else index(each) for each, word in zip(known, words, strict=False)
            ]

        for argument in graph.body.arguments:
            if argument.array:
                ev.arrays[argument] = ArrayParts(
                    next(words), properties(argument.array.extents), properties(argument.array.strides)
                )
            else:
                ev.scalars[argument] = Packet(argument.element, next(words))

    @abstractmethod
    def block(self, block: Block) -> list[Packet]:
        """Emit a block. Returns the scalars that it yields."""

    def scalar_op(self, node: Node, mask: Mask) -> None:
        """Any op that has no loop of its own. An inline tile needs nothing here."""
        emit = self.emit
        if isinstance(node, Dim):
            self._bind(node.results, [self.tiles.arrays[node.operands[0]].extents[node.axis]])
        elif isinstance(node, Workspace) and (array := node.result.array):
            extents, strides = ([index(each or 0) for each in known] for known in (array.extents, array.strides))
            total = prod(each or 0 for each in array.extents) * node.result.itemsize
            self.tiles.arrays[node.result] = ArrayParts(xir.SnapshotOp.create(total).result, extents, strides)
        elif isinstance(node, Workers):
            self._bind(node.results, [Packet("i64", xir.WorkersOp.create().result)])
        elif isinstance(node, Expect):
            self._bind(node.results, self._scalars(node.operands[:1]))
        elif isinstance(node, Count):
            self._bind(node.results, [self._ceiling(*self._scalars(node.operands))])
        elif isinstance(node, Range):
            extent, size, number = self._scalars(node.operands)
            start = emit.multiply(number, size)
            self._bind(node.results, [start, emit.minimum(emit.subtract(extent, start), size)])
        elif node.blocks or not (node.results or isinstance(node, Store | Assume) or node is node.block.nodes[-1]):
            raise error_at(node.operation, f"'{node.name}' cannot be lowered")
        elif node.results and not node.result.shape and node.result.constant is None:
            self._bind(node.results[:1], [self.tiles.compute(node, (), mask)])

    def _scalars(self, values: Sequence[Value]) -> list[Packet]:
        return [self.tiles.scalar(value) for value in values if not value.shape]

    def _bind(self, values: Sequence[Value], packets: Sequence[Packet]) -> None:
        self.tiles.scalars.update(zip((value for value in values if not value.shape), packets, strict=True))

    def _ceiling(self, extent: Packet, size: Packet) -> Packet:
        """Unsigned division keeps this right for the largest extents."""
        emit = self.emit
        return emit.divide(emit.add(emit.maximum(extent, ZERO), emit.subtract(size, ONE)), size)[0]

    def _counts(self, root: Node) -> tuple[list[Packet], Packet]:
        """The programs along each axis of a root nest, and in all."""
        counts, total = [self.emit.maximum(count, ZERO) for count in self._scalars(root.operands)], ONE
        for count in counts:
            total = self.emit.multiply(total, count)
        return counts, total

    def _enter(self, root: Node, counts: Sequence[Packet], number: Packet) -> None:
        """Give a root nest's indices the values that they have in a program."""
        indices = []
        for count in reversed(counts[1:]):
            number, coordinate = self.emit.divide(number, self.emit.maximum(count, ONE))
            indices.append(coordinate)
        self._bind(root.blocks[0].arguments, [number, *reversed(indices)][: len(counts)])
