"""Who reads each tile and when, under the fusion marks; and which marks would change a result.

A *sink* is an op that runs where it stands: a store, a reduction, a sort, an `mma`, a tile with a snapshot. An inline
tile runs inside the sinks that read it, and a joined op inside the loop of a later sink, its *leader*.
"""

from collections.abc import Iterator
from typing import NamedTuple

from tilemlir.passes.analysis.graph import Graph, same_domain, static_length
from tilemlir.passes.analysis.nodes import (
    Constant,
    Dim,
    Elementwise,
    For,
    If,
    Iota,
    Load,
    Loop,
    Node,
    Print,
    Reduce,
    Reindex,
    Size,
    Store,
    Tiling,
    Value,
    View,
    Yield,
)
from tilemlir.passes.base import error_at


class Use(NamedTuple):
    sink: Node
    path: tuple[Node, ...]
    """The ops between that move elements. With none, the sink reads each position just where it works on it."""


def is_free(value: Value) -> bool:
    """Whether a tile is a function of position alone, which is never worth a snapshot."""
    node = value.node
    if node is None:
        return False
    if isinstance(node, Reindex):
        return not node.operands[0].shape or is_free(node.operands[0])
    return isinstance(node, Iota | Constant)


def is_inline(value: Value) -> bool:
    return bool(value.shape) and value.node is not None and (value.node.fuse == "inline" or is_free(value))


def can_be_inline(node: Node) -> bool:
    return node.is_positionwise and bool(node.result.shape)


def inline_closure(node: Node) -> Iterator[tuple[Node, bool]]:
    """`node` and the inline ops that it evaluates, each with whether that is always at `node`'s own position."""
    seen = {(node, True)}
    stack = [(node, True)]
    while stack:
        current, aligned = stack.pop()
        yield current, aligned
        for operand in current.operands:
            if operand.node is not None and is_inline(operand):
                entry = (operand.node, aligned and not current.moves(operand))
                if entry not in seen:
                    seen.add(entry)
                    stack.append(entry)


def may_alias(first: Node, second: Node) -> bool:
    """Whether two accesses of one program can touch the same element."""
    one, other = first.operands[0], second.operands[0]
    assert one.array and other.array
    if one is not other:
        return one.array.alias_group == other.array.alias_group
    spans = zip(_constant_spans(first), _constant_spans(second), strict=True)
    return not any(a and b and (a[1] < b[0] or b[1] < a[0]) for a, b in spans)


def is_invariant(graph: Graph, load: Node) -> bool:
    """Whether nothing can change what a load reads while its launch runs."""
    root = load.root
    # Roots in a loop whose trips are loaded, or that ends early, may have to run as one launch.
    is_alone = root and all(map(is_run_by_host, root.ancestors()))
    return not any(may_alias(load, write) for write in graph.writes if not (root and is_alone) or root.holds(write))


def is_run_by_host(control: Node) -> bool:
    """Whether the host can steer a loop or a branch outside the roots, so that each root in it is a launch."""
    is_open = isinstance(control, For) and control.until is not None
    return not is_open and all(map(_is_known_at_launch, control.operands))


def _is_known_at_launch(value: Value, depth: int = 12) -> bool:
    node = value.node
    if node is None or value.element[0] != "i" or value.shape:
        return value.block.owner is None and value.element == "i64"
    if isinstance(node, Constant | Dim | Size):
        return True
    return (
        isinstance(node, Elementwise | Tiling)
        and depth > 0
        and all(_is_known_at_launch(each, depth - 1) for each in node.operands)
    )


def _constant_spans(node: Node) -> Iterator[tuple[int, int] | None]:
    assert node.subscript
    for index, axis, step in zip(node.subscript.indices, node.subscript.axes, node.subscript.steps, strict=True):
        if isinstance(index, int) or index.constant is None:
            yield None
        else:
            first = int(index.constant)
            last = first + (0 if axis < 0 else step * (node.shape[axis] - 1))
            yield min(first, last), max(first, last)


def same_elements(first: Node, second: Node) -> bool:
    """Whether two accesses touch the same element at each position, and no element at two positions."""
    one, other = first.subscript, second.subscript
    assert one and other
    walked = {axis for axis, step in zip(one.axes, one.steps, strict=True) if step}
    return (
        first.operands[0] is second.operands[0]
        and (one.indices, one.axes, one.steps) == (other.indices, other.axes, other.steps)
        and all(isinstance(index, int) or not index.shape for index in one.indices)
        and all(axis in walked or size == 1 for axis, size in enumerate(first.shape))
    )


