// RUN: tile-opt %s --gpu-split-kernel --gpu-scalarise --xir-to-air --canonicalize --split-input-file | FileCheck %s --implicit-check-not='"xir.'
// RUN: tile-opt %s --gpu-split-kernel --gpu-scalarise --xir-to-air="macos=26" --canonicalize --split-input-file | FileCheck %s --check-prefix=LATER

// Long vectors move as words, and only a store branches on its mask.
// CHECK-LABEL: func.func @tilemlir_accesses(
// CHECK-SAME: !llvm.ptr<2> {air.role = "invariant"}
// CHECK-SAME: !llvm.ptr<1> {air.role = "read_write"}
// CHECK-SAME: !llvm.ptr<1> {air.role = "invariant"}
// CHECK-SAME: vector<3xi32> {air.role = "threadgroup_position_in_grid"}
// CHECK-SAME: air.lanes = 64
// CHECK-NOT: scf.if
// CHECK: llvm.load {{.*}} {alignment = 16 : i64} : !llvm.ptr<1> -> vector<4xi32>
// CHECK: scf.if
// CHECK-NEXT: llvm.store {{.*}} {alignment = 16 : i64} : vector<4xi32>, !llvm.ptr<1>
func.func @accesses(%p: !llvm.ptr, %q: !llvm.ptr, %n: i64) attributes {xir.block_lanes = 64} {
  %lane = "xir.lane"() : () -> i64
  %inside = arith.cmpi ult, %lane, %n : i64
  %v = "xir.load"(%p, %n, %inside) {invariant} : (!llvm.ptr, i64, i1) -> vector<8xi16>
  "xir.store"(%q, %n, %v, %inside) : (!llvm.ptr, i64, vector<8xi16>, i1) -> ()
  return
}

// -----

// A barrier waits for device memory once a store to it can have come first.
// CHECK: llvm.mlir.global internal @tilemlir_barriers.shared() {addr_space = 3 : i32, alignment = 16 : i64} : !llvm.array<256 x i8>
// CHECK-LABEL: func.func @tilemlir_barriers(
// CHECK: llvm.call @air.wg.barrier(%c2_i32, %c1_i32)
// CHECK: scf.for
// CHECK: llvm.call @air.simdgroup.barrier(%c3_i32, %c1_i32)
// LATER: llvm.call @air.simdgroup.barrier(%c3_i32, %c4_i32)
func.func @barriers(%p: !llvm.ptr, %n: i64) attributes {xir.block_lanes = 64} {
  %lane = "xir.lane"() : () -> i64
  %s = "xir.snapshot"() {bytes = 256, shared} : () -> !llvm.ptr
  %word = arith.trunci %lane : i64 to i32
  "xir.store"(%s, %lane, %word) : (!llvm.ptr, i64, i32) -> ()
  "xir.barrier"() {lanes = 64} : () -> ()
  scf.for %i = %lane to %n step %n : i64 {
    "xir.barrier"() {lanes = 32} : () -> ()
    "xir.store"(%p, %i, %word) : (!llvm.ptr, i64, i32) -> ()
  }
  return
}

// -----

// CHECK-LABEL: func.func @tilemlir_shuffles(
// CHECK: llvm.call @air.simd_shuffle_xor.f32(%{{.*}}, %c2_i16)
// CHECK-COUNT-2: llvm.call @air.simd_shuffle.u.i32
func.func @shuffles(%p: !llvm.ptr, %n: i64) attributes {xir.block_lanes = 32} {
  %lane = "xir.lane"() : () -> i64
  %two = arith.constant 2 : i64
  %other = arith.xori %lane, %two : i64
  %x = "xir.load"(%p, %lane) : (!llvm.ptr, i64) -> f32
  %y = "xir.shuffle"(%x, %other) : (f32, i64) -> f32
  %place = "xir.shuffle"(%lane, %n) : (i64, i64) -> i64
  "xir.store"(%p, %place, %y) : (!llvm.ptr, i64, f32) -> ()
  return
}

// -----

// With matrices the lanes are renumbered: XIR's bit 1 is Apple's bit 3.
// CHECK-LABEL: func.func @tilemlir_matrices(
// CHECK: llvm.call @air.simdgroup_matrix_8x8_multiply_accumulate.v64f32.v64bf16.v64bf16.v64f32
// CHECK: llvm.call @air.simd_shuffle_xor.f32(%{{.*}}, %c8_i16)
func.func @matrices(%p: !llvm.ptr, %n: i64) attributes {xir.block_lanes = 32} {
  %lane = "xir.lane"() : () -> i64
  %two = arith.constant 2 : i64
  %other = arith.xori %lane, %two : i64
  %a = "xir.load"(%p, %n) : (!llvm.ptr, i64) -> vector<2xi16>
  %zero = arith.constant dense<0.0> : vector<2xf32>
  %c = "xir.square_mma"(%a, %a, %zero) {format = "bf16"} : (vector<2xi16>, vector<2xi16>, vector<2xf32>) -> vector<2xf32>
  %x = vector.extract %c[0] : f32 from vector<2xf32>
  %y = "xir.shuffle"(%x, %other) : (f32, i64) -> f32
  "xir.store"(%p, %lane, %y) : (!llvm.ptr, i64, f32) -> ()
  return
}

// -----

// CHECK-LABEL: func.func @tilemlir_atomics(
// CHECK: llvm.call @air.atomic.global.add.f32
// CHECK-COUNT-2: llvm.call @air.atomic.global.add.u.i32
// CHECK: llvm.call @air.atomic.global.load.i32
// CHECK: scf.while
// CHECK: llvm.call @air.atomic.global.cmpxchg.weak.i32
func.func @atomics(%p: !llvm.ptr, %n: i64) attributes {xir.block_lanes = 32} {
  %one = arith.constant 1.0 : f32
  %byte = arith.trunci %n : i64 to i8
  "xir.atomic"(%p, %n, %one) {kind = "add"} : (!llvm.ptr, i64, f32) -> ()
  "xir.atomic"(%p, %n, %n) {kind = "add"} : (!llvm.ptr, i64, i64) -> ()
  "xir.atomic"(%p, %n, %byte) {kind = "umax"} : (!llvm.ptr, i64, i8) -> ()
  return
}
