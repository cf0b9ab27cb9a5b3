# RUN: %python %s | FileCheck %s --implicit-check-not="global memory" --implicit-check-not="missed"
from kernels import arrays, show

import tilemlir as tm


@tm.kernel
def normalise(x, out):
    for r in tm.parallel(x.shape[0]):
        out[r, :] = x[r, :] / tm.sum(x[r, :])


@tm.kernel
def cumsum(x, out):
    for r in tm.parallel(x.shape[0]):
        out[r, :] = tm.cumsum(x[r, :])


@tm.kernel
def topk(x, out):
    for r in tm.parallel(x.shape[0]):
        out[r, :] = tm.topk(x[r, :], int(out.shape[1]))[0]


# CHECK-LABEL: == short rows share a warp
# CHECK: threads a program: {{4|8|16}},
show("short rows share a warp", normalise, *arrays(tm.bf16, *[(65536, 64)] * 2))

# CHECK-LABEL: == but only on CUDA
# CHECK: threads a program: {{1|32}},
show("but only on CUDA", normalise, *arrays(tm.f16, *[(65536, 64)] * 2), target="metal:m1")

# CHECK-LABEL: == a long scan takes two launches
# CHECK-COUNT-2: parallel,
# CHECK-NOT: parallel,
show("a long scan takes two launches", cumsum, *arrays(tm.bf16, *[(1, 100_003)] * 2))

# CHECK-LABEL: == so does a selection
# CHECK: parallel,
# CHECK-NOT: sort
# CHECK: parallel,
# CHECK: bitonic network in #{{[0-9]+}} ({{[0-9]+}} bytes of shared memory)
# CHECK-NOT: parallel,
show("so does a selection", topk, *arrays(tm.bf16, (1, 100_003), (1, 40)))


@tm.kernel
def running(x, out):
    for r in tm.parallel(x.shape[0]):
        out[r, :] = tm.cumsum(x[r, :])


# CHECK-LABEL: == each piece of a split scan keeps its last step
# CHECK: parallel
# CHECK: select -> {{.*}} f32[128, 16]
# CHECK: parallel
# CHECK: select -> {{.*}} f32[128, 16]
show("each piece of a split scan keeps its last step", running, *arrays(tm.f32, (1, 151936), (1, 151936)))


@tm.kernel
def ordered(x, out, combine):
    for r in tm.parallel(x.shape[0]):
        out[r] = tm.reduce(x[r, :], combine, 1.0, policy="ordered_tree")


# CHECK-LABEL: == an ordered sum stays in registers
# CHECK: exchanged over axes [0]
show("an ordered sum stays in registers", ordered, *arrays(tm.f32, (4096, 3000), 4096), lambda a, b: a + b)

# CHECK-LABEL: == with no identity, its nodes are in memory
# CHECK: tree over axes [0]
# CHECK: missed: an ordered tree waits
show("with no identity, its nodes are in memory", ordered, *arrays(tm.f32, (4096, 3000), 4096), lambda a, b: a - b)
