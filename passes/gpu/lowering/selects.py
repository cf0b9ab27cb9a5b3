"""Skips a select whose condition is sure to hold all along a lane's rows, as a causal mask does in most tiles."""

from collections.abc import Iterator
from functools import partial, reduce
from typing import TYPE_CHECKING

from tilemlir.dialects import build
from tilemlir.passes.analysis.expression import Expression, identity
from tilemlir.passes.analysis.nodes import Node, Reindex, Value
from tilemlir.passes.analysis.readers import is_inline
from tilemlir.passes.lowering.elementwise import held_as
from tilemlir.passes.lowering.emitter import FALSE, TRUE, Packet, index

if TYPE_CHECKING:
    from tilemlir.passes.gpu.lowering.sweeps import Visit

_FEWEST_COLUMNS = 8


def settle_selects(visit: "Visit") -> None:
    """Supply the packets of each such select of a sweep."""
    for node, slopes in reversed(visit.sweep.expression.operations):
        is_whole = node.name == "arith.select" and slopes == identity(2) and node.shape == visit.sweep.shape
        if is_whole and _sides(visit, node) is not None:
            visit.settle(node, partial(select_where_needed, visit, node))


def select_where_needed(visit: "Visit", node: Node, kept: list[Packet] | None = None) -> list[Packet]:
    """With `kept` in the place of its first choice."""
    emit, (condition, then, otherwise) = visit.emit, node.operands
    holds = FALSE if (sides := _sides(visit, node)) is None else _holds_throughout(visit, condition, sides)
    chosen = kept or visit.read(then)

    def choose() -> list[Packet]:
        return list(map(emit.select, visit.read(condition), chosen, visit.read(otherwise)))

    return emit.branch(holds, lambda: chosen, choose, [held_as(node.result.element)] * len(chosen), True)


def _sides(visit: "Visit", node: Node) -> list[tuple[Value, int]] | None:
    layout = visit.layout
    if not layout.is_fixed or layout.lane_axis != 1 or len(layout.spreads[1].offsets) < _FEWEST_COLUMNS:
        return None
    compared = list(_compared(node.operands[0]))
    return None if None in compared else list(filter(None, compared))


def _compared(condition: Value) -> Iterator[tuple[Value, int] | None]:
    """The sides of each ordering that a condition asks for, with their slopes along a row. None for anything else."""
    node = condition.node
    if node is None or not is_inline(condition):
        yield None
    elif isinstance(node, Reindex) and 1 not in node.subscript.axes:
        return
    elif node.name == "arith.andi":
        for operand in node.operands:
            yield from _compared(operand)
    elif node.name == "arith.cmpi" and build.INTEGER_PREDICATES[node.attribute("predicate").value][0] == "s":
        for side in node.operands:
            slope = Expression(2).index_slope(side, identity(2))[1]
            yield None if slope is None or side.element != "i64" else (side, slope)
    else:
        yield None


def _holds_throughout(visit: "Visit", condition: Value, sides: list[tuple[Value, int]]) -> Packet:
    """A side that does not wrap around is monotonic, so an ordering that holds at both ends holds between them."""
    ev, emit, (rows, columns) = visit.ev, visit.emit, visit.layout.spreads
    tests = [TRUE]
    for spot in visit.spots[:: len(visit.spots) // len(rows.offsets)]:
        mask = visit.mask(spot, [0])
        ends = [(spot.position[0], emit.add(visit.bases[1], index(columns.offsets[each]))) for each in (0, -1)]
        tests += [ev.at(condition, end, mask) for end in ends]
        tests += [
            emit.compare("slt" if slope > 0 else "sgt", *(ev.at(side, end, mask) for end in ends))
            for side, slope in sides
            if slope
        ]
    return reduce(emit.both, tests)
