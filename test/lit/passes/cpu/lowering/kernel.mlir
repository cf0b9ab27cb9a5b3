// RUN: split-file %s %t
// RUN: tile-opt %t/accesses.mlir --tile-to-xir | FileCheck %t/accesses.mlir
// RUN: tile-opt %t/nests.mlir --tile-to-xir | FileCheck %t/nests.mlir
// RUN: tile-opt %t/reductions.mlir --tile-to-xir="partitions=2" | FileCheck %t/reductions.mlir
// RUN: tile-opt %t/products.mlir --tile-to-xir | FileCheck %t/products.mlir
// RUN: tile-opt %t/errors.mlir --tile-to-xir --split-input-file --verify-diagnostics

//--- accesses.mlir
!integers = memref<?x?xi64, strided<[?, 1]>>
!row = memref<?xf32, strided<[1]>>
!strided = memref<?xf32, strided<[?]>>
!matrix = memref<?x?xf32, strided<[?, 1]>>
!tile = tensor<64xf32>

// An array becomes its address, extents and strides.
// CHECK-LABEL: func.func @scalars
// CHECK-SAME: (%[[X:.*]]: !llvm.ptr, %[[EXTENT:.*]]: i64, %{{.*}}: i64, %[[I:.*]]: i64)
// CHECK: %[[WITHIN:.*]] = arith.cmpi ult, %[[I]], %[[EXTENT]]
// CHECK: %[[V:.*]] = "xir.load"(%[[X]], %[[I]], %[[WITHIN]]) : (!llvm.ptr, i64, i1) -> f32
// CHECK: "xir.store"(%[[X]], %c0_i64, %[[V]]) : (!llvm.ptr, i64, f32) -> ()
func.func @scalars(%x: !row, %i: i64) {
  %c0 = arith.constant 0 : i64
  %zero = arith.constant 0.0 : f32
  %true = arith.constant true
  %v = "tile.load"(%x, %zero, %i) {axes = array<i64: -1>,
      operandSegmentSizes = array<i32: 1, 1, 1, 0, 0>} : (!row, f32, i64) -> f32
  "tile.store"(%x, %v, %true, %c0) {axes = array<i64: -1>, in_bounds = array<i64: 1>,
      operandSegmentSizes = array<i32: 1, 1, 1, 1, 0, 0>} : (!row, f32, i1, i64) -> ()
  return
}

// CHECK-LABEL: func.func @interior_and_edge
// CHECK-NOT: xir.snapshot
// CHECK: scf.for %[[AT:.*]] = %c0_i64 to %[[WHOLE:.*]] step %c8_i64
// CHECK-NEXT: %[[V:.*]] = "xir.load"(%arg0, %[[AT]]) : (!llvm.ptr, i64) -> vector<8xf32>
// CHECK-NEXT: %[[E:.*]] = math.exp %[[V]] : vector<8xf32>
// CHECK-NEXT: "xir.store"(%arg0, %[[AT]], %[[E]]) :
// CHECK: scf.for %[[EDGE:.*]] = %[[WHOLE]] to
// CHECK: "xir.load"(%arg0, %[[EDGE]], %[[MASK:.*]]) : (!llvm.ptr, i64, vector<8xi1>)
// CHECK: "xir.store"(%arg0, %[[EDGE]], %{{.*}}, %[[MASK]])
func.func @interior_and_edge(%x: !row, %n: i64) {
  %c0 = arith.constant 0 : i64
  %c64 = arith.constant 64 : i64
  %zero = arith.constant 0.0 : f32
  %true = arith.constant true
  %r:2 = "tile.range"(%n, %c64, %c0) : (i64, i64, i64) -> (i64, i64)
  %v = "tile.load"(%x, %zero, %c0, %r#1) {axes = array<i64: 0>, in_bounds = array<i64: 1>, tile.fuse = "inline",
      operandSegmentSizes = array<i32: 1, 1, 1, 1, 0>} : (!row, f32, i64, i64) -> !tile
  %e = math.exp %v {tile.fuse = "inline"} : !tile
  "tile.store"(%x, %e, %true, %c0, %r#1) {axes = array<i64: 0>, in_bounds = array<i64: 1>,
      operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 0>} : (!row, !tile, i1, i64, i64) -> ()
  return
}

// With no marks each tile has a snapshot and a loop. A length of whole packets needs no mask.
// CHECK-LABEL: func.func @unfused
// CHECK-NOT: xi1>
// CHECK: %[[LOADED:.*]] = "xir.snapshot"
// CHECK: scf.for
// CHECK: "xir.store"(%[[LOADED]],
// CHECK: %[[EXP:.*]] = "xir.snapshot"
// CHECK: scf.for
// CHECK: "xir.load"(%[[LOADED]],
// CHECK: "xir.store"(%[[EXP]],
// CHECK: scf.for
// CHECK: "xir.load"(%[[EXP]],
// CHECK-NOT: xi1>
// CHECK: return
func.func @unfused(%x: !row) {
  %c0 = arith.constant 0 : i64
  %c64 = arith.constant 64 : i64
  %zero = arith.constant 0.0 : f32
  %true = arith.constant true
  %v = "tile.load"(%x, %zero, %c0, %c64) {axes = array<i64: 0>, in_bounds = array<i64: 1>,
      operandSegmentSizes = array<i32: 1, 1, 1, 1, 0>} : (!row, f32, i64, i64) -> !tile
  %e = math.exp %v : !tile
  "tile.store"(%x, %e, %true, %c0, %c64) {axes = array<i64: 0>, in_bounds = array<i64: 1>,
      operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 0>} : (!row, !tile, i1, i64, i64) -> ()
  return
}

