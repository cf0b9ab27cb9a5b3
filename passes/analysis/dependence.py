"""What differs between the programs of a root nest."""

from tilemlir.passes.analysis.graph import Graph
from tilemlir.passes.analysis.nodes import For, Node, Parallel, Range, Value

_SHIFTS = ("arith.addi", "arith.subi", "arith.minsi", "arith.maxsi")
_DEEPEST = 6


def root_dependence(graph: Graph) -> dict[Node, frozenset[int]]:
    """For each array access in a root nest: the root axes that its place depends on."""
    axes: dict[Value, frozenset[int]] = {}
    found = {}
    for root in graph.roots:
        axes |= {index: frozenset({axis}) for axis, index in enumerate(root.blocks[0].arguments)}
        for node in graph.inside(root):
            axes |= dict.fromkeys(node.results, frozenset().union(*(axes.get(each, ()) for each in node.operands)))
            if isinstance(node, Range):
                axes[node.start] = axes.get(node.number, frozenset())
            if node.subscript and node.operands[0].array:
                indices = (each for each in node.subscript.indices if isinstance(each, Value))
                found[node] = frozenset().union(*(axes.get(each, ()) for each in indices))
    return found


def window_step(start: Value) -> Value | None:
    """Where an index is the start of a loop's range plus about that of a root's: the size of the root's tiles."""
    found, stack = dict[type, Value](), [(start, 0)]
    while stack:
        value, depth = stack.pop()
        if isinstance(node := value.node, Range) and value is node.start and not node.number.node:
            found[type(node.number.block.owner)] = node.size
        elif node and node.name in _SHIFTS and depth < _DEEPEST:
            stack += ((each, depth + 1) for each in node.operands)
    return found.get(Parallel) if For in found else None


def uneven_roots(graph: Graph) -> set[Node]:
    """The root nests whose programs differ in how often they loop, as under a causal bound."""
    found: set[Node] = set()
    for root in graph.roots:
        varying = set(root.blocks[0].arguments)
        for node in graph.inside(root):
            if isinstance(node, For) and (node.until is not None or varying.intersection(node.operands[:2])):
                found.add(root)
            elif varying.intersection(node.operands):
                varying.update(node.results)
    return found
