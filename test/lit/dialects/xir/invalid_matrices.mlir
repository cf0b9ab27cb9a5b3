// RUN: tile-opt %s --split-input-file --verify-diagnostics

func.func @f(%p: !llvm.ptr, %n: i64) attributes {xir.block_lanes = 128} {
  // expected-error@+1 {{a shared snapshot}}
  "xir.await_signal"(%p, %n, %n) : (!llvm.ptr, i64, i64) -> ()
  return
}

// -----

func.func @f(%p: !llvm.ptr, %n: i64) attributes {xir.block_lanes = 128} {
  // expected-error@+1 {{a kernel that has 'xir.paired'}}
  "xir.pair_barrier"() : () -> ()
  return
}

// -----

func.func @f(%p: !llvm.ptr, %n: i64) attributes {xir.block_lanes = 128} {
  // expected-error@+1 {{a multiple of 8}}
  "xir.set_registers"() {count = 41} : () -> ()
  return
}

// -----

func.func @f(%p: !llvm.ptr, %n: i64) attributes {xir.block_lanes = 128} {
  %s = "xir.snapshot"() {bytes = 8192, shared} : () -> !llvm.ptr
  // expected-error@+1 {{128 bytes along the contiguous axis}}
  "xir.copy_tile"(%s, %n, %s, %n, %p, %n) {axes = array<i64: 0>, box = array<i64: 48>} : (!llvm.ptr, i64, !llvm.ptr, i64, !llvm.ptr, i64) -> ()
  return
}

// -----

func.func @f(%p: !llvm.ptr, %n: i64) attributes {xir.block_lanes = 128} {
  %s = "xir.snapshot"() {bytes = 8192, shared} : () -> !llvm.ptr
  // expected-error@+1 {{an argument that 1 extents and strides follow}}
  "xir.copy_tile"(%s, %n, %s, %n, %p, %n) {axes = array<i64: 0>, box = array<i64: 64>} : (!llvm.ptr, i64, !llvm.ptr, i64, !llvm.ptr, i64) -> ()
  return
}

// -----

func.func @f(%p: !llvm.ptr, %n: i64) attributes {xir.block_lanes = 128} {
  %s = "xir.snapshot"() {bytes = 8192, shared} : () -> !llvm.ptr
  %c = arith.constant dense<0.0> : vector<4xf32>
  // expected-error@+1 {{a multiple of 16}}
  %0 = "xir.group_mma"(%c, %s, %n, %s, %n) {format = "f16", terms = 24, a_stride = 0, b_stride = 0, operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 0>} : (vector<4xf32>, !llvm.ptr, i64, !llvm.ptr, i64) -> vector<4xf32>
  return
}

// -----

func.func @f(%p: !llvm.ptr, %n: i64) attributes {xir.block_lanes = 128} {
  %c = arith.constant dense<0.0> : vector<4xf32>
  // expected-error@+1 {{'a' to be vector<2xi16>}}
  %0 = "xir.square_mma"(%c, %c, %c) {format = "f16"} : (vector<4xf32>, vector<4xf32>, vector<4xf32>) -> vector<4xf32>
  return
}

// -----

func.func @f(%n: i64) attributes {xir.block_lanes = 128} {
  %s = "xir.snapshot"() {bytes = 8192, shared} : () -> !llvm.ptr
  %c = arith.constant dense<0.0> : vector<4xf32>
  // expected-error@+1 {{only xir.await_mma to read a running product}}
  %0 = "xir.group_mma"(%c, %s, %n, %s, %n) {format = "f16", terms = 16, a_stride = 0, b_stride = 0, running, operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 0>} : (vector<4xf32>, !llvm.ptr, i64, !llvm.ptr, i64) -> vector<4xf32>
  %1 = arith.addf %0, %0 : vector<4xf32>
  return
}
