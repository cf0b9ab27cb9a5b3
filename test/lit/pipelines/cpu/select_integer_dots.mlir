// RUN: tile-opt %s --cpu-select-integer-dots="formats=u8i8,i16,u8i8_halves intrinsics=llvm.x86.avx512.vpdpbusd.256,llvm.x86.avx2.pmadd.wd,llvm.x86.avx2.pmadd.ub.sw" | FileCheck %s

!eight = vector<8xi32>
!four = vector<4xi32>

// CHECK-LABEL: @listed
// CHECK: %[[QUADS:.*]] = llvm.call_intrinsic "llvm.x86.avx512.vpdpbusd.256"(%0, {{.*}} vector<32xi8>, vector<32xi8>)
// CHECK: %[[PAIRS:.*]] = llvm.call_intrinsic "llvm.x86.avx2.pmadd.wd"({{.*}} (vector<16xi16>, vector<16xi16>)
// CHECK: arith.addi %[[QUADS]], %[[PAIRS]]
// CHECK-NOT: llvm.inline_asm
// CHECK: llvm.call_intrinsic "llvm.x86.avx2.pmadd.ub.sw"
// CHECK: %[[SUM:.*]] = arith.addi {{.*}} : vector<16xi16>
// CHECK: llvm.inline_asm has_side_effects "", "=v,0" %[[SUM]]
func.func @listed(%p: !llvm.ptr, %i: i64) {
  %a = "xir.load"(%p, %i) : (!llvm.ptr, i64) -> !eight
  %b = "xir.dot_integers"(%a, %a, %a) {format = "u8i8"} : (!eight, !eight, !eight) -> !eight
  %c = "xir.dot_integers"(%a, %a, %b) {format = "i16"} : (!eight, !eight, !eight) -> !eight
  %word = "xir.load"(%p, %i) : (!llvm.ptr, i64) -> i32
  %words = vector.broadcast %word : i32 to !eight
  %d = "xir.dot_integers"(%a, %words, %c) {format = "u8i8_halves"} : (!eight, !eight, !eight) -> !eight
  "xir.store"(%p, %i, %d) : (!llvm.ptr, i64, !eight) -> ()
  return
}

// CHECK-LABEL: @another_format_or_width
// CHECK-COUNT-2: xir.dot_integers
func.func @another_format_or_width(%p: !llvm.ptr, %i: i64) {
  %a = "xir.load"(%p, %i) : (!llvm.ptr, i64) -> !eight
  %b = "xir.load"(%p, %i) : (!llvm.ptr, i64) -> !four
  %c = "xir.dot_integers"(%a, %a, %a) {format = "u8"} : (!eight, !eight, !eight) -> !eight
  %d = "xir.dot_integers"(%b, %b, %b) {format = "i16"} : (!four, !four, !four) -> !four
  return
}
