// The named pipelines, on x = 2 * x + 1.
// RUN: tile-opt %s --cpu-plan="cpu=haswell" | FileCheck %s --check-prefix=PLAN
// RUN: tile-opt %s --cpu-tile-to-xir="cpu=neoverse-n1" | FileCheck %s --check-prefix=XIR -DW=4
// RUN: tile-opt %s --cpu-tile-to-xir="cpu=skylake-avx512" -o %t.xir.mlir
// RUN: FileCheck %s --check-prefix=XIR -DW=16 < %t.xir.mlir
// RUN: tile-opt %s --cpu-tile-to-llvm="cpu=skylake-avx512" -o %t.llvm.mlir
// RUN: FileCheck %s --check-prefix=LLVM --implicit-check-not='{{(tile|xir|arith|scf)\.[a-z]+"? *[(%]}}' < %t.llvm.mlir
// RUN: tile-opt %t.xir.mlir --cpu-xir-to-llvm="cpu=skylake-avx512" | diff %t.llvm.mlir -
// RUN: not tile-opt %s --cpu-plan="cpu=z80" 2>&1 | FileCheck %s --check-prefix=UNKNOWN

// PLAN: tile.target = {cheap_masks = 0 {{.*}} packet_width = 8 : i64, registers = 16
// PLAN-LABEL: func.func @affine
// PLAN-SAME: tile.plan = {
// PLAN-NOT: "tile.size"
// PLAN: "tile.load"{{.*}} in_bounds = array<i64: 1>{{.*}} tile.fuse = "inline"{{.*}} -> tensor<{{[0-9]+}}xf32>
// PLAN: math.fma {{.*}} {tile.fuse = "inline"}
// PLAN: }) {tile.local_lanes = 8 : i64}

// XIR-LABEL: func.func @affine
// XIR: "xir.launch"
// XIR-NOT: xir.snapshot
// XIR: %[[V:.*]] = "xir.load"({{.*}}) : (!llvm.ptr, i64) -> vector<[[W]]xf32>
// XIR: math.fma %[[V]],
// XIR: "xir.load"({{.*}}) : (!llvm.ptr, i64, vector<[[W]]xi1>)

// LLVM: llvm.func
// LLVM: llvm.intr.fma({{.*}}) : (vector<16xf32>

// UNKNOWN: error: {{.*}}z80{{.*}}haswell

!row = memref<?xf32, strided<[1]>>

func.func @affine(%x: !row {tile.typical = array<i64: 4096>}) {
  %zero = arith.constant 0.0 : f32
  %true = arith.constant true
  %one = arith.constant 1.0 : f32
  %two = arith.constant 2.0 : f32
  %n = "tile.dim"(%x) {axis = 0} : (!row) -> i64
  %size = "tile.size"() {id = 0} : () -> i64
  %count = "tile.count"(%n, %size) : (i64, i64) -> i64
  "tile.parallel"(%count) ({
  ^bb0(%i: i64):
    %r:2 = "tile.range"(%n, %size, %i) : (i64, i64, i64) -> (i64, i64)
    %v = "tile.load"(%x, %zero, %r#0, %r#1) {axes = array<i64: 0>,
        operandSegmentSizes = array<i32: 1, 1, 1, 1, 0>} : (!row, f32, i64, i64) -> tensor<?xf32>
    %ones = "tile.reindex"(%one, %r#1) {axes = array<i64>} : (f32, i64) -> tensor<?xf32>
    %twos = "tile.reindex"(%two, %r#1) {axes = array<i64>} : (f32, i64) -> tensor<?xf32>
    %twice = arith.mulf %v, %twos : tensor<?xf32>
    %y = arith.addf %twice, %ones : tensor<?xf32>
    "tile.store"(%x, %y, %true, %r#0, %r#1) {axes = array<i64: 0>,
        operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 0>} : (!row, tensor<?xf32>, i1, i64, i64) -> ()
    vector.yield
  }) : (i64) -> ()
  return
}
