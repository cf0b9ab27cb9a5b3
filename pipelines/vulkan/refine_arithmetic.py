"""Makes up for what Vulkan does not promise of its arithmetic."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from mlir import ir

from tilemlir.dialects import build
from tilemlir.hardware.vulkan import VulkanGpu
from tilemlir.passes.base import error_at
from tilemlir.passes.replace import replace_all
from tilemlir.passes.xir.functions import create_function
from tilemlir.passes.xir.lanes import Constants, Lanes, where
from tilemlir.pipelines.vulkan import exact_arithmetic
from tilemlir.pipelines.vulkan.base import VulkanPass, require_lowered

_OPS = ("arith.divf", "math.sqrt", "math.fma", "arith.maximumf", "arith.minimumf", "math.roundeven")


@dataclass(frozen=True)
class RefineArithmetic(VulkanPass):
    """Call a routine for each division, square root, fma, maximum and minimum that the device would get wrong.

    Vulkan's division and square root need not be correctly rounded, its fma need not be fused, and its maximum need not
    keep a NaN or order the zeros. Mesa's llvmpipe gets the ties of math.roundeven wrong in f64, so that has a routine
    too. It takes the scalars of gpu-scalarise. Drivers inline the routines.
    """

    name = "vulkan-refine-arithmetic"

    def run(self, module: ir.Operation) -> None:
        gpu, table = self.facts, ir.SymbolTable(module)

        def call(operation: ir.Operation) -> list[ir.Value] | None:
            type = operation.result.type
            if not isinstance(type, ir.F32Type | ir.F64Type):
                raise error_at(
                    operation, f"expected '{operation.name}' on f32 or f64, found {type}: run gpu-scalarise first"
                )
            if (routine := self.routine(operation.name, type.width, gpu)) is None:
                return None
            symbol, operands = f"{operation.name}.{type}", list(operation.operands)
            if symbol not in table:
                with ir.InsertionPoint.at_block_begin(module.regions[0].blocks[0]), ir.Location.unknown():
                    table.insert(function := _define(symbol, routine, [type] * len(operands)))
                replace_all(function, dict.fromkeys(_OPS, call))
            return [build.op("func.call", *operands, callee=ir.FlatSymbolRefAttr.get(symbol))]

        for function in build.functions(module):
            require_lowered(function)
            if function.attributes["sym_name"].value.rpartition(".")[0] not in _OPS:
                replace_all(function, {**dict.fromkeys(_OPS, call), "arith.remsi": _remainder})

    @staticmethod
    def routine(name: str, width: int, gpu: VulkanGpu) -> Callable[..., Lanes] | None:
        if name == "math.fma":
            if gpu.fuses & width:
                return None
            return exact_arithmetic.fma_in_f64 if width == 32 and gpu.floats & 64 else exact_arithmetic.fma_in_pieces
        if name == "math.roundeven":
            return _round_to_even if width == 64 else None
        if name in ("arith.maximumf", "arith.minimumf"):
            return partial(_extreme, name == "arith.maximumf", gpu.orders_zeros and width == 32)
        if gpu.divides_exactly:
            return None
        return exact_arithmetic.sqrt if name == "math.sqrt" else exact_arithmetic.divide


def _define(symbol: str, routine: Callable[..., Lanes], types: list[ir.Type]) -> ir.Operation:
    function = create_function(symbol, types, types[:1])
    function.attributes["sym_visibility"] = ir.StringAttr.get("private")
    entry, constants = function.regions[0].blocks[0], Constants(function)
    with ir.InsertionPoint(entry):
        build.effect("func.return", routine(*(Lanes(each, constants) for each in entry.arguments)).value)
    return function


def _remainder(operation: ir.Operation) -> list[ir.Value]:
    """Vulkan defines none of negative numbers, and MLIR's own conversion gets the sign wrong for the least integer."""
    x, y = operation.operands
    return [build.op("arith.subi", x, build.op("arith.muli", build.op("arith.divsi", x, y), y))]


def _round_to_even(x: Lanes) -> Lanes:
    size = abs(x)
    below = size.apply("math.floor")
    is_odd = (below * 0.5).apply("math.floor") < below * 0.5
    goes_up = (size - below > 0.5) | (size - below).compare("oeq", 0.5) & is_odd
    return (where(goes_up, below + 1, below).bits() | x.bits() ^ size.bits()).as_float()


def _extreme(is_maximum: bool, orders_zeros: bool, a: Lanes, b: Lanes) -> Lanes:
    if orders_zeros:
        chosen = a.apply("spirv.GL.FMax" if is_maximum else "spirv.GL.FMin", b)
    else:
        tied = (a.bits() & b.bits() if is_maximum else a.bits() | b.bits()).as_float()
        chosen = where(a.compare("oeq", b), tied, where(a > b if is_maximum else a < b, a, b))
    return where(a.compare("uno", b), float("nan"), chosen)