// CHECK-LABEL: func.func @unrolled
// CHECK: scf.for {{.*}} step %c16_i64
// CHECK-COUNT-2: "xir.store"
// CHECK-NOT: "xir.store"
// CHECK: return
func.func @unrolled(%x: !row) attributes {tile.plan = {unroll = 2}} {
  %c0 = arith.constant 0 : i64
  %c64 = arith.constant 64 : i64
  %true = arith.constant true
  %ones = arith.constant dense<1.0> : !tile
  "tile.store"(%x, %ones, %true, %c0, %c64) {axes = array<i64: 0>, in_bounds = array<i64: 1>,
      operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 0>} : (!row, !tile, i1, i64, i64) -> ()
  return
}

// Bounds are tested once for the tile, and packet by packet only where that fails.
// CHECK-LABEL: func.func @versioned_bounds
// CHECK-COUNT-2: arith.cmpi ult, {{.*}} : i64
// CHECK: scf.if
// CHECK-NOT: xi1>
// CHECK: "xir.store"({{.*}}) : (!llvm.ptr, i64, vector<8xf32>) -> ()
// CHECK: } else {
// CHECK: %[[MASK:.*]] = arith.cmpi ult, {{.*}} : vector<8xi64>
// CHECK: "xir.store"({{.*}}, %[[MASK]])
func.func @versioned_bounds(%x: !row, %start: i64) {
  %c48 = arith.constant 48 : i64
  %true = arith.constant true
  %ones = arith.constant dense<1.0> : tensor<48xf32>
  "tile.store"(%x, %ones, %true, %start, %c48) {axes = array<i64: 0>,
      operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 0>} : (!row, tensor<48xf32>, i1, i64, i64) -> ()
  return
}

// A longer row has an interior with no tests, and only its ends have them.
// CHECK-LABEL: func.func @interior
// CHECK-NOT: xi1>
// CHECK: scf.for
// CHECK: "xir.store"({{.*}}) : (!llvm.ptr, i64, vector<8xf32>) -> ()
// CHECK: arith.cmpi ult, {{.*}} : vector<8xi64>
func.func @interior(%x: !row, %start: i64) {
  %c64 = arith.constant 64 : i64
  %true = arith.constant true
  %ones = arith.constant dense<1.0> : !tile
  "tile.store"(%x, %ones, %true, %start, %c64) {axes = array<i64: 0>,
      operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 0>} : (!row, !tile, i1, i64, i64) -> ()
  return
}

// CHECK-LABEL: func.func @unknown_strides
// CHECK: %[[V:.*]] = "xir.gather"(%arg0, %[[OFFSETS:.*]]) : (!llvm.ptr, vector<8xi64>) -> vector<8xf32>
// CHECK: "xir.scatter"(%arg0, %[[OFFSETS]], %[[V]])
func.func @unknown_strides(%x: !strided) {
  %c0 = arith.constant 0 : i64
  %c64 = arith.constant 64 : i64
  %zero = arith.constant 0.0 : f32
  %true = arith.constant true
  %v = "tile.load"(%x, %zero, %c0, %c64) {axes = array<i64: 0>, in_bounds = array<i64: 1>, tile.fuse = "inline",
      operandSegmentSizes = array<i32: 1, 1, 1, 1, 0>} : (!strided, f32, i64, i64) -> !tile
  "tile.store"(%x, %v, %true, %c0, %c64) {axes = array<i64: 0>, in_bounds = array<i64: 1>,
      operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 0>} : (!strided, !tile, i1, i64, i64) -> ()
  return
}

// CHECK-LABEL: func.func @reversal
// CHECK-NOT: xir.gather
// CHECK: %[[V:.*]] = "xir.load"
// CHECK: vector.shuffle %[[V]], %[[V]] [7, 6, 5, 4, 3, 2, 1, 0]
func.func @reversal(%x: !row, %y: !row {tile.alias_group = 1}) {
  %c0 = arith.constant 0 : i64
  %c63 = arith.constant 63 : i64
  %c64 = arith.constant 64 : i64
  %zero = arith.constant 0.0 : f32
  %true = arith.constant true
  %v = "tile.load"(%x, %zero, %c63, %c64) {axes = array<i64: 0>, steps = array<i64: -1>,
      in_bounds = array<i64: 1>, tile.fuse = "inline",
      operandSegmentSizes = array<i32: 1, 1, 1, 1, 0>} : (!row, f32, i64, i64) -> !tile
  "tile.store"(%y, %v, %true, %c0, %c64) {axes = array<i64: 0>, in_bounds = array<i64: 1>,
      operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 0>} : (!row, !tile, i1, i64, i64) -> ()
  return
}

