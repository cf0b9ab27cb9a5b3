# RUN: %python %s | FileCheck %s --implicit-check-not=pipelines --implicit-check-not=missed
from kernels import SQUARE, arrays, show

import tilemlir as tm

a, b, c = arrays(tm.f16, *SQUARE)
table = tm.empty((4096,), tm.i32)
plan = {"tile_sizes": (128, 128, 64), "local_lanes": 256, "pipeline_stages": 3}


@tm.kernel
def product(first, second, c, table):
    for m, n in tm.parallel(tm.tiles(c.shape[0]), tm.tiles(c.shape[1])):
        acc = tm.zeros((m, n), tm.f32)
        for k in tm.serial(tm.tiles(c.shape[1])):
            acc = tm.mma(first[0](first[1], table, m, k), second[0](second[1], table, k, n), acc)
        c[m, n] = acc


def plain(x, table, rows, columns):
    return x[rows, columns]


def paged(x, table, rows, columns):
    return x[table[rows.index // 32] * 32 + rows.index % 32, columns]


def gathered(x, table, rows, columns):
    return x[table[rows], columns]


def shuffled(x, table, rows, columns):
    return x[rows, table[columns]]


def doubled(x, table, rows, columns):
    return (2 * x[rows, columns]).astype(x.dtype)


# CHECK-LABEL: == pages
# CHECK: pipelines first[1] by TMA in boxes of 32 rows
# CHECK: pipelines second[1] by TMA:
show("pages", product, (paged, a), (plain, b), c, table, **plan)

# CHECK-LABEL: == single rows
# CHECK: pipelines first[1] by TMA:
# CHECK: pipelines second[1] by cp.async:
show("single rows", product, (plain, a), (gathered, b), c, table, **plan)

# CHECK-LABEL: == single elements
# CHECK: pipelines table by TMA:
# CHECK: pipelines second[1] by TMA:
# CHECK: missed: the load does not overlap with the product, since it has no contiguous axis
# CHECK: missed: each thread moves one element at a time
show("single elements", product, (shuffled, a), (plain, b), c, table, **plan)

# CHECK-LABEL: == a computed B becomes an A in registers
# CHECK-COUNT-2: pipelines {{.*}} by TMA:
# CHECK: A: registers
show("a computed B becomes an A in registers", product, (plain, a), (doubled, b), c, table, **plan)

# CHECK-LABEL: == an array that is written
# CHECK: pipelines first[1] by TMA:
# CHECK: missed: the load does not overlap with the product, since the kernel may write that array


@tm.kernel
def in_place(first, c):
    for n in tm.parallel(tm.tiles(c.shape[1])):
        acc = tm.zeros((128, n), tm.f32)
        for k in tm.pipeline(tm.tiles(c.shape[0])):
            acc = tm.mma(first[1][:128, k], c[k, n], acc)
        c[:128, n] = acc


show(
    "an array that is written",
    in_place.using(tm.Plan(pipeline_splits=1)),
    (None, a),
    tm.empty((4096, 1 << 16), tm.f16),
    **plan | {"tile_sizes": (128, 64)},
)


@tm.kernel
def halves(a, b, c):
    for m, n in tm.parallel(tm.tiles(c.shape[0]), tm.tiles(c.shape[1] // 2)):
        left = right = tm.zeros((m, n), tm.f32)
        for k in tm.pipeline(tm.tiles(a.shape[1])):
            rows = a[m, k]
            left = tm.mma(rows, b[k, n], left)
            right = tm.mma(rows, b[k, n + k.start], right)
        c[m, n] = left * right


# CHECK-LABEL: == a place that is computed after the first product
# CHECK: pipelines a by TMA
# CHECK: pipelines b by TMA
# CHECK: pipelines b by TMA
show("a place that is computed after the first product", halves, a, b, c, **plan)
