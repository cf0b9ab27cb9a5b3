// RUN: tile-opt %s --split-input-file --verify-diagnostics

// expected-error@+1 {{each argument of a Tile kernel to be i64, f64 or a ranked memref, found f32}}
func.func @scalar(%a: f32) {
  %0 = "tile.size"() {id = 0} : () -> i64
  return
}

// -----

// expected-error@+1 {{an array of i1, i8, i16, i32, i64, f8E4M3FN, f8E5M2, f8E8M0FNU, f16, bf16, f32 or f64, found memref<?xui8>}}
func.func @element(%a: memref<?xui8>) {
  %0 = "tile.size"() {id = 0} : () -> i64
  return
}

// -----

// expected-error@+1 {{an array of rank 8 at most}}
func.func @rank(%a: memref<?x?x?x?x?x?x?x?x?xf32>) {
  %0 = "tile.size"() {id = 0} : () -> i64
  return
}

// -----

// expected-error@+1 {{an array in the default memory space}}
func.func @memory_space(%a: memref<?xf32, 3>) {
  %0 = "tile.size"() {id = 0} : () -> i64
  return
}

// -----

// expected-error@+1 {{a strided array with offset 0 whose strides are 1 or ?, found memref<4x8xf32>}}
func.func @stride(%a: memref<4x8xf32>) {
  %0 = "tile.size"() {id = 0} : () -> i64
  return
}

// -----

// expected-error@+1 {{a strided array with offset 0}}
func.func @offset(%a: memref<?xf32, strided<[1], offset: ?>>) {
  %0 = "tile.size"() {id = 0} : () -> i64
  return
}

// -----

// expected-error@+1 {{a strided array with offset 0}}
func.func @affine_layout(%a: memref<?xf32, affine_map<(i) -> (i mod 2)>>) {
  %0 = "tile.size"() {id = 0} : () -> i64
  return
}

// -----

// expected-error@+1 {{expects 'tile.name' to be a string, found 1 : i64}}
func.func @name() attributes {tile.name = 1} {
  %0 = "tile.size"() {id = 0} : () -> i64
  return
}

// -----

// expected-error@+1 {{expects 'tile.precise' to be a unit attribute, found false}}
func.func @precise() attributes {tile.precise = false} {
  %0 = "tile.size"() {id = 0} : () -> i64
  return
}

// -----

// expected-error@+1 {{expects 'tile.reproducible' to be a unit attribute}}
func.func @reproducible() attributes {tile.reproducible = 1} {
  %0 = "tile.size"() {id = 0} : () -> i64
  return
}

// -----

// expected-error@+1 {{expects 'tile.plan' to be a dictionary}}
func.func @plan() attributes {tile.plan = []} {
  %0 = "tile.size"() {id = 0} : () -> i64
  return
}

// -----

// expected-error@+1 {{expects 'tile.plan' to be made of integers, booleans, ASCII names and arrays of those}}
func.func @plan_key() attributes {tile.plan = {"\FF" = 1}} {
  %0 = "tile.size"() {id = 0} : () -> i64
  return
}

// -----

// expected-error@+1 {{expects 'tile.plan' to be made of integers}}
func.func @plan_value() attributes {tile.plan = {unroll = 1 : i128}} {
  %0 = "tile.size"() {id = 0} : () -> i64
  return
}

// -----

// expected-error@+1 {{each argument of a Tile kernel to be i64, f64 or a ranked memref, found index}}
func.func @named(%a: index) attributes {tile.name = "named"} {
  return
}

// -----

// expected-error@+1 {{expects 'tile.name' to be valid UTF-8}}
func.func @argument_name(%a: i64 {tile.name = "\C0"}) {
  %0 = "tile.size"() {id = 0} : () -> i64
  return
}

// -----

// expected-error@+1 {{expects 'tile.alias_group' to be an i64, found 1 : i32}}
func.func @alias_group(%a: memref<?xf32> {tile.alias_group = 1 : i32}) {
  %0 = "tile.size"() {id = 0} : () -> i64
  return
}

// -----

// expected-error@+1 {{expects 'tile.align' to be a power of two, found 12}}
func.func @align(%a: memref<?xf32> {tile.align = 12}) {
  %0 = "tile.size"() {id = 0} : () -> i64
  return
}

// -----

// expected-error@+1 {{expects 'tile.align' to be absent on a scalar argument}}
func.func @align_of_scalar(%a: i64 {tile.align = 8}) {
  %0 = "tile.size"() {id = 0} : () -> i64
  return
}

// -----

// expected-error@+1 {{expects 'tile.typical' to be of length 1, found array<i64: 4, 4>}}
func.func @typical_rank(%a: memref<?xf32> {tile.typical = array<i64: 4, 4>}) {
  %0 = "tile.size"() {id = 0} : () -> i64
  return
}

// -----

