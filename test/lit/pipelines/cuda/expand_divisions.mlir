// RUN: tile-opt %s --cuda-expand-divisions | FileCheck %s

!floats = vector<2xf32>

// CHECK-LABEL: @by_one_scalar
// CHECK: rcp.approx
// CHECK: math.copysign
// CHECK: scf.if
// CHECK: } else {
// CHECK-COUNT-2: div.rn.f32
// CHECK-NOT: arith.divf
func.func @by_one_scalar(%x: !floats, %sum: f32) -> !floats attributes {xir.math = "coarse"} {
  %y = vector.broadcast %sum : f32 to !floats
  %q = arith.divf %x, %y : !floats
  return %q : !floats
}

// CHECK-LABEL: @sigmoid
// CHECK: rcp.approx
// CHECK-NOT: math.copysign
// CHECK: scf.if
func.func @sigmoid(%x: !floats) -> !floats {
  %one = arith.constant dense<1.0> : !floats
  %e = math.exp %x : !floats
  %y = arith.addf %one, %e : !floats
  %q = arith.divf %x, %y : !floats
  return %q : !floats
}

// A coarse kernel's sigmoid needs no exact division, and the others gain nothing.
// CHECK-LABEL: @left_alone
// CHECK-NOT: scf.if
// CHECK: return
func.func @left_alone(%x: !floats, %z: !floats, %s: f32, %d: vector<2xf64>, %t: f64) -> (!floats, !floats, f32, vector<2xf64>) attributes {xir.math = "coarse"} {
  %one = arith.constant dense<1.0> : !floats
  %e = math.exp %x : !floats
  %y = arith.addf %one, %e : !floats
  %rough = arith.divf %x, %y : !floats
  %each = arith.divf %x, %z : !floats
  %count = arith.constant 128 : i64
  %c128 = arith.sitofp %count : i64 to f32
  %size = vector.broadcast %c128 : f32 to !floats
  %mean = arith.divf %x, %size : !floats
  %scalar = arith.divf %s, %s : f32
  %ts = vector.broadcast %t : f64 to vector<2xf64>
  %wide = arith.divf %d, %ts : vector<2xf64>
  return %rough, %each, %scalar, %wide : !floats, !floats, f32, vector<2xf64>
}

// Of the later loads, the second may see a store, and the third waits for the quotient.
// CHECK-LABEL: @loads_go_first
// CHECK-NEXT: xir.load
// CHECK-NEXT: %[[NEXT:.*]] = arith.addi
// CHECK-NEXT: "xir.load"(%{{.*}}, %[[NEXT]]) {invariant}
// CHECK-NEXT: arith.divf
func.func @loads_go_first(%p: !llvm.ptr, %i: i64) {
  %x = "xir.load"(%p, %i) : (!llvm.ptr, i64) -> !floats
  %q = arith.divf %x, %x : !floats
  %next = arith.addi %i, %i : i64
  %a = "xir.load"(%p, %next) {invariant} : (!llvm.ptr, i64) -> !floats
  %b = "xir.load"(%p, %i) : (!llvm.ptr, i64) -> !floats
  %first = vector.extract %q[0] : f32 from !floats
  %at = arith.fptosi %first : f32 to i64
  %c = "xir.load"(%p, %at) {invariant} : (!llvm.ptr, i64) -> !floats
  return
}
