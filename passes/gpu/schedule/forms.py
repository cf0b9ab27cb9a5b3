"""The parts of a GPU schedule."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from math import ceil, prod
from typing import NamedTuple

from tilemlir.hardware.atoms import Atom
from tilemlir.passes.analysis.expression import Expression
from tilemlir.passes.analysis.nodes import ELEMENT_BYTES, Block, Load, Node, Value, splat_of
from tilemlir.passes.analysis.sizes import round_up
from tilemlir.passes.gpu.schedule.layout import Digit, Layout

ACCESS_BYTES = 16
"""The widest access of one lane."""
PANEL_BYTES = 128
"""Of a row of a swizzled snapshot."""
PANEL = PANEL_BYTES // 2
"""The same in elements of 16 bits."""
SWIZZLE_ROWS = 8
WARPGROUP_LANES = 128
MBARRIER_BYTES = 8
_LONGEST_RUN = 16


@dataclass(eq=False)
class Snapshot:
    """Memory for a tile, one for each program of a block."""

    element: str
    strides: tuple[int, ...]
    minor: int | None
    elements: int
    """Of one stage."""
    row: int = 1
    """The length of the minor axis, rounded up to whole runs."""
    first: int = 0
    """The offset of the first position."""
    panel_stride: int = 0
    """If not 0, it is swizzled: the minor axis is cut into panels this far apart, and row r of a panel has its pieces
    of 16 bytes in the order of their numbers xor r % 8. Eight rows can then be read at once, at any column."""
    stages: int = 1
    is_shared: bool = False
    must_be_shared: bool = False
    repeats: tuple[int, ...] = (1, 1)
    """For each axis of a swizzled tile: how many neighbouring positions share one element."""
    life: tuple[int, int] = (0, 0)
    """The positions of the first and the last op between which it must keep its contents."""
    is_exclusive: bool = False
    """Whether the producer warp uses it, which no barrier of the program holds back."""
    offset: int | None = None
    """In bytes, if it has a place in its context's arena, which snapshots with other lives use too."""

    def overlaps(self, other: "Snapshot") -> bool:
        if self.offset is None or other.offset is None:
            return self is other
        return self.offset < other.offset + other.size_in_bytes and other.offset < self.offset + self.size_in_bytes

    @property
    def size_in_bytes(self) -> int:
        return round_up(self.elements * self.stages * ELEMENT_BYTES[self.element], ACCESS_BYTES)

    @classmethod
    def plain(cls, element: str, shape: Sequence[int], minor: int | None, margin: bool = False) -> "Snapshot":
        """Rows are padded to whole runs, and away from a stride that would put a column into one bank."""
        piece, strides, total = ACCESS_BYTES // ELEMENT_BYTES[element], [0] * len(shape), 1
        row = 1
        for axis in sorted(range(len(shape)), key=lambda axis: (axis != minor, -axis)):
            strides[axis] = total
            total *= shape[axis]
            if axis == minor and total > 1:
                total = row = round_up(total, min(_LONGEST_RUN, 1 << (total - 1).bit_length()))
                total += piece * (len(shape) > 1 and total % (2 * piece) == 0)
        return cls(element, tuple(strides), minor, max(1, total) + 3 * piece * margin, row, piece * margin)

    @classmethod
    def for_mbarriers(cls, count: int) -> "Snapshot":
        return cls("i8", (1,), 0, count * MBARRIER_BYTES, must_be_shared=True, is_exclusive=True)

    @classmethod
    def swizzled(cls, element: str, shape: Sequence[int], minor: int) -> "Snapshot":
        panel = PANEL_BYTES // ELEMENT_BYTES[element]
        stride = round_up(prod(shape) // shape[minor], SWIZZLE_ROWS) * panel
        elements = stride * ceil(shape[minor] / panel)
        return cls(element, (), minor, elements, panel, panel_stride=stride, must_be_shared=True)


@dataclass
class Sweep:
    """One pass of a program's lanes over a domain."""

    shape: tuple[int, ...]
    lengths: tuple[Value | None, ...]
    layout: Layout
    expression: Expression
    snapshots: list[Snapshot] = field(default_factory=list)
    """Those that it reads."""


@dataclass
class StagedStore:
    """A store that hands its values to other lanes first, which then write whole, aligned pieces."""

    store: Node
    snapshot: Snapshot
    sweep: Sweep
    """Over what the snapshot holds at a time."""
    span: int
    """How much of the store's contiguous axis that is."""
    is_shifted: bool
    """Whether rows may start anywhere, so that the lanes start from the aligned address before each."""
    stays_in_packet: bool


class Method(Enum):
    EXCHANGED = auto()
    """Each lane combines what it holds, then the lanes of a packet, and then the packets."""
    SEQUENTIAL = auto()
    """One lane takes all the contributions of an output, in order."""
    TREE = auto()
    """Neighbours are paired level by level, in a snapshot."""


@dataclass
class Reduction:
    method: Method
    sweep: Sweep
    axes: tuple[int, ...]
    results: Sweep
    """Over the outputs. It reads the seeds."""
    backwards: bool = False
    partials: list[Snapshot] = field(default_factory=list)
    """For each tile: the nodes of a tree, or what the packets exchange."""
    early_loads: list[tuple[Sweep, Node]] = field(default_factory=list)
    """Small loads of later sweeps, which start before it so that nothing waits for them afterwards."""
    period: int = 0
    """If not 0, it is a compensated sum, whose accumulators are settled after this many trips."""


@dataclass
class Operand:
    """A or B on its way to the multipliers: through a snapshot, or with none in the registers of `sweep`."""

    value: Value
    k_axis: int
    sweep: Sweep
    snapshot: Snapshot | None = None
    is_unsigned: bool = False
    is_padded: bool = False
    """Whether the snapshot has zeros for the terms past the end, up to a whole step of the atom."""
    is_for_wgmma: bool = False
    is_placed: bool = False
    """Whether the snapshot is filled elsewhere: before a loop around the `mma`, or as a pipelined load."""
    is_transposed: bool = False
    """Whether the snapshot is that of the operand's transpose."""

    @property
    def minor(self) -> int:
        """The axis of the operand that is contiguous in its snapshot."""
        assert self.snapshot
        return (self.snapshot.minor or 0) ^ self.is_transposed


@dataclass
class Unit:
    """What an `mma` runs on."""

    atom: Atom | None
    """None for FMAs."""
    layout: Layout
    """Of the outputs."""

    def may_transpose(self, number: int) -> bool:
        """Whether the snapshot of A or B may be contiguous across the terms. A warpgroup then needs whole panels."""
        assert self.atom
        warpgroups = [each for each in self.layout.spreads[number].digits if each.divisor >= WARPGROUP_LANES]
        is_cut = number == 1 and self.atom.reads_shared_memory and any(each.stride % PANEL for each in warpgroups)
        return (self.atom.bits == 16 or self.atom.op == "xir.square_mma") and not is_cut

    def reach(self, axis: int) -> int:
        """The rows of A or the columns of B that the atoms read."""
        spread = self.layout.spreads[axis]
        return round_up(spread.reach + spread.offsets[-1] + 1, 16)


class Route(NamedTuple):
    """The ways by which a load could be copied ahead."""

    minor: int
    """The axis of the tile that is contiguous in the array."""
    repeats: tuple[int, ...]
    """For each axis of the tile: how many neighbouring positions are one element of the array."""
    piece: int
    """The elements of one copy."""
    is_aligned: bool
    """Whether cp.async can take a piece. If not, it is shifted in registers."""
    array_axes: tuple[int, ...]
    """The contiguous axis of the array, and the one that the rows run along if there is one."""
    box_rows: int
    """The most rows of the array that one TMA copy can take. 0 if the tile is not made of boxes."""
    for_producer: set[Value] | None
    """What a producer warp must compute to reach the load and say where it is, if it can."""
    for_trip: set[Value] | None
    """What the load's loop computes to say where it is, if that can be done for any trip at any time."""
    conditions: list[tuple[Value, bool]]
    """Those of the branches between that loop and the load which `for_trip` has too, and the values that reach it."""


@dataclass(eq=False)
class PipelinedLoad:
    """A load that TMA or cp.async copies into the stages of its snapshot, ahead of its readers."""

    node: Load
    snapshot: Snapshot
    sweep: Sweep
    """Over what is copied."""
    route: Route
    box_rows: int
    """Of one TMA copy. 0 if the program's own threads copy it, by cp.async."""
    is_outer: bool
    """Whether a stage lasts for a whole loop of products, as that of attention's Q does."""
    term_axes: set[int] = field(default_factory=set)
    """Those along which a product reads it in place, and needs zeros past its length."""

    @property
    def is_tma(self) -> bool:
        return self.box_rows > 0

    @property
    def means(self) -> str:
        return "TMA" if self.is_tma else "cp.async" if self.route.is_aligned else "shifts in registers"


@dataclass(eq=False)
class StageBuffers:
    """TMA loads of one block that arrive together, and a full and a free mbarrier for each of their stages."""

    loads: list[PipelinedLoad]
    mbarriers: Snapshot
    first: Node
    last: Node
    """The consumers hold a stage from before the first of these ops until after the last."""
    filled_at: Node
    """The op at which the producer knows where all the loads are."""
    is_read_late: bool = False
    """Whether they hold it into the next trip, for a `LateProduct`."""

    @property
    def block(self) -> Block:
        return self.first.block

    @property
    def stages(self) -> int:
        return self.loads[0].snapshot.stages

    def set_stages(self, stages: int) -> None:
        for each in self.loads:
            each.snapshot.stages = stages


@dataclass
class Product:
    atom: Atom | None
    """None for FMAs."""
    sweep: Sweep
    """Over the outputs. It reads the seed."""
    a: Operand
    b: Operand
    sharers: Digit | None = None
    """The packets that have the same outputs, if each multiplies a run of the terms. Its stride is that run."""
    partials: Snapshot | None = None
    """Where their sums meet."""

    @property
    def own_terms(self) -> int:
        """Those that one packet multiplies."""
        return self.sharers.stride if self.sharers else self.b.sweep.shape[0]

    @property
    def is_wgmma(self) -> bool:
        return self.atom is not None and self.atom.reads_shared_memory

    def promotions(self, node: Node) -> int:
        """How often each output adds a sum that the atom has made apart."""
        run = self.atom and self.atom.longest_run
        return ceil(self.b.sweep.shape[0] / run) - (splat_of(node.operands[2]) == 0) if run else 0

    @property
    def is_on_squares(self) -> bool:
        return self.atom is not None and self.atom.op == "xir.square_mma"


@dataclass(eq=False)
class PingPong:
    """Two warpgroups alternate: one multiplies while the other does the work between two products, as a softmax."""

    taken_after: Node
    passed_before: Node
    mbarriers: Snapshot

    @property
    def block(self) -> Block:
        return self.taken_after.block


@dataclass
class LateProduct:
    """The last product of a loop, or on a warp's atoms its last step, which starts only in the next trip."""

    first: Node
    last: Node
    product: Product
    buffers: StageBuffers | None
    """Of a wgmma's B."""
    carry: Value
    result: Value
    """Of the loop: what it adds to."""


@dataclass
class Copy:
    """Makes `source` the next tile of a loop's carry, or the result of a branch."""

    source: Value
    sweep: Sweep
    spare: Snapshot | None = None


@dataclass
class Step:
    """What one sink does, beyond its own op."""

    members: list[Node] = field(default_factory=list)
    """The stores and tiles that its sweep produces, in program order."""
    sweep: Sweep | None = None
    staged_stores: list[StagedStore] = field(default_factory=list)
    reduction: Reduction | None = None
    product: Product | None = None
    copies: list[Copy] = field(default_factory=list)
    """One for each tile that a loop starts from, or that a block yields."""
    operands: list[Operand] = field(default_factory=list)
    """Those that a loop fills once, before it starts."""
    loads: list[PipelinedLoad] = field(default_factory=list)
    """Those that a loop pipelines."""
    copies_in_product: bool = False
    """Whether their cp.async start after the first step of a trip's first product, and not at the trip's beginning."""
    ping_pong: PingPong | None = None
    late_product: LateProduct | None = None
    parked: dict[Value, Snapshot] = field(default_factory=dict)
    """Held carries of the loop around a loop, which start as zeros. They wait in memory while the inner one runs."""
    peeled: Node | None = None
    """A range whose last, short trip a loop runs apart, so that the others need no masks."""
    record: Snapshot | None = None
    """Of a print."""
    sorted_keys: Snapshot | None = None
    """Where a sort exchanges its keys."""

    @property
    def sweeps(self) -> list[Sweep]:
        """Those that run where the sink stands, but for those of staged stores."""
        sweeps = [self.sweep, *(copy.sweep for copy in self.copies)]
        if self.reduction:
            sweeps += [self.reduction.sweep, self.reduction.results]
        if product := self.product:
            sweeps += [product.sweep, *(each.sweep for each in (product.a, product.b) if not each.is_placed)]
        return list(filter(None, sweeps))
