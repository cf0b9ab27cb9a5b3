// RUN: tile-opt %s --gpu-split-kernel --metal-derive-floats --split-input-file --verify-diagnostics | FileCheck %s --implicit-check-not=f64

// CHECK: xir.manifests = {{.*}}sitofp{{.*}}divf{{.*}}truncf{{.*}}word
// CHECK: func.func @tilemlir_quotient({{.*}}, %[[WORD:arg[0-9]]]: i64) attributes
// CHECK: %[[BITS:.*]] = arith.trunci %[[WORD]] : i64 to i32
// CHECK: %[[VALUE:.*]] = arith.bitcast %[[BITS]] : i32 to f32
// CHECK: "xir.store"({{.*}}, %[[VALUE]])
func.func @quotient(%p: !llvm.ptr, %x: f64, %n: i64) attributes {xir.block_lanes = 32} {
  %count = arith.sitofp %n : i64 to f64
  %q = arith.divf %x, %count : f64
  %r = arith.truncf %q : f64 to f32
  "xir.store"(%p, %n, %r) : (!llvm.ptr, i64, f32) -> ()
  return
}

// -----

// CHECK-NOT: word
// CHECK: func.func @tilemlir_narrow(%arg0: !llvm.ptr, %arg1: i64) attributes
// CHECK: arith.sitofp
func.func @narrow(%p: !llvm.ptr, %n: i64) attributes {xir.block_lanes = 32} {
  %r = arith.sitofp %n : i64 to f32
  "xir.store"(%p, %n, %r) : (!llvm.ptr, i64, f32) -> ()
  return
}

// -----

func.func @from_memory(%p: !llvm.ptr, %n: i64) attributes {xir.block_lanes = 32} {
  %x = "xir.load"(%p, %n) : (!llvm.ptr, i64) -> f32
  // expected-error@+1 {{the metal target cannot compute in f64}}
  %wide = arith.extf %x : f32 to f64
  %square = arith.mulf %wide, %wide : f64
  %r = arith.truncf %square : f64 to f32
  "xir.store"(%p, %n, %r) : (!llvm.ptr, i64, f32) -> ()
  return
}
