// RUN: tile-opt %s --cuda-widen-mmas | FileCheck %s

// A fragment that two products share is widened once.
// CHECK-LABEL: @fp8
// CHECK: "xir.widen"({{.*}}) {format = "f8E4M3FN"} : (vector<16xi8>)
// CHECK: %[[A0:.*]] = vector.shuffle {{.*}} [0, 2, 1, 3]
// CHECK: %[[A1:.*]] = vector.shuffle {{.*}} [4, 6, 5, 7]
// CHECK: %[[B0:.*]] = vector.shuffle {{.*}} [0, 1]
// CHECK: %[[B1:.*]] = vector.shuffle {{.*}} [2, 3]
// CHECK: %[[HALF:.*]] = "xir.mma"(%[[A0]], %[[B0]], %{{.*}}) {format = "f16"}
// CHECK-NEXT: %[[FIRST:.*]] = "xir.mma"(%[[A1]], %[[B1]], %[[HALF]]) {format = "f16"}
// CHECK-NEXT: "xir.mma"(%[[A0]], %[[B0]], %[[FIRST]]) {format = "f16"}
// CHECK: "xir.mma"({{.*}}) {format = "bf16"}
func.func @fp8(%p: !llvm.ptr, %n: i64) attributes {xir.block_lanes = 32 : i64} {
  %a = "xir.load"(%p, %n) : (!llvm.ptr, i64) -> vector<4xi32>
  %b = "xir.load"(%p, %n) : (!llvm.ptr, i64) -> vector<2xi32>
  %c = arith.constant dense<0.0> : vector<4xf32>
  %0 = "xir.mma"(%a, %b, %c) {format = "f8E4M3FN"} : (vector<4xi32>, vector<2xi32>, vector<4xf32>) -> vector<4xf32>
  %1 = "xir.mma"(%a, %b, %0) {format = "f8E4M3FN"} : (vector<4xi32>, vector<2xi32>, vector<4xf32>) -> vector<4xf32>
  %2 = "xir.mma"(%a, %b, %1) {format = "bf16"} : (vector<4xi32>, vector<2xi32>, vector<4xf32>) -> vector<4xf32>
  return
}
