// Prefetches and streaming stores: only when the plan asks for them, and only on arrays too large for the caches.
// RUN: tile-opt %s --tile-to-xir="stages=1 stream=false" \
// RUN:   | FileCheck %s --implicit-check-not=xir.prefetch --implicit-check-not=streaming --implicit-check-not=xir.address
// RUN: tile-opt %s --tile-to-xir="stages=2" | FileCheck %s --check-prefixes=CHECK,FETCH
// RUN: tile-opt %s --tile-to-xir="stream=true" | FileCheck %s --check-prefixes=CHECK,STREAM
// RUN: tile-opt %s --tile-to-xir="stages=2 stream=true" | FileCheck %s --check-prefixes=CHECK,BOTH

!row = memref<?xf32, strided<[1]>>
!tile = tensor<65536xf32>

// The output's address says where its first whole cache line starts.
// CHECK-LABEL: func.func @large(
// CHECK-SAME: %[[X:[^:]*]]: !llvm.ptr, %{{[^!]*}}, %[[Y:[^:]*]]: !llvm.ptr
// FETCH: scf.for
// FETCH: "xir.prefetch"(%[[X]],
// BOTH: "xir.prefetch"(%[[X]],
// STREAM: "xir.address"(%[[Y]])
// STREAM: scf.for
// STREAM: "xir.store"(%[[Y]], {{.*}} {streaming} : (!llvm.ptr, i64, vector<8xf32>)
func.func @large(%x: !row {tile.typical = array<i64: 1000000000>},
    %y: !row {tile.alias_group = 1, tile.align = 4, tile.typical = array<i64: 1000000000>}) {
  %c0 = arith.constant 0 : i64
  %size = arith.constant 65536 : i64
  %zero = arith.constant 0.0 : f32
  %true = arith.constant true
  %v = "tile.load"(%x, %zero, %c0, %size) {axes = array<i64: 0>, in_bounds = array<i64: 1>, tile.fuse = "inline",
      operandSegmentSizes = array<i32: 1, 1, 1, 1, 0>} : (!row, f32, i64, i64) -> !tile
  "tile.store"(%y, %v, %true, %c0, %size) {axes = array<i64: 0>, in_bounds = array<i64: 1>,
      operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 0>} : (!row, !tile, i1, i64, i64) -> ()
  return
}

// CHECK-LABEL: func.func @small(
// CHECK-NOT: xir.prefetch
// CHECK-NOT: streaming
func.func @small(%x: !row {tile.typical = array<i64: 1024>},
    %y: !row {tile.alias_group = 1, tile.align = 4, tile.typical = array<i64: 1024>}) {
  %c0 = arith.constant 0 : i64
  %size = arith.constant 1024 : i64
  %zero = arith.constant 0.0 : f32
  %true = arith.constant true
  %v = "tile.load"(%x, %zero, %c0, %size) {axes = array<i64: 0>, in_bounds = array<i64: 1>, tile.fuse = "inline",
      operandSegmentSizes = array<i32: 1, 1, 1, 1, 0>} : (!row, f32, i64, i64) -> tensor<1024xf32>
  "tile.store"(%y, %v, %true, %c0, %size) {axes = array<i64: 0>, in_bounds = array<i64: 1>,
      operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 0>} : (!row, tensor<1024xf32>, i1, i64, i64) -> ()
  return
}

// The load has just brought these lines into the cache.
// CHECK-LABEL: func.func @in_place(
// CHECK-NOT: streaming
func.func @in_place(%x: !row {tile.typical = array<i64: 1000000000>},
    %y: !row {tile.alias_group = 1, tile.align = 4, tile.typical = array<i64: 1000000000>}) {
  %c0 = arith.constant 0 : i64
  %size = arith.constant 65536 : i64
  %zero = arith.constant 0.0 : f32
  %true = arith.constant true
  %v = "tile.load"(%x, %zero, %c0, %size) {axes = array<i64: 0>, in_bounds = array<i64: 1>, tile.fuse = "inline",
      operandSegmentSizes = array<i32: 1, 1, 1, 1, 0>} : (!row, f32, i64, i64) -> !tile
  "tile.store"(%x, %v, %true, %c0, %size) {axes = array<i64: 0>, in_bounds = array<i64: 1>,
      operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 0>} : (!row, !tile, i1, i64, i64) -> ()
  return
}

// Beside streaming stores, three rows are left to the hardware.
// CHECK-LABEL: func.func @three_rows(
// BOTH-NOT: xir.prefetch
func.func @three_rows(%a: !row {tile.typical = array<i64: 1000000000>},
    %b: !row {tile.typical = array<i64: 1000000000>}, %c: !row {tile.typical = array<i64: 1000000000>},
    %y: !row {tile.alias_group = 1, tile.align = 4, tile.typical = array<i64: 1000000000>}) {
  %c0 = arith.constant 0 : i64
  %size = arith.constant 65536 : i64
  %zero = arith.constant 0.0 : f32
  %true = arith.constant true
  %u = "tile.load"(%a, %zero, %c0, %size) {axes = array<i64: 0>, in_bounds = array<i64: 1>, tile.fuse = "inline",
      operandSegmentSizes = array<i32: 1, 1, 1, 1, 0>} : (!row, f32, i64, i64) -> !tile
  %v = "tile.load"(%b, %zero, %c0, %size) {axes = array<i64: 0>, in_bounds = array<i64: 1>, tile.fuse = "inline",
      operandSegmentSizes = array<i32: 1, 1, 1, 1, 0>} : (!row, f32, i64, i64) -> !tile
  %w = "tile.load"(%c, %zero, %c0, %size) {axes = array<i64: 0>, in_bounds = array<i64: 1>, tile.fuse = "inline",
      operandSegmentSizes = array<i32: 1, 1, 1, 1, 0>} : (!row, f32, i64, i64) -> !tile
  %r = math.fma %u, %v, %w {tile.fuse = "inline"} : !tile
  "tile.store"(%y, %r, %true, %c0, %size) {axes = array<i64: 0>, in_bounds = array<i64: 1>,
      operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 0>} : (!row, !tile, i1, i64, i64) -> ()
  return
}
