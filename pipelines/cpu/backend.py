"""The passes that take XIR to the llvm dialect."""

from tilemlir.machine import Cpu, host_cpu
from tilemlir.passes.base import Pass
from tilemlir.passes.expand_math import ExpandMath
from tilemlir.pipelines.cpu.avx512_expand_math import Avx512ExpandMath
from tilemlir.pipelines.cpu.pin_loads import PinLoads
from tilemlir.pipelines.cpu.share_masked_accesses import ShareMaskedAccesses
from tilemlir.pipelines.cpu.x86_min_max import X86MinMax
from tilemlir.pipelines.cpu.xir_to_cpu import XirToCpu


def passes(cpu: Cpu | None) -> list[Pass | str]:
    """The passes for a CPU. With None they use no instruction that only some CPUs have, and the code is slower."""
    x86 = cpu is not None and cpu.architecture == "x86_64"
    host_x86 = host_cpu().architecture == "x86_64"
    avx512 = cpu is not None and x86 and cpu.has_masks
    return [
        XirToCpu(store_fence=host_x86 if cpu is None else x86),
        PinLoads(registers=32 if cpu is None else cpu.vector_registers),
        *(
            []
            if cpu is None
            else [
                ShareMaskedAccesses(
                    contiguous_bits=8 if avx512 else 32 if x86 else None, indexed_bits=32 if avx512 else None
                )
            ]
        ),
        Avx512ExpandMath() if avx512 else ExpandMath(),
        *([X86MinMax(avx512=avx512)] if x86 else []),
        "convert-scf-to-cf",
        "convert-to-llvm{allow-pattern-rollback=false}",
        "reconcile-unrealized-casts",
    ]


PASSES = passes(None)
