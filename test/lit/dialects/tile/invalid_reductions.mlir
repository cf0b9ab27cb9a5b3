// RUN: tile-opt %s --split-input-file --verify-diagnostics

func.func @policy() {
  %t_4xf32 = arith.constant dense<1.0> : tensor<4xf32>
  %zero = arith.constant 0.0 : f32
  %c4 = arith.constant 4 : i64
  // expected-error@+1 {{expects 'policy' to be "unordered_tree", "ordered_tree", "fold_left" or "fold_right", found "any"}}
  %0 = "tile.reduce"(%t_4xf32, %zero, %c4) ({
  ^bb0(%a: f32, %b: f32):
    %sum = arith.addf %a, %b : f32
    vector.yield %sum : f32
  }) {axes = array<i64: 0>, policy = "any"} : (tensor<4xf32>, f32, i64) -> f32
  return
}

// -----

func.func @no_axes() {
  %t_4xf32 = arith.constant dense<1.0> : tensor<4xf32>
  %zero = arith.constant 0.0 : f32
  %c4 = arith.constant 4 : i64
  // expected-error@+1 {{expects 'axes' to be one axis or more}}
  %0 = "tile.reduce"(%t_4xf32, %zero, %c4) ({
  ^bb0(%a: f32, %b: f32):
    %sum = arith.addf %a, %b : f32
    vector.yield %sum : f32
  }) {axes = array<i64>, policy = "fold_left"} : (tensor<4xf32>, f32, i64) -> f32
  return
}

// -----

func.func @axes_order() {
  %t_4x4xf32 = arith.constant dense<1.0> : tensor<4x4xf32>
  %zero = arith.constant 0.0 : f32
  %c4 = arith.constant 4 : i64
  // expected-error@+1 {{expects 'axes' to be strictly ascending}}
  %0 = "tile.reduce"(%t_4x4xf32, %zero, %c4, %c4) ({
  ^bb0(%a: f32, %b: f32):
    %sum = arith.addf %a, %b : f32
    vector.yield %sum : f32
  }) {axes = array<i64: 1, 0>, policy = "fold_left"} : (tensor<4x4xf32>, f32, i64, i64) -> f32
  return
}

// -----

func.func @seed_element() {
  %t_4xf32 = arith.constant dense<1.0> : tensor<4xf32>
  %c0 = arith.constant 0 : i64
  %c4 = arith.constant 4 : i64
  // expected-error@+1 {{expects the seed to have the element type f32}}
  %0 = "tile.reduce"(%t_4xf32, %c0, %c4) ({
  ^bb0(%a: f32, %b: f32):
    %sum = arith.addf %a, %b : f32
    vector.yield %sum : f32
  }) {axes = array<i64: 0>, policy = "fold_left"} : (tensor<4xf32>, i64, i64) -> f32
  return
}

// -----

func.func @seed_shape() {
  %t_4xf32 = arith.constant dense<1.0> : tensor<4xf32>
  %c4 = arith.constant 4 : i64
  // expected-error@+1 {{expects the seed to be a scalar, found the shape [4]}}
  %0 = "tile.reduce"(%t_4xf32, %t_4xf32, %c4) ({
  ^bb0(%a: f32, %b: f32):
    %sum = arith.addf %a, %b : f32
    vector.yield %sum : f32
  }) {axes = array<i64: 0>, policy = "fold_left"} : (tensor<4xf32>, tensor<4xf32>, i64) -> f32
  return
}

// -----

func.func @result_element() {
  %t_4xf32 = arith.constant dense<1.0> : tensor<4xf32>
  %zero = arith.constant 0.0 : f32
  %c4 = arith.constant 4 : i64
  // expected-error@+1 {{expects its result to have the element type f32, found f64}}
  %0 = "tile.reduce"(%t_4xf32, %zero, %c4) ({
  ^bb0(%a: f32, %b: f32):
    %sum = arith.addf %a, %b : f32
    vector.yield %sum : f32
  }) {axes = array<i64: 0>, policy = "fold_left"} : (tensor<4xf32>, f32, i64) -> f64
  return
}

