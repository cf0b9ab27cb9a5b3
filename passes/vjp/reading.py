"""Turns a Tile kernel into terms."""

from collections.abc import Sequence

from tilemlir.dialects import build
from tilemlir.dialects.tile import attributes
from tilemlir.passes.analysis import nodes
from tilemlir.passes.analysis.graph import Graph
from tilemlir.passes.analysis.nodes import Block, Node, Value
from tilemlir.passes.base import error_at
from tilemlir.passes.vjp.algebra import apply, constant, full, negation, number_of, reduced, select, view
from tilemlir.passes.vjp.subscripts import inside_array, is_injective
from tilemlir.passes.vjp.terms import (
    WRITES,
    Access,
    Array,
    Loop,
    Reduction,
    Term,
    Terms,
    locate,
    make,
    statements_in,
    unique,
    variable,
)

_PLAIN = {nodes.Iota: "iota", nodes.Reshape: "reshape", nodes.Sort: "sort", nodes.Mma: "mma"}
_FLAGS = ("unsigned", "strict", "native", "hopper", "tf32", "peaked")


def arrays_of(graph: Graph, scratch: int) -> dict[Value, Array]:
    """The last `scratch` arguments are scratch arrays."""
    found, marks = {}, graph.function.attributes
    for number, value in enumerate(graph.body.arguments):
        if value.array:
            own = marks["arg_attrs"][number] if "arg_attrs" in marks else {}
            name = own[attributes.NAME].value if attributes.NAME in own else f"arg{number}"
            array = found[value] = Array(name, value.element, (), number >= len(graph.body.arguments) - scratch)
            array.extents = tuple(
                make("dim", (), (array, axis), "i64") if extent is None else constant(extent)
                for axis, extent in enumerate(value.array.extents)
            )
    return found


