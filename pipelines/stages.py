"""The pass lists that every target shares."""

from collections.abc import Sequence

from tilemlir.passes.base import Pass
from tilemlir.passes.plan import ChoosePlan
from tilemlir.passes.set_target import SetTarget
from tilemlir.passes.tile.block_mma import BlockMma
from tilemlir.passes.tile.cap_snapshots import CapSnapshots
from tilemlir.passes.tile.carry_sums import CarrySums
from tilemlir.passes.tile.cut_programs import CutPrograms
from tilemlir.passes.tile.form_fma import FormFma
from tilemlir.passes.tile.fuse_expression_reduction import FuseExpressionReduction
from tilemlir.passes.tile.fuse_load_reduction import FuseLoadReduction
from tilemlir.passes.tile.fuse_map import FuseMap
from tilemlir.passes.tile.fuse_pointwise import FusePointwise
from tilemlir.passes.tile.gather_atomics import GatherAtomics
from tilemlir.passes.tile.map_lanes import MapLanes
from tilemlir.passes.tile.merge_nests import MergeNests
from tilemlir.passes.tile.order_products import OrderProducts
from tilemlir.passes.tile.order_root import OrderRoot
from tilemlir.passes.tile.prove_bounds import ProveBounds
from tilemlir.passes.tile.set_sizes import SetSizes
from tilemlir.passes.tile.shape_products import ShapeProducts
from tilemlir.passes.tile.simplify import Simplify
from tilemlir.passes.tile.split_pipeline import SplitPipeline
from tilemlir.passes.tile.split_rows import SplitRows

PREPARE: tuple[Pass, ...] = (Simplify(), ProveBounds(), FormFma())
"""What comes first."""

RESHAPE: tuple[Pass, ...] = (
    OrderProducts(),
    CutPrograms(),
    OrderProducts(leftovers=True),
    MergeNests(),
    CarrySums(),
    ShapeProducts(),
    SplitRows(),
    Simplify(),
)
"""What suits the programs to the target, before the planner."""

REWRITE: tuple[Pass, ...] = (
    SetSizes(),
    OrderRoot(),
    SplitPipeline(),
    Simplify(),
    MapLanes(),
    CapSnapshots(),
    BlockMma(),
    FusePointwise(),
    FuseMap(),
    FuseLoadReduction(),
    FuseExpressionReduction(),
    GatherAtomics(),
)
"""What carries the plan out, up to the lowering."""


def planning(planner: ChoosePlan, checks: Sequence[Pass] = ()) -> list[Pass | str]:
    """From a front end's Tile IR to Tile IR that only needs lowering. `checks` refuse what a target lacks."""
    assert planner.target
    return [SetTarget(planner.target.hardware, planner.pinned), *PREPARE, *checks, *RESHAPE, planner, *REWRITE]
