// RUN: tile-opt %s --split-input-file --tile-order-products | FileCheck %s
// RUN: tile-opt %s --split-input-file --tile-order-products=leftovers=true | FileCheck %s --check-prefix=BATCHES

// CHECK-LABEL: @on_another_gpu
// CHECK: scf.for
// CHECK: "tile.gather"({{.*}} -> tensor<4x16xf32>
// CHECK: "tile.reduce"
// CHECK-NEXT: ^bb0
// CHECK-NEXT: arith.maxui
// CHECK: arith.fptosi {{.*}} : tensor<4x16x4xf32> to tensor<4x16x4xi32>
// CHECK-NOT: hopper
// CHECK: "tile.mma"({{.*}}) {strict}
// CHECK-NEXT: "tile.mma"({{.*}}) :
module attributes {tile.target = {packet_width = 32, block_lanes = 1024, shared_bytes = 65536}} {
  func.func @on_another_gpu() {
    %c4 = arith.constant 4 : i64
    %a = arith.constant dense<1.0> : tensor<4x4xbf16>
    %c = arith.constant dense<0.0> : tensor<4x4xf32>
    %0 = "tile.mma"(%a, %a, %c, %c4, %c4, %c4) {hopper} : (tensor<4x4xbf16>, tensor<4x4xbf16>, tensor<4x4xf32>, i64, i64, i64) -> tensor<4x4xf32>
    %1 = "tile.mma"(%a, %a, %0, %c4, %c4, %c4) {native} : (tensor<4x4xbf16>, tensor<4x4xbf16>, tensor<4x4xf32>, i64, i64, i64) -> tensor<4x4xf32>
    %2 = "tile.mma"(%a, %a, %1, %c4, %c4, %c4) : (tensor<4x4xbf16>, tensor<4x4xbf16>, tensor<4x4xf32>, i64, i64, i64) -> tensor<4x4xf32>
    return
  }
}

// -----

// CHECK-LABEL: @on_a_cpu
// CHECK-NOT: scf.for
// CHECK: {hopper}
// CHECK-NEXT: {strict}
func.func @on_a_cpu() {
  %c4 = arith.constant 4 : i64
  %a = arith.constant dense<1.0> : tensor<4x4xbf16>
  %c = arith.constant dense<0.0> : tensor<4x4xf32>
  %0 = "tile.mma"(%a, %a, %c, %c4, %c4, %c4) {hopper} : (tensor<4x4xbf16>, tensor<4x4xbf16>, tensor<4x4xf32>, i64, i64, i64) -> tensor<4x4xf32>
  %1 = "tile.mma"(%a, %a, %0, %c4, %c4, %c4) {native} : (tensor<4x4xbf16>, tensor<4x4xbf16>, tensor<4x4xf32>, i64, i64, i64) -> tensor<4x4xf32>
  %2 = "tile.mma"(%a, %a, %1, %c4, %c4, %c4) : (tensor<4x4xbf16>, tensor<4x4xbf16>, tensor<4x4xf32>, i64, i64, i64) -> tensor<4x4xf32>
  return
}

// -----

// CHECK-LABEL: @on_hopper
// CHECK-NOT: scf.for
// CHECK: {hopper}
// CHECK-NEXT: {native}
module attributes {tile.target = {packet_width = 32, block_lanes = 1024, shared_bytes = 65536, async_copies = 1, matrix_lanes = 128, matrix_bf16 = 1}} {
  func.func @on_hopper() {
    %c4 = arith.constant 4 : i64
    %a = arith.constant dense<1.0> : tensor<4x4xbf16>
    %c = arith.constant dense<0.0> : tensor<4x4xf32>
    %0 = "tile.mma"(%a, %a, %c, %c4, %c4, %c4) {hopper} : (tensor<4x4xbf16>, tensor<4x4xbf16>, tensor<4x4xf32>, i64, i64, i64) -> tensor<4x4xf32>
    %1 = "tile.mma"(%a, %a, %0, %c4, %c4, %c4) {native} : (tensor<4x4xbf16>, tensor<4x4xbf16>, tensor<4x4xf32>, i64, i64, i64) -> tensor<4x4xf32>
    return
  }
}

// -----

// Only the first has an order, many rows and hardly any columns.
// CHECK-LABEL: @narrow
// CHECK: %[[TOTAL:.*]] = "tile.mma"({{.*}}) {strict} : (tensor<2x4xf32>, tensor<4x32xf32>, tensor<2x32xf32>
// CHECK-NEXT: "tile.reindex"(%[[TOTAL]], {{.*}} -> tensor<32x2xf32>
// CHECK-NEXT: "tile.mma"({{.*}}) : (tensor<32x4xf32>
// CHECK-NEXT: "tile.mma"({{.*}}) {strict} : (tensor<4x4xf32>
func.func @narrow() {
  %c2 = arith.constant 2 : i64
  %c4 = arith.constant 4 : i64
  %c32 = arith.constant 32 : i64
  %a = arith.constant dense<1.0> : tensor<32x4xf32>
  %few = arith.constant dense<1.0> : tensor<4x4xf32>
  %b = arith.constant dense<1.0> : tensor<4x2xf32>
  %c = arith.constant dense<0.0> : tensor<32x2xf32>
  %0 = "tile.mma"(%a, %b, %c, %c32, %c2, %c4) {strict} : (tensor<32x4xf32>, tensor<4x2xf32>, tensor<32x2xf32>, i64, i64, i64) -> tensor<32x2xf32>
  %1 = "tile.mma"(%a, %b, %0, %c32, %c2, %c4) : (tensor<32x4xf32>, tensor<4x2xf32>, tensor<32x2xf32>, i64, i64, i64) -> tensor<32x2xf32>
  %2 = "tile.mma"(%few, %b, %b, %c4, %c2, %c4) {strict} : (tensor<4x4xf32>, tensor<4x2xf32>, tensor<4x2xf32>, i64, i64, i64) -> tensor<4x2xf32>
  return
}

// -----

// CHECK-LABEL: @batch_on_hopper
// CHECK: {hopper}
// BATCHES-NOT: scf.for
// BATCHES-LABEL: @batch_on_hopper
// BATCHES: scf.for
// BATCHES-NOT: hopper
// BATCHES: "tile.mma"({{.*}}) :
module attributes {tile.target = {packet_width = 32, block_lanes = 1024, shared_bytes = 65536, async_copies = 1, matrix_lanes = 128, matrix_bf16 = 1}} {
  func.func @batch_on_hopper() {
    %c4 = arith.constant 4 : i64
    %a = arith.constant dense<1.0> : tensor<4x4x4xbf16>
    %c = arith.constant dense<0.0> : tensor<4x4x4xf32>
    %0 = "tile.mma"(%a, %a, %c, %c4, %c4, %c4, %c4) {hopper} : (tensor<4x4x4xbf16>, tensor<4x4x4xbf16>, tensor<4x4x4xf32>, i64, i64, i64, i64) -> tensor<4x4x4xf32>
    %1 = "tile.mma"(%a, %a, %0, %c4, %c4, %c4, %c4) : (tensor<4x4x4xbf16>, tensor<4x4x4xbf16>, tensor<4x4x4xf32>, i64, i64, i64, i64) -> tensor<4x4x4xf32>
    return
  }
}
