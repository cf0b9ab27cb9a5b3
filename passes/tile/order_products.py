"""Gives each product that asks for a matrix instruction's order something that the target can run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mlir import ir

from tilemlir.dialects import build, tile
from tilemlir.dialects.verify import is_inside
from tilemlir.hardware.cuda import HOPPER_SUMS
from tilemlir.passes.analysis.graph import OPEN, Graph
from tilemlir.passes.analysis.hardware import Hardware
from tilemlir.passes.analysis.nodes import Mma, Range, Value
from tilemlir.passes.analysis.typical import Typical
from tilemlir.passes.base import TilePass, remark
from tilemlir.passes.replace import find, replace
from tilemlir.passes.xir import hopper_sums
from tilemlir.passes.xir.lanes import Constants, Lanes

_EMULATION_SLOWDOWN = 32


@dataclass(frozen=True)
class OrderProducts(TilePass):
    """On other GPUs, spell a `hopper` product in elementwise ops and reductions. Make `native` with no atom strict.

        tile.mma(%a, %b, %c) {hopper}    ->    scf.for (16 terms) { tile.reduce (exponents); tile.reduce (terms) }

    Hopper's own fp8 sums are spelt so too outside a nest, where it has no instruction for them. With
    `leftovers`, the pass only spells those that fit no atom of Hopper's: empty ones, and batches that were not cut.

    A CPU's lowering computes such a product itself, in its blocks of registers. There the lanes of any ordered product
    run along its columns, so one with many rows and hardly any columns is transposed.
    """

    name = "tile-order-products"
    leftovers: bool = False

    def run_on_kernel(self, function: ir.Operation) -> None:
        hardware = Hardware.of(function)
        if self.leftovers:
            for operation in filter(_fits_no_atom, find(function, tile.MmaOp.name) if hardware.has_tma else ()):
                remark(
                    operation,
                    "the product is computed with vector code: loop over its batch axes",
                    True,
                    _EMULATION_SLOWDOWN,
                )
                replace(operation, _as_on_hopper)
            return
        for operation in find(function, tile.MmaOp.name):
            attributes = operation.attributes
            if _lacks_warpgroups(hardware, operation):
                remark(operation, "the product is computed as Hopper's tensor cores would, with vector code")
                if hardware.is_gpu:
                    replace(operation, _as_on_hopper)
            elif "native" in attributes and not _has_atom(hardware, operation):
                del attributes["native"]
                attributes["strict"] = ir.UnitAttr.get()
        if not hardware.is_gpu and any(map(_is_ordered, find(function, tile.MmaOp.name))):
            typical = Typical(graph := Graph(function))
            for node in [each for each in graph.all(Mma) if _is_narrow(each, typical, hardware.packet_width)]:
                remark(node.operation, "the product is transposed, so that its lanes run along its rows")
                replace(node.operation, _transposed)


def _lacks_warpgroups(hardware: Hardware, product: ir.Operation) -> bool:
    """Whether it asks for Hopper's sums where no instruction gives them. For fp8, Hopper has one only in a nest."""
    if not hardware.has_tma:
        return "hopper" in product.attributes
    is_fp8 = str(product.operands[0].type.element_type).startswith("f8")
    is_nested = is_inside(product, tile.ParallelOp.name)
    return is_fp8 and not is_nested and _asks_for_atoms(product)


def _fits_no_atom(product: ir.Operation) -> bool:
    is_empty = any(0 in each.type.shape for each in product.operands[:2])
    return (product.result.type.rank > 2 or is_empty) and _asks_for_atoms(product)


def _asks_for_atoms(product: ir.Operation) -> bool:
    return any(order in product.attributes for order in ("hopper", "native"))


def _is_ordered(product: ir.Operation) -> bool:
    return any(order in product.attributes for order in tile.ops.MMA_ORDERS)


def _is_narrow(node: Mma, typical: Typical, width: int) -> bool:
    def longest(size: int, length: Value | None) -> float:
        if size == OPEN and length and isinstance(length.node, Range):
            return typical.of(length.node.operands[0])
        return typical.length(size, length)

    m, n = map(longest, node.shape[-2:], node.lengths[-3:-1])
    return node.order is not None and node.result.element == "f32" and 0 < n <= width / 2 and m >= 2 * width


