// RUN: not tile-opt %s --convert-scf-to-cf 2>&1 | FileCheck %s
// RUN: tile-opt %s --convert-scf-to-cf --verify-each=false | FileCheck %s --check-prefix=UNCHECKED

// CHECK: verify_each.mlir:[[@LINE+3]]:1: error: 'func.func' expects a kernel to have one block, found 3
// CHECK: note: the pass 'convert-scf-to-cf' made this invalid IR
// UNCHECKED: cf.cond_br
func.func @branch(%n: i64) {
  %size = "tile.size"() {id = 0} : () -> i64
  %less = arith.cmpi slt, %n, %size : i64
  scf.if %less {
  }
  return
}
