// RUN: tile-opt %s --cpu-avx512-hide-masks | FileCheck %s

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

// CHECK-LABEL: @loads
// CHECK: llvm.inline_asm
// CHECK: llvm.intr.masked.load
// CHECK-NOT: llvm.inline_asm
// CHECK: llvm.intr.masked.load %arg0, %arg1
func.func @loads(%p: !llvm.ptr, %mask: vector<2xi1>, %zeros: vector<2xf32>) -> vector<2xf32> {
  %a = llvm.intr.masked.load %p, %mask, %zeros {alignment = 1 : i32} : (!llvm.ptr, vector<2xi1>, vector<2xf32>) -> vector<2xf32>
  %reversed = vector.shuffle %a, %a [1, 0] : vector<2xf32>, vector<2xf32>
  %b = llvm.intr.masked.load %p, %mask, %zeros {alignment = 1 : i32} : (!llvm.ptr, vector<2xi1>, vector<2xf32>) -> vector<2xf32>
  %sum = arith.addf %reversed, %b : vector<2xf32>
  return %sum : vector<2xf32>
}
