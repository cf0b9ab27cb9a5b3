"""The pass lists that every target shares."""

from tilemlir.passes.base import Pass
from tilemlir.passes.block_mma import BlockMma
from tilemlir.passes.cap_snapshots import CapSnapshots
from tilemlir.passes.form_fma import FormFma
from tilemlir.passes.fuse_expression_reduction import FuseExpressionReduction
from tilemlir.passes.fuse_load_reduction import FuseLoadReduction
from tilemlir.passes.fuse_map import FuseMap
from tilemlir.passes.fuse_pointwise import FusePointwise
from tilemlir.passes.map_lanes import MapLanes
from tilemlir.passes.order_root import OrderRoot
from tilemlir.passes.prove_bounds import ProveBounds
from tilemlir.passes.set_sizes import SetSizes
from tilemlir.passes.simplify import Simplify
from tilemlir.passes.split_pipeline import SplitPipeline

PREPARE: tuple[Pass, ...] = (Simplify(), ProveBounds(), FormFma())
"""What comes before the planner."""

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
)
"""What carries the plan out, up to the lowering."""
