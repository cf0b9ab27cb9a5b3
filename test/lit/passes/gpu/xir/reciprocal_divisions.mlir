// RUN: tile-opt %s --gpu-reciprocal-divisions | FileCheck %s

// CHECK-LABEL: @indices
// CHECK: "xir.launch"
// CHECK: %[[RECIPROCAL:.*]] = arith.divui %c-1_i64{{.*}}, %[[COLUMNS:.*]] : i64
// CHECK: arith.mului_extended %{{.*}}, %[[RECIPROCAL]]
// CHECK: arith.cmpi uge, %{{.*}}, %[[COLUMNS]]
// CHECK-NOT: arith.remsi
// CHECK: math.absi
// CHECK: arith.mului_extended
func.func @indices(%out: !llvm.ptr, %n: i64) attributes {xir.block_lanes = 32} {
  %c1 = arith.constant 1 : i64
  "xir.launch"(%n, %c1) ({
  ^bb0(%program: i64):
    %columns = arith.maxsi %n, %c1 : i64
    %row = arith.divui %program, %columns : i64
    %rest = arith.remsi %program, %n : i64
    "xir.store"(%out, %row, %rest) : (!llvm.ptr, i64, i64) -> ()
    vector.yield
  }) : (i64, i64) -> ()
  return
}

// A constant, a divisor that only the device has, and a quotient that the host can compute whole.
// CHECK-LABEL: @left
// CHECK-NOT: arith.mului_extended
func.func @left(%out: !llvm.ptr, %n: i64, %m: i64) attributes {xir.block_lanes = 32} {
  %c7 = arith.constant 7 : i64
  "xir.launch"(%n, %c7) ({
  ^bb0(%program: i64):
    %a = arith.divui %program, %c7 : i64
    %b = arith.divui %a, %program : i64
    %c = arith.divui %n, %m : i64
    "xir.store"(%out, %b, %c) : (!llvm.ptr, i64, i64) -> ()
    vector.yield
  }) : (i64, i64) -> ()
  return
}
