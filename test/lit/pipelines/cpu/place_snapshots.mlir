// RUN: tile-opt %s --cpu-place-snapshots | FileCheck %s
// RUN: tile-opt %s --cpu-place-snapshots=stack-total=4096 | FileCheck %s --check-prefix=TIGHT

// CHECK-LABEL: @small
// CHECK-SAME: cpu.launch_bytes = 0 : i64, cpu.worker_bytes = 0 : i64
// CHECK-NOT: cpu.offset
// TIGHT-LABEL: @small
// TIGHT-NEXT: {bytes = 4096 : i64, cpu.offset = 0 : i64}
// TIGHT-NEXT: {bytes = 8 : i64}
func.func @small() {
  %a = "xir.snapshot"() {bytes = 4096} : () -> !llvm.ptr
  %b = "xir.snapshot"() {bytes = 8} : () -> !llvm.ptr
  return
}

// The second starts off the first one's place in a page, and the third takes the first one's space.
// CHECK-LABEL: @reuse
// CHECK-SAME: cpu.launch_bytes = 16640 : i64
// CHECK: {bytes = 8192 : i64, cpu.offset = 0 : i64}
// CHECK: {bytes = 8190 : i64, cpu.offset = 8448 : i64}
// CHECK: {bytes = 5000 : i64, cpu.offset = 0 : i64}
func.func @reuse(%at: i64) {
  %a = "xir.snapshot"() {bytes = 8192} : () -> !llvm.ptr
  %b = "xir.snapshot"() {bytes = 8190} : () -> !llvm.ptr
  %x = "xir.load"(%a, %at) : (!llvm.ptr, i64) -> i8
  %c = "xir.snapshot"() {bytes = 5000} : () -> !llvm.ptr
  %y = "xir.load"(%b, %at) : (!llvm.ptr, i64) -> i8
  return
}

// The next trip reads the outer snapshot again.
// CHECK-LABEL: @no_reuse_inside_a_loop
// CHECK: cpu.offset = 0 : i64
// CHECK: scf.for
// CHECK: cpu.offset = 8448 : i64
func.func @no_reuse_inside_a_loop(%at: i64, %count: i64) {
  %outer = "xir.snapshot"() {bytes = 8192} : () -> !llvm.ptr
  scf.for %i = %at to %count step %count : i64 {
    %x = "xir.load"(%outer, %at) : (!llvm.ptr, i64) -> i8
    %inner = "xir.snapshot"() {bytes = 8192} : () -> !llvm.ptr
    "xir.store"(%inner, %at, %x) : (!llvm.ptr, i64, i8) -> ()
  }
  return
}

// CHECK-LABEL: @workers_have_their_own
// CHECK-SAME: cpu.launch_bytes = 8192 : i64, cpu.worker_bytes = 6016 : i64
// CHECK-COUNT-2: cpu.offset = 0 : i64
func.func @workers_have_their_own(%count: i64) {
  %shared = "xir.snapshot"() {bytes = 8192} : () -> !llvm.ptr
  "xir.launch"(%count, %count) ({
  ^bb0(%block: i64):
    %own = "xir.snapshot"() {bytes = 6000} : () -> !llvm.ptr
    %x = "xir.load"(%shared, %block) : (!llvm.ptr, i64) -> i8
    vector.yield
  }) : (i64, i64) -> ()
  return
}
