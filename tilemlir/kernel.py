"""`@tm.kernel`, and what a kernel can do: run, take a plan, explain itself, compile ahead and be tuned."""

import contextlib
import functools
import importlib
import inspect
import itertools
import operator
import sys
import types
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, SupportsIndex

from tilemlir import pickling
from tilemlir.compiled import CompiledKernel
from tilemlir.errors import ArgumentError, CompileError, PlanError, TraceError
from tilemlir.language.trace import Trace
from tilemlir.plan import Plan, Stages
from tilemlir.program import KERNELS, Program, Variant, refuse_without_effect
from tilemlir.runtime import checks, records, settings, targets, tensors
from tilemlir.runtime.array import HOST, Array
from tilemlir.runtime.call import Call
from tilemlir.runtime.caller import caller_location
from tilemlir.runtime.cpu.dispatcher import Dispatcher, Prepared, refuse_inside_kernel
from tilemlir.runtime.interpreted import Interpreted
from tilemlir.runtime.lock import COMPILER_LOCK, compiling
from tilemlir.runtime.recording import deferring, refuse_in_graph
from tilemlir.runtime.table import Table
from tilemlir.runtime.target import Executable

if TYPE_CHECKING:
    from tilemlir.compiler import Report

_MAX_VARIANTS = 1024
_MAX_PLANS = 128
_NUMBERS = itertools.count()


def kernel(function: Callable[..., object]) -> "Kernel":
    """Makes a function a kernel, which is traced and compiled when it is first called with each kind of arguments."""
    return Kernel(function)


def _traced_call(self: "Kernel", /, *args: Any, **kwargs: Any) -> None:
    from tilemlir.torch import _launches

    _launches.traced(self, args, kwargs)


class _NativeCall(property):
    """`torch.compile` follows a `__call__` only if it is a function, so to it this passes for `_traced_call`."""

    __class__ = types.FunctionType  # type: ignore[assignment]
    _torchdynamo_inline = _traced_call

    def __getattr__(self, name: str) -> Any:
        return getattr(_traced_call, name)


