// RUN: tile-opt %s --tile-prove-bounds | FileCheck %s

!row = memref<?xf32, strided<[1]>>
!matrix = memref<?x8xf32, strided<[?, 1]>>

// CHECK-LABEL: func.func @axis_by_axis
// CHECK: "tile.load"{{.*}} in_bounds = array<i64: 1, 1>
// CHECK: "tile.load"{{.*}} in_bounds = array<i64: 1, 0>
// CHECK: "tile.load"{{.*}} in_bounds = array<i64: 0, 1>
// CHECK: "tile.load"{{.*}} in_bounds = array<i64: 0, 1>
func.func @axis_by_axis(%x: !matrix) {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %c8 = arith.constant 8 : i64
  %zero = arith.constant 0.0 : f32
  %n = "tile.dim"(%x) {axis = 0} : (!matrix) -> i64
  "tile.parallel"(%n) ({
  ^bb0(%i: i64):
    %whole = "tile.load"(%x, %zero, %i, %c0, %c8) {axes = array<i64: -1, 0>,
        operandSegmentSizes = array<i32: 1, 1, 2, 1, 0>} : (!matrix, f32, i64, i64, i64) -> tensor<8xf32>
    %shifted = "tile.load"(%x, %zero, %i, %c1, %c8) {axes = array<i64: -1, 0>,
        operandSegmentSizes = array<i32: 1, 1, 2, 1, 0>} : (!matrix, f32, i64, i64, i64) -> tensor<8xf32>
    %next = arith.addi %i, %c1 : i64
    %below = "tile.load"(%x, %zero, %next, %c0, %c8) {axes = array<i64: -1, 0>,
        operandSegmentSizes = array<i32: 1, 1, 2, 1, 0>} : (!matrix, f32, i64, i64, i64) -> tensor<8xf32>
    %previous = arith.subi %i, %c1 : i64
    %above = "tile.load"(%x, %zero, %previous, %c0, %c8) {axes = array<i64: -1, 0>,
        operandSegmentSizes = array<i32: 1, 1, 2, 1, 0>} : (!matrix, f32, i64, i64, i64) -> tensor<8xf32>
    vector.yield
  }) : (i64) -> ()
  return
}

// Only what is assumed ties the extent of one array to another's.
// CHECK-LABEL: func.func @ranges
// CHECK: "tile.load"{{.*}} in_bounds = array<i64: 1>
// CHECK: "tile.store"(%arg1{{.*}} in_bounds = array<i64: 1>
// CHECK: "tile.store"(%arg2
// CHECK-NOT: in_bounds
// CHECK: return
func.func @ranges(%x: !row, %long: !row, %unknown: !row) {
  %zero = arith.constant 0.0 : f32
  %true = arith.constant true
  %n = "tile.dim"(%x) {axis = 0} : (!row) -> i64
  %m = "tile.dim"(%long) {axis = 0} : (!row) -> i64
  %fits = arith.cmpi sle, %n, %m : i64
  "tile.assume"(%fits) : (i1) -> ()
  %size = "tile.size"() {id = 0} : () -> i64
  %count = "tile.count"(%n, %size) : (i64, i64) -> i64
  "tile.parallel"(%count) ({
  ^bb0(%i: i64):
    %r:2 = "tile.range"(%n, %size, %i) : (i64, i64, i64) -> (i64, i64)
    %v = "tile.load"(%x, %zero, %r#0, %r#1) {axes = array<i64: 0>,
        operandSegmentSizes = array<i32: 1, 1, 1, 1, 0>} : (!row, f32, i64, i64) -> tensor<?xf32>
    "tile.store"(%long, %v, %true, %r#0, %r#1) {axes = array<i64: 0>,
        operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 0>} : (!row, tensor<?xf32>, i1, i64, i64) -> ()
    "tile.store"(%unknown, %v, %true, %r#0, %r#1) {axes = array<i64: 0>,
        operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 0>} : (!row, tensor<?xf32>, i1, i64, i64) -> ()
    vector.yield
  }) : (i64) -> ()
  return
}

