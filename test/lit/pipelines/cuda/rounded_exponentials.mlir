// RUN: tile-opt %s --cuda-rounded-exponentials | FileCheck %s --implicit-check-not=afn

// CHECK-LABEL: @rounded
// CHECK: %[[WEIGHT:.*]] = math.exp2 {{.*}} fastmath<afn>
// CHECK: "xir.narrow"(%[[WEIGHT]])
func.func @rounded(%p: !llvm.ptr, %i: i64) {
  %y = "xir.load"(%p, %i) : (!llvm.ptr, i64) -> f32
  %shifter = arith.constant 12288.0 : f32
  %least = arith.constant -126.0 : f32
  %zero = arith.constant 0.0 : f32
  %x = arith.subf %y, %shifter : f32
  %e = math.exp2 %x : f32
  %is_tiny = arith.cmpf olt, %x, %least : f32
  %w = arith.select %is_tiny, %zero, %e : f32
  %r = "xir.narrow"(%w) {format = "bf16"} : (f32) -> i16
  "xir.store"(%p, %i, %r) : (!llvm.ptr, i64, i16) -> ()
  return
}

func.func @finer_steps(%p: !llvm.ptr, %i: i64) {
  %y = "xir.load"(%p, %i) : (!llvm.ptr, i64) -> f32
  %shifter = arith.constant 6144.0 : f32
  %least = arith.constant -126.0 : f32
  %zero = arith.constant 0.0 : f32
  %x = arith.subf %y, %shifter : f32
  %e = math.exp2 %x : f32
  %is_tiny = arith.cmpf olt, %x, %least : f32
  %w = arith.select %is_tiny, %zero, %e : f32
  %r = "xir.narrow"(%w) {format = "bf16"} : (f32) -> i16
  "xir.store"(%p, %i, %r) : (!llvm.ptr, i64, i16) -> ()
  return
}

func.func @keeps_subnormals(%p: !llvm.ptr, %i: i64) {
  %y = "xir.load"(%p, %i) : (!llvm.ptr, i64) -> f32
  %shifter = arith.constant 12288.0 : f32
  %least = arith.constant -130.0 : f32
  %zero = arith.constant 0.0 : f32
  %x = arith.subf %y, %shifter : f32
  %e = math.exp2 %x : f32
  %is_tiny = arith.cmpf olt, %x, %least : f32
  %w = arith.select %is_tiny, %zero, %e : f32
  %r = "xir.narrow"(%w) {format = "bf16"} : (f32) -> i16
  "xir.store"(%p, %i, %r) : (!llvm.ptr, i64, i16) -> ()
  return
}

func.func @also_unrounded(%p: !llvm.ptr, %i: i64) {
  %y = "xir.load"(%p, %i) : (!llvm.ptr, i64) -> f32
  %shifter = arith.constant 12288.0 : f32
  %least = arith.constant -126.0 : f32
  %zero = arith.constant 0.0 : f32
  %x = arith.subf %y, %shifter : f32
  %e = math.exp2 %x : f32
  %is_tiny = arith.cmpf olt, %x, %least : f32
  %w = arith.select %is_tiny, %zero, %e : f32
  %r = "xir.narrow"(%w) {format = "bf16"} : (f32) -> i16
  "xir.store"(%p, %i, %r) : (!llvm.ptr, i64, i16) -> ()
  "xir.store"(%p, %i, %w) : (!llvm.ptr, i64, f32) -> ()
  return
}