class Kernel:
    """A function in the tile language. Calling it runs it on its arguments, which it writes its results to."""

    __name__: str
    __qualname__: str

    def __init__(self, function: Callable[..., object]) -> None:
        if not inspect.isfunction(function):
            cause = f"@tm.kernel takes a function that is written in Python, not a {type(function).__name__}"
            raise TraceError(cause, caller_location())
        self._initialise(Program(function), Plan(), self, Stages())

    def _initialise(self, program: Program, plan: Plan, original: "Kernel", stages: Stages) -> None:
        functools.update_wrapper(self, program.function, updated=())
        self._key = f"{self.__qualname__} {next(_NUMBERS)}"
        KERNELS[self._key] = self
        self._program = program
        self._plan = plan
        self._stages = stages
        self._original = original
        self._relatives: Table[Plan, Kernel] = Table(_MAX_PLANS)
        self._executables: Table[Hashable, tuple[Executable, Plan]] = Table(_MAX_VARIANTS)
        self._dispatcher = Dispatcher(self, program.parameters, self._prepare)

    if TYPE_CHECKING:

        def __call__(self, *args: Any, **kwargs: Any) -> None: ...

    else:
        # Python calls whatever the property gives, so a call reaches the native launcher with no frame between.
        __call__ = _NativeCall(operator.attrgetter("_dispatcher.call"))

    def __repr__(self) -> str:
        return f"<kernel {self.__qualname__}{'' if self._plan == Plan() else f' using {self._plan}'}>"

    def __getitem__(self, grid: object) -> NoReturn:
        cause = f"a kernel takes no grid: call {self.__name__}(...), and write the grid inside it with tm.parallel"
        raise ArgumentError(cause, caller_location())

    def using(
        self, plan: Plan | None = None, *, passes: Sequence[Any] = (), xir_passes: Sequence[Any] = ()
    ) -> "Kernel":
        """This kernel with the plan's choices pinned, beside those that are pinned already.

        `passes` also run on its Tile IR before it is planned, and `xir_passes` on its XIR. Each is a `Pass` or text.
        """
        if not isinstance(plan, Plan | None):
            raise PlanError(f"using takes a tm.Plan, not a {type(plan).__name__}", caller_location())
        original, plan = self._original, (plan or Plan())._over(self._plan)
        stages = Stages(*(own + _checked(more) for own, more in zip(self._stages, (passes, xir_passes), strict=True)))
        if (plan, stages) == (self._plan, self._stages):
            return self
        if any(stages):
            return self._relative(plan, stages)
        return original._relatives.get(plan) or original._relatives.add(plan, self._relative(plan, stages))

    def _relative(self, plan: Plan, stages: Stages) -> "Kernel":
        relative = Kernel.__new__(Kernel)
        relative._initialise(self._program, plan, self._original, stages)
        relative.__name__, relative.__qualname__ = self.__name__, self.__qualname__
        return relative

    def _writing_only(self, outputs: Sequence[str]) -> "Kernel":
        return _Confined(self, outputs)

    def compile(self, /, *args: Any, target: str | None = None, **kwargs: Any) -> CompiledKernel:
        """Compiles for arguments like these without running, also for a CPU or a GPU that this machine lacks."""
        call, variant = self._specialise(args, kwargs, target)
        executable, requested = self._executable(call, variant)
        return CompiledKernel(self._program, call, variant, executable, self._plan, requested)

    def explain(self, /, *args: Any, target: str | None = None, **kwargs: Any) -> "Report":
        """A printable report for these arguments: what bounds the kernel, the remarks, the plan and the runners-up."""
        call, variant = self._specialise(args, kwargs, target)
        with compiling():
            from tilemlir import compiler

            if (tuned := self._tuned_plan(call, variant)) is not None:
                with contextlib.suppress(PlanError):
                    variant.artifact(tuned)
                    return compiler.explain(variant.request(tuned))
            return compiler.explain(variant.request(self._plan))

    def tune(self, /, *args: Any, **kwargs: Any) -> Plan:
        """Times the best few plans on copies of the arguments, and uses the winner from now on, in every process."""
        from tilemlir import tuning

        refuse_in_graph("tune", "call it before the `with` block")
        call, variant = self._specialise(args, kwargs, None)
        checks.check_arrays(variant.trace, call)
        variant.target.require_runnable(variant.machine, call.device)
        records.check_usable()
        plan, seconds = tuning.fastest_plan(variant, call, self._plan)
        hardware = {variant.target.name: variant.machine.name}
        notes = {**hardware, "arguments": call.describe(), "seconds": float(f"{seconds:.3g}")}
        records.save(self.__qualname__, self._record_key(call, variant), plan, notes)
        with COMPILER_LOCK:
            self._executables.clear()
            self._dispatcher.forget()
        return plan

    def _specialise(self, args: tuple[Any, ...], kwargs: dict[str, Any], target: object) -> tuple[Call, Variant]:
        refuse_inside_kernel()
        current = settings.CURRENT.get()
        if not isinstance(target, str | None) and "target" in self._program.parameters.defaults:
            kwargs, target = {**kwargs, "target": target}, None  # The kernel's own parameter, as in a loss function.
        call = Call(self._program.parameters, (*args, *kwargs.values()), tuple(kwargs))
        place = targets.of_call(call) if target is None else targets.named(target, call.device)
        trace, _ = self._program.trace(call, current.reproducible, place[0].has_f64(place[1]))
        return call, Variant.of(trace, call, *place, self._stages)

    def _prepare(self, call: Call) -> Prepared | None:
        current = settings.CURRENT.get()
        if (plan := next((plan for each, plan in current.plans if each is self), None)) and self.using(
            plan
        ) is not self:
            return self.using(plan)._prepare(call)
        if current.target == settings.INTERPRET:
            self._interpret(call, current.reproducible)
            return None
        target, machine = targets.of_call(call)
        if call.device != HOST:
            target.require_runnable(machine, call.device)  # For host arrays, `tm.target` has checked.
        trace, state = self._program.trace(call, current.reproducible, target.has_f64(machine))
        self._check(trace, call)
        executable, _ = self._executable(call, Variant.of(trace, call, target, machine, self._stages))
        checks.check_root_tiles(trace, call, self._plan, executable.artifact.plan)
        return target.launch(executable, trace, call, trace.scratch_shapes(call.sizes)), state

    def _check(self, trace: Trace, call: Call) -> None:
        self._program.check(trace, call)
        checks.check_arrays(trace, call)

    def _interpret(self, call: Call, reproducible: bool | str) -> None:
        if call.device != HOST:
            targets.raise_misplaced(call, "the interpreter takes arrays on the CPU: pass copies")

        def check(trace: Trace) -> None:
            if {"print", "breakpoint"}.isdisjoint(self._program.function.__code__.co_names):
                refuse_without_effect(trace)
            trace.check(call.sizes)
            self._check(trace, call)
            for index in checks.written_tensors(trace, call):
                tensors.mark_written(call.arrays[index].owner)

        values = [value.numpy() if isinstance(value, Array) else value for value in call.values]

        def run() -> None:
            self._program.interpret(call, values, reproducible, check)

        if (defer := deferring()) is None:
            run()
            return
        trace, state = self._program.trace(call, reproducible)
        self._check(trace, call)
        defer(Interpreted(call, trace, state, run), reproducible)

    def _executable(self, call: Call, variant: Variant) -> tuple[Executable, Plan]:
        """The code, and the plan that it was requested with."""
        key = (variant.trace.digest, variant.properties, variant.machine)
        found = self._executables.get(key)
        if found is None:
            with COMPILER_LOCK:
                found = self._executables.get(key) or self._executables.add(key, self._build(call, variant))
        return found

    def _build(self, call: Call, variant: Variant) -> tuple[Executable, Plan]:
        if (tuned := self._tuned_plan(call, variant)) is not None:
            with contextlib.suppress(PlanError):  # The record is from another version of the compiler or of a helper.
                return variant.executable(tuned), tuned
        return variant.executable(self._plan), self._plan

    def _tuned_plan(self, call: Call, variant: Variant) -> Plan | None:
        plans = records.tuned_plans(self.__qualname__)
        plan = plans.get(self._record_key(call, variant)) if plans else None
        return None if plan is None else self._plan._over(plan)

    def _record_key(self, call: Call, variant: Variant) -> str:
        from tilemlir import tuning

        return tuning.record_key(self._program.function, call, variant, self._plan, settings.CURRENT.get().reproducible)

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        if self._program.recipe is not None:
            return _remake, (*self._program.recipe, self._plan, self._stages)
        function = self._program.function
        if pickling.find(sys.modules.get(self.__module__), self.__qualname__) is self._original:
            if int(protocol) < 4:  # These cannot refer to the stand-in but through the kernel itself.
                return _import, (self.__module__, self.__qualname__, self._plan, self._stages)
            function = self._original._stand_in
        pickling.attach_source(function)
        return _unpickle, (function, self.__qualname__, self._plan, self._stages)

    @functools.cached_property
    def _stand_in(self) -> Callable[..., object]:
        """A copy of the function, named after this attribute.

        Picklers look a function up by its name, and the original's name now means the kernel. With the copy, each
        follows its own rule: pickle sends a reference, and cloudpickle sends the code unless it can be imported.
        """
        return pickling.renamed(self._program.function, f"{self.__qualname__}._stand_in")


