"""Evaluates views and cheap tiles where they are read."""

from dataclasses import dataclass

from tilemlir.passes.tile.fusion_pass import FusionPass


@dataclass(frozen=True)
class FuseMap(FusionPass):
    """Evaluate a reindex, reshape, gather or pure map at its consumers, where that is cheaper than a snapshot.

    It delays no load past a store that may reach it, and moves nothing into a loop. On a GPU, a tile that is too
    large for shared memory is worth more arithmetic, such as a second exponential.

        %t = tile.reindex(%v) {axes = [1, 0]}    ->    %t = tile.reindex(%v) {axes = [1, 0], tile.fuse = "inline"}
    """

    name = "tile-fuse-map"
    fusion = "map"
