// RUN: tile-opt %s --tile-fuse-pointwise | FileCheck %s

!row = memref<?xf32, strided<[1]>>
!tile = tensor<64xf32>

// CHECK-LABEL: func.func @chain
// CHECK: "tile.load"{{.*}} tile.fuse = "inline"
// CHECK-NEXT: math.exp {{.*}} {tile.fuse = "inline"}
func.func @chain(%x: !row, %y: !row {tile.alias_group = 1}) {
  %c0 = arith.constant 0 : i64
  %c64 = arith.constant 64 : i64
  %zero = arith.constant 0.0 : f32
  %true = arith.constant true
  %v = "tile.load"(%x, %zero, %c0, %c64) {axes = array<i64: 0>,
      operandSegmentSizes = array<i32: 1, 1, 1, 1, 0>} : (!row, f32, i64, i64) -> !tile
  %e = math.exp %v : !tile
  "tile.store"(%y, %e, %true, %c0, %c64) {axes = array<i64: 0>,
      operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 0>} : (!row, !tile, i1, i64, i64) -> ()
  return
}

// Both stores run in one loop, which computes the exponential once.
// CHECK-LABEL: func.func @two_stores
// CHECK: math.exp {{.*}} {tile.fuse = "inline"}
// CHECK-NEXT: "tile.store"{{.*}} tile.fuse = "join"
// CHECK-NOT: tile.fuse
func.func @two_stores(%x: !row, %y: !row {tile.alias_group = 1}, %z: !row {tile.alias_group = 2}) {
  %c0 = arith.constant 0 : i64
  %c64 = arith.constant 64 : i64
  %zero = arith.constant 0.0 : f32
  %true = arith.constant true
  %v = "tile.load"(%x, %zero, %c0, %c64) {axes = array<i64: 0>,
      operandSegmentSizes = array<i32: 1, 1, 1, 1, 0>} : (!row, f32, i64, i64) -> !tile
  %e = math.exp %v : !tile
  "tile.store"(%y, %e, %true, %c0, %c64) {axes = array<i64: 0>,
      operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 0>} : (!row, !tile, i1, i64, i64) -> ()
  "tile.store"(%z, %e, %true, %c0, %c64) {axes = array<i64: 0>,
      operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 0>} : (!row, !tile, i1, i64, i64) -> ()
  return
}

// Each packet is read before it is written.
// CHECK-LABEL: func.func @in_place
// CHECK: "tile.load"{{.*}} tile.fuse = "inline"
func.func @in_place(%x: !row) {
  %c0 = arith.constant 0 : i64
  %c64 = arith.constant 64 : i64
  %zero = arith.constant 0.0 : f32
  %true = arith.constant true
  %v = "tile.load"(%x, %zero, %c0, %c64) {axes = array<i64: 0>,
      operandSegmentSizes = array<i32: 1, 1, 1, 1, 0>} : (!row, f32, i64, i64) -> !tile
  %e = math.exp %v : !tile
  "tile.store"(%x, %e, %true, %c0, %c64) {axes = array<i64: 0>,
      operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 0>} : (!row, !tile, i1, i64, i64) -> ()
  return
}

// CHECK-LABEL: func.func @shifted_in_place
// CHECK-NOT: tile.fuse
func.func @shifted_in_place(%x: !row) {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %c64 = arith.constant 64 : i64
  %zero = arith.constant 0.0 : f32
  %true = arith.constant true
  %v = "tile.load"(%x, %zero, %c0, %c64) {axes = array<i64: 0>,
      operandSegmentSizes = array<i32: 1, 1, 1, 1, 0>} : (!row, f32, i64, i64) -> !tile
  "tile.store"(%x, %v, %true, %c1, %c64) {axes = array<i64: 0>,
      operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 0>} : (!row, !tile, i1, i64, i64) -> ()
  return
}

// CHECK-LABEL: func.func @disjoint_halves
// CHECK: "tile.load"{{.*}} tile.fuse = "inline"
func.func @disjoint_halves(%x: !row) {
  %c0 = arith.constant 0 : i64
  %c64 = arith.constant 64 : i64
  %zero = arith.constant 0.0 : f32
  %true = arith.constant true
  %v = "tile.load"(%x, %zero, %c0, %c64) {axes = array<i64: 0>,
      operandSegmentSizes = array<i32: 1, 1, 1, 1, 0>} : (!row, f32, i64, i64) -> !tile
  "tile.store"(%x, %v, %true, %c64, %c64) {axes = array<i64: 0>,
      operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 0>} : (!row, !tile, i1, i64, i64) -> ()
  return
}