// CHECK-LABEL: func.func @backwards
// CHECK: "tile.load"{{.*}} in_bounds = array<i64: 1>
// CHECK-NOT: in_bounds
// CHECK: return
func.func @backwards(%x: memref<8xf32>) {
  %c6 = arith.constant 6 : i64
  %c7 = arith.constant 7 : i64
  %c8 = arith.constant 8 : i64
  %zero = arith.constant 0.0 : f32
  %reversed = "tile.load"(%x, %zero, %c7, %c8) {axes = array<i64: 0>, steps = array<i64: -1>,
      operandSegmentSizes = array<i32: 1, 1, 1, 1, 0>} : (memref<8xf32>, f32, i64, i64) -> tensor<8xf32>
  %too_far = "tile.load"(%x, %zero, %c6, %c8) {axes = array<i64: 0>, steps = array<i64: -1>,
      operandSegmentSizes = array<i32: 1, 1, 1, 1, 0>} : (memref<8xf32>, f32, i64, i64) -> tensor<8xf32>
  return
}

// A whole tile from the start of the last range may pass the end, and a tile of indices may point anywhere.
// CHECK-LABEL: func.func @unproven
// CHECK-NOT: in_bounds
// CHECK: return
func.func @unproven(%x: !row, %anywhere: i64) {
  %c0 = arith.constant 0 : i64
  %c8 = arith.constant 8 : i64
  %zero = arith.constant 0.0 : f32
  %first = "tile.load"(%x, %zero, %c0) {axes = array<i64: -1>,
      operandSegmentSizes = array<i32: 1, 1, 1, 0, 0>} : (!row, f32, i64) -> f32
  %any = "tile.load"(%x, %zero, %anywhere) {axes = array<i64: -1>,
      operandSegmentSizes = array<i32: 1, 1, 1, 0, 0>} : (!row, f32, i64) -> f32
  %n = "tile.dim"(%x) {axis = 0} : (!row) -> i64
  %count = "tile.count"(%n, %c8) : (i64, i64) -> i64
  "tile.parallel"(%count) ({
  ^bb0(%i: i64):
    %r:2 = "tile.range"(%n, %c8, %i) : (i64, i64, i64) -> (i64, i64)
    %window = "tile.load"(%x, %zero, %r#0, %c8) {axes = array<i64: 0>,
        operandSegmentSizes = array<i32: 1, 1, 1, 1, 0>} : (!row, f32, i64, i64) -> tensor<8xf32>
    %indices = "tile.reindex"(%anywhere, %c8) {axes = array<i64>} : (i64, i64) -> tensor<8xi64>
    %gathered = "tile.load"(%x, %zero, %c8, %indices) {axes = array<i64: -1>, indexed = array<i64: 0>,
        operandSegmentSizes = array<i32: 1, 1, 0, 1, 1>} : (!row, f32, i64, tensor<8xi64>) -> tensor<8xf32>
    vector.yield
  }) : (i64) -> ()
  return
}

// CHECK-LABEL: func.func @gather
// CHECK: scf.for
// CHECK-NEXT: "tile.gather"{{.*}} in_bounds = array<i64: 1>
// CHECK-NOT: in_bounds
// CHECK: return
func.func @gather() {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %c8 = arith.constant 8 : i64
  %v = "tile.iota"(%c8) : (i64) -> tensor<8xi64>
  scf.for %i = %c0 to %c8 step %c1 : i64 {
    %each = "tile.gather"(%v, %c8, %i) {axes = array<i64: -1>, operandSegmentSizes = array<i32: 1, 1, 1, 0, 0>}
        : (tensor<8xi64>, i64, i64) -> i64
  }
  %past = "tile.gather"(%v, %c8, %c8) {axes = array<i64: -1>, operandSegmentSizes = array<i32: 1, 1, 1, 0, 0>}
      : (tensor<8xi64>, i64, i64) -> i64
  return
}

