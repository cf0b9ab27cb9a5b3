"""Estimates the registers of a lane, which decide how many blocks run at once."""

from tilemlir.passes.analysis.graph import Node, Value
from tilemlir.passes.gpu.schedule.forms import Step, Sweep, Unit
from tilemlir.passes.gpu.schedule.kernel import Schedule
from tilemlir.passes.gpu.schedule.site import Site

_FOR_ADDRESSES = 18
_FOR_FRAGMENTS = {Unit.FMA: 48, Unit.PACKET: 40, Unit.GROUP: 8}


def registers_needed(schedule: Schedule, site: Site) -> int:
    """The most that any step has live: tiles that are read later, and what it loads, which all goes first."""
    graph, homes = schedule.graph, schedule.homes
    steps = [
        (node, schedule.steps[node])
        for node in (graph.inside(site.root) if site.root else ())
        if node in schedule.steps
    ]
    lives: dict[Value, tuple[int, int, float]] = {}
    for node, step in steps:
        for sweep in _sweeps(step):
            for access in sweep.expression.reads:
                tile = access.node.result if access.node else access.source
                if access.node is None and tile not in homes.held:
                    continue
                source = tile.node or tile.block.owner
                first = node.position if access.node or source is None else source.position
                loops = [each for each in node.ancestors() if each.name == "scf.for" and each.position > first]
                last = loops[-1].end if loops else node.position
                if access.node:
                    spreads = enumerate(sweep.layout.spreads)
                    count = sweep.layout.elements // max(
                        [1, *(len(each.offsets) for n, each in spreads if not access.moves(n))]
                    )
                    # What is loaded once and used again is kept widened.
                    words = count * max(tile.itemsize / 4, tile in lives) / (4 if sweep.layout.is_fixed else 1)
                else:
                    words = homes.layouts[tile].elements * max(0.5, tile.itemsize / 4)
                lives[tile] = (lives.get(tile, (first,))[0], last, words)
    most = 0.0
    for node, step in steps:
        own = _FOR_FRAGMENTS[step.product.unit] + step.product.sweep.layout.elements if step.product else 0
        consumed = _seed_of(node, step)
        live = (
            words
            for tile, (first, last, words) in lives.items()
            if first < node.position + (tile not in homes.held) <= last + (tile not in homes.held)
            and tile not in consumed
        )
        most = max(most, own + sum(live))
    return _FOR_ADDRESSES + round(most)


def _sweeps(step: Step) -> list[Sweep]:
    sweeps = [step.sweep, *(copy.sweep for copy in step.copies)]
    if step.reduction:
        sweeps += [step.reduction.sweep, step.reduction.results]
    if product := step.product:
        sweeps += [product.sweep, *(each.sweep for each in (product.a, product.b) if not each.is_placed)]
    return list(filter(None, sweeps))


def _seed_of(node: Node, step: Step) -> set[Value]:
    """The tiles whose registers an `mma` takes over."""
    reads = step.product.sweep.expression.reads if step.product else ()
    return {access.source for access in reads if access.source.shape == node.shape}
