// RUN: tile-opt %s --cpu-pin-loads=registers=2 | FileCheck %s --implicit-check-not=llvm.fence
// RUN: tile-opt %s --cpu-pin-loads=registers=4 | FileCheck %s --check-prefix=ROOMY --implicit-check-not=llvm.fence

// CHECK-LABEL: @two_steps
// CHECK-COUNT-2: math.fma
// CHECK-NEXT: llvm.fence syncscope("singlethread") acq_rel
// CHECK-NEXT: llvm.load {{.*}} -> vector<4xf32>
// ROOMY-LABEL: @two_steps
!v = vector<4xf32>
func.func @two_steps(%p: !llvm.ptr, %q: !llvm.ptr, %count: i64, %zero: !v) -> (!v, !v) {
  %r:2 = scf.for %i = %count to %count step %count iter_args(%a = %zero, %b = %zero) -> (!v, !v) : i64 {
    %x = llvm.load %p : !llvm.ptr -> !v
    %a1 = math.fma %x, %x, %a : !v
    %scalar = llvm.load %q : !llvm.ptr -> f32
    %b1 = math.fma %x, %x, %b : !v
    %y = llvm.load %q : !llvm.ptr -> !v
    %z = llvm.load %p : !llvm.ptr -> !v
    %a2 = math.fma %y, %z, %a1 : !v
    scf.yield %a2, %b1 : !v, !v
  }
  return %r#0, %r#1 : !v, !v
}
