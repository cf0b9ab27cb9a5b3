"""The ops and values of a `Graph`. Each kind of op is a class, which names its operands and says what it does."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from math import prod
from typing import Any, ClassVar

from mlir import ir

from tilemlir import dtypes
from tilemlir.dialects import tile
from tilemlir.dialects.tile import attributes

ELEMENT_BYTES = {dtypes.in_ir(each): each.itemsize for each in dtypes.ALL}
_EXACT = ("maximumf", "minimumf", "addi", "muli", "andi", "ori", "xori", "maxsi", "minsi", "maxui", "minui")


@dataclass(frozen=True, eq=False)
class Array:
    """What the kernel's signature says of an array. A stride is None where it is a run-time value."""

    extents: tuple[int | None, ...]
    strides: tuple[int | None, ...]
    alias_group: int
    align: int
    is_internal: bool = False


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
class Block:
    owner: Node | None
    arguments: list[Value] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)

    @property
    def yields(self) -> list[Value]:
        return self.nodes[-1].operands


@dataclass(eq=False, repr=False)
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

    has_effect: ClassVar[bool] = False
    """Whether it changes anything but its results, leaving aside the ops in its blocks."""
    is_positionwise: ClassVar[bool] = False
    """Whether one position of its result can be computed alone, so that it can be inline."""
    has_blocks: ClassVar[bool] = False

    @property
    def result(self) -> Value:
        return self.results[0]

    @property
    def shape(self) -> tuple[int, ...]:
        """The sizes of the domain that it works over."""
        return self.results[0].shape if self.results else ()

    def moves(self, operand: Value) -> bool:
        """Whether it reads a tile elsewhere than at the position that it works on."""
        return False

    def attribute(self, name: str) -> Any:
        found = self.operation.attributes
        return found[name] if name in found else None  # noqa: SIM401 (the map has no `get`)

    def ancestors(self) -> Iterator[Node]:
        owner = self.block.owner
        while owner is not None:
            yield owner
            owner = owner.block.owner

    @property
    def root(self) -> Parallel | None:
        """The root nest that it stands in."""
        nests = [each for each in self.ancestors() if isinstance(each, Parallel)]
        return nests[-1] if nests else None

    def holds(self, other: Node) -> bool:
        """Whether the other stands in one of its blocks, at any depth."""
        return self.position < other.position <= self.end

    def within(self, block: Block) -> Node:
        """This node, or the one around it that stands in `block`."""
        return self if self.block is block else next(each for each in self.ancestors() if each.block is block)


class Constant(Node):
    pass


class Elementwise(Node):
    """An op of `arith` or `math`. `name` says which."""

    is_positionwise = True


class Iota(Node):
    pass


class View(Node):
    """Rearranges the elements of one tile."""

    is_positionwise = True

    @property
    def source(self) -> Value:
        return self.operands[0]

    def moves(self, operand: Value) -> bool:
        return operand is self.operands[0]


class Reindex(View):
    subscript: Subscript


class Reshape(View):
    pass


class Gather(View):
    subscript: Subscript

    @property
    def source_lengths(self) -> list[Value]:
        return self.operands[1 : 1 + len(self.source.shape)]


class ArrayAccess(Node):
    subscript: Subscript

    @property
    def array(self) -> Value:
        return self.operands[0]

    @property
    def indices(self) -> list[Value]:
        """A scalar or a tile for each axis of the array."""
        return [each for each in self.subscript.indices if isinstance(each, Value)]


class Load(ArrayAccess):
    is_positionwise = True

    @property
    def fill(self) -> Value:
        return self.operands[1]


class Write(ArrayAccess):
    has_effect = True

    @property
    def value(self) -> Value:
        return self.operands[1]

    @property
    def mask(self) -> Value:
        return self.operands[2]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.operands[1].shape


class Store(Write):
    pass


class Atomic(Write):
    @property
    def kind(self) -> str:
        return tile.AtomicOp(self.operation).kind

    @property
    def gathered(self) -> int | None:
        """The elements of a worker's copy of the array, if the update may go to one."""
        found = self.attribute(attributes.GATHER)
        return None if found is None else found.value


class Print(Node):
    has_effect = True

    @property
    def values(self) -> list[Value]:
        return self.operands[: len(tile.PrintOp(self.operation).values)]


class Reduce(Node):
    """Of one tile or of several. Its block is the combiner."""

    has_blocks = True

    @property
    def tiles(self) -> list[Value]:
        return self.operands[: len(self.results)]

    @property
    def seeds(self) -> list[Value]:
        return self.operands[len(self.results) : 2 * len(self.results)]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.operands[0].shape

    @property
    def axes(self) -> tuple[int, ...]:
        return tile.ReduceOp(self.operation).axes

    @property
    def policy(self) -> str:
        return tile.ReduceOp(self.operation).policy

    @property
    def has_free_order(self) -> bool:
        """Whether any order is allowed, or gives the same bits."""
        block = self.blocks[0]
        first, *others = block.nodes[:-1] or [self]
        is_direct = not others and set(first.operands) == set(block.arguments) and block.yields == first.results
        return self.policy == "unordered_tree" or (is_direct and first.name[6:] in _EXACT)

    @property
    def identity(self) -> list[float] | None:
        found = self.attribute("identity")
        return None if found is None else [each.value for each in found]

    def moves(self, operand: Value) -> bool:
        return operand.shape != self.shape


