// RUN: tile-opt %s --tile-shape-products | FileCheck %s

!halves = memref<?x?xf16, strided<[?, 1]>>
!sums = memref<?x?xf32, strided<[?, 1]>>

module attributes {tile.target = {packet_width = 32, block_lanes = 256, async_copies = true, matrix_lanes = 128}} {

// CHECK-LABEL: @few_rows_take_longer_trips
// CHECK: "tile.count"(%arg3, %c256_i64)
// CHECK: "tile.mma"{{.*}} {native} : (tensor<16x256xf16>, tensor<256x16xf16>
func.func @few_rows_take_longer_trips(%a: !halves, %b: !halves, %c: !sums {tile.alias_group = 1}, %depth: i64) attributes {tile.name = "few_rows_take_longer_trips"} {
  %true = arith.constant true
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %rows = arith.constant 16 : i64
  %size = arith.constant 128 : i64
  %zero = arith.constant 0.0 : f32
  %fill = arith.constant 0.0 : f16
  "tile.parallel"(%c1) ({
  ^bb0(%i: i64):
    %zeros = "tile.reindex"(%zero, %rows, %rows) {axes = array<i64>} : (f32, i64, i64) -> tensor<16x16xf32>
    %trips = "tile.count"(%depth, %size) : (i64, i64) -> i64
    %sums = scf.for %k = %c0 to %trips step %c1 iter_args(%total = %zeros) -> (tensor<16x16xf32>) : i64 {
      %start, %length = "tile.range"(%depth, %size, %k) : (i64, i64, i64) -> (i64, i64)
      %left = "tile.load"(%a, %fill, %c0, %start, %rows, %length)
        {axes = array<i64: 0, 1>, operandSegmentSizes = array<i32: 1, 1, 2, 2, 0>}
        : (!halves, f16, i64, i64, i64, i64) -> tensor<16x128xf16>
      %right = "tile.load"(%b, %fill, %start, %c0, %length, %rows)
        {axes = array<i64: 0, 1>, operandSegmentSizes = array<i32: 1, 1, 2, 2, 0>}
        : (!halves, f16, i64, i64, i64, i64) -> tensor<128x16xf16>
      %next = "tile.mma"(%left, %right, %total, %rows, %rows, %length) {native}
        : (tensor<16x128xf16>, tensor<128x16xf16>, tensor<16x16xf32>, i64, i64, i64) -> tensor<16x16xf32>
      scf.yield %next : tensor<16x16xf32>
    } {tile.pipeline}
    "tile.store"(%c, %sums, %true, %c0, %c0, %rows, %rows)
      {axes = array<i64: 0, 1>, operandSegmentSizes = array<i32: 1, 1, 1, 2, 2, 0>}
      : (!sums, tensor<16x16xf32>, i1, i64, i64, i64, i64) -> ()
    vector.yield
  }) : (i64) -> ()
  return
}

// CHECK-LABEL: @many_rows_take_shorter_ones
// CHECK-COUNT-2: scf.for
// CHECK: "tile.mma"{{.*}} {native} : (tensor<64x64xf16>, tensor<64x64xf16>
func.func @many_rows_take_shorter_ones(%a: !halves, %b: !halves, %c: !sums {tile.alias_group = 1}, %depth: i64) attributes {tile.name = "many_rows_take_shorter_ones"} {
  %true = arith.constant true
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %rows = arith.constant 64 : i64
  %size = arith.constant 128 : i64
  %zero = arith.constant 0.0 : f32
  %fill = arith.constant 0.0 : f16
  "tile.parallel"(%c1) ({
  ^bb0(%i: i64):
    %zeros = "tile.reindex"(%zero, %rows, %rows) {axes = array<i64>} : (f32, i64, i64) -> tensor<64x64xf32>
    %trips = "tile.count"(%depth, %size) : (i64, i64) -> i64
    %sums = scf.for %k = %c0 to %trips step %c1 iter_args(%total = %zeros) -> (tensor<64x64xf32>) : i64 {
      %start, %length = "tile.range"(%depth, %size, %k) : (i64, i64, i64) -> (i64, i64)
      %left = "tile.load"(%a, %fill, %c0, %start, %rows, %length)
        {axes = array<i64: 0, 1>, operandSegmentSizes = array<i32: 1, 1, 2, 2, 0>}
        : (!halves, f16, i64, i64, i64, i64) -> tensor<64x128xf16>
      %right = "tile.load"(%b, %fill, %start, %c0, %length, %rows)
        {axes = array<i64: 0, 1>, operandSegmentSizes = array<i32: 1, 1, 2, 2, 0>}
        : (!halves, f16, i64, i64, i64, i64) -> tensor<128x64xf16>
      %next = "tile.mma"(%left, %right, %total, %rows, %rows, %length) {native}
        : (tensor<64x128xf16>, tensor<128x64xf16>, tensor<64x64xf32>, i64, i64, i64) -> tensor<64x64xf32>
      scf.yield %next : tensor<64x64xf32>
    } {tile.pipeline}
    "tile.store"(%c, %sums, %true, %c0, %c0, %rows, %rows)
      {axes = array<i64: 0, 1>, operandSegmentSizes = array<i32: 1, 1, 1, 2, 2, 0>}
      : (!sums, tensor<64x64xf32>, i1, i64, i64, i64, i64) -> ()
    vector.yield
  }) : (i64) -> ()
  return
}

// CHECK-LABEL: @the_trips_choose_the_rows
// CHECK: "tile.mma"{{.*}} {native} : (tensor<16x128xf16>, tensor<128x16xf16>
func.func @the_trips_choose_the_rows(%a: !halves, %b: !halves, %c: !sums {tile.alias_group = 1}, %depth: i64) attributes {tile.name = "the_trips_choose_the_rows"} {
  %true = arith.constant true
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %rows = arith.constant 16 : i64
  %size = arith.constant 128 : i64
  %zero = arith.constant 0.0 : f32
  %fill = arith.constant 0.0 : f16
  "tile.parallel"(%c1) ({
  ^bb0(%i: i64):
    %zeros = "tile.reindex"(%zero, %rows, %rows) {axes = array<i64>} : (f32, i64, i64) -> tensor<16x16xf32>
    %trips = "tile.count"(%depth, %size) : (i64, i64) -> i64
    %sums = scf.for %k = %c0 to %trips step %c1 iter_args(%total = %zeros) -> (tensor<16x16xf32>) : i64 {
      %start, %length = "tile.range"(%depth, %size, %k) : (i64, i64, i64) -> (i64, i64)
      %left = "tile.load"(%a, %fill, %start, %start, %rows, %length)
        {axes = array<i64: 0, 1>, operandSegmentSizes = array<i32: 1, 1, 2, 2, 0>}
        : (!halves, f16, i64, i64, i64, i64) -> tensor<16x128xf16>
      %right = "tile.load"(%b, %fill, %start, %c0, %length, %rows)
        {axes = array<i64: 0, 1>, operandSegmentSizes = array<i32: 1, 1, 2, 2, 0>}
        : (!halves, f16, i64, i64, i64, i64) -> tensor<128x16xf16>
      %next = "tile.mma"(%left, %right, %total, %rows, %rows, %length) {native}
        : (tensor<16x128xf16>, tensor<128x16xf16>, tensor<16x16xf32>, i64, i64, i64) -> tensor<16x16xf32>
      scf.yield %next : tensor<16x16xf32>
    } {tile.pipeline}
    "tile.store"(%c, %sums, %true, %c0, %c0, %rows, %rows)
      {axes = array<i64: 0, 1>, operandSegmentSizes = array<i32: 1, 1, 1, 2, 2, 0>}
      : (!sums, tensor<16x16xf32>, i1, i64, i64, i64, i64) -> ()
    vector.yield
  }) : (i64) -> ()
  return
}

}