// -----

func.func @result_shape() {
  %t_4xf32 = arith.constant dense<1.0> : tensor<4xf32>
  %zero = arith.constant 0.0 : f32
  %c4 = arith.constant 4 : i64
  // expected-error@+1 {{expects its result to be a scalar, found tensor<1xf32>}}
  %0 = "tile.reduce"(%t_4xf32, %zero, %c4) ({
  ^bb0(%a: f32, %b: f32):
    %sum = arith.addf %a, %b : f32
    vector.yield %sum : f32
  }) {axes = array<i64: 0>, policy = "fold_left"} : (tensor<4xf32>, f32, i64) -> tensor<1xf32>
  return
}

// -----

func.func @identity_kind() {
  %t_4xf32 = arith.constant dense<1.0> : tensor<4xf32>
  %zero = arith.constant 0.0 : f32
  %c4 = arith.constant 4 : i64
  // expected-error@+1 {{expects 'identity' to be an array}}
  %0 = "tile.reduce"(%t_4xf32, %zero, %c4) ({
  ^bb0(%a: f32, %b: f32):
    %sum = arith.addf %a, %b : f32
    vector.yield %sum : f32
  }) {axes = array<i64: 0>, policy = "fold_left", identity = 0.0} : (tensor<4xf32>, f32, i64) -> f32
  return
}

// -----

func.func @identity_type() {
  %t_4xf32 = arith.constant dense<1.0> : tensor<4xf32>
  %zero = arith.constant 0.0 : f32
  %c4 = arith.constant 4 : i64
  // expected-error@+1 {{expects 'identity' to be constants of the types [f32], found [0]}}
  %0 = "tile.reduce"(%t_4xf32, %zero, %c4) ({
  ^bb0(%a: f32, %b: f32):
    %sum = arith.addf %a, %b : f32
    vector.yield %sum : f32
  }) {axes = array<i64: 0>, policy = "fold_left", identity = [0]} : (tensor<4xf32>, f32, i64) -> f32
  return
}

// -----

func.func @identity_text() {
  %t_4xf32 = arith.constant dense<1.0> : tensor<4xf32>
  %zero = arith.constant 0.0 : f32
  %c4 = arith.constant 4 : i64
  // expected-error@+1 {{expects 'identity' to be constants of the types [f32]}}
  %0 = "tile.reduce"(%t_4xf32, %zero, %c4) ({
  ^bb0(%a: f32, %b: f32):
    %sum = arith.addf %a, %b : f32
    vector.yield %sum : f32
  }) {axes = array<i64: 0>, policy = "fold_left", identity = ["zero"]} : (tensor<4xf32>, f32, i64) -> f32
  return
}

// -----

func.func @combiner_arguments() {
  %t_4xf32 = arith.constant dense<1.0> : tensor<4xf32>
  %zero = arith.constant 0.0 : f32
  %c4 = arith.constant 4 : i64
  // expected-error@+1 {{expects its body to take (f32, f32), found (f32)}}
  %0 = "tile.reduce"(%t_4xf32, %zero, %c4) ({
  ^bb0(%a: f32):
    vector.yield %a : f32
  }) {axes = array<i64: 0>, policy = "fold_left"} : (tensor<4xf32>, f32, i64) -> f32
  return
}

// -----

func.func @combiner_yield() {
  %t_4xf32 = arith.constant dense<1.0> : tensor<4xf32>
  %zero = arith.constant 0.0 : f32
  %c4 = arith.constant 4 : i64
  // expected-error@+1 {{expects its body to yield (f32), found ()}}
  %0 = "tile.reduce"(%t_4xf32, %zero, %c4) ({
  ^bb0(%a: f32, %b: f32):
    vector.yield
  }) {axes = array<i64: 0>, policy = "fold_left"} : (tensor<4xf32>, f32, i64) -> f32
  return
}

