// RUN: tile-opt %s --xir-to-cpu --split-input-file --verify-diagnostics

// expected-error@+1 {{found a Tile one: run tile-to-xir first}}
func.func @tile() {
  %size = "tile.size"() {id = 0} : () -> i64
  return
}

// -----

// expected-error@+1 {{found the entry point that xir-to-cpu makes of one}}
func.func @entry() {
  %task = func.constant @entry : () -> ()
  return
}

// -----

func.func @callee(%n: i64) {
  return
}

func.func @caller(%n: i64) {
  // expected-error@+1 {{a kernel cannot be called, since it becomes an entry point}}
  func.call @callee(%n) : (i64) -> ()
  return
}

// -----

// expected-error@+1 {{expected a kernel for a CPU, found one for a GPU}}
func.func @f() attributes {xir.block_lanes = 64} {
  %0 = "xir.lane"() : () -> i64
  return
}
