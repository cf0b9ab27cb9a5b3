"""Says which functions the driver may launch."""

from dataclasses import dataclass

from mlir import ir

from tilemlir.passes.base import Pass


@dataclass(frozen=True)
class MarkKernels(Pass):
    """Mark each llvm.func that has a block size as a kernel. The nvvm dialect refuses that mark on a func.func."""

    name = "cuda-mark-kernels"

    def run(self, module: ir.Operation) -> None:
        for view in module.regions[0].blocks[0].operations:
            if view.operation.name == "llvm.func" and "nvvm.reqntid" in view.attributes:
                view.attributes["nvvm.kernel"] = ir.UnitAttr.get()
                if "arg_attrs" in view.attributes:
                    view.attributes["arg_attrs"] = ir.ArrayAttr.get(list(map(_in_place, view.attributes["arg_attrs"])))


def _in_place(marks: ir.Attribute) -> ir.Attribute:
    """A parameter that is passed by value is read where it lies, and not from a copy."""
    entries = {each.name: each.attr for each in marks}
    return ir.DictAttr.get(entries | {"nvvm.grid_constant": ir.UnitAttr.get()}) if "llvm.byval" in entries else marks
