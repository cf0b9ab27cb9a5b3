"""Estimates the registers of a lane, which decide how many blocks run at once."""

from math import prod
from typing import NamedTuple

from tilemlir.passes.analysis.expression import Access
from tilemlir.passes.analysis.nodes import For, If, Node, Value
from tilemlir.passes.gpu.schedule.accesses import contiguous_axis
from tilemlir.passes.gpu.schedule.context import Context
from tilemlir.passes.gpu.schedule.forms import Product, Sweep
from tilemlir.passes.gpu.schedule.kernel import Schedule
from tilemlir.passes.gpu.schedule.scaled_products import scaler_of

_FOR_ADDRESSES = 18
_FOR_FRAGMENTS = {"fma": 48, "xir.mma": 40, "xir.square_mma": 24, "xir.group_mma": 8}


class _Life(NamedTuple):
    first: int
    last: int
    words: float
    reader: Node | None = None
    """The op that keeps it alive, unless a loop does."""

    def holds_at(self, node: Node) -> bool:
        """A reader in one arm of a branch does not keep a tile alive in the other."""
        if not self.first <= node.position <= self.last:
            return False
        common = next((each for each in node.ancestors() if self.reader and each.holds(self.reader)), None)
        if not isinstance(common, If) or not self.reader:
            return True
        return len({each.position <= common.blocks[0].nodes[-1].position for each in (node, self.reader)}) == 1


def registers_needed(schedule: Schedule, context: Context) -> int:
    """The most that any step has live: the tiles that it or a later one reads, and loads, which all go first."""
    inside = schedule.graph.inside(context.root) if context.root else []
    steps = [(node, schedule.steps[node]) for node in inside if node in schedule.steps]
    in_parts = {node.result for node, step in steps if step.product and scaler_of(schedule, node)}
    lives: dict[Value, list[_Life]] = {}
    for node, step in steps:
        for sweep in step.sweeps:
            for access in sweep.expression.reads:
                if access.node:
                    (before,) = lives.get(access.node.result) or (None,)
                    lives[access.node.result] = [_of_load(node, sweep, access, before)]
                elif access.source in schedule.homes.held and access.source not in in_parts:
                    lives.setdefault(access.source, []).append(_of_tile(schedule, node, access.source))
    most = 0.0
    for node, step in steps:
        own, seeds = max(map(_for_masks, step.sweeps), default=0), []
        if product := step.product:
            own += _FOR_FRAGMENTS[product.atom.op if product.atom else "fma"]
            outputs = _at_once(product) if node.result in in_parts else product.sweep.layout.elements
            own += outputs + _at_once(product) * bool(product.promotions(node))
            seeds = [each.source for each in product.sweep.expression.reads if each.source.shape == node.shape]
        live = (
            each[0].words
            for tile, each in lives.items()
            if tile not in seeds and any(life.holds_at(node) for life in each)
        )
        most = max(most, own + sum(live))
    return _FOR_ADDRESSES + round(most)


def _for_masks(sweep: Sweep) -> int:
    """What ptxas was seen to need for the conditions of a select among a product's outputs."""
    selects = any(node.name == "arith.select" and node.shape == sweep.shape for node, _ in sweep.expression.operations)
    return sweep.layout.elements // 5 * (selects and sweep.layout.is_fixed and len(sweep.shape) == 2)


def _at_once(product: Product) -> int:
    """A lane's outputs of one wgmma."""
    return 2 * len(product.sweep.layout.spreads[-1].offsets)


def _of_load(reader: Node, sweep: Sweep, access: Access, before: _Life | None) -> _Life:
    count = prod(len(spread.offsets) for axis, spread in enumerate(sweep.layout.spreads) if access.moves(axis))
    # What is loaded once and used again is kept widened. An epilogue loads a little at a time.
    # A gathered element has a register to itself.
    is_whole_word = before is not None or contiguous_axis(access, sweep.shape) is None
    words = count * max(access.source.itemsize / 4, is_whole_word) / (4 if sweep.layout.is_fixed else 1)
    return _Life(before.first if before else reader.position, reader.position, words)


def _of_tile(schedule: Schedule, reader: Node, tile: Value) -> _Life:
    owner = tile.block.owner
    made = schedule.readers.runs_in(tile.node).end if tile.node else owner.position if owner else -1
    loops = [each for each in reader.ancestors() if isinstance(each, For) and each.position > made]
    words = schedule.homes.layouts[tile].elements * max(0.5, tile.itemsize / 4)
    return _Life(made + 1, loops[-1].end, words) if loops else _Life(made + 1, reader.position, words, reader)
