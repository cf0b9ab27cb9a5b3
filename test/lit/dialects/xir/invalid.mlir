// RUN: tile-opt %s --split-input-file --verify-diagnostics

// expected-error@+1 {{each argument of an XIR kernel to be !llvm.ptr, i64 or f64, found memref<?xf32>}}
func.func @argument(%a: memref<?xf32>) {
  %0 = "xir.workers"() : () -> i64
  return
}

// -----

func.func @foreign_op() {
  %0 = "xir.workers"() : () -> i64
  // expected-error@+1 {{'memref.alloc' expects to stand outside any XIR kernel}}
  %1 = memref.alloc() : memref<4xf32>
  return
}

// -----

func.func @blocks() {
  %0 = "xir.workers"() : () -> i64
  // expected-error@+1 {{expects one block in each region, found 2}}
  scf.execute_region {
    scf.yield
  ^unreachable:
    scf.yield
  }
  return
}

// -----

func.func @matrix(%p: !llvm.ptr, %n: i64) {
  // expected-error@+1 {{expects a scalar or a one-dimensional vector of fixed length, found vector<2x2xf32>}}
  %0 = "xir.load"(%p, %n) : (!llvm.ptr, i64) -> vector<2x2xf32>
  return
}

// -----

func.func @scalable(%p: !llvm.ptr, %n: i64) {
  // expected-error@+1 {{found vector<[4]xf32>}}
  %0 = "xir.load"(%p, %n) : (!llvm.ptr, i64) -> vector<[4]xf32>
  return
}

// -----

func.func @too_wide(%p: !llvm.ptr, %n: i64) {
  // expected-error@+1 {{expects a vector of at most 1024 elements}}
  %0 = "xir.load"(%p, %n) : (!llvm.ptr, i64) -> vector<2048xf32>
  return
}

// -----

func.func @element(%p: !llvm.ptr, %n: i64) {
  // expected-error@+1 {{expects the element type i1, i8, i16, i32, i64, f16, bf16, f32 or f64, found f80}}
  %0 = "xir.load"(%p, %n) : (!llvm.ptr, i64) -> f80
  return
}

// -----

func.func @bit_in_memory(%p: !llvm.ptr, %n: i64) {
  %true = arith.constant true
  // expected-error@+1 {{expects the value to have the element type i8, i16, i32, i64, f32 or f64, found i1}}
  "xir.store"(%p, %n, %true) : (!llvm.ptr, i64, i1) -> ()
  return
}

// -----

func.func @scalar_mask(%p: !llvm.ptr, %n: i64) {
  %true = arith.constant true
  // expected-error@+1 {{expects the mask to be vector<4xi1>, found i1}}
  %0 = "xir.load"(%p, %n, %true) : (!llvm.ptr, i64, i1) -> vector<4xf32>
  return
}

// -----

func.func @vector_mask(%p: !llvm.ptr, %n: i64) {
  %zero = arith.constant 0.0 : f32
  %v_4xi1 = arith.constant dense<true> : vector<4xi1>
  // expected-error@+1 {{expects the mask to be i1, found vector<4xi1>}}
  "xir.store"(%p, %n, %zero, %v_4xi1) : (!llvm.ptr, i64, f32, vector<4xi1>) -> ()
  return
}

// -----

func.func @gather_offsets(%p: !llvm.ptr) {
  %v_4xi32 = arith.constant dense<1> : vector<4xi32>
  // expected-error@+1 {{expects the offset to be vector<4xi64>, found vector<4xi32>}}
  %0 = "xir.gather"(%p, %v_4xi32) : (!llvm.ptr, vector<4xi32>) -> vector<4xf32>
  return
}

// -----

func.func @scatter_offsets(%p: !llvm.ptr) {
  %v_8xi64 = arith.constant dense<1> : vector<8xi64>
  %v_4xf32 = arith.constant dense<1.0> : vector<4xf32>
  // expected-error@+1 {{expects the offset to be vector<4xi64>, found vector<8xi64>}}
  "xir.scatter"(%p, %v_8xi64, %v_4xf32) : (!llvm.ptr, vector<8xi64>, vector<4xf32>) -> ()
  return
}

// -----

func.func @streaming(%p: !llvm.ptr, %n: i64) {
  %zero = arith.constant 0.0 : f32
  // expected-error@+1 {{expects 'streaming' to be a unit attribute}}
  "xir.store"(%p, %n, %zero) {streaming = true} : (!llvm.ptr, i64, f32) -> ()
  return
}

// -----

func.func @atomic_offset(%p: !llvm.ptr, %n: i64) {
  %v_4xf32 = arith.constant dense<1.0> : vector<4xf32>
  // expected-error@+1 {{expects the offset to be vector<4xi64>, found i64}}
  "xir.atomic"(%p, %n, %v_4xf32) {kind = "add"} : (!llvm.ptr, i64, vector<4xf32>) -> ()
  return
}

// -----

func.func @atomic_format(%p: !llvm.ptr, %n: i64) {
  %zero = arith.constant 0.0 : f32
  // expected-error@+1 {{expects a value with a 'format' to have the element type i16, found f32}}
  "xir.atomic"(%p, %n, %zero) {kind = "add", format = "f16"} : (!llvm.ptr, i64, f32) -> ()
  return
}

// -----

