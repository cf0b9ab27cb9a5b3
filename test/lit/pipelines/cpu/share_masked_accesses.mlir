// RUN: tile-opt %s --cpu-share-masked-accesses="contiguous-bits=32 inline-lanes=8" | FileCheck %s
// RUN: tile-opt %s --cpu-share-masked-accesses | FileCheck %s --check-prefix=FEW --implicit-check-not=call

// CHECK-LABEL: @loads
// CHECK: call @masked.load(
// CHECK-NEXT: call @masked.load(
// CHECK-NEXT: llvm.intr.masked.load {{.*}} -> vector<8xf32>
// CHECK-NEXT: llvm.intr.masked.load {{.*}} -> vector<8xi16>
// CHECK-NEXT: call @masked.load_1({{.*}} -> vector<8xi8>
// CHECK-LABEL: func.func @masked.load(
// CHECK-SAME: #llvm.linkage<internal>
// CHECK-NEXT: %[[VALUE:.*]] = llvm.intr.masked.load %arg0, %arg1
// CHECK-NEXT: return %[[VALUE]]
// CHECK-LABEL: func.func @masked.load_1(
// CHECK-NOT: func.func
// FEW-COUNT-5: llvm.intr.masked.load
func.func @loads(%p: !llvm.ptr, %q: !llvm.ptr, %mask: vector<8xi1>) {
  %known = arith.constant dense<true> : vector<8xi1>
  %a = llvm.intr.masked.load %p, %mask {alignment = 1 : i32} : (!llvm.ptr, vector<8xi1>) -> vector<8xi16>
  %b = llvm.intr.masked.load %q, %mask {alignment = 1 : i32} : (!llvm.ptr, vector<8xi1>) -> vector<8xi16>
  %native = llvm.intr.masked.load %p, %mask {alignment = 1 : i32} : (!llvm.ptr, vector<8xi1>) -> vector<8xf32>
  %whole = llvm.intr.masked.load %p, %known {alignment = 1 : i32} : (!llvm.ptr, vector<8xi1>) -> vector<8xi16>
  %bytes = llvm.intr.masked.load %p, %mask {alignment = 1 : i32} : (!llvm.ptr, vector<8xi1>) -> vector<8xi8>
  return
}
