"""Decides where each snapshot lies."""

from collections.abc import Sequence
from dataclasses import dataclass

from mlir import ir

from tilemlir.dialects import build, xir
from tilemlir.passes.base import KernelPass
from tilemlir.passes.replace import find
from tilemlir.pipelines.cpu import convention

# A load waits for an earlier store whose address is equal modulo a page, and such lines share a cache set too.
PAGE = 4096
# Snapshots that live together start at least this far apart modulo a page, where that can be had.
STAGGER = 256


@dataclass(frozen=True)
class PlaceSnapshots(KernelPass):
    """Give each snapshot that is too large for the stack an offset in a workspace, and record the workspaces' sizes.

    Snapshots share space when their lives do not overlap. A use inside a loop, branch or launch counts as a use by
    that whole op. Snapshots of at most `stack_each` bytes stay on the stack, smallest first, up to `stack_total`.
    """

    name = "cpu-place-snapshots"
    stack_each: int = 4096
    stack_total: int = 32768

    def run_on_kernel(self, function: ir.Operation) -> None:
        launches = [find(launch, xir.SnapshotOp.name) for launch in find(function, xir.LaunchOp.name)]
        launched = {snapshot for snapshots in launches for snapshot in snapshots}
        own = [snapshot for snapshot in find(function, xir.SnapshotOp.name) if snapshot not in launched]
        function.attributes[convention.LAUNCH_BYTES] = build.integer_attr(self._place(own))
        function.attributes[convention.WORKER_BYTES] = build.integer_attr(max(map(self._place, launches), default=0))

    def _place(self, snapshots: Sequence[ir.Operation]) -> int:
        """Place the snapshots of one thread, and return the size of its workspace."""
        on_stack = self._on_stack(snapshots)
        live: list[_Slot] = []
        end = 0
        for snapshot in snapshots:
            if snapshot not in on_stack:
                live = [slot for slot in live if slot.lives_at(snapshot)]
                slot = _Slot(_free_offset(live, _size(snapshot)), _size(snapshot), _last_user(snapshot))
                snapshot.attributes[convention.OFFSET] = build.integer_attr(slot.offset)
                live.append(slot)
                end = max(end, slot.offset + slot.size)
            elif convention.OFFSET in snapshot.attributes:
                del snapshot.attributes[convention.OFFSET]
        return end

    def _on_stack(self, snapshots: Sequence[ir.Operation]) -> set[ir.Operation]:
        chosen = set()
        total = 0
        for snapshot in sorted(snapshots, key=_size):
            total += _size(snapshot)
            if _size(snapshot) > self.stack_each or total > self.stack_total:
                break
            chosen.add(snapshot)
        return chosen


@dataclass(frozen=True)
class _Slot:
    offset: int
    size: int
    last_user: ir.Operation

    def lives_at(self, later: ir.Operation) -> bool:
        """Whether the snapshot is still needed at an op that follows its definition."""
        ancestor = _ancestor_in(self.last_user.block, later)
        return ancestor is not None and not self.last_user.is_before_in_block(ancestor)


def _size(snapshot: ir.Operation) -> int:
    return xir.SnapshotOp(snapshot).size + -xir.SnapshotOp(snapshot).size % convention.WORKSPACE_ALIGNMENT


def _ancestor_in(block: ir.Block, operation: ir.Operation) -> ir.Operation | None:
    """The op of `block` that is or holds `operation`."""
    while operation.name != "func.func":
        if operation.block == block:
            return operation
        operation = operation.parent
    return None


def _last_user(snapshot: ir.Operation) -> ir.Operation:
    """The last op of the snapshot's block that uses it, or holds one that does."""
    block, last = snapshot.block, snapshot
    for use in snapshot.result.uses:
        user = _ancestor_in(block, use.owner.operation)
        if user is not None and last.is_before_in_block(user):
            last = user
    return last


def _free_offset(live: Sequence[_Slot], size: int) -> int:
    """The offset of the first gap that holds `size` bytes."""
    offset = _staggered(0, live)
    for slot in sorted(live, key=lambda slot: slot.offset):
        if offset + size <= slot.offset:
            break
        offset = _staggered(max(offset, slot.offset + slot.size), live)
    return offset


def _staggered(offset: int, live: Sequence[_Slot]) -> int:
    for candidate in range(offset, offset + PAGE, STAGGER):
        if all(STAGGER <= (candidate - slot.offset) % PAGE <= PAGE - STAGGER for slot in live):
            return candidate
    return offset
