"""A plain Python view of one Tile kernel, for analyses that would be slow through the bindings.

A view lives for one pass. The planner may change its sizes and marks to try a plan out; that never touches the IR.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from math import gcd, prod
from typing import Any

from mlir import ir

from tilemlir import dialects
from tilemlir.dialects import build, tile
from tilemlir.dialects.tile import attributes
from tilemlir.passes.base import error_at

ELEMENT_BYTES = {"i1": 1, "i8": 1, "i16": 2, "i32": 4, "i64": 8, "f16": 2, "bf16": 2, "f32": 4, "f64": 8}
# Stands for the size `?` until `Graph.resize` gives it one.
OPEN = -1


@dataclass(frozen=True, eq=False)
class Array:
    """What the kernel's signature says of an array. A stride is None where it is a run-time value."""

    extents: tuple[int | None, ...]
    strides: tuple[int | None, ...]
    alias_group: int
    align: int


@dataclass(eq=False, repr=False, slots=True)
class Value:
    handle: ir.Value
    element: str
    shape: tuple[int, ...]
    block: Block
    node: Node | None = None
    lengths: tuple[Value | None, ...] = ()
    """The run-time length of each axis of a tile, or None where nothing says that it is less than the size."""
    constant: int | float | None = None
    array: Array | None = None
    typical: tuple[int, ...] = ()
    users: list[Node] = field(default_factory=list)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def itemsize(self) -> int:
        return ELEMENT_BYTES[self.element]


@dataclass(frozen=True, eq=False)
class Subscript:
    """`tile.Subscript` on graph values. A reindex has constant offsets for indices."""

    indices: tuple[Value | int, ...]
    axes: tuple[int, ...]
    steps: tuple[int, ...]
    in_bounds: tuple[bool, ...]


@dataclass(eq=False, repr=False, slots=True)
class Node:
    operation: ir.Operation
    name: str
    operands: list[Value]
    block: Block
    position: int
    """Its number in program order. Nested ops follow it, up to and including `end`."""
    end: int = 0
    results: list[Value] = field(default_factory=list)
    blocks: list[Block] = field(default_factory=list)
    lengths: tuple[Value | None, ...] = ()
    """The lengths of the domain that it works over. For an `mma`: of the batch axes, M, N and K."""
    subscript: Subscript | None = None
    fuse: str | None = None
    local_lanes: int | None = None
    output_block: tuple[int, int] = (1, 1)
    unrolled: bool = False

    @property
    def result(self) -> Value:
        return self.results[0]

    @property
    def shape(self) -> tuple[int, ...]:
        """The sizes of the domain that it works over."""
        if self.name in WRITES:
            return self.operands[1].shape
        if self.name in REDUCTIONS:
            return self.operands[0].shape
        return self.result.shape if self.results else ()

    def attribute(self, name: str) -> Any:
        found = self.operation.attributes
        return found[name] if name in found else None  # noqa: SIM401 (the map has no `get`)

    def ancestors(self) -> Iterator[Node]:
        owner = self.block.owner
        while owner is not None:
            yield owner
            owner = owner.block.owner

    def within(self, block: Block) -> Node:
        """This node, or the one around it that stands in `block`."""
        return self if self.block is block else next(each for each in self.ancestors() if each.block is block)


@dataclass(eq=False, repr=False, slots=True)
class Block:
    owner: Node | None
    arguments: list[Value] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)

    @property
    def yields(self) -> list[Value]:
        return self.nodes[-1].operands


WRITES = frozenset({"tile.store", "tile.atomic"})
REDUCTIONS = frozenset({"tile.reduce", "tile.reduce_tuple"})
LOOPS = frozenset({"scf.for", "tile.parallel"})


def is_elementwise(node: Node) -> bool:
    return node.name.startswith(("arith.", "math.")) and node.name != "arith.constant"


def is_root(node: Node) -> bool:
    return node.name == "tile.parallel" and not any(each.name == "tile.parallel" for each in node.ancestors())