class Reader:
    """With `as_one`, the whole kernel becomes one program."""

    def __init__(self, graph: Graph, arrays: dict[Value, Array], as_one: bool = False) -> None:
        self._graph, self._arrays = graph, arrays
        self._terms = {each: make("argument", (), each.handle, each.element) for each in graph.body.arguments}
        self._anchor: Term | None = None
        """The index of the innermost branch. A load must be under it, or its gradient would not be."""
        self._last_writes = {each.array: each.position for each in graph.writes}
        self._as_one = as_one
        self.assumed: list[Term] = []
        self.roots = self._roots(self._block(graph.body))

    def _roots(self, statements: Sequence[Term]) -> list[Term]:
        """Statements outside every nest become nests of one program."""
        found: list[Term] = []
        loose: list[Term] = []
        for each in (*statements, None):
            if each is not None and not _has_nest(each):
                loose.append(each)
                continue
            found += [Loop("parallel", constant(1), variable()).around(loose)] if loose else []
            loose = []
            if each is not None:
                is_root = each.args[0].info == "parallel"
                found.append(each if is_root else Loop.of(each).around(self._roots(each.args[1:])))
        return found

    def _block(self, block: Block) -> list[Term]:
        statements: list[Term] = []
        for node in block.nodes[:-1]:
            locate(build.source_location(node.operation.location))
            self._terms.update(zip(node.results, self._node(node, statements), strict=True))
        return statements

    def _read(self, values: Sequence[Value | None]) -> Terms:
        return tuple(self._terms[each] for each in values if each is not None)

    def _dims(self, value: Value) -> Terms:
        pairs = zip(value.shape, value.lengths, strict=True)
        return tuple(constant(size) if length is None else self._terms[length] for size, length in pairs)

    def _node(self, node: Node, statements: list[Term]) -> Sequence[Term]:
        if isinstance(node, nodes.ArrayAccess):
            return self._access(node, statements)
        if isinstance(node, nodes.Loop):
            return self._loop(node, statements)
        if isinstance(node, nodes.If):
            return self._branch(node, statements)
        if isinstance(node, nodes.Assume):
            self.assumed += self._read(node.operands)
            return []
        return [] if isinstance(node, nodes.Print) else self._expression(node)

    def _expression(self, node: Node) -> Sequence[Term]:
        if isinstance(node, nodes.Dim):
            return [self._arrays[node.array].extents[node.axis]]
        args, element, dims = self._read(node.operands), node.results[0].element, self._dims(node.results[0])
        if isinstance(node, nodes.Constant) and node.result.constant is not None:
            return [constant(node.result.constant, element)]
        if isinstance(node, nodes.Constant) and node.attribute("value").is_splat:
            return [full(node.attribute("value").get_splat_value().value, element, dims)]
        if isinstance(node, nodes.Elementwise):
            predicate, names = node.attribute("predicate"), build.INTEGER_PREDICATES
            names = build.FLOAT_PREDICATES if node.name == "arith.cmpf" else names  # type: ignore[assignment]
            return [
                apply(node.name, *args, element=element, info=None if predicate is None else names[predicate.value])
            ]
        if isinstance(node, nodes.Reindex):
            return [view(args[0], dims, node.subscript.axes, node.subscript.steps, node.subscript.indices)]
        if isinstance(node, nodes.Gather):
            access = Access(None, node.subscript.axes, node.subscript.steps)  # type: ignore[arg-type]
            return [make("gather", (args[0], *self._read(node.subscript.indices)), access, element, dims)]  # type: ignore[arg-type]
        if isinstance(node, nodes.Reduce):
            return self._reduce(node)
        if isinstance(node, nodes.Size):
            return [make("size", (), node.id, element)]
        if isinstance(node, nodes.Range):
            return [make(op, args, None, element) for op in ("start", "length")]
        if isinstance(node, nodes.Count | nodes.Expect):
            return [make(node.name.removeprefix("tile."), args, None, element)]
        if type(node) not in _PLAIN:
            raise error_at(node.operation, f"a kernel with '{node.name}' cannot be differentiated")
        flags = tuple(each for each in _FLAGS if node.attribute(each) is not None)
        return [make(_PLAIN[type(node)], [each for each in args if each.dims], flags or None, element, dims)]

    def _reduce(self, node: nodes.Reduce) -> list[Term]:
        def combine(lefts: Terms, rights: Terms) -> Terms:
            self._terms.update(zip(node.blocks[0].arguments, lefts + rights, strict=True))
            self._block(node.blocks[0])
            return self._read(node.blocks[0].yields)

        how = Reduction(node.axes, node.policy, None if node.identity is None else tuple(node.identity))
        return reduced(self._read(node.tiles), self._read(node.seeds), how, combine)

    def _access(self, node: nodes.ArrayAccess, statements: list[Term]) -> list[Term]:
        array, indices = self._arrays[node.array], self._read(node.indices)
        access = Access(array, node.subscript.axes, node.subscript.steps)
        if isinstance(node, nodes.Write):
            value, mask = self._read([node.value, node.mask])
            access = access._replace(tag=node.kind) if isinstance(node, nodes.Atomic) else access
            statements.append(
                make("atomic" if access.tag else "store", (value, mask, *indices), access, "", value.dims)
            )
            cause = "what an atomic returns depends on the order of the programs, so a gradient cannot find it again"
            return [make("refused", (), (cause, unique()), value.element, value.dims) for _ in node.results]
        fill = self._terms[node.operands[1]]
        if self._anchor is not None and fill.is_float:
            fill = make("anchored", (fill, self._anchor), None, fill.element, fill.dims)
        writes = (
            each
            for each in reversed(statements)
            if any(one.op in WRITES and one.info.array is array for one, _ in statements_in([each]))
        )
        last = next(writes, None) if node.array in self._last_writes else None
        is_same = last is not None and (last.op, last.indices, last.dims, last.info) == (
            "store",
            indices,
            self._dims(node.result),
            access,
        )
        if last is not None and is_same and number_of(last.args[1]) == 1 and is_injective(last):
            return [select(inside_array(last), last.args[0], fill)]
        outermost = [node, *node.ancestors()][-1]
        is_ordered = self._last_writes.get(node.array, -1) >= (0 if self._as_one else outermost.position)
        access = access._replace(tag=unique() if is_ordered else None)
        term = make("load", (fill, *indices), access, array.element, self._dims(node.result))
        statements += [term] if is_ordered else []
        return [term]

    def _loop(self, node: nodes.Loop, statements: list[Term]) -> list[Term]:
        indices = [variable() for _ in node.indices]
        self._terms.update(zip(node.indices, indices, strict=True))
        location = build.source_location(node.operation.location)
        if not isinstance(node, nodes.For):
            kind, body = "parallel" if self._stays_parallel(node) else "independent", self._block(node.body)
            locate(location)
            for count, index in reversed(list(zip(self._read(node.counts), indices, strict=True))):
                body = [Loop(kind, count, index).around(body)] if body else []
            statements += body
            return []
        if node.until:
            raise error_at(node.operation, "only the first carry may end a loop that is differentiated")
        initial = self._read(node.initial)
        carries = tuple(variable(each.element, each.dims) for each in initial)
        self._terms.update(zip(node.carries, carries, strict=True))
        body, kind = (
            self._block(node.body),
            "pipeline" if node.is_pipeline else "serial" if node.until is None else "until",
        )
        locate(location)
        loop = Loop(kind, self._terms[node.trips], indices[0], carries, initial, self._read(node.body.yields))
        statements += [loop.around(body)] if body else []
        return loop.results

    def _stays_parallel(self, node: Node) -> bool:
        """A nest inside a root does only if nothing but other nests stands around it, and the root has no state."""
        if self._as_one or node.root is None:
            return not self._as_one
        inside = self._graph.inside(node.root)
        loaded = {each.array for each in inside if isinstance(each, nodes.Load)}
        around = [each for each in node.ancestors() if node.root.holds(each)]
        is_stateless = all(self._last_writes.get(each, -1) < [node, *node.ancestors()][-1].position for each in loaded)
        return is_stateless and all(isinstance(each, nodes.Parallel) for each in around)

    def _branch(self, node: nodes.If, statements: list[Term]) -> list[Term]:
        """A loop for each side. Floats from outside enter as carries, so all that is made of them is inside."""
        condition, location = self._terms[node.condition], build.source_location(node.operation.location)
        is_around_roots = any(each in self._graph.roots for each in self._graph.inside(node)) and not self._as_one

        def is_outer(value: Value) -> bool:
            owner = value.node or value.block.owner
            return owner is None or not node.holds(owner)

        # A side that only passes a value on gives the other side's loop its initial value.
        passing = [
            next((each for each in node.blocks[::-1] if is_outer(each.yields[n])), None)
            for n in range(len(node.results))
        ]
        results = [None if block is None else self._terms[block.yields[number]] for number, block in enumerate(passing)]
        for block, taken in zip(node.blocks, (condition, negation(condition)), strict=False):
            inside = [inner for each in block.nodes for inner in (each, *self._graph.inside(each))]
            used = dict.fromkeys(value for each in inside for value in each.operands if is_outer(value))
            outer = {each: self._terms[each] for each in used if not each.array and nodes.splat_of(each) is None}
            entered = {each: variable(each.element, each.dims) for each in outer.values() if each.is_float}
            entered = {} if is_around_roots else entered
            self._terms.update({value: entered.get(term, term) for value, term in outer.items()})
            anchor, self._anchor = self._anchor, None if is_around_roots else variable()
            index, body = self._anchor or variable(), self._block(block)
            yields = self._read(block.yields)
            self._anchor = anchor
            self._terms.update(outer)
            locate(location)
            rows = {carry: (term, carry) for term, carry in entered.items()}
            numbers = {}
            for number, (before, following) in enumerate(zip(results, yields, strict=True)):
                if passing[number] is block:
                    continue
                carry = entered.pop(before, None) or variable(following.element, following.dims)  # type: ignore[arg-type]
                rows[carry] = before or full(0, following.element, following.dims), following
                numbers[number] = list(rows).index(carry)
            loop = Loop(
                "if", taken, index, tuple(rows), *(tuple(row[part] for row in rows.values()) for part in (0, 1))
            )
            statements += [loop.around(body)] if body else []
            for number, place in numbers.items():
                results[number] = loop.results[place]
        return [each for each in results if each is not None]


def _has_nest(statement: Term) -> bool:
    return statement.op == "for" and (statement.args[0].info == "parallel" or any(map(_has_nest, statement.args[1:])))
