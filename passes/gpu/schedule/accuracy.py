"""Decides how exact a kernel's math functions must be. docs/numerics.md has what is promised."""

from collections.abc import Iterator, Mapping

from tilemlir.dialects.tile import attributes
from tilemlir.passes.analysis.graph import Graph
from tilemlir.passes.analysis.nodes import Elementwise, For, Mma, Node, Print, Value, View
from tilemlir.passes.gpu.schedule.forms import Unit
from tilemlir.passes.gpu.schedule.routes import steering_of
from tilemlir.passes.lowering.elementwise import HALVES


def math_mode(graph: Graph) -> str:
    """The kernel's `xir.math`."""
    if attributes.REPRODUCIBLE in graph.function.attributes:
        return "portable"
    is_coarse = all(
        each.array.element in HALVES or _is_on_the_way(each.array) or _has_no_floats(each) for each in graph.writes
    )
    return "coarse" if is_coarse and not graph.precise and not graph.all(Print) else "accurate"


def rough_exponentials(graph: Graph, units: Mapping[Mma, Unit]) -> set[Node]:
    """Those of the results of matrix units, where the kernel is coarse or the weights go back to them in 16 bits."""
    products = [each for each, unit in units.items() if unit.atom and each.a.element in HALVES]
    if graph.precise or not products:
        return set()
    is_coarse = math_mode(graph) == "coarse"
    narrowed = {node for each in products for operand in each.operands[:2] for node in _made_from(operand)}
    return {
        node
        for node in graph.all(Elementwise)
        if node.name == "math.exp" and node.result.element == "f32" and len(node.shape) == 2
        if (is_coarse or node in narrowed) and any(each in products for each in _made_from(node.result))
    }


def _made_from(tile: Value) -> Iterator[Node]:
    """The elementwise ops and views behind a tile, and the ops that they start from."""
    stack, seen = [tile], {tile}
    while stack:
        if node := stack.pop().node:
            yield node
            fresh = {each for each in node.operands if each.shape and isinstance(node, Elementwise | View)} - seen
            seen |= fresh
            stack += fresh


def _is_on_the_way(array: Value) -> bool:
    """Whether it holds floats that the compiler passes between launches."""
    assert array.array
    return array.element[0] != "i" and (array.node is not None or array.array.is_internal)


def _has_no_floats(write: Node) -> bool:
    """Whether it stores integers in which no float has a part, as those of a log or a count."""
    stack = [*write.operands, *(value for each in write.ancestors() for value in steering_of(each))]
    seen = set(stack)
    while stack:
        value = stack.pop()
        node, owner = value.node, value.block.owner
        is_carried = bool(node.blocks) if node else isinstance(owner, For) and value is not owner.counter
        if is_carried or (value.element[0] != "i" and not value.array):
            return False
        fresh = set(node.operands if node else ()) - seen
        seen |= fresh
        stack += fresh
    return not any(isinstance(each, For) and each.until is not None for each in write.ancestors())
