"""Generates the native code that every launch goes through, so that users need no C compiler."""

from llvmlite import binding

from tilemlir.runtime.cpu.support import launcher, pool, run
from tilemlir.runtime.cpu.support.builder import Library


def compile_support(triple: str) -> bytes:
    """The object file for a platform. It serves every version of Python."""
    library = Library(triple)
    library.export("tilemlir_call", launcher.call)
    library.export("tilemlir_run", run.run)
    library.export("tilemlir_run_all", run.run_all)
    library.export("tilemlir_run_in_python", run.run_in_python)
    library.export("tilemlir_forget_workers", pool.forget_workers)
    return object_file(library)


def object_file(library: Library) -> bytes:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    triple = library.module.triple
    # Every first launch with an empty cache waits for this, and the code is straight loads and stores: optimising
    # it would cost a quarter of a second, to save tens of nanoseconds a call.
    machine = binding.Target.from_triple(triple).create_target_machine(opt=0, reloc="pic", codemodel="small")
    with binding.parse_assembly(str(library.module)) as module:
        module.verify()
        return bytes(machine.emit_object(module))
