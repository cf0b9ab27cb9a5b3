// RUN: tile-opt %s --xir-to-cpu --split-input-file --verify-diagnostics \
// RUN:   | FileCheck %s --implicit-check-not='"xir.' --implicit-check-not=inbounds --implicit-check-not=sfence
// RUN: tile-opt %s --xir-to-cpu=store-fence=true --split-input-file --verify-diagnostics \
// RUN:   | FileCheck %s --check-prefix=FENCE --implicit-check-not=sfence

// CHECK-LABEL: func.func @tilemlir_fill.task(
// CHECK-SAME: %[[CONTEXT:.*]]: !llvm.ptr {llvm.noalias, llvm.readonly}, %[[BEGIN:.*]]: i64, %[[END:.*]]: i64,
// CHECK-SAME: %[[WORKSPACE:.*]]: !llvm.ptr {llvm.noalias})
// CHECK: %[[OUT:.*]] = llvm.load %[[CONTEXT]]
// CHECK: %[[SEVEN:.*]] = arith.constant 7 : i32
// CHECK: scf.for %[[BLOCK:.*]] = %[[BEGIN]] to %[[END]]
// CHECK: %[[AT:.*]] = llvm.getelementptr %[[OUT]][%[[BLOCK]]] : (!llvm.ptr, i64) -> !llvm.ptr, i32
// CHECK: llvm.store %[[SEVEN]], %[[AT]] {alignment = 1 : i64}
// CHECK: llvm.getelementptr %[[WORKSPACE]][%[[BLOCK]]]
// CHECK-LABEL: func.func @tilemlir_fill(
// CHECK-SAME: %[[WORDS:.*]]: !llvm.ptr {llvm.noalias, llvm.readonly}, %[[RUNTIME:.*]]: !llvm.ptr)
// CHECK-SAME: cpu.entry, cpu.launch_bytes = 0 : i64, cpu.worker_bytes = 8192 : i64
// CHECK: %[[FRAME:.*]] = llvm.alloca
// CHECK: %[[ARRAY:.*]] = llvm.load %[[WORDS]]
// CHECK: %[[COUNT:.*]] = llvm.load {{.*}} -> i64
// CHECK: %[[THREADS:.*]] = llvm.load {{.*}} -> i64
// CHECK: llvm.store %[[ARRAY]], %[[FRAME]]
// CHECK: %[[PARALLEL_FOR:.*]] = llvm.load %[[RUNTIME]]
// CHECK: llvm.call %[[PARALLEL_FOR]](%[[RUNTIME]], %{{.*}}, %[[FRAME]], %[[COUNT]], %[[THREADS]])
func.func @fill(%out: !llvm.ptr, %count: i64) {
  %seven = arith.constant 7 : i32
  %workers = "xir.workers"() : () -> i64
  "xir.launch"(%count, %workers) ({
  ^bb0(%block: i64):
    "xir.store"(%out, %block, %seven) : (!llvm.ptr, i64, i32) -> ()
    %large = "xir.snapshot"() {bytes = 8192} : () -> !llvm.ptr
    "xir.store"(%large, %block, %seven) : (!llvm.ptr, i64, i32) -> ()
    vector.yield
  }) : (i64, i64) -> ()
  return
}

// -----

// CHECK-LABEL: @tilemlir_masks
// CHECK: scf.if
// CHECK-NEXT: llvm.load
// CHECK: llvm.intr.masked.load
// CHECK: llvm.intr.masked.store
// CHECK: llvm.intr.masked.gather
// CHECK: llvm.intr.masked.scatter
// CHECK: "llvm.intr.prefetch"({{.*}}) <{cache = 1 : i32, hint = 2 : i32, rw = 0 : i32}>
// CHECK: llvm.ptrtoint %{{.*}} : !llvm.ptr to i64
func.func @masks(%p: !llvm.ptr, %at: i64, %count: i64) {
  %inside = arith.cmpi ult, %at, %count : i64
  %mask = vector.broadcast %inside : i1 to vector<4xi1>
  %one = "xir.load"(%p, %at, %inside) : (!llvm.ptr, i64, i1) -> f32
  %v = "xir.load"(%p, %at, %mask) : (!llvm.ptr, i64, vector<4xi1>) -> vector<4xi64>
  "xir.store"(%p, %at, %v, %mask) {streaming} : (!llvm.ptr, i64, vector<4xi64>, vector<4xi1>) -> ()
  %w = "xir.gather"(%p, %v) : (!llvm.ptr, vector<4xi64>) -> vector<4xi8>
  "xir.scatter"(%p, %v, %w, %mask) : (!llvm.ptr, vector<4xi64>, vector<4xi8>, vector<4xi1>) -> ()
  "xir.prefetch"(%p, %at) {level = 2} : (!llvm.ptr, i64) -> ()
  %address = "xir.address"(%p) : (!llvm.ptr) -> i64
  return
}

// -----

// CHECK: llvm.mlir.global private constant @[[TEXT:.*]]("[\22done\22]\00")
// CHECK-LABEL: @tilemlir_streams(
// CHECK: %[[RECORD:.*]] = llvm.alloca
// CHECK: llvm.store {{.*}} {alignment = 32 : i64, nontemporal}
// CHECK: %[[PIECES:.*]] = llvm.mlir.addressof @[[TEXT]]
// CHECK: llvm.call %{{.*}}(%[[PIECES]], %[[RECORD]])
// FENCE-LABEL: @tilemlir_streams(
// FENCE: llvm.x86.sse.sfence
// FENCE-NEXT: llvm.call %
// FENCE-NEXT: llvm.x86.sse.sfence
// FENCE-NEXT: return
func.func @streams(%p: !llvm.ptr, %at: i64) {
  %v = arith.constant dense<0.0> : vector<8xf32>
  "xir.store"(%p, %at, %v) {streaming} : (!llvm.ptr, i64, vector<8xf32>) -> ()
  %record = "xir.snapshot"() {bytes = 0} : () -> !llvm.ptr
  "xir.print"(%record) {pieces = "[\22done\22]"} : (!llvm.ptr) -> ()
  return
}

// -----

// CHECK-LABEL: @tilemlir_atomics
// CHECK: llvm.atomicrmw add {{.*}} monotonic
// CHECK: llvm.atomicrmw max
// CHECK: llvm.atomicrmw umin
// CHECK: scf.while
// CHECK: arith.maximumf {{.*}} : f32
// CHECK: llvm.cmpxchg {{.*}} monotonic monotonic : !llvm.ptr, i16
func.func @atomics(%p: !llvm.ptr, %at: i64) {
  %bits = arith.trunci %at : i64 to i16
  "xir.atomic"(%p, %at, %at) {kind = "add"} : (!llvm.ptr, i64, i64) -> ()
  "xir.atomic"(%p, %at, %bits) {kind = "max"} : (!llvm.ptr, i64, i16) -> ()
  "xir.atomic"(%p, %at, %bits) {kind = "umin"} : (!llvm.ptr, i64, i16) -> ()
  "xir.atomic"(%p, %at, %bits) {kind = "max", format = "bf16"} : (!llvm.ptr, i64, i16) -> ()
  return
}

// -----

// expected-error @+1 {{expected a kernel that takes !llvm.ptr, i64 and f64 only, found (f32) -> ()}}
func.func @no_kernel(%x: f32) {
  return
}
