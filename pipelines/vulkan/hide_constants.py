"""Keeps a driver from simplifying arithmetic on floats that it knows."""

from dataclasses import dataclass

from mlir import ir

from tilemlir.dialects import build, xir
from tilemlir.passes.base import KernelPass
from tilemlir.passes.replace import find
from tilemlir.pipelines import values
from tilemlir.pipelines.vulkan import interface, spirv

_SOURCES = ("arith.constant", "arith.bitcast", "arith.sitofp", "arith.uitofp")


@dataclass(frozen=True)
class HideConstants(KernelPass):
    """Mix a zero that only the running shader knows into each float that is a constant or comes from an integer.

    llvmpipe takes `x + 0` for x and `x * 0` for 0, whatever the float controls say, and it finds constants that no pass
    here can. This takes the scalars of gpu-scalarise.
    """

    name = "vulkan-hide-constants"

    def run_on_kernel(self, function: ir.Operation) -> None:
        sources = [each for each in find(function, *_SOURCES) if isinstance(each.result.type, ir.F32Type | ir.F64Type)]
        if not sources or xir.BLOCK_LANES not in function.attributes:
            return
        with ir.InsertionPoint(function.regions[0].blocks[0].operations[0]):
            # A grid has one axis.
            zero = spirv.member(interface.built_in(function, "WorkgroupId", "vector<3xi32>"), 1, build.integer(32))
        for source in sources:
            with ir.InsertionPoint.after(source), source.location:
                type = source.result.type
                bits = spirv.recast(source.result, build.integer(type.width))
                hidden = spirv.recast(build.op("arith.xori", bits, values.resize(zero, type.width)), type)
            source.result.replace_all_uses_except(hidden, bits.owner.operation)