class _Confined(Kernel):
    """A kernel that may write only some of its arrays. PyTorch would not know of any other change."""

    def __init__(self, kernel: Kernel, outputs: Sequence[str]) -> None:
        self._initialise(kernel._program, kernel._plan, kernel._original, kernel._stages)
        self._outputs = outputs

    def _check(self, trace: Trace, call: Call) -> None:
        for index in checks.written_arrays(trace, call):
            if call.names[index] not in self._outputs:
                allowed = f"the kernel of an op may write only {', '.join(self._outputs)}"
                raise ArgumentError(
                    f"{allowed}, and this writes {call.names[index]!r}", trace.parameters[index].written
                )
        super()._check(trace, call)


def _checked(stages: Sequence[Any]) -> tuple[Any, ...]:
    if isinstance(stages, tuple | list) and not stages:
        return ()
    with compiling():
        from tilemlir.pipelines import Pipeline

        try:
            return Pipeline(stages).stages
        except CompileError as error:
            raise CompileError(error.cause, caller_location()) from None


def _import(module: str, name: str, plan: Plan, stages: Stages) -> Kernel:
    found: Kernel = operator.attrgetter(name)(importlib.import_module(module))
    return found.using(plan, passes=stages.tile, xir_passes=stages.xir)


def _remake(make: Callable[..., Kernel], arguments: tuple[Any, ...], plan: Plan, stages: Stages) -> Kernel:
    return make(*arguments).using(plan, passes=stages.tile, xir_passes=stages.xir)


def _unpickle(function: Callable[..., object], name: str, plan: Plan, stages: Stages) -> Kernel:
    found = pickling.find(sys.modules.get(function.__module__), name)
    if isinstance(found, Kernel) and found._stand_in is function:
        return found.using(plan, passes=stages.tile, xir_passes=stages.xir)
    function.__qualname__ = name
    pickling.restore_source(function)
    return Kernel(function).using(plan, passes=stages.tile, xir_passes=stages.xir)
