"""The parts of a schedule."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from tilemlir.passes.analysis.expression import Expression
from tilemlir.passes.analysis.nodes import ELEMENT_BYTES, Mma, Node, Value
from tilemlir.passes.analysis.sizes import round_up

# Rows this far apart fall into few cache sets, so such a stride gets one packet of padding.
_ALIASING_BYTES = 1024


@dataclass(eq=False)
class Snapshot:
    """Memory that holds a tile. Its lane axis is contiguous and padded, so a sweep along it needs no mask."""

    element: str
    strides: tuple[int, ...]
    lane_axis: int | None
    elements: int
    interleave: int = 1
    """With a program a lane: each position holds this many elements, one for each lane."""
    panel: int = 0
    """If not 0, the last axis is cut into panels of this width, which lie `panel_stride` apart."""
    panel_stride: int = 0
    mutable: bool = False
    """Whether more than one tile lives here in turn."""

    @property
    def size_in_bytes(self) -> int:
        return self.elements * self.interleave * ELEMENT_BYTES[self.element]

    @classmethod
    def lay_out(
        cls, element: str, shape: tuple[int, ...], lane_axis: int | None, width: int, interleave: int = 1
    ) -> "Snapshot":
        strides = [0] * len(shape)
        total = 1
        for axis in sorted(range(len(shape)), key=lambda axis: (axis != lane_axis, -axis)):
            strides[axis] = total
            total *= round_up(shape[axis], width) if axis == lane_axis else shape[axis]
            if axis == lane_axis and width > 1 and total * ELEMENT_BYTES[element] % _ALIASING_BYTES == 0:
                total += width * (len(shape) > 1)
        # A shifted read of the last packet may run past the end.
        return cls(element, tuple(strides), lane_axis, max(1, total + width - 1), interleave)

    @classmethod
    def in_panels(cls, element: str, rows: int, columns: int, panel: int, width: int) -> "Snapshot":
        stride = rows * panel + width
        return cls(element, (panel, 1), 1, -(-columns // panel) * stride, panel=panel, panel_stride=stride)


@dataclass(frozen=True)
class Prefetch:
    """A sweep fetches ahead for `load`: what the next program reads if `axis` is set, else further along the row."""

    load: Node
    axis: int | None = None
    """The array axis along which the next program's tile lies."""
    distance: Value | int = 1


@dataclass(frozen=True)
class Lookahead:
    """An `mma` fetches the rows of an operand's next piece, each block a share of them as it steps through k."""

    operand: int
    minor: int
    """Which of the operand's last two axes runs along its arrays' rows: -1 or -2."""
    shifted: int | None
    """The axis along which the pipeline's next trip lies. With none, the piece is A's next panel."""
    rows: int
    """Rows for one block."""
    parts: int
    """Blocks for one row."""
    lines: int
    """Cache lines of each row for one step of the k loop."""
    share: int = 0
    """If not 0, a block has this many rows, too many to walk side by side. Each step takes `rows` of them whole."""


@dataclass(frozen=True)
class RowsAhead:
    """At the start of a row, the first `lines` of the row that lies `rows` further along `axis` are fetched."""

    loads: frozenset[Node]
    axis: int
    rows: int
    lines: int


@dataclass
class Sweep:
    """A loop nest over a tile's domain, with packets along one axis."""

    shape: tuple[int, ...]
    lengths: tuple[Value | None, ...]
    expression: Expression
    lane_axis: int | None = None
    """The innermost loop's axis. With none, each step works on one element."""
    width: int = 1
    """Positions of the lane axis in one packet."""
    unroll: int = 1
    """Packets in one step of the innermost loop."""
    written_out: bool = False
    """Whether it is small enough to have no loops, so that every position is a constant."""
    block_axis: int | None = None
    """If set, it works on squares of this axis by the lane axis, and reads `transposed` along this one."""
    transposed: frozenset[Value] = frozenset()
    prefetches: list[Prefetch] = field(default_factory=list)
    rows_ahead: list[RowsAhead] = field(default_factory=list)
    sinks: Sequence[Node | Value] = ()
    """The ops that it runs, or the tile that it copies."""
    tests_rows: bool = False
    """Whether each row finds its own part that is inside the arrays. Otherwise one test is for the whole tile."""
    streams_from: int | None = None
    """If set, its stores bypass the caches when their array has at least this many bytes."""


class Method(Enum):
    PARTITIONED = auto()
    """Lanes run along a reduced axis into several accumulators, which are merged at the end."""
    SEQUENTIAL = auto()
    """Each output takes its contributions one by one."""
    TREE = auto()
    """Neighbours are paired level by level."""


@dataclass
class Reduction:
    method: Method
    sweep: Sweep
    axes: tuple[int, ...]
    backwards: bool = False
    chunk: int = 1
    """SEQUENTIAL: if above 1, this many rows are added to all outputs at a time. TREE: if 1, leaves are written out."""
    levels: list[Snapshot] = field(default_factory=list)
    """TREE: the current level of each tile's tree. SEQUENTIAL in chunks: the totals of a compensated sum."""
    spare: int = 0
    """TREE: if not 0, a loop first writes each group's leaves to this place in `levels`."""
    side_by_side: bool = False
    """TREE: whether `levels` has the trees of all outputs along the lane axis."""
    period: int = 0
    """If not 0, it is a compensated sum, whose accumulators are settled after this many steps."""


