// RUN: tile-opt %s --xir-expand-math --split-input-file --verify-diagnostics | FileCheck %s

// CHECK-LABEL: @exp
// CHECK-SAME: %[[X:.*]]: vector<8xf32>
// CHECK: arith.cmpf olt, %[[X]]
// CHECK-COUNT-9: math.fma
// CHECK-NOT: math.
// CHECK: %[[HALF:.*]] = arith.mulf
// CHECK: %[[RESULT:.*]] = arith.mulf %[[HALF]]
// CHECK-NEXT: return %[[RESULT]]
func.func @exp(%x: vector<8xf32>) -> vector<8xf32> {
  %y = math.exp %x : vector<8xf32>
  return %y : vector<8xf32>
}

// CHECK-LABEL: @without_branches
// CHECK-NOT: {{math.(exp|log|tanh|erf|powf|rsqrt)|scf.|call}}
// CHECK: return
func.func @without_branches(%x: f64) -> f64 {
  %a = math.exp2 %x : f64
  %b = math.log %a : f64
  %c = math.log2 %b : f64
  %d = math.tanh %c : f64
  %e = math.erf %d : f64
  %f = math.powf %e, %x : f64
  %g = math.rsqrt %f : f64
  return %g : f64
}

// CHECK-LABEL: @huge_arguments_branch
// CHECK: %[[ANY:.*]] = vector.reduction <or>
// CHECK-NEXT: scf.if %[[ANY]]
// CHECK: scf.for
// CHECK: } else {
// CHECK-NEXT: scf.yield
// CHECK-NOT: math.sin
func.func @huge_arguments_branch(%x: vector<4xf32>) -> vector<4xf32> {
  %y = math.sin %x : vector<4xf32>
  return %y : vector<4xf32>
}

// CHECK-LABEL: @instructions_stay
// CHECK-NEXT: math.sqrt
// CHECK-NEXT: math.floor
// CHECK-NEXT: return
func.func @instructions_stay(%x: f32) -> f32 {
  %a = math.sqrt %x : f32
  %b = math.floor %a : f32
  return %b : f32
}

// -----

func.func @half(%x: f16) -> f16 {
  // expected-error @+1 {{expected 'math.exp' on a scalar or a one-dimensional vector of f32 or f64, found f16}}
  %y = math.exp %x : f16
  return %y : f16
}

// -----

func.func @tile(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{found tensor<4xf32>}}
  %y = math.cos %x : tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

// One FMA scales the significand and adds. A subnormal would show beside the second constant, and in the third use.
// CHECK-LABEL: @exp_plus_a_constant
// CHECK: arith.shli
// CHECK-NEXT: %[[POWER:.*]] = arith.bitcast
// CHECK-NEXT: %[[SUM:.*]] = math.fma %{{.*}}, %[[POWER]]
// CHECK: %[[TINY:.*]] = arith.addf
// CHECK: %[[SHARED:.*]] = arith.addf
// CHECK-NEXT: return %[[SUM]], %[[TINY]], %[[SHARED]]
func.func @exp_plus_a_constant(%x: f32) -> (f32, f32, f32, f32) {
  %one = arith.constant 1.0 : f32
  %tiny = arith.constant 1.0e-37 : f32
  %a = math.exp %x : f32
  %b = arith.addf %one, %a : f32
  %c = math.exp %x : f32
  %d = arith.addf %c, %tiny : f32
  %e = math.exp %x : f32
  %f = arith.addf %e, %one : f32
  return %b, %d, %f, %e : f32, f32, f32, f32
}
