// RUN: tile-opt %s --cpu-hide-divisions | FileCheck %s --implicit-check-not=llvm.inline_asm

// CHECK-LABEL: @by_a_run_time_value
// CHECK: %[[ROW:.*]] = arith.divui
// CHECK-NEXT: %[[HIDDEN_ROW:.*]] = llvm.inline_asm {{.*}}"", "=r,0" %[[ROW]]
// CHECK: %[[COLUMN:.*]] = arith.remsi
// CHECK-NEXT: %[[HIDDEN_COLUMN:.*]] = llvm.inline_asm {{.*}} %[[COLUMN]]
// CHECK: return %[[HIDDEN_ROW]], %[[HIDDEN_COLUMN]]
func.func @by_a_run_time_value(%number: i64, %columns: i64) -> (i64, i64) {
  %row = arith.divui %number, %columns : i64
  %column = arith.remsi %number, %columns : i64
  return %row, %column : i64, i64
}

// LLVM makes multiplications of the first, and the others are no indices.
// CHECK-LABEL: @left_alone
func.func @left_alone(%number: i64, %narrow: i32, %lanes: vector<4xi64>) -> (i64, i32, vector<4xi64>) {
  %c7 = arith.constant 7 : i64
  %a = arith.divui %number, %c7 : i64
  %b = arith.divsi %narrow, %narrow : i32
  %c = arith.remui %lanes, %lanes : vector<4xi64>
  return %a, %b, %c : i64, i32, vector<4xi64>
}
