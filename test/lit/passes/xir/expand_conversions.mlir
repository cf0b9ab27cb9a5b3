// RUN: tile-opt %s --xir-expand-conversions | FileCheck %s --implicit-check-not=xir.widen --implicit-check-not=xir.narrow

// CHECK-LABEL: @brain
// CHECK-NOT: bf16
// CHECK: %[[WIDE:.*]] = arith.extui {{.*}} : vector<8xi16> to vector<8xi32>
// CHECK: %[[HIGH:.*]] = arith.shli %[[WIDE]]
// CHECK: %[[X:.*]] = arith.bitcast %[[HIGH]] : vector<8xi32> to vector<8xf32>
// CHECK: arith.cmpf uno, %[[X]], %[[X]]
// CHECK: %[[BITS:.*]] = arith.trunci {{.*}} : vector<8xi32> to vector<8xi16>
// CHECK: "xir.store"({{.*}}, %[[BITS]])
func.func @brain(%p: !llvm.ptr, %at: i64) {
  %bits = "xir.load"(%p, %at) : (!llvm.ptr, i64) -> vector<8xi16>
  %x = "xir.widen"(%bits) {format = "bf16"} : (vector<8xi16>) -> vector<8xf32>
  %back = "xir.narrow"(%x) {format = "bf16"} : (vector<8xf32>) -> vector<8xi16>
  "xir.store"(%p, %at, %back) : (!llvm.ptr, i64, vector<8xi16>) -> ()
  return
}

// An f64 goes through an f32 that is rounded to odd.
// CHECK-LABEL: @half
// CHECK: arith.truncf {{.*}} : f64 to f32
// CHECK: arith.ori
// CHECK: arith.truncf {{.*}} : f32 to f16
// CHECK: arith.extf {{.*}} : f16 to f32
func.func @half(%x: f64) {
  %bits = "xir.narrow"(%x) {format = "f16"} : (f64) -> i16
  %y = "xir.widen"(%bits) {format = "f16"} : (i16) -> f32
  return
}

// CHECK-LABEL: @fp8
// CHECK: arith.extsi {{.*}} : vector<8xi8> to vector<8xi16>
// CHECK: arith.extf {{.*}} : vector<8xf16> to vector<8xf32>
// CHECK: arith.minui
// CHECK: arith.addf
// CHECK: arith.trunci {{.*}} : vector<8xi32> to vector<8xi8>
func.func @fp8(%p: !llvm.ptr, %at: i64) {
  %bits = "xir.load"(%p, %at) : (!llvm.ptr, i64) -> vector<8xi8>
  %x = "xir.widen"(%bits) {format = "f8E4M3FN"} : (vector<8xi8>) -> vector<8xf32>
  %back = "xir.narrow"(%x) {format = "f8E5M2"} : (vector<8xf32>) -> vector<8xi8>
  return
}

// CHECK-LABEL: @other_conversions_stay
// CHECK-NEXT: arith.truncf {{.*}} : f64 to f32
// CHECK-NEXT: return
func.func @other_conversions_stay(%x: f64) {
  %y = arith.truncf %x : f64 to f32
  return
}
