"""Lets a kernel's blocks start while the kernel before it on the stream winds down."""

from dataclasses import dataclass

from mlir import ir

from tilemlir.dialects import build
from tilemlir.passes.base import Pass
from tilemlir.pipelines.common import values
from tilemlir.pipelines.cuda import ptx


@dataclass(frozen=True)
class OverlapLaunches(Pass):
    """Begin each kernel with a wait for the one before, as a programmatic dependent launch needs. It takes sm_90.

    LLVM and ptxas may move a load of read-only memory above the wait, so the body stands under a branch that they
    cannot see is always taken. Tensor maps are parameters, so they are prefetched before the wait. Prefetching the
    first tiles there too, and calling the next kernel early, were measured to gain nothing.
    """

    name = "cuda-overlap-launches"

    def run(self, module: ir.Operation) -> None:
        for function in (each for each in build.functions(module) if "nvvm.reqntid" in each.attributes):
            *body, end = (each.operation for each in function.regions[0].blocks[0].operations)
            with ir.InsertionPoint(end), function.location:
                _prefetch_tensor_maps(function)
                _after_wait(body)


def _prefetch_tensor_maps(function: ir.Operation) -> None:
    marks = function.attributes["arg_attrs"] if "arg_attrs" in function.attributes else ()  # noqa: SIM401
    for argument, own in zip(function.regions[0].blocks[0].arguments, marks, strict=False):
        if "llvm.byval" in own:
            is_first = build.compare("eq", build.op("nvvm.read.ptx.sreg.tid.x", type=build.integer(32)), values.word(0))
            ptx.guarded("prefetch.tensormap [$0];", [argument], is_first)


def _after_wait(body: list[ir.Operation]) -> None:
    def move() -> list[ir.Value]:
        for operation in body:
            ir.InsertionPoint.current.block.append(operation)
        return []

    block, blocks = (build.op(f"nvvm.read.ptx.sreg.{name}.x", type=build.integer(32)) for name in ("ctaid", "nctaid"))
    ptx.assemble("griddepcontrol.wait;", [])
    build.branch(build.compare("ult", block, blocks), [], move)