class Graph:
    def __init__(self, function: ir.Operation) -> None:
        self.function = function
        self.precise = any(name in function.attributes for name in (attributes.PRECISE, attributes.REPRODUCIBLE))
        self.nodes: list[Node] = []
        self.values: dict[ir.Value, Value] = {}
        self._types: dict[ir.Type, tuple[str, tuple[int, ...]]] = {}
        self.body = self._read_block(function.regions[0].blocks[0], None)
        self._read_signature()
        self.writes = [node for node in self.nodes if node.name in WRITES]
        self.roots = [node for node in self.nodes if is_root(node)]
        self.open = [(value, value.shape) for value in self.values.values() if OPEN in value.shape]
        self.sizes: tuple[int, ...] = ()

    def named(self, name: str) -> list[Node]:
        return [node for node in self.nodes if node.name == name]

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
        source = length.node.operands[1].node if length and length.node and length.node.name == "tile.range" else None
        if source is None or source.name != "tile.size":
            where = value.node or value.block.owner
            cause = "expected an axis of size '?' to have the length of a range of a tile.size"
            raise error_at(where.operation if where else self.function, cause)
        return tile.SizeOp(source.operation).id

    def require_sizes(self) -> None:
        for node in self.named("tile.size"):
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
        if owner is not None and owner.name == "scf.for":
            for carry, initial in zip(block.arguments[1:], owner.operands[3:], strict=True):
                carry.lengths = initial.lengths
        for view in source.operations:
            operation = view.operation
            operands = [self.values[operand] for operand in operation.operands]
            node = Node(operation, operation.name, operands, block, len(self.nodes))
            self.nodes.append(node)
            block.nodes.append(node)
            for operand in dict.fromkeys(operands):
                operand.users.append(node)
            if node.name in _NESTING:
                node.blocks = [self._read_block(each, node) for region in operation.regions for each in region.blocks]
            node.end = len(self.nodes) - 1
            node.results = [self._define(result, block, node) for result in operation.results]
            self._describe(node)
        return block

    def _describe(self, node: Node) -> None:
        if is_elementwise(node) and len(node.results) != 1:
            raise error_at(node.operation, f"'{node.name}' cannot be lowered, since it has two results")
        op = dialects.wrap(node.operation) if node.name.startswith("tile.") else None
        if node.name == "arith.constant":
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
        elif isinstance(op, tile.ReshapeOp | tile.MmaOp | tile.ReduceOp):
            node.lengths = self._find(op.lengths)
        elif isinstance(op, tile.IotaOp):
            node.lengths = tuple(node.operands)
        elif is_elementwise(node) and node.result.shape:
            node.lengths = _shortest([each for each in node.operands if each.shape])
        self._infer_lengths(node, op)
        if node.shape and (mark := node.attribute(attributes.FUSE)) is not None:
            node.fuse = mark.value
        if node.name == "tile.parallel" and (lanes := node.attribute(attributes.LOCAL_LANES)) is not None:
            node.local_lanes = lanes.value
        if node.name == "tile.mma":
            block = node.attribute(attributes.OUTPUT_BLOCK)
            node.output_block = (1, 1) if block is None else (block[0], block[1])
            node.unrolled = node.attribute(attributes.UNROLLED) is not None

    def _infer_lengths(self, node: Node, op: object) -> None:
        for number, result in enumerate(node.results):
            if not result.shape:
                continue
            if isinstance(op, tile.ReduceOp):
                result.lengths = tuple(length for axis, length in enumerate(node.lengths) if axis not in op.axes)
            elif node.name == "scf.for":
                result.lengths = node.operands[3 + number].lengths
            elif node.name == "scf.if":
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
                    build.shape_of(type), strides, group.value if group else 0, align.value if align else 1
                )


_NESTING = LOOPS | REDUCTIONS | {"scf.if"}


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