// CHECK-LABEL: func.func @transposition
// CHECK-NOT: xir.gather
// CHECK-COUNT-8: "xir.load"({{.*}}) : (!llvm.ptr, i64) -> vector<8xf32>
// CHECK-NEXT: %[[COLUMNS:.*]]:8 = "xir.transpose"
// CHECK: "xir.store"(%{{.*}}, %[[COLUMNS]]#0)
// CHECK: "xir.store"(%{{.*}}, %[[COLUMNS]]#7)
func.func @transposition(%x: !matrix, %y: !matrix {tile.alias_group = 1}) {
  %c0 = arith.constant 0 : i64
  %c64 = arith.constant 64 : i64
  %zero = arith.constant 0.0 : f32
  %true = arith.constant true
  %v = "tile.load"(%x, %zero, %c0, %c0, %c64, %c64) {axes = array<i64: 1, 0>,
      in_bounds = array<i64: 1, 1>, tile.fuse = "inline",
      operandSegmentSizes = array<i32: 1, 1, 2, 2, 0>} : (!matrix, f32, i64, i64, i64, i64) -> tensor<64x64xf32>
  "tile.store"(%y, %v, %true, %c0, %c0, %c64, %c64) {axes = array<i64: 0, 1>, in_bounds = array<i64: 1, 1>,
      operandSegmentSizes = array<i32: 1, 1, 1, 2, 2, 0>} : (!matrix, tensor<64x64xf32>, i1, i64, i64, i64, i64) -> ()
  return
}

// Positions need no memory, and a reshape only renames them.
// CHECK-LABEL: func.func @iota_and_reshape
// CHECK: %[[POSITIONS:.*]] = arith.constant dense<[0, 1, 2, 3, 4, 5, 6, 7]>
// CHECK-NOT: xir.snapshot
// CHECK: "xir.store"(%arg0, %c0_i64, %[[POSITIONS]])
func.func @iota_and_reshape(%y: !integers) {
  %c0 = arith.constant 0 : i64
  %c2 = arith.constant 2 : i64
  %c8 = arith.constant 8 : i64
  %c16 = arith.constant 16 : i64
  %true = arith.constant true
  %v = "tile.iota"(%c16) : (i64) -> tensor<16xi64>
  %rows = "tile.reshape"(%v, %c2, %c8) {tile.fuse = "inline"} : (tensor<16xi64>, i64, i64) -> tensor<2x8xi64>
  "tile.store"(%y, %rows, %true, %c0, %c0, %c2, %c8) {axes = array<i64: 0, 1>, in_bounds = array<i64: 1, 1>,
      operandSegmentSizes = array<i32: 1, 1, 1, 2, 2, 0>} : (!integers, tensor<2x8xi64>, i1, i64, i64, i64, i64) -> ()
  return
}

// A run-time position in a tile reads its snapshot, under a test against its length.
// CHECK-LABEL: func.func @gather_and_atomic
// CHECK-SAME: %[[I:[a-z0-9]+]]: i64)
// CHECK: %[[TILE:.*]] = "xir.snapshot"
// CHECK: %[[EXISTS:.*]] = arith.cmpi ult, %[[I]], %c64_i64
// CHECK: "xir.load"(%[[TILE]], %[[I]], %[[EXISTS]])
// CHECK: "xir.atomic"(%arg0, {{.*}}) {kind = "add"}
func.func @gather_and_atomic(%x: !row, %i: i64) {
  %c0 = arith.constant 0 : i64
  %c64 = arith.constant 64 : i64
  %zero = arith.constant 0.0 : f32
  %true = arith.constant true
  %v = "tile.load"(%x, %zero, %c0, %c64) {axes = array<i64: 0>, in_bounds = array<i64: 1>,
      operandSegmentSizes = array<i32: 1, 1, 1, 1, 0>} : (!row, f32, i64, i64) -> !tile
  %one = "tile.gather"(%v, %c64, %i) {axes = array<i64: -1>, operandSegmentSizes = array<i32: 1, 1, 1, 0, 0>}
      : (!tile, i64, i64) -> f32
  "tile.atomic"(%x, %one, %true, %c0) {axes = array<i64: -1>, kind = "add",
      operandSegmentSizes = array<i32: 1, 1, 1, 1, 0, 0>} : (!row, f32, i1, i64) -> ()
  return
}

// CHECK-LABEL: func.func @sixteen_bit_floats
// CHECK: %[[NARROW:.*]] = "xir.narrow"({{.*}}) {format = "bf16"} : (vector<8xf32>) -> vector<8xi16>
// CHECK: %[[WIDE:.*]] = "xir.widen"(%[[NARROW]]) {format = "bf16"}
// CHECK: "xir.store"(%{{.*}}, %[[WIDE]])
func.func @sixteen_bit_floats(%x: !row) {
  %c0 = arith.constant 0 : i64
  %c64 = arith.constant 64 : i64
  %zero = arith.constant 0.0 : f32
  %true = arith.constant true
  %v = "tile.load"(%x, %zero, %c0, %c64) {axes = array<i64: 0>, in_bounds = array<i64: 1>, tile.fuse = "inline",
      operandSegmentSizes = array<i32: 1, 1, 1, 1, 0>} : (!row, f32, i64, i64) -> !tile
  %narrow = arith.truncf %v {tile.fuse = "inline"} : !tile to tensor<64xbf16>
  %wide = arith.extf %narrow {tile.fuse = "inline"} : tensor<64xbf16> to !tile
  "tile.store"(%x, %wide, %true, %c0, %c64) {axes = array<i64: 0>, in_bounds = array<i64: 1>,
      operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 0>} : (!row, !tile, i1, i64, i64) -> ()
  return
}

