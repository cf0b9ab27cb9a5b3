"""The producer: one thread of an extra warp, which runs ahead of a block's programs and issues their TMA copies."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from math import ceil, prod

from mlir import ir

from tilemlir.dialects import xir
from tilemlir.dialects.xir.verify_hopper import PANEL_BYTES
from tilemlir.passes.analysis.nodes import Block, For, If, Loop, Node
from tilemlir.passes.gpu.lowering import mbarriers
from tilemlir.passes.gpu.lowering.evaluator import Evaluator
from tilemlir.passes.gpu.schedule.forms import PipelinedLoad, StageBuffers
from tilemlir.passes.lowering.addressing import Mask, linear
from tilemlir.passes.lowering.elementwise import held_as
from tilemlir.passes.lowering.emitter import ZERO, Packet, index
from tilemlir.passes.lowering.tiles import Position

# A box that starts this far away lies outside every array that TMA can read.
_FARTHEST = 2**31 - 1024


class Producer:
    """Runs what is left of a program without its tiles: the loops, branches and scalars that lead to the copies."""

    def __init__(self, ev: Evaluator, enter: Callable[[Packet], None], compute: Callable[[Node], None]) -> None:
        """`enter` binds the indices of a program, and `compute` emits a scalar op."""
        self.ev, self.emit, self.enter, self.compute = ev, ev.emit, enter, compute
        self.views = [dict(ev.scalars)] * ev.schedule.is_clustered + [ev.scalars]
        """The scalars of the other block's program, in a cluster, and last of this block's."""
        loads = (each for buffers in ev.context.stage_buffers for each in buffers.loads)
        self.needed = {value for each in loads for value in each.route.for_producer or ()}

    def run(self, programs: Sequence[Packet], rank: Packet) -> None:
        """`programs` has one for each view. `rank` is this block's place in the cluster."""
        ev, self.rank = self.ev, rank
        for ev.scalars, program in zip(self.views, programs, strict=True):
            self.enter(program)
        assert ev.context.root
        self._block(ev.context.root.blocks[0])

    def _block(self, block: Block, wanted: Sequence[int] = ()) -> list[Packet]:
        """Returns those of its yields that have the wanted numbers."""
        ev = self.ev
        for node in block.nodes:
            for buffers in (each for each in ev.context.stage_buffers if each.filled_at is node):
                self._fill(buffers)
            arguments = (each for inner in node.blocks for each in inner.arguments[1:])
            is_needed = not self.needed.isdisjoint((*node.results, *(arguments if isinstance(node, For) else ())))
            if isinstance(node, Loop) and (is_needed or ev.context.turns_in(node)):
                self._loop(node, [])
            elif isinstance(node, If) and (is_needed or ev.context.turns_in(node)):
                self._branch(node)
            elif is_needed:
                for ev.scalars in self.views:
                    self.compute(node)
        return [ev.scalar(block.yields[number]) for number in wanted]

    def _loop(self, node: Loop, indices: list[Packet]) -> list[Packet]:
        ev, turns = self.ev, mbarriers.Turns(self.ev, node)
        arguments = node.body.arguments[len(node.counts) :]
        wanted = [number for number, each in enumerate(arguments) if each in self.needed]

        def trip(number: Packet, carries: list[Packet]) -> list[Packet]:
            if len(indices) + 1 < len(node.counts):
                return self._loop(node, [*indices, number])
            for view in self.views:
                view.update(zip(node.indices, (*indices, number), strict=True))
            ev.scalars.update(zip((arguments[each] for each in wanted), carries, strict=True))
            return self._block(node.body, wanted)

        initial = turns.added([ev.scalar(node.operands[3 + number]) for number in wanted])
        results = turns.taken(
            self.emit.loop(ZERO, ev.scalar(node.counts[len(indices)]), 1, initial, turns.around(trip))
        )
        ev.scalars.update(zip((node.results[each] for each in wanted), results, strict=True))
        return []

    def _branch(self, node: If) -> None:
        wanted = [number for number, each in enumerate(node.results) if each in self.needed]
        arms, results = [partial(self._block, each, wanted) for each in node.blocks], [node.results[n] for n in wanted]
        types = [held_as(each.element) for each in results]
        packets = mbarriers.Turns(self.ev, node).branch(self.ev.scalar(node.condition), arms, types)
        self.ev.scalars.update(zip(results, packets, strict=True))

    def _fill(self, buffers: StageBuffers) -> None:
        """The corners come first, so that the loads of a table of pages overlap with each other and with the wait."""
        corners = [[self._corners(each, top) for top in range(0, _rows(each), each.box_rows)] for each in buffers.loads]
        full = mbarriers.claim(
            self.ev, buffers, sum(PANEL_BYTES * _panels(each) * _rows(each) for each in buffers.loads)
        )
        for pipelined, boxes in zip(buffers.loads, corners, strict=True):
            for number, views in enumerate(boxes):
                self._copy(
                    pipelined, number * pipelined.box_rows, views, full, mbarriers.blocks_of(self.ev, buffers) > 1
                )

    def _corners(self, pipelined: PipelinedLoad, top: int) -> list[Position]:
        """For each view: where in the array the box starts that has row `top` of the snapshot."""
        ev, load, route, corners = self.ev, pipelined.node, pipelined.route, []
        position = tuple(
            ZERO if axis == route.minor else index(top * repeat) for axis, repeat in enumerate(route.repeats)
        )
        for ev.scalars in self.views:
            ev.epoch += 1
            lengths = map(ev.length, load.shape, load.lengths)
            exists = reduce(self.emit.both, map(partial(self.emit.compare, "slt"), position, lengths))
            corners.append(ev.coordinates(load, position, Mask(guard=exists)))
        return corners

    def _copy(
        self, pipelined: PipelinedLoad, row: int, corners: Sequence[Position], full: Sequence[ir.Value], may_share: bool
    ) -> None:
        """Where both blocks of a cluster want the same box, each multicasts half of it."""
        ev, emit, snapshot, walked = self.ev, self.emit, pipelined.snapshot, pipelined.route.array_axes
        buffer, panels, rows = ev.buffers[snapshot], _panels(pipelined), pipelined.box_rows
        axes = [*walked, *(axis for axis in reversed(range(len(corners[0]))) if axis not in walked)]
        corner = [emit.maximum(emit.minimum(corners[-1][axis], index(_FARTHEST)), index(-_FARTHEST)) for axis in axes]
        strides = [index(snapshot.panel_stride), index(snapshot.row)]

        def copy(first: Packet, count: int, top: Packet, height: int, is_multicast: bool) -> list[Packet]:
            for panel in (emit.add(first, index(each)) for each in range(count)):
                target = emit.add(buffer.start, linear(emit, (panel, emit.add(top, index(row))), strides))
                start = map(emit.add, corner, (emit.multiply(panel, strides[1]), top, *[ZERO] * len(axes)))
                operands = [
                    *buffer.in_bytes(target),
                    *full,
                    ev.arrays[pipelined.node.array].base,
                    *map(emit.scalar, start),
                ]
                xir.TmaLoadOp.create(
                    operands, axes, [snapshot.row, height, *[1] * len(axes)][: len(axes)], is_multicast
                )
            return []

        whole = partial(copy, ZERO, panels, ZERO, rows, False)
        if not may_share or (panels % 2 and rows % 16):
            whole()
            return
        half = partial(copy, emit.multiply(self.rank, index(panels // 2)), panels // 2, ZERO, rows, True)
        if panels % 2:
            half = partial(copy, ZERO, panels, emit.multiply(self.rank, index(rows // 2)), rows // 2, True)
        emit.branch(reduce(emit.both, map(partial(emit.compare, "eq"), *corners)), half, whole)


def _panels(pipelined: PipelinedLoad) -> int:
    return ceil(pipelined.sweep.shape[pipelined.route.minor] / pipelined.snapshot.row)


def _rows(pipelined: PipelinedLoad) -> int:
    return prod(pipelined.sweep.shape) // pipelined.sweep.shape[pipelined.route.minor]
