"""The CPU's cost policy: cycles, as a weighted sum of counted work."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tilemlir.passes.analysis.hardware import Hardware
from tilemlir.passes.planner.work import Work

WEIGHTS = {
    "multiply_adds": 0.5,
    "arithmetic": 0.5,
    "operand_reads": 0.08,
    "accesses": 0.5,
    "gathered_lanes": 1.2,
    "guards": 1.0,
    "exchanges": 1.0,
    "loops": 6.0,
    "loop_steps": 0.3,
    "dependent_steps": 2.0,
    "spills": 1.5,
    "calls": 20.0,
    "l2_lines": 0.3,
    "shared_lines": 4.0,
    "memory_lines": 10.0,
    "overlapped_lines": 3.0,
    "distant_runs": 60.0,
}


def features(work: Work, hardware: Hardware) -> dict[str, float]:
    """The counts that the weights apply to. They scale with the width, so one set of weights serves every CPU."""
    mma = work.mma_per_packet
    operand_reads = mma.broadcast_reads + mma.other_reads
    accesses = work.broadcast_accesses + work.contiguous_accesses + work.snapshot_reads + work.snapshot_writes
    distant = work.shared_lines + work.memory_lines
    exposed = max(0.0, 1 - work.overlapped_lines / distant) if distant else 1
    return {
        "multiply_adds": mma.multiply_adds,
        "arithmetic": work.arithmetic - 2 * mma.multiply_adds,
        "operand_reads": operand_reads,
        "accesses": max(0.0, accesses - operand_reads),
        "gathered_lanes": (work.gathered_accesses + work.strided_snapshot_accesses) * hardware.packet_width,
        "guards": work.guards + work.edge_packets * (1 if hardware.cheap_masks else hardware.packet_width),
        "exchanges": work.exchanges,
        "loops": work.loops,
        "loop_steps": work.loop_steps,
        "dependent_steps": work.dependent_steps,
        "spills": work.spills,
        "calls": work.calls,
        "l2_lines": work.l2_lines,
        "shared_lines": work.shared_lines * exposed,
        "memory_lines": work.memory_lines * exposed,
        "overlapped_lines": work.overlapped_lines,
        "distant_runs": work.distant_runs,
    }


@dataclass(frozen=True)
class CpuPolicy:
    weights: Mapping[str, float] = field(default_factory=lambda: WEIGHTS)

    def __call__(self, work: Work, hardware: Hardware, /) -> float:
        return sum(self.weights[name] * count for name, count in features(work, hardware).items())
