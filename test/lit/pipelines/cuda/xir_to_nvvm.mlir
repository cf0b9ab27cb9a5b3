// RUN: tile-opt %s --gpu-split-kernel --xir-to-nvvm > %t
// RUN: FileCheck %s --implicit-check-not='"xir.' --check-prefixes=CHECK,AMPERE < %t
// RUN: tile-opt %s --gpu-split-kernel --xir-to-nvvm="capability=90" | FileCheck %s --check-prefixes=CHECK,HOPPER
// RUN: not tile-opt %s --xir-to-nvvm 2>&1 | FileCheck %s --check-prefix=UNSPLIT

// UNSPLIT: error: expected device kernels: run gpu-split-kernel first

// CHECK: llvm.mlir.global external @shared_memory() {addr_space = 3 : i32, alignment = 1024 : i64}

// CHECK-LABEL: @tilemlir_accesses(
// CHECK-SAME: !llvm.ptr<1>
// CHECK-SAME: nvvm.minctasm = 2 : i32, nvvm.reqntid = array<i32: 128>
// CHECK: nvvm.read.ptx.sreg.tid.x range <i32, 0, 128>
// CHECK: @$5 ld.global.v4.b32
// CHECK: llvm.load %{{.*}} invariant {alignment = 16 : i64} : !llvm.ptr<1> -> vector<4xf32>
// CHECK-NOT: scf.if
// CHECK: @$5 st.global.v4.b32
// CHECK: arith.muli %{{.*}} : i32
// CHECK: llvm.store %{{.*}} {alignment = 16 : i64} : vector<4xf32>, !llvm.ptr<3>
func.func @accesses(%x: !llvm.ptr, %y: !llvm.ptr, %n: i64) attributes {xir.block_lanes = 128, xir.resident_blocks = 2} {
  %s = "xir.snapshot"() {bytes = 2048, shared} : () -> !llvm.ptr
  %lane = "xir.lane"() : () -> i64
  %m = arith.cmpi ult, %lane, %n : i64
  %at = arith.muli %lane, %n : i64
  %a = "xir.load"(%x, %lane) {invariant} : (!llvm.ptr, i64) -> vector<4xf32>
  %b = "xir.load"(%y, %lane, %m) : (!llvm.ptr, i64, i1) -> vector<4xf32>
  "xir.store"(%y, %lane, %a, %m) : (!llvm.ptr, i64, vector<4xf32>, i1) -> ()
  "xir.store"(%s, %at, %b) : (!llvm.ptr, i64, vector<4xf32>) -> ()
  return
}

// CHECK-LABEL: @tilemlir_lanes(
// CHECK-COUNT-2: nvvm.shfl.sync bfly
// CHECK-COUNT-2: nvvm.shfl.sync idx
// CHECK: nvvm.bar.warp.sync
// CHECK: nvvm.barrier0
func.func @lanes(%n: i64) attributes {xir.block_lanes = 64} {
  %c4 = arith.constant 4 : i64
  %lane = "xir.lane"() : () -> i64
  %partner = arith.xori %lane, %c4 : i64
  %a = "xir.shuffle"(%n, %partner) : (i64, i64) -> i64
  %other = arith.xori %a, %c4 : i64
  %b = "xir.shuffle"(%a, %other) : (i64, i64) -> i64
  "xir.barrier"() {lanes = 32} : () -> ()
  "xir.barrier"() {lanes = 64} : () -> ()
  return
}

// CHECK-LABEL: @tilemlir_matrices(
// CHECK: "cp.async.cg.shared.global [$0], [$1], 16;"
// CHECK: "cp.async.cg.shared.global [$0], [$1], 16, $2;"
// CHECK: nvvm.cp.async.commit.group
// CHECK: nvvm.cp.async.wait.group 1
// CHECK: nvvm.ldmatrix {{.*}}mma_layout<col>
// CHECK: has_side_effects {{.*}}"mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32
func.func @matrices(%x: !llvm.ptr, %n: i64) attributes {xir.block_lanes = 32} {
  %c16 = arith.constant 16 : i64
  %b = arith.constant dense<0> : vector<2xi32>
  %c = arith.constant dense<0.0> : vector<4xf32>
  %s = "xir.snapshot"() {bytes = 1024, shared} : () -> !llvm.ptr
  "xir.copy"(%s, %n, %x, %n, %c16) : (!llvm.ptr, i64, !llvm.ptr, i64, i64) -> ()
  "xir.copy"(%s, %n, %x, %n, %n) : (!llvm.ptr, i64, !llvm.ptr, i64, i64) -> ()
  "xir.commit_copies"() : () -> ()
  "xir.await_copies"() {pending = 1} : () -> ()
  %a = "xir.load_matrices"(%s, %n) {transposed} : (!llvm.ptr, i64) -> vector<4xi32>
  %d = "xir.mma"(%a, %b, %c) {format = "bf16"} : (vector<4xi32>, vector<2xi32>, vector<4xf32>) -> vector<4xf32>
  return
}

// CHECK-LABEL: @tilemlir_atomics(
// CHECK: red.relaxed.gpu.global.max.u64
// CHECK-NOT: llvm.cmpxchg
// CHECK: red.relaxed.gpu.global.add.f32
// CHECK: scf.if
// CHECK: llvm.cmpxchg {{.*}} syncscope("device") {{.*}} i32
// AMPERE: llvm.cmpxchg {{.*}} i32
// HOPPER: red.relaxed.gpu.global.add.noftz.bf16
// HOPPER-NOT: llvm.cmpxchg
func.func @atomics(%x: !llvm.ptr, %n: i64, %f: f64) attributes {xir.block_lanes = 32} {
  %single = arith.truncf %f : f64 to f32
  %half = arith.trunci %n : i64 to i16
  "xir.atomic"(%x, %n, %n) {kind = "umax"} : (!llvm.ptr, i64, i64) -> ()
  "xir.atomic"(%x, %n, %single) {kind = "add"} : (!llvm.ptr, i64, f32) -> ()
  "xir.atomic"(%x, %n, %half) {kind = "add", format = "bf16"} : (!llvm.ptr, i64, i16) -> ()
  return
}
