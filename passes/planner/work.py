"""Counted work. It carries no hardware weights: a cost policy supplies those."""

from dataclasses import dataclass, field


@dataclass
class MmaWork:
    """What the `mma` ops of one packet do. These are a breakdown of counts in `Work`, and add nothing to them."""

    multiply_adds: float = 0
    broadcast_reads: float = 0
    """Of the operand that is the same along the blocked axis."""
    other_reads: float = 0
    seed_reads: float = 0
    loops: float = 0
    loop_steps: float = 0


@dataclass
class Work:
    """What one packet does: a whole program, or with `local_lanes=1` a program in each lane."""

    arithmetic: float = 0
    """Instructions, with 2 for each multiply-add of an `mma`."""
    broadcast_accesses: float = 0
    """Loads from an array of one element for all lanes."""
    contiguous_accesses: float = 0
    gathered_accesses: float = 0
    snapshot_writes: float = 0
    snapshot_reads: float = 0
    """Only those at run-time positions: a constant position stays in registers."""
    strided_snapshot_accesses: float = 0
    """How many of the snapshot reads and writes are not contiguous."""
    guards: float = 0
    """Bounds tests, and masks for them."""
    fallback_paths: float = 0
    """Loops that have a second version, for a tile that is not wholly inside its array."""
    edge_packets: float = 0
    exchanges: float = 0
    """Shuffles between lanes."""
    loops: float = 0
    """Loops entered."""
    loop_steps: float = 0
    dependent_steps: float = 0
    """Steps of recurrences, each of which waits for the one before."""
    spills: float = 0
    """Live packets beyond the registers, for each step in which they are live."""
    calls: float = 0
    """Packets started: 1."""
    l2_lines: float = 0
    """Cache lines that come from beyond the first level, but within the second."""
    shared_lines: float = 0
    """Lines that come from the cache that the cores share."""
    memory_lines: float = 0
    runs: float = 0
    """Separate runs of those last two kinds of line."""
    distant_runs: float = 0
    """How many of the runs start with a miss that nothing has foreseen, and that overlaps with no other."""
    overlapped_lines: float = 0
    """How many of those lines move while other work goes on: prefetched, streamed out, or written back."""
    crowded_lines: float = 0
    """Lines from beyond the first level that belong to more rows at once than a hardware prefetcher follows."""
    prefetches: float = 0
    """Prefetch instructions."""
    code_size: float = 0
    """Instructions emitted."""
    mma_per_packet: MmaWork = field(default_factory=MmaWork)
    lanes: int = 0
    """Of a block. From here on the counts are a GPU's, where lines are those of a block and the rest of a lane."""
    blocks: float = 0
    """Of the launch."""
    resident: int = 0
    """If not 0, the kernel is persistent: each multiprocessor has this many blocks, which take programs in turn."""
    registers: int = 0
    most_registers: int = 0
    """If not 0, what a lane of a warp specialised kernel can have."""
    shared_bytes: int = 0
    barriers: float = 0
    matrix_steps: float = 0
    """Products of 16 x 16 and 16 x 8 matrices that the lane's packet does."""
    group_steps: float = 0
    """The same, as its share of the products of a warpgroup."""
    late_steps: float = 0
    """Those of them that run a trip late, beside other work."""
    group_products: float = 0
    """How often it waits for a warpgroup's product."""
    split_lines: float = 0
    """How many of `shared_lines` belong to rows that may start within a line."""
    merged_lines: float = 0
    """Of the whole launch: what the parts of a split pipeline hand to their merge."""
    merged_parts: int = 0
    merged_tiles: int = 0
    """Of one part."""
    is_paired: bool = False
    takes_turns: bool = False
    """Whether the warpgroups of a block keep out of step: by ping-pong, or by running a product late."""
