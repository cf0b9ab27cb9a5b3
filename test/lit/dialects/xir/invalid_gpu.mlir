// RUN: tile-opt %s --split-input-file --verify-diagnostics

// expected-error@+1 {{'xir.block_lanes' to be from 1 to 1024}}
func.func @f() attributes {xir.block_lanes = 2048} {
  %0 = "xir.workers"() : () -> i64
  return
}

// -----

// expected-error@+1 {{'xir.resident_blocks' to be from 1 to 64}}
func.func @f() attributes {xir.block_lanes = 64, xir.resident_blocks = 0} {
  %0 = "xir.workers"() : () -> i64
  return
}

// -----

// expected-error@+1 {{'xir.math' to be "portable", "accurate" or "coarse"}}
func.func @f() attributes {xir.block_lanes = 64, xir.math = "fast"} {
  %0 = "xir.workers"() : () -> i64
  return
}

// -----

func.func @f(%p: !llvm.ptr, %n: i64) {
  // expected-error@+1 {{expects a kernel for a GPU, which has 'xir.block_lanes'}}
  %0 = "xir.lane"() : () -> i64
  return
}

// -----

func.func @f(%p: !llvm.ptr, %n: i64) {
  // expected-error@+1 {{expects a kernel for a GPU}}
  %s = "xir.snapshot"() {bytes = 64, shared} : () -> !llvm.ptr
  return
}

// -----

func.func @f(%p: !llvm.ptr, %n: i64) attributes {xir.block_lanes = 64} {
  %o = arith.constant dense<0> : vector<2xi64>
  // expected-error@+1 {{expects a kernel for a CPU}}
  %0 = "xir.gather"(%p, %o) : (!llvm.ptr, vector<2xi64>) -> vector<2xf32>
  return
}

// -----

func.func @f(%p: !llvm.ptr, %n: i64) attributes {xir.block_lanes = 64} {
  %o = arith.constant dense<0> : vector<2xi64>
  // expected-error@+1 {{expects a kernel for a CPU}}
  "xir.scatter"(%p, %o, %o) : (!llvm.ptr, vector<2xi64>, vector<2xi64>) -> ()
  return
}

// -----

func.func @f(%p: !llvm.ptr, %n: i64) attributes {xir.block_lanes = 64} {
  %o = arith.constant dense<0> : vector<2xi64>
  // expected-error@+1 {{expects a scalar on a GPU}}
  "xir.atomic"(%p, %o, %o) {kind = "add"} : (!llvm.ptr, vector<2xi64>, vector<2xi64>) -> ()
  return
}

// -----

func.func @f(%p: !llvm.ptr, %n: i64) attributes {xir.block_lanes = 64} {
  // expected-error@+1 {{a vector of 1, 2, 4, 8 or 16 bytes on a GPU, found vector<8xf32>}}
  %0 = "xir.load"(%p, %n) : (!llvm.ptr, i64) -> vector<8xf32>
  return
}

// -----

func.func @f(%p: !llvm.ptr, %n: i64) attributes {xir.block_lanes = 64} {
  // expected-error@+1 {{a vector of 1, 2, 4, 8 or 16 bytes on a GPU, found vector<3xf32>}}
  %0 = "xir.load"(%p, %n) : (!llvm.ptr, i64) -> vector<3xf32>
  return
}

// -----

func.func @f(%p: !llvm.ptr, %n: i64) attributes {xir.block_lanes = 64} {
  %o = arith.constant dense<0> : vector<2xi64>
  %m = arith.constant dense<true> : vector<2xi1>
  // expected-error@+1 {{the mask on a GPU to be i1}}
  "xir.store"(%p, %n, %o, %m) : (!llvm.ptr, i64, vector<2xi64>, vector<2xi1>) -> ()
  return
}

// -----

func.func @f(%p: !llvm.ptr, %n: i64) attributes {xir.block_lanes = 64} {
  %w = "xir.snapshot"() {bytes = 64, shared} : () -> !llvm.ptr
  // expected-error@+1 {{memory that outlasts the launch as the base of an invariant load}}
  %0 = "xir.load"(%w, %n) {invariant} : (!llvm.ptr, i64) -> f32
  return
}

