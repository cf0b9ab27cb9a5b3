// A function that is neither Tile nor XIR passes through, with whatever has no lowering left as it is.
// RUN: tile-opt %s --cpu-xir-to-llvm="cpu=haswell" | FileCheck %s

// CHECK-LABEL: llvm.func @tilemlir_tensors
// CHECK: arith.constant dense<1.000000e+00> : tensor<4xf32>
func.func @tensors() {
  %ones = arith.constant dense<1.0> : tensor<4xf32>
  %twos = arith.addf %ones, %ones : tensor<4xf32>
  return
}
