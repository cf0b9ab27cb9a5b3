# RUN: %python %s | FileCheck %s --implicit-check-not=ping-pong --implicit-check-not=clusters --implicit-check-not=late
from kernels import SQUARE, arrays, attention, matmul, show

import tilemlir as tm

# CHECK-LABEL: == two warpgroups with wide heads
# CHECK: preloads q by TMA
# CHECK-NOT: together
# CHECK: a trip late
# CHECK-NOT: waits
# CHECK: atom wgmma
# CHECK: A: #
# CHECK: atom wgmma
# CHECK: A: registers
wide = arrays(tm.f16, *[(32, 4096, 128)] * 4)
show("two warpgroups with wide heads", attention, *wide, tile_sizes=(128, 128), local_lanes=256)

# CHECK-LABEL: == one warpgroup
# CHECK: a trip late
show("one warpgroup", attention, *wide, tile_sizes=(64, 128), local_lanes=128)

# CHECK-LABEL: == registers that do not hold both products
# CHECK: ping-pong
show("registers that do not hold both products", attention, *wide, tile_sizes=(128, 192), local_lanes=256)


@tm.kernel
def gated(q, k, v, out):
    for h, m in tm.parallel(q.shape[0], tm.tiles(q.shape[1])):
        queries, total = q[h, m, :], tm.zeros((m, 128), tm.f32)
        for n in tm.pipeline(tm.tiles(k.shape[1])):
            keys, gates = k[h, n, :], tm.mma(queries, v[h, n, :].T)
            total = tm.mma((tm.exp(tm.mma(queries, keys.T)) * gates).astype(k.dtype), keys, total)
        out[h, m, :] = total


# CHECK-LABEL: == three products
# CHECK: ping-pong
show("three products", gated, *wide, tile_sizes=(128, 64), local_lanes=256)

# CHECK-LABEL: == sums wait while the next split runs
# CHECK: a trip late
# CHECK-NEXT: an outer carry waits in {{.*}} (65536 bytes of global memory)
with tm.reproducible(mma="native"):
    ((kernel, arguments, _),) = tm.kernel_calls(tm.ops.attention, *wide[:3])
    show("sums wait while the next split runs", kernel, *arguments)


@tm.kernel
def deep(q, k, out):
    for m in tm.parallel(tm.tiles(q.shape[0], 64)):
        queries, total = q[m, :], tm.zeros((m,), tm.f32)
        for n in tm.pipeline(tm.tiles(k.shape[0], 64)):
            total += tm.sum(tm.exp(tm.mma(queries, k[n, :].T)), 1)
        out[m] = total


# CHECK-LABEL: == scores of 512 terms
# CHECK: layout of [64, 64]: (32 threads x 2) by (8 threads x 8 in runs of 2)
# CHECK-LABEL: == scores of 128 terms
# CHECK: layout of [64, 64]: (32 threads x 2) by (4 threads x 16 in runs of 2)
for terms in (512, 128):
    show(f"scores of {terms} terms", deep, *arrays(tm.f16, (4096, terms), (4096, terms), (4096,)), local_lanes=256)

# CHECK-LABEL: == short steps leave room for two blocks
# CHECK-NEXT: persistent with 2 a multiprocessor
small = arrays(tm.f16, *[(32, 4096, 64)] * 4)
show(
    "short steps leave room for two blocks", attention, *small, tile_sizes=(128, 64), local_lanes=256, pipeline_stages=3
)

# CHECK-LABEL: == narrow heads leave too little to multiply
# CHECK: a trip late
narrow = arrays(tm.f16, *[(32, 4096, 64)] * 4)
show("narrow heads leave too little to multiply", attention, *narrow, tile_sizes=(128, 128), local_lanes=256)

# CHECK-LABEL: == rows that straddle lines
# CHECK-NEXT: clusters of 2
show("rows that straddle lines", matmul, *arrays(tm.f16, (8000, 3000), (3000, 6008), (8000, 6008)))

# CHECK-LABEL: == a small product
show("a small product", matmul, *arrays(tm.f16, *[(256, 256)] * len(SQUARE)))
