# RUN: %python %s | FileCheck %s --implicit-check-not="not use the matrix units"
from kernels import SQUARE, arrays, matmul, show

import tilemlir as tm

halves = arrays(tm.f16, *SQUARE)

# CHECK-LABEL: == Hopper
# CHECK: atom wgmma f16
# CHECK-NEXT: layout of [128, 256]: (64 threads x 2) by (4 threads x 64 in runs of 2)
show("Hopper", matmul, *halves, tile_sizes=(128, 256, 64), local_lanes=256)

# CHECK-LABEL: == too few rows for a warpgroup
# CHECK: atom mma.sync f16
show("too few rows for a warpgroup", matmul, *halves, tile_sizes=(16, 32, 64), local_lanes=128)

# CHECK-LABEL: == Ampere
# CHECK: atom mma.sync bf16
# CHECK-NEXT: layout of [128, 128]: (16 threads x 8) by (8 threads x 16 in runs of 2)
show("Ampere", matmul, *arrays(tm.bf16, *SQUARE), target="cuda:sm_80", tile_sizes=(128, 128, 64), local_lanes=128)

# CHECK-LABEL: == Metal
# CHECK: atom simdgroup
show("Metal", matmul, *halves, target="metal:m1")

# CHECK-LABEL: == strict
# CHECK: on FMAs
# CHECK: missed: the product does not use the matrix units, since strict
show("strict", matmul, *halves, True)

# CHECK-LABEL: == f32 keeps its precision
# CHECK: on FMAs
# CHECK: missed: the product does not use the matrix units, since {{.*}}f32
show("f32 keeps its precision", matmul, *arrays(tm.f32, *SQUARE))

# CHECK-LABEL: == tf32 where it is allowed
# CHECK: atom wgmma tf32
show("tf32 where it is allowed", matmul, *arrays(tm.f32, *SQUARE), False, "tf32")

# CHECK-LABEL: == bytes
# CHECK: atom mma.sync i8
show("bytes", matmul, *arrays(tm.i8, *SQUARE[:2]), *arrays(tm.i32, SQUARE[2]), target="cuda:sm_80")

# CHECK-LABEL: == two warpgroups share the columns of 64 rows
# CHECK: atom wgmma f16
# CHECK-NEXT: layout of [64, 512]: (32 threads x 2) by (8 threads x 64 in runs of 2)
show("two warpgroups share the columns of 64 rows", matmul, *halves, tile_sizes=(64, 512, 64), local_lanes=256)

quarters = [*arrays(tm.f8e4m3, SQUARE[0]), tm.empty(SQUARE[1], tm.f8e4m3).T, tm.empty(SQUARE[2])]

# CHECK-LABEL: == fp8 on Hopper
# CHECK: pipelines a by TMA
# CHECK: pipelines b by TMA
# CHECK: atom wgmma f8E4M3FN
show("fp8 on Hopper", matmul, *quarters)

# CHECK-LABEL: == fp8 is widened where it has no atom
# CHECK: atom simdgroup{{.*}} f16
show("fp8 is widened where it has no atom", matmul, *quarters, target="metal:m1")

# CHECK-LABEL: == but not if it is strict
# CHECK-NOT: f16
# CHECK: missed: the product does not use the matrix units, since strict
show("but not if it is strict", matmul, *quarters, True, target="metal:m1")


@tm.kernel
def scaled(a, b, c, scales):
    for m, n in tm.parallel(tm.tiles(c.shape[0]), tm.tiles(c.shape[1])):
        acc = tm.zeros((m, n), tm.f32)
        for k in tm.pipeline(tm.tiles(a.shape[1], 128)):
            acc += (a[m, k] @ b[k, n]) * scales[m, k.start // 128][:, None]
        c[m, n] = acc


# CHECK-LABEL: == scales are loaded before the product
# CHECK: pipelines b by TMA
# CHECK-NEXT: arrive together
# CHECK-NEXT: -> %{{.*}} f32[256, 1]
# CHECK: mma ->
show("scales are loaded before the product", scaled, *quarters, tm.empty((4096, 32)), tile_sizes=(256, 128))

# CHECK-LABEL: == warps with no outputs of their own share the terms
# CHECK: atom mma.sync f16
# CHECK: 4 warps share the terms
show("warps with no outputs of their own share the terms", matmul, *halves, tile_sizes=(16, 16, 256), local_lanes=128)

# CHECK-LABEL: == but not a few
# CHECK-NOT: share the terms
show("but not a few", matmul, *halves, tile_sizes=(16, 16, 64), local_lanes=128)