// -----

func.func @f(%p: !llvm.ptr, %n: i64) attributes {xir.block_lanes = 64} {
  "xir.launch"(%n, %n) ({
  ^bb0(%block: i64):
    %w = "xir.snapshot"() {bytes = 64} : () -> !llvm.ptr
    // expected-error@+1 {{memory that outlasts the launch as the base of an invariant load}}
    %0 = "xir.load"(%w, %n) {invariant} : (!llvm.ptr, i64) -> f32
    vector.yield
  }) : (i64, i64) -> ()
  return
}

// -----

func.func @f(%p: !llvm.ptr, %n: i64) attributes {xir.block_lanes = 64} {
  %l = "xir.lane"() : () -> i64
  %m = arith.cmpi eq, %l, %n : i64
  // expected-error@+1 {{every base on a GPU to be an argument or a snapshot}}
  %0 = arith.select %m, %p, %p : !llvm.ptr
  return
}

// -----

func.func @f(%p: !llvm.ptr, %n: i64) attributes {xir.block_lanes = 64} {
  // expected-error@+1 {{shared memory not to outlast the start or end of a launch}}
  %s = "xir.snapshot"() {bytes = 64, shared} : () -> !llvm.ptr
  "xir.store"(%s, %n, %n) : (!llvm.ptr, i64, i64) -> ()
  "xir.launch"(%n, %n) ({
  ^bb0(%b: i64):
    %0 = "xir.load"(%s, %b) : (!llvm.ptr, i64) -> i64
    vector.yield
  }) : (i64, i64) -> ()
  return
}

// -----

func.func @f(%p: !llvm.ptr, %n: i64) attributes {xir.block_lanes = 64} {
  // expected-error@+1 {{'lanes' to be those of a packet}}
  "xir.barrier"() {lanes = 48} : () -> ()
  return
}

// -----

func.func @f(%p: !llvm.ptr, %n: i64) attributes {xir.block_lanes = 64} {
  // expected-error@+1 {{'lanes' to be from 1 to 64}}
  "xir.barrier"() {lanes = 128} : () -> ()
  return
}

// -----

func.func @f(%p: !llvm.ptr, %n: i64) attributes {xir.block_lanes = 64} {
  %o = arith.constant dense<0> : vector<2xi64>
  // expected-error@+1 {{the value to be i1, i8, i16, i32, i64, f32 or f64}}
  %0 = "xir.shuffle"(%o, %n) : (vector<2xi64>, i64) -> vector<2xi64>
  return
}

// -----

func.func @f(%p: !llvm.ptr, %n: i64) attributes {xir.block_lanes = 64} {
  // expected-error@+1 {{its result to be i64}}
  %0 = "xir.shuffle"(%n, %n) : (i64, i64) -> f64
  return
}

// -----

func.func @f(%p: !llvm.ptr, %n: i64) attributes {xir.block_lanes = 64} {
  %w = "xir.snapshot"() {bytes = 64} : () -> !llvm.ptr
  // expected-error@+1 {{the target to be a shared snapshot}}
  "xir.copy"(%w, %n, %p, %n, %n) : (!llvm.ptr, i64, !llvm.ptr, i64, i64) -> ()
  return
}

// -----

func.func @f(%p: !llvm.ptr, %n: i64) attributes {xir.block_lanes = 64} {
  %s = "xir.snapshot"() {bytes = 64, shared} : () -> !llvm.ptr
  // expected-error@+1 {{a source outside shared memory}}
  "xir.copy"(%s, %n, %s, %n, %n) : (!llvm.ptr, i64, !llvm.ptr, i64, i64) -> ()
  return
}

// -----

func.func @f(%p: !llvm.ptr, %n: i64) attributes {xir.block_lanes = 64} {
  %s = "xir.snapshot"() {bytes = 64, shared} : () -> !llvm.ptr
  %c32 = arith.constant 32 : i64
  // expected-error@+1 {{from 0 to 16 bytes, found 32}}
  "xir.copy"(%s, %n, %p, %n, %c32) : (!llvm.ptr, i64, !llvm.ptr, i64, i64) -> ()
  return
}