// Of 32 positions, the quotients by 4 and the remainders by 8 fit 8 columns. Those by 2 and by 16 do not.
// CHECK-LABEL: func.func @quotients_and_remainders
// CHECK-COUNT-2: "tile.load"{{.*}} in_bounds = array<i64: 1>
// CHECK-NOT: in_bounds
// CHECK: return
!eight = memref<8xf32, strided<[1]>>
!places = tensor<32xi64>
func.func @quotients_and_remainders(%x: !eight) {
  %c32 = arith.constant 32 : i64
  %zero = arith.constant 0.0 : f32
  %k = "tile.iota"(%c32) : (i64) -> !places
  %cFourth = arith.constant 2 : i64
  %byFourth = "tile.reindex"(%cFourth, %c32) {axes = array<i64>} : (i64, i64) -> !places
  %Fourth = arith.shrsi %k, %byFourth : !places
  %atFourth = "tile.load"(%x, %zero, %c32, %Fourth) {axes = array<i64: -1>, indexed = array<i64: 0>,
      operandSegmentSizes = array<i32: 1, 1, 0, 1, 1>} : (!eight, f32, i64, !places) -> tensor<32xf32>
  %cLow = arith.constant 7 : i64
  %byLow = "tile.reindex"(%cLow, %c32) {axes = array<i64>} : (i64, i64) -> !places
  %Low = arith.andi %k, %byLow : !places
  %atLow = "tile.load"(%x, %zero, %c32, %Low) {axes = array<i64: -1>, indexed = array<i64: 0>,
      operandSegmentSizes = array<i32: 1, 1, 0, 1, 1>} : (!eight, f32, i64, !places) -> tensor<32xf32>
  %cHalf = arith.constant 1 : i64
  %byHalf = "tile.reindex"(%cHalf, %c32) {axes = array<i64>} : (i64, i64) -> !places
  %Half = arith.shrsi %k, %byHalf : !places
  %atHalf = "tile.load"(%x, %zero, %c32, %Half) {axes = array<i64: -1>, indexed = array<i64: 0>,
      operandSegmentSizes = array<i32: 1, 1, 0, 1, 1>} : (!eight, f32, i64, !places) -> tensor<32xf32>
  %cWide = arith.constant 15 : i64
  %byWide = "tile.reindex"(%cWide, %c32) {axes = array<i64>} : (i64, i64) -> !places
  %Wide = arith.andi %k, %byWide : !places
  %atWide = "tile.load"(%x, %zero, %c32, %Wide) {axes = array<i64: -1>, indexed = array<i64: 0>,
      operandSegmentSizes = array<i32: 1, 1, 0, 1, 1>} : (!eight, f32, i64, !places) -> tensor<32xf32>
  return
}

// A loop over the whole blocks of 32 stays inside. With blocks that are counted by 16, it does not.
// CHECK-LABEL: func.func @whole_blocks
// CHECK: "tile.load"{{.*}} in_bounds = array<i64: 1>
// CHECK-NOT: in_bounds
// CHECK: return
!any = memref<?xf32, strided<[1]>>
func.func @whole_blocks(%x: !any) {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %c4 = arith.constant 4 : i64
  %c5 = arith.constant 5 : i64
  %c32 = arith.constant 32 : i64
  %zero = arith.constant 0.0 : f32
  %n = "tile.dim"(%x) {axis = 0 : i64} : (!any) -> i64
  %whole = arith.shrsi %n, %c5 : i64
  scf.for %i = %c0 to %whole step %c1 : i64 {
    %first = arith.muli %i, %c32 : i64
    %inside = "tile.load"(%x, %zero, %first, %c32) {axes = array<i64: 0>,
        operandSegmentSizes = array<i32: 1, 1, 1, 1, 0>} : (!any, f32, i64, i64) -> tensor<32xf32>
  }
  %twice = arith.shrsi %n, %c4 : i64
  scf.for %i = %c0 to %twice step %c1 : i64 {
    %first = arith.muli %i, %c32 : i64
    %outside = "tile.load"(%x, %zero, %first, %c32) {axes = array<i64: 0>,
        operandSegmentSizes = array<i32: 1, 1, 1, 1, 0>} : (!any, f32, i64, i64) -> tensor<32xf32>
  }
  return
}
