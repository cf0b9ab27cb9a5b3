"""What `Kernel.compile` gives: one variant of a kernel, to inspect or to call."""

import operator
from typing import TYPE_CHECKING, Any

from tilemlir.errors import ArgumentError
from tilemlir.plan import Plan
from tilemlir.program import Program, Variant
from tilemlir.runtime import facts, settings, targets
from tilemlir.runtime.call import Call
from tilemlir.runtime.caller import caller_location
from tilemlir.runtime.cpu.dispatcher import Dispatcher
from tilemlir.runtime.lock import COMPILER_LOCK
from tilemlir.runtime.target import Executable, Launch

_STAGES = ("tile", "xir", "llvm", "asm")


class CompiledKernel:
    """Code for one target and one kind of arguments. Calling it never compiles, and ignores `tm.target`."""

    def __init__(
        self, program: Program, example: Call, variant: Variant, executable: Executable, pinned: Plan, requested: Plan
    ) -> None:
        """`pinned` has the user's choices, and `requested` also those of a tuning record."""
        self._signature = example.signature
        self._example = example.describe()
        self._is_reproducible = settings.CURRENT.get().reproducible
        self._variant = variant
        self._executable = executable
        self._pinned = pinned
        self._requested = requested
        self._dispatcher = Dispatcher(program.parameters, self._prepare)

    if TYPE_CHECKING:

        def __call__(self, *args: Any, **kwargs: Any) -> None: ...

    else:
        __call__ = property(operator.attrgetter("_dispatcher.call"))

    def __repr__(self) -> str:
        return f"<kernel {self._variant.trace.name}({self._example}) compiled for {self._variant.machine.name}>"

    @property
    def plan(self) -> Plan:
        """The choices that the code follows."""
        return self._executable.artifact.plan

    def ir(self, stage: str) -> str:
        """The kernel's text at one stage of its compilation: "tile", "xir", "llvm" or "asm" (for CUDA, PTX)."""
        if stage not in _STAGES:
            stages = ", ".join(map(repr, _STAGES))
            raise ArgumentError(f"there is no stage {stage!r}; the stages are {stages}", caller_location())
        with COMPILER_LOCK:
            from tilemlir import compiler

            return compiler.stage_text(self._variant.request(self._requested), stage)

    def _prepare(self, call: Call) -> Launch:
        trace, target = self._variant.trace, self._variant.target
        targets.require_reachable(target, call)
        target.require_runnable(self._variant.machine, call.device)
        if call.signature != self._signature or not trace.accepts(call.sizes):
            differs = "dtypes, ranks or compile-time values" if call.signature != self._signature else "fixed sizes"
            cause = f"{trace.name} was compiled for ({self._example}), and ({call.describe()}) has other {differs}"
            raise ArgumentError(f"{cause}: compile for these arguments, or call the kernel itself", caller_location())
        if settings.CURRENT.get().reproducible and not self._is_reproducible:
            cause = f"{trace.name} was compiled outside tm.reproducible(), so it cannot be called inside"
            raise ArgumentError(cause, caller_location())
        trace.check(call.sizes)
        facts.check_outputs(trace, call)
        facts.check_facts(trace, call, self._variant.facts, target.alignment)
        facts.check_root_tiles(trace, call, self._pinned, self.plan)
        return target.launch(self._executable, trace, call, trace.scratch_shapes(call.sizes))
