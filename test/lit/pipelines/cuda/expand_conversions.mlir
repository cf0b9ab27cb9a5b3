// RUN: tile-opt %s --cuda-expand-conversions | FileCheck %s
// RUN: tile-opt %s --cuda-expand-conversions=capability=89 | FileCheck %s --check-prefix=ADA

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

// CHECK-LABEL: @fp8
// CHECK-NOT: call_intrinsic
// CHECK: arith.mulf {{.*}} : vector<2xf16>
// CHECK-NOT: call_intrinsic
// ADA-LABEL: @fp8
// ADA-COUNT-2: "llvm.nvvm.e4m3x2.to.f16x2.rn"
// ADA-COUNT-2: "llvm.nvvm.ff.to.e5m2x2.rn"
func.func @fp8(%p: !llvm.ptr, %n: i64) {
  %x = "xir.load"(%p, %n) : (!llvm.ptr, i64) -> vector<3xi8>
  %wide = "xir.widen"(%x) {format = "f8E4M3FN"} : (vector<3xi8>) -> vector<3xf32>
  %narrow = "xir.narrow"(%wide) {format = "f8E5M2"} : (vector<3xf32>) -> vector<3xi8>
  return
}
