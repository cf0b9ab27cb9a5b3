// RUN: tile-opt %s --gpu-split-kernel --xir-to-spirv | FileCheck %s
// RUN: not tile-opt %s --gpu-split-kernel --xir-to-spirv=gpu=generic 2>&1 | FileCheck %s --check-prefix=NONE

// NONE: error: the vulkan target cannot multiply cooperative matrices of f16 on generic

// The second product takes the first one's matrix whole.
// CHECK-LABEL: func.func @tilemlir_narrow
// CHECK-COUNT-7: spirv.CompositeInsert {{.*}} f16 into !spirv.coopmatrix<16x16xf16, Subgroup, MatrixA>
// CHECK-COUNT-3: spirv.CompositeInsert {{.*}} f16 into !spirv.coopmatrix<16x8xf16, Subgroup, MatrixB>
// CHECK-COUNT-3: spirv.CompositeInsert {{.*}} f32 into !spirv.coopmatrix<16x8xf32, Subgroup, MatrixAcc>
// CHECK: %[[FIRST:.*]] = spirv.KHR.CooperativeMatrixMulAdd
// CHECK: %[[SECOND:.*]] = spirv.KHR.CooperativeMatrixMulAdd %{{.*}}, %{{.*}}, %[[FIRST]]
// CHECK-COUNT-4: spirv.CompositeExtract %[[SECOND]]
func.func @narrow(%x: !llvm.ptr, %n: i64) attributes {xir.block_lanes = 32} {
  %b = arith.constant dense<0> : vector<2xi32>
  %c = arith.constant dense<0.0> : vector<4xf32>
  %a = "xir.load"(%x, %n) : (!llvm.ptr, i64) -> vector<4xi32>
  %d = "xir.mma"(%a, %b, %c) {format = "f16"} : (vector<4xi32>, vector<2xi32>, vector<4xf32>) -> vector<4xf32>
  %e = "xir.mma"(%a, %b, %d) {format = "f16"} : (vector<4xi32>, vector<2xi32>, vector<4xf32>) -> vector<4xf32>
  "xir.store"(%x, %n, %e) : (!llvm.ptr, i64, vector<4xf32>) -> ()
  return
}

// The first atom cannot wait for the second, which needs it. The last two make one product.
// CHECK-LABEL: func.func @tilemlir_wide
// CHECK-COUNT-2: spirv.KHR.CooperativeMatrixMulAdd {{.*}} -> !spirv.coopmatrix<16x16xf32
// CHECK-NOT: spirv.KHR.CooperativeMatrixMulAdd
func.func @wide(%x: !llvm.ptr, %y: !llvm.ptr, %n: i64) attributes {xir.block_lanes = 32} {
  %b = arith.constant dense<0> : vector<2xi32>
  %c = arith.constant dense<0.0> : vector<4xf32>
  %a = "xir.load"(%x, %n) : (!llvm.ptr, i64) -> vector<4xi32>
  %d = "xir.mma"(%a, %b, %c) {format = "bf16"} : (vector<4xi32>, vector<2xi32>, vector<4xf32>) -> vector<4xf32>
  %e = "xir.mma"(%a, %b, %d) {format = "bf16"} : (vector<4xi32>, vector<2xi32>, vector<4xf32>) -> vector<4xf32>
  %f = "xir.mma"(%a, %b, %c) {format = "bf16"} : (vector<4xi32>, vector<2xi32>, vector<4xf32>) -> vector<4xf32>
  "xir.store"(%x, %n, %e) : (!llvm.ptr, i64, vector<4xf32>) -> ()
  "xir.store"(%y, %n, %f) : (!llvm.ptr, i64, vector<4xf32>) -> ()
  return
}