def _transposed(product: ir.Operation) -> list[ir.Value]:
    a, b, seed, *batch, m, n, k = product.operands

    def flipped(matrices: ir.Value, rows: ir.Value, columns: ir.Value) -> ir.Value:
        *leading, height, width = build.shape_of(matrices.type)
        axes = [*range(len(leading)), len(leading) + 1, len(leading)]
        return tile.ReindexOp.create(matrices, [*leading, width, height], [*batch, columns, rows], axes).result

    operands = [flipped(b, k, n), flipped(a, m, k), flipped(seed, m, n), *batch, n, m, k]
    attributes = {name: product.attributes[name] for name in product.attributes}
    return [flipped(ir.Operation.create(product.name, [operands[2].type], operands, attributes).result, n, m)]


def _has_atom(hardware: Hardware, product: ir.Operation) -> bool:
    element = product.operands[0].type.element_type
    return any(atom.operand == ("f16" if element.width == 8 else str(element)) for atom in hardware.atoms)


class _Domain(Constants):
    """The tiles of one shape. Its constants are made where they are asked for."""

    def __init__(self, axes: Sequence[tuple[int | None, ir.Value]]) -> None:
        self.axes = axes
        self.shape, self.lengths = [size for size, _ in axes], [length for _, length in axes]

    def get(self, number: float, type: ir.Type) -> ir.Value:
        return self.spread(build.constant(number, build.element_of(type)), []).value

    def spread(self, value: ir.Value, axes: Sequence[int]) -> Lanes:
        return Lanes(tile.ReindexOp.create(value, self.shape, self.lengths, axes).result, self)

    def reduce(self, terms: Lanes, seed: Lanes, name: str) -> Lanes:
        """Over the last axis but one."""

        def combine(left: list[ir.Value], right: list[ir.Value]) -> list[ir.Value]:
            return [build.op(name, *left, *right)]

        axis, identity = len(self.shape) - 2, [0]
        made = tile.ReduceOp.create(
            [terms.value], [seed.value], self.lengths, [axis], "unordered_tree", combine, identity
        )
        return seed.wrap(made.results[0])


def _as_on_hopper(operation: ir.Operation) -> list[ir.Value]:
    a, b, seed, *lengths = operation.operands
    *batch, m, n = zip(build.shape_of(seed.type), lengths[:-1], strict=True)
    rank, element, k = len(batch), a.type.element_type, (build.shape_of(a.type)[-1], lengths[-1])
    unit = HOPPER_SUMS[element.width // 8]
    terms = unit.terms, build.index(unit.terms)
    outputs, products = _Domain([*batch, m, n]), _Domain([*batch, m, terms, n])
    factors = [
        hopper_sums.split(Lanes(each, _Domain([*batch, *axes])).convert("arith.extf", ir.F32Type.get()), str(element))
        for each, axes in ((a, (m, k)), (b, (k, n)))
    ]

    def window(factor: Lanes, number: int, first: ir.Value) -> Lanes:
        """The terms of one step, at each product. Those past the end are zeros."""
        assert isinstance(factor.constants, _Domain)
        own, starts = _Domain([*batch, *((m, terms), (terms, n))[number]]), [build.index(0)] * (rank + 2)
        starts[rank + 1 - number] = first
        subscript = tile.Subscript(starts, own.lengths, range(rank + 2))
        part = tile.GatherOp.create(factor.value, factor.constants.lengths, subscript, own.shape).result
        return products.spread(part, [*range(rank), rank + number, rank + number + 1])

    def step(first: ir.Value, total: Lanes) -> Lanes:
        left, right = ([window(each, number, first) for each in factor] for number, factor in enumerate(factors))
        both = left[0] * right[0], left[1] + right[1]
        return hopper_sums.step(unit, lambda seed, name, term: products.reduce(term(*both, spread), seed, name), total)

    def spread(each: Lanes) -> Lanes:
        return products.spread(each.value, [*range(rank + 1), rank + 2])

    def run(start: ir.Value, total: Lanes) -> Lanes:
        assert unit.run
        count = build.op("arith.minsi", build.op("arith.subi", k[1], start), build.index(unit.run))
        return total + _loop(
            count, unit.terms, total.like(0), lambda at, part: step(build.op("arith.addi", start, at), part)
        )

    return [_loop(k[1], unit.run or unit.terms, Lanes(seed, outputs), run if unit.run else step).value]


def _loop(count: ir.Value, size: int, initial: Lanes, body: Callable[[ir.Value, Lanes], Lanes]) -> Lanes:
    """`body` takes the first of each `size` positions."""

    def trip(number: ir.Value, carries: list[ir.Value]) -> list[ir.Value]:
        return [body(build.op("arith.muli", number, build.index(size)), initial.wrap(carries[0])).value]

    trips = tile.CountOp.create(count, build.index(size)).result
    return initial.wrap(build.loop(build.index(0), trips, build.index(1), [initial.value], trip)[0])
