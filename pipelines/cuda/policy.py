"""The cost policy of NVIDIA GPUs: the cycles for which one block keeps a multiprocessor busy."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import ceil

from tilemlir.passes.analysis.hardware import Hardware
from tilemlir.passes.planner.work import Work

WEIGHTS = {
    # Of a multiprocessor's units, for each packet.
    "instructions": 0.062,
    "accesses": 2.6,
    "gathered_accesses": 10.0,
    "snapshot_accesses": 1.3,
    "matrix_steps": 2.1,
    "group_steps": 1.0,
    # For each line. Main memory is shared with the other multiprocessors.
    "shared_lines": 3.9,
    "memory_lines": 7.8,
    "split_lines": 2.2,
    "blocks": 100.0,
    # Of the time that one block takes by itself.
    "round_trips": 1600.0,
    "overlapped_trips": 330.0,
    "barriers": 44.0,
    "exchanges": 27.0,
    "serial_instructions": 3.3,
    "serial_matrix_steps": 2.8,
    "group_products": 390.0,
    "lockstep": 0.12,
    "merges": 3200.0,
    "merged_parts": 160.0,
    "merged_lines": 7.3,
    "pairs": 3700.0,
    "spills": 0.038,
}
_REGISTER_FILE = 65536
_REGISTERS_OF_A_PRODUCER = 24
_MOST_LANES = 2048
_MOST_BLOCKS = 32
_RESERVED_SHARED_BYTES = 1024


def resident_blocks(work: Work, hardware: Hardware) -> int:
    """How many blocks a multiprocessor holds at once."""
    if work.resident:
        return work.resident
    registers = -(-min(work.registers, hardware.registers) // 8) * 8
    by_shared = (hardware.shared_bytes + _RESERVED_SHARED_BYTES) // (work.shared_bytes + _RESERVED_SHARED_BYTES)
    return max(
        1, int(min(_MOST_BLOCKS, _MOST_LANES // work.lanes, _REGISTER_FILE // (registers * work.lanes), by_shared))
    )


@dataclass(frozen=True)
class GpuPolicy:
    weights: Mapping[str, float] = field(default_factory=lambda: WEIGHTS)

    def __call__(self, work: Work, hardware: Hardware, /) -> float:
        """The units work at once, and resident blocks wait at once, so the slowest of these counts most."""
        weight, packets = self.weights, work.lanes / hardware.packet_width
        accesses, kept = work.contiguous_accesses + work.broadcast_accesses, work.snapshot_reads + work.snapshot_writes
        issued = work.arithmetic + accesses + work.gathered_accesses + kept + work.exchanges + work.matrix_steps
        memory_pipe = weight["accesses"] * accesses + weight["gathered_accesses"] * work.gathered_accesses
        alone = (
            weight["round_trips"] * work.dependent_steps
            + weight["overlapped_trips"] * work.overlapped_lines
            + weight["barriers"] * work.barriers
            + weight["exchanges"] * work.exchanges
            + weight["serial_instructions"]
            * issued
            * max(1, packets / 8)
            * (1 + weight["lockstep"] * (packets > 4 and not work.takes_turns))
            + weight["serial_matrix_steps"] * work.matrix_steps * max(1, packets / 4)
            + weight["group_steps"] * 4 * work.group_steps
            + weight["group_products"] * work.group_products
        )
        limits = (
            weight["instructions"] * packets * issued,
            packets * (memory_pipe + weight["snapshot_accesses"] * kept),
            packets * (weight["matrix_steps"] * work.matrix_steps + weight["group_steps"] * work.group_steps),
            weight["shared_lines"] * work.shared_lines + weight["split_lines"] * work.split_lines,
            weight["memory_lines"] * work.memory_lines * min(1, work.blocks / hardware.threads),
            weight["blocks"] * work.calls,
            alone / min(resident_blocks(work, hardware), ceil(max(1, work.blocks) / hardware.threads)),
        )
        spilled = max(
            0,
            work.registers
            - min(hardware.registers, _REGISTER_FILE // work.lanes)
            + _REGISTERS_OF_A_PRODUCER * bool(work.resident),
        )
        once = weight["pairs"] * work.is_paired
        if work.merged_parts:
            once += weight["merges"] + weight["merged_parts"] * work.merged_parts
            mergers = min(hardware.threads, work.blocks / work.merged_parts)
            once += weight["merged_lines"] * work.merged_lines / mergers
        busy = sum(each**3 for each in limits) ** (1 / 3) * (1 + weight["spills"] * spilled)
        return float(busy + once / ceil(max(1, work.blocks) / hardware.threads))
