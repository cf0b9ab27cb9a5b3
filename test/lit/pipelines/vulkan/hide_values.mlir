// RUN: tile-opt %s --vulkan-hide-values | FileCheck %s --check-prefixes=CHECK,NVIDIA
// RUN: tile-opt %s --vulkan-hide-values=gpu=lavapipe | FileCheck %s --check-prefixes=CHECK,MESA

// CHECK-LABEL: func.func @constants
// NVIDIA-NOT: arith.xori
// MESA: %[[ZERO:.*]] = spirv.CompositeExtract %{{.*}}[1 : i32]
// MESA: %[[BITS:.*]] = arith.xori %{{.*}}, %[[ZERO]] : i32
// MESA: %[[HIDDEN:.*]] = arith.bitcast %[[BITS]]
// MESA: arith.addf %{{.*}}, %[[HIDDEN]]
func.func @constants(%x: f32) -> f32 attributes {xir.block_lanes = 8} {
  %zero = arith.constant 0.0 : f32
  %y = arith.addf %x, %zero : f32
  return %y : f32
}

// CHECK-LABEL: func.func @conversions
// CHECK: arith.truncf
// CHECK: arith.xori %{{.*}} : i16
// CHECK: arith.extf
// CHECK: arith.extsi
// CHECK: %[[HIDDEN:.*]] = arith.xori %{{.*}} : i64
// CHECK: return %{{.*}}, %[[HIDDEN]]
func.func @conversions(%x: f32, %n: i32) -> (f32, i64) attributes {xir.block_lanes = 8} {
  %half = arith.truncf %x : f32 to f16
  %y = arith.extf %half : f16 to f32
  %long = arith.extsi %n : i32 to i64
  return %y, %long : f32, i64
}

// The shift that feeds no product stays as it is.
// CHECK-LABEL: func.func @bits
// CHECK: arith.andi
// CHECK: %[[LONG:.*]] = arith.xori %{{.*}} : i64
// CHECK: arith.shrui
// CHECK-NEXT: %[[SHORT:.*]] = arith.xori %{{.*}} : i32
// CHECK: %[[SUM:.*]] = arith.addi %[[SHORT]]
// CHECK: arith.muli %[[SUM]]
// CHECK: %[[FREE:.*]] = arith.shrui
// CHECK-NEXT: return %[[LONG]], %{{.*}}, %[[FREE]]
func.func @bits(%x: i64, %y: i32) -> (i64, i32, i32) attributes {xir.block_lanes = 8} {
  %long = arith.andi %x, %x : i64
  %short = arith.shrui %y, %y : i32
  %sum = arith.addi %short, %y : i32
  %product = arith.muli %sum, %y : i32
  %free = arith.shrui %product, %y : i32
  return %long, %product, %free : i64, i32, i32
}

// No narrowing can have made what a read-only array holds.
// CHECK-LABEL: func.func @inputs
// NVIDIA-NOT: arith.xori
func.func @inputs(%p: !spirv.ptr<i16, PhysicalStorageBuffer>) -> f32 attributes {xir.block_lanes = 8} {
  %bits = spirv.Load "PhysicalStorageBuffer" %p ["Aligned", 2] : i16
  %half = arith.bitcast %bits : i16 to f16
  %y = arith.extf %half : f16 to f32
  return %y : f32
}

// CHECK-LABEL: func.func @divisors
// CHECK: %[[THREE:.*]] = arith.xori %c3_i64
// CHECK-NEXT: arith.divsi %arg0, %[[THREE]]
// CHECK: arith.divsi %arg0, %c4_i64
// CHECK: arith.divsi %arg1, %c3_i32
func.func @divisors(%x: i64, %y: i32) -> (i64, i64, i32) attributes {xir.block_lanes = 8} {
  %three = arith.constant 3 : i64
  %four = arith.constant 4 : i64
  %short_three = arith.constant 3 : i32
  %third = arith.divsi %x, %three : i64
  %quarter = arith.divsi %x, %four : i64
  %short = arith.divsi %y, %short_three : i32
  return %third, %quarter, %short : i64, i64, i32
}
