"""What the solver asks of a target. Every part can be replaced."""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil
from typing import Protocol

from tilemlir.passes.analysis.hardware import Hardware
from tilemlir.passes.planner.work import Work
from tilemlir.plan import Plan


class CostPolicy(Protocol):
    def __call__(self, work: Work, hardware: Hardware, /) -> float:
        """The score of one packet's work: finite, not negative, and lower for faster. It only ranks legal plans."""


class ScheduleModel(Protocol):
    def __call__(self, blocks: int, block_score: float, blocks_per_task: int, threads: int, /) -> float:
        """The score of a launch, from the score of one of its blocks."""


@dataclass(frozen=True)
class CriticalPath:
    """Tasks are chunks of blocks, dealt out evenly to threads; the last may be short. The slowest thread sets the time.

    The costs are in the policy's units.
    """

    launch: float = 0
    """Of starting other threads and waiting for them."""
    task: float = 0

    def __call__(self, blocks: int, block_score: float, blocks_per_task: int, threads: int, /) -> float:
        if blocks <= blocks_per_task or threads == 1:
            return blocks * block_score
        tasks = ceil(blocks / blocks_per_task)
        rounds = ceil(tasks / threads)
        # The short task shortens the path only if no other thread has as many rounds.
        missing = tasks * blocks_per_task - blocks if (tasks - 1) % threads == 0 else 0
        return self.launch + rounds * self.task + (rounds * blocks_per_task - missing) * block_score


def reference_memory(work: Work, width: int) -> float:
    """The reference price of the accesses: 1 for a broadcast, 2 for a contiguous one, and twice the width otherwise."""
    far = work.gathered_accesses + work.snapshot_writes + work.snapshot_reads
    return work.broadcast_accesses + 2 * work.contiguous_accesses + 2 * width * far


def reference_policy(work: Work, hardware: Hardware, /) -> float:
    """A policy with nothing fitted: arithmetic plus `reference_memory`."""
    return work.arithmetic + reference_memory(work, hardware.packet_width)


@dataclass(frozen=True, kw_only=True)
class TargetInfo:
    """What the planner needs of a target: its hardware, how to score a plan, and which plans it admits."""

    hardware: Hardware = Hardware()  # noqa: RUF009 (it is frozen)
    policy: CostPolicy = reference_policy
    schedule: ScheduleModel = CriticalPath()
    block_sizes: tuple[int, ...] = ()
    """The lanes of a block that the search tries. By default, one packet."""
    matrix_atoms: tuple[tuple[int, int], ...] = ()
    """The `mma` output blocks to try with a program a packet. By default, some that fill the registers."""
    snapshot_budget: Callable[[Plan], int] | None = None
    """The most bytes of snapshots that a lane may have, under a plan."""
    rules: tuple[Callable[[Plan], str | None], ...] = ()
    """Each returns its reason to refuse a plan, or None. They can only narrow what is legal."""