class Sort(Node):
    @property
    def keys(self) -> Value:
        return self.operands[0]

    @property
    def is_peaked(self) -> bool:
        return self.attribute("peaked") is not None


class Mma(Node):
    output_block: tuple[int, int] = (1, 1)
    unrolled: bool = False

    @property
    def a(self) -> Value:
        return self.operands[0]

    @property
    def b(self) -> Value:
        return self.operands[1]

    @property
    def accumulator(self) -> Value:
        return self.operands[2]

    @property
    def is_strict(self) -> bool:
        return self.attribute("strict") is not None

    @property
    def order(self) -> str | None:
        """The one in which it must add its terms, if any."""
        return next((each for each in tile.ops.MMA_ORDERS if self.attribute(each) is not None), None)

    @property
    def is_unsigned(self) -> bool:
        return self.attribute("unsigned") is not None

    @property
    def allows_tf32(self) -> bool:
        return self.attribute("tf32") is not None

    def moves(self, operand: Value) -> bool:
        return operand in self.operands[:2]


class Loop(Node):
    has_blocks = True

    @property
    def body(self) -> Block:
        return self.blocks[0]

    @property
    def counts(self) -> list[Value]:
        """How many values each of its indices takes."""
        raise NotImplementedError

    @property
    def indices(self) -> list[Value]:
        return self.blocks[0].arguments[: len(self.counts)]


class Parallel(Loop):
    local_lanes: int | None = None

    @property
    def counts(self) -> list[Value]:
        return self.operands

    @property
    def is_root(self) -> bool:
        return not any(isinstance(each, Parallel) for each in self.ancestors())


class For(Loop):
    """An `scf.for`, which in Tile IR runs from 0 in steps of 1."""

    @property
    def trips(self) -> Value:
        return self.operands[1]

    @property
    def counts(self) -> list[Value]:
        return self.operands[1:2]

    @property
    def counter(self) -> Value:
        return self.blocks[0].arguments[0]

    @property
    def initial(self) -> list[Value]:
        return self.operands[3:]

    @property
    def carries(self) -> list[Value]:
        return self.blocks[0].arguments[1:]

    @property
    def until(self) -> int | None:
        """The number of the carry that ends the loop early, by being true."""
        found = self.attribute(attributes.UNTIL)
        return None if found is None else found.value

    @property
    def scalar_until(self) -> int | None:
        """The same, counting only the carries that are scalars."""
        return None if self.until is None else sum(not each.shape for each in self.carries[: self.until])

    @property
    def is_pipeline(self) -> bool:
        return self.attribute(attributes.PIPELINE) is not None


class If(Node):
    has_blocks = True

    @property
    def condition(self) -> Value:
        return self.operands[0]


class Yield(Node):
    """Ends a block of a `For` or an `If`."""


class Assume(Node):
    pass


class Dim(Node):
    @property
    def array(self) -> Value:
        return self.operands[0]

    @property
    def axis(self) -> int:
        return tile.DimOp(self.operation).axis


class Size(Node):
    @property
    def id(self) -> int:
        return tile.SizeOp(self.operation).id


class Expect(Node):
    @property
    def per(self) -> int:
        return tile.ExpectOp(self.operation).per


class Workers(Node):
    pass


class Workspace(Node):
    pass


class Tiling(Node):
    """Cuts an extent into tiles of a size."""

    @property
    def extent(self) -> Value:
        return self.operands[0]

    @property
    def size(self) -> Value:
        return self.operands[1]


class Count(Tiling):
    pass


class Range(Tiling):
    @property
    def number(self) -> Value:
        return self.operands[2]

    @property
    def start(self) -> Value:
        return self.results[0]

    @property
    def length(self) -> Value:
        return self.results[1]


_KINDS: dict[str, type[Node]] = {
    "arith.constant": Constant,
    "scf.for": For,
    "scf.if": If,
    "scf.yield": Yield,
    tile.AssumeOp.name: Assume,
    tile.AtomicOp.name: Atomic,
    tile.CountOp.name: Count,
    tile.DimOp.name: Dim,
    tile.ExpectOp.name: Expect,
    tile.GatherOp.name: Gather,
    tile.IotaOp.name: Iota,
    tile.LoadOp.name: Load,
    tile.MmaOp.name: Mma,
    tile.ParallelOp.name: Parallel,
    tile.PrintOp.name: Print,
    tile.RangeOp.name: Range,
    tile.ReduceOp.name: Reduce,
    tile.ReduceTupleOp.name: Reduce,
    tile.ReindexOp.name: Reindex,
    tile.ReshapeOp.name: Reshape,
    tile.SizeOp.name: Size,
    tile.SortOp.name: Sort,
    tile.StoreOp.name: Store,
    tile.WorkersOp.name: Workers,
    tile.WorkspaceOp.name: Workspace,
}


def splat_of(value: Value) -> int | float | None:
    """The number that a scalar is, or that a tile is filled with."""
    while isinstance(value.node, Reindex):
        value = value.node.source
    return value.constant


def kind_of(name: str) -> type[Node]:
    return _KINDS.get(name) or (Elementwise if name.startswith(("arith.", "math.")) else Node)
