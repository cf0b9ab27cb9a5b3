// RUN: tile-opt %s --tile-fuse-map | FileCheck %s
// An exponential is computed once where it fits in shared memory, and on a CPU.
// RUN: sed 's/65536/4096/g' %s | tile-opt --tile-fuse-map | FileCheck %s --check-prefix=ONCE
// RUN: sed 's/, block_lanes = 256, shared_bytes = 49152//' %s | tile-opt --tile-fuse-map | FileCheck %s --check-prefix=ONCE

!row = memref<?xf32, strided<[1]>>
!tile = tensor<65536xf32>

module attributes {tile.target = {packet_width = 32, block_lanes = 256, shared_bytes = 49152}} {
  // CHECK: math.exp {{.*}} {tile.fuse = "inline"}
  // ONCE: math.exp %{{[0-9]+}} : tensor
  func.func @long_row(%x: !row, %y: !row {tile.alias_group = 1}) {
    %c0 = arith.constant 0 : i64
    %width = arith.constant 65536 : i64
    %zero = arith.constant 0.0 : f32
    %true = arith.constant true
    %v = "tile.load"(%x, %zero, %c0, %width) {axes = array<i64: 0>,
        operandSegmentSizes = array<i32: 1, 1, 1, 1, 0>} : (!row, f32, i64, i64) -> !tile
    %e = math.exp %v : !tile
    %sum = "tile.reduce"(%e, %zero, %width) ({
    ^bb0(%left: f32, %right: f32):
      %both = arith.addf %left, %right : f32
      vector.yield %both : f32
    }) {axes = array<i64: 0>, identity = [-0.0 : f32], policy = "unordered_tree"} : (!tile, f32, i64) -> f32
    %sums = "tile.reindex"(%sum, %width) {axes = array<i64>} : (f32, i64) -> !tile
    %shares = arith.divf %e, %sums : !tile
    "tile.store"(%y, %shares, %true, %c0, %width) {axes = array<i64: 0>,
        operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 0>} : (!row, !tile, i1, i64, i64) -> ()
    return
  }
}
