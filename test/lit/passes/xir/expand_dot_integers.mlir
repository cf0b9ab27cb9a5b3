// RUN: tile-opt %s --xir-expand-dot-integers | FileCheck %s --implicit-check-not=xir.dot_integers

// CHECK-LABEL: @mixed_signs
// CHECK: arith.shli %0
// CHECK: arith.shrui
// CHECK: arith.shli %1
// CHECK: arith.shrsi
// CHECK-COUNT-4: arith.muli
// CHECK-NOT: arith.muli
// CHECK: "xir.store"
func.func @mixed_signs(%p: !llvm.ptr, %i: i64) {
  %a = "xir.load"(%p, %i) : (!llvm.ptr, i64) -> vector<4xi32>
  %b = "xir.load"(%p, %i) : (!llvm.ptr, i64) -> vector<4xi32>
  %r = "xir.dot_integers"(%a, %b, %a) {format = "u8i8"} : (vector<4xi32>, vector<4xi32>, vector<4xi32>) -> vector<4xi32>
  "xir.store"(%p, %i, %r) : (!llvm.ptr, i64, vector<4xi32>) -> ()
  return
}

// CHECK-LABEL: @other_ops
// CHECK-NEXT: arith.muli %arg0, %arg0
// CHECK-NEXT: return
func.func @other_ops(%x: vector<4xi32>) -> vector<4xi32> {
  %r = arith.muli %x, %x : vector<4xi32>
  return %r : vector<4xi32>
}

// CHECK-LABEL: @each_half_has_its_own_sum
// CHECK-COUNT-2: arith.muli
// CHECK: %[[LOW:.*]] = arith.andi
// CHECK-COUNT-2: arith.muli
// CHECK: arith.ori %[[LOW]]
func.func @each_half_has_its_own_sum(%p: !llvm.ptr, %i: i64) {
  %a = "xir.load"(%p, %i) : (!llvm.ptr, i64) -> vector<4xi32>
  %r = "xir.dot_integers"(%a, %a, %a) {format = "u8i8_halves"}
      : (vector<4xi32>, vector<4xi32>, vector<4xi32>) -> vector<4xi32>
  "xir.store"(%p, %i, %r) : (!llvm.ptr, i64, vector<4xi32>) -> ()
  return
}
