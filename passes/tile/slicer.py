"""Builds one piece of each of some tiles, by building the ops behind them again on pieces."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from mlir import ir

from tilemlir.dialects import build, tile
from tilemlir.dialects.tile import attributes
from tilemlir.passes.analysis.graph import OPEN
from tilemlir.passes.analysis.nodes import (
    ArrayAccess,
    Atomic,
    Block,
    For,
    Gather,
    If,
    Iota,
    Load,
    Mma,
    Node,
    Range,
    Reduce,
    Reindex,
    Reshape,
    Sort,
    Value,
    Write,
)
from tilemlir.passes.analysis.parts import Cut, Part, axis_in_place, is_made, operand_cuts, parts_behind, sources


class Slicer(ABC):
    """Builds at the insertion point. A subclass says which piece it is, and which parts need no building."""

    are_pieces_whole = False
    """Whether the last piece keeps its full length, with anything in the positions past the tile's end."""

    def __init__(self, anchor: Node) -> None:
        """The pieces are built as if they stood where `anchor` does."""
        self.anchor = anchor
        self.built: dict[Part, ir.Value] = {}
        self._needed: dict[Value, list[Cut | None]] = {}
        self._is_outgrown = False
        """Whether some pieces are of a tile that ends before the view of it does."""

    @abstractmethod
    def is_given(self, value: Value, cut: Cut | None) -> bool: ...

    def given(self, value: Value, cut: Cut | None) -> ir.Value:
        return value.handle

    def start(self, cut: Cut) -> ir.Value:
        raise NotImplementedError

    def length(self, cut: Cut) -> ir.Value:
        return build.index(cut.size)

    def read(self, source: Value, subscript: tile.Subscript, shape: Sequence[int | None]) -> ir.Value:
        """Some positions of a whole tile."""
        return tile.GatherOp.create(
            self.get(source), self.lengths(source.shape, source.lengths), subscript, shape
        ).result

    def behind(self, wanted: Iterable[Part]) -> set[Part]:
        return parts_behind(wanted, self.anchor, self.is_given)

    def make(self, wanted: Iterable[Part]) -> None:
        """Afterwards `get` has each of them."""
        self._needed = {}
        for value, cut in sorted(self.behind(wanted), key=lambda part: part[1] or ()):
            if not self.is_given(value, cut):
                self._needed.setdefault(value, []).append(cut)
        self._is_outgrown |= any(_outgrows(value.node, cut) for value, cuts in self._needed.items() for cut in cuts)
        arguments = [value for value in self._needed if not value.node and sources(value, None, self.anchor) is None]
        for value in sorted(
            arguments, key=lambda each: (each.block.nodes[0].position, each.block.arguments.index(each))
        ):
            for cut in filter(None, self._needed[value]):
                self.built[value, cut] = self._picked(value, cut)
        nodes = {value.node for value in self._needed if value.node}
        outermost = (node for node in nodes if all(each.holds(self.anchor) for each in node.ancestors()))
        self._nodes(sorted(outermost, key=lambda node: node.position))

    def get(self, value: Value, cut: Cut | None = None) -> ir.Value:
        part = value, cut if value.shape else None
        return self.built[part] if part in self.built else self.given(*part)

    def shape(self, sizes: Sequence[int], cut: Cut | None = None) -> list[int | None]:
        return _with_cut([None if size == OPEN else size for size in sizes], cut, cut and cut.size)

    def lengths(self, sizes: Sequence[int], lengths: Sequence[Value | None], cut: Cut | None = None) -> list[ir.Value]:
        whole = [
            build.index(size) if each is None else self.get(each) for size, each in zip(sizes, lengths, strict=True)
        ]
        return _with_cut(whole, cut, cut and self.length(cut))

    def positions(self, node: Node, cut: Cut) -> ir.Value:
        """Those of a piece of an op's domain along the cut axis, in the piece's shape."""
        shape, lengths = self.shape(node.shape, cut), self.lengths(node.shape, node.lengths, cut)
        steps = tile.ReindexOp.create(
            tile.IotaOp.create(cut.size, lengths[cut.axis]).result, shape, lengths, [cut.axis]
        )
        return build.op("arith.addi", steps.result, tile.ReindexOp.create(self.start(cut), shape, lengths).result)

    def spread(self, scalar: ir.Value, node: Node, cut: Cut | None) -> ir.Value:
        """A scalar in the shape of a piece of an op's domain."""
        shape = self.shape(node.shape, cut)
        return (
            tile.ReindexOp.create(scalar, shape, self.lengths(node.shape, node.lengths, cut)).result
            if shape
            else scalar
        )

    def below(self, node: Node, cut: Cut, limit: int) -> ir.Value:
        return build.compare("slt", self.positions(node, cut), self.spread(build.index(limit), node, cut))

    def write(self, node: Write, cut: Cut | None, mask: ir.Value) -> None:
        operands = self.get(node.array), self.get(node.value, cut), mask, self._subscript(node, cut)
        made = (
            tile.AtomicOp.create(node.kind, *operands) if isinstance(node, Atomic) else tile.StoreOp.create(*operands)
        )
        self._keep_proofs(node, made.operation, cut)

    def reduce(
        self,
        node: Reduce,
        tiles: Sequence[ir.Value],
        seeds: Sequence[ir.Value],
        lengths: Sequence[ir.Value],
        axes: Sequence[int],
    ) -> list[ir.Value]:
        """Other tiles, under the same combiner and policy."""

        def combine(left: list[ir.Value], right: list[ir.Value]) -> list[ir.Value]:
            block = node.blocks[0]
            own = dict(zip(block.arguments, left + right, strict=True))
            for each in block.nodes[:-1]:
                operands = [own[operand] if operand in own else self.get(operand) for operand in each.operands]
                own[each.result] = _copy(each, operands, each.result.handle.type)
            return [own[each] if each in own else self.get(each) for each in block.yields]

        return tile.ReduceOp.create(tiles, seeds, lengths, axes, node.policy, combine, node.identity).results

    def _nodes(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            parts = [(each, cut) for each in node.results for cut in self._needed.get(each, ())]
            with node.operation.location:
                if isinstance(node, For | If) and parts and sources(*parts[0], self.anchor) is not None:
                    self._loop(node) if isinstance(node, For) else self._branch(node, parts)
                    continue
                for value, cut in parts:
                    if (value, cut) in self.built:
                        continue
                    if cut and is_made(value):
                        number = node.attribute("value").get_splat_value().value
                        self.built[value, cut] = self.spread(build.constant(number, _element(value)), node, cut)
                    elif cut and sources(value, cut, self.anchor) is None:
                        self.built[value, cut] = self._picked(value, cut)
                    else:
                        made = self._op(node, cut)
                        self.built |= {(each, cut): new for each, new in zip(node.results, made, strict=True)}

    def _picked(self, value: Value, cut: Cut) -> ir.Value:
        rank = len(value.shape)
        starts = [self.start(cut) if axis == cut.axis else build.index(0) for axis in range(rank)]
        subscript = tile.Subscript(starts, self.lengths(value.shape, value.lengths, cut), _renumbered(range(rank), cut))
        return self.read(value, subscript, self.shape(value.shape, cut))

    def _loop(self, node: For) -> None:
        carried = [(number, cut) for number, each in enumerate(node.carries) for cut in self._needed.get(each, ())]

        def trip(counter: ir.Value, carries: list[ir.Value]) -> list[ir.Value]:
            self.built[node.counter, None] = counter
            self.built |= {(node.carries[n], cut): each for (n, cut), each in zip(carried, carries, strict=True)}
            self._nodes(node.body.nodes)
            return [self.get(node.body.yields[number], cut) for number, cut in carried]

        marks = attributes_of(node.operation)
        if node.until is not None:
            marks[attributes.UNTIL] = build.integer_attr(carried.index((node.until, None)))
        start, stop, step = map(self.get, node.operands[:3])
        results = build.loop(start, stop, step, [self.get(node.initial[n], cut) for n, cut in carried], trip, marks)
        self.built |= {(node.results[n], cut): each for (n, cut), each in zip(carried, results, strict=True)}

    def _branch(self, node: If, parts: Sequence[Part]) -> None:
        def arm(block: Block) -> list[ir.Value]:
            self._nodes(block.nodes)
            return [self.get(block.yields[node.results.index(value)], cut) for value, cut in parts]

        types = [build.tile_type(self.shape(value.shape, cut), _element(value)) for value, cut in parts]
        arms = (partial(arm, block) for block in node.blocks)
        self.built.update(zip(parts, build.branch(self.get(node.condition), types, *arms), strict=True))

    def _op(self, node: Node, cut: Cut | None) -> Sequence[ir.Value]:
        cuts = operand_cuts(node, cut) or []
        shape = self.shape(node.result.shape, cut)
        if isinstance(node, Reindex | Gather):
            return [self._view(node, cut, cuts[0])]
        if isinstance(node, Load):
            load = tile.LoadOp.create(self.get(node.array), self.get(node.fill, cut), self._subscript(node, cut), shape)
            self._keep_proofs(node, load.operation, cut)
            return [load.result]
        if isinstance(node, Iota) and cut:
            return [self.start(cut) if cut.drops else self.positions(node, cut)]
        operands = list(map(self.get, node.operands, cuts))
        if isinstance(node, Reduce):
            count, lengths = len(node.results), self.lengths(node.shape, node.lengths, cuts[0])
            return self.reduce(
                node, operands[:count], operands[count : 2 * count], lengths, _renumbered(node.axes, cuts[0])
            )
        if isinstance(node, Reshape) and not (shape and build.shape_of(operands[0].type)):
            return [self._single(operands[0], node, cut)]
        if isinstance(node, Range):
            return list(tile.RangeOp.create(*operands).operation.results)
        if isinstance(node, Mma | Reshape | Sort):
            tiles = [each for each, old in zip(operands, node.operands, strict=True) if old.shape]
            sizes = (*node.shape, node.a.shape[-1]) if isinstance(node, Mma) else node.shape
            operands = [*tiles, *self.lengths(sizes, node.lengths, cut)]
        return [_copy(node, operands, build.tile_type(shape, _element(node.result)))]

    def _single(self, piece: ir.Value, node: Reshape, cut: Cut | None) -> ir.Value:
        """A reshape's piece of one element, which on one side or on both has lost its only axis."""
        if rank := len(build.shape_of(piece.type)):
            piece = tile.ReindexOp.create(piece, [], [], [-1] * rank).result
        return self.spread(piece, node, cut)

    def _view(self, node: Reindex | Gather, cut: Cut | None, inner: Cut | None) -> ir.Value:
        source, shape = node.source, self.shape(node.shape, cut)
        if not source.shape:
            return self.spread(self.get(source), node, cut)
        is_shifted = cut is not None and inner is None and cut.axis in node.subscript.axes
        if inner is None and (is_shifted or isinstance(node, Gather) or self.is_in_memory(source)):
            return self.read(source, self._subscript(node, cut), shape)
        starts, lengths, axes, steps = self._subscript(node, cut, inner)
        if not build.shape_of(self.get(source, inner).type):
            viewed = self.spread(self.get(source, inner), node, cut)
        elif isinstance(node, Reindex):
            offsets = [int(build.constant_of(each) or 0) for each in starts]
            viewed = tile.ReindexOp.create(self.get(source, inner), shape, lengths, axes, steps, offsets).result
        else:
            limits, subscript = (
                self.lengths(source.shape, source.lengths, inner),
                tile.Subscript(starts, lengths, axes, steps),
            )
            viewed = tile.GatherOp.create(self.get(source, inner), limits, subscript, shape).result
        if cut and inner and _outgrows(node, cut):
            zeros = self.spread(build.constant(0, _element(source)), node, cut)
            return build.op("arith.select", self.below(node, cut, source.shape[inner.axis]), viewed, zeros)
        return viewed

    def is_in_memory(self, value: Value) -> bool:
        """Whether a whole tile can only be `read`."""
        return False

    def _subscript(self, node: Node, cut: Cut | None, inner: Cut | None = None) -> tile.Subscript:
        """`inner` is the piece of the source that the piece of the result lies in. Without it, the source is whole."""
        assert node.subscript
        starts, axes, steps = [], _renumbered(node.subscript.axes, cut), list(node.subscript.steps)
        for index, axis, step in zip(node.subscript.indices, node.subscript.axes, steps, strict=True):
            start = build.index(index) if isinstance(index, int) else self.get(index, cut)
            if cut and axis == cut.axis and not inner:
                shift = self.start(cut) if step == 1 else build.op("arith.muli", self.start(cut), build.index(step))
                start = build.op(
                    "arith.addi", start, self.spread(shift, node, cut) if build.shape_of(start.type) else shift
                )
            starts.append(start)
        for each in (starts, axes, steps) if inner and inner.drops else ():
            del each[inner.axis]  # type: ignore[union-attr]
        return tile.Subscript(starts, self.lengths(node.shape, node.lengths, cut), axes, steps)

    def _keep_proofs(self, node: ArrayAccess, made: ir.Operation, cut: Cut | None) -> None:
        """Those of an axis that a piece may follow past its tile's end do not hold."""
        subscript, proven = node.subscript, list(node.subscript.in_bounds)
        if cut and (self._is_outgrown or (self.are_pieces_whole and node.shape[cut.axis] % cut.size)):
            walks = zip(proven, subscript.axes, node.indices, strict=True)
            proven = [known and axis != cut.axis and not start.shape for known, axis, start in walks]
        if any(proven):
            made.attributes["in_bounds"] = build.integers_attr(list(map(int, proven)))


class InPlace(Slicer):
    """Uses the whole values that there are already. Its pieces are the trips of a loop that `enter` is called in."""

    def is_given(self, value: Value, cut: Cut | None) -> bool:
        owner = value.block.owner
        return cut is None and (owner is None or owner.holds(self.anchor))

    def enter(self, extent: ir.Value, cut: Cut, number: ir.Value) -> None:
        self._number = number
        self._range = None if cut.drops else tile.RangeOp.create(extent, build.index(cut.size), number)

    def start(self, cut: Cut) -> ir.Value:
        return self._range.start if self._range else self._number

    def length(self, cut: Cut) -> ir.Value:
        return self._range.length if self._range else super().length(cut)


def _outgrows(view: Node | None, cut: Cut | None) -> bool:
    """Whether a view takes the same pieces of its source, and is longer."""
    if not (cut and isinstance(view, Reindex | Gather) and view.source.shape):
        return False
    axis = axis_in_place(view, cut.axis)
    return axis is not None and view.source.shape[axis] < view.shape[cut.axis]


def attributes_of(operation: ir.Operation) -> dict[str, ir.Attribute]:
    return {name: operation.attributes[name] for name in operation.attributes if name != attributes.FUSE}


def _copy(node: Node, operands: Sequence[ir.Value], type: ir.Type) -> ir.Value:
    return ir.Operation.create(node.name, [type], list(operands), attributes_of(node.operation)).result


def _element(value: Value) -> ir.Type:
    return build.element_of(value.handle.type)


def _with_cut(entries: list[Any], cut: Cut | None, entry: Any) -> list[Any]:
    return entries if cut is None else [*entries[: cut.axis], *[entry] * (not cut.drops), *entries[cut.axis + 1 :]]


def _renumbered(axes: Iterable[int], cut: Cut | None) -> list[int]:
    """Axes of a tile, as those of its piece. -1 stands for the one that is dropped."""
    return [-1 if axis == cut.axis else axis - (axis > cut.axis) for axis in axes] if cut and cut.drops else list(axes)
