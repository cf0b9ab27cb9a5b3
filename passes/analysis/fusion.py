"""Decides which tiles get no snapshot, and which ops share a loop. The fusion passes and the planner both ask here."""

from collections.abc import Callable, Collection
from functools import partial

from tilemlir.passes.analysis.graph import Graph, static_length
from tilemlir.passes.analysis.hardware import Hardware
from tilemlir.passes.analysis.nodes import (
    Constant,
    Elementwise,
    Gather,
    Iota,
    Load,
    Node,
    Reduce,
    Reindex,
    Reshape,
    Sort,
    Store,
    Value,
    View,
    Write,
)
from tilemlir.passes.analysis.operations import instructions
from tilemlir.passes.analysis.readers import Readers, Use, can_be_inline, is_free, is_inline, live_size
from tilemlir.plan import FUSIONS

# What a snapshot costs an element beyond its reads, in instructions.
_SNAPSHOT_WRITE = 3
# A GPU runs about this many while four bytes go to its main memory and back.
_MAIN_MEMORY_WRITE = 48
# A tile is written out once for each distinct use, so this bounds the growth of the code.
_MOST_USES = 40
# The evaluation of an inline tile recurses through its operands.
_DEEPEST_CHAIN = 64
# A constant gather along an axis of at most this size is a shuffle of packets that are evaluated anyway.
SHUFFLED_AXIS = 16


def fuse(graph: Graph, fusions: Collection[str], hardware: Hardware) -> None:
    """Set the marks of the given fusions in `graph`, beside those that it has."""
    rules: dict[str, Callable[[Node, Readers], str | None]] = {
        "pointwise": _pointwise,
        "map": partial(_map, hardware=hardware),
        "load_reduction": _load_reduction,
        "expression_reduction": _expression_reduction,
    }
    for name in FUSIONS:
        if name in fusions:
            readers = Readers(graph)
            rule = rules[name]
            cut = _chain_cuts(graph)
            for node in readers.backwards():
                fusable = isinstance(node, Store) or (can_be_inline(node) and not is_free(node.result))
                if fusable and node.shape and node.fuse is None and node not in cut:
                    node.fuse = rule(node, readers)


def _pointwise(node: Node, readers: Readers) -> str | None:
    if isinstance(node, Store):
        return "join" if readers.may_join(node) else None
    if isinstance(node, View):
        return None
    uses = list(readers.uses_of(node.result))
    if len(uses) == 1 and not uses[0].path and _streams(uses[0].sink) and readers.may_inline(node):
        return "inline"
    leader = readers.join_target(node)
    shared = isinstance(leader, Store) and (readers.is_carried_row(node) or not _cheaper_inline(node, readers))
    return "join" if shared and readers.may_join(node) else None


def _streams(sink: Node) -> bool:
    return isinstance(sink, Write | Elementwise | Sort)


def _map(node: Node, readers: Readers, hardware: Hardware) -> str | None:
    if isinstance(node, Store):
        return None
    uses = readers.uses_of(node.result)
    if isinstance(node, Load) and uses and all(isinstance(sink, Reduce) and not path for sink, path in uses):
        return None
    pays = _cheaper_inline(node, readers) or _is_dearer_off_chip(node, readers, hardware)
    return "inline" if pays and readers.may_inline(node) else None


def _into_reduction(node: Node, readers: Readers) -> str | None:
    leader = readers.join_target(node)
    if not isinstance(leader, Reduce) or not readers.may_join(node):
        return None
    uses = readers.uses_of(node.result)
    return "inline" if len(uses) == 1 or (_cheaper_inline(node, readers) and readers.may_inline(node)) else "join"


def _load_reduction(node: Node, readers: Readers) -> str | None:
    return _into_reduction(node, readers) if isinstance(node, Load) else None


def _expression_reduction(node: Node, readers: Readers) -> str | None:
    return _into_reduction(node, readers) if not isinstance(node, Load | Store) else None


def _cheaper_inline(node: Node, readers: Readers) -> bool:
    """Whether computing a tile at each of its uses beats writing it once and reading it back."""
    uses = readers.uses_of(node.result)
    if len(uses) > _MOST_USES:
        return False
    # A shuffle is cheap only while its last axis stays in the lanes.
    if any(_takes_lanes_apart(each) for _, path in uses for each in path) and _follows_shuffle(node, 4):
        return False
    if _is_broadcast(node):
        return True  # Its source is smaller, and takes the snapshot if one pays.
    # Under a reshape, each step of a scan would evaluate the one before twice. So its last step is kept.
    if any(isinstance(each, Reshape) for _, path in uses for each in path) and _follows_shuffle(node, 3):
        return False
    distinct = {Use(sink, tuple(each for each in path if not is_shuffle(each))): n for (sink, path), n in uses.items()}
    times = sum(distinct.values())
    return times <= 1 or (times - 1) * _chain_cost(node) <= _SNAPSHOT_WRITE + times


