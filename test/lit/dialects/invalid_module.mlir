// RUN: tile-opt %s --split-input-file --verify-diagnostics

// expected-error@+1 {{this module is Tile IR version 2, but this tilemlir reads versions up to 1: upgrade tilemlir}}
module attributes {tile.version = 2} {}

// -----

// The version explains the op that we do not know.
// expected-error@+1 {{this module is Tile IR version 3}}
module attributes {tile.version = 3} {
  "tile.future"() : () -> ()
}

// -----

// expected-error@+1 {{expects 'tile.version' to be an i64, found "1"}}
module attributes {tile.version = "1"} {}

// -----

// expected-error@+1 {{expects 'tile.version' to be at least 1, found 0 : i64}}
module attributes {tile.version = 0} {}

// -----

// expected-error@+1 {{expects 'tile.target' to be a dictionary, found "cpu"}}
module attributes {tile.target = "cpu"} {}

// -----

// expected-error@+1 {{'tile.size' expects to stand in a function of the top-level module}}
%0 = "tile.size"() {id = 0} : () -> i64

// -----

module {
  module @inner {
    func.func @nested() {
      // expected-error@+1 {{'xir.workers' expects to stand in a function of the top-level module}}
      %0 = "xir.workers"() : () -> i64
      return
    }
  }
}

// -----

func.func @mixed() {
  %0 = "tile.size"() {id = 0} : () -> i64
  // expected-error@+1 {{'xir.workers' expects no op of the other dialect in its function, found 'tile.size'}}
  %1 = "xir.workers"() : () -> i64
  return
}

// -----

// expected-error@+1 {{expects a kernel to have one block, found 2}}
func.func @two_blocks() {
  %0 = "tile.size"() {id = 0} : () -> i64
  cf.br ^next
^next:
  return
}

// -----

// expected-error@+1 {{expects a kernel to have no results, found (i64)}}
func.func @result() -> i64 {
  %0 = "tile.size"() {id = 0} : () -> i64
  return %0 : i64
}

// -----

// expected-error@+1 {{expects its body to end in 'func.return', found 'vector.yield'}}
func.func @terminator() {
  %0 = "tile.size"() {id = 0} : () -> i64
  vector.yield
}

// -----

// expected-error@+1 {{expects 'sym_name' to be valid UTF-8}}
func.func @"\FF"() {
  %0 = "tile.size"() {id = 0} : () -> i64
  return
}

// -----

// No rule applies to a function that is not a kernel.
func.func @plain(%x: memref<4x4xf80>, %i: index) -> f80 {
  %0 = memref.load %x[%i, %i] : memref<4x4xf80>
  return %0 : f80
}
