// RUN: tile-opt %s --vulkan-check-kernel=gpu=generic --split-input-file --verify-diagnostics
// RUN: not tile-opt %s --vulkan-check-kernel --split-input-file 2>&1 | FileCheck %s --implicit-check-not=error

// CHECK: error: the vulkan target cannot run under tm.reproducible() on nvidia, which does not promise to keep subnormals

// expected-error@+1 {{the vulkan target cannot run under tm.reproducible() on generic}}
func.func @reproducible(%x: memref<?xf32>) attributes {tile.reproducible} {
  %n = "tile.dim"(%x) {axis = 0} : (memref<?xf32>) -> i64
  return
}

// -----

// Only an extent of this one is read.
func.func @extent(%x: memref<?xf64>) {
  %n = "tile.dim"(%x) {axis = 0} : (memref<?xf64>) -> i64
  return
}

// -----

func.func @doubles(%x: f64) {
  %n = arith.constant 4 : i64
  // expected-error@+1 {{the vulkan target cannot compute in f64 on generic}}
  %tile = "tile.reindex"(%x, %n) {axes = array<i64>} : (f64, i64) -> tensor<4xf64>
  return
}
