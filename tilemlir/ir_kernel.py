"""A kernel that was given as Tile IR or XIR, and not as Python."""

import inspect
import json
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from mlir import ir

from tilemlir import compiler, dtypes
from tilemlir.dialects import build, create_context, xir
from tilemlir.dialects.tile import attributes
from tilemlir.errors import ArgumentError, CompileError, SourceLocation
from tilemlir.language.conditions import Conditions
from tilemlir.language.state.guards import State
from tilemlir.language.trace import Interface, Parameter
from tilemlir.passes.analysis.recorded_plan import recorded_plan
from tilemlir.passes.base import is_tile_kernel
from tilemlir.passes.plan import ChoosePlan
from tilemlir.passes.tile_to_xir import TileToXir
from tilemlir.pipelines import Pipeline, parse_module
from tilemlir.pipelines._planning import run_planner
from tilemlir.pipelines._targets import back_end
from tilemlir.plan import Plan
from tilemlir.runtime import calibration, checks, targets
from tilemlir.runtime.array import HOST, Array, refusal
from tilemlir.runtime.call import Call, Parameters
from tilemlir.runtime.caller import caller_location
from tilemlir.runtime.cpu.dispatcher import Dispatcher, Prepared
from tilemlir.runtime.gpu.manifest import OPERATIONS
from tilemlir.runtime.lock import compiling
from tilemlir.runtime.variant import ArgumentProperties

Described = dict[str, Any]
_WORDS = {"i64": "int", "f64": "float", "!llvm.ptr": "array"}


def compile(module: ir.Module | str | bytes, target: str = "cpu") -> "IrKernel":
    """Compiles a module with one kernel of Tile IR or XIR, or its text. Call the result with arrays and numbers."""
    if not isinstance(module, ir.Module | str | bytes):
        raise CompileError(f"expected an mlir.ir.Module or its text, found {type(module).__name__}", caller_location())
    with compiling(), create_context(), ir.Location.unknown():
        is_parsed = isinstance(module, ir.Module)
        return IrKernel(parse_module(module.operation.get_asm(enable_debug_info=True) if is_parsed else module), target)  # type: ignore[union-attr]


class IrKernel:
    """What `pipelines.compile` gives. It checks each call against the kernel's types, attributes and assumptions."""

    def __init__(self, module: ir.Module, target: str) -> None:
        self._target, self._machine = targets.named(target, HOST)
        found = back_end(self._machine, calibration.fitted_weights(self._machine.name))
        Pipeline().run(module)
        if len(functions := build.functions(module.operation)) != 1:
            raise CompileError(f"expected a module with one kernel, found {len(functions)}", caller_location())
        plan = Plan()
        if any(attributes.LOCAL_LANES in each.attributes for each in build.walk(functions[0])):
            plan = recorded_plan(functions[0])
            Pipeline([TileToXir()]).run(module, verify=False)
        elif is_tile_kernel(functions[0]):
            plan = run_planner(module, ChoosePlan(target=found.info), found.checks, [TileToXir()]).plan
        (function,) = build.functions(module.operation)
        marks = function.attributes
        self._name = marks["sym_name"].value
        self._location = build.source_location(function.location) or SourceLocation(self._name, 0)
        self._signature = json.loads(marks[xir.SIGNATURE].value) if xir.SIGNATURE in marks else None
        self._words = [_WORDS.get(str(each)) for each in marks["function_type"].value.inputs]
        self._artifact = compiler.emit(module, self._machine, found, plan)
        self.plan = plan
        passing = inspect.Signature([inspect.Parameter("arguments", inspect.Parameter.VAR_POSITIONAL)])
        self._dispatcher = Dispatcher(self, Parameters(self._name, passing), self._prepare)

    if TYPE_CHECKING:

        def __call__(self, *args: Any) -> None: ...

    else:
        __call__ = property(operator.attrgetter("_dispatcher.call"))

    def __repr__(self) -> str:
        return f"<kernel {self._name} compiled from IR for {self._machine.name}>"

    def _prepare(self, call: Call) -> Prepared:
        targets.require_reachable(self._target, call)
        self._target.require_runnable(self._machine, call.device)
        described = self._signature["arguments"] if self._signature else list(map(_taken_on_trust, call.values))
        if (
            len(described) != len(call.values)
            or call.leaves != list(range(len(described)))
            or _words(call) != self._words
        ):
            wanted = ", ".join(map(_text, described) if self._signature else map(str, self._words))
            raise ArgumentError(f"{self._name} takes ({wanted}), not {call.describe()}", caller_location())
        call.names = [each.get("name", name) for each, name in zip(described, call.names, strict=True)]
        interface = Interface(self._name, tuple(map(self._parameter, described, call.values, call.names)), _NONE, ())
        properties = list(map(_properties, described))
        checks.check_arrays(interface, call)
        checks.check_properties(
            interface, call, properties, self._target.alignment, "change the IR's types or attributes"
        )
        for condition, place in self._signature["assumed"] if self._signature else ():
            if not _evaluate(condition, call.sizes):
                cause = f"{self._name} assumes something that {call.describe()} breaks"
                raise ArgumentError(cause, SourceLocation(*place) if place else caller_location())
        return self._target.launch(self._target.executable(self._artifact, properties), interface, call, []), State()

    def _parameter(self, described: Described, value: Any, name: str) -> Parameter:
        if not isinstance(value, Array):
            return (
                Parameter(name, "int", dtypes.i64) if isinstance(value, int) else Parameter(name, "float", dtypes.f64)
            )
        shape = tuple(described["shape"])
        fits = len(shape) == len(value.shape) and all(a in (None, b) for a, b in zip(shape, value.shape, strict=True))
        if not fits or described["element"] != dtypes.in_ir(value.dtype):
            raise refusal(name, f"must be {_text(described)}, and is {value.dtype.name}{list(value.shape)}")
        written = self._location if described["written"] else None
        return Parameter(name, "array", value.dtype, shape, written, described["read"], described["atomic"])


_NONE = Conditions((), (), (), (), ())


def _words(call: Call) -> list[str]:
    listed = (
        ["array", *["int"] * 2 * len(v.shape)] if isinstance(v, Array) else [type(v).__name__] for v in call.values
    )
    return [word for words in listed for word in words]


def _text(described: Described) -> str:
    extents = ", ".join("?" if each is None else str(each) for each in described.get("shape", ()))
    return f"{described['element']}[{extents}]" if "shape" in described else str(described["element"])


def _taken_on_trust(value: Any) -> Described:
    """XIR that was written by hand does not say what its arrays hold, or which it writes."""
    if not isinstance(value, Array):
        return {}
    uses = {"read": True, "written": value.writable, "atomic": False}
    return {
        "element": dtypes.in_ir(value.dtype),
        "shape": [None] * len(value.shape),
        "unit_strides": [False] * len(value.shape),
        **uses,
    }


def _properties(described: Described) -> ArgumentProperties:
    units = tuple(described.get("unit_strides", ()))
    return ArgumentProperties(units, described.get("align", 1), described.get("alias_group", 0))


def _evaluate(expression: Any, sizes: Sequence[Any]) -> int:
    """As an unsigned number."""
    match expression:
        case ["argument", index, axis]:
            return int(sizes[index] if axis is None else sizes[index][axis]) % 2**64
        case [name, result_bits, bits, *operands]:
            return int(
                OPERATIONS[name](bits, *(_evaluate(each, sizes) % 2**bits for each in operands)) % 2**result_bits
            )
    return int(expression) % 2**64