def _is_dearer_off_chip(node: Node, readers: Readers, hardware: Hardware) -> bool:
    """Whether a GPU would keep a computed tile in main memory, and had better compute it for each reader."""
    if not (hardware.is_gpu and isinstance(node, Elementwise)):
        return False
    uses = readers.uses_of(node.result)
    if live_size(node.result) * node.result.itemsize <= hardware.shared_bytes or any(path for _, path in uses):
        return False
    return len(uses) > 1 and (len(uses) - 1) * _chain_cost(node) <= _MAIN_MEMORY_WRITE


def _is_broadcast(node: Node) -> bool:
    if not isinstance(node, Reindex) or not node.subscript:
        return False
    repeated = (axis for axis in range(len(node.shape)) if axis not in node.subscript.axes)
    return any(static_length(node.shape[axis], node.lengths[axis]) != 1 for axis in repeated)


def _takes_lanes_apart(view: Node) -> bool:
    if not isinstance(view, Reindex) or not view.subscript or not view.subscript.axes:
        return False
    walk = view.subscript.axes[-1], view.subscript.steps[-1], view.subscript.indices[-1]
    return view.operands[0].shape[-1] <= SHUFFLED_AXIS and (walk != (len(view.shape) - 1, 1, 0) or not view.shape)


def _follows_shuffle(node: Node | None, depth: int) -> bool:
    if node is None or not depth or not can_be_inline(node):
        return False
    return is_shuffle(node) or any(_follows_shuffle(operand.node, depth - 1) for operand in node.operands)


def _chain_cost(node: Node) -> int:
    """The instructions that one more evaluation of a tile takes, with the operands that only it would keep alive."""
    total, stack, seen = 0, [node], {node}
    while stack and total < 64:
        current = stack.pop()
        total += _own_cost(current)
        for operand in current.operands:
            source = operand.node
            if not operand.shape or source in seen:
                continue
            if source and (is_inline(operand) or (can_be_inline(source) and set(operand.users) <= seen)):
                seen.add(source)
                stack.append(source)
            else:
                total += 1
    return total


def _own_cost(node: Node) -> int:
    if isinstance(node, Load):
        return 1 if _has_contiguous_axis(node) else 16
    if isinstance(node, Gather):
        return 1 if is_shuffle(node) or not _is_indexed(node) else 16
    return instructions(node) if isinstance(node, Elementwise) else 0


def _is_indexed(node: Node) -> bool:
    assert node.subscript
    return any(not isinstance(index, int) and index.shape for index in node.subscript.indices)


def _has_contiguous_axis(load: Node) -> bool:
    array, subscript = load.operands[0].array, load.subscript
    assert array and subscript
    walks = zip(array.strides, subscript.axes, subscript.steps, strict=True)
    return any(stride == 1 and axis >= 0 and abs(step) == 1 for stride, axis, step in walks)


def is_shuffle(node: Node) -> bool:
    """Whether a gather only moves elements along a short last axis, by amounts known at compile time."""
    if not isinstance(node, Gather):
        return False
    source, subscript = node.operands[0], node.subscript
    assert subscript
    if source.shape != node.shape or static_length(source.shape[-1], source.lengths[-1]) is None:
        return False
    leading = zip(subscript.indices[:-1], subscript.axes, subscript.steps, strict=False)
    in_place = all(
        isinstance(index, Value) and index.constant == 0 and (axis, step) == (number, 1)
        for number, (index, axis, step) in enumerate(leading)
    )
    last = subscript.indices[-1]
    return in_place and source.shape[-1] <= SHUFFLED_AXIS and isinstance(last, Value) and _is_constant(last, 6)


def _is_constant(value: Value, depth: int) -> bool:
    node = value.node
    if node is None or depth == 0:
        return False
    if isinstance(node, Constant | Iota):
        return True
    sources = node.operands[:1] if isinstance(node, Reindex) else node.operands if isinstance(node, Elementwise) else []
    return bool(sources) and all(_is_constant(each, depth - 1) for each in sources)


def _chain_cuts(graph: Graph) -> set[Node]:
    """Tiles that keep their snapshot so that no chain of inline ops gets too deep."""
    depth: dict[Node | None, int] = {}
    cuts = set()
    for node in graph.nodes:
        if can_be_inline(node):
            depth[node] = 1 + max(depth.get(operand.node, 0) for operand in node.operands)
            if depth[node] >= _DEEPEST_CHAIN:
                cuts.add(node)
                depth[node] = 0
    return cuts
