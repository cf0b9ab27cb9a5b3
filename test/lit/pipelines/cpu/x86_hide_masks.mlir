// RUN: tile-opt %s --cpu-x86-hide-masks | FileCheck %s

// CHECK-LABEL: @computed
// CHECK: %[[WORDS:.*]] = arith.extsi %arg1 : vector<8xi1> to vector<8xi32>
// CHECK-NEXT: %[[HIDDEN:.*]] = llvm.inline_asm "", "=x,0" %[[WORDS]]
// CHECK: %[[MASK:.*]] = arith.cmpi slt, %[[HIDDEN]]
// CHECK-NEXT: llvm.intr.masked.load %arg0, %[[MASK]]
func.func @computed(%p: !llvm.ptr, %mask: vector<8xi1>) {
  %a = llvm.intr.masked.load %p, %mask {alignment = 1 : i32} : (!llvm.ptr, vector<8xi1>) -> vector<8xi64>
  return
}

// CHECK-LABEL: @wider_than_a_register
// CHECK-COUNT-2: llvm.inline_asm {{.*}} -> vector<8xi32>
func.func @wider_than_a_register(%p: !llvm.ptr, %mask: vector<16xi1>) {
  %a = llvm.intr.masked.load %p, %mask {alignment = 1 : i32} : (!llvm.ptr, vector<16xi1>) -> vector<16xf32>
  return
}

// CHECK-LABEL: @left_alone
// CHECK-NOT: llvm.inline_asm
func.func @left_alone(%p: !llvm.ptr, %mask: vector<8xi1>, %two: vector<2xi1>) {
  %known = arith.constant dense<true> : vector<8xi1>
  %constant = llvm.intr.masked.load %p, %known {alignment = 1 : i32} : (!llvm.ptr, vector<8xi1>) -> vector<8xf32>
  %emulated = llvm.intr.masked.load %p, %mask {alignment = 1 : i32} : (!llvm.ptr, vector<8xi1>) -> vector<8xi16>
  %short = llvm.intr.masked.load %p, %two {alignment = 1 : i32} : (!llvm.ptr, vector<2xi1>) -> vector<2xf32>
  return
}