//--- nests.mlir
!row = memref<?xf32, strided<[1]>>
!tile = tensor<64xf32>

// A task's grain is its blocks times the packets in each.
// CHECK-LABEL: func.func @a_program_a_packet
// CHECK: "xir.launch"(%c20_i64, %c6_i64)
// CHECK-NEXT: ^bb0(%[[PROGRAM:.*]]: i64):
// CHECK: "xir.load"(%arg0, %[[PROGRAM]]) : (!llvm.ptr, i64) -> f32
func.func @a_program_a_packet(%x: !row) attributes {tile.plan = {block_size = 16, blocks_per_task = 3}} {
  %c20 = arith.constant 20 : i64
  %zero = arith.constant 0.0 : f32
  %true = arith.constant true
  "tile.parallel"(%c20) ({
  ^bb0(%i: i64):
    %v = "tile.load"(%x, %zero, %i) {axes = array<i64: -1>, in_bounds = array<i64: 1>,
        operandSegmentSizes = array<i32: 1, 1, 1, 0, 0>} : (!row, f32, i64) -> f32
    "tile.store"(%x, %v, %true, %i) {axes = array<i64: -1>, in_bounds = array<i64: 1>,
        operandSegmentSizes = array<i32: 1, 1, 1, 1, 0, 0>} : (!row, f32, i1, i64) -> ()
    vector.yield
  }) {tile.local_lanes = 8} : (i64) -> ()
  return
}

// Twenty programs fill three packets, and the lanes past the last are masked.
// CHECK-LABEL: func.func @a_program_a_lane
// CHECK: "xir.launch"(%c3_i64, %c1_i64)
// CHECK-NEXT: ^bb0(%[[PACKET:.*]]: i64):
// CHECK: %[[FIRST:.*]] = arith.muli %[[PACKET]], %c8_i64
// CHECK: %[[V:.*]] = "xir.load"(%arg0, %[[FIRST]], %[[LIVE:.*]]) : (!llvm.ptr, i64, vector<8xi1>) -> vector<8xf32>
// CHECK: "xir.store"(%arg0, %[[FIRST]], %[[V]], %[[LIVE]])
func.func @a_program_a_lane(%x: !row) {
  %c20 = arith.constant 20 : i64
  %zero = arith.constant 0.0 : f32
  %true = arith.constant true
  "tile.parallel"(%c20) ({
  ^bb0(%i: i64):
    %v = "tile.load"(%x, %zero, %i) {axes = array<i64: -1>, in_bounds = array<i64: 1>,
        operandSegmentSizes = array<i32: 1, 1, 1, 0, 0>} : (!row, f32, i64) -> f32
    "tile.store"(%x, %v, %true, %i) {axes = array<i64: -1>, in_bounds = array<i64: 1>,
        operandSegmentSizes = array<i32: 1, 1, 1, 1, 0, 0>} : (!row, f32, i1, i64) -> ()
    vector.yield
  }) {tile.local_lanes = 1} : (i64) -> ()
  return
}

// Programs that branch apart cannot share a packet.
// CHECK-LABEL: func.func @divergent
// CHECK: "xir.launch"(%c20_i64,
// CHECK-NOT: vector<
// CHECK: scf.if
// CHECK: "xir.store"({{.*}}) : (!llvm.ptr, i64, f32) -> ()
func.func @divergent(%x: !row, %n: i64) {
  %c20 = arith.constant 20 : i64
  %zero = arith.constant 0.0 : f32
  %true = arith.constant true
  "tile.parallel"(%c20) ({
  ^bb0(%i: i64):
    %early = arith.cmpi slt, %i, %n : i64
    scf.if %early {
      "tile.store"(%x, %zero, %true, %i) {axes = array<i64: -1>, in_bounds = array<i64: 1>,
          operandSegmentSizes = array<i32: 1, 1, 1, 1, 0, 0>} : (!row, f32, i1, i64) -> ()
    }
    vector.yield
  }) {tile.local_lanes = 1} : (i64) -> ()
  return
}

// CHECK-LABEL: func.func @nested
// CHECK: %[[WORKERS:.*]] = "xir.workers"
// CHECK: "xir.launch"
// CHECK-NOT: xir.launch
// CHECK: scf.for %[[J:.*]] = %c0_i64 to %[[WORKERS]]
// CHECK: %[[RECORD:.*]] = "xir.snapshot"
// CHECK: "xir.store"(%[[RECORD]], %c0_i64, %[[J]])
// CHECK: "xir.print"(%[[RECORD]])
func.func @nested(%n: i64) {
  %workers = "tile.workers"() : () -> i64
  "tile.parallel"(%n) ({
  ^bb0(%i: i64):
    "tile.parallel"(%workers) ({
    ^bb0(%j: i64):
      "tile.print"(%j) {pieces = "[{\"dtype\": \"i64\"}]",
          operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0>} : (i64) -> ()
      vector.yield
    }) : (i64) -> ()
    vector.yield
  }) : (i64) -> ()
  return
}

