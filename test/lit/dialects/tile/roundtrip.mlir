// Valid uses of every op, through text and through bytecode.
// RUN: tile-opt %s -o %t.mlir
// RUN: FileCheck %s < %t.mlir
// RUN: tile-opt %t.mlir --emit-bytecode | tile-opt | diff %t.mlir -

!row = memref<?xf32, strided<[1]>>
!matrix = memref<?x?xf32, strided<[?, 1]>>
!halves = memref<?x?xbf16, strided<[?, ?]>>

// CHECK: module attributes {tile.version = 1 : i64}
module attributes {tile.version = 1} {

// CHECK-LABEL: func.func @matmul
// CHECK-SAME: {tile.alias_group = 1 : i64, tile.align = 64 : i64, tile.name = "c", tile.typical = array<i64: 64, 64>}
// CHECK: "tile.parallel"
// CHECK: scf.for
// CHECK: "tile.mma"({{.*}}) {strict} : (tensor<?x16xbf16>, tensor<16x?xbf16>, tensor<?x?xf32>, i64, i64, i64)
// CHECK: } {tile.pipeline}
// CHECK: "tile.store"
func.func @matmul(
    %a: !halves, %b: !halves,
    %c: !matrix {tile.name = "c", tile.alias_group = 1, tile.align = 64, tile.typical = array<i64: 64, 64>})
    attributes {tile.name = "matmul", tile.precise} {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %c16 = arith.constant 16 : i64
  %zero = arith.constant 0.0 : f32
  %fill = arith.constant 0.0 : bf16
  %true = arith.constant true
  %rows = "tile.dim"(%c) {axis = 0} : (!matrix) -> i64
  %columns = "tile.dim"(%c) {axis = 1} : (!matrix) -> i64
  %depth = "tile.dim"(%a) {axis = 1} : (!halves) -> i64
  %a_rows = "tile.dim"(%a) {axis = 0} : (!halves) -> i64
  %fits = arith.cmpi eq, %a_rows, %rows : i64
  "tile.assume"(%fits) : (i1) -> ()
  %m_size = "tile.size"() {id = 0} : () -> i64
  %n_size = "tile.size"() {id = 1} : () -> i64
  %m_count = "tile.count"(%rows, %m_size) : (i64, i64) -> i64
  %n_count = "tile.count"(%columns, %n_size) : (i64, i64) -> i64
  "tile.parallel"(%m_count, %n_count) ({
  ^bb0(%i: i64, %j: i64):
    %m:2 = "tile.range"(%rows, %m_size, %i) : (i64, i64, i64) -> (i64, i64)
    %n:2 = "tile.range"(%columns, %n_size, %j) : (i64, i64, i64) -> (i64, i64)
    %zeros = "tile.reindex"(%zero, %m#1, %n#1) {axes = array<i64>} : (f32, i64, i64) -> tensor<?x?xf32>
    %k_count = "tile.count"(%depth, %c16) : (i64, i64) -> i64
    %sum = scf.for %step = %c0 to %k_count step %c1 iter_args(%acc = %zeros) -> tensor<?x?xf32> : i64 {
      %k:2 = "tile.range"(%depth, %c16, %step) : (i64, i64, i64) -> (i64, i64)
      %left = "tile.load"(%a, %fill, %m#0, %k#0, %m#1, %k#1)
          {axes = array<i64: 0, 1>, operandSegmentSizes = array<i32: 1, 1, 2, 2, 0>}
          : (!halves, bf16, i64, i64, i64, i64) -> tensor<?x16xbf16>
      %right = "tile.load"(%b, %fill, %k#0, %n#0, %k#1, %n#1)
          {axes = array<i64: 0, 1>, operandSegmentSizes = array<i32: 1, 1, 2, 2, 0>}
          : (!halves, bf16, i64, i64, i64, i64) -> tensor<16x?xbf16>
      %next = "tile.mma"(%left, %right, %acc, %m#1, %n#1, %k#1) {strict}
          : (tensor<?x16xbf16>, tensor<16x?xbf16>, tensor<?x?xf32>, i64, i64, i64) -> tensor<?x?xf32>
      scf.yield %next : tensor<?x?xf32>
    } {tile.pipeline}
    "tile.store"(%c, %sum, %true, %m#0, %n#0, %m#1, %n#1)
        {axes = array<i64: 0, 1>, in_bounds = array<i64: 1, 1>, operandSegmentSizes = array<i32: 1, 1, 1, 2, 2, 0>}
        : (!matrix, tensor<?x?xf32>, i1, i64, i64, i64, i64) -> ()
    vector.yield
  }) : (i64, i64) -> ()
  return
}

// CHECK-LABEL: func.func @rearrange
// CHECK: "tile.reindex"({{.*}}) {axes = array<i64: 0>, offsets = array<i64: 11>, steps = array<i64: -1>}
// CHECK: "tile.load"({{.*}}) {a.note = "kept", axes = array<i64: -1>, indexed = array<i64: 0>
// CHECK: "tile.reshape"({{.*}}) : (tensor<12xf32>, i64, i64) -> tensor<3x4xf32>
// CHECK: "tile.gather"
// CHECK: "tile.atomic"({{.*}}kind = "add"
func.func @rearrange(%x: !row, %out: !matrix {tile.alias_group = 1}, %n: i64 {tile.typical = array<i64: 8>}) {
  %c0 = arith.constant 0 : i64
  %c3 = arith.constant 3 : i64
  %c4 = arith.constant 4 : i64
  %c12 = arith.constant 12 : i64
  %true = arith.constant true
  %ones = arith.constant dense<1.0> : tensor<12xf32>
  "tile.parallel"(%n) ({
  ^bb0(%i: i64):
    %up = "tile.iota"(%c12) : (i64) -> tensor<12xi64>
    %down = "tile.reindex"(%up, %c12) {axes = array<i64: 0>, offsets = array<i64: 11>, steps = array<i64: -1>}
        : (tensor<12xi64>, i64) -> tensor<12xi64>
    %loaded = "tile.load"(%x, %ones, %c12, %down)
        {a.note = "kept", axes = array<i64: -1>, indexed = array<i64: 0>, operandSegmentSizes = array<i32: 1, 1, 0, 1, 1>}
        : (!row, tensor<12xf32>, i64, tensor<12xi64>) -> tensor<12xf32>
    %first = arith.cmpi eq, %i, %c0 : i64
    %chosen = scf.if %first -> tensor<12xf32> {
      %exp = math.exp %loaded : tensor<12xf32>
      scf.yield %exp : tensor<12xf32>
    } else {
      %either = arith.select %true, %loaded, %ones : tensor<12xf32>
      scf.yield %either : tensor<12xf32>
    }
    %grid = "tile.reshape"(%chosen, %c3, %c4) : (tensor<12xf32>, i64, i64) -> tensor<3x4xf32>
    %row = "tile.gather"(%grid, %c3, %c4, %i, %c0, %c4)
        {axes = array<i64: -1, 0>, operandSegmentSizes = array<i32: 1, 2, 2, 1, 0>}
        : (tensor<3x4xf32>, i64, i64, i64, i64, i64) -> tensor<4xf32>
    "tile.atomic"(%out, %row, %true, %c0, %c0, %c4)
        {axes = array<i64: -1, 0>, kind = "add", operandSegmentSizes = array<i32: 1, 1, 1, 2, 1, 0>}
        : (!matrix, tensor<4xf32>, i1, i64, i64, i64) -> ()
    vector.yield
  }) : (i64) -> ()
  return
}

// CHECK-LABEL: func.func @reductions
// CHECK: "tile.reduce"
// CHECK: {axes = array<i64: 0>, identity = [0.000000e+00 : f32], policy = "unordered_tree"}
// CHECK: "tile.reduce_tuple"
// CHECK: "tile.print"
func.func @reductions(%x: !row, %scale: f64) {
  %c0 = arith.constant 0 : i64
  %c32 = arith.constant 32 : i64
  %zero = arith.constant 0.0 : f32
  %width = "tile.dim"(%x) {axis = 0} : (!row) -> i64
  %count = "tile.count"(%width, %c32) : (i64, i64) -> i64
  "tile.parallel"(%count) ({
  ^bb0(%i: i64):
    %r:2 = "tile.range"(%width, %c32, %i) : (i64, i64, i64) -> (i64, i64)
    %values = "tile.load"(%x, %zero, %r#0, %r#1) {axes = array<i64: 0>, operandSegmentSizes = array<i32: 1, 1, 1, 1, 0>}
        : (!row, f32, i64, i64) -> tensor<32xf32>
    %factor = arith.truncf %scale : f64 to f32
    %sum = "tile.reduce"(%values, %factor, %r#1) ({
    ^bb0(%a: f32, %b: f32):
      %c = arith.addf %a, %b : f32
      vector.yield %c : f32
    }) {axes = array<i64: 0>, identity = [0.0 : f32], policy = "unordered_tree"} : (tensor<32xf32>, f32, i64) -> f32
    %positions = "tile.iota"(%r#1) : (i64) -> tensor<32xi64>
    %best:2 = "tile.reduce_tuple"(%values, %positions, %sum, %c0, %r#1) ({
    ^bb0(%a: f32, %a_at: i64, %b: f32, %b_at: i64):
      %later = arith.cmpf ogt, %b, %a : f32
      %value = arith.select %later, %b, %a : f32
      %at = arith.select %later, %b_at, %a_at : i64
      vector.yield %value, %at : f32, i64
    }) {axes = array<i64: 0>, policy = "ordered_tree",
        operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0, 1, 1, 0, 0, 0, 0, 0, 0, 1>,
        resultSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>}
        : (tensor<32xf32>, tensor<32xi64>, f32, i64, i64) -> (f32, i64)
    "tile.print"(%best#1, %values, %r#1)
        {pieces = "[{\"dtype\": \"i64\"}, \" of \", {\"dtype\": \"f32\"}]",
         operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1>}
        : (i64, tensor<32xf32>, i64) -> ()
    vector.yield
  }) : (i64) -> ()
  return
}

// A fixed axis may hold a range whose size is known only at run time. An axis may be empty.
// CHECK-LABEL: func.func @unusual_axes
// CHECK: "tile.reshape"({{.*}}) : (tensor<64xi64>, i64, i64) -> tensor<1x64xi64>
// CHECK: "tile.iota"({{.*}}) : (i64) -> tensor<0xi64>
func.func @unusual_axes(%extent: i64) {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %c64 = arith.constant 64 : i64
  %workers = "tile.workers"() : () -> i64
  %share = "tile.count"(%extent, %workers) : (i64, i64) -> i64
  %positive = arith.maxsi %share, %c1 : i64
  %size = arith.minsi %positive, %c64 : i64
  %r:2 = "tile.range"(%extent, %size, %c0) : (i64, i64, i64) -> (i64, i64)
  %ragged = "tile.iota"(%r#1) : (i64) -> tensor<64xi64>
  %row = "tile.reshape"(%ragged, %c1, %r#1) : (tensor<64xi64>, i64, i64) -> tensor<1x64xi64>
  %empty = "tile.iota"(%c0) : (i64) -> tensor<0xi64>
  return
}

}
