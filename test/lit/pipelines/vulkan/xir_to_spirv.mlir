// RUN: tile-opt %s --gpu-split-kernel --xir-to-spirv | FileCheck %s --implicit-check-not='"xir.' --check-prefixes=CHECK,NVIDIA
// RUN: tile-opt %s --gpu-split-kernel --xir-to-spirv=gpu=lavapipe | FileCheck %s --check-prefixes=CHECK,MESA
// RUN: not tile-opt %s --xir-to-spirv 2>&1 | FileCheck %s --check-prefix=UNSPLIT

// UNSPLIT: error: expected device kernels: run gpu-split-kernel first

// A masked load reads from another address, and only a masked store branches.
// CHECK-LABEL: func.func @tilemlir_arrays()
// CHECK-NOT: scf.if
// CHECK: %[[ADDRESS:.*]] = arith.select
// CHECK: spirv.ConvertUToPtr %[[ADDRESS]]
// CHECK: spirv.Load "PhysicalStorageBuffer" %{{.*}} ["Aligned|NonPrivatePointer", 2] : i16
// CHECK: !spirv.struct<(vector<4xi32> [0, NonWritable]), Block>
// CHECK: spirv.Load "PhysicalStorageBuffer" %{{.*}} ["Aligned", 16] : vector<4xi32>
// CHECK: scf.if
// CHECK: spirv.Store "PhysicalStorageBuffer" %{{.*}} ["Aligned|NonPrivatePointer", 16] : vector<4xi32>
// CHECK-NOT: scf.for
func.func @arrays(%x: !llvm.ptr, %y: !llvm.ptr, %n: i64) attributes {xir.block_lanes = 128} {
  %lane = "xir.lane"() : () -> i64
  %m = arith.cmpi ult, %lane, %n : i64
  %a = "xir.load"(%x, %lane) {invariant} : (!llvm.ptr, i64) -> vector<8xi16>
  %b = "xir.load"(%y, %lane, %m) : (!llvm.ptr, i64, i1) -> i16
  "xir.store"(%y, %lane, %a, %m) : (!llvm.ptr, i64, vector<8xi16>, i1) -> ()
  "xir.store"(%y, %n, %b) : (!llvm.ptr, i64, i16) -> ()
  return
}

// CHECK-LABEL: func.func @tilemlir_packed()
// CHECK: %[[WORDS:.*]] = spirv.Load "PhysicalStorageBuffer" %{{.*}} : vector<4xi32>
// CHECK: %[[KEPT:.*]] = arith.andi %[[WORDS]]
// CHECK: spirv.Store "PhysicalStorageBuffer" %{{.*}}, %[[KEPT]]
func.func @packed(%x: !llvm.ptr, %n: i64) attributes {xir.block_lanes = 32} {
  %zeros = arith.constant dense<0> : vector<8xi16>
  %mask = arith.constant dense<[1, 1, 1, 0, 0, 0, 0, 0]> : vector<8xi1>
  %all = "xir.load"(%x, %n) : (!llvm.ptr, i64) -> vector<8xi16>
  %some = arith.select %mask, %all, %zeros : vector<8xi1>, vector<8xi16>
  "xir.store"(%x, %n, %some) : (!llvm.ptr, i64, vector<8xi16>) -> ()
  return
}

// Without aliases, a narrow load takes its part of an element.
// CHECK-LABEL: func.func @tilemlir_snapshots()
// NVIDIA: addressof @tilemlir_snapshots.shared_by_16
// MESA: !spirv.array<128 x vector<4xi32>>
// CHECK: spirv.Store "Workgroup" %{{.*}} : vector<4xi32>
// CHECK: spirv.ControlBarrier <Workgroup>, <Workgroup>, <AcquireRelease|WorkgroupMemory|MakeAvailable|MakeVisible>
// NVIDIA: addressof @tilemlir_snapshots.shared_by_2
// NVIDIA: spirv.Load "Workgroup" %{{.*}} : i16
// MESA: spirv.Load "Workgroup" %{{.*}} : i32
// MESA: arith.shrui
// CHECK: spirv.ControlBarrier <Workgroup>, <Workgroup>, <AcquireRelease|UniformMemory|WorkgroupMemory
func.func @snapshots(%y: !llvm.ptr, %n: i64) attributes {xir.block_lanes = 64} {
  %s = "xir.snapshot"() {bytes = 2048, shared} : () -> !llvm.ptr
  %ones = arith.constant dense<1> : vector<8xi16>
  "xir.store"(%s, %n, %ones) : (!llvm.ptr, i64, vector<8xi16>) -> ()
  "xir.barrier"() {lanes = 64} : () -> ()
  %one = "xir.load"(%s, %n) : (!llvm.ptr, i64) -> i16
  "xir.store"(%y, %n, %one) : (!llvm.ptr, i64, i16) -> ()
  "xir.barrier"() {lanes = 64} : () -> ()
  return
}

// A barrier follows the store of the trip before. Only llvmpipe needs the loop that looks for a cut.
// CHECK-LABEL: func.func @tilemlir_loops()
// CHECK: scf.for
// CHECK: spirv.ControlBarrier <Subgroup>, <Subgroup>, <AcquireRelease|UniformMemory|
// CHECK-COUNT-2: spirv.GroupNonUniformShuffle <Subgroup> %{{.*}} : i32, i32
// NVIDIA-NOT: scf.for
// MESA: scf.for
// MESA: spirv.AtomicUMax
func.func @loops(%y: !llvm.ptr, %n: i64) attributes {xir.block_lanes = 64} {
  %c1 = arith.constant 1 : i64
  scf.for %i = %c1 to %n step %c1 : i64 {
    "xir.barrier"() {lanes = 8} : () -> ()
    %other = "xir.shuffle"(%i, %n) : (i64, i64) -> i64
    "xir.store"(%y, %i, %other) : (!llvm.ptr, i64, i64) -> ()
  }
  return
}

// CHECK-LABEL: func.func @tilemlir_atomics()
// CHECK: spirv.AtomicSMax <Device> <None> {{.*}}i64
// CHECK: spirv.EXT.AtomicFAdd
// CHECK: scf.while
// CHECK: arith.minimumf
// CHECK: spirv.AtomicCompareExchange
// CHECK: scf.while
// CHECK: arith.addi %{{.*}} : i8
// CHECK: spirv.AtomicCompareExchange {{.*}}i32
func.func @atomics(%y: !llvm.ptr, %n: i64) attributes {xir.block_lanes = 32} {
  %single = arith.constant 1.0 : f32
  %byte = arith.constant 1 : i8
  "xir.atomic"(%y, %n, %n) {kind = "max"} : (!llvm.ptr, i64, i64) -> ()
  "xir.atomic"(%y, %n, %single) {kind = "add"} : (!llvm.ptr, i64, f32) -> ()
  "xir.atomic"(%y, %n, %single) {kind = "min"} : (!llvm.ptr, i64, f32) -> ()
  "xir.atomic"(%y, %n, %byte) {kind = "add"} : (!llvm.ptr, i64, i8) -> ()
  return
}
