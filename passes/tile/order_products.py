"""Gives each product that asks for a matrix instruction's order something that the target can run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mlir import ir

from tilemlir.dialects import build, tile
from tilemlir.hardware.cuda import HOPPER_SUMS, ZERO_EXPONENT, Sums
from tilemlir.passes.analysis.hardware import Hardware
from tilemlir.passes.base import TilePass, remark
from tilemlir.passes.replace import find, replace
from tilemlir.passes.xir.lanes import Constants, Lanes, where

_LEAST_EXPONENTS = {"f8E4M3FN": -6, "f8E5M2": -14, "f16": -14, "bf16": -126, "f32": -126}
# Added to each exponent but that of a zero, so that a product with a zero has less than any other.
_BIAS = 400
# A term whose scale has a lesser exponent field is cut to 0, as it is with this one.
_LEAST_FIELD = 120
_MAGNITUDE, _INFINITY = 0x7FFFFFFF, 0x7F800000


@dataclass(frozen=True)
class OrderProducts(TilePass):
    """Spell a `hopper` product in elementwise ops and reductions, but on Hopper. Make `native` with no atom strict.

        tile.mma(%a, %b, %c) {hopper}    ->    scf.for (16 terms) { tile.reduce (exponents); tile.reduce (terms) }

    What it computes in floats is exact, so the bits are the same on every target.
    """

    name = "tile-order-products"

    def run_on_kernel(self, function: ir.Operation) -> None:
        for operation in find(function, tile.MmaOp.name):
            attributes = operation.attributes
            if "hopper" in attributes and not Hardware.of(function).has_tma:
                remark(operation, "the product is computed as Hopper's tensor cores would, with vector code")
                replace(operation, _as_on_hopper)
            elif "native" in attributes and not _has_atom(Hardware.of(function), operation):
                del attributes["native"]
                attributes["strict"] = ir.UnitAttr.get()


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
        _split(Lanes(each, _Domain([*batch, *axes])).convert("arith.extf", ir.F32Type.get()), str(element))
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
        return _step(unit, products, left[0] * right[0], left[1] + right[1], total)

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


def _split(x: Lanes, element: str) -> tuple[Lanes, Lanes]:
    """Twice the significand of an f32 that came from `element`, and its biased exponent. Infinities and NaNs stay."""
    size = x.bits() & _MAGNITUDE
    exponent = ((size >> 23) - 127).apply("arith.maxsi", _LEAST_EXPONENTS[element]).apply("arith.minsi", 127)
    significand = x * (128 - exponent << 23).as_float()
    return significand, where(size > 0, exponent + _BIAS, 0)


def _step(unit: Sums, products: _Domain, significands: Lanes, exponents: Lanes, total: Lanes) -> Lanes:
    """Each product is its significand times 2 ** (its exponent - 2 * _BIAS - 2), and so is the total made."""
    significand, exponent = _split(total, "f32")
    significand, exponent = significand * 2.0, exponent + _BIAS
    largest = products.reduce(exponents, exponent.apply("arith.maxsi", ZERO_EXPONENT + 2 * _BIAS), "arith.maxui")
    offset = unit.kept_bits - 2 + 127 - largest

    def cut(significand: Lanes, field: Lanes) -> Lanes:
        scale = (field.apply("arith.maxsi", _LEAST_FIELD) << 23).as_float()
        return (significand * scale).convert("arith.fptosi", field.element)

    rank = len(products.shape)
    terms = cut(significands, exponents + products.spread(offset.value, [*range(rank - 2), rank - 1]))
    whole = _cut_sum(products.reduce(terms, largest.like(0), "arith.addi"), cut(significand, exponent + offset))
    finite = _scaled(whole, largest - (2 * _BIAS + unit.kept_bits), 23 - unit.result_bits)
    # Significands are small, so their sum is finite unless a term is not.
    special = products.reduce(significands, significand, "arith.addf")
    return where((special.bits() & _MAGNITUDE) < _INFINITY, finite, special)


def _cut_sum(first: Lanes, second: Lanes) -> Lanes:
    """The bits of the sum of two i32, which may not fit one, as an f32 that is rounded towards zero."""
    parts = first.apply("arith.shrsi", 8) + second.apply("arith.shrsi", 8), (first & 255) + (second & 255)
    high, low = (each.convert("arith.sitofp", ir.F32Type.get()) for each in parts)
    nearest = (high := high * 256.0) + low
    is_beyond = (low - (nearest - high)) * nearest < 0
    return where(is_beyond, nearest.bits() - 1, nearest.bits())


def _scaled(bits: Lanes, power: Lanes, dropped: int) -> Lanes:
    """An f32 times 2 ** power, without the last `dropped` bits, towards zero. A zero is positive."""
    size = bits & _MAGNITUDE
    field = (size >> 23) + power
    small = (size & 0x7FFFFF | 0x800000).apply("arith.shrui", (1 - field).apply("arith.minui", 31))
    scaled = where(field > 254, _INFINITY, where(field > 0, size + (power << 23), small)) & -(1 << dropped)
    return where((size > 0) & (scaled > 0), scaled | bits ^ size, 0).as_float()
