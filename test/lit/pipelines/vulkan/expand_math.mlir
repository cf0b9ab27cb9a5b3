// RUN: tile-opt %s --vulkan-expand-math | FileCheck %s --implicit-check-not=math.exp --implicit-check-not=spirv.

// CHECK-LABEL: @coarse
// CHECK-COUNT-2: spirv.GL.Exp2
// CHECK-COUNT-2: spirv.GL.InverseSqrt
func.func @coarse(%x: vector<2xf32>) -> vector<2xf32> attributes {xir.math = "coarse"} {
  %e = math.exp %x : vector<2xf32>
  %y = arith.divf %x, %e : vector<2xf32>
  return %y : vector<2xf32>
}

// CHECK-LABEL: @accurate
// CHECK: spirv.GL.InverseSqrt
func.func @accurate(%x: f32) -> f32 attributes {xir.math = "accurate"} {
  %e = math.exp %x : f32
  %y = math.rsqrt %e : f32
  return %y : f32
}

// CHECK-LABEL: @portable
// CHECK: math.sqrt
func.func @portable(%x: f32) -> f32 {
  %y = math.rsqrt %x : f32
  return %y : f32
}