// The arguments may overlap, so the load keeps its snapshot and the stores their order.
// CHECK-LABEL: func.func @overlapping_arguments
// CHECK-NOT: tile.fuse
func.func @overlapping_arguments(%x: !row, %y: !row, %z: !row) {
  %c0 = arith.constant 0 : i64
  %c64 = arith.constant 64 : i64
  %zero = arith.constant 0.0 : f32
  %true = arith.constant true
  %v = "tile.load"(%x, %zero, %c0, %c64) {axes = array<i64: 0>,
      operandSegmentSizes = array<i32: 1, 1, 1, 1, 0>} : (!row, f32, i64, i64) -> !tile
  "tile.store"(%y, %v, %true, %c0, %c64) {axes = array<i64: 0>,
      operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 0>} : (!row, !tile, i1, i64, i64) -> ()
  "tile.store"(%z, %v, %true, %c0, %c64) {axes = array<i64: 0>,
      operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 0>} : (!row, !tile, i1, i64, i64) -> ()
  return
}

// CHECK-LABEL: func.func @other_domains
// CHECK-NOT: tile.fuse
func.func @other_domains(%y: !row, %z: !row {tile.alias_group = 1}) {
  %c0 = arith.constant 0 : i64
  %c32 = arith.constant 32 : i64
  %c64 = arith.constant 64 : i64
  %true = arith.constant true
  %long = arith.constant dense<1.0> : !tile
  %short = arith.constant dense<1.0> : tensor<32xf32>
  "tile.store"(%y, %long, %true, %c0, %c64) {axes = array<i64: 0>,
      operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 0>} : (!row, !tile, i1, i64, i64) -> ()
  "tile.store"(%z, %short, %true, %c0, %c32) {axes = array<i64: 0>,
      operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 0>} : (!row, tensor<32xf32>, i1, i64, i64) -> ()
  return
}

// CHECK-LABEL: func.func @left_out_of_the_plan
// CHECK-NOT: tile.fuse
func.func @left_out_of_the_plan(%x: !row, %y: !row {tile.alias_group = 1}) attributes {tile.plan = {fusion = ["map"]}} {
  %c0 = arith.constant 0 : i64
  %c64 = arith.constant 64 : i64
  %zero = arith.constant 0.0 : f32
  %true = arith.constant true
  %v = "tile.load"(%x, %zero, %c0, %c64) {axes = array<i64: 0>,
      operandSegmentSizes = array<i32: 1, 1, 1, 1, 0>} : (!row, f32, i64, i64) -> !tile
  "tile.store"(%y, %v, %true, %c0, %c64) {axes = array<i64: 0>,
      operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 0>} : (!row, !tile, i1, i64, i64) -> ()
  return
}

// A carried row joins the store that follows it. One that comes after the last store has its own loop.
// CHECK-LABEL: func.func @carried_rows
// CHECK: arith.addf {{.*}} {tile.fuse = "join"}
// CHECK: arith.mulf
// CHECK-NOT: tile.fuse
func.func @carried_rows(%x: !row, %y: !row {tile.alias_group = 1}, %n: i64) {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %c64 = arith.constant 64 : i64
  %zero = arith.constant 0.0 : f32
  %true = arith.constant true
  %first = "tile.reindex"(%zero, %c64) {axes = array<i64>} : (f32, i64) -> !tile
  %last:2 = scf.for %i = %c0 to %n step %c1 iter_args(%a = %first, %b = %first) -> (!tile, !tile) : i64 {
    %v = "tile.load"(%x, %zero, %i, %c64) {axes = array<i64: 0>,
        operandSegmentSizes = array<i32: 1, 1, 1, 1, 0>} : (!row, f32, i64, i64) -> !tile
    %sum = arith.addf %a, %v : !tile
    "tile.store"(%y, %v, %true, %i, %c64) {axes = array<i64: 0>,
        operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 0>} : (!row, !tile, i1, i64, i64) -> ()
    %product = arith.mulf %b, %v : !tile
    scf.yield %sum, %product : !tile, !tile
  }
  return
}
