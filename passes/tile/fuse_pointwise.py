"""Streams loads, elementwise ops and stores through one loop."""

from dataclasses import dataclass

from tilemlir.passes.tile.fusion_pass import FusionPass


@dataclass(frozen=True)
class FusePointwise(FusionPass):
    """Run the loads, elementwise ops and stores over one domain in one loop, with shared subexpressions once.

    A load is never moved past a store that may reach it, so arguments that overlap keep their snapshots. A
    row that a loop carries is updated in the loop of the next store.

        %v = tile.load(%x)              %v = tile.load(%x) {tile.fuse = "inline"}
        tile.store(%y, %v)      ->      tile.store(%y, %v) {tile.fuse = "join"}
        tile.store(%z, %v)              tile.store(%z, %v)
    """

    name = "tile-fuse-pointwise"
    fusion = "pointwise"
