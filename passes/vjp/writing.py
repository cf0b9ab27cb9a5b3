"""Turns terms into Tile IR. Each is computed once, as far out of its loops as its variables allow."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from mlir import ir

from tilemlir.dialects import build, tile
from tilemlir.dialects.tile import attributes
from tilemlir.passes.vjp.algebra import cast, load_at, number_of, size_of, splat, wide
from tilemlir.passes.vjp.rules import refusal
from tilemlir.passes.vjp.terms import Array, Loop, Term, locate, make, walk

_LAUNCH_TIME = ("constant", "argument", "dim", "size", "count")


@dataclass
class _Scope:
    parent: "_Scope | None"
    point: ir.InsertionPoint
    is_barrier: bool = False
    """Whether terms stay inside it: a program, a branch or a combiner."""
    bound: set[Term] = field(default_factory=set)
    values: dict[Term, Any] = field(default_factory=dict)

    def outwards(self) -> Iterator["_Scope"]:
        scope: _Scope | None = self
        while scope is not None:
            yield scope
            scope = scope.parent


def type_of(element: str, shape: Sequence[int | None] = ()) -> ir.Type:
    return build.tile_type(shape, ir.Type.parse(element))


def location_of(term: Term) -> ir.Location:
    return ir.Location.current if term.location is None else ir.Location.file(*term.location)


def _shape(term: Term) -> list[int | None]:
    return [number_of(size_of(each)) for each in term.dims]


class Writer:
    """`arguments` has the new value of each array, and of each old argument."""

    def __init__(self, block: ir.Block, arguments: dict[Any, ir.Value], is_reproducible: bool) -> None:
        self._top = _Scope(None, ir.InsertionPoint(block))
        self._arguments: dict[Array | ir.Value, ir.Value] = arguments
        self._is_reproducible = is_reproducible
        self._plain: set[Term] = set()
        self.sizes = 0

    def write(self, assumed: Sequence[Term], roots: Sequence[Term]) -> None:
        for term in walk([*assumed, *roots]):
            is_scalar = term.op in _LAUNCH_TIME or (term.is_elementwise and not term.dims)
            if is_scalar and self._plain.issuperset(term.args):
                self._plain.add(term)
        for condition in assumed:
            value = self._value(condition, self._top)
            with self._top.point, location_of(condition):
                tile.AssumeOp.create(value)
        self._statements(roots, self._top)
        with self._top.point:
            build.effect("func.return")

    def _find(self, term: Term, scope: _Scope) -> Any:
        for each in scope.outwards():
            if term in each.values or not each.bound.isdisjoint(term.free):
                return each.values.get(term)
        return None

    def _home(self, term: Term, scope: _Scope) -> _Scope:
        if term in self._plain:
            return self._top
        known = set().union(*(each.bound for each in scope.outwards()))
        if term.op in ("view", "iota") or not term.free <= known:
            return scope
        return next(
            (each for each in scope.outwards() if each.is_barrier or not each.bound.isdisjoint(term.free)), self._top
        )

    def _value(self, wanted: Term, scope: _Scope) -> Any:
        pending = [(wanted, scope)]
        while pending:
            term, user = pending[-1]
            if self._find(term, user) is not None:
                pending.pop()
                continue
            home = self._home(term, user)
            if missing := [(each, home) for each in _operands(term) if self._find(each, home) is None]:
                pending += reversed(missing)
            else:
                home.values[term] = self._make(term, home)
        return self._find(wanted, scope)

    def _make(self, term: Term, scope: _Scope) -> Any:
        if term.op == "loop":
            return self._loop(Loop.of(term), (), scope)
        if term.op == "refused":
            raise refusal(term, term.info[0])
        assert term.op != "variable" and not term.is_fetch, "it is read outside what binds it"
        return self._op(term, scope)

    def _op(self, term: Term, scope: _Scope) -> Any:
        values = [self._value(each, scope) for each in _operands(term)]
        args, lengths, shape = values[: len(term.args)], [self._find(each, scope) for each in term.dims], _shape(term)
        with scope.point, location_of(term):
            if term.op in ("arith.cmpf", "arith.cmpi"):
                return build.compare(term.info, *args)
            if term.is_elementwise:
                return build.op(term.op, *args, type=type_of(term.element, shape))
            if term.op in ("load", "gather", "store", "atomic"):
                return self._access(term, args, lengths, scope)
            flags = dict.fromkeys(term.info or (), True) if term.op in ("mma", "sort") else {}
            match term.op:
                case "constant":
                    return build.constant(term.info[0], type_of(term.element))
                case "argument":
                    return self._arguments[term.info]
                case "dim":
                    return tile.DimOp.create(self._arguments[term.info[0]], term.info[1]).result
                case "size":
                    self.sizes += 1
                    return tile.SizeOp.create(self.sizes - 1).result
                case "count" | "expect":
                    return (tile.CountOp if term.op == "count" else tile.ExpectOp).create(*args).result
                case "start" | "length":
                    found = tile.RangeOp.create(*args)
                    scope.values |= {make(op, term.args, None, "i64"): getattr(found, op) for op in ("start", "length")}
                    return getattr(found, term.op)
                case "iota":
                    return tile.IotaOp.create(shape[0], lengths[0]).result
                case "view":
                    return tile.ReindexOp.create(args[0], shape, lengths, *term.info).result
                case "reshape":
                    return tile.ReshapeOp.create(args[0], shape, lengths).result
                case "sort":
                    return tile.SortOp.create(args[0], lengths, **flags).result
                case "mma":
                    a, b, accumulator = args
                    return tile.MmaOp.create(
                        a, b, accumulator, [*lengths, self._find(term.args[0].dims[-1], scope)], **flags
                    ).result
                case "result":
                    return args[0][term.info]
        return self._reduce(term, scope)

    def _access(self, term: Term, args: list[Any], lengths: list[Any], scope: _Scope) -> Any:
        array, axes, steps, tag = term.info
        subscript = tile.Subscript(args[len(args) - len(axes) :], lengths, axes, steps)
        if term.op == "gather":
            sizes = [self._find(each, scope) for each in term.args[0].dims]
            return tile.GatherOp.create(args[0], sizes, subscript, _shape(term)).result
        if term.op == "load":
            return tile.LoadOp.create(self._arguments[array], args[0], subscript, _shape(term)).result
        if term.op == "store":
            return tile.StoreOp.create(self._arguments[array], args[0], args[1], subscript)
        if self._is_reproducible and term.args[0].is_float:
            raise refusal(term, "its gradient needs atomics on floats, which tm.reproducible() does not allow")
        return tile.AtomicOp.create(tag, self._arguments[array], args[0], args[1], subscript)

    def _reduce(self, term: Term, scope: _Scope) -> list[ir.Value]:
        count, (axes, policy, identity) = len(term.args) // 5, term.info
        operands, combined = [self._find(each, scope) for each in term.args[: 2 * count]], term.args[4 * count :]
        lengths = [self._find(each, scope) for each in term.args[0].dims]

        def combine(lefts: list[ir.Value], rights: list[ir.Value]) -> list[ir.Value]:
            inner = _Scope(scope, ir.InsertionPoint.current, True, set(term.binds))
            inner.values.update(zip(term.args[2 * count : 4 * count], lefts + rights, strict=True))
            with self._before(scope, inner.point.block.owner):
                return [self._value(each, inner) for each in combined]

        policy = "ordered_tree" if self._is_reproducible and policy == "unordered_tree" else policy
        with scope.point, location_of(term):
            return tile.ReduceOp.create(
                operands[:count], operands[count:], lengths, axes, policy, combine, identity
            ).results

    @contextmanager
    def _before(self, scope: _Scope, operation: Any) -> Iterator[None]:
        """While an op's body is written, what belongs outside it goes before it."""
        point, scope.point = scope.point, ir.InsertionPoint(operation)
        yield
        scope.point = point

    def _body(self, scope: _Scope, is_barrier: bool, values: dict[Term, Any], fill: Callable[[_Scope], Any]) -> Any:
        inner = _Scope(scope, ir.InsertionPoint.current, is_barrier, set(values), values)
        with self._before(scope, inner.point.block.owner):
            return fill(inner)

    def _statements(self, statements: Sequence[Term], scope: _Scope) -> None:
        for term in statements:
            locate(term.location)
            if term.op == "for" and term.args[0].info == "parallel":
                self._nest(term, scope)
            elif term.op == "for":
                scope.values[term.args[0]] = self._loop(Loop.of(term), term.args[1:], scope)
            elif term.is_fetch:
                scope.values[term] = self._op(term, scope)
                scope.bound.add(term)
            else:
                self._write(term, scope)

    def _write(self, term: Term, scope: _Scope) -> None:
        value, array = term.args[0], term.info.array
        if term.op == "add":
            self._value(value, scope)
            self._statements([old := load_at(term, array, is_ordered=True)], scope)
            element = "f64" if "f64" in (value.element, array.element) else wide(value.element)
            value = make("arith.addf", (cast(old, element), cast(value, element)), None, element, value.dims)
        value = cast(value, array.element) if value.dims or not term.dims else splat(value, term.dims)
        self._op(
            make("store" if term.op == "add" else term.op, (value, *term.args[1:]), term.info, "", term.dims), scope
        )

    def _nest(self, term: Term, scope: _Scope) -> None:
        loops, body = [Loop.of(term)], term.args[1:]
        while len(body) == 1 and body[0].op == "for" and (inner := Loop.of(body[0])).kind == "parallel":
            if not inner.count.free.isdisjoint(each.index for each in loops):
                break
            loops, body = [*loops, inner], body[0].args[1:]
        counts = [self._value(each.count, scope) for each in loops]

        def program(indices: list[ir.Value]) -> None:
            values = {each.index: index for each, index in zip(loops, indices, strict=True)}
            self._body(scope, True, values, lambda inner: self._statements(body, inner))

        with scope.point, location_of(term):
            tile.ParallelOp.create(counts, program)

    def _loop(self, loop: Loop, body: Sequence[Term], scope: _Scope) -> dict[Any, ir.Value]:
        count, *initial = (self._value(each, scope) for each in (loop.count, *loop.initial))
        pairs = enumerate(zip(loop.carries, loop.yields, strict=True))
        changed = [number for number, (carry, following) in pairs if following is not carry or loop.kind != "if"]

        def trip(index: ir.Value, carries: Sequence[ir.Value]) -> list[ir.Value]:
            def fill(inner: _Scope) -> list[ir.Value]:
                # A sum over rows that comes first can share the loop of a store.
                for each in loop.yields:
                    if len(each.dims) == 1 and not any(other.is_fetch or other.op == "loop" for other in walk([each])):
                        self._value(each, inner)
                self._statements(body, inner)
                return [self._value(loop.yields[number], inner) for number in changed]

            values = dict(zip((loop.index, *loop.carries), (index, *carries), strict=True))
            return list(self._body(scope, loop.kind == "if", values, fill))

        with scope.point, location_of(loop.term):
            if loop.kind == "if":
                others = [initial[number] for number in changed]
                results = build.branch(
                    count,
                    [each.type for each in others],
                    lambda: trip(count, initial),
                    (lambda: others) if others else None,
                )
            else:
                marks = {
                    "pipeline": {attributes.PIPELINE: ir.UnitAttr.get()},
                    "until": {attributes.UNTIL: build.integer_attr(0)},
                }
                results = build.loop(build.index(0), count, build.index(1), initial, trip, marks.get(loop.kind))
        return {loop.carries[number].info: each for number, each in zip(changed, results, strict=True)}


def _operands(term: Term) -> Sequence[Term]:
    """What must be computed before it."""
    if term.op == "loop":
        return ()
    if term.op == "reduce":
        count, combined = len(term.args) // 5, term.args[len(term.args) // 5 * 4 :]
        inside = walk(combined, lambda each: not term.binds.isdisjoint(each.free))
        outer = [each for each in inside if term.binds.isdisjoint(each.free)]
        return (*term.args[: 2 * count], *term.args[0].dims, *outer)
    sizes = term.args[0].dims if term.op in ("gather", "mma") else ()
    return term.args if term.is_elementwise or term.op == "result" else (*term.parts, *sizes)
