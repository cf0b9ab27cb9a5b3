// RUN: split-file %s %t
// RUN: tile-opt %t/kernel.mlir --tile-set-sizes | FileCheck %s --check-prefix=PLAN
// RUN: tile-opt %t/kernel.mlir --tile-set-sizes="sizes=64,5" | FileCheck %s --implicit-check-not=tile.workers
// RUN: tile-opt %t/kernel.mlir --tile-set-sizes="sizes=64,5 balance" | FileCheck %s --check-prefix=BALANCE
// RUN: tile-opt %t/index.mlir --tile-set-sizes="sizes=64 balance" | FileCheck %s --check-prefix=INDEX
// RUN: tile-opt %t/product.mlir --tile-set-sizes="sizes=4 balance" | FileCheck %s --check-prefix=ROWS -DLEAST=4
// RUN: tile-opt %t/product.mlir --tile-set-sizes="sizes=8 balance" | FileCheck %s --check-prefix=ROWS -DLEAST=1
// RUN: tile-opt %t/errors.mlir --tile-set-sizes --split-input-file --verify-diagnostics

//--- kernel.mlir
// CHECK-LABEL: func.func @two_domains
// CHECK-NOT: "tile.size"
// CHECK-DAG: %[[ROOT:.*]] = arith.constant 64 : i64
// CHECK-DAG: %[[INNER:.*]] = arith.constant 5 : i64
// CHECK: "tile.count"(%arg0, %[[ROOT]])
// CHECK: "tile.range"(%arg0, %[[ROOT]],
// CHECK: "tile.range"(%arg0, %[[INNER]],
// CHECK: "tile.reindex"{{.*}} -> tensor<64x5xi64>

// PLAN: "tile.reindex"{{.*}} -> tensor<8x2xi64>

// The type keeps the bound, and the root's size is computed at launch. The serial loop's is not.
// BALANCE-DAG: %[[BOUND:.*]] = arith.constant 64 : i64
// BALANCE-DAG: %[[INNER:.*]] = arith.constant 5 : i64
// BALANCE: "tile.workers"
// BALANCE: %[[SIZE:.*]] = arith.minsi %{{.*}}, %[[BOUND]]
// BALANCE: %[[COUNT:.*]] = "tile.count"(%arg0, %[[SIZE]])
// BALANCE: "tile.parallel"(%[[COUNT]])
// BALANCE: "tile.range"(%arg0, %[[SIZE]],
// BALANCE: "tile.range"(%arg0, %[[INNER]],
// BALANCE: "tile.reindex"{{.*}} -> tensor<64x5xi64>
func.func @two_domains(%n: i64) attributes {tile.plan = {tile_sizes = array<i64: 8, 2>}} {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %root = "tile.size"() {id = 0} : () -> i64
  %inner = "tile.size"() {id = 1} : () -> i64
  %count = "tile.count"(%n, %root) : (i64, i64) -> i64
  %steps = "tile.count"(%n, %inner) : (i64, i64) -> i64
  "tile.parallel"(%count) ({
  ^bb0(%i: i64):
    %r:2 = "tile.range"(%n, %root, %i) : (i64, i64, i64) -> (i64, i64)
    scf.for %step = %c0 to %steps step %c1 : i64 {
      %k:2 = "tile.range"(%n, %inner, %step) : (i64, i64, i64) -> (i64, i64)
      %v = "tile.reindex"(%n, %r#1, %k#1) {axes = array<i64>} : (i64, i64, i64) -> tensor<?x?xi64>
    }
    vector.yield
  }) : (i64) -> ()
  return
}

//--- index.mlir
// The program's own number is used, so the count of programs must stay.
// INDEX-LABEL: func.func @uses_its_index
// INDEX-NOT: tile.workers
func.func @uses_its_index(%n: i64) {
  %size = "tile.size"() {id = 0} : () -> i64
  %count = "tile.count"(%n, %size) : (i64, i64) -> i64
  "tile.parallel"(%count) ({
  ^bb0(%i: i64):
    %r:2 = "tile.range"(%n, %size, %i) : (i64, i64, i64) -> (i64, i64)
    %twice = arith.addi %i, %i : i64
    vector.yield
  }) : (i64) -> ()
  return
}

//--- product.mlir
// Four rows of a product are never cut finer, and eight may be.
// ROWS-LABEL: func.func @rows
// ROWS: "tile.workers"
// ROWS: %[[LOW:.*]] = arith.constant [[LEAST]] : i64
// ROWS: %[[EVEN:.*]] = arith.maxsi %{{.*}}, %[[LOW]]
// ROWS-NEXT: arith.minsi %[[EVEN]]
func.func @rows(%n: i64, %x: f64) {
  %c8 = arith.constant 8 : i64
  %size = "tile.size"() {id = 0} : () -> i64
  %count = "tile.count"(%n, %size) : (i64, i64) -> i64
  "tile.parallel"(%count) ({
  ^bb0(%i: i64):
    %r:2 = "tile.range"(%n, %size, %i) : (i64, i64, i64) -> (i64, i64)
    %a = "tile.reindex"(%x, %r#1, %c8) {axes = array<i64>} : (f64, i64, i64) -> tensor<?x8xf64>
    %b = "tile.reindex"(%x, %c8, %c8) {axes = array<i64>} : (f64, i64, i64) -> tensor<8x8xf64>
    %c = "tile.mma"(%a, %b, %a, %r#1, %c8, %c8) : (tensor<?x8xf64>, tensor<8x8xf64>, tensor<?x8xf64>, i64, i64, i64) -> tensor<?x8xf64>
    vector.yield
  }) : (i64) -> ()
  return
}

//--- errors.mlir
// expected-error@+1 {{tile_sizes has 0 entries, and the kernel has 1 domains with no size}}
func.func @too_few() {
  %size = "tile.size"() {id = 0} : () -> i64
  return
}

// -----

// expected-error@+1 {{a tile of shape (1073741824,) has more than}}
func.func @too_large(%n: i64) attributes {tile.plan = {tile_sizes = array<i64: 1073741824>}} {
  %size = "tile.size"() {id = 0} : () -> i64
  %r:2 = "tile.range"(%n, %size, %n) : (i64, i64, i64) -> (i64, i64)
  %v = "tile.iota"(%r#1) : (i64) -> tensor<?xi64>
  return
}
