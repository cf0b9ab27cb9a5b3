// RUN: tile-opt %s --cpu-x86-min-max | FileCheck %s --check-prefixes=CHECK,AVX2
// RUN: tile-opt %s --cpu-x86-min-max=avx512=true | FileCheck %s --check-prefixes=CHECK,AVX512

// CHECK-LABEL: @any_operands
// CHECK-SAME: %[[A:.*]]: vector<8xf32>, %[[B:.*]]: vector<8xf32>
// AVX2: arith.cmpf olt, %[[A]], %[[B]]
// AVX2: arith.cmpf olt, %[[B]], %[[A]]
// AVX2: arith.ori
// AVX512: %[[RANGE:.*]] = llvm.call_intrinsic "llvm.x86.avx512.mask.range.ps.256"(%[[A]], %[[B]]
// AVX512: %[[ORDERED:.*]] = arith.cmpf ord, %[[A]], %[[B]]
// AVX512: arith.select %[[ORDERED]], %[[RANGE]]
func.func @any_operands(%a: vector<8xf32>, %b: vector<8xf32>) -> vector<8xf32> {
  %r = arith.minimumf %a, %b : vector<8xf32>
  return %r : vector<8xf32>
}

// CHECK-LABEL: @constant_bound
// CHECK-SAME: %[[X:.*]]: vector<8xf32>
// CHECK-NEXT: %[[BOUND:.*]] = arith.constant
// CHECK-NEXT: %[[BELOW:.*]] = arith.cmpf ogt, %[[BOUND]], %[[X]]
// CHECK-NEXT: %[[R:.*]] = arith.select %[[BELOW]], %[[BOUND]], %[[X]]
// CHECK-NEXT: return %[[R]]
func.func @constant_bound(%x: vector<8xf32>) -> vector<8xf32> {
  %bound = arith.constant dense<-3.0> : vector<8xf32>
  %r = arith.maximumf %x, %bound : vector<8xf32>
  return %r : vector<8xf32>
}

// The maximum of -0 and +0 is +0, which MAXPS gives only in the order that drops a NaN.
// CHECK-LABEL: @rectifier
// CHECK-SAME: %[[X:.*]]: f32
// CHECK: %[[KEPT:.*]] = arith.cmpf ugt, %[[X]], %[[ZERO:.*]] : f32
// CHECK-NEXT: arith.select %[[KEPT]], %[[X]], %[[ZERO]]
func.func @rectifier(%x: f32) -> f32 {
  %zero = arith.constant 0.0 : f32
  %r = arith.maximumf %zero, %x : f32
  return %r : f32
}

// CHECK-LABEL: @other_types_stay
// CHECK-NEXT: arith.maximumf
func.func @other_types_stay(%a: f16, %b: f16) -> f16 {
  %r = arith.maximumf %a, %b : f16
  return %r : f16
}
