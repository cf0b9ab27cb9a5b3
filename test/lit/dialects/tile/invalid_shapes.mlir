// RUN: tile-opt %s --split-input-file --verify-diagnostics

func.func @dim_axis(%x: memref<?xf32, strided<[1]>>) {
  // expected-error@+1 {{expects 'axis' to be from 0 to 0, found 1}}
  %0 = "tile.dim"(%x) {axis = 1} : (memref<?xf32, strided<[1]>>) -> i64
  return
}

// -----

func.func @dim_of_rank_0(%a: memref<f32>) {
  // expected-error@+1 {{expects an array with an axis, found memref<f32>}}
  %0 = "tile.dim"(%a) {axis = 0} : (memref<f32>) -> i64
  return
}

// -----

func.func @size_id() {
  // expected-error@+1 {{expects 'id' to be at least 0, found -1}}
  %0 = "tile.size"() {id = -1} : () -> i64
  return
}

// -----

func.func @size_id_too_great() {
  // expected-error@+1 {{expects 'id' to be below 65536, found 65536}}
  %0 = "tile.size"() {id = 65536} : () -> i64
  return
}

// -----

func.func @count_size(%n: i64) {
  %c0 = arith.constant 0 : i64
  // expected-error@+1 {{'tile.count' expects a positive size, found 0}}
  %0 = "tile.count"(%n, %c0) : (i64, i64) -> i64
  return
}

// -----

func.func @range_size(%n: i64) {
  %c0 = arith.constant 0 : i64
  // expected-error@+1 {{'tile.range' expects a positive size, found 0}}
  %0:2 = "tile.range"(%n, %c0, %c0) : (i64, i64, i64) -> (i64, i64)
  return
}

// -----

func.func @signature(%n: i64) {
  // expected-error@+1 {{op expects exactly 2 operands, but got 1}}
  %0 = "tile.count"(%n) : (i64) -> i64
  return
}

// -----

func.func @iota_element() {
  %c4 = arith.constant 4 : i64
  // expected-error@+1 {{expects its result to have the element type i64, found tensor<4xi32>}}
  %0 = "tile.iota"(%c4) : (i64) -> tensor<4xi32>
  return
}

// -----

func.func @length_count() {
  %c4 = arith.constant 4 : i64
  // expected-error@+1 {{expects one length for each axis (2), found 1}}
  %0 = "tile.iota"(%c4) : (i64) -> tensor<4x4xi64>
  return
}

// -----

func.func @length_too_long() {
  %c5 = arith.constant 5 : i64
  // expected-error@+1 {{expects the length of axis 0 to be from 0 to its size 4, found 5}}
  %0 = "tile.iota"(%c5) : (i64) -> tensor<4xi64>
  return
}

// -----

func.func @length_unbounded(%n: i64) {
  // expected-error@+1 {{to be a constant or the length of a 'tile.range', found a block argument}}
  %0 = "tile.iota"(%n) : (i64) -> tensor<4xi64>
  return
}

// -----

