"""The math functions for NVIDIA GPUs."""

from dataclasses import dataclass

from mlir import ir

from tilemlir.dialects import build
from tilemlir.passes.xir.elementary.exponential import Instructions
from tilemlir.pipelines.common import llvm_ops
from tilemlir.pipelines.common.approximate_math import ApproximateMath

_INTRINSICS = {
    "exp2": "ex2.approx.ftz",
    "log2": "lg2.approx.f",
    "reciprocal": "rcp.approx.ftz.f",
    "rsqrt": "rsqrt.approx.f",
}


@dataclass(frozen=True)
class CudaExpandMath(ApproximateMath):
    """As xir-expand-math, but f32 functions use PTX's approximations as far as the kernel's xir.math allows."""

    name = "cuda-expand-math"

    def approximate(self, function: str, x: ir.Value) -> ir.Value:
        return llvm_ops.intrinsic(f"llvm.nvvm.{_INTRINSICS[function]}", [x], [x.type])[0]

    def instructions_for(self, type: ir.Type) -> Instructions:
        return Instructions(has_extrema=isinstance(build.element_of(type), ir.F32Type))