@dataclass
class Packing:
    """A copy of an `mma` operand, in the accumulator's type and the order that the k loop reads."""

    snapshot: Snapshot
    sweep: Sweep


@dataclass
class IntegerDot:
    """A product of narrow integers takes a word of terms in each lane, by `xir.dot_integers`."""

    format: str
    excesses: Snapshot | None = None
    """Where the instruction mixes signs, one operand's top bits are flipped. This has what that adds, negated."""
    flips_a: bool = False
    """Whether that is A, so that columns have the excesses, and not rows. A packed B's take no shuffles to sum."""
    is_b_small: bool = False
    """Whether B's terms are from 0 to 127, and so need no flip."""
    steps_in_halves: int = 0
    """If not 0, this many words are summed in 16 bits before the sums are widened."""

    @property
    def element(self) -> str:
        return "i16" if self.format == "i16" else "i8"

    @property
    def terms(self) -> int:
        """In one word."""
        return 4 // ELEMENT_BYTES[self.element]


@dataclass
class Product:
    """An `mma` as a block of `rows` by `columns` accumulator packets that share one k loop."""

    rows: int
    columns: int
    width: int
    expression: Expression
    """What the blocks read themselves, over the batch axes, M, N and K."""
    operands: list[Expression] = field(default_factory=list)
    """The same for A, B and the seed apart."""
    along_k: bool = False
    """Whether lanes run along K, and each accumulator is one output. Otherwise they run along N."""
    in_pairs: bool = False
    """With lanes along K: B's bf16 terms are read two to a lane, which halves the work of widening them."""
    dots_pairs: bool = False
    """A's are too, and neither is widened, even when it is packed, unless its terms are so small that they need it."""
    dot: IntegerDot | None = None
    period: int = 0
    """If not 0, B's terms are fields of words. Along k, their places in those repeat after this many."""
    square: int = 0
    """If not 0, B is read along k, this many terms of each column at a time, and transposed in registers."""
    depth: int = 0
    """If not 0, all blocks add this many terms before any goes on."""
    powers: list[Snapshot] = field(default_factory=list)
    """For Hopper's sums: the power of two of each term of the packed A and B."""
    is_brief: bool = False
    """Whether a block's dot products are so few that it has no loop, and no time to prefetch."""
    chains: int = 1
    """Each output has this many sums, which take its terms in turn, so that a small block need not wait for them."""
    adds_seed_last: bool = False
    """Whether a block sums its terms apart, so that a long k in many tiles is no single chain of roundings."""
    k_unroll: int = 1
    terms_written_out: bool = False
    outputs_written_out: bool = False
    a: Packing | None = None
    b: Packing | None = None
    staged: Packing | None = None
    """A packet's width of B's columns, which are computed along K on their way to being transposed into `b`."""
    panel_rows: int = 1
    """Rows of A that are packed at a time."""
    lookaheads: list[Lookahead] = field(default_factory=list)
    rows_ahead: list[RowsAhead] = field(default_factory=list)
    """With lanes along K: for B's gathered columns."""
    panels_ahead: dict[Node, int] = field(default_factory=dict)
    """B's loads from panels, and the columns of one. Each pass over the columns fetches a part of the next trip's."""
    fetches_outputs: bool = False
    """Whether each block starts by fetching the lines that it ends by writing."""
    first_seed: Value | None = None
    """What the first trip of the loop around it starts from, in place of the carry's snapshot."""
    epilogue: list[Node] = field(default_factory=list)
    """The stores after that loop, which its last trip does straight from the blocks."""
    reader: Node | None = None
    """The elementwise op that alone reads the result. The blocks run where it stands, and compute it."""

    @property
    def has_whole_blocks(self) -> bool:
        """Whether the rows that remain go one by one. A brief block would notice the addresses of repeated rows."""
        return self.is_brief and self.b is not None and self.panel_rows == self.rows

    @property
    def instruction(self) -> str:
        return f"{self.dot.format} dot products" if self.dot else "dot pairs" if self.dots_pairs else "FMA"

    @property
    def packings(self) -> list[Packing]:
        return [each for each in (self.a, self.b, self.staged) if each]

    @property
    def snapshots(self) -> list[Snapshot]:
        excesses = [self.dot.excesses] if self.dot and self.dot.excesses else []
        return [*(each.snapshot for each in self.packings), *excesses, *self.powers]


@dataclass
class Copy:
    source: Value | Snapshot
    target: Snapshot
    sweep: Sweep
    unless_run: Node | None = None
    """A loop that makes this needless, unless it has no trips."""


@dataclass
class Step:
    """What one sink does, beyond its own op."""

    members: list[Node] = field(default_factory=list)
    """The stores and tiles that its loop produces, in program order."""
    allocates: list[Snapshot] = field(default_factory=list)
    sweep: Sweep | None = None
    reduction: Reduction | None = None
    product: Product | None = None
    finishes: Mma | None = None
    """The `mma` whose blocks do this step's sweep."""
    copies: list[Copy] = field(default_factory=list)
    unless_run: Node | None = None
    """A loop that does this step's work, unless it has no trips."""