// expected-error@+1 {{expects 'tile.typical' to be made of extents of 0 or more}}
func.func @typical_sign(%a: memref<?xf32> {tile.typical = array<i64: -4>}) {
  %0 = "tile.size"() {id = 0} : () -> i64
  return
}

// -----

func.func @foreign_op() {
  %0 = "tile.size"() {id = 0} : () -> i64
  // expected-error@+1 {{'tensor.empty' expects to stand outside any Tile kernel}}
  %1 = tensor.empty() : tensor<4xf32>
  return
}

// -----

func.func @fuse() {
  %c4 = arith.constant 4 : i64
  // expected-error@+1 {{expects 'tile.fuse' to be "inline" or "join", found "always"}}
  %0 = "tile.iota"(%c4) {tile.fuse = "always"} : (i64) -> tensor<4xi64>
  return
}

// -----

func.func @array_as_value(%x: memref<?xf32, strided<[1]>>) {
  %true = arith.constant true
  %0 = "tile.size"() {id = 0} : () -> i64
  // expected-error@+1 {{expects a scalar or a tile as an operand, found memref}}
  %1 = arith.select %true, %x, %x : memref<?xf32, strided<[1]>>
  return
}

// -----

func.func @vector() {
  %0 = "tile.size"() {id = 0} : () -> i64
  // expected-error@+1 {{expects a scalar or a ranked tensor with no encoding, found vector<4xi32>}}
  %1 = arith.constant dense<0> : vector<4xi32>
  return
}

// -----

func.func @encoding() {
  %c4 = arith.constant 4 : i64
  // expected-error@+1 {{expects a scalar or a ranked tensor with no encoding}}
  %0 = "tile.iota"(%c4) : (i64) -> tensor<4xi64, "sparse">
  return
}

// -----

func.func @index() {
  %0 = "tile.size"() {id = 0} : () -> i64
  // expected-error@+1 {{expects the element type i1, i8, i16, i32, i64, f8E4M3FN, f8E5M2, f8E8M0FNU, f16, bf16, f32 or f64, found index}}
  %1 = arith.index_cast %0 : i64 to index
  return
}

// -----

func.func @rank_0() {
  %0 = "tile.size"() {id = 0} : () -> i64
  // expected-error@+1 {{expects a tile of rank 1 to 8, found tensor<i32>}}
  %1 = arith.constant dense<0> : tensor<i32>
  return
}

// -----

func.func @huge() {
  %0 = "tile.size"() {id = 0} : () -> i64
  // expected-error@+1 {{expects a tile of at most 2147483648 elements}}
  %1 = arith.constant dense<0> : tensor<65536x65536xi32>
  return
}

// -----

func.func @table() {
  %0 = "tile.size"() {id = 0} : () -> i64
  // expected-error@+1 {{expects a tile constant to be a dense splat}}
  %1 = arith.constant sparse<[[0]], [1]> : tensor<2xi32>
  return
}

// -----