// A carried tile lives in one snapshot, which each step overwrites.
// CHECK-LABEL: func.func @carry
// CHECK: %[[CARRY:.*]] = "xir.snapshot"
// CHECK-NOT: xir.snapshot
// CHECK: scf.for %{{.*}} = %c0_i64 to %arg3 step
// CHECK-NOT: xir.snapshot
// CHECK: %[[OLD:.*]] = "xir.load"(%[[CARRY]], %[[AT:.*]]) :
// CHECK-NEXT: %[[NEW:.*]] = math.exp %[[OLD]]
// CHECK-NEXT: "xir.store"(%[[CARRY]], %[[AT]], %[[NEW]])
func.func @carry(%x: !row, %n: i64) {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %c64 = arith.constant 64 : i64
  %true = arith.constant true
  %ones = arith.constant dense<1.0> : !tile
  %last = scf.for %i = %c0 to %n step %c1 iter_args(%v = %ones) -> !tile : i64 {
    %e = math.exp %v : !tile
    scf.yield %e : !tile
  }
  "tile.store"(%x, %last, %true, %c0, %c64) {axes = array<i64: 0>, in_bounds = array<i64: 1>,
      operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 0>} : (!row, !tile, i1, i64, i64) -> ()
  return
}

//--- reductions.mlir
!row = memref<?xf32, strided<[1]>>
!matrix = memref<?x?xf32, strided<[?, 1]>>
!tile = tensor<1024xf32>

// Two accumulators start at the identity, and their lanes are merged after the loop.
// CHECK-LABEL: func.func @unordered
// CHECK: %[[MINUS_ZERO:.*]] = arith.constant -0.000000e+00
// CHECK: %[[IDENTITY:.*]] = vector.broadcast %[[MINUS_ZERO]]
// CHECK-NOT: xir.snapshot
// CHECK: %[[SUMS:.*]]:2 = scf.for {{.*}} step %c16_i64 iter_args(%{{.*}} = %[[IDENTITY]], %{{.*}} = %[[IDENTITY]])
// CHECK: arith.addf %[[SUMS]]#0, %[[SUMS]]#1
// CHECK-COUNT-3: vector.shuffle
func.func @unordered(%x: !row) {
  %c0 = arith.constant 0 : i64
  %c1024 = arith.constant 1024 : i64
  %zero = arith.constant 0.0 : f32
  %v = "tile.load"(%x, %zero, %c0, %c1024) {axes = array<i64: 0>, in_bounds = array<i64: 1>, tile.fuse = "inline",
      operandSegmentSizes = array<i32: 1, 1, 1, 1, 0>} : (!row, f32, i64, i64) -> !tile
  %sum = "tile.reduce"(%v, %zero, %c1024) ({
  ^bb0(%left: f32, %right: f32):
    %both = arith.addf %left, %right : f32
    vector.yield %both : f32
  }) {axes = array<i64: 0>, identity = [-0.0 : f32], policy = "unordered_tree"} : (!tile, f32, i64) -> f32
  return
}

// Neighbours are paired in whole packets, first within each 128 bits.
// CHECK-LABEL: func.func @ordered_tree
// CHECK: %[[EVEN:.*]] = vector.shuffle %[[LOW:.*]], %[[HIGH:.*]] [0, 2, 8, 10, 4, 6, 12, 14]
// CHECK-NEXT: %[[ODD:.*]] = vector.shuffle %[[LOW]], %[[HIGH]] [1, 3, 9, 11, 5, 7, 13, 15]
// CHECK-NEXT: arith.addf %[[EVEN]], %[[ODD]]
// CHECK: vector.shuffle {{.*}} [0, 1, 2, 3, 8, 9, 10, 11]
func.func @ordered_tree(%x: !row) {
  %c0 = arith.constant 0 : i64
  %c1024 = arith.constant 1024 : i64
  %zero = arith.constant 0.0 : f32
  %v = "tile.load"(%x, %zero, %c0, %c1024) {axes = array<i64: 0>, in_bounds = array<i64: 1>, tile.fuse = "inline",
      operandSegmentSizes = array<i32: 1, 1, 1, 1, 0>} : (!row, f32, i64, i64) -> !tile
  %sum = "tile.reduce"(%v, %zero, %c1024) ({
  ^bb0(%left: f32, %right: f32):
    %both = arith.addf %left, %right : f32
    vector.yield %both : f32
  }) {axes = array<i64: 0>, identity = [-0.0 : f32], policy = "ordered_tree"} : (!tile, f32, i64) -> f32
  return
}