func.func @length_is_a_start(%n: i64) {
  %c8 = arith.constant 8 : i64
  %c0 = arith.constant 0 : i64
  %r8:2 = "tile.range"(%n, %c8, %c0) : (i64, i64, i64) -> (i64, i64)
  // expected-error@+1 {{found another result of 'tile.range'}}
  %0 = "tile.iota"(%r8#0) : (i64) -> tensor<8xi64>
  return
}

// -----

func.func @range_too_long(%n: i64) {
  %c8 = arith.constant 8 : i64
  %c0 = arith.constant 0 : i64
  %r8:2 = "tile.range"(%n, %c8, %c0) : (i64, i64, i64) -> (i64, i64)
  // expected-error@+1 {{expects the length of axis 0 to fit its size 4, found a 'tile.range' of size 8}}
  %0 = "tile.iota"(%r8#1) : (i64) -> tensor<4xi64>
  return
}

// -----

func.func @automatic_but_fixed(%n: i64) {
  %s = "tile.size"() {id = 0} : () -> i64
  %c0 = arith.constant 0 : i64
  %r:2 = "tile.range"(%n, %s, %c0) : (i64, i64, i64) -> (i64, i64)
  // expected-error@+1 {{expects axis 0 to have the size ?, as its length comes from a 'tile.size', found 4}}
  %0 = "tile.iota"(%r#1) : (i64) -> tensor<4xi64>
  return
}

// -----

func.func @fixed_but_automatic(%n: i64) {
  %c8 = arith.constant 8 : i64
  %c0 = arith.constant 0 : i64
  %r8:2 = "tile.range"(%n, %c8, %c0) : (i64, i64, i64) -> (i64, i64)
  // expected-error@+1 {{expects axis 0 to have a fixed size, as its length comes from no 'tile.size', found ?}}
  %0 = "tile.iota"(%r8#1) : (i64) -> tensor<?xi64>
  return
}

// -----

func.func @reindex_element() {
  %zero = arith.constant 0.0 : f32
  %c4 = arith.constant 4 : i64
  // expected-error@+1 {{expects its result to have the element type f32}}
  %0 = "tile.reindex"(%zero, %c4) {axes = array<i64>} : (f32, i64) -> tensor<4xf64>
  return
}

// -----

func.func @reindex_axes_width() {
  %t_4xf32 = arith.constant dense<1.0> : tensor<4xf32>
  %c4 = arith.constant 4 : i64
  // expected-error@+1 {{expects 'axes' to be an array<i64>, found array<i32: 0>}}
  %0 = "tile.reindex"(%t_4xf32, %c4) {axes = array<i32: 0>} : (tensor<4xf32>, i64) -> tensor<4xf32>
  return
}

// -----

func.func @reindex_axes_count() {
  %t_4xf32 = arith.constant dense<1.0> : tensor<4xf32>
  %c4 = arith.constant 4 : i64
  // expected-error@+1 {{expects 'axes' to be of length 1, found array<i64>}}
  %0 = "tile.reindex"(%t_4xf32, %c4) {axes = array<i64>} : (tensor<4xf32>, i64) -> tensor<4xf32>
  return
}

// -----

func.func @reindex_axes_range() {
  %t_4xf32 = arith.constant dense<1.0> : tensor<4xf32>
  %c4 = arith.constant 4 : i64
  // expected-error@+1 {{expects 'axes' to be made of numbers from -1 to 0, found array<i64: 1>}}
  %0 = "tile.reindex"(%t_4xf32, %c4) {axes = array<i64: 1>} : (tensor<4xf32>, i64) -> tensor<4xf32>
  return
}

// -----

func.func @reindex_steps() {
  %t_4xf32 = arith.constant dense<1.0> : tensor<4xf32>
  %c4 = arith.constant 4 : i64
  // expected-error@+1 {{expects 'steps' to be of length 1}}
  %0 = "tile.reindex"(%t_4xf32, %c4) {axes = array<i64: 0>, steps = array<i64: 1, 1>} : (tensor<4xf32>, i64) -> tensor<4xf32>
  return
}

// -----

func.func @reindex_offsets() {
  %t_4xf32 = arith.constant dense<1.0> : tensor<4xf32>
  %c4 = arith.constant 4 : i64
  // expected-error@+1 {{expects 'offsets' to be of length 1}}
  %0 = "tile.reindex"(%t_4xf32, %c4) {axes = array<i64: 0>, offsets = array<i64>} : (tensor<4xf32>, i64) -> tensor<4xf32>
  return
}

// -----

func.func @reindex_past_the_end() {
  %t_4xf32 = arith.constant dense<1.0> : tensor<4xf32>
  %c3 = arith.constant 3 : i64
  // expected-error@+1 {{expects positions inside axis 0 of the source, of size 4, found 3 from 0 in steps of 2}}
  %0 = "tile.reindex"(%t_4xf32, %c3) {axes = array<i64: 0>, steps = array<i64: 2>} : (tensor<4xf32>, i64) -> tensor<3xf32>
  return
}

// -----

func.func @reindex_before_the_start() {
  %t_4xf32 = arith.constant dense<1.0> : tensor<4xf32>
  %c4 = arith.constant 4 : i64
  // expected-error@+1 {{found 4 from 2 in steps of -1}}
  %0 = "tile.reindex"(%t_4xf32, %c4) {axes = array<i64: 0>, steps = array<i64: -1>, offsets = array<i64: 2>} : (tensor<4xf32>, i64) -> tensor<4xf32>
  return
}

// -----

func.func @reindex_of_automatic(%n: i64) {
  %s = "tile.size"() {id = 0} : () -> i64
  %c0 = arith.constant 0 : i64
  %r:2 = "tile.range"(%n, %s, %c0) : (i64, i64, i64) -> (i64, i64)
  %auto = "tile.iota"(%r#1) : (i64) -> tensor<?xi64>
  %c2 = arith.constant 2 : i64
  // expected-error@+1 {{of size ?0, found 2 from 0 in steps of 1}}
  %0 = "tile.reindex"(%auto, %c2) {axes = array<i64: 0>} : (tensor<?xi64>, i64) -> tensor<2xi64>
  return
}

// -----

func.func @reindex_to_other_automatic(%n: i64) {
  %s = "tile.size"() {id = 0} : () -> i64
  %c0 = arith.constant 0 : i64
  %r:2 = "tile.range"(%n, %s, %c0) : (i64, i64, i64) -> (i64, i64)
  %auto = "tile.iota"(%r#1) : (i64) -> tensor<?xi64>
  %s1 = "tile.size"() {id = 1} : () -> i64
  %r1:2 = "tile.range"(%n, %s1, %c0) : (i64, i64, i64) -> (i64, i64)
  // expected-error@+1 {{of size ?0, found ?1 from 0 in steps of 1}}
  %0 = "tile.reindex"(%auto, %r1#1) {axes = array<i64: 0>} : (tensor<?xi64>, i64) -> tensor<?xi64>
  return
}

// -----

func.func @reshape_element() {
  %t_4xf32 = arith.constant dense<1.0> : tensor<4xf32>
  %c4 = arith.constant 4 : i64
  // expected-error@+1 {{expects its result to have the element type f32}}
  %0 = "tile.reshape"(%t_4xf32, %c4) : (tensor<4xf32>, i64) -> tensor<4xi32>
  return
}

// -----

func.func @reshape_count() {
  %t_4xf32 = arith.constant dense<1.0> : tensor<4xf32>
  %c2 = arith.constant 2 : i64
  %c3 = arith.constant 3 : i64
  // expected-error@+1 {{expects as many elements as in the shape [4], found the shape [2, 3]}}
  %0 = "tile.reshape"(%t_4xf32, %c2, %c3) : (tensor<4xf32>, i64, i64) -> tensor<2x3xf32>
  return
}

// -----

func.func @reshape_automatic(%n: i64) {
  %s = "tile.size"() {id = 0} : () -> i64
  %c0 = arith.constant 0 : i64
  %r:2 = "tile.range"(%n, %s, %c0) : (i64, i64, i64) -> (i64, i64)
  %auto = "tile.iota"(%r#1) : (i64) -> tensor<?xi64>
  %c4 = arith.constant 4 : i64
  // expected-error@+1 {{expects fixed sizes on the axes that change, found the shape [?0] and the shape [4]}}
  %0 = "tile.reshape"(%auto, %c4) : (tensor<?xi64>, i64) -> tensor<4xi64>
  return
}

// -----

func.func @reshape_ragged(%n: i64) {
  %t_2x4xf32 = arith.constant dense<1.0> : tensor<2x4xf32>
  %c8 = arith.constant 8 : i64
  %c0 = arith.constant 0 : i64
  %r8:2 = "tile.range"(%n, %c8, %c0) : (i64, i64, i64) -> (i64, i64)
  // expected-error@+1 {{expects axis 0, which changes, to be whole, found a ragged one}}
  %0 = "tile.reshape"(%t_2x4xf32, %r8#1) : (tensor<2x4xf32>, i64) -> tensor<8xf32>
  return
}
