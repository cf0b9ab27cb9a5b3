// RUN: tile-opt %s -cse --tile-verify --canonicalize="max-iterations=3 top-down=false" --dump-pass-pipeline 2>&1 \
// RUN:   | FileCheck %s
// RUN: tile-opt --dump-pass-pipeline < %s 2>&1 \
// RUN:   --pass-pipeline='builtin.module(cse, tile-verify, canonicalize{max-iterations=3 top-down=false})' \
// RUN:   | FileCheck %s

// CHECK: builtin.module(cse,tile-verify,canonicalize{max-iterations=3 top-down=false})
// CHECK-LABEL: func.func @twice
// CHECK-SAME: (%[[X:.*]]: i64)
// CHECK-NEXT: %[[SQUARE:.*]] = arith.muli %[[X]], %[[X]]
// CHECK-NEXT: return %[[SQUARE]], %[[SQUARE]]
func.func @twice(%x: i64) -> (i64, i64) {
  %zero = arith.constant 0 : i64
  %a = arith.muli %x, %x : i64
  %b = arith.muli %x, %x : i64
  %c = arith.addi %b, %zero : i64
  return %a, %c : i64, i64
}
