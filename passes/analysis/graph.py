"""A plain Python view of one Tile kernel, for analyses that would be slow through the bindings.

A view lives for one pass. The planner may change its sizes and marks to try a plan out; that never touches the IR.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import gcd, prod
from typing import TypeVar

from mlir import ir

from tilemlir import dialects
from tilemlir.dialects import build, tile
from tilemlir.dialects.tile import attributes
from tilemlir.passes.analysis.nodes import (
    Array,
    Block,
    Constant,
    Elementwise,
    For,
    If,
    Mma,
    Node,
    Parallel,
    Range,
    Size,
    Subscript,
    Value,
    Write,
    kind_of,
)
from tilemlir.passes.base import error_at

# Stands for the size `?` until `Graph.resize` gives it one.
OPEN = -1

NodeT = TypeVar("NodeT", bound=Node)


class Graph:
    def __init__(self, function: ir.Operation) -> None:
        self.function = function
        self.precise = any(name in function.attributes for name in (attributes.PRECISE, attributes.REPRODUCIBLE))
        self.nodes: list[Node] = []
        self.values: dict[ir.Value, Value] = {}
        self._types: dict[ir.Type, tuple[str, tuple[int, ...]]] = {}
        self.body = self._read_block(function.regions[0].blocks[0], None)
        self._read_signature()
        self.writes = self.all(Write)
        self.roots = [node for node in self.all(Parallel) if node.is_root]
        self.open = [(value, value.shape) for value in self.values.values() if OPEN in value.shape]
        self.sizes: tuple[int, ...] = ()

    @property
    def name(self) -> str:
        found = self.function.attributes
        return str(found[attributes.NAME if attributes.NAME in found else "sym_name"].value)

    def all(self, kind: type[NodeT]) -> list[NodeT]:
        return [node for node in self.nodes if isinstance(node, kind)]

    def inside(self, node: Node) -> list[Node]:
        return self.nodes[node.position + 1 : node.end + 1]

    def resize(self, sizes: Sequence[int]) -> None:
        """Give each automatic domain a size, in this view alone."""
        self.sizes = tuple(sizes)
        for value, shape in self.open:
            value.shape = tuple(
                sizes[self.size_id(value, axis)] if size == OPEN else size for axis, size in enumerate(shape)
            )

    def size_id(self, value: Value, axis: int) -> int:
        """The automatic domain that an axis of size `?` comes from."""
        length = value.lengths[axis]
        source = length.node.operands[1].node if length and isinstance(length.node, Range) else None
        if not isinstance(source, Size):
            where = value.node or value.block.owner
            cause = "expected an axis of size '?' to have the length of a range of a tile.size"
            raise error_at(where.operation if where else self.function, cause)
        return source.id

    def require_sizes(self) -> None:
        for node in self.all(Size):
            raise error_at(node.operation, "expected every tile size to be chosen: run tile-set-sizes first")
        for value, shape in self.open:
            self.size_id(value, shape.index(OPEN))

    def _define(self, handle: ir.Value, block: Block, node: Node | None) -> Value:
        type = handle.type
        if type not in self._types:
            sizes = build.shape_of(type) if isinstance(type, ir.RankedTensorType) else ()
            self._types[type] = str(build.element_of(type)), tuple(OPEN if size is None else size for size in sizes)
        element, shape = self._types[type]
        value = self.values[handle] = Value(handle, element, shape, block, node, (None,) * len(shape))
        return value

    def _read_block(self, source: ir.Block, owner: Node | None) -> Block:
        block = Block(owner)
        block.arguments = [self._define(argument, block, None) for argument in source.arguments]
        if isinstance(owner, For):
            for carry, initial in zip(block.arguments[1:], owner.initial, strict=True):
                carry.lengths = initial.lengths
        for view in source.operations:
            operation = view.operation
            operands = [self.values[operand] for operand in operation.operands]
            name = operation.name
            node = kind_of(name)(operation, name, operands, block, len(self.nodes))
            self.nodes.append(node)
            block.nodes.append(node)
            for operand in dict.fromkeys(operands):
                operand.users.append(node)
            if node.has_blocks:
                node.blocks = [self._read_block(each, node) for region in operation.regions for each in region.blocks]
            node.end = len(self.nodes) - 1
            node.results = [self._define(result, block, node) for result in operation.results]
            self._describe(node)
        return block

    def _describe(self, node: Node) -> None:
        if isinstance(node, Elementwise) and len(node.results) != 1:
            raise error_at(node.operation, f"'{node.name}' cannot be lowered, since it has two results")
        op = dialects.wrap(node.operation) if node.name.startswith("tile.") else None
        if isinstance(node, Constant):
            node.result.constant = build.constant_of(node.result.handle)
        elif isinstance(op, tile.WorkspaceOp):
            shape = tuple(op.result.type.shape)
            strides = tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))
            align = gcd(64, *(stride * node.result.itemsize for stride in strides if stride != 1))
            node.result.array = Array(shape, strides, -1 - node.position, align)
        elif isinstance(op, tile.SubscriptOp):
            indices, lengths, axes, steps = op.subscript
            node.subscript = Subscript(self._find(indices), tuple(axes), tuple(steps), op.in_bounds)
            node.lengths = self._find(lengths)
        elif isinstance(op, tile.ReindexOp):
            node.subscript = Subscript(op.offsets, op.axes, op.steps, (True,) * len(op.axes))
            node.lengths = tuple(node.operands[1:])
        elif isinstance(op, tile.ReshapeOp | tile.MmaOp | tile.ReduceOp | tile.SortOp):
            node.lengths = self._find(op.lengths)
        elif isinstance(op, tile.IotaOp):
            node.lengths = tuple(node.operands)
        elif isinstance(node, Elementwise) and node.result.shape:
            node.lengths = _shortest([each for each in node.operands if each.shape])
        self._infer_lengths(node, op)
        if node.shape and (mark := node.attribute(attributes.FUSE)) is not None:
            node.fuse = mark.value
        if isinstance(node, Parallel) and (lanes := node.attribute(attributes.LOCAL_LANES)) is not None:
            node.local_lanes = lanes.value
        if isinstance(node, Mma):
            block = node.attribute(attributes.OUTPUT_BLOCK)
            node.output_block = (1, 1) if block is None else (block[0], block[1])
            node.unrolled = node.attribute(attributes.UNROLLED) is not None

    def _infer_lengths(self, node: Node, op: object) -> None:
        for number, result in enumerate(node.results):
            if not result.shape:
                continue
            if isinstance(op, tile.ReduceOp):
                result.lengths = tuple(length for axis, length in enumerate(node.lengths) if axis not in op.axes)
            elif isinstance(node, For):
                result.lengths = node.initial[number].lengths
            elif isinstance(node, If):
                lengths = _shortest([block.yields[number] for block in node.blocks])
                result.lengths = tuple(each if each and _reaches(each, node) else None for each in lengths)
            elif node.lengths:
                result.lengths = node.lengths[: len(result.shape)]

    def _find(self, handles: Sequence[ir.Value]) -> tuple[Value, ...]:
        return tuple(self.values[handle] for handle in handles)

    def _read_signature(self) -> None:
        listed = self.function.attributes["arg_attrs"] if "arg_attrs" in self.function.attributes else None  # noqa: SIM401
        for number, value in enumerate(self.body.arguments):
            given = {each.name: each.attr for each in listed[number]} if listed else {}
            value.typical = tuple(given.get(attributes.TYPICAL, ()))
            type = value.handle.type
            if isinstance(type, ir.MemRefType):
                strides = tuple(
                    None if type.is_dynamic_stride_or_offset(s) else s for s in type.get_strides_and_offset()[0]
                )
                group, align = given.get(attributes.ALIAS_GROUP), given.get(attributes.ALIGN)
                value.array = Array(
                    build.shape_of(type),
                    strides,
                    group.value if group else 0,
                    align.value if align else 1,
                    attributes.INTERNAL in given,
                )


def _shortest(tiles: Sequence[Value]) -> tuple[Value | None, ...]:
    """The lengths of tiles of one shape. One that upstream folding made constant has lost them, so ask all."""
    chosen = list(tiles[0].lengths)
    for other in tiles[1:]:
        for axis, length in enumerate(other.lengths):
            known = chosen[axis]
            if length is not None and (known is None or known.constant == other.shape[axis]):
                chosen[axis] = length
    return tuple(chosen)


def _reaches(value: Value, node: Node) -> bool:
    """Whether `value` can be read where `node` stands."""
    return value.constant is not None or any(each.block is value.block for each in (node, *node.ancestors()))


def static_length(size: int, length: Value | None) -> int | None:
    """The length of an axis where it is known at compile time."""
    if length is None:
        return size
    return None if length.constant is None else int(length.constant)


def same_domain(first: Node, second: Node) -> bool:
    def axes(node: Node) -> list[object]:
        known = map(static_length, node.shape, node.lengths)
        return [each if length is None else length for length, each in zip(known, node.lengths, strict=True)]

    return first.shape == second.shape and axes(first) == axes(second)
