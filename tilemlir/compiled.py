"""One variant of a kernel: what `Kernel.compile` gives, and what `tm.load_kernel` makes of its export."""

import operator
import os
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

from tilemlir.errors import ArgumentError, TargetError
from tilemlir.export import signature
from tilemlir.export.contents import Contents
from tilemlir.language.state.guards import State
from tilemlir.plan import Plan
from tilemlir.program import Program, Variant
from tilemlir.runtime import checks, settings, targets
from tilemlir.runtime.call import Call, Parameters
from tilemlir.runtime.caller import caller_location
from tilemlir.runtime.cpu.dispatcher import Dispatcher, Prepared
from tilemlir.runtime.lock import compiling
from tilemlir.runtime.target import Executable

_STAGES = ("tile", "schedule", "xir", "llvm", "asm")


class _Callable(ABC):
    """Code for one target and one kind of arguments. Calling it never compiles, and ignores `tm.target`."""

    _ADVICE: str
    """What to do about arguments that the code does not take."""

    def __init__(self, parameters: Parameters, contents: Contents) -> None:
        self._contents = contents
        self._executable = contents.executable
        self._dispatcher = Dispatcher(self, parameters, self._prepare)

    if TYPE_CHECKING:

        def __call__(self, *args: Any, **kwargs: Any) -> None: ...

    else:
        __call__ = property(operator.attrgetter("_dispatcher.call"))

    def __repr__(self) -> str:
        contents = self._contents
        return f"<kernel {contents.interface.name}({contents.example}) compiled for {contents.machine.name}>"

    @property
    def plan(self) -> Plan:
        """The choices that the code follows."""
        return self._executable.artifact.plan

    @property
    def code(self) -> bytes:
        """What the target loads: an object file, PTX, SPIR-V or a Metal library."""
        return self._executable.artifact.code

    @abstractmethod
    def _check_types(self, call: Call) -> None:
        """Refuses other dtypes, ranks or compile-time values."""

    def _prepare(self, call: Call) -> Prepared:
        contents = self._contents
        interface, target = contents.interface, contents.target
        targets.require_reachable(target, call)
        target.require_runnable(contents.machine, call.device)
        self._check_types(call)
        interface.check(call.sizes)
        if (guard := interface.conditions.broken_guard(call.sizes)) is not None:
            raise self._differs(call, f"fixed sizes, for the code relies on {interface.conditions.guard_text(*guard)}")
        settings.require_mode(contents.is_reproducible, f"{interface.name} was compiled")
        checks.check_arrays(interface, call)
        checks.check_properties(interface, call, self._executable.properties, target.alignment, self._ADVICE)
        checks.check_root_tiles(interface, call, contents.pinned, self.plan)
        return target.launch(self._executable, interface, call, interface.scratch_shapes(call.sizes)), State()

    def _differs(self, call: Call, what: str) -> ArgumentError:
        name, example = self._contents.interface.name, self._contents.example
        cause = f"{name} was compiled for ({example}), and ({call.describe()}) has other {what}"
        return ArgumentError(f"{cause}: {self._ADVICE}", caller_location())


class CompiledKernel(_Callable):
    """What `Kernel.compile` gives. Calling it never compiles, and ignores `tm.target`."""

    _ADVICE = "compile for these arguments, or call the kernel itself"

    def __init__(
        self, program: Program, example: Call, variant: Variant, executable: Executable, pinned: Plan, requested: Plan
    ) -> None:
        """`pinned` has the user's choices, and `requested` also those of a tuning record."""
        described, is_reproducible = signature.describe(program.parameters, example), variant.trace.reproducible
        place = variant.target, variant.machine
        contents = Contents(variant.trace, described, example.describe(), *place, executable, pinned, is_reproducible)
        super().__init__(program.parameters, contents)
        self._signature = example.signature
        self._variant = variant
        self._requested = requested

    def ir(self, stage: str) -> str:
        """The kernel's text at one stage: "tile", "schedule", "xir", "llvm" or "asm" (for CUDA, PTX)."""
        if stage not in _STAGES:
            stages = ", ".join(map(repr, _STAGES))
            raise ArgumentError(f"there is no stage {stage!r}; the stages are {stages}", caller_location())
        with compiling():
            from tilemlir import compiler

            return compiler.stage_text(self._variant.request(self._requested), stage)

    def export(self, path: str | os.PathLike[str]) -> None:
        """Writes a file for `tm.load_kernel`. If the path ends in ".o", it writes an object file and a C header."""
        from tilemlir.export import description, envelope, objects

        name = _file_name(path)
        if name.endswith(".o"):
            objects.write(name, self._contents, self._variant, self._requested)
        else:
            envelope.write(name, description.to_bytes(self._contents))

    def _check_types(self, call: Call) -> None:
        if call.signature != self._signature:
            raise self._differs(call, "dtypes, ranks or compile-time values")


class LoadedKernel(_Callable):
    """What `load_kernel` gives. It is called like the compiled one, and needs neither its source nor MLIR."""

    _ADVICE = "export the kernel for these arguments"

    def __init__(self, contents: Contents) -> None:
        super().__init__(signature.restore(contents.interface.name, contents.parameters), contents)

    def _check_types(self, call: Call) -> None:
        signature.check(self._contents.parameters, call)


def load_kernel(path: str | os.PathLike[str]) -> LoadedKernel:
    """Opens a file that `export` wrote. It holds machine code, so it must come from someone whom you trust."""
    from tilemlir.export import description

    name = _file_name(path)
    contents = description.read(name)
    try:
        contents.require_runnable()
    except TargetError as error:
        raise TargetError(f"the kernel in {name!r} cannot be used here: {error.cause}", caller_location()) from None
    return LoadedKernel(contents)


def _file_name(path: object) -> str:
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"a path is a str or a pathlib.Path, not a {type(path).__name__}", caller_location())
    return os.fsdecode(path)
