// RUN: tile-opt %s --vulkan-xir-to-spirv | FileCheck %s --check-prefixes=CHECK,NVIDIA
// RUN: tile-opt %s --vulkan-xir-to-spirv=gpu=generic | FileCheck %s --implicit-check-not='{{Float64|RoundingMode|Denorm}}'
// RUN: not tile-opt %s --vulkan-form-modules 2>&1 | FileCheck %s --check-prefix=EARLY

// EARLY: error: expected kernels in the spirv dialect: run xir-to-spirv first

// CHECK-LABEL: gpu.module @tilemlir_divides
// CHECK: spirv.func @arith.divf.f32
// CHECK: spirv.func @main
// CHECK: spirv.FMul %{{.*}} {no_contraction}
// CHECK: spirv.FunctionCall @arith.divf.f32
// CHECK: spirv.EntryPoint "GLCompute" @main, @tilemlir_divides.parameters
// CHECK: spirv.ExecutionMode @main "LocalSize", 64, 1, 1
// CHECK: spirv.ExecutionMode @main "SignedZeroInfNanPreserve", 32
// NVIDIA: spirv.ExecutionMode @main "DenormPreserve", 16
// NVIDIA: spirv.ExecutionMode @main "RoundingModeRTE", 32
func.func @divides(%p: !llvm.ptr, %n: i64) attributes {xir.block_lanes = 64} {
  %x = "xir.load"(%p, %n) : (!llvm.ptr, i64) -> f32
  %square = arith.mulf %x, %x : f32
  %y = arith.divf %square, %x : f32
  "xir.store"(%p, %n, %y) : (!llvm.ptr, i64, f32) -> ()
  return
}

// A module has only the routines that it calls.
// CHECK-LABEL: gpu.module @tilemlir_copies
// CHECK-NOT: arith.divf
func.func @copies(%p: !llvm.ptr, %n: i64) attributes {xir.block_lanes = 32} {
  "xir.store"(%p, %n, %n) : (!llvm.ptr, i64, i64) -> ()
  return
}
