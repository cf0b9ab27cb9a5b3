// Valid uses of every op, through text and through bytecode.
// RUN: tile-opt %s -o %t.mlir
// RUN: FileCheck %s < %t.mlir
// RUN: tile-opt %t.mlir --emit-bytecode | tile-opt | diff %t.mlir -

// CHECK-LABEL: func.func @packets
// CHECK: "xir.address"(%{{.*}}) : (!llvm.ptr) -> i64
// CHECK: %[[WORKERS:.*]] = "xir.workers"()
// CHECK: "xir.launch"(%{{.*}}, %[[WORKERS]])
// CHECK: "xir.prefetch"({{.*}}) {level = 2 : i64}
// CHECK: %[[BITS:.*]] = "xir.load"({{.*}}) : (!llvm.ptr, i64, vector<8xi1>) -> vector<8xi16>
// CHECK: "xir.widen"(%[[BITS]]) {format = "bf16"}
// CHECK: "xir.narrow"({{.*}}) {format = "f16"}
// CHECK: "xir.store"({{.*}}) {streaming}
func.func @packets(%x: !llvm.ptr, %out: !llvm.ptr, %count: i64, %scale: f64) {
  %c8 = arith.constant 8 : i64
  %address = "xir.address"(%out) : (!llvm.ptr) -> i64
  %workers = "xir.workers"() : () -> i64
  "xir.launch"(%count, %workers) ({
  ^bb0(%block: i64):
    %offset = arith.muli %block, %c8 : i64
    %inside = arith.cmpi slt, %offset, %count : i64
    %mask = vector.broadcast %inside : i1 to vector<8xi1>
    "xir.prefetch"(%x, %offset) {level = 2} : (!llvm.ptr, i64) -> ()
    %bits = "xir.load"(%x, %offset, %mask) : (!llvm.ptr, i64, vector<8xi1>) -> vector<8xi16>
    %wide = "xir.widen"(%bits) {format = "bf16"} : (vector<8xi16>) -> vector<8xf32>
    %exp = math.exp %wide : vector<8xf32>
    %narrow = "xir.narrow"(%exp) {format = "f16"} : (vector<8xf32>) -> vector<8xi16>
    "xir.store"(%out, %offset, %narrow) {streaming} : (!llvm.ptr, i64, vector<8xi16>) -> ()
    vector.yield
  }) : (i64, i64) -> ()
  return
}

// CHECK-LABEL: func.func @scattered
// CHECK: %[[SNAPSHOT:.*]] = "xir.snapshot"() {bytes = 64 : i64}
// CHECK: %[[ROW:.*]] = "xir.gather"
// CHECK: %[[COLUMNS:.*]]:2 = "xir.transpose"(%[[ROW]], %[[ROW]])
// CHECK: "xir.scatter"(%{{.*}}, %{{.*}}, %[[COLUMNS]]#0
// CHECK: "xir.atomic"({{.*}}, %[[COLUMNS]]#1) {kind = "max"}
// CHECK: "xir.dot_pairs"
// CHECK: "xir.atomic"({{.*}}) {format = "bf16", kind = "add"}
// CHECK: "xir.print"(%[[SNAPSHOT]])
func.func @scattered(%x: !llvm.ptr, %n: i64) {
  %c0 = arith.constant 0 : i64
  %true = arith.constant true
  %offsets = arith.constant dense<[5, -3]> : vector<2xi64>
  %mask = arith.constant dense<[true, false]> : vector<2xi1>
  %record = "xir.snapshot"() {bytes = 64} : () -> !llvm.ptr
  %row = "xir.gather"(%x, %offsets, %mask) : (!llvm.ptr, vector<2xi64>, vector<2xi1>) -> vector<2xf32>
  %columns:2 = "xir.transpose"(%row, %row) : (vector<2xf32>, vector<2xf32>) -> (vector<2xf32>, vector<2xf32>)
  "xir.scatter"(%x, %offsets, %columns#0, %mask) : (!llvm.ptr, vector<2xi64>, vector<2xf32>, vector<2xi1>) -> ()
  "xir.atomic"(%x, %offsets, %columns#1) {kind = "max"} : (!llvm.ptr, vector<2xi64>, vector<2xf32>) -> ()
  %words = arith.bitcast %row : vector<2xf32> to vector<2xi32>
  %dots = "xir.dot_pairs"(%words, %words, %row) : (vector<2xi32>, vector<2xi32>, vector<2xf32>) -> vector<2xf32>
  "xir.store"(%x, %n, %dots) : (!llvm.ptr, i64, vector<2xf32>) -> ()
  %bits = "xir.load"(%x, %n) : (!llvm.ptr, i64) -> i16
  "xir.atomic"(%x, %n, %bits, %true) {kind = "add", format = "bf16"} : (!llvm.ptr, i64, i16, i1) -> ()
  "xir.store"(%record, %c0, %n) : (!llvm.ptr, i64, i64) -> ()
  "xir.print"(%record) {pieces = "[\"n = \", {\"dtype\": \"i64\", \"shape\": []}]"} : (!llvm.ptr) -> ()
  return
}
