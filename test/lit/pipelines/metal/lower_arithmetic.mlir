// RUN: tile-opt %s --metal-lower-arithmetic | FileCheck %s

// CHECK-LABEL: func.func @conversions
// CHECK: %[[WIDE:.*]] = arith.extsi %arg0 : i8 to i32
// CHECK: llvm.call @air.convert.f.f32.s.i32(%[[WIDE]])
// CHECK: llvm.call @air.rint.f32
// CHECK: %[[WORD:.*]] = llvm.call @air.convert.u.i32.f.f32
// CHECK: arith.trunci %[[WORD]] : i32 to i16
// CHECK: llvm.call @air.convert.s.i64.f.f32
func.func @conversions(%n: i8) -> (i16, i64) {
  %x = arith.sitofp %n : i8 to f32
  %r = math.roundeven %x : f32
  %a = arith.fptoui %r : f32 to i16
  %b = arith.fptosi %r : f32 to i64
  return %a, %b : i16, i64
}

// CHECK-LABEL: func.func @to_half
// CHECK: %[[SINGLE:.*]] = llvm.call @air.convert.f.f32.u.i64(%arg0)
// CHECK: arith.truncf %[[SINGLE]] : f32 to f16
func.func @to_half(%n: i64) -> f16 {
  %x = arith.uitofp %n : i64 to f16
  return %x : f16
}

// CHECK-LABEL: func.func @extremes
// CHECK-NOT: llvm.call
// CHECK-DAG: arith.andi
// CHECK-DAG: arith.cmpf uno
// CHECK-DAG: arith.cmpf oeq
// CHECK: %[[LESS:.*]] = arith.cmpi ult, %arg2, %arg3
// CHECK: arith.select %[[LESS]], %arg2, %arg3
func.func @extremes(%x: f32, %y: f32, %m: i64, %n: i64) -> (f32, i64) {
  %a = arith.maximumf %x, %y : f32
  %b = arith.minui %m, %n : i64
  return %a, %b : f32, i64
}

// CHECK-LABEL: func.func @untouched
// CHECK-NEXT: arith.divf
// CHECK-NEXT: math.sqrt %arg1 : vector<2xf32>
// CHECK-NEXT: math.sqrt %arg2 : f64
func.func @untouched(%x: f32, %v: vector<2xf32>, %d: f64) -> (f32, vector<2xf32>, f64) {
  %a = arith.divf %x, %x : f32
  %b = math.sqrt %v : vector<2xf32>
  %c = math.sqrt %d : f64
  return %a, %b, %c : f32, vector<2xf32>, f64
}
