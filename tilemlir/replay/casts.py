"""Spells casts in `arith`: to nearest even into floats, and saturating from floats into integers."""

from mlir import ir

from tilemlir import dtypes
from tilemlir.dtypes import DType
from tilemlir.replay.builder import Builder


def cast(b: Builder, value: ir.Value, source: DType, target: DType) -> ir.Value:
    if source.kind == "float" and source.itemsize == 2:
        value, source = b.convert("extf", value, dtypes.f32), dtypes.f32
    if source is target:
        return value
    if target is dtypes.bool:
        return b.compare("une" if source.kind == "float" else "ne", value, 0)
    if source.kind == "float":
        if target.kind != "float":
            return _saturate(b, value, target)
        return b.convert("extf" if target.itemsize > source.itemsize else "truncf", value, target)
    if target.kind == "float":
        return _to_float(b, value, source, target)
    if source.bits == target.bits:
        return value
    return b.convert(
        "trunci" if target.bits < source.bits else "extsi" if source.kind == "int" else "extui", value, target
    )


def bitcast(b: Builder, value: ir.Value, source: DType, target: DType) -> ir.Value:
    return b.convert("bitcast", value, target) if "float" in (source.kind, target.kind) else value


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
    # Going through f32 rounds twice. That cannot matter to f16, which overflows before f32 is inexact.
    if target is dtypes.bf16 and source.bits > 24:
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
