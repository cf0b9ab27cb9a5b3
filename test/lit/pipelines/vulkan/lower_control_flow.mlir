// RUN: tile-opt %s --vulkan-lower-control-flow | FileCheck %s --implicit-check-not=scf.

// The result is read from the carry's variable, so a loop of no trips has one.
// CHECK-LABEL: @counted
// CHECK-SAME: %[[FIRST:[a-z0-9]*]]: f32
// CHECK: spirv.Store "Function" %[[CARRY:.*]], %[[FIRST]] : f32
// CHECK: spirv.mlir.loop
// CHECK: arith.cmpi slt
// CHECK: spirv.mlir.selection
// CHECK: arith.addf
// CHECK-COUNT-2: spirv.mlir.merge
// CHECK: %[[LAST:.*]] = spirv.Load "Function" %[[CARRY]]
// CHECK: return %[[LAST]]
func.func @counted(%n: i64, %holds: i1, %first: f32) -> f32 {
  %last = scf.for %i = %n to %n step %n iter_args(%x = %first) -> f32 : i64 {
    %next = scf.if %holds -> f32 {
      %twice = arith.addf %x, %x : f32
      scf.yield %twice : f32
    } else {
      scf.yield %x : f32
    }
    scf.yield %next : f32
  }
  return %last : f32
}

// CHECK-LABEL: @repeated
// CHECK: spirv.mlir.loop
// CHECK: arith.cmpi ne
// CHECK: spirv.BranchConditional
// CHECK: arith.subi
func.func @repeated(%n: i64) -> i64 {
  %last = scf.while (%x = %n) : (i64) -> i64 {
    %more = arith.cmpi ne, %x, %n : i64
    scf.condition(%more) %x : i64
  } do {
  ^bb0(%x: i64):
    %less = arith.subi %x, %n : i64
    scf.yield %less : i64
  }
  return %last : i64
}

// CHECK-LABEL: @straight
// CHECK-NOT: spirv.
func.func @straight(%n: i64) -> i64 {
  return %n : i64
}
