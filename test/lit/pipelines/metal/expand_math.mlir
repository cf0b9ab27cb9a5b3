// RUN: tile-opt %s --metal-expand-math | FileCheck %s --implicit-check-not='math.{{exp|rsqrt}}'

// CHECK-LABEL: func.func @coarse
// CHECK: llvm.call @air.exp2.f32
// CHECK: llvm.call @air.rsqrt.f32
// CHECK-NOT: math.fma
func.func @coarse(%x: f32) -> f32 attributes {xir.math = "coarse"} {
  %e = math.exp %x : f32
  %r = math.rsqrt %e : f32
  return %r : f32
}

// CHECK-LABEL: func.func @accurate
// CHECK-NOT: air.exp2
// CHECK: llvm.call @air.rsqrt.f32
// CHECK-COUNT-2: math.fma
func.func @accurate(%x: f32) -> f32 attributes {xir.math = "accurate"} {
  %e = math.exp %x : f32
  %r = math.rsqrt %e : f32
  return %r : f32
}

// CHECK-LABEL: func.func @portable
// CHECK-NOT: llvm.call
func.func @portable(%x: f32) -> f32 {
  %e = math.exp %x : f32
  %r = math.rsqrt %e : f32
  return %r : f32
}