// CHECK-LABEL: func.func @fold_left
// CHECK: scf.for %[[AT:.*]] = {{.*}} iter_args(%[[TOTAL:.*]] = %{{.*}}) -> (f32)
// CHECK: %[[NEXT:.*]] = "xir.load"(%arg0, %[[AT]])
// CHECK: arith.addf %[[TOTAL]], %[[NEXT]] : f32
func.func @fold_left(%x: !row) {
  %c0 = arith.constant 0 : i64
  %c1024 = arith.constant 1024 : i64
  %zero = arith.constant 0.0 : f32
  %v = "tile.load"(%x, %zero, %c0, %c1024) {axes = array<i64: 0>, in_bounds = array<i64: 1>, tile.fuse = "inline",
      operandSegmentSizes = array<i32: 1, 1, 1, 1, 0>} : (!row, f32, i64, i64) -> !tile
  %sum = "tile.reduce"(%v, %zero, %c1024) ({
  ^bb0(%left: f32, %right: f32):
    %both = arith.addf %left, %right : f32
    vector.yield %both : f32
  }) {axes = array<i64: 0>, identity = [-0.0 : f32], policy = "fold_left"} : (!tile, f32, i64) -> f32
  return
}

// CHECK-LABEL: func.func @fold_right
// CHECK: scf.for {{.*}} iter_args(%[[TOTAL:.*]] = %{{.*}}) -> (f32)
// CHECK: arith.subi
// CHECK: %[[NEXT:.*]] = "xir.load"
// CHECK: arith.addf %[[NEXT]], %[[TOTAL]] : f32
func.func @fold_right(%x: !row) {
  %c0 = arith.constant 0 : i64
  %c1024 = arith.constant 1024 : i64
  %zero = arith.constant 0.0 : f32
  %v = "tile.load"(%x, %zero, %c0, %c1024) {axes = array<i64: 0>, in_bounds = array<i64: 1>, tile.fuse = "inline",
      operandSegmentSizes = array<i32: 1, 1, 1, 1, 0>} : (!row, f32, i64, i64) -> !tile
  %sum = "tile.reduce"(%v, %zero, %c1024) ({
  ^bb0(%left: f32, %right: f32):
    %both = arith.addf %left, %right : f32
    vector.yield %both : f32
  }) {axes = array<i64: 0>, identity = [-0.0 : f32], policy = "fold_right"} : (!tile, f32, i64) -> f32
  return
}

// The joined tile is computed once, and kept for the store.
// CHECK-LABEL: func.func @joined
// CHECK: %[[KEPT:.*]] = "xir.snapshot"
// CHECK: scf.for {{.*}} iter_args
// CHECK: %[[E:.*]] = math.exp
// CHECK: "xir.store"(%[[KEPT]], %{{.*}}, %[[E]])
// CHECK: scf.yield
// CHECK-NOT: math.exp
// CHECK: "xir.load"(%[[KEPT]],
func.func @joined(%x: !row) {
  %c0 = arith.constant 0 : i64
  %c1024 = arith.constant 1024 : i64
  %zero = arith.constant 0.0 : f32
  %true = arith.constant true
  %v = "tile.load"(%x, %zero, %c0, %c1024) {axes = array<i64: 0>, in_bounds = array<i64: 1>, tile.fuse = "inline",
      operandSegmentSizes = array<i32: 1, 1, 1, 1, 0>} : (!row, f32, i64, i64) -> !tile
  %e = math.exp %v {tile.fuse = "join"} : !tile
  %sum = "tile.reduce"(%e, %zero, %c1024) ({
  ^bb0(%left: f32, %right: f32):
    %both = arith.addf %left, %right : f32
    vector.yield %both : f32
  }) {axes = array<i64: 0>, identity = [-0.0 : f32], policy = "unordered_tree"} : (!tile, f32, i64) -> f32
  "tile.store"(%x, %e, %true, %c0, %c1024) {axes = array<i64: 0>, in_bounds = array<i64: 1>,
      operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 0>} : (!row, !tile, i1, i64, i64) -> ()
  return
}

// Lanes run along the kept axis, so a fold of two tiles down columns needs no shuffle.
// CHECK-LABEL: func.func @columns
// CHECK-NOT: vector.shuffle
// CHECK: scf.for {{.*}} -> (vector<8xf32>, vector<8xf32>)
// CHECK: arith.addf {{.*}} : vector<8xf32>
// CHECK: arith.mulf {{.*}} : vector<8xf32>
// CHECK-NOT: vector.shuffle
func.func @columns(%x: !matrix) {
  %c0 = arith.constant 0 : i64
  %c8 = arith.constant 8 : i64
  %c64 = arith.constant 64 : i64
  %zero = arith.constant 0.0 : f32
  %v = "tile.load"(%x, %zero, %c0, %c0, %c64, %c8) {axes = array<i64: 0, 1>,
      in_bounds = array<i64: 1, 1>, tile.fuse = "inline",
      operandSegmentSizes = array<i32: 1, 1, 2, 2, 0>} : (!matrix, f32, i64, i64, i64, i64) -> tensor<64x8xf32>
  %both:2 = "tile.reduce_tuple"(%v, %v, %zero, %zero, %c64, %c8) ({
  ^bb0(%sum: f32, %product: f32, %term: f32, %factor: f32):
    %new_sum = arith.addf %sum, %term : f32
    %new_product = arith.mulf %product, %factor : f32
    vector.yield %new_sum, %new_product : f32, f32
  }) {axes = array<i64: 0>, policy = "fold_left", resultSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>,
      operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0, 1, 1, 0, 0, 0, 0, 0, 0, 2>}
      : (tensor<64x8xf32>, tensor<64x8xf32>, f32, f32, i64, i64) -> (tensor<8xf32>, tensor<8xf32>)
  return
}

