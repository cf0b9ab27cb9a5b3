"""Moves shared tiles into reductions."""

from dataclasses import dataclass

from tilemlir.passes.tile.fusion_pass import FusionPass


@dataclass(frozen=True)
class FuseExpressionReduction(FusionPass):
    """Compute a tile inside the reduction that first uses it.

    Later users read a snapshot that it writes as it goes.

        %e = math.exp %v                %e = math.exp %v {tile.fuse = "join"}
        %s = tile.reduce(%e)    ->      %s = tile.reduce(%e)
        tile.store(%y, %e)              tile.store(%y, %e)
    """

    name = "tile-fuse-expression-reduction"
    fusion = "expression_reduction"
