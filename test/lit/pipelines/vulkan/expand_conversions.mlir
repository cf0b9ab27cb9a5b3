// RUN: tile-opt %s --vulkan-expand-conversions | FileCheck %s --check-prefix=NATIVE
// RUN: tile-opt %s --vulkan-expand-conversions=gpu=lavapipe | FileCheck %s --implicit-check-not='{{f16$|arith.extf}}'

// NATIVE: arith.extf %{{.*}} : f16 to f32
// NATIVE: arith.truncf %{{.*}} : f32 to f16

// CHECK: arith.uitofp
// CHECK: arith.minui
// CHECK: arith.trunci %{{.*}} : i32 to i16
func.func @halves(%p: !llvm.ptr, %n: i64) {
  %bits = "xir.load"(%p, %n) : (!llvm.ptr, i64) -> i16
  %x = "xir.widen"(%bits) {format = "f16"} : (i16) -> f32
  %back = "xir.narrow"(%x) {format = "f16"} : (f32) -> i16
  "xir.store"(%p, %n, %back) : (!llvm.ptr, i64, i16) -> ()
  return
}