class Readers:
    """Built from the last op to the first, so that a pass can decide on each op knowing where its users run."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.uses: dict[Value, dict[Use, float]] = {}
        """For each use, how many times it reads the average element."""
        self.leader: dict[Node, Node] = {}
        self._next_store: dict[Node, Node] = {}
        last: dict[object, Node] = {}
        for store in graph.writes:
            if store.block in last:
                self._next_store[last[store.block]] = store
            last[store.block] = store

    @classmethod
    def of(cls, graph: Graph) -> "Readers":
        """The readers under the marks as they stand. A mark that is not legal is an error."""
        readers = cls(graph)
        legal = {"inline": readers.may_inline, "join": readers.may_join}
        doubtful = []
        for node in readers.backwards():
            if node.fuse is not None and not (node.fuse in legal and legal[node.fuse](node)):
                doubtful.append(node)
                if not isinstance(node, Store) and not can_be_inline(node):
                    break
        # A mark may rely on an earlier store being delayed, which is known only now.
        for node in reversed(doubtful):
            if node.fuse not in legal or not legal[node.fuse](node):
                raise error_at(node.operation, f"tile.fuse = {node.fuse!r} is not legal on this op")
        return readers

    @classmethod
    def marked(cls, graph: Graph) -> "Readers":
        """As `of`, for marks that are known to be legal."""
        readers = cls(graph)
        for node in reversed(graph.nodes):
            readers._record(node)
        return readers

    def backwards(self) -> Iterator[Node]:
        """Yield each op with the uses of its results known. The caller may then set its mark."""
        for node in reversed(self.graph.nodes):
            yield node
            self._record(node)

    def uses_of(self, value: Value) -> dict[Use, float]:
        return self.uses.get(value, {})

    def runs_in(self, node: Node) -> Node:
        return self.leader.get(node, node)

    def join_target(self, node: Node) -> Node | None:
        if isinstance(node, Store):
            following = self._next_store.get(node)
            return following and self.runs_in(following)
        first = min((use.sink for use in self.uses_of(node.result)), key=lambda sink: sink.position, default=None)
        if self.is_carried_row(node):
            later = (each for each in self.graph.writes if each.block is node.block and each.position > node.position)
            return next((self.runs_in(each) for each in later if same_domain(node, each)), first)
        return first

    def is_carried_row(self, node: Node) -> bool:
        """Whether a tile with one axis is read only by its loop's next trip, as a sum over rows is."""
        is_row = isinstance(node, Elementwise) and len(node.shape) == 1 and isinstance(node.block.owner, For)
        return is_row and node.result.users == [node.block.nodes[-1]]

    def may_inline(self, node: Node) -> bool:
        if not can_be_inline(node):
            return False
        for sink, path in self.uses_of(node.result):
            if isinstance(sink, Yield | Print) or _crosses_loop(node, sink):
                return is_free(node.result)
            if not self._may_delay(node, sink, aligned=not path):
                return False
        return True

    def may_join(self, node: Node) -> bool:
        if not isinstance(node, Store) and not (can_be_inline(node) and not is_free(node.result)):
            return False
        leader = self.join_target(node)
        if leader is None or leader.block is not node.block:
            return False
        if (not isinstance(leader, Store) and not isinstance(leader, Reduce)) or not same_domain(node, leader):
            return False
        if isinstance(node, Store):
            return isinstance(leader, Store) and self._may_delay_store(node, leader)
        aligned = all(not path for sink, path in self.uses_of(node.result) if sink is leader)
        return aligned and self._may_delay(node, leader, aligned=True)

    def _may_delay(self, node: Node, sink: Node, aligned: bool) -> bool:
        """Whether the loads that `node` evaluates still see the same memory inside `sink`."""
        for load, in_step in inline_closure(node):
            if not isinstance(load, Load):
                continue
            for write in self.graph.writes:
                runs = sink if write is node else self.runs_in(write)
                if not load.position < write.position or runs.position > sink.position or not may_alias(load, write):
                    continue
                # One loop reads each packet before it writes that packet.
                if not (runs is sink and aligned and in_step and same_elements(load, write)):
                    return False
        return True

    def _may_delay_store(self, store: Node, leader: Node) -> bool:
        for other in self.graph.nodes[store.position + 1 : leader.position + 1]:
            if isinstance(other, Loop | If | Print):
                return False
            if isinstance(other, Load) and may_alias(store, other):
                return False
            if isinstance(other, Store) and may_alias(store, other) and not same_elements(store, other):
                return False
        return self._may_delay(store, leader, aligned=True) and all(
            same_elements(load, store) and aligned
            for member in self.graph.writes
            if self.runs_in(member) is leader
            for load, aligned in inline_closure(member)
            if isinstance(load, Load) and may_alias(load, store)
        )

    def _record(self, node: Node) -> None:
        if node.fuse == "join" and (leader := self.join_target(node)):
            self.leader[node] = leader
        tiles = [operand for operand in node.operands if operand.shape]
        if not tiles:
            return
        inline = len(node.results) == 1 and is_inline(node.result)
        uses = self.uses_of(node.result) if inline else {Use(self.runs_in(node), ()): 1.0}
        for operand in dict.fromkeys(tiles):
            known = self.uses.setdefault(operand, {})
            moves = node.moves(operand)
            ratio = live_size(node.result) / live_size(operand) if moves and isinstance(node, View) else 1.0
            for (sink, path), times in uses.items():
                known[Use(sink, (*path, node) if moves else path)] = times * ratio


def live_size(value: Value) -> int:
    """A ragged axis counts as one fixed length, so that fusion does not depend on the automatic sizes."""
    total = 1
    for size, length in zip(value.shape, value.lengths, strict=True):
        total *= max(1, static_length(size, length) or 64)
    return total


def _crosses_loop(node: Node, sink: Node) -> bool:
    for owner in sink.ancestors():
        if owner.position <= node.position:
            return False
        if isinstance(owner, Loop):
            return True
    return False
