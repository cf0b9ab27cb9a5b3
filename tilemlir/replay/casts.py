"""Spells casts in `arith`: to nearest even into floats, and saturating from floats into integers."""

import math

from mlir import ir

from tilemlir import dtypes
from tilemlir.dtypes import DType
from tilemlir.replay.builder import Builder

_E2M1_MAGNITUDES = (0, 0.5, 1, 1.5, 2, 3, 4, 6)


def held(number: float, dtype: DType) -> float:
    """A constant of a dtype, as the element type of Tile IR holds it."""
    if dtype is not dtypes.f4e2m1:
        return number
    return _E2M1_MAGNITUDES.index(abs(number)) + 8 * (math.copysign(1, number) < 0)


def cast(b: Builder, value: ir.Value, source: DType, target: DType) -> ir.Value:
    if source is dtypes.f4e2m1:
        value, source = _from_e2m1(b, value), dtypes.f32
    elif source in dtypes.FIELDS:
        source = dtypes.i8
    elif source.kind == "float" and source.itemsize <= 2:
        value, source = b.convert("extf", value, dtypes.f32), dtypes.f32
    if source is target:
        return value
    if target is dtypes.bool:
        return b.compare("une" if source.kind == "float" else "ne", value, 0)
    if target is dtypes.f4e2m1:
        return _to_e2m1(b, value if source.kind == "float" else _to_float(b, value, source, dtypes.f32))
    if source.kind == "float":
        if target.kind != "float":
            return _saturate(b, value, target)
        return b.convert("extf" if target.itemsize > source.itemsize else "truncf", value, target)
    if target.kind == "float":
        return _to_float(b, value, source, target)
    if target in dtypes.FIELDS:
        return _to_field(b, cast(b, value, source, dtypes.i8), target)
    if source.bits == target.bits:
        return value
    return b.convert(
        "trunci" if target.bits < source.bits else "extsi" if source.kind == "int" else "extui", value, target
    )


def bitcast(b: Builder, value: ir.Value, source: DType, target: DType) -> ir.Value:
    if target in dtypes.FIELDS:
        return _to_field(b, value, target) if dtypes.i4 in (source, target) else value
    return b.convert("bitcast", value, target) if "float" in (source.kind, target.kind) else value


def _to_field(b: Builder, byte: ir.Value, field: DType) -> ir.Value:
    """Of its low four bits."""
    low = b("andi", byte, 15)
    return b("subi", b("xori", low, 8), 8) if field is dtypes.i4 else low


def _from_e2m1(b: Builder, code: ir.Value) -> ir.Value:
    """With its sign, exponent and fraction in those of an f16, even the subnormal is right but for a factor."""
    wide = b.convert("extui", code, dtypes.i16)
    bits = b("andi", b("ori", b("shli", wide, 12), b("shli", wide, 9)), 0x8E00)
    return b("mulf", b.convert("extf", b.convert("bitcast", bits, dtypes.f16), dtypes.f32), 2.0**14)


def _to_e2m1(b: Builder, value: ir.Value) -> ir.Value:
    """The code rises with the magnitude along three lines, each flatter than the last. NaN gives -0."""
    size = b("math.absf", value)
    code = b.constant(7, value)
    for slope, start in ((2, 0), (1, 2), (0.5, 4)):
        line = b("addf", b("math.roundeven", b("mulf", size, slope)), start)
        code = b.select(b.compare("olt", line, code), line, code)
    code = b.select(b.compare("olt", b("math.copysign", 1, value), 0), b("addf", code, 8), code)
    return b.convert("fptoui", b.select(b.compare("uno", value, value), 8, code), dtypes.u8)


def _saturate(b: Builder, value: ir.Value, target: DType) -> ir.Value:
    least, greatest = dtypes.integer_range(target)
    # Both bounds are powers of two or zero, so every float type holds them exactly.
    above_least, below_limit = b.compare("oge", value, least), b.compare("olt", value, greatest + 1)
    safe = b.select(b("andi", above_least, below_limit), value, 0)
    result = b.convert("fptosi" if least else "fptoui", safe, target)
    result = b.select(b.compare("oge", value, greatest + 1), greatest, result)
    return b.select(b.compare("olt", value, least), least, result) if least else result


def _to_float(b: Builder, value: ir.Value, source: DType, target: DType) -> ir.Value:
    name = "sitofp" if source.kind == "int" else "uitofp"
    if target.itemsize > 2:
        return b.convert(name, value, target)
    # Going through f32 rounds twice. That cannot matter to a float that overflows before f32 is inexact.
    if target in (dtypes.bf16, dtypes.f8e8m0) and source.bits > 24:
        value = _round_to_odd(b, value, source)
    return b.convert("truncf", b.convert(name, value, dtypes.f32), target)


def _round_to_odd(b: Builder, value: ir.Value, source: DType) -> ir.Value:
    """Keep from 11 to 24 leading bits, and set the last of them if any that follow is set."""
    dropped = b.constant(0, value)
    for magnitude, bits in ((24, 14), (38, 28), (52, 42)):
        if magnitude < source.bits:
            bias = 1 << magnitude if source.kind == "int" else 0
            is_large = b.compare("uge", b("addi", value, bias), bias + (1 << magnitude))
            dropped = b.select(is_large, (1 << bits) - 1, dropped)
    sticky = b("addi", b("andi", value, dropped), dropped)
    return b("andi", b("ori", value, sticky), b("xori", dropped, -1))