//--- products.mlir
!matrix = memref<?x?xf32, strided<[?, 1]>>
!square = tensor<64x64xf32>
!flat = tensor<1x64xf32>

// Many blocks of rows read B, so it is packed. Each step of k is a 3 by 2 block of FMAs on registers.
// CHECK-LABEL: func.func @packed
// CHECK: %[[ROW:.*]] = "xir.load"(%arg5,
// CHECK: "xir.store"(%[[PANELS:[0-9]+]], %{{.*}}, %[[ROW]])
// CHECK: %{{.*}}:6 = scf.for %{{.*}} = %c0_i64 to %c64_i64 step %c1_i64 iter_args
// CHECK-COUNT-2: "xir.load"(%[[PANELS]], {{.*}} -> vector<8xf32>
// CHECK: "xir.load"(%arg0, {{.*}} -> f32
// CHECK-COUNT-6: math.fma
// CHECK-NEXT: scf.yield
func.func @packed(%x: !matrix, %y: !matrix) {
  %c0 = arith.constant 0 : i64
  %c64 = arith.constant 64 : i64
  %zero = arith.constant 0.0 : f32
  %a = "tile.load"(%x, %zero, %c0, %c0, %c64, %c64) {axes = array<i64: 0, 1>,
      in_bounds = array<i64: 1, 1>, tile.fuse = "inline",
      operandSegmentSizes = array<i32: 1, 1, 2, 2, 0>} : (!matrix, f32, i64, i64, i64, i64) -> !square
  %b = "tile.load"(%y, %zero, %c0, %c0, %c64, %c64) {axes = array<i64: 0, 1>,
      in_bounds = array<i64: 1, 1>, tile.fuse = "inline",
      operandSegmentSizes = array<i32: 1, 1, 2, 2, 0>} : (!matrix, f32, i64, i64, i64, i64) -> !square
  %c = arith.constant dense<0.0> : !square
  %d = "tile.mma"(%a, %b, %c, %c64, %c64, %c64) {tile.output_block = array<i64: 3, 16>}
      : (!square, !square, !square, i64, i64, i64) -> !square
  return
}

// One row reads B once, so B stays where it is.
// CHECK-LABEL: func.func @one_row
// CHECK-NOT: "xir.load"(%arg0
// CHECK: scf.for {{.*}} iter_args(%[[TOTAL:.*]] = %{{.*}}) -> (vector<8xf32>)
// CHECK: %[[B:.*]] = "xir.load"(%arg0, {{.*}} -> vector<8xf32>
// CHECK: math.fma %{{.*}}, %[[B]], %[[TOTAL]]
func.func @one_row(%y: !matrix) {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %c64 = arith.constant 64 : i64
  %zero = arith.constant 0.0 : f32
  %a = arith.constant dense<2.0> : !flat
  %b = "tile.load"(%y, %zero, %c0, %c0, %c64, %c64) {axes = array<i64: 0, 1>,
      in_bounds = array<i64: 1, 1>, tile.fuse = "inline",
      operandSegmentSizes = array<i32: 1, 1, 2, 2, 0>} : (!matrix, f32, i64, i64, i64, i64) -> !square
  %d = "tile.mma"(%a, %b, %a, %c1, %c64, %c64) : (!flat, !square, !flat, i64, i64, i64) -> !flat
  return
}

// Against a transposed B, lanes run along k and are summed at the end.
// CHECK-LABEL: func.func @dot_products
// CHECK-NOT: xir.transpose
// CHECK: scf.for %{{.*}} = %c0_i64 to %c64_i64 step %c8_i64 iter_args
// CHECK: math.fma
// CHECK: vector.shuffle
func.func @dot_products(%y: !matrix) {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %c64 = arith.constant 64 : i64
  %zero = arith.constant 0.0 : f32
  %a = arith.constant dense<2.0> : !flat
  %b = "tile.load"(%y, %zero, %c0, %c0, %c64, %c64) {axes = array<i64: 1, 0>,
      in_bounds = array<i64: 1, 1>, tile.fuse = "inline",
      operandSegmentSizes = array<i32: 1, 1, 2, 2, 0>} : (!matrix, f32, i64, i64, i64, i64) -> !square
  %d = "tile.mma"(%a, %b, %a, %c1, %c64, %c64) : (!flat, !square, !flat, i64, i64, i64) -> !flat
  return
}

