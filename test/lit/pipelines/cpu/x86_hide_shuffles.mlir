// RUN: tile-opt %s --cpu-x86-hide-shuffles | FileCheck %s

// CHECK-LABEL: @neighbours
// CHECK: %[[EVEN:.*]] = vector.shuffle
// CHECK-NEXT: %[[ODD:.*]] = vector.shuffle
// CHECK-NEXT: %[[HIDDEN:.*]] = llvm.call_intrinsic "llvm.arithmetic.fence"(%[[ODD]])
// CHECK-NEXT: arith.addf %[[EVEN]], %[[HIDDEN]]
func.func @neighbours(%a: vector<4xf32>, %b: vector<4xf32>) {
  %even = vector.shuffle %a, %b [0, 2, 4, 6] : vector<4xf32>, vector<4xf32>
  %odd = vector.shuffle %a, %b [1, 3, 5, 7] : vector<4xf32>, vector<4xf32>
  %sums = arith.addf %even, %odd : vector<4xf32>
  return
}

// CHECK-LABEL: @left_alone
// CHECK-NOT: fence
func.func @left_alone(%a: vector<4xf32>, %b: vector<4xf32>) {
  %even = vector.shuffle %a, %b [0, 2, 4, 6] : vector<4xf32>, vector<4xf32>
  %odd = vector.shuffle %a, %b [1, 3, 5, 7] : vector<4xf32>, vector<4xf32>
  %own = vector.shuffle %a, %a [1, 3, 5, 7] : vector<4xf32>, vector<4xf32>
  %products = arith.mulf %even, %odd : vector<4xf32>
  %mixed = arith.addf %own, %odd : vector<4xf32>
  return
}
