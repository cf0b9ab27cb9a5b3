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

// Only the first product could be an address's scale. The second just clears bits.
// CHECK-LABEL: @scaled_quotients
// CHECK: %[[TILE:.*]] = arith.divui
// CHECK-NEXT: %[[HIDDEN_TILE:.*]] = llvm.inline_asm {{.*}} %[[TILE]]
// CHECK-NEXT: arith.muli %[[HIDDEN_TILE]]
func.func @scaled_quotients(%number: i64) -> (i64, i64, i64) {
  %c2 = arith.constant 2 : i64
  %c4 = arith.constant 4 : i64
  %c16 = arith.constant 16 : i64
  %a = arith.divui %number, %c4 : i64
  %start = arith.muli %a, %c2 : i64
  %b = arith.divui %number, %c2 : i64
  %even = arith.muli %b, %c2 : i64
  %c = arith.divui %number, %c4 : i64
  %far = arith.muli %c, %c16 : i64
  return %start, %even, %far : i64, i64, i64
}
