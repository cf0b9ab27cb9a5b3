"""Orders the work of a root nest with long tiles into launches, whose programs each have one piece of those tiles.

A piece is computed from pieces wherever it can be. What reads across pieces finds a long tile in one of two ways: it is
*kept* in a workspace by an earlier launch, or *rebuilt* at just the positions that are read.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import product
from math import ceil, prod

from tilemlir.passes.analysis.fusion import is_shuffle
from tilemlir.passes.analysis.graph import Graph, static_length
from tilemlir.passes.analysis.nodes import (
    ArrayAccess,
    Gather,
    Load,
    Node,
    Parallel,
    Reduce,
    Reindex,
    Sort,
    Value,
    Write,
)
from tilemlir.passes.analysis.parts import Cut, Part, operand_cuts, parts_behind, sources
from tilemlir.passes.analysis.readers import is_free, is_invariant, may_alias, same_elements

# Each gather in a row can double the work of rebuilding one position.
_MOST_GATHERS = 3


class Unsplittable(Exception):
    """Says why the pieces of a program cannot run apart."""


@dataclass(eq=False)
class Task:
    """An op whose pieces are written to memory: to the kernel's arrays, or to workspaces."""

    node: Node
    cut: Cut | None
    pieces: int
    inputs: list[Part]
    results: list[Value]
    level: int = 0
    """How many launches must come before."""


@dataclass
class _Readiness:
    """How many launches must come before a piece of a tile can be computed, and before any position can be read."""

    piece: dict[Value, int] = field(default_factory=dict)
    whole: dict[Value, int] = field(default_factory=dict)

    def of(self, parts: Iterable[Part]) -> int:
        return max(((self.piece if cut else self.whole).get(value, 0) for value, cut in parts), default=0)