func.func @two_automatic_sizes(%n: i64) {
  %s = "tile.size"() {id = 0} : () -> i64
  %c0 = arith.constant 0 : i64
  %r:2 = "tile.range"(%n, %s, %c0) : (i64, i64, i64) -> (i64, i64)
  %auto = "tile.iota"(%r#1) : (i64) -> tensor<?xi64>
  %s1 = "tile.size"() {id = 1} : () -> i64
  %r1:2 = "tile.range"(%n, %s1, %c0) : (i64, i64, i64) -> (i64, i64)
  %auto1 = "tile.iota"(%r1#1) : (i64) -> tensor<?xi64>
  // expected-error@+1 {{expects every operand to be of the shape [?0], found the shape [?1]}}
  %0 = arith.addi %auto, %auto1 : tensor<?xi64>
  return
}

// -----

func.func @loop_type() {
  %k_i32 = arith.constant 1 : i32
  %0 = "tile.size"() {id = 0} : () -> i64
  // expected-error@+1 {{'scf.for' expects i64 bounds, found i32}}
  scf.for %i = %k_i32 to %k_i32 step %k_i32 : i32 {
  }
  return
}

// -----

func.func @loop_start(%n: i64) {
  %c1 = arith.constant 1 : i64
  %0 = "tile.size"() {id = 0} : () -> i64
  // expected-error@+1 {{expects the constant lower bound 0, found a run-time value}}
  scf.for %i = %n to %n step %c1 : i64 {
  }
  return
}

// -----

func.func @loop_step(%n: i64) {
  %c0 = arith.constant 0 : i64
  %c2 = arith.constant 2 : i64
  %0 = "tile.size"() {id = 0} : () -> i64
  // expected-error@+1 {{expects the constant step 1, found 2}}
  scf.for %i = %c0 to %n step %c2 : i64 {
  }
  return
}

// -----

func.func @loop_unsigned(%n: i64) {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %0 = "tile.size"() {id = 0} : () -> i64
  // expected-error@+1 {{expects signed bounds}}
  scf.for unsigned %i = %c0 to %n step %c1 : i64 {
  }
  return
}

// -----

func.func @loop_pipeline(%n: i64) {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %0 = "tile.size"() {id = 0} : () -> i64
  // expected-error@+1 {{expects 'tile.pipeline' to be a unit attribute}}
  scf.for %i = %c0 to %n step %c1 : i64 {
  } {tile.pipeline = 2}
  return
}

// -----

func.func @carry(%n: i64) {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %s = "tile.size"() {id = 0} : () -> i64
  %r:2 = "tile.range"(%n, %s, %c0) : (i64, i64, i64) -> (i64, i64)
  %auto = "tile.iota"(%r#1) : (i64) -> tensor<?xi64>
  %s1 = "tile.size"() {id = 1} : () -> i64
  %r1:2 = "tile.range"(%n, %s1, %c0) : (i64, i64, i64) -> (i64, i64)
  %auto1 = "tile.iota"(%r1#1) : (i64) -> tensor<?xi64>
  // expected-error@+1 {{expects the next value of a carry to be of the shape [?0], found the shape [?1]}}
  %0 = scf.for %i = %c0 to %n step %c1 iter_args(%carry = %auto) -> tensor<?xi64> : i64 {
    scf.yield %auto1 : tensor<?xi64>
  }
  return
}

// -----

func.func @branches(%n: i64) {
  %true = arith.constant true
  %s = "tile.size"() {id = 0} : () -> i64
  %c0 = arith.constant 0 : i64
  %r:2 = "tile.range"(%n, %s, %c0) : (i64, i64, i64) -> (i64, i64)
  %auto = "tile.iota"(%r#1) : (i64) -> tensor<?xi64>
  %s1 = "tile.size"() {id = 1} : () -> i64
  %r1:2 = "tile.range"(%n, %s1, %c0) : (i64, i64, i64) -> (i64, i64)
  %auto1 = "tile.iota"(%r1#1) : (i64) -> tensor<?xi64>
  // expected-error@+1 {{expects what the 'else' branch yields to be of the shape [?0], found the shape [?1]}}
  %0 = scf.if %true -> tensor<?xi64> {
    scf.yield %auto : tensor<?xi64>
  } else {
    scf.yield %auto1 : tensor<?xi64>
  }
  return
}

// -----

func.func @assume() {
  %true = arith.constant true
  scf.if %true {
    // expected-error@+1 {{expects to stand in the kernel's own block, found it in 'scf.if'}}
    "tile.assume"(%true) : (i1) -> ()
  }
  return
}

// -----

func.func @workers() {
  "tile.parallel"() ({
    // expected-error@+1 {{'tile.workers' expects to stand outside every nest}}
    %1 = "tile.workers"() : () -> i64
    vector.yield
  }) : () -> ()
  return
}

// -----

func.func @local_lanes() {
  // expected-error@+1 {{expects 'tile.local_lanes' to be from 1 to 2147483647, found 0}}
  "tile.parallel"() ({
    vector.yield
  }) {tile.local_lanes = 0} : () -> ()
  return
}

// -----

func.func @parallel_arguments(%n: i64) {
  // expected-error@+1 {{expects its body to take (i64, i64), found (i64)}}
  "tile.parallel"(%n, %n) ({
  ^bb0(%i: i64):
    vector.yield
  }) : (i64, i64) -> ()
  return
}

// -----

func.func @parallel_yield(%n: i64) {
  // expected-error@+1 {{expects its body to yield (), found (i64)}}
  "tile.parallel"(%n) ({
  ^bb0(%i: i64):
    vector.yield %i : i64
  }) : (i64) -> ()
  return
}

// -----

func.func @parallel_terminator(%n: i64) {
  // expected-error@+1 {{expects its body to end in 'vector.yield', found 'llvm.unreachable'}}
  "tile.parallel"(%n) ({
  ^bb0(%i: i64):
    llvm.unreachable
  }) : (i64) -> ()
  return
}

// -----

func.func @until_no_carry(%n: i64) {
  %false = arith.constant false
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %t = "tile.iota"(%c1) : (i64) -> tensor<1xi64>
  // expected-error@+1 {{expects 'tile.until' to be the number of a carry that is an i1}}
  %r = scf.for %i = %c0 to %n step %c1 iter_args(%stop = %false) -> (i1) : i64 {
    scf.yield %stop : i1
  } {tile.until = 1}
  return
}

// -----

func.func @until_pipeline(%n: i64) {
  %false = arith.constant false
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %t = "tile.iota"(%c1) : (i64) -> tensor<1xi64>
  // expected-error@+1 {{expects at most one of 'tile.pipeline' and 'tile.until'}}
  %r = scf.for %i = %c0 to %n step %c1 iter_args(%stop = %false) -> (i1) : i64 {
    scf.yield %stop : i1
  } {tile.pipeline, tile.until = 0}
  return
}