// -----

func.func @combiner_op() {
  %t_4xf32 = arith.constant dense<1.0> : tensor<4xf32>
  %zero = arith.constant 0.0 : f32
  %c4 = arith.constant 4 : i64
  %0 = "tile.reduce"(%t_4xf32, %zero, %c4) ({
  ^bb0(%a: f32, %b: f32):
    // expected-error@+1 {{'tile.size' expects to stand outside any combiner}}
    %1 = "tile.size"() {id = 0} : () -> i64
    vector.yield %a : f32
  }) {axes = array<i64: 0>, policy = "fold_left"} : (tensor<4xf32>, f32, i64) -> f32
  return
}

// -----

func.func @combiner_tile() {
  %t_4xf32 = arith.constant dense<1.0> : tensor<4xf32>
  %zero = arith.constant 0.0 : f32
  %c4 = arith.constant 4 : i64
  %0 = "tile.reduce"(%t_4xf32, %zero, %c4) ({
  ^bb0(%a: f32, %b: f32):
    // expected-error@+1 {{expects scalars in a combiner, found tensor<4xf32>}}
    %1 = math.exp %t_4xf32 : tensor<4xf32>
    vector.yield %a : f32
  }) {axes = array<i64: 0>, policy = "fold_left"} : (tensor<4xf32>, f32, i64) -> f32
  return
}

// -----

func.func @tuple_of_one() {
  %t_4xf32 = arith.constant dense<1.0> : tensor<4xf32>
  %zero = arith.constant 0.0 : f32
  %c4 = arith.constant 4 : i64
  // expected-error@+1 {{expects two tiles or more, found 1}}
  %0 = "tile.reduce_tuple"(%t_4xf32, %zero, %c4) ({
  ^bb0(%a: f32, %b: f32, %c: f32, %d: f32):
    vector.yield %a, %b : f32, f32
  }) {axes = array<i64: 0>, policy = "fold_left",
      operandSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 1>,
      resultSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>} : (tensor<4xf32>, f32, i64) -> f32
  return
}

// -----

func.func @tuple_seeds() {
  %t_4xf32 = arith.constant dense<1.0> : tensor<4xf32>
  %zero = arith.constant 0.0 : f32
  %c4 = arith.constant 4 : i64
  // expected-error@+1 {{expects one seed for each tile (2), found 1}}
  %0:2 = "tile.reduce_tuple"(%t_4xf32, %t_4xf32, %zero, %c4) ({
  ^bb0(%a: f32, %b: f32, %c: f32, %d: f32):
    vector.yield %a, %b : f32, f32
  }) {axes = array<i64: 0>, policy = "fold_left",
      operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 1>,
      resultSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>} : (tensor<4xf32>, tensor<4xf32>, f32, i64) -> (f32, f32)
  return
}

// -----

func.func @tuple_results() {
  %t_4xf32 = arith.constant dense<1.0> : tensor<4xf32>
  %zero = arith.constant 0.0 : f32
  %c4 = arith.constant 4 : i64
  // expected-error@+1 {{expects one result for each tile (2), found 1}}
  %0 = "tile.reduce_tuple"(%t_4xf32, %t_4xf32, %zero, %zero, %c4) ({
  ^bb0(%a: f32, %b: f32, %c: f32, %d: f32):
    vector.yield %a, %b : f32, f32
  }) {axes = array<i64: 0>, policy = "fold_left",
      operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0, 1, 1, 0, 0, 0, 0, 0, 0, 1>,
      resultSegmentSizes = array<i32: 1, 0, 0, 0, 0, 0, 0, 0>} : (tensor<4xf32>, tensor<4xf32>, f32, f32, i64) -> f32
  return
}

// -----

