"""The pass, and the steps from a kernel to the kernel of its gradients."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from mlir import ir

from tilemlir import remarks
from tilemlir.dialects import build
from tilemlir.dialects.tile import attributes
from tilemlir.errors import LimitError, SourceLocation
from tilemlir.passes.analysis.graph import Graph
from tilemlir.passes.base import TilePass, error_at
from tilemlir.passes.vjp import finishing
from tilemlir.passes.vjp.algebra import apply, compare, constant, is_launch_time, number_of, substitute, values_of
from tilemlir.passes.vjp.memory import Memory
from tilemlir.passes.vjp.online import unscaled, without_shifts
from tilemlir.passes.vjp.placing import Placer, Unchunked
from tilemlir.passes.vjp.pruning import pruned
from tilemlir.passes.vjp.reading import Reader, arrays_of
from tilemlir.passes.vjp.reverse import Reverser, UncountedProgramsError
from tilemlir.passes.vjp.terms import WRITES, Array, Loop, Term, locate, make, statements_in, table, variable, walk
from tilemlir.passes.vjp.writing import Writer, type_of

PREFIX = "grad_"

Step = tuple[str, tuple[int, ...], Any]
Expression = tuple[Step, ...]
"""A launch-time integer as steps, each with the numbers of the earlier ones that it reads. The last is its value.

A step is a "constant" with its number, an "argument" with its number and an axis or None, a "count", or an op of
`arith` with its predicate, if it has one.
"""


class Wanted(NamedTuple):
    """The gradient of one of the kernel's arguments."""

    argument: int
    element: str
    is_fresh: bool = False
    """For an input: whether its array holds nothing yet, so that the gradient is stored and not added."""


class Use(NamedTuple):
    """What the new kernel does with one of its arguments."""

    name: str
    element: str
    extents: tuple[Expression, ...]
    read: bool
    written: SourceLocation | None
    atomic: bool


class Derived(NamedTuple):
    """The new kernel takes the old one's arguments, then the wanted gradients, and then scratch arrays."""

    arrays: dict[int, Use]
    sized: set[tuple[int, int | None]]
    """The arguments and axes that the counts of its loops read."""
    sizes: int
    multiplies: bool


@dataclass(frozen=True)
class Vjp(TilePass):
    """Replace a kernel with its vector-Jacobian product, which runs after it and takes the same arguments first.

    Then comes `grad_<name>` for each of `outputs`, which is read, and for each of `inputs`, which is added to. They
    default to all the arrays of floats that the kernel writes, and all that it only reads. Last come scratch arrays,
    which must start as zeros. `scratch` says how many of the kernel's own last arguments are such.

        %v = tile.load(%x, %i)                      %v = tile.load(%x, %i)
        tile.store(%out, math.exp %v, %i)    ->     %g = tile.load(%grad_out, %i) * math.exp %v
                                                    tile.store(%grad_x, tile.load(%grad_x, %i) + %g, %i)

    Values are computed again. A gradient that several programs add to gets a root in which one program owns each
    element, or else atomics. A loop keeps a tape only of carries that are not plain or rescaled sums.
    """

    name = "tile-vjp"
    inputs: tuple[str, ...] | None = None
    outputs: tuple[str, ...] | None = None
    scratch: int = 0

    def run_on_kernel(self, function: ir.Operation) -> None:
        graph = Graph(function)
        written, wanted = {each.array for each in graph.writes}, []
        with table():
            arrays = {value: each for value, each in arrays_of(graph, self.scratch).items() if not each.is_scratch}
        for names, is_output in ((self.outputs, True), (self.inputs, False)):
            floats = (value for value in arrays if value.element[0] in "fb" and (value in written) == is_output)
            offered = {arrays[value].name: value for value in floats}
            for name in dict.fromkeys(offered if names is None else names):
                if name not in offered:
                    use = "writes" if is_output else "only reads"
                    raise error_at(
                        function, f"'{name}' is none of the arrays of floats that the kernel {use}: {list(offered)}"
                    )
                wanted.append(Wanted(graph.body.arguments.index(offered[name]), offered[name].element))
        differentiate(function, wanted, self.scratch)


def differentiate(
    function: ir.Operation, wanted: Sequence[Wanted], scratch: int, holds: Callable[[Expression], bool] | None = None
) -> Derived:
    """`holds` says whether a condition is true of the launches that the kernel will serve. By default none is known."""
    try:
        with table(), function.location:
            return _Derivation(function, wanted, scratch, holds).run()
    except RecursionError:
        raise error_at(function, "tm.vjp cannot follow so long a chain of loops and branches", LimitError) from None


