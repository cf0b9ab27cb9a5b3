"""What the four fusion passes share."""

from dataclasses import dataclass
from typing import ClassVar

from mlir import ir

from tilemlir.dialects.tile import attributes
from tilemlir.passes.analysis.fusion import fuse
from tilemlir.passes.analysis.graph import Graph
from tilemlir.passes.analysis.hardware import Hardware
from tilemlir.passes.analysis.recorded_plan import recorded_plan
from tilemlir.passes.base import TilePass


@dataclass(frozen=True)
class FusionPass(TilePass):
    """Writes one fusion's marks, unless the kernel's plan leaves that fusion out."""

    fusion: ClassVar[str]

    def run_on_kernel(self, function: ir.Operation) -> None:
        allowed = recorded_plan(function).fusion
        if allowed is not None and self.fusion not in allowed:
            return
        graph = Graph(function)
        graph.require_sizes()
        fuse(graph, [self.fusion], Hardware.of(function))
        for node in graph.nodes:
            if node.fuse:
                node.operation.attributes[attributes.FUSE] = ir.StringAttr.get(node.fuse)
