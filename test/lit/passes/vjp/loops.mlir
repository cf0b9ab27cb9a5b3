// RUN: tile-opt %s --tile-vjp | FileCheck %s --check-prefix=SUM
// RUN: sed 's/arith.addf %%total/arith.mulf %%total/' %s | tile-opt --tile-vjp | FileCheck %s --check-prefix=TAPE
// RUN: sed 's/"tile.load"(%%x, %%zero, %%i, %%k)/"tile.load"(%%x, %%zero, %%square, %%k)/' %s | tile-opt --tile-vjp \
// RUN:   | FileCheck %s --check-prefix=ATOMIC

!row = memref<?xf32, strided<[1]>>
!grid = memref<?x?xf32, strided<[?, 1]>>

// A sum is not run again, and its gradient needs no carry and no order.
// SUM-NOT: tape
// SUM-NOT: iter_args
// SUM: scf.for %[[K:.*]] = {{.*}} : i64 {
// SUM: "tile.store"(%arg3, {{.*}}, %[[K]])
// SUM-NEXT: } {tile.pipeline}

// A product is run again to fill a tape, and then backwards.
// TAPE: %arg4: memref<?xf32, strided<[1]>> {{.*}}tile.name = "tape"
// TAPE: scf.for {{.*}} iter_args(%[[TOTAL:.*]] = %
// TAPE: "tile.store"(%arg4, %[[TOTAL]],
// TAPE: scf.for %[[K:.*]] = {{.*}} iter_args
// TAPE: arith.subi %{{.*}}, %[[K]]
// TAPE: "tile.load"(%arg4,

// Nothing says which program reads row i * i.
// ATOMIC: "tile.atomic"(%arg3,
func.func @totals(%x: !grid {tile.name = "x"}, %out: !row {tile.name = "out"}) {
  %true = arith.constant true
  %zero = arith.constant 0.0 : f32
  %one = arith.constant 1.0 : f32
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %rows = "tile.dim"(%x) {axis = 0} : (!grid) -> i64
  %columns = "tile.dim"(%x) {axis = 1} : (!grid) -> i64
  "tile.parallel"(%rows) ({
  ^bb0(%i: i64):
    %square = arith.muli %i, %i : i64
    %last = scf.for %k = %c0 to %columns step %c1 iter_args(%total = %one) -> f32 : i64 {
      %v = "tile.load"(%x, %zero, %i, %k) {axes = array<i64: -1, -1>, operandSegmentSizes = array<i32: 1, 1, 2, 0, 0>} : (!grid, f32, i64, i64) -> f32
      %next = arith.addf %total, %v : f32
      scf.yield %next : f32
    } {tile.pipeline}
    "tile.store"(%out, %last, %true, %i) {axes = array<i64: -1>, operandSegmentSizes = array<i32: 1, 1, 1, 1, 0, 0>} : (!row, f32, i1, i64) -> ()
    vector.yield
  }) : (i64) -> ()
  return
}
