"""Proves that the trips of a loop can run in separate parts whose carries are merged, which changes only rounding.

A carry may be a sum, an extreme, or a sum of exponentials that is measured from a maximum, as in an online softmax:

    total = total + x
    top = maximum(top, x)
    total = total * exp(old_top - top) + sum(exp(x - top))

Here x is anything that reads no carry. The last kind may also add `mma(exp(x - top), y)`. These steps may stand
under branches and in inner loops that pass all the carries on.
"""

from math import inf
from typing import NamedTuple

from tilemlir.dialects import build
from tilemlir.dialects.verify import NARROW_FLOATS
from tilemlir.passes.analysis.graph import Graph
from tilemlir.passes.analysis.nodes import Block, For, If, Mma, Node, Print, Reduce, Reindex, Value, Write, splat_of

_CASTS = ("arith.extf", "arith.truncf")
_EXPONENTIALS = ("math.exp", "math.exp2")
_DEEPEST = 32
MERGED_ELEMENTS = 256
"""The fewest that are worth a program of a merge."""
EXTREMES = ("arith.maximumf", "arith.minimumf", "arith.maxsi", "arith.minsi")


class Merge(NamedTuple):
    combine: str
    """The op that merges two parts."""
    top: int | None = None
    """For a sum of exponentials, the number of the carry that it is measured from."""
    exponential: str = ""


class Step(NamedTuple):
    """Where a loop's carries change."""

    block: Block
    carries: list[Value]
    yields: list[Value]


def splittable_loop(graph: Graph) -> tuple[For, list[Merge]] | str:
    """The pipeline that a kernel's programs are mostly made of, with a merge for each carry; or why there is none."""
    if graph.precise:
        return "the kernel is precise"
    if len(graph.roots) != 1 or graph.roots[0].block is not graph.body:
        return "the kernel has more than a single root nest"
    (root,) = graph.roots
    loops = [each for each in root.body.nodes if isinstance(each, For) and each.results]
    if not loops:
        return "its programs have no pipeline with carries"
    loop = next((each for each in loops if each.is_pipeline), loops[0])
    if any(isinstance(each, Write | Print) for each in graph.nodes[root.position : loop.end + 1]):
        return "a program writes before its pipeline has ended"
    merges = merges_of(graph, loop)
    return merges if isinstance(merges, str) else (loop, merges)


def merges_of(graph: Graph, loop: For) -> list[Merge] | str:
    step = step_of(loop)
    prover = _Prover(graph, loop, step)
    merges = list(filter(None, map(prover.merge, range(len(loop.results)))))
    if len(merges) < len(loop.results):
        return "a carry is no sum or maximum"
    around = (each for each in step.block.nodes[0].ancestors() if isinstance(each, For))
    is_ordered = any(not each.is_pipeline for each in around if each is loop or loop.holds(each))
    if is_ordered and any(each.combine == "arith.addf" for each in merges):
        return "a tm.serial loop adds floats in order, which a tm.pipeline need not"
    return merges


def step_of(loop: For) -> Step:
    step = Step(loop.body, loop.carries, loop.body.yields)
    while inner := _inner_step(step):
        step = inner
    return step


def _inner_step(step: Step) -> Step | None:
    node = step.yields[0].node
    if not isinstance(node, For | If) or node.block is not step.block or len(node.results) != len(step.yields):
        return None
    if set(node.results) != set(step.yields) or any(each.users != step.block.nodes[-1:] for each in node.results):
        return None
    # The other side of a branch around this block only passes the carries on.
    first, last = step.block.nodes[0].position, step.block.nodes[-1].position
    users = [user for each in step.carries for user in each.users if first <= user.position <= last]
    if not all(user is node or node.holds(user) for user in users):
        return None

    def ordered(values: list[Value]) -> list[Value]:
        return [values[node.results.index(each)] for each in step.yields]

    if isinstance(node, If):
        arms = [each for each in node.blocks if ordered(each.yields) != step.carries]
        return Step(arms[0], step.carries, ordered(arms[0].yields)) if len(arms) == 1 else None
    is_passed = ordered(node.initial) == step.carries and users == [node] * len(step.carries)
    is_passed &= node.trips not in step.carries
    return Step(node.body, ordered(node.carries), ordered(node.body.yields)) if is_passed else None


