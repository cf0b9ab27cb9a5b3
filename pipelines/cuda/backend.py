"""The passes that take XIR to the llvm and nvvm dialects."""

from tilemlir.hardware.cuda import Gpu
from tilemlir.passes.base import Pass
from tilemlir.passes.gpu.xir.gather_atomics import GatherAtomics
from tilemlir.passes.gpu.xir.narrow_divisions import NarrowDivisions
from tilemlir.passes.gpu.xir.reciprocal_divisions import ReciprocalDivisions
from tilemlir.passes.gpu.xir.split_kernel import SplitKernel
from tilemlir.pipelines.cuda.expand_divisions import CudaExpandDivisions
from tilemlir.pipelines.cuda.expand_math import CudaExpandMath
from tilemlir.pipelines.cuda.lower_hopper import HOPPER
from tilemlir.pipelines.cuda.mark_kernels import MarkKernels
from tilemlir.pipelines.cuda.overlap_launches import OverlapLaunches
from tilemlir.pipelines.cuda.pair_arithmetic import CudaPairArithmetic
from tilemlir.pipelines.cuda.rounded_exponentials import CudaRoundedExponentials
from tilemlir.pipelines.cuda.widen_mmas import WidenMmas
from tilemlir.pipelines.cuda.xir_to_nvvm import XirToNvvm


def passes(gpu: Gpu) -> list[Pass | str]:
    """The passes for a GPU. They may pick its instructions, so their result must be emitted for the same one."""
    return [
        GatherAtomics(shared_bytes=gpu.shared_bytes),
        ReciprocalDivisions(),
        SplitKernel(resident_lanes=gpu.resident_lanes, resident_blocks=gpu.resident_blocks),
        NarrowDivisions(),
        WidenMmas(),
        CudaPairArithmetic(),
        CudaRoundedExponentials(),
        CudaExpandDivisions(),
        XirToNvvm(capability=gpu.capability, shared_bytes=gpu.shared_bytes),
        *[OverlapLaunches()] * (gpu.capability >= HOPPER),
        CudaExpandMath(),
        # llvmlite offers LLVM's own hoisting only inside its slow default pipelines.
        "loop-invariant-code-motion",
        "cse",
        "convert-scf-to-cf",
        "convert-to-llvm",
        "reconcile-unrealized-casts",
        MarkKernels(),
    ]
