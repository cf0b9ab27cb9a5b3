"""Elementwise ops on packets. A float of 16 bits or fewer is held as its bits, and widened to compute on."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from mlir import ir

from tilemlir.dialects import build, xir
from tilemlir.dialects.verify import NARROW_FLOATS
from tilemlir.passes.analysis.nodes import ELEMENT_BYTES, Node
from tilemlir.passes.analysis.operations import DIVISIONS, INSTRUCTIONS
from tilemlir.passes.base import error_at
from tilemlir.passes.lowering.emitter import Emitter, Packet

HALVES = ("f16", "bf16")


def held_as(element: str) -> str:
    return f"i{NARROW_FLOATS[element].bits}" if element in NARROW_FLOATS else element


def constant(emit: Emitter, number: float, element: str) -> Packet:
    """A constant that `element` can hold exactly. 0 gives zero bits, even where they mean another number."""
    if element not in NARROW_FLOATS or str(number) in ("0", "0.0"):
        return emit.number(number, held_as(element))
    dtype = NARROW_FLOATS[element]
    return emit.number(int(np.array(number, dtype.numpy).view(f"i{dtype.itemsize}")), held_as(element))


def widen(emit: Emitter, packet: Packet, element: str) -> Packet:
    if element not in NARROW_FLOATS:
        return packet
    key = ("widen", packet, element)
    known: Packet | None = emit.recall(key)
    if known:
        return known
    value = xir.WidenOp.create(emit.value(packet, packet.varies), element).result
    return emit.remember(key, Packet("f32", value, 0, packet.varies))


def narrow(emit: Emitter, packet: Packet, element: str) -> Packet:
    if element not in NARROW_FLOATS:
        return packet
    bits = xir.NarrowOp.create(emit.value(packet, packet.varies), element).result
    return Packet(held_as(element), bits, 0, packet.varies)


def convert(emit: Emitter, packet: Packet, source: str, target: str, unsigned: bool = False) -> Packet:
    """Between two float types, or up between two integer types."""
    if source == target:
        return packet
    if source[0] == "i":
        return emit.apply("arith.extui" if unsigned or source == "i1" else "arith.extsi", packet, element=target)
    packet = widen(emit, packet, source)
    if target in NARROW_FLOATS or packet.element == target:
        return narrow(emit, packet, target)
    grows = ELEMENT_BYTES[target] > ELEMENT_BYTES[packet.element]
    return emit.apply("arith.extf" if grows else "arith.truncf", packet, element=target)


def apply(emit: Emitter, node: Node, operands: Sequence[Packet]) -> Packet:
    name, source, target = node.name, node.operands[-1].element, node.result.element
    if name not in INSTRUCTIONS:
        raise error_at(node.operation, f"'{name}' cannot be lowered")
    if name == "arith.select":
        return emit.select(*operands)
    if name == "arith.cmpi":
        return emit.compare(build.INTEGER_PREDICATES[node.attribute("predicate").value], *operands)
    if name in ("arith.extf", "arith.truncf"):
        return convert(emit, operands[0], source, target)
    if name == "arith.bitcast":
        return operands[0] if held_as(source) == held_as(target) else emit.apply(name, *operands, element=target)
    if name in DIVISIONS and node.result.shape and node.operands[1].constant is None:
        operands = [operands[0], _harmless_divisor(emit, operands[0], operands[1], signed=name.endswith("si"))]
    widened = [widen(emit, each, source) for each in operands]
    attributes: dict[str, ir.Attribute] = {"predicate": node.attribute("predicate")} if name == "arith.cmpf" else {}
    # An integer goes to a narrow float through f64, which holds 53 bits of it exactly.
    working = target if target not in NARROW_FLOATS else "f64" if source[0] == "i" else "f32"
    return narrow(emit, emit.apply(name, *widened, element=working, **attributes), target)


def _harmless_divisor(emit: Emitter, dividend: Packet, divisor: Packet, signed: bool) -> Packet:
    """Lanes past the edge of a kept tile hold anything, and a CPU traps on 0, and on the least integer over -1."""
    number = partial(emit.number, element=divisor.element)
    traps = emit.compare("eq", divisor, number(0))
    if signed:
        is_least = emit.compare("eq", dividend, number(-(1 << (int(divisor.element[1:]) - 1))))
        traps = emit.apply(
            "arith.ori", traps, emit.apply("arith.andi", is_least, emit.compare("eq", divisor, number(-1)))
        )
    return emit.select(traps, number(1), divisor)
