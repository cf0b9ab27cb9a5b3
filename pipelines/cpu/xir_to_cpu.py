"""Takes a kernel out of XIR, to the functions that the CPU runtime calls."""

from dataclasses import dataclass

from mlir import ir

from tilemlir.dialects import build, xir
from tilemlir.passes.base import KernelPass, error_at
from tilemlir.passes.replace import replace_all
from tilemlir.passes.xir.expand_conversions import ExpandConversions
from tilemlir.passes.xir.expand_dot_integers import ExpandDotIntegers
from tilemlir.passes.xir.expand_dot_pairs import ExpandDotPairs
from tilemlir.passes.xir.expand_early_exits import ExpandEarlyExits
from tilemlir.passes.xir.expand_look_ups import ExpandLookUps
from tilemlir.passes.xir.expand_transpose import ExpandTranspose
from tilemlir.passes.xir.functions import check_no_calls, check_xir_kernel
from tilemlir.pipelines.common import llvm_ops
from tilemlir.pipelines.cpu import avx512, convention
from tilemlir.pipelines.cpu.lower_accesses import lower_accesses
from tilemlir.pipelines.cpu.lower_atomics import lower_atomics
from tilemlir.pipelines.cpu.outline_launches import outline_launches
from tilemlir.pipelines.cpu.place_snapshots import PlaceSnapshots
from tilemlir.pipelines.cpu.wrap_entry import wrap_entry


@dataclass(frozen=True)
class XirToCpu(KernelPass):
    """Turn each XIR kernel into an entry point and one task for each launch, in upstream dialects only.

    It places the snapshots as cpu-place-snapshots does, and expands what is left of xir.transpose, xir.look_up, dots,
    widen and narrow. `store_fence` is for x86, where streaming stores need a fence before another thread reads them.
    With `dot_pairs`, which needs the extension avx512bf16, that op becomes one instruction if it has 16 lanes.
    """

    name = "xir-to-cpu"
    store_fence: bool = False
    dot_pairs: bool = False

    def run(self, module: ir.Operation) -> None:
        check_no_calls(module)
        super().run(module)

    def run_on_kernel(self, function: ir.Operation) -> None:
        check_xir_kernel(function, for_gpu=False)
        if any(each.name == "func.constant" for each in build.walk(function)):
            raise error_at(function, "expected an XIR kernel, found the entry point that xir-to-cpu makes of one")
        ExpandEarlyExits().run_on_kernel(function)
        PlaceSnapshots().run_on_kernel(function)
        entry = wrap_entry(function)
        for each in [*outline_launches(entry), entry]:
            _lower_snapshots(each)
            lower_atomics(each)
            lower_accesses(each, self.store_fence)
            if self.dot_pairs:
                replace_all(each, {xir.DotPairsOp.name: lambda operation: avx512.dot_pairs(*operation.operands)})
            ExpandDotPairs().run_on_kernel(each)
            ExpandDotIntegers().run_on_kernel(each)
            ExpandLookUps().run_on_kernel(each)
            ExpandTranspose().run_on_kernel(each)
            ExpandConversions().run_on_kernel(each)


def _lower_snapshots(function: ir.Operation) -> None:
    """LLVM keeps a snapshot of the frame in registers where every access to it is unmasked and at a constant offset."""

    def lower(snapshot: ir.Operation) -> list[ir.Value]:
        if convention.OFFSET in snapshot.attributes:
            return [llvm_ops.field(convention.workspace_of(function), snapshot.attributes[convention.OFFSET].value)]
        return [llvm_ops.stack_memory(function, xir.SnapshotOp(snapshot).size, convention.WORKSPACE_ALIGNMENT)]

    replace_all(function, {xir.SnapshotOp.name: lower})
