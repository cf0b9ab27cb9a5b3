# RUN: %python %s | FileCheck %s
from kernels import arrays, show

import tilemlir as tm


@tm.kernel
def convert(x, out, how):
    for r in tm.parallel(x.shape[0]):
        out[r, :] = how(x[r, :])


def code(label, how, *given):
    print(f"== {label}\n{convert.compile(*given, how, target='cuda:sm_90').ir('asm')}")


words, four_times = arrays(tm.f32, (8192, 1024))[0], arrays(tm.u8, (8192, 4096))[0]

# CHECK-LABEL: == a bitcast is a plain load
# CHECK-NOT: {{shared|prmt|b8}}
# CHECK: ld.global.nc.v4.b32
# CHECK-NOT: {{shared|prmt|b8}}
code("a bitcast is a plain load", lambda v: tm.bitcast(v, tm.f32), four_times, words)

# CHECK-LABEL: == one slice reads only its own
# CHECK-NOT: ld.global.nc.v4
# CHECK: ld.global.nc.b8
code("one slice reads only its own", lambda v: v[::4], four_times, words)

# CHECK-LABEL: == fields need no table of shifts
# CHECK-NOT: shared
code("fields need no table of shifts", lambda v: tm.unpack(v, tm.i4), *arrays(tm.i32, (8192, 128)), words)


@tm.kernel
def linear(x, packed, out):
    for m, n in tm.parallel(tm.tiles(out.shape[0]), tm.tiles(out.shape[1])):
        total = tm.zeros((m, n))
        for k in tm.pipeline(x.shape[1] // 128):
            weights = tm.unpack(packed[n, 64 * k + tm.arange(64)], tm.i4).astype(x.dtype)
            total = tm.mma(x[m, 128 * k + tm.arange(128)], weights.T, total)
        out[m, n] = total


# CHECK-LABEL: == fields are unpacked between the stage buffer and the atom
# CHECK: pipelines packed by TMA
# CHECK: atom wgmma bf16
# CHECK: A: registers
x, out = arrays(tm.bf16, (128, 4096), (128, 8192))
show("fields are unpacked between the stage buffer and the atom", linear, x, *arrays(tm.u8, (8192, 2048)), out)
