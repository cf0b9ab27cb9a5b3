# RUN: %python %s | FileCheck %s --implicit-check-not=compensated --implicit-check-not="terms apart"
from kernels import SQUARE, arrays, matmul, show

import tilemlir as tm


@tm.kernel
def sums(x, out):
    for r in tm.parallel(x.shape[0]):
        out[r] = tm.sum(x[r, :])


# CHECK-LABEL: == a long sum
# CHECK: compensated every
show("a long sum", sums, *arrays(tm.f32, (4, 1 << 22), (4,)), target="cpu:haswell")

# CHECK-LABEL: == a short sum
# CHECK: sweep [256]: 8 lanes along axis 0
show("a short sum", sums, *arrays(tm.f32, (4096, 256), (4096,)), target="cpu:haswell", local_lanes=8)


@tm.kernel
def ordered(x, out):
    for r in tm.parallel(x.shape[0]):
        out[r] = tm.max(x[r, :], policy="ordered_tree") + tm.sum(x[r, :], policy="ordered_tree")


# CHECK-LABEL: == a maximum has the same bits in any order, and a sum has not
# CHECK: partitioned over
# CHECK: tree over
LABEL = "a maximum has the same bits in any order, and a sum has not"
show(LABEL, ordered, *arrays(tm.f32, (64, 256), (64,)), target="cpu:haswell", local_lanes=8)


@tm.kernel
def both_ways(x, out):
    for r in tm.parallel(x.shape[0]):
        out[r] = tm.sum(tm.exp(tm.sum(x[r, :, :], 0, policy="ordered_tree")), policy="ordered_tree")


# CHECK-LABEL: == ordered sums down long rows, and of many costly leaves
# CHECK: grow side by side
# CHECK: writes its leaves out a group at a time
LABEL = "ordered sums down long rows, and of many costly leaves"
show(LABEL, both_ways, *arrays(tm.f32, (64, 24, 4096), (64,)), target="cpu:haswell", local_lanes=8)

# CHECK-LABEL: == a large product
# CHECK: lanes along n
# CHECK: B is packed
# CHECK: prefetches the rows of b
# CHECK: prefetches each block's outputs
# CHECK: sums each trip's terms apart
show("a large product", matmul, *arrays(tm.f32, *SQUARE), target="cpu:haswell")

# CHECK-LABEL: == one row
# CHECK: B is read in place
# CHECK: terms apart
show("one row", matmul, *arrays(tm.f32, (1, 1024), (1024, 4096), (1, 4096)), target="cpu:haswell")

BYTES = *arrays(tm.i8, (512, 512), (512, 512)), tm.empty((512, 512), tm.i32)
# CHECK-LABEL: == bytes on AVX2
# CHECK: i16 dot products: blocks of 6 x 16, lanes along n
# CHECK-NOT: missed
show("bytes on AVX2", matmul, *BYTES, target="cpu:haswell")

# CHECK-LABEL: == bytes with VNNI
# CHECK: u8i8 dot products
show("bytes with VNNI", matmul, *BYTES, target="cpu:znver4")

# CHECK-LABEL: == bytes with no dot product
# CHECK: FMA: blocks
# CHECK: missed: the product widens each term to 32 bits
show("bytes with no dot product", matmul, *BYTES, target="cpu:cortex-a72")

# CHECK-LABEL: == a few rows by distant weights
# CHECK: B is packed
# CHECK: prefetches the next B
FEW = arrays(tm.f32, (16, 4096), (4096, 4096), (16, 4096))
show(
    "a few rows by distant weights",
    matmul,
    *FEW,
    target="cpu:haswell",
    tile_sizes=(16, 1024, 16),
    mma_output_block=(4, 24),
    fusion=("pointwise", "map"),
)


@tm.kernel
def taps(a, b, c, skipped):
    for m in tm.parallel(tm.tiles(c.shape[0], 64)):
        total = tm.zeros((m, 64), tm.f32)
        for tap in tm.serial(a.shape[0]):
            for k in tm.pipeline(tm.tiles(a.shape[2], 16)):
                if tap != skipped:
                    total = tm.mma(a[tap, m, k], b[tap, k, :], total)
        c[m, :] = total


# CHECK-LABEL: == a sum through two loops and a branch has one snapshot
# CHECK: for ->
# CHECK-NEXT: snapshot
# CHECK-NEXT: copy into
# CHECK-NOT: {{copy into|bytes of f32$}}
# CHECK: store c
TAPS = arrays(tm.f32, (9, 512, 64), (9, 64, 64), (512, 64))
show("a sum through two loops and a branch has one snapshot", taps, *TAPS, 4, target="cpu:haswell")

# CHECK-LABEL: == a deep piece of B with few blocks
# CHECK: prefetches the next B, row by row
# CHECK: terms apart
DEEP = arrays(tm.f32, (4, 65536), (65536, 128), (4, 128))
show("a deep piece of B with few blocks", matmul, *DEEP, target="cpu:haswell", tile_sizes=(4, 128, 128))

ROW, WIDE = arrays(tm.f32, (1, 1024), (1, 4096)), tm.empty((1024, 4096))
TALL = tm.empty((4096, 1024)).T
with tm.reproducible(mma="hopper"):
    # CHECK-LABEL: == one row in order, by long rows
    # CHECK: all blocks take 8 terms at a time
    show("one row in order, by long rows", matmul, ROW[0], WIDE, ROW[1], target="cpu:haswell")

    # CHECK-LABEL: == one row in order, by long columns
    # CHECK: B is transposed in registers
    # CHECK-NOT: prefetches
    show("one row in order, by long columns", matmul, ROW[0], TALL, ROW[1], target="cpu:skylake-avx512")

    # CHECK-LABEL: == as on Hopper
    # CHECK: blocks of 2 x 8
    # CHECK: sums as Hopper's tensor cores do
    show("as on Hopper", matmul, *arrays(tm.bf16, *SQUARE), target="cpu:cortex-a72")
