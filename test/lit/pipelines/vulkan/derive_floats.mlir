// RUN: tile-opt %s --gpu-split-kernel --vulkan-derive-floats=gpu=generic --split-input-file --verify-diagnostics | FileCheck %s

// CHECK-LABEL: func.func @tilemlir_scalar
// CHECK-NOT: f64
// CHECK: arith.bitcast %{{.*}} : i32 to f32
func.func @scalar(%p: !llvm.ptr, %n: i64, %x: f64) attributes {xir.block_lanes = 32} {
  %square = arith.mulf %x, %x : f64
  %y = arith.truncf %square : f64 to f32
  "xir.store"(%p, %n, %y) : (!llvm.ptr, i64, f32) -> ()
  return
}

// -----

func.func @loaded(%p: !llvm.ptr, %n: i64) attributes {xir.block_lanes = 32} {
  // expected-error@+1 {{the vulkan target cannot compute in f64 on generic}}
  %x = "xir.load"(%p, %n) : (!llvm.ptr, i64) -> f64
  "xir.store"(%p, %n, %x) : (!llvm.ptr, i64, f64) -> ()
  return
}