class _Prover:
    def __init__(self, graph: Graph, loop: For, step: Step) -> None:
        self.loop, self.carries, self.yields = loop, step.carries, step.yields
        self.dependent = set(self.carries)
        for node in graph.inside(loop):
            nested = (each for inner in (node, *graph.inside(node)) for each in inner.operands)
            if self.dependent.intersection(nested):
                self.dependent.update(node.results)
        self.top: int | None = None
        self.exponentials: set[str] = set()

    def merge(self, number: int) -> Merge | None:
        carry, following = self.carries[number], self.yields[number]
        if carry.element in ("i1", *NARROW_FLOATS):
            return None
        if extreme := self._extreme(number):
            return Merge(extreme)
        self.top = None
        if self._terms(following, _DEEPEST) == [carry]:
            return Merge("arith.addi" if carry.element[0] == "i" else "arith.addf")
        for maximum in (each for each in range(len(self.carries)) if self._extreme(each) == "arith.maximumf"):
            self.top, self.exponentials, top = maximum, set(), self.carries[maximum]
            fits = len(top.shape) <= 1 and carry.element == top.element and splat_of(self.loop.initial[number]) == 0
            if fits and self._terms(following, _DEEPEST) == [carry] and len(self.exponentials) == 1:
                return Merge("arith.addf", self.top, *self.exponentials)
        return None

    def _extreme(self, number: int) -> str | None:
        node = self.yields[number].node
        if node is None or node.name not in EXTREMES:
            return None
        return (
            node.name if [each for each in node.operands if each in self.dependent] == [self.carries[number]] else None
        )

    def _terms(self, value: Value, depth: int) -> list[Value] | None:
        """The carries that a value adds up, if all its other terms scale as they do when the top moves."""
        node = value.node
        if value not in self.dependent:
            return [] if self.top is None or splat_of(value) == 0 else None
        if node is None or not depth:
            return [value] if self.top is None and node is None else None
        parts: list[list[Value] | None] = [None]
        inner = depth - 1 if len(self.dependent.intersection(node.operands)) == 1 else depth // 2
        if node.name in ("arith.addf", "arith.addi"):
            parts = [self._terms(each, inner) for each in node.operands]
        elif isinstance(node, Mma) or node.name in ("arith.mulf", "math.fma"):
            is_matrix = isinstance(node, Mma)
            added = node.operands[2:3] if is_matrix else node.operands[2:]
            parts = [
                self._product(node.operands[0], node.operands[1], is_matrix, depth // 2),
                *(self._terms(each, inner) for each in added),
            ]
        elif isinstance(node, Reduce) and len(node.results) == 1 and self._is_sum(node):
            contributions = self._terms(node.operands[0], depth - 1)
            parts = [None if contributions else contributions, self._terms(node.operands[1], depth - 1)]
        elif ((node.name in _CASTS or self._keeps_rows(node)) and self._terms(node.operands[0], depth - 1) == []) or (
            (exponent := self._exponent(value)) and exponent not in self.dependent
        ):
            parts = [[]]
        return None if None in parts else [carry for part in parts for carry in part or ()]

    def _product(self, left: Value, right: Value, is_matrix: bool, depth: int) -> list[Value] | None:
        if left not in self.dependent and right not in self.dependent:
            return [] if self.top is None else None
        for one, other in [(left, right)] if is_matrix else [(left, right), (right, left)]:
            if other not in self.dependent and self._terms(one, depth) == []:
                return []
            may_fade = not is_matrix and one in self.carries
            if self.top is not None and may_fade and self._exponent(self._along_rows(other)) is self.carries[self.top]:
                return [one]
        return None

    def _keeps_rows(self, node: Node) -> bool:
        """Whether it is a view in which each element stays with its top."""
        if self.top is None or not isinstance(node, Reindex):
            return False
        first = next(zip(node.subscript.indices, node.subscript.axes, node.subscript.steps, strict=True), None)
        return not self.carries[self.top].shape or first == (0, 0, 1)

    def _is_sum(self, node: Reduce) -> bool:
        """Of axes that the top does not run along."""
        rows = 0 if self.top is None else len(self.carries[self.top].shape)
        is_add = [each.name for each in node.blocks[0].nodes[:-1]] in (["arith.addf"], ["arith.addi"])
        return is_add and node.identity is not None and min(node.axes, default=rows) >= rows

    def _exponent(self, value: Value) -> Value | None:
        """The x of `exp(x - top)`."""
        node = value.node
        difference = node.operands[0].node if node and node.name in _EXPONENTIALS else None
        if node is None or difference is None or difference.name != "arith.subf":
            return None
        if not self._is_base(self._along_rows(difference.operands[1])):
            return None
        self.exponentials.add(node.name)
        return difference.operands[0]

    def _is_base(self, value: Value) -> bool:
        """Whether it is the top, as it is or with 0 for -inf."""
        if self.top is None:
            return False
        top, node = self.yields[self.top], value.node
        if value is top:
            return True
        test = node.operands[0].node if node and node.name == "arith.select" else None
        if node is None or test is None or test.name != "arith.cmpf":
            return False
        is_equality = build.FLOAT_PREDICATES[test.attribute("predicate").value] == "oeq"
        is_lowest = is_equality and test.operands[0] is top and splat_of(test.operands[1]) == -inf
        return is_lowest and splat_of(node.operands[1]) == 0 and node.operands[2] is top

    def _along_rows(self, value: Value) -> Value:
        """What a tile is a broadcast of, if that keeps the first axis first."""
        while (node := value.node) and isinstance(node, Reindex) and node.subscript:
            source, subscript = node.operands[0], node.subscript
            is_in_place = (
                not any(subscript.indices) and subscript.axes[:1] in ((), (0,)) and subscript.steps[:1] in ((), (1,))
            )
            if not is_in_place or source.shape[1:] not in ((), (1,)):
                break
            value = source
        return value
