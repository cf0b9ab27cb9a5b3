"""The cost policy of GPUs: the cycles for which one block keeps a multiprocessor busy."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import ceil

from tilemlir.passes.analysis.hardware import Hardware
from tilemlir.passes.analysis.merges import MERGED_ELEMENTS
from tilemlir.passes.planner.target import TargetInfo
from tilemlir.passes.planner.work import Work

_RESERVED_SHARED_BYTES = 1024
_PACKETS_A_CYCLE = 4
# With more spilled registers than about these, a block's no longer stay in the first-level cache.
_CACHED_SPILLS = 25


def busiest_multiprocessor(blocks: int, block_score: float, blocks_per_task: int, threads: int, /) -> float:
    """The schedule model."""
    return ceil(blocks / threads) * block_score


@dataclass(frozen=True)
class GpuPolicy:
    """The other fields say what one multiprocessor holds. Its shared memory is by default the most for one block."""

    weights: Mapping[str, float]
    """With the names in `cuda.policy`."""
    register_file: int = 65536
    most_lanes: int = 2048
    most_blocks: int = 32
    shared_bytes: int = 0

    def resident_blocks(self, work: Work, hardware: Hardware) -> int:
        if work.resident:
            return work.resident
        registers = -(-min(work.registers, hardware.registers) // 8) * 8
        shared = (self.shared_bytes or hardware.shared_bytes) + _RESERVED_SHARED_BYTES
        by_shared = shared // (work.shared_bytes + _RESERVED_SHARED_BYTES)
        by_lanes = min(self.most_lanes, self.register_file // registers) // work.lanes
        return max(1, int(min(self.most_blocks, by_lanes, by_shared)))

    def limits(self, work: Work, hardware: Hardware) -> dict[str, float]:
        """The cycles of one block, for each part that could set its pace."""
        issue, accesses, matrices, cache, memory, _, waits = self._units(work, hardware)
        idle = max(1, hardware.threads / max(1, work.blocks))
        return {
            "memory": max(cache / 2, memory * idle),  # About half of a cached line's fitted weight is its wait.
            "matrix units": matrices,
            "instructions": max(issue, accesses),
            "latency": max(0.0, waits - matrices) * idle,  # A wait for a product is the matrix units' time.
        }

    def _units(self, work: Work, hardware: Hardware) -> tuple[float, ...]:
        weight, packets = self.weights, work.lanes / hardware.packet_width
        accesses, kept = work.contiguous_accesses + work.broadcast_accesses, work.snapshot_reads + work.snapshot_writes
        issued = work.arithmetic + accesses + work.gathered_accesses + kept + work.exchanges + work.matrix_steps
        memory_pipe = weight["accesses"] * accesses + weight["gathered_accesses"] * work.gathered_accesses
        # A product's FMAs do not wait for each other, so they go at the rate of the units.
        fmas = work.mma_per_packet.multiply_adds
        # Work on the outputs of atoms has many independent elements in each lane.
        serial = "instructions_beside_atoms" if work.matrix_steps or work.group_steps else "serial_instructions"
        alone = (
            weight["round_trips"] * work.dependent_steps
            + weight["overlapped_trips"] * work.overlapped_lines
            + weight["barriers"] * work.barriers
            + weight["exchanges"] * work.exchanges
            + (weight[serial] * (issued - fmas) + fmas)
            * max(1, packets / 8)
            * (1 + weight["lockstep"] * (packets > 4 and not work.takes_turns))
            + weight["serial_matrix_steps"] * work.matrix_steps * max(1, packets / 4)
            + weight["group_steps"] * 4 * (work.group_steps - work.late_steps)
            + weight["group_products"] * work.group_products
        )
        return (
            packets * max(weight["instructions"] * issued, issued * bool(fmas) / _PACKETS_A_CYCLE),
            packets * (memory_pipe + weight["snapshot_accesses"] * kept),
            packets * (weight["matrix_steps"] * work.matrix_steps + weight["group_steps"] * work.group_steps),
            weight["shared_lines"] * work.shared_lines + weight["split_lines"] * work.split_lines,
            weight["memory_lines"] * work.memory_lines * min(1, work.blocks / hardware.threads),
            weight["blocks"] * work.calls,
            alone / min(self.resident_blocks(work, hardware), ceil(max(1, work.blocks) / hardware.threads)),
        )

    def __call__(self, work: Work, hardware: Hardware, /) -> float:
        """The units work at once, and resident blocks wait at once, so the slowest of these counts most."""
        weight, limits = self.weights, self._units(work, hardware)
        most = work.most_registers or min(hardware.registers, self.register_file // work.lanes)
        spilled = max(0.0, work.registers - most)
        spilled *= 1 + spilled / _CACHED_SPILLS
        once = weight["pairs"] * work.is_paired
        if work.merged_parts:
            once += weight["merges"] + weight["merged_parts"] * work.merged_parts * work.merged_tiles
            pieces = work.merged_lines * hardware.line_bytes / (4 * MERGED_ELEMENTS)
            mergers = min(hardware.threads, max(work.blocks, pieces) / work.merged_parts)
            once += weight["merged_lines"] * work.merged_lines / mergers
        busy = sum(each**3 for each in limits) ** (1 / 3) * (1 + weight["spills"] * spilled)
        if self.resident_blocks(work, hardware) == 1:
            busy += weight["lone_round_trips"] * (work.dependent_steps + 2 * (not work.resident))
        return float(busy + once / ceil(max(1, work.blocks) / hardware.threads))


def gpu_target(hardware: Hardware, policy: GpuPolicy, bytes_a_lane: int = 1 << 24) -> TargetInfo:
    """Snapshots that do not fit on the chip go to a workspace, so the default budget is only what can be allocated."""
    return TargetInfo(
        hardware=hardware, policy=policy, schedule=busiest_multiprocessor, snapshot_budget=lambda _: bytes_a_lane
    )