// -----

func.func @f(%p: !llvm.ptr, %n: i64) attributes {xir.block_lanes = 64} {
  // expected-error@+1 {{'pending' to be from 0 to 63}}
  "xir.await_copies"() {pending = -1} : () -> ()
  return
}

// -----

func.func @f(%p: !llvm.ptr, %n: i64) attributes {xir.block_lanes = 64} {
  // expected-error@+1 {{the base to be a shared snapshot}}
  %0 = "xir.load_matrices"(%p, %n) : (!llvm.ptr, i64) -> vector<4xi32>
  return
}

// -----

func.func @f(%p: !llvm.ptr, %n: i64) attributes {xir.block_lanes = 64} {
  %s = "xir.snapshot"() {bytes = 64, shared} : () -> !llvm.ptr
  // expected-error@+1 {{its result to be vector<4xi32>}}
  %0 = "xir.load_matrices"(%s, %n) : (!llvm.ptr, i64) -> vector<8xi16>
  return
}

// -----

func.func @f(%p: !llvm.ptr, %n: i64) attributes {xir.block_lanes = 64} {
  %a = arith.constant dense<0> : vector<4xi32>
  %b = arith.constant dense<0> : vector<2xi32>
  %c = arith.constant dense<0.0> : vector<4xf32>
  // expected-error@+1 {{'format' to be "f16", "bf16", "tf32", "i8", "u8", "f8E4M3FN" or "f8E5M2"}}
  %0 = "xir.mma"(%a, %b, %c) {format = "f64"} : (vector<4xi32>, vector<2xi32>, vector<4xf32>) -> vector<4xf32>
  return
}

// -----

func.func @f(%p: !llvm.ptr, %n: i64) attributes {xir.block_lanes = 64} {
  %a = arith.constant dense<0> : vector<4xi32>
  %b = arith.constant dense<0> : vector<2xi32>
  %c = arith.constant dense<0.0> : vector<4xf32>
  // expected-error@+1 {{'a' to be vector<4xi32>}}
  %0 = "xir.mma"(%b, %b, %c) {format = "f16"} : (vector<2xi32>, vector<2xi32>, vector<4xf32>) -> vector<4xf32>
  return
}

// -----

func.func @f(%p: !llvm.ptr, %n: i64) attributes {xir.block_lanes = 64} {
  %a = arith.constant dense<0> : vector<4xi32>
  %b = arith.constant dense<0> : vector<2xi32>
  %c = arith.constant dense<0.0> : vector<4xf32>
  // expected-error@+1 {{'b' to be vector<2xi32>}}
  %0 = "xir.mma"(%a, %a, %c) {format = "f16"} : (vector<4xi32>, vector<4xi32>, vector<4xf32>) -> vector<4xf32>
  return
}

// -----

func.func @f(%p: !llvm.ptr, %n: i64) attributes {xir.block_lanes = 64} {
  %a = arith.constant dense<0> : vector<4xi32>
  %b = arith.constant dense<0> : vector<2xi32>
  %c = arith.constant dense<0.0> : vector<4xf32>
  // expected-error@+1 {{'c' to be vector<4xf32>}}
  %0 = "xir.mma"(%a, %b, %a) {format = "f16"} : (vector<4xi32>, vector<2xi32>, vector<4xi32>) -> vector<4xf32>
  return
}

// -----

func.func @f(%p: !llvm.ptr, %n: i64) attributes {xir.block_lanes = 64} {
  %a = arith.constant dense<0> : vector<4xi32>
  %b = arith.constant dense<0> : vector<2xi32>
  %c = arith.constant dense<0.0> : vector<4xf32>
  // expected-error@+1 {{its result to be vector<4xf32>}}
  %0 = "xir.mma"(%a, %b, %c) {format = "f16"} : (vector<4xi32>, vector<2xi32>, vector<4xf32>) -> vector<4xi32>
  return
}
