// RUN: tile-opt %s --metal-check-kernel --split-input-file --verify-diagnostics

// expected-error@+1 {{the metal target cannot run under tm.reproducible()}}
func.func @reproducible(%x: memref<?xf32>) attributes {tile.reproducible} {
  %n = "tile.dim"(%x) {axis = 0} : (memref<?xf32>) -> i64
  return
}

// -----

// Neither an extent of an array of f64 nor a scalar is refused.
func.func @scalars(%x: memref<?xf64>, %y: f64) {
  %n = "tile.dim"(%x) {axis = 0} : (memref<?xf64>) -> i64
  %square = arith.mulf %y, %y : f64
  return
}

// -----

func.func @tile(%y: f64) {
  %n = arith.constant 4 : i64
  // expected-error@+1 {{the metal target cannot compute in f64}}
  %tile = "tile.reindex"(%y, %n) {axes = array<i64>} : (f64, i64) -> tensor<4xf64>
  return
}
