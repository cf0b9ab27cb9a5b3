# RUN: %python %s | FileCheck %s --implicit-check-not=pipelines --implicit-check-not="warp specialised"
from kernels import SQUARE, arrays, matmul, show

import tilemlir as tm

a, b, c = arrays(tm.f16, *SQUARE)

# CHECK-LABEL: == TMA
# CHECK-NEXT: blocks of 256 threads, warp specialised with 128 more, persistent
# CHECK: pipelines a by TMA: {{.*}} swizzled, 4 stages
# CHECK: pipelines b by TMA
show("TMA", matmul, a, b, c, tile_sizes=(128, 256, 64), local_lanes=256, pipeline_stages=4)

# CHECK-LABEL: == Ampere has no TMA
# CHECK: pipelines a by cp.async: {{.*}} swizzled, 3 stages
# CHECK: pipelines b by cp.async
show("Ampere has no TMA", matmul, a, b, c, target="cuda:sm_80", pipeline_stages=3)

# CHECK-LABEL: == half a warpgroup has no producer
# CHECK-COUNT-2: pipelines {{[ab]}} by cp.async
show("half a warpgroup has no producer", matmul, a, b, c, local_lanes=64, pipeline_stages=2)

# CHECK-LABEL: == one stage
show("one stage", matmul, a, b, c, pipeline_stages=1)

# CHECK-LABEL: == odd rows
# CHECK: pipelines a by shifts in registers
# CHECK: pipelines b by cp.async
show("odd rows", matmul, tm.empty((4096, 4095), tm.f16), b[:4095], c, target="cuda:sm_80", pipeline_stages=3)

# CHECK-LABEL: == Vulkan has no asynchronous copies
show("Vulkan has no asynchronous copies", matmul, a, b, c, target="vulkan:nvidia")

# CHECK-LABEL: == copies hide among a warp's atoms
# CHECK-COUNT-2: pipelines {{[ab]}} by cp.async
# CHECK-NEXT: the copies start inside the first product
plan = {"target": "cuda:sm_80", "tile_sizes": (128, 128, 32), "local_lanes": 128}
show("copies hide among a warp's atoms", matmul, a, b, c, pipeline_stages=3, **plan)

# CHECK-LABEL: == few atoms hide nothing
# CHECK-COUNT-2: pipelines {{[ab]}} by cp.async
# CHECK-NOT: the copies start
show("few atoms hide nothing", matmul, a, b, c, pipeline_stages=3, **plan | {"tile_sizes": (64, 64, 32)})
