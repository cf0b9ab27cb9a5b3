// RUN: tile-opt %s --cuda-expand-conversions | FileCheck %s

// CHECK-LABEL: @pairs
// CHECK: %[[PAIRS:.*]] = vector.bitcast %{{.*}} : vector<4xi16> to vector<2xi32>
// CHECK: %[[LOW:.*]] = arith.shli %[[PAIRS]]
// CHECK: %[[HIGH:.*]] = arith.andi %[[PAIRS]]
// CHECK: vector.shuffle %[[LOW]], %[[HIGH]] [0, 2, 1, 3]
// CHECK: arith.truncf %{{.*}} : vector<4xf32> to vector<4xbf16>
func.func @pairs(%p: !llvm.ptr, %n: i64) {
  %x = "xir.load"(%p, %n) : (!llvm.ptr, i64) -> vector<4xi16>
  %wide = "xir.widen"(%x) {format = "bf16"} : (vector<4xi16>) -> vector<4xf32>
  %narrow = "xir.narrow"(%wide) {format = "bf16"} : (vector<4xf32>) -> vector<4xi16>
  return
}

// CHECK-LABEL: @odd
// CHECK-NOT: vector.bitcast
// CHECK: arith.extui %{{.*}} : vector<3xi16> to vector<3xi32>
func.func @odd(%p: !llvm.ptr, %n: i64) {
  %x = "xir.load"(%p, %n) : (!llvm.ptr, i64) -> vector<3xi16>
  %wide = "xir.widen"(%x) {format = "bf16"} : (vector<3xi16>) -> vector<3xf32>
  return
}
