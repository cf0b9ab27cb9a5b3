// RUN: tile-opt %s --xir-expand-look-ups | FileCheck %s

!eight = vector<8xi32>

// Each group of four words has its own table.
// CHECK-LABEL: @look_up
// CHECK: vector.shuffle {{.*}} [0, 0, 0, 0, 4, 4, 4, 4]
// CHECK: vector.shuffle {{.*}} [3, 3, 3, 3, 7, 7, 7, 7]
// CHECK-COUNT-12: arith.select
// CHECK-NOT: xir.look_up
// CHECK: xir.dot_integers
func.func @look_up(%p: !llvm.ptr, %i: i64) {
  %a = "xir.load"(%p, %i) : (!llvm.ptr, i64) -> !eight
  %b = "xir.look_up"(%a, %a) : (!eight, !eight) -> !eight
  %c = "xir.dot_integers"(%a, %a, %b) {format = "i16"} : (!eight, !eight, !eight) -> !eight
  "xir.store"(%p, %i, %c) : (!llvm.ptr, i64, !eight) -> ()
  return
}
