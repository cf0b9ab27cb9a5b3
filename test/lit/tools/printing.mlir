// RUN: tile-opt %s --cse --tile-verify --mlir-print-ir-before-all -mlir-print-ir-after-all --mlir-timing \
// RUN:   -o /dev/null 2>&1 | FileCheck %s
// RUN: tile-opt %s --mlir-print-op-generic --mlir-print-debuginfo --mlir-print-local-scope \
// RUN:   | FileCheck %s --check-prefix=GENERIC

// CHECK: IR Dump Before cse
// CHECK: arith.addi
// CHECK: IR Dump After cse
// CHECK-NOT: arith.addi
// CHECK: IR Dump Before tile-verify
// CHECK: IR Dump After tile-verify
// CHECK: Execution time report
// CHECK: {{[0-9.]+ \(.*%\)}} cse
// CHECK-NEXT: tile-verify
// CHECK-NEXT: (100.0%) Total
func.func @dead(%x: i64) {
  // GENERIC: "arith.addi"({{.*}} loc("{{.*}}printing.mlir":[[@LINE+1]]:8)
  %0 = arith.addi %x, %x : i64
  return
}
