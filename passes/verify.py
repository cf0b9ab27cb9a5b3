"""Checks the rules of Tile and XIR."""

from dataclasses import dataclass

from mlir import ir

from tilemlir.dialects.tile.verify_kernel import verify_version
from tilemlir.passes.base import Pass


@dataclass(frozen=True)
class Verify(Pass):
    """Checks the rules of Tile and XIR that their op signatures cannot state."""

    name = "tile-verify"

    def run(self, module: ir.Operation) -> None:
        verify_version(module)