class _Derivation:
    def __init__(
        self, function: ir.Operation, wanted: Sequence[Wanted], scratch: int, holds: Callable[[Expression], bool] | None
    ) -> None:
        self._function, self._graph, self._asks = function, Graph(function), holds
        self._location = build.source_location(function.location)
        self._is_reproducible = attributes.REPRODUCIBLE in function.attributes
        self._arrays = arrays_of(self._graph, scratch)
        self._numbers: dict[object, int] = {}
        for number, value in enumerate(self._graph.body.arguments):
            self._numbers[self._arrays.get(value, value.handle)] = number
        self._gradients: dict[Array, Array] = {}
        self._inputs: dict[Array, bool] = {}
        written = {each.array for each in self._graph.writes}
        for each in wanted:
            primal = self._arrays[value := self._graph.body.arguments[each.argument]]
            gradient = self._gradients[primal] = Array(PREFIX + primal.name, each.element, primal.extents)
            self._inputs |= {} if value in written else {gradient: each.is_fresh}
        self._assumed: list[Term] = []
        self._unchunked: Unchunked = {}

    def run(self) -> Derived:
        reader = Reader(self._graph, self._arrays)
        if not _are_separate(reader.roots):
            cause = (
                "values pass from one root nest to another, so the gradient runs as one program: use a scratch array"
            )
            remarks.emit(remarks.Remark(cause, True, self._location))
            reader = Reader(self._graph, self._arrays, as_one=True)
        self._assumed += reader.assumed
        memory = Memory(reader.roots, self._gradients)
        pairs = [pair for each in reversed(memory.roots) for pair in self._reversed(memory, each)]
        # What nothing reads must not decide how the rest is placed.
        loaded = {each.info.array for each in walk(_pruned([back for back, _ in pairs])) if each.op == "load"}
        roots = [*values_of(memory.rerun), *memory.copies]
        for back, forward in pairs:
            for kept in pruned([back], lambda array: array.is_scratch and array not in loaded):
                roots += self._placed(memory, kept, forward, False)
        roots = [finishing.widest_first(each, list(self._inputs)) for each in _pruned(roots)]
        locate(self._location)
        for array, is_fresh in self._inputs.items():
            roots = finishing.rounded_once(roots, array, self._unchunked)
            roots = finishing.overwriting(roots, array, self._unchunked, self._holds) if is_fresh else roots
        return self._replace(finishing.with_sizes(roots, self._is_reproducible))

    def _holds(self, condition: Term) -> bool:
        if number_of(condition) is not None:
            return bool(number_of(condition))
        is_known = is_launch_time(condition) and not any(each.op == "size" for each in walk([condition]))
        return is_known and self._asks is not None and self._asks(self._expression(condition))

    def _reversed(self, memory: Memory, root: Term) -> list[tuple[Term, Term]]:
        """Each with the root that it was made from. A loop around roots runs backwards."""
        loop = Loop.of(root)
        if loop.kind != "parallel":
            body = [back for each in reversed(root.args[1:]) for back, _ in self._reversed(memory, each)]
            if loop.kind != "if":
                body = substitute(body, {loop.index: apply("subi", apply("subi", loop.count, 1), index := variable())})
                loop = loop._replace(kind="serial", index=index)
            return [(values_of([loop.around(body)])[0], root)]
        prepared = without_shifts(unscaled([root])[0])
        try:
            back = Reverser(memory, root).nest(prepared)
        except UncountedProgramsError:
            cause = (
                "the gradient needs scratch for each program, and their number is loaded: they run one after the other"
            )
            remarks.emit(remarks.Remark(cause, True, root.location))
            back = Reverser(memory, root).nest(_in_order(prepared, lambda loop, _: not is_launch_time(loop.count)))
        return [(values_of([back])[0], root)]

    def _placed(self, memory: Memory, back: Term, forward: Term, is_repeated: bool) -> list[Term]:
        loop = Loop.of(back)
        if loop.kind != "parallel":
            inner = [self._placed(memory, each, forward, is_repeated or loop.kind != "if") for each in back.args[1:]]
            return [loop.around(each for roots in inner for each in roots)]
        changing = {
            each.info.array for each, _ in statements_in([back]) if each.is_fetch and not each.info.array.is_tape
        }
        stores = values_of(each for each, _ in statements_in([forward]) if each.op == "store")
        # Atomics have no fixed order, so in reproducible mode the programs that would need them run in turn.
        deepest = max(len(context) for _, context in statements_in([back]))
        for depth in range(deepest, -1 if self._is_reproducible else deepest - 1, -1):
            ordered = _in_order(back, lambda _, own, depth=depth: own >= depth)  # type: ignore[misc]
            with remarks.collected() as missed:
                placer = Placer(ordered, changing, stores, self._holds, is_repeated, self._is_reproducible)
                found = placer.roots()
            if not missed:
                break
        for each in missed:
            remarks.emit(each)
        self._unchunked |= placer.unchunked
        return found

    def _expression(self, term: Term) -> Expression:
        terms = walk([term])
        numbers = {each: number for number, each in enumerate(terms)}

        def step(each: Term) -> Step:
            if each.op in ("argument", "dim"):
                source, axis = each.info if each.op == "dim" else (each.info, None)
                return "argument", (), (self._numbers[source], axis)
            return (
                each.op,
                tuple(numbers[part] for part in each.args),
                each.info[0] if each.op == "constant" else each.info,
            )

        return tuple(map(step, terms))

    def _replace(self, roots: list[Term]) -> Derived:
        terms, old = walk(roots), self._function
        accesses = [each for each in terms if each.op == "load" or each.op in WRITES]
        known = {*self._arrays.values(), *self._gradients.values()}
        added = [
            *self._gradients.values(),
            *dict.fromkeys(each.info.array for each in accesses if each.info.array not in known),
        ]
        handles = [each.handle for each in self._graph.body.arguments]
        self._numbers |= {array: number for number, array in enumerate(added, len(handles))}
        types = [each.type for each in handles] + [self._type_of(each) for each in added]
        marks = {name: old.attributes[name] for name in old.attributes if name != attributes.PLAN}
        marks["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(types, []))
        marks["arg_attrs"] = ir.ArrayAttr.get(
            [*marks.get("arg_attrs", [ir.DictAttr.get({})] * len(handles)), *map(self._marks_of, added)]
        )
        with ir.InsertionPoint(old):
            function = ir.Operation.create("func.func", [], [], marks, None, 1)
        block = build.append_block(function.regions[0], types)
        for array in added:
            for axis, extent in enumerate(array.extents):
                if number_of(extent) is None:
                    self._assumed.append(compare("eq", make("dim", (), (array, axis), "i64"), extent))
        writer = Writer(
            block, {key: block.arguments[number] for key, number in self._numbers.items()}, self._is_reproducible
        )
        try:
            writer.write(list(dict.fromkeys(self._assumed)), roots)
        except Exception:
            function.erase()
            raise
        derived = Derived(
            {number: self._use(key, accesses) for key, number in self._numbers.items() if isinstance(key, Array)},
            self._sized(terms),
            writer.sizes,
            any(each.op == "mma" for each in terms),
        )
        old.erase()
        return derived

    def _type_of(self, array: Array) -> ir.Type:
        dynamic, rank = ir.ShapedType.get_dynamic_stride_or_offset(), len(array.extents)
        shape = [
            ir.ShapedType.get_dynamic_size() if number_of(each) is None else number_of(each) for each in array.extents
        ]
        layout = ir.StridedLayoutAttr.get(0, [1 if axis == rank - 1 else dynamic for axis in range(rank)])
        return ir.MemRefType.get(shape, type_of(array.element), layout)

    def _marks_of(self, array: Array) -> ir.Attribute:
        group = build.integer_attr(self._numbers[array])
        return ir.DictAttr.get({attributes.NAME: ir.StringAttr.get(array.name), attributes.ALIAS_GROUP: group})

    def _use(self, array: Array, accesses: Sequence[Term]) -> Use:
        own = [each for each in accesses if each.info.array is array]
        written = next(
            (each.location or self._location or SourceLocation("", 0) for each in own if each.op in WRITES), None
        )
        extents = tuple(map(self._expression, array.extents))
        return Use(
            array.name,
            array.element,
            extents,
            any(each.op != "store" for each in own),
            written,
            any(each.op == "atomic" for each in own),
        )

    def _sized(self, terms: Sequence[Term]) -> set[tuple[int, int | None]]:
        counts = walk([each.args[0] for each in terms if each.op == "loop"], lambda each: each.op != "load")
        found = {(self._numbers[each.info], None) for each in counts if each.op == "argument" and each.element == "i64"}
        arrays = [each.info.array for each in terms if each.op == "atomic"]
        pairs = [
            *(each.info for each in counts if each.op == "dim"),
            *((a, axis) for a in arrays for axis in range(len(a.extents))),
        ]
        return found | {(self._numbers[array], axis) for array, axis in pairs}


def _pruned(roots: Sequence[Term]) -> list[Term]:
    return pruned(roots, lambda array: array.is_scratch)


def _are_separate(roots: Sequence[Term], known: frozenset[Term] = frozenset()) -> bool:
    """Whether each root reads nothing from outside but the indices of plain loops around it."""
    for root in roots:
        loop = Loop.of(root)
        is_plain = (
            not loop.carries and loop.kind != "until" and _are_separate(root.args[1:], known | {loop.index})
            if loop.kind != "parallel"
            else True
        )
        if not (root.free <= known and is_plain):
            return False
    return True


def _in_order(root: Term, begins: Callable[[Loop, int], bool]) -> Term:
    """With its nests run in order, from the first for which `begins` holds of the loop and its depth."""

    def change(statement: Term, depth: int, is_serial: bool) -> Term:
        if statement.op != "for" or (loop := Loop.of(statement)).kind != "parallel":
            return statement
        is_serial |= begins(loop, depth)
        body = (change(each, depth + 1, is_serial) for each in statement.args[1:])
        return loop._replace(kind="independent" if is_serial else "parallel").around(body)

    found = change(root, 0, False)
    return found if found.args[0].info == "parallel" else Loop("parallel", constant(1), variable()).around([found])
