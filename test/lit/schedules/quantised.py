# RUN: %python %s | FileCheck %s
import numpy as np
from kernels import arrays, show

import tilemlir as tm
from tilemlir import ops, quant
from tilemlir.ops import _quantised
from tilemlir.ops._runs import Form, form_for

Q4_0, Q8_0 = (quant.quantize(np.zeros((1024, 1024), np.float32), name) for name in ("Q4_0", "Q8_0"))


def both_quantised(title, weight, rows, target):
    x, out = arrays(tm.f32, (rows, 1024), (rows, 1024))
    show(title, _quantised._by_groups, x, weight, None, out, form_for(rows, False), tm.i8, target=target)


# CHECK-LABEL: == nibbles on AVX2
# CHECK: prefetches weight[3] along its panels
# CHECK: u8i8_halves dot products: blocks of 1 x 16
# CHECK: A is read in place
# CHECK: B is read in place
# CHECK: sums 32 terms in 16 bits
# CHECK-NOT: the next B
# CHECK: done by the blocks of the mma
both_quantised("nibbles on AVX2", Q4_0, 1, "cpu:haswell")

# CHECK-LABEL: == bytes would overflow 16 bits
# CHECK: i16 dot products: blocks of 6 x 16
# CHECK: B is packed
# CHECK-NOT: in 16 bits
# CHECK: prefetches the next B along its panels
# CHECK: done by the blocks of the mma
both_quantised("bytes would overflow 16 bits", Q8_0, 512, "cpu:haswell")


@tm.kernel
def product(x, w, out, shift):
    for m, n in tm.parallel(tm.tiles(x.shape[0]), tm.tiles(w.shape[0])):
        total = tm.zeros((m, n), tm.f32)
        for k in tm.pipeline(tm.tiles(w.shape[1])):
            total = tm.mma(x[m, k], w[n + 3 if shift else n, k].T, total)
        out[m, n] = total


X, OUT = arrays(tm.f32, (1, 1024), (1, 1024))
# CHECK-LABEL: == a user's product
# CHECK: along its panels
# CHECK: B is read in place
show("a user's product", product, X, Q4_0, OUT, False, target="cpu:haswell")

# CHECK-LABEL: == packets that straddle panels
# CHECK-NOT: along its panels
show("packets that straddle panels", product, X, Q4_0, OUT, True, target="cpu:haswell")


# CHECK-LABEL: == a ragged nest reads whole panels
# CHECK-NEXT: gathers: False
STACK = quant.quantize(np.zeros((4, 256, 256), np.float32), "Q4_0")
*_, call = tm.kernel_calls(ops.grouped_linear, *arrays(tm.f32, (16, 256)), STACK, *arrays(tm.i32, (5,)))
code = call.kernel.compile(*call.args, target="cpu:haswell").ir("asm")
print("== a ragged nest reads whole panels\ngathers:", "vpinsrd" in code or "gather" in code)


# CHECK-LABEL: == whole runs need no bounds tests
# CHECK-NEXT: masked loads: False
(call,) = tm.kernel_calls(ops.linear, X, Q4_0, activations="int8")
code = call.kernel.compile(*call.args, target="cpu:haswell").ir("asm")
print("== whole runs need no bounds tests\nmasked loads:", "vpmaskmovd" in code)


@tm.kernel
def read_twice(a, b, out, largest):
    for m in tm.parallel(tm.tiles(a.shape[0], 64)):
        part = tm.mma(a[m, :], b[:, :])
        out[m, :], largest[m] = part * 2, tm.max(part, 1)


# CHECK-LABEL: == a product with two readers is kept
# CHECK-NOT: by the blocks
show(
    "a product with two readers is kept",
    read_twice,
    *arrays(tm.f32, (256, 64), (64, 64), (256, 64), (256,)),
    target="cpu:haswell",
)

INT4 = quant.quantize(np.zeros((1024, 1024), np.float32), "int4")
CODES = quant._weight.packed(INT4.format, *INT4._unpacked(quant._host.Place("cpu", False)), is_for_host=False)
X, OUT = arrays(tm.bf16, (16, 1024), (16, 1024))
# CHECK-LABEL: == few rows on Hopper
# CHECK: pipelines weight[3] by TMA, each element for 8
# CHECK: #{{[0-9]+}} and #{{[0-9]+}} and #{{[0-9]+}} and #{{[0-9]+}} and #{{[0-9]+}} arrive together
# CHECK-NOT: i32[1, 256]
# CHECK: atom wgmma bf16
# CHECK: A: registers
# CHECK: A: registers
show("few rows on Hopper", _quantised._by_groups, X, CODES, None, OUT, Form.GPU, target="cuda:sm_90")

X, OUT = arrays(tm.bf16, (2048, 1024), (2048, 1024))
# CHECK-LABEL: == many rows on Hopper
# CHECK: pipelines weight[3] by TMA, each element for 8
# CHECK: atom wgmma bf16
# CHECK: A: registers
show("many rows on Hopper", _quantised._decoding, X, CODES, None, OUT, True, target="cuda:sm_90")


# CHECK-LABEL: == whole rows are decoded across panels
# CHECK: transposes squares
# CHECK-NOT: one element at a time
Q6_K = quant.from_gguf(np.zeros((256, 210), np.uint8), "Q6_K")
show(
    "whole rows are decoded across panels",
    quant._weight._decode,
    Q6_K,
    *arrays(tm.f32, (256, 256)),
    target="cpu:haswell",
)
