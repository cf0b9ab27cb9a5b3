// A piece that fails is reported at its line in the whole file, and does not stop the others.
// RUN: not tile-opt %s --split-input-file 2> %t.errors | FileCheck %s --check-prefix=OUTPUT
// RUN: FileCheck %s --strict-whitespace < %t.errors

func.func @syntax() {
  // CHECK: diagnostics.mlir:[[@LINE+3]]:10: error: use of undeclared SSA value name
  // CHECK-NEXT: {{^}}  return %missing : i64
  // CHECK-NEXT: {{^}}         ^
  return %missing : i64
}

// -----

// OUTPUT: // -----
// OUTPUT: func.func @fine
// OUTPUT: // -----
// OUTPUT-NOT: func.func
func.func @fine() {
  return
}

// -----

func.func @rule() {
  // CHECK: diagnostics.mlir:[[@LINE+1]]:8: error: 'tile.size' expects 'id' to be at least 0, found -1 : i64
  %0 = "tile.size"() {id = -1} : () -> i64
  return
}

// -----

func.func @from_the_front_end() {
  // CHECK: kernel.py:12:4: error: 'tile.size' expects
  %0 = "tile.size"() {id = -1} : () -> i64 loc("kernel.py":12:4)
  return
}