func.func @tuple_shapes() {
  %t_4xf32 = arith.constant dense<1.0> : tensor<4xf32>
  %t_8xf32 = arith.constant dense<1.0> : tensor<8xf32>
  %zero = arith.constant 0.0 : f32
  %c4 = arith.constant 4 : i64
  // expected-error@+1 {{expects every tile to be of the shape [4], found the shape [8]}}
  %0:2 = "tile.reduce_tuple"(%t_4xf32, %t_8xf32, %zero, %zero, %c4) ({
  ^bb0(%a: f32, %b: f32, %c: f32, %d: f32):
    vector.yield %a, %b : f32, f32
  }) {axes = array<i64: 0>, policy = "fold_left",
      operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0, 1, 1, 0, 0, 0, 0, 0, 0, 1>,
      resultSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0, 0, 0>} : (tensor<4xf32>, tensor<8xf32>, f32, f32, i64) -> (f32, f32)
  return
}

// -----

func.func @mma_vector() {
  %t_4xf32 = arith.constant dense<1.0> : tensor<4xf32>
  %t_4x3xf32 = arith.constant dense<1.0> : tensor<4x3xf32>
  %t_2x3xf32 = arith.constant dense<1.0> : tensor<2x3xf32>
  %c2 = arith.constant 2 : i64
  %c3 = arith.constant 3 : i64
  %c4 = arith.constant 4 : i64
  // expected-error@+1 {{expects 'a' to have two axes or more}}
  %0 = "tile.mma"(%t_4xf32, %t_4x3xf32, %t_2x3xf32, %c2, %c3, %c4) : (tensor<4xf32>, tensor<4x3xf32>, tensor<2x3xf32>, i64, i64, i64) -> tensor<2x3xf32>
  return
}

// -----

func.func @mma_ranks() {
  %t_2x4xf32 = arith.constant dense<1.0> : tensor<2x4xf32>
  %t_1x4x3xf32 = arith.constant dense<1.0> : tensor<1x4x3xf32>
  %t_2x3xf32 = arith.constant dense<1.0> : tensor<2x3xf32>
  %c2 = arith.constant 2 : i64
  %c3 = arith.constant 3 : i64
  %c4 = arith.constant 4 : i64
  // expected-error@+1 {{expects 'b' to have the rank of 'a', 2}}
  %0 = "tile.mma"(%t_2x4xf32, %t_1x4x3xf32, %t_2x3xf32, %c2, %c3, %c4) : (tensor<2x4xf32>, tensor<1x4x3xf32>, tensor<2x3xf32>, i64, i64, i64) -> tensor<2x3xf32>
  return
}

// -----

func.func @mma_k() {
  %t_2x4xf32 = arith.constant dense<1.0> : tensor<2x4xf32>
  %t_5x3xf32 = arith.constant dense<1.0> : tensor<5x3xf32>
  %t_2x3xf32 = arith.constant dense<1.0> : tensor<2x3xf32>
  %c2 = arith.constant 2 : i64
  %c3 = arith.constant 3 : i64
  %c4 = arith.constant 4 : i64
  // expected-error@+1 {{expects 'b' to be of the shape [4, 3], found the shape [5, 3]}}
  %0 = "tile.mma"(%t_2x4xf32, %t_5x3xf32, %t_2x3xf32, %c2, %c3, %c4) : (tensor<2x4xf32>, tensor<5x3xf32>, tensor<2x3xf32>, i64, i64, i64) -> tensor<2x3xf32>
  return
}

// -----

func.func @mma_acc() {
  %t_2x4xf32 = arith.constant dense<1.0> : tensor<2x4xf32>
  %t_4x3xf32 = arith.constant dense<1.0> : tensor<4x3xf32>
  %t_3x2xf32 = arith.constant dense<1.0> : tensor<3x2xf32>
  %c2 = arith.constant 2 : i64
  %c3 = arith.constant 3 : i64
  %c4 = arith.constant 4 : i64
  // expected-error@+1 {{expects 'acc' to be of the shape [2, 3], found the shape [3, 2]}}
  %0 = "tile.mma"(%t_2x4xf32, %t_4x3xf32, %t_3x2xf32, %c2, %c3, %c4) : (tensor<2x4xf32>, tensor<4x3xf32>, tensor<3x2xf32>, i64, i64, i64) -> tensor<3x2xf32>
  return
}

