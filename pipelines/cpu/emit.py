"""Turns a module of the llvm dialect into optimised LLVM IR, assembly or an object file."""

import contextlib
from collections.abc import Iterator

from llvmlite import binding
from mlir import ir
from mlir.dialects import llvm

from tilemlir.errors import CompileError, TargetError
from tilemlir.hardware.cpu import Cpu
from tilemlir.passes.base import error_at
from tilemlir.passes.replace import find
from tilemlir.pipelines.common.llvm_code import find_target, first_foreign, llvm_functions, optimised, switched
from tilemlir.pipelines.cpu import convention
from tilemlir.plan import Plan
from tilemlir.runtime.artifact import Artifact


def llvm_text(module: ir.Module, cpu: Cpu) -> str:
    with _optimised(module, cpu) as (code, _):
        return str(code)


def assembly(module: ir.Module, cpu: Cpu) -> str:
    with _optimised(module, cpu) as (code, machine):
        return str(machine.emit_assembly(code))


def artifact(module: ir.Module, cpu: Cpu, plan: Plan) -> Artifact:
    """The position-independent object code of a module that has one kernel."""
    entries = [function for function in llvm_functions(module) if convention.ENTRY in function.attributes]
    if len(entries) != 1:
        raise CompileError(f"expected a module with one entry point, found {len(entries)}")
    attributes = entries[0].attributes
    launch_bytes, worker_bytes = attributes[convention.LAUNCH_BYTES].value, attributes[convention.WORKER_BYTES].value
    with _optimised(module, cpu) as (code, machine):
        return Artifact(machine.emit_object(code), attributes["sym_name"].value, launch_bytes, worker_bytes, plan)


@contextlib.contextmanager
def _optimised(module: ir.Module, cpu: Cpu) -> Iterator[tuple[binding.ModuleRef, binding.TargetMachine]]:
    text = _translate(module, cpu)
    # LLVM's machine scheduler spills the accumulators of register blocks that fit as they were written. The CPUs that
    # we support reorder instructions themselves.
    with switched(enable_misched=False), _target_machine(cpu) as machine, optimised(text, machine) as code:
        yield code, machine


def _translate(module: ir.Module, cpu: Cpu) -> str:
    _check_translatable(module.operation, cpu)
    with module.context:
        bits = str(8 * cpu.vector_bytes)
        # Left to itself, LLVM splits 512-bit vectors in two on most of Intel's CPUs.
        pairs = (("min-legal-vector-width", bits), ("prefer-vector-width", bits), ("tune-cpu", cpu.name))
        tuning = ir.ArrayAttr.get([ir.ArrayAttr.get(list(map(ir.StringAttr.get, pair))) for pair in pairs])
        for function in llvm_functions(module):
            function.attributes["passthrough"] = tuning
            function.attributes["no_unwind"] = ir.UnitAttr.get()
        return str(llvm.translate_module_to_llvmir(module.operation))


def _check_translatable(module: ir.Operation, cpu: Cpu) -> None:
    """MLIR's translation crashes on an op of another dialect, and LLVM aborts on another CPU's instruction."""
    if (operation := first_foreign(module, "llvm.")) is not None:
        raise error_at(operation, f"the CPU back end cannot translate '{operation.name}' to LLVM IR")
    for call in find(module, "llvm.call_intrinsic"):
        name = call.attributes["intrin"].value
        is_x86 = name.startswith("llvm.x86.")
        lacks = is_x86 and (cpu.architecture != "x86_64" or ("avx512" in name and not cpu.has_masks))
        lacks |= name.startswith("llvm.aarch64.") and (cpu.architecture != "aarch64" or name.endswith("dot"))
        if name not in cpu.integer_dots.values() and (lacks or ".vpdp" in name):
            raise error_at(call, f"the kernel was lowered for another CPU: {cpu.name} has no {name}", TargetError)


def _target_machine(cpu: Cpu) -> binding.TargetMachine:
    """Given the CPU's name, LLVM would add every feature that it implies. Only the listed ones are ever checked."""
    plain = "x86-64" if cpu.architecture == "x86_64" else "generic"
    return find_target(cpu.triple).create_target_machine(plain, cpu.features, opt=2, reloc="pic", codemodel="small")
