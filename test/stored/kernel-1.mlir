module attributes {tile.version = 1 : i64} {
  func.func @rmsnorm(%arg0: memref<?x77xf32, strided<[?, 1]>> {tile.alias_group = 0 : i64, tile.align = 4 : i64, tile.name = "x", tile.typical = array<i64: 16, 0>}, %arg1: memref<77xf32, strided<[1]>> {tile.alias_group = 1 : i64, tile.align = 4 : i64, tile.name = "weight", tile.typical = array<i64: 0>}, %arg2: memref<?x77xf32, strided<[?, 1]>> {tile.alias_group = 2 : i64, tile.align = 4 : i64, tile.name = "out", tile.typical = array<i64: 0, 0>}, %arg3: f64 {tile.name = "eps"}) attributes {tile.name = "rmsnorm"} {
    %c77_i64 = arith.constant 77 : i64
    %cst = arith.constant 0.000000e+00 : f32
    %c0_i64 = arith.constant 0 : i64
    %true = arith.constant true
    %0 = "tile.dim"(%arg0) {axis = 0 : i64} : (memref<?x77xf32, strided<[?, 1]>>) -> i64
    %c77_i64_0 = arith.constant 77 : i64
    %1 = "tile.dim"(%arg2) {axis = 0 : i64} : (memref<?x77xf32, strided<[?, 1]>>) -> i64
    %2 = arith.cmpi sle, %0, %1 : i64
    "tile.assume"(%2) : (i1) -> ()
    "tile.parallel"(%0) ({
    ^bb0(%arg4: i64):
      %3 = "tile.load"(%arg0, %cst, %arg4, %c0_i64, %c77_i64) {axes = array<i64: -1, 0>, operandSegmentSizes = array<i32: 1, 1, 2, 1, 0>} : (memref<?x77xf32, strided<[?, 1]>>, f32, i64, i64, i64) -> tensor<77xf32>
      %4 = arith.mulf %3, %3 : tensor<77xf32>
      %5 = "tile.reduce"(%4, %cst, %c77_i64) ({
      ^bb0(%arg5: f32, %arg6: f32):
        %15 = arith.addf %arg5, %arg6 : f32
        vector.yield %15 : f32
      }) {axes = array<i64: 0>, identity = [-0.000000e+00 : f32], policy = "unordered_tree"} : (tensor<77xf32>, f32, i64) -> f32
      %6 = arith.sitofp %c77_i64_0 : i64 to f32
      %7 = arith.divf %5, %6 : f32
      %8 = arith.truncf %arg3 : f64 to f32
      %9 = arith.addf %7, %8 : f32
      %10 = math.rsqrt %9 : f32
      %11 = "tile.reindex"(%10, %c77_i64) {axes = array<i64>} : (f32, i64) -> tensor<77xf32>
      %12 = arith.mulf %3, %11 : tensor<77xf32>
      %13 = "tile.load"(%arg1, %cst, %c0_i64, %c77_i64) {axes = array<i64: 0>, operandSegmentSizes = array<i32: 1, 1, 1, 1, 0>} : (memref<77xf32, strided<[1]>>, f32, i64, i64) -> tensor<77xf32>
      %14 = arith.mulf %12, %13 : tensor<77xf32>
      "tile.store"(%arg2, %14, %true, %arg4, %c0_i64, %c77_i64) {axes = array<i64: -1, 0>, operandSegmentSizes = array<i32: 1, 1, 1, 2, 1, 0>} : (memref<?x77xf32, strided<[?, 1]>>, tensor<77xf32>, i1, i64, i64, i64) -> ()
      vector.yield
    }) : (i64) -> ()
    return
  }
}
