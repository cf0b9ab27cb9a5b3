"""What is known to divide a scalar, such as the start of a range."""

from math import gcd

from tilemlir.passes.analysis.graph import Graph
from tilemlir.passes.analysis.nodes import Expect, Node, Range, Size, Value


def known_divisor(graph: Graph, value: Value, depth: int) -> int:
    """A number that divides a scalar, or 0 for 0."""
    node = value.node
    if value.constant is not None:
        return int(value.constant)
    if node is None or value.shape or not depth:
        return 1
    if isinstance(node, Expect) or node.name == "arith.extsi":
        return known_divisor(graph, node.operands[0], depth - 1)
    if isinstance(node, Size):
        return graph.sizes[node.id]
    if isinstance(node, Range):
        return known_divisor(graph, node.operands[1], depth - 1) if value is node.result else 1
    if node.name not in ("arith.muli", "arith.addi", "arith.subi", "arith.minsi", "arith.maxsi", "arith.select"):
        return 1
    left, right = (known_divisor(graph, each, depth // 2) for each in node.operands[-2:])
    return left * right if node.name == "arith.muli" else gcd(left, right)


def is_digit(node: Node) -> bool:
    """Whether a scalar is a remainder by a positive number, as an index of merged nests is. It is never negative."""
    if node.name != "arith.remui" or node.result.element != "i64":
        return False
    radix = node.operands[1]
    least = radix.node.operands if radix.node and radix.node.name == "arith.maxsi" else [radix]
    return any((each.constant or 0) > 0 for each in least)
