// Upstream folds `x ^ x` to a constant, and asserts that the tensor is static.
// RUN: not tile-opt %s --cse --canonicalize --split-input-file 2> %t.errors | FileCheck %s --check-prefix=OUTPUT
// RUN: FileCheck %s < %t.errors

// CHECK: crash.mlir:1:1: error: MLIR crashed while running the pass 'canonicalize'
// CHECK-NOT: Traceback
func.func @aborts(%x: tensor<?xi32>) -> tensor<?xi32> {
  %0 = arith.xori %x, %x : tensor<?xi32>
  return %0 : tensor<?xi32>
}

// -----

// OUTPUT: func.func @still_runs
func.func @still_runs() {
  return
}