func.func @atomic_kind(%p: !llvm.ptr, %n: i64) {
  %k_i16 = arith.constant 1 : i16
  // expected-error@+1 {{expects integers for the kind "umin", found floats}}
  "xir.atomic"(%p, %n, %k_i16) {kind = "umin", format = "bf16"} : (!llvm.ptr, i64, i16) -> ()
  return
}

// -----

func.func @prefetch(%p: !llvm.ptr, %n: i64) {
  // expected-error@+1 {{expects 'level' to be from 1 to 2, found 3}}
  "xir.prefetch"(%p, %n) {level = 3} : (!llvm.ptr, i64) -> ()
  return
}

// -----

func.func @launch_grain(%n: i64) {
  %c0 = arith.constant 0 : i64
  // expected-error@+1 {{expects a positive grain, found 0}}
  "xir.launch"(%n, %c0) ({
  ^bb0(%block: i64):
    vector.yield
  }) : (i64, i64) -> ()
  return
}

// -----

func.func @launch_arguments(%n: i64) {
  // expected-error@+1 {{expects its body to take (i64), found ()}}
  "xir.launch"(%n, %n) ({
    vector.yield
  }) : (i64, i64) -> ()
  return
}

// -----

func.func @launch_in_launch(%n: i64) {
  "xir.launch"(%n, %n) ({
  ^bb0(%block: i64):
    // expected-error@+1 {{'xir.launch' expects to stand outside every launch}}
    "xir.launch"(%n, %n) ({
  ^bb0(%inner: i64):
      vector.yield
    }) : (i64, i64) -> ()
    vector.yield
  }) : (i64, i64) -> ()
  return
}

// -----

func.func @workers_in_launch(%n: i64) {
  "xir.launch"(%n, %n) ({
  ^bb0(%block: i64):
    // expected-error@+1 {{'xir.workers' expects to stand outside every launch}}
    %0 = "xir.workers"() : () -> i64
    vector.yield
  }) : (i64, i64) -> ()
  return
}

// -----

func.func @snapshot_size() {
  // expected-error@+1 {{expects 'bytes' to be from 0 to 1099511627776, found -1}}
  %0 = "xir.snapshot"() {bytes = -1} : () -> !llvm.ptr
  return
}

// -----

func.func @snapshot_escapes(%p: !llvm.ptr) {
  %true = arith.constant true
  // expected-error@+1 {{expects to be used only as the base of an access, found another use by 'arith.select'}}
  %0 = "xir.snapshot"() {bytes = 64} : () -> !llvm.ptr
  %1 = arith.select %true, %0, %p : !llvm.ptr
  return
}

// -----

func.func @transpose_rows() {
  %v_3xf32 = arith.constant dense<1.0> : vector<3xf32>
  // expected-error@+1 {{expects a power of two as the number of rows, found 3}}
  %0:3 = "xir.transpose"(%v_3xf32, %v_3xf32, %v_3xf32) : (vector<3xf32>, vector<3xf32>, vector<3xf32>) -> (vector<3xf32>, vector<3xf32>, vector<3xf32>)
  return
}

// -----

func.func @dot_pairs_of_floats() {
  %x = arith.constant dense<1.0> : vector<4xf32>
  // expected-error@+1 {{its left operand}}
  %0 = "xir.dot_pairs"(%x, %x, %x) : (vector<4xf32>, vector<4xf32>, vector<4xf32>) -> vector<4xf32>
  return
}

// -----

func.func @transpose_results() {
  %v_2xf32 = arith.constant dense<1.0> : vector<2xf32>
  // expected-error@+1 {{expects one result for each row (2), found 1}}
  %0 = "xir.transpose"(%v_2xf32, %v_2xf32) : (vector<2xf32>, vector<2xf32>) -> vector<2xf32>
  return
}

// -----

func.func @transpose_square() {
  %v_4xf32 = arith.constant dense<1.0> : vector<4xf32>
  // expected-error@+1 {{expects every row and result to be vector<2xf32>, found vector<4xf32>}}
  %0:2 = "xir.transpose"(%v_4xf32, %v_4xf32) : (vector<4xf32>, vector<4xf32>) -> (vector<4xf32>, vector<4xf32>)
  return
}

// -----

func.func @format() {
  %k_i16 = arith.constant 1 : i16
  // expected-error@+1 {{expects 'format' to be "f8E4M3FN", "f8E5M2", "f8E8M0FNU", "f16" or "bf16", found "f8"}}
  %0 = "xir.widen"(%k_i16) {format = "f8"} : (i16) -> f32
  return
}

// -----

func.func @widen_operand(%n: i64) {
  // expected-error@+1 {{expects its operand to have the element type i16, found i64}}
  %0 = "xir.widen"(%n) {format = "f16"} : (i64) -> f32
  return
}

// -----

func.func @narrow_result() {
  %v_4xf32 = arith.constant dense<1.0> : vector<4xf32>
  // expected-error@+1 {{expects its result to be vector<4xi16>, found i16}}
  %0 = "xir.narrow"(%v_4xf32) {format = "f16"} : (vector<4xf32>) -> i16
  return
}

// -----

func.func @print_shape(%p: !llvm.ptr) {
  // expected-error@+1 {{expects the "shape" of a tile beside each dtype}}
  "xir.print"(%p) {pieces = "[{\"dtype\": \"f32\"}]"} : (!llvm.ptr) -> ()
  return
}
