// RUN: tile-opt %s --tile-vjp | FileCheck %s
// RUN: tile-opt %s --tile-vjp=inputs=x | FileCheck %s --check-prefix=ONE
// RUN: not tile-opt %s --tile-vjp=inputs=out 2>&1 | FileCheck %s --check-prefix=NAME
// RUN: sed 's/"tile.load"(%%x, %%zero, %%i) /"tile.load"(%%out, %%zero, %%i) /' %s | not tile-opt --tile-vjp 2>&1 \
// RUN:   | FileCheck %s --check-prefix=LOST

!row = memref<?xf32, strided<[1]>>

// A program owns its element of x. All share w[0], whose gradient is summed over chunks and then by a second root.
// CHECK-LABEL: @scaled
// CHECK-SAME: tile.name = "grad_out"{{.*}}tile.name = "grad_x"{{.*}}tile.name = "grad_w"{{.*}}tile.name = "grad_w.parts"
// CHECK: "tile.parallel"
// CHECK: %[[SUM:.*]] = scf.for {{.*}} iter_args
// CHECK: "tile.store"(%arg4,
// CHECK: "tile.store"(%arg6, %[[SUM]],
// CHECK: "tile.parallel"
// CHECK: "tile.store"(%arg5,
// CHECK-NOT: tile.atomic

// ONE-LABEL: @scaled
// ONE-NOT: grad_w
// ONE-NOT: scf.for
// ONE: "tile.store"(%arg4,
// ONE-NEXT: vector.yield

// NAME: error: 'out' is none of the arrays of floats that the kernel only reads: ['x', 'w']
// LOST: error: tm.vjp cannot differentiate this: its gradient needs what this load saw, and the kernel then overwrites out
func.func @scaled(%x: !row {tile.name = "x"}, %w: !row {tile.name = "w"}, %out: !row {tile.name = "out"}) {
  %true = arith.constant true
  %zero = arith.constant 0.0 : f32
  %c0 = arith.constant 0 : i64
  %n = "tile.dim"(%x) {axis = 0} : (!row) -> i64
  "tile.parallel"(%n) ({
  ^bb0(%i: i64):
    %v = "tile.load"(%x, %zero, %i) {axes = array<i64: -1>, operandSegmentSizes = array<i32: 1, 1, 1, 0, 0>} : (!row, f32, i64) -> f32
    %f = "tile.load"(%w, %zero, %c0) {axes = array<i64: -1>, operandSegmentSizes = array<i32: 1, 1, 1, 0, 0>} : (!row, f32, i64) -> f32
    %y = arith.mulf %v, %f : f32
    "tile.store"(%out, %y, %true, %i) {axes = array<i64: -1>, operandSegmentSizes = array<i32: 1, 1, 1, 1, 0, 0>} : (!row, f32, i1, i64) -> ()
    vector.yield
  }) : (i64) -> ()
  return
}
