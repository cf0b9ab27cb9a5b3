"""Turns a module of the llvm and nvvm dialects into optimised LLVM IR or PTX."""

import contextlib
import re
from collections.abc import Iterator

from llvmlite import binding
from mlir import ir
from mlir.dialects import llvm

from tilemlir.hardware.cuda import Gpu
from tilemlir.passes.base import error_at
from tilemlir.passes.replace import find
from tilemlir.pipelines.common.gpu_kernels import only_manifest
from tilemlir.pipelines.common.llvm_code import find_target, first_foreign, optimised, switched
from tilemlir.pipelines.cuda.expand_conversions import CONVERTS_FP8
from tilemlir.plan import Plan
from tilemlir.runtime.artifact import Artifact

# The PTX of CUDA 12.0, which is the first to know sm_90a.
_PTX_VERSION = "+ptx80"
# LLVM aborts on these for want of a math library. The CUDA passes expand all that a Tile kernel can hold.
_LIBRARY_CALLS = "acos asin atan atan2 cos cosh exp exp10 exp2 log log10 log2 pow powi sin sincos sinh tan tanh"
# Where only the low half of such a sum is used, ptxas 13.0 adds 0 in place of a constant.
_PAIRED_ADDITION = re.compile(r"add\.s16x2\s+(\S+), (\S+), (\S+);")
_ADDITIONS_APART = (
    r"{ .reg .b16 a, b, c, d; mov.b32 {a, b}, \2; mov.b32 {c, d}, \3;"
    r" add.s16 a, a, c; add.s16 b, b, d; mov.b32 \1, {a, b}; }"
)


def llvm_text(module: ir.Module, gpu: Gpu) -> str:
    with _optimised(module, gpu) as (code, _):
        return str(code)


def assembly(module: ir.Module, gpu: Gpu) -> str:
    with _optimised(module, gpu) as (code, machine):
        return _PAIRED_ADDITION.sub(_ADDITIONS_APART, machine.emit_assembly(code))


def artifact(module: ir.Module, gpu: Gpu, plan: Plan) -> Artifact:
    """The PTX and the manifest of a module that had one kernel."""
    manifest = only_manifest(module)
    return Artifact(assembly(module, gpu).encode(), "", 0, 0, plan, manifest.to_json())


def architecture(gpu: Gpu) -> str:
    """What the PTX is written for. Drivers compile that of sm_80 or sm_90 for any later GPU, and sm_90a's for none."""
    return "sm_80" if gpu.capability < 90 else "sm_90a" if gpu.capability == 90 else "sm_90"


@contextlib.contextmanager
def _optimised(module: ir.Module, gpu: Gpu) -> Iterator[tuple[binding.ModuleRef, binding.TargetMachine]]:
    text = _translate(module)
    # Only code that converts fp8 needs sm_89 as such, and with it the driver of CUDA 12.1.
    is_for_ada = gpu.capability == CONVERTS_FP8 and re.search(r"@llvm\.nvvm\.[\w.]*e\dm\dx2", text)
    chosen = ("sm_89", "+ptx81") if is_for_ada else (architecture(gpu), _PTX_VERSION)
    # Pointers to shared memory have 32 bits. LLVM's strength reduction is off: it gives each access of an unrolled loop
    # an address of its own where all could share one, which can nearly double a kernel's registers.
    with (
        switched(nvptx_short_ptr=True, disable_lsr=True),
        find_target("nvptx64-nvidia-cuda").create_target_machine(*chosen, opt=2) as machine,
        optimised(text, machine) as code,
    ):
        yield code, machine


def _translate(module: ir.Module) -> str:
    foreign = first_foreign(module.operation, "llvm.", "nvvm.")
    calls = find(module.operation, *(f"llvm.intr.{name}" for name in _LIBRARY_CALLS.split()))
    intrinsics = find(module.operation, "llvm.call_intrinsic")
    others = [each for each in intrinsics if each.attributes["intrin"].value.startswith(("llvm.x86.", "llvm.aarch64."))]
    for operation in filter(None, [foreign, *calls, *others]):
        raise error_at(operation, f"the CUDA back end cannot translate '{operation.name}' to PTX")
    with module.context:
        return str(llvm.translate_module_to_llvmir(module.operation))
