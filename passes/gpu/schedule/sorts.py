"""Plans a sort: a bitonic network over keys in a snapshot, in rounds with a barrier between them.

In a round a thread takes the keys whose positions differ only in a few neighbouring bits, and does the exchanges
along those bits in its registers. Every exchange puts the lesser key first, since each merge begins by comparing one
run with the mirror image of the next. Positions past the end count as the greatest key, and so never move.
"""

from dataclasses import dataclass
from math import ceil, prod

from tilemlir.passes.analysis.nodes import Sort
from tilemlir.passes.gpu.schedule.accesses import Reading
from tilemlir.passes.gpu.schedule.context import Context
from tilemlir.passes.gpu.schedule.forms import Snapshot, Step
from tilemlir.passes.planner.work import Work

# Two comparisons and four selects, of 32 bits each, which run at half the rate of float instructions.
_EXCHANGE_INSTRUCTIONS = 12
_FEWEST_BITS, _MOST_BITS = 2, 4
_MOST_UNROLLED_STAGES = 10


@dataclass(frozen=True)
class Network:
    rows: int
    size: int
    stages: int
    """Stage s merges runs into ones of `1 << s` keys. The first round does the first `bits` stages."""
    bits: int
    """Those of a round. After each `1 << bits` keys the snapshot has a gap, against bank conflicts."""
    is_one_merge: bool
    is_unrolled: bool
    """Whether its few, short rounds are written out, since their time would mostly go into addresses.

    The first of them then pads the keys to a power of two.
    """

    @classmethod
    def of(cls, node: Sort, lanes: int) -> "Network":
        size, share = node.shape[-1], ceil(node.result.size / lanes)
        stages = max(0, size - 1).bit_length()
        bits = min(stages, _MOST_BITS, max(_FEWEST_BITS, (share - 1).bit_length()))
        rows, is_one_merge = prod(node.shape[:-1]), node.is_peaked and size.bit_count() == 1
        is_unrolled = bits == _FEWEST_BITS and rows << stages - bits <= lanes and stages <= _MOST_UNROLLED_STAGES
        return cls(rows, size, stages, bits, is_one_merge, is_unrolled)

    @property
    def row_stride(self) -> int:
        size = 1 << self.stages if self.is_unrolled else self.size
        return size + (size >> self.bits)

    @property
    def groups(self) -> int:
        """How many threads' worth of keys a row has."""
        return 1 << self.stages - self.bits

    @property
    def rounds(self) -> int:
        stages = range(self.stages if self.is_one_merge else self.bits, self.stages + 1)
        return sum(ceil(stage / max(1, self.bits)) for stage in stages)


def plan_sort(context: Context, node: Sort) -> Step:
    reading, network = Reading(len(node.shape)), Network.of(node, context.lanes)
    reading.read(node.keys)
    sweep = context.sweep(node.shape, node.lengths, reading, context.layout_for(node.shape, reading))
    context.define(node.result, sweep.layout)
    keys = Snapshot("i64", (1,), 0, max(1, network.rows * network.row_stride))
    return Step(sweep=sweep, sorted_keys=context.allocate(keys))


def count_sort(work: Work, node: Sort, step: Step, lanes: int, times: float) -> None:
    network = Network.of(node, lanes)
    rounds = times * network.rounds
    trips = rounds * ceil(network.rows * network.groups / lanes)
    keys = trips * (1 << network.bits)
    work.arithmetic += keys * network.bits * _EXCHANGE_INSTRUCTIONS / 2
    work.snapshot_reads += keys
    work.snapshot_writes += keys
    work.barriers += rounds
    if step.sorted_keys and not step.sorted_keys.is_shared:
        work.dependent_steps += trips
