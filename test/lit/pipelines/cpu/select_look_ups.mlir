// RUN: tile-opt %s --cpu-select-look-ups="lanes=8" | FileCheck %s

!eight = vector<8xi32>
!four = vector<4xi32>

// CHECK-LABEL: @whole_registers_only
// CHECK: llvm.call_intrinsic "llvm.x86.avx2.pshuf.b"({{.*}} (vector<32xi8>, vector<32xi8>)
// CHECK: "xir.look_up"{{.*}} -> vector<4xi32>
func.func @whole_registers_only(%p: !llvm.ptr, %i: i64) {
  %a = "xir.load"(%p, %i) : (!llvm.ptr, i64) -> !eight
  %b = "xir.look_up"(%a, %a) : (!eight, !eight) -> !eight
  "xir.store"(%p, %i, %b) : (!llvm.ptr, i64, !eight) -> ()
  %c = "xir.load"(%p, %i) : (!llvm.ptr, i64) -> !four
  %d = "xir.look_up"(%c, %c) : (!four, !four) -> !four
  "xir.store"(%p, %i, %d) : (!llvm.ptr, i64, !four) -> ()
  return
}
