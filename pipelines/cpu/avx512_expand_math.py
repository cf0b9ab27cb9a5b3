"""The math functions for CPUs with AVX-512."""

from dataclasses import dataclass

from mlir import ir

from tilemlir.passes.xir.elementary.exponential import Instructions
from tilemlir.passes.xir.expand_math import ExpandMath
from tilemlir.pipelines.cpu import avx512


@dataclass(frozen=True)
class Avx512ExpandMath(ExpandMath):
    """As xir-expand-math, with the same results, but an exponential ends in one VSCALEF and needs no clamping."""

    name = "cpu-avx512-expand-math"

    def instructions_for(self, type: ir.Type) -> Instructions:
        if not avx512.fills_registers(type):
            return Instructions()
        return Instructions(scale=lambda value, power: value.wrap(avx512.scale(value.value, power.value)))
