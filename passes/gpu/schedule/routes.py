"""Finds the ways by which a load could be copied to shared memory before its program gets there."""

from collections.abc import Iterable, Sequence
from math import gcd

from tilemlir.dialects.xir.gpu_ops import COPY_SIZES
from tilemlir.dialects.xir.verify_hopper import MAX_TILE_RANK
from tilemlir.passes.analysis.graph import Graph
from tilemlir.passes.analysis.nodes import (
    Constant,
    Dim,
    Elementwise,
    Expect,
    For,
    If,
    Iota,
    Load,
    Loop,
    Mma,
    Node,
    Reindex,
    Size,
    Tiling,
    Value,
)
from tilemlir.passes.analysis.readers import is_invariant
from tilemlir.passes.gpu.schedule.accesses import unit_axes
from tilemlir.passes.gpu.schedule.forms import ACCESS_BYTES, Route
from tilemlir.passes.gpu.schedule.walks import WHOLE, Walk, walks_along


def find_route(graph: Graph, load: Load) -> Route | str:
    """Or why there is none."""
    array = load.array.array
    assert array and load.root
    if len(load.shape) > 2 or 0 in load.shape:
        return "it is no matrix"
    if not is_invariant(graph, load):
        return "the kernel may write that array"
    if str(load.fill.constant) not in ("0", "0.0", "False"):
        return "its fill is not zero"
    size, units = load.result.itemsize, unit_axes(load.array)
    walks = [walks_along(graph, load, axis) for axis in range(len(load.shape))]
    minor = next((axis for axis, each in enumerate(walks) if len(units) == 1 and _moving(each) == units), None)
    if minor is None or load.shape[minor] * size < ACCESS_BYTES * (along := walks[minor][units[0]]).repeat:
        return "it has no contiguous axis"
    period = min(each.period for each in walks[minor])
    piece = gcd(min(array.align, ACCESS_BYTES) // size, along.divisor, max(1, period // along.repeat))
    is_aligned = piece * size >= min(COPY_SIZES)
    may_shift = along.repeat == 1 and period >= load.shape[minor] and _is_an_operand(load.result)
    if not (is_aligned or may_shift) or array.align < size:
        return f"its rows are not known to start at multiples of {min(COPY_SIZES)} bytes"
    rows, count = (walks[1 - minor], load.shape[1 - minor]) if len(walks) > 1 else ([Walk(WHOLE, 0, 1)], 1)
    repeat = min(1 << (count - 1).bit_length(), *(each.steady for each in rows))
    moving = [axis for axis in _moving(rows) if rows[axis].repeat < count]
    box_rows = min(each.period for each in rows) // repeat if moving else 1
    is_boxed = piece * size == ACCESS_BYTES and period >= load.shape[minor] and len(moving) < 2 and moving != units
    is_boxed &= all(rows[axis].repeat == repeat for axis in moving)
    is_boxed &= len(array.extents) <= MAX_TILE_RANK and load.array.node is None
    controls = [each for each in load.ancestors() if load.root.holds(each)]
    steering = [value for each in controls for value in steering_of(each)]
    for_producer = _behind(graph, [*load.operands, *steering], load.root) if is_boxed else None
    if any(isinstance(each, For) and each.until is not None for each in controls):
        for_producer = None
    for_trip, conditions = _for_trip(graph, load)
    if for_producer is None and for_trip is None:
        return "its place depends on an earlier trip, or on a reduction"
    repeats = tuple(along.repeat if axis == minor else repeat for axis in range(len(walks)))
    axes, piece = (*units, *moving[:1]), piece if is_aligned else ACCESS_BYTES // size
    return Route(minor, repeats, piece, is_aligned, axes, box_rows * is_boxed, for_producer, for_trip, conditions)


def loop_around(node: Node) -> For | None:
    """The innermost loop of a program that an op stands in."""
    loop = next((each for each in node.ancestors() if isinstance(each, Loop)), None)
    return loop if isinstance(loop, For) and loop.root else None


def steering_of(control: Node) -> list[Value]:
    """The scalars that say how often the blocks of a loop or a branch run."""
    return control.operands[:3] if isinstance(control, For) else control.operands


def _is_an_operand(tile: Value) -> bool:
    return any(
        tile in user.operands[:2]
        if isinstance(user, Mma)
        else isinstance(user, Reindex) and _is_an_operand(user.result)
        for user in tile.users
    )


def _moving(walks: Sequence[Walk]) -> list[int]:
    return [axis for axis, each in enumerate(walks) if each.repeat]


def _for_trip(graph: Graph, load: Load) -> tuple[set[Value] | None, list[tuple[Value, bool]]]:
    loop = loop_around(load)
    if loop is None or loop.until is not None or (values := _behind(graph, load.operands, loop)) is None:
        return None, []
    conditions = []
    for branch in (each for each in load.ancestors() if isinstance(each, If) and loop.holds(each)):
        if (more := _behind(graph, [branch.condition], loop)) is not None:
            values |= more
            conditions.append((branch.condition, load.position <= branch.blocks[0].nodes[-1].position))
    return values, conditions


def _behind(graph: Graph, values: Iterable[Value], scope: Loop) -> set[Value] | None:
    """The values of a loop or a root nest that some are made from, if one thread could compute them at any time."""
    found, stack = set(), list(values)
    while stack:
        value = stack.pop()
        node = value.node or value.block.owner
        if value in found or value in scope.indices or node is None or not (node is scope or scope.holds(node)):
            continue
        found.add(value)
        if isinstance(node, Loop | If):
            if value.shape or isinstance(scope, For) or (isinstance(node, For) and node.until is not None):
                return None
            stack += [*steering_of(node), *_carried(node, value)]
        elif isinstance(node, Elementwise | Tiling | Dim | Size | Constant | Expect | Iota | Reindex | Load):
            if isinstance(node, Load) and not is_invariant(graph, node):
                return None
            stack += node.operands
        else:
            return None
    return found


def _carried(control: Node, value: Value) -> list[Value]:
    if isinstance(control, If):
        return [block.yields[control.results.index(value)] for block in control.blocks]
    if not isinstance(control, For) or value is control.counter:
        return []
    number = (control.results if value.node else control.carries).index(value)
    return [each[number] for each in (control.initial, control.carries, control.body.yields)]