// A strict product must keep the order of k, so it transposes B. With one row, that stays in registers.
// CHECK-LABEL: func.func @strict
// CHECK: scf.for %{{.*}} = %c0_i64 to %c64_i64 step %c16_i64 iter_args
// CHECK-COUNT-2: "xir.transpose"
// CHECK-NOT: xir.store
// CHECK-COUNT-16: math.fma
// CHECK-NOT: vector.shuffle
// CHECK: return
func.func @strict(%y: !matrix) {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %c64 = arith.constant 64 : i64
  %zero = arith.constant 0.0 : f32
  %a = arith.constant dense<2.0> : !flat
  %b = "tile.load"(%y, %zero, %c0, %c0, %c64, %c64) {axes = array<i64: 1, 0>,
      in_bounds = array<i64: 1, 1>, tile.fuse = "inline",
      operandSegmentSizes = array<i32: 1, 1, 2, 2, 0>} : (!matrix, f32, i64, i64, i64, i64) -> !square
  %d = "tile.mma"(%a, %b, %a, %c1, %c64, %c64) {strict} : (!flat, !square, !flat, i64, i64, i64) -> !flat
  return
}

// CHECK-LABEL: func.func @written_out
// CHECK-NOT: scf.for
// CHECK: %[[FIRST:.*]] = math.fma
// CHECK: math.fma %{{.*}}, %{{.*}}, %[[FIRST]]
// CHECK-NOT: scf.for
func.func @written_out(%y: !matrix) {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %c2 = arith.constant 2 : i64
  %c8 = arith.constant 8 : i64
  %zero = arith.constant 0.0 : f32
  %a = arith.constant dense<[[2.0, 3.0]]> : tensor<1x2xf32>
  %b = "tile.load"(%y, %zero, %c0, %c0, %c2, %c8) {axes = array<i64: 0, 1>,
      in_bounds = array<i64: 1, 1>, tile.fuse = "inline",
      operandSegmentSizes = array<i32: 1, 1, 2, 2, 0>} : (!matrix, f32, i64, i64, i64, i64) -> tensor<2x8xf32>
  %c = arith.constant dense<0.0> : tensor<1x8xf32>
  %d = "tile.mma"(%a, %b, %c, %c1, %c8, %c2) {tile.unrolled}
      : (tensor<1x2xf32>, tensor<2x8xf32>, tensor<1x8xf32>, i64, i64, i64) -> tensor<1x8xf32>
  return
}

//--- errors.mlir
!row = memref<?xf32, strided<[1]>>

func.func @store_overtakes_load(%x: !row) {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %c64 = arith.constant 64 : i64
  %zero = arith.constant 0.0 : f32
  %true = arith.constant true
  // expected-error@+1 {{tile.fuse = 'inline' is not legal on this op}}
  %v = "tile.load"(%x, %zero, %c0, %c64) {axes = array<i64: 0>, tile.fuse = "inline",
      operandSegmentSizes = array<i32: 1, 1, 1, 1, 0>} : (!row, f32, i64, i64) -> tensor<64xf32>
  "tile.store"(%x, %v, %true, %c1, %c64) {axes = array<i64: 0>,
      operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 0>} : (!row, tensor<64xf32>, i1, i64, i64) -> ()
  return
}

// -----

!row = memref<?xf32, strided<[1]>>

func.func @nothing_to_join(%x: !row) {
  %c0 = arith.constant 0 : i64
  %c64 = arith.constant 64 : i64
  %true = arith.constant true
  %ones = arith.constant dense<1.0> : tensor<64xf32>
  // expected-error@+1 {{tile.fuse = 'join' is not legal on this op}}
  "tile.store"(%x, %ones, %true, %c0, %c64) {axes = array<i64: 0>, tile.fuse = "join",
      operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 0>} : (!row, tensor<64xf32>, i1, i64, i64) -> ()
  return
}

// -----

func.func @inline_product() {
  %c1 = arith.constant 1 : i64
  %a = arith.constant dense<1.0> : tensor<1x1xf32>
  // expected-error@+1 {{tile.fuse = 'inline' is not legal on this op}}
  %d = "tile.mma"(%a, %a, %a, %c1, %c1, %c1) {tile.fuse = "inline"}
      : (tensor<1x1xf32>, tensor<1x1xf32>, tensor<1x1xf32>, i64, i64, i64) -> tensor<1x1xf32>
  return
}

// -----

func.func @no_sizes_yet() {
  // expected-error@+1 {{run tile-set-sizes first}}
  %size = "tile.size"() {id = 0} : () -> i64
  return
}

// -----

func.func @unknown_op(%a: f64) attributes {tile.name = "f"} {
  // expected-error@+1 {{'math.cbrt' cannot be lowered}}
  %root = math.cbrt %a : f64
  return
}

// -----

func.func @two_results() attributes {tile.name = "f"} {
  %ones = arith.constant dense<1> : tensor<8xi32>
  // expected-error@+1 {{'arith.addui_extended' cannot be lowered, since it has two results}}
  %sum, %carry = arith.addui_extended %ones, %ones {tile.fuse = "inline"} : tensor<8xi32>, tensor<8xi1>
  return
}

// -----

func.func @table_of_halves() attributes {tile.name = "f"} {
  // expected-error@+1 {{expected a constant tile to be a splat, or dense and not of narrow floats}}
  %table = arith.constant dense<[1.0, 2.0]> : tensor<2xf16>
  %wide = arith.extf %table : tensor<2xf16> to tensor<2xf32>
  return
}

// -----

// expected-error@+1 {{unroll is at most 16, not 17}}
func.func @unroll() attributes {tile.name = "f", tile.plan = {unroll = 17}} {
  return
}