class Phases:
    def __init__(self, graph: Graph, root: Parallel, piece: int) -> None:
        """A tile is *long* if it has more than `piece` elements."""
        self.root, self.piece, self.anchor = root, piece, root.body.nodes[-1]
        self.kept: dict[Value, Task] = {}
        inside = graph.inside(root)
        writes = [node for node in inside if node.has_effect]
        if any(node.block is not root.body or not isinstance(node, Write) or node.results for node in writes):
            raise Unsplittable("it writes in a loop or a branch, prints, or uses what an atomic returns")
        tiles = (each for node in inside for each in node.results)
        if any(tuple(map(static_length, each.shape, each.lengths)) != each.shape for each in tiles):
            raise Unsplittable("it has ranges")
        self.rebuilt = self._worth_rebuilding()
        last = [self._write(node) for node in writes]
        self._check_overlaps(graph, last)
        level = max((task.level for task in last), default=0)
        launches: dict[tuple[int, int], list[Task]] = {}
        for task in dict.fromkeys((*self.kept.values(), *last)):
            launches.setdefault((level if task in last else task.level, task.pieces), []).append(task)
        self.launches = [launches[key] for key in sorted(launches)]

    def is_long(self, value: Value) -> bool:
        return value.size > self.piece and not is_free(value) and self._is_own(value)

    def is_partial(self, node: Node | None) -> bool:
        """Whether it is a reduction to which each piece gives a part."""
        return isinstance(node, Reduce) and prod(node.shape) > self.piece and self._cut(node.shape).axis in node.axes

    def is_in_runs(self, value: Value) -> bool:
        """Whether it is a sort whose pieces are sorted apart, and then merged."""
        return isinstance(value.node, Sort) and len(value.shape) == 1 and self.is_long(value)

    def is_given(self, value: Value, cut: Cut | None) -> bool:
        if not self._is_own(value) or self.is_partial(value.node):
            return cut is None
        if self.is_long(value):
            return self.is_in_runs(value) or (cut is None and value not in self.rebuilt)
        return self._shrinking_cut(value) is not None

    def kept_shape(self, value: Value) -> tuple[int, ...]:
        """Of one program's part of a workspace."""
        pieces = self.kept[value].pieces
        if self.is_in_runs(value):
            return 2, pieces * self.piece
        return (pieces, *value.shape) if self.is_partial(value.node) else value.shape

    def _is_own(self, value: Value) -> bool:
        node = value.node or value.block.owner
        return node is not None and self.root.holds(node)

    def _cut(self, shape: Sequence[int]) -> Cut:
        axis = shape.index(max(shape))
        return Cut(axis, 1 << max(0, (self.piece * shape[axis] // prod(shape)).bit_length() - 1))

    def _shrinking_cut(self, value: Value) -> Cut | None:
        """For a short tile of which each piece is made from a piece of a long one, as the totals of a scan are."""
        node = value.node
        if not isinstance(node, Reindex | Reduce) or not self.is_long(source := node.operands[0]):
            return None
        wanted = self._cut(source.shape)
        cuts = (
            wanted._replace(axis=axis) for axis, size in enumerate(value.shape) if size == source.shape[wanted.axis]
        )
        return next((cut for cut in cuts if (operand_cuts(node, cut) or [None])[0] == wanted), None)

    def _worth_rebuilding(self) -> set[Value]:
        """The long tiles that can be read a launch sooner by computing the wanted positions again."""
        ready, gathers = _Readiness(), dict[Value, int]()
        for node in self.root.body.nodes:
            whole = ready.of((each, None) for each in node.operands)
            for value in node.results:
                if not self.is_long(value) and not self.is_partial(node) and not self._shrinking_cut(value):
                    ready.piece[value] = ready.whole[value] = whole
                elif not self.is_long(value) or self.is_in_runs(value) or self.is_partial(node):
                    ready.piece[value] = ready.whole[value] = ready.piece.get(node.operands[0], 0) + 1
                else:
                    found = sources(value, self._cut(value.shape), self.anchor)
                    piece = ready.piece[value] = whole if found is None else ready.of(found)
                    count = isinstance(node, Gather) + max((gathers.get(each, 0) for each in node.operands), default=0)
                    is_inline = node.is_positionwise and all(user.block is node.block for user in value.users)
                    if is_inline and whole <= piece and count <= _MOST_GATHERS and not is_shuffle(node):
                        gathers[value] = count
                    ready.whole[value] = whole if value in gathers else piece + 1
        return set(gathers)

    def _write(self, node: Node) -> Task:
        def inputs(cut: Cut | None) -> list[Part]:
            return list(zip(node.operands, operand_cuts(node, cut) or (), strict=True))

        cut = self._cut(node.shape) if prod(node.shape) > self.piece else None
        cut = cut and self._narrowed(cut, inputs(cut))
        return self._task(node, cut, node.shape, inputs(cut), [])

    def _narrowed(self, cut: Cut, inputs: Iterable[Part]) -> Cut:
        """With pieces so small that those which they are made from are not long."""
        sizes = (each.size // each.shape[own.axis] * own.size for each, own in self._parts(inputs) if own)
        return cut._replace(size=max(1, cut.size >> (ceil(max(sizes, default=1) / self.piece) - 1).bit_length()))

    def _keep(self, value: Value) -> Task:
        node = value.node
        if node is None or node.block is not self.root.body:
            raise Unsplittable("a loop or a branch needs all of a long tile at once")
        if value in self.kept:
            return self.kept[value]
        if isinstance(node, Reduce) and self.is_partial(node):
            is_ordered = node.policy.startswith("fold") or (node.policy == "ordered_tree" and node.axes[1:])
            if node.identity is None or is_ordered:
                raise Unsplittable("a reduction must take its terms in order")
            cut = self._cut(node.shape)
            others = [part for part in sources(value, None, self.anchor) or () if part[0] not in node.tiles]
            task = self._task(node, cut, node.shape, [*((each, cut) for each in node.tiles), *others], node.results)
        elif isinstance(node, Sort) and self.is_in_runs(value):
            task = self._task(node, cut := self._cut(value.shape), value.shape, [(node.keys, cut)], [value])
        else:

            def inputs(cut: Cut) -> list[Part]:
                return [(value, cut)] if self.is_long(value) else sources(value, cut, self.anchor) or []

            cut = self._cut(value.shape) if self.is_long(value) else self._shrinking_cut(value) or Cut(0, 1)
            cut = self._narrowed(cut, inputs(cut))
            task = self._task(node, cut, value.shape, inputs(cut), [value])
        self.kept |= dict.fromkeys(task.results, task)
        return task

    def _task(
        self, node: Node, cut: Cut | None, shape: Sequence[int], inputs: Iterable[Part], results: list[Value]
    ) -> Task:
        task = Task(node, cut, ceil(shape[cut.axis] / cut.size) if cut else 1, list(inputs), results)
        parts = [part for part in self._parts(task.inputs) if self._is_own(part[0])]
        parts.sort(key=lambda part: ((part[0].node or self.root).position, part[1] or ()))
        for part in (each for each in parts if not self.is_given(*each)):
            self._check_sources(*part)
        earlier = [self._keep(value) for value, own in parts if self.is_given(value, own)]
        task.level = max((each.level + 1 for each in earlier), default=0)
        # Whoever merges a partial reduction needs its seeds and what its combiner reads.
        merged = [each for each in earlier if self.is_partial(each.node)]
        task.inputs += [part for each in merged for part in each.inputs if part[1] is None]
        return task

    def _parts(self, inputs: Iterable[Part]) -> set[Part]:
        return parts_behind(inputs, self.anchor, self.is_given)

    def _check_sources(self, value: Value, cut: Cut | None) -> None:
        found = sources(value, cut, self.anchor)
        whole = [each for each, own in ([(value, None)] if found is None else found) if not own and self.is_long(each)]
        is_by_position = isinstance(value.node, Reindex | Gather) or (cut is None and value in self.rebuilt)
        if whole and (found is None or not is_by_position):
            raise Unsplittable("an op needs all of a long tile at once")

    def _check_overlaps(self, graph: Graph, writes: Sequence[Task]) -> None:
        """Loads run again in the last launches, so only a piece's own store may overwrite what it has loaded."""
        inputs = [part for task in (*self.kept.values(), *writes) for part in task.inputs]
        behind = (value.node for value, cut in self._parts(inputs) if cut)
        if any(isinstance(node, Load) and not node.root and not is_invariant(graph, node) for node in behind):
            raise Unsplittable("an array may change between a load before the nest and the pieces that would repeat it")
        accesses = [node for node in graph.all(ArrayAccess) if node.root is self.root]
        for task, other in product(writes, accesses):
            if other is not task.node and may_alias(task.node, other):
                cuts = {cut for value, cut in self._parts(task.inputs) if value.node is other}
                is_update = (
                    isinstance(other, Load) and other.position < task.node.position and same_elements(other, task.node)
                )
                if not is_update or len(writes) > 1 or cuts - {task.cut}:
                    raise Unsplittable("it may overwrite what another piece reads or writes")
