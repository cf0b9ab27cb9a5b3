// RUN: tile-opt %s --cpu-avx512-hide-store-masks | FileCheck %s

// CHECK-LABEL: @narrow
// CHECK: %[[BITS:.*]] = llvm.bitcast %arg1 : vector<16xi1> to i16
// CHECK-NEXT: %[[WORD:.*]] = arith.extui %[[BITS]]
// CHECK-NEXT: %[[HIDDEN:.*]] = llvm.inline_asm "", "=r,0" %[[WORD]]
// CHECK-NEXT: %[[SHORT:.*]] = arith.trunci %[[HIDDEN]]
// CHECK-NEXT: %[[MASK:.*]] = llvm.bitcast %[[SHORT]]
// CHECK-NEXT: llvm.intr.masked.store %arg2, %arg0, %[[MASK]]
func.func @narrow(%p: !llvm.ptr, %mask: vector<16xi1>, %halves: vector<16xi16>) {
  llvm.intr.masked.store %halves, %p, %mask {alignment = 1 : i32} : vector<16xi16>, vector<16xi1> into !llvm.ptr
  return
}

// CHECK-LABEL: @left_alone
// CHECK-NOT: llvm.inline_asm
func.func @left_alone(%p: !llvm.ptr, %mask: vector<8xi1>, %floats: vector<8xf32>, %words: vector<8xi64>) {
  llvm.intr.masked.store %floats, %p, %mask {alignment = 1 : i32} : vector<8xf32>, vector<8xi1> into !llvm.ptr
  llvm.intr.masked.store %words, %p, %mask {alignment = 1 : i32} : vector<8xi64>, vector<8xi1> into !llvm.ptr
  return
}
