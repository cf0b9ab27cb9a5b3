"""Turns the conversions of narrow floats into arithmetic that needs no helper routine."""

from dataclasses import dataclass

import numpy as np
from mlir import ir

from tilemlir import dtypes
from tilemlir.dialects import build, xir
from tilemlir.passes.base import KernelPass
from tilemlir.passes.replace import replace_all
from tilemlir.passes.xir.lanes import Constants, Lanes, where

E4M3, E5M2 = dtypes.IR_FLOATS[dtypes.f8e4m3], dtypes.IR_FLOATS[dtypes.f8e5m2]
# The bits of the fraction, the exponent's bias, and the greatest value.
_QUARTERS = {E4M3: (3, 7, dtypes.SATURATION[dtypes.f8e4m3]), E5M2: (2, 15, dtypes.SATURATION[dtypes.f8e5m2])}


@dataclass(frozen=True)
class ExpandConversions(KernelPass):
    """Expand xir.widen and xir.narrow: bf16 and fp8 in integer arithmetic, f16 to and from f32 only.

    LLVM's own conversions to bf16 and from f64 call helper routines on some CPUs and flush subnormals on others.
    """

    name = "xir-expand-conversions"

    def run_on_kernel(self, function: ir.Operation) -> None:
        constants = Constants(function)

        def widen(operation: ir.Operation) -> list[ir.Value]:
            bits, format = Lanes(operation.operands[0], constants), xir.WidenOp(operation).format
            if format in _QUARTERS:
                return [self.widen_fp8(bits, format).value]
            return [{"f16": self.widen_f16, "bf16": self.widen_bf16}.get(format, _widen_e8m0)(bits).value]

        def narrow(operation: ir.Operation) -> list[ir.Value]:
            x, format = Lanes(operation.operands[0], constants), xir.NarrowOp(operation).format
            x = _round_to_odd(x) if x.width == 64 else x
            if format in _QUARTERS:
                return [self.narrow_fp8(x, format).value]
            return [{"f16": self.narrow_f16, "bf16": self.narrow_bf16}.get(format, _narrow_e8m0)(x).value]

        replace_all(function, {xir.WidenOp.name: widen, xir.NarrowOp.name: narrow})

    def widen_fp8(self, bits: Lanes, format: str) -> Lanes:
        """Through f16, whose subnormals are normal in f32. Multiplying subnormals of f32 is slow, or flushes them."""
        if format == E5M2:
            return self.widen_f16(bits.convert("arith.extui", build.integer(16)) << 8)
        # The top bit of the exponent starts as a copy of the sign. The sum clears it, or sets it for a NaN.
        half = bits.convert("arith.extsi", build.integer(16)) << 7
        return self.widen_f16(half ^ (half + 0x80 & 0x4000)) * 256.0

    def narrow_fp8(self, x: Lanes, format: str) -> Lanes:
        fraction, bias, greatest = _QUARTERS[format]
        bits, dropped, least_normal = x.bits(), 23 - fraction, (128 - bias) << 23
        size = bits & 0x7FFFFFFF
        clipped = size.apply("arith.minui", int(np.float32(greatest).view(np.int32)))
        # The last place of `unit` is that of the result, so the sum rounds, and leaves the significand in its low bits.
        exponent = (clipped & 0x7F800000).apply("arith.maxui", least_normal)
        unit = exponent + (dropped << 23)
        code = (clipped.as_float() + unit.as_float()).bits() + (exponent - least_normal >> dropped)
        signed = where(size > 0x7F800000, 0x7F, code | bits >> 24 & 0x80)
        return signed.convert("arith.trunci", build.integer(8))

    def widen_f16(self, bits: Lanes) -> Lanes:
        return bits.as_float().convert("arith.extf", ir.F32Type.get())

    def narrow_f16(self, x: Lanes) -> Lanes:
        return x.convert("arith.truncf", ir.F16Type.get()).bits()

    def widen_bf16(self, bits: Lanes) -> Lanes:
        return (bits.convert("arith.extui", build.integer(32)) << 16).as_float()

    def narrow_bf16(self, x: Lanes) -> Lanes:
        """From f32. A target's subclass may have an instruction for it."""
        bits = x.bits()
        # Half a unit, less one where the kept part is even, carries exactly when the value should round up.
        rounded = where((bits & 0x10000).compare("ne", 0), bits + 0x8000, bits + 0x7FFF)
        return (where(x.is_nan(), 0x7FC00000, rounded) >> 16).convert("arith.trunci", build.integer(16))


def _widen_e8m0(bits: Lanes) -> Lanes:
    """The top bit of the fraction makes the least exponent 2 ** -127 and not 0, and the greatest NaN."""
    exponent = bits.convert("arith.extui", build.integer(32))
    return where((exponent - 1).compare("ult", 254), exponent << 23, exponent << 23 | 0x400000).as_float()


def _narrow_e8m0(x: Lanes) -> Lanes:
    bits = x.bits()
    nearest = where(bits < 0x600000, 0, bits + 0x400000 >> 23)
    return where((bits - 1).compare("ult", 0x7F7FFFFF), nearest, 255).convert("arith.trunci", build.integer(8))


def _round_to_odd(x: Lanes) -> Lanes:
    """The f32 neighbour of an f64 whose last bit is set, unless it is exact. Rounding that again is rounding once."""
    nearest = x.convert("arith.truncf", ir.F32Type.get())
    back = nearest.convert("arith.extf", x.element)
    bits = nearest.bits()
    toward_zero = where(abs(back) > abs(x), bits - 1, bits)
    return where(back.compare("one", x), toward_zero | 1, bits).as_float()
