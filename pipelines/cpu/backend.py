"""The passes that take XIR to the llvm dialect."""

from tilemlir.hardware.cpu import Cpu
from tilemlir.passes.base import Pass
from tilemlir.passes.xir.expand_math import ExpandMath
from tilemlir.pipelines.cpu.avx512_expand_math import Avx512ExpandMath
from tilemlir.pipelines.cpu.avx512_hide_masks import Avx512HideMasks
from tilemlir.pipelines.cpu.avx512_mask_arithmetic import Avx512MaskArithmetic
from tilemlir.pipelines.cpu.hide_divisions import HideDivisions
from tilemlir.pipelines.cpu.pin_loads import PinLoads
from tilemlir.pipelines.cpu.select_integer_dots import SelectIntegerDots
from tilemlir.pipelines.cpu.select_look_ups import SelectLookUps
from tilemlir.pipelines.cpu.share_masked_accesses import ShareMaskedAccesses
from tilemlir.pipelines.cpu.unmask_gathers import UnmaskGathers
from tilemlir.pipelines.cpu.x86_hide_masks import X86HideMasks
from tilemlir.pipelines.cpu.x86_hide_shuffles import X86HideShuffles
from tilemlir.pipelines.cpu.x86_min_max import X86MinMax
from tilemlir.pipelines.cpu.xir_to_cpu import XirToCpu


def passes(cpu: Cpu) -> list[Pass | str]:
    """The passes for a CPU. They may pick its instructions, so their result must be emitted for the same one."""
    x86 = cpu.architecture == "x86_64"
    specific: list[Pass]
    if not x86:
        specific = [ShareMaskedAccesses(), ExpandMath()]
    elif cpu.has_masks:
        sharing = ShareMaskedAccesses(contiguous_bits=8, indexed_bits=32)
        specific = [sharing, Avx512HideMasks(), Avx512MaskArithmetic(), Avx512ExpandMath(), X86MinMax(avx512=True)]
    else:
        specific = [ShareMaskedAccesses(contiguous_bits=32), X86HideMasks(), X86HideShuffles()]
        specific += [ExpandMath(), X86MinMax()]
    dots = cpu.integer_dots
    return [
        SelectIntegerDots(cpu.vector_bytes // 4, tuple(dots), tuple(dots.values())),
        SelectLookUps(cpu.vector_bytes // 4),
        XirToCpu(store_fence=x86, dot_pairs=cpu.has_masks and "avx512bf16" in cpu.extensions),
        PinLoads(registers=cpu.vector_registers),
        UnmaskGathers(indexed_bits=32 if cpu.has_masks else None),
        *specific,
        # llvmlite offers LLVM's own hoisting only inside its slow default pipelines.
        "loop-invariant-code-motion",
        HideDivisions(),
        "convert-scf-to-cf",
        "convert-to-llvm",
        "reconcile-unrealized-casts",
    ]