// -----

func.func @mma_result() {
  %t_2x4xf32 = arith.constant dense<1.0> : tensor<2x4xf32>
  %t_4x3xf32 = arith.constant dense<1.0> : tensor<4x3xf32>
  %t_2x3xf32 = arith.constant dense<1.0> : tensor<2x3xf32>
  %c2 = arith.constant 2 : i64
  %c3 = arith.constant 3 : i64
  %c4 = arith.constant 4 : i64
  // expected-error@+1 {{expects its result to be of the shape [2, 3]}}
  %0 = "tile.mma"(%t_2x4xf32, %t_4x3xf32, %t_2x3xf32, %c2, %c3, %c4) : (tensor<2x4xf32>, tensor<4x3xf32>, tensor<2x3xf32>, i64, i64, i64) -> tensor<2x4xf32>
  return
}

// -----

func.func @mma_lengths() {
  %t_2x4xf32 = arith.constant dense<1.0> : tensor<2x4xf32>
  %t_4x3xf32 = arith.constant dense<1.0> : tensor<4x3xf32>
  %t_2x3xf32 = arith.constant dense<1.0> : tensor<2x3xf32>
  %c2 = arith.constant 2 : i64
  %c3 = arith.constant 3 : i64
  // expected-error@+1 {{expects one length for each axis (3), found 2}}
  %0 = "tile.mma"(%t_2x4xf32, %t_4x3xf32, %t_2x3xf32, %c2, %c3) : (tensor<2x4xf32>, tensor<4x3xf32>, tensor<2x3xf32>, i64, i64) -> tensor<2x3xf32>
  return
}

// -----

func.func @mma_acc_element() {
  %t_2x4xf16 = arith.constant dense<1.0> : tensor<2x4xf16>
  %t_4x3xf16 = arith.constant dense<1.0> : tensor<4x3xf16>
  %t_2x3xf16 = arith.constant dense<1.0> : tensor<2x3xf16>
  %c2 = arith.constant 2 : i64
  %c3 = arith.constant 3 : i64
  %c4 = arith.constant 4 : i64
  // expected-error@+1 {{expects 'acc' to have the element type f32, f64, i32 or i64}}
  %0 = "tile.mma"(%t_2x4xf16, %t_4x3xf16, %t_2x3xf16, %c2, %c3, %c4) : (tensor<2x4xf16>, tensor<4x3xf16>, tensor<2x3xf16>, i64, i64, i64) -> tensor<2x3xf16>
  return
}

// -----

func.func @mma_narrowing() {
  %t_2x4xf64 = arith.constant dense<1.0> : tensor<2x4xf64>
  %t_4x3xf64 = arith.constant dense<1.0> : tensor<4x3xf64>
  %t_2x3xf32 = arith.constant dense<1.0> : tensor<2x3xf32>
  %c2 = arith.constant 2 : i64
  %c3 = arith.constant 3 : i64
  %c4 = arith.constant 4 : i64
  // expected-error@+1 {{expects 'a' to have the element type f8E4M3FN, f8E5M2, f16, bf16 or f32}}
  %0 = "tile.mma"(%t_2x4xf64, %t_4x3xf64, %t_2x3xf32, %c2, %c3, %c4) : (tensor<2x4xf64>, tensor<4x3xf64>, tensor<2x3xf32>, i64, i64, i64) -> tensor<2x3xf32>
  return
}

// -----

