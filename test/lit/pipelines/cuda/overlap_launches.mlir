// RUN: tile-opt %s --cuda-overlap-launches | FileCheck %s

// CHECK-LABEL: @kernel
// CHECK: griddepcontrol.wait;
// CHECK: scf.if
// CHECK-NEXT: llvm.load
// CHECK-NEXT: llvm.store
// CHECK-NEXT: }
// CHECK-NEXT: return
func.func @kernel(%x: !llvm.ptr<1>, %out: !llvm.ptr<1>) attributes {nvvm.reqntid = array<i32: 32>} {
  %value = llvm.load %x invariant : !llvm.ptr<1> -> f32
  llvm.store %value, %out : f32, !llvm.ptr<1>
  return
}

// CHECK-LABEL: @no_kernel
// CHECK-NEXT: return
func.func @no_kernel() {
  return
}

// CHECK-LABEL: @tensor_map
// CHECK: prefetch.tensormap
// CHECK-NOT: prefetch.tensormap
// CHECK: griddepcontrol.wait;
func.func @tensor_map(%x: !llvm.ptr<1>, %map: !llvm.ptr {llvm.byval = !llvm.array<128 x i8>})
    attributes {nvvm.reqntid = array<i32: 32>} {
  return
}
