"""The XIR dialect: the chosen execution of a kernel, written out.

A kernel is a `func.func` with no results, whose arguments are `!llvm.ptr`, `i64` and `f64`. An array has become its
address, its extents and its strides in elements. The function's own block runs once, and starts the root nests.

Code is written for one worker: a CPU thread, or a GPU thread. Its values are scalars and one-dimensional vectors, on
which `arith`, `math`, `scf` and `vector`'s broadcast, extract, insert and shuffle work. On a CPU a vector is a whole
packet; on a GPU it is the run of neighbouring elements that one lane of a packet holds. A 16-bit float is its `i16`
bits, and `i1` is never in memory.

An address is a base and a signed `i64` offset, counted in elements of the type accessed. Offsets wrap, and need not
point anywhere where a mask is false. A mask is an `i1` for a scalar access and a vector of `i1` for a vector's.

A kernel for a GPU has `xir.block_lanes`, and every lane of a block runs its code: one block that outside the launches,
where all lanes agree on each scalar that a launch or the code after it reads. A launch orders all memory accesses.
There are no gathers or scatters, and atomics take scalars. A vector access has at most 16 bytes, is aligned to its
size, and has a scalar mask or none. A snapshot belongs to one block, and one outside the launches may be read in them.
"""

from tilemlir.dialects.xir.gpu_ops import (
    BLOCK_LANES,
    MANIFESTS,
    MATH,
    PAIRED,
    RESIDENT_BLOCKS,
    SIGNATURE,
    AwaitCopiesOp,
    BarrierOp,
    CommitCopiesOp,
    CopyOp,
    GridOp,
    KeepBranchOp,
    LaneOp,
    LoadMatricesOp,
    MmaOp,
    ShuffleOp,
    SquareMmaOp,
)
from tilemlir.dialects.xir.hopper_ops import (
    AwaitWgmmaOp,
    ClusterBarrierOp,
    MbarrierArriveOp,
    MbarrierInitOp,
    MbarrierWaitOp,
    ProxyFenceOp,
    SetRegistersOp,
    SettleOp,
    TmaLoadOp,
    WgmmaOp,
)
from tilemlir.dialects.xir.ops import (
    UNTIL,
    XIR,
    AddressOp,
    AtomicOp,
    DotIntegersOp,
    DotPairsOp,
    GatherOp,
    LaunchOp,
    LoadOp,
    LookUpOp,
    NarrowOp,
    PrefetchOp,
    PrintOp,
    ScatterOp,
    SnapshotOp,
    StoreOp,
    TransposeOp,
    WidenOp,
    WorkersOp,
    until,
)

__all__ = [
    "BLOCK_LANES",
    "MANIFESTS",
    "MATH",
    "PAIRED",
    "RESIDENT_BLOCKS",
    "SIGNATURE",
    "UNTIL",
    "XIR",
    "AddressOp",
    "AtomicOp",
    "AwaitCopiesOp",
    "AwaitWgmmaOp",
    "BarrierOp",
    "ClusterBarrierOp",
    "CommitCopiesOp",
    "CopyOp",
    "DotIntegersOp",
    "DotPairsOp",
    "GatherOp",
    "GridOp",
    "KeepBranchOp",
    "LaneOp",
    "LaunchOp",
    "LoadMatricesOp",
    "LoadOp",
    "LookUpOp",
    "MbarrierArriveOp",
    "MbarrierInitOp",
    "MbarrierWaitOp",
    "MmaOp",
    "NarrowOp",
    "PrefetchOp",
    "PrintOp",
    "ProxyFenceOp",
    "ScatterOp",
    "SetRegistersOp",
    "SettleOp",
    "ShuffleOp",
    "SnapshotOp",
    "SquareMmaOp",
    "StoreOp",
    "TmaLoadOp",
    "TransposeOp",
    "WgmmaOp",
    "WidenOp",
    "WorkersOp",
    "until",
]