func.func @mma_mixed() {
  %t_2x4xbf16 = arith.constant dense<1.0> : tensor<2x4xbf16>
  %t_4x3xf32 = arith.constant dense<1.0> : tensor<4x3xf32>
  %t_2x3xf32 = arith.constant dense<1.0> : tensor<2x3xf32>
  %c2 = arith.constant 2 : i64
  %c3 = arith.constant 3 : i64
  %c4 = arith.constant 4 : i64
  // expected-error@+1 {{expects 'b' to have the element type bf16}}
  %0 = "tile.mma"(%t_2x4xbf16, %t_4x3xf32, %t_2x3xf32, %c2, %c3, %c4) : (tensor<2x4xbf16>, tensor<4x3xf32>, tensor<2x3xf32>, i64, i64, i64) -> tensor<2x3xf32>
  return
}

// -----

func.func @mma_flag() {
  %t_2x4xf32 = arith.constant dense<1.0> : tensor<2x4xf32>
  %t_4x3xf32 = arith.constant dense<1.0> : tensor<4x3xf32>
  %t_2x3xf32 = arith.constant dense<1.0> : tensor<2x3xf32>
  %c2 = arith.constant 2 : i64
  %c3 = arith.constant 3 : i64
  %c4 = arith.constant 4 : i64
  // expected-error@+1 {{expects 'strict' to be a unit attribute, found false}}
  %0 = "tile.mma"(%t_2x4xf32, %t_4x3xf32, %t_2x3xf32, %c2, %c3, %c4) {strict = false} : (tensor<2x4xf32>, tensor<4x3xf32>, tensor<2x3xf32>, i64, i64, i64) -> tensor<2x3xf32>
  return
}

// -----

func.func @mma_output_block() {
  %t_2x4xf32 = arith.constant dense<1.0> : tensor<2x4xf32>
  %t_4x3xf32 = arith.constant dense<1.0> : tensor<4x3xf32>
  %t_2x3xf32 = arith.constant dense<1.0> : tensor<2x3xf32>
  %c2 = arith.constant 2 : i64
  %c3 = arith.constant 3 : i64
  %c4 = arith.constant 4 : i64
  // expected-error@+1 {{expects 'tile.output_block' to be of length 2}}
  %0 = "tile.mma"(%t_2x4xf32, %t_4x3xf32, %t_2x3xf32, %c2, %c3, %c4) {tile.output_block = array<i64: 4>} : (tensor<2x4xf32>, tensor<4x3xf32>, tensor<2x3xf32>, i64, i64, i64) -> tensor<2x3xf32>
  return
}

// -----

func.func @mma_unrolled() {
  %t_2x4xf32 = arith.constant dense<1.0> : tensor<2x4xf32>
  %t_4x3xf32 = arith.constant dense<1.0> : tensor<4x3xf32>
  %t_2x3xf32 = arith.constant dense<1.0> : tensor<2x3xf32>
  %c2 = arith.constant 2 : i64
  %c3 = arith.constant 3 : i64
  %c4 = arith.constant 4 : i64
  // expected-error@+1 {{expects 'tile.unrolled' to be a unit attribute}}
  %0 = "tile.mma"(%t_2x4xf32, %t_4x3xf32, %t_2x3xf32, %c2, %c3, %c4) {tile.unrolled = 4} : (tensor<2x4xf32>, tensor<4x3xf32>, tensor<2x3xf32>, i64, i64, i64) -> tensor<2x3xf32>
  return
}

// -----

func.func @mma_unsigned() {
  %t_2x4xf32 = arith.constant dense<1.0> : tensor<2x4xf32>
  %t_4x3xf32 = arith.constant dense<1.0> : tensor<4x3xf32>
  %t_2x3xf32 = arith.constant dense<1.0> : tensor<2x3xf32>
  %c2 = arith.constant 2 : i64
  %c3 = arith.constant 3 : i64
  %c4 = arith.constant 4 : i64
  // expected-error@+1 {{expects integers with 'unsigned'}}
  %0 = "tile.mma"(%t_2x4xf32, %t_4x3xf32, %t_2x3xf32, %c2, %c3, %c4) {unsigned} : (tensor<2x4xf32>, tensor<4x3xf32>, tensor<2x3xf32>, i64, i64, i64) -> tensor<2x3xf32>
  return
}
