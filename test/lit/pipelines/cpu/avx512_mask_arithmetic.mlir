// RUN: tile-opt %s --cpu-avx512-mask-arithmetic | FileCheck %s

// One hidden mask serves both steps.
// CHECK-LABEL: @steps
// CHECK: llvm.inline_asm "", "=r,0"
// CHECK: %[[MASK:.*]] = llvm.bitcast %{{.*}} : i16 to vector<16xi1>
// CHECK-NOT: llvm.inline_asm
// CHECK: arith.select %[[MASK]]
// CHECK: arith.select %[[MASK]]
func.func @steps(%earlier: vector<16xf32>, %later: vector<16xf32>) -> vector<16xf32> {
  %mask = arith.constant dense<[0, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1]> : vector<16xi1>
  %sum = arith.addf %earlier, %later : vector<16xf32>
  %first = arith.select %mask, %sum, %later : vector<16xi1>, vector<16xf32>
  %product = arith.mulf %earlier, %first : vector<16xf32>
  %second = arith.select %mask, %product, %first : vector<16xi1>, vector<16xf32>
  return %second : vector<16xf32>
}

// A mask that is computed, a choice that is no operand of the sum, and a choice between two plain values.
// CHECK-LABEL: @left_alone
// CHECK-NOT: llvm.inline_asm
func.func @left_alone(%computed: vector<16xi1>, %a: vector<16xf32>, %b: vector<16xf32>) -> vector<16xf32> {
  %mask = arith.constant dense<[0, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1]> : vector<16xi1>
  %sum = arith.addf %a, %b : vector<16xf32>
  %first = arith.select %computed, %sum, %b : vector<16xi1>, vector<16xf32>
  %second = arith.select %mask, %sum, %first : vector<16xi1>, vector<16xf32>
  %third = arith.select %mask, %a, %second : vector<16xi1>, vector<16xf32>
  return %third : vector<16xf32>
}
