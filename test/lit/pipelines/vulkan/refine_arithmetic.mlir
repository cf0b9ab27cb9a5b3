// RUN: tile-opt %s --vulkan-refine-arithmetic | FileCheck %s --check-prefixes=CHECK,NVIDIA
// RUN: tile-opt %s --vulkan-refine-arithmetic=gpu=lavapipe | FileCheck %s --check-prefixes=CHECK,MESA

// NVIDIA-LABEL: func.func private @arith.maximumf.f32
// NVIDIA: spirv.GL.FMax
// NVIDIA: arith.cmpf uno
// NVIDIA-LABEL: func.func private @math.sqrt.f32
// NVIDIA: spirv.GL.InverseSqrt
// NVIDIA-LABEL: func.func private @arith.divf.f32
// NVIDIA: spirv.GL.InverseSqrt
// NVIDIA: math.fma

// MESA-LABEL: func.func private @arith.maximumf.f32
// MESA: arith.andi
// MESA-LABEL: func.func private @math.fma.f32
// MESA: arith.mulf %{{.*}} : f64

// CHECK-LABEL: func.func @floats
// NVIDIA-COUNT-2: call @arith.divf.f32
// NVIDIA: call @math.sqrt.f32
// NVIDIA: math.fma %
// MESA-COUNT-2: arith.divf %
// MESA: math.sqrt %
// MESA: call @math.fma.f32
// CHECK: call @arith.maximumf.f32
func.func @floats(%x: f32, %y: f32) -> f32 {
  %a = arith.divf %x, %y : f32
  %b = arith.divf %a, %y : f32
  %c = math.sqrt %b : f32
  %d = math.fma %a, %b, %c : f32
  %e = arith.maximumf %d, %x : f32
  return %e : f32
}

// CHECK-LABEL: func.func @integers
// CHECK: arith.divsi
// CHECK-NOT: arith.remsi
// CHECK: arith.remui
func.func @integers(%x: i32, %y: i32) -> i32 {
  %a = arith.remsi %x, %y : i32
  %b = arith.remui %a, %y : i32
  return %b : i32
}
