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
