// RUN: tile-opt %s --cpu-avx512-expand-math | FileCheck %s --implicit-check-not=math.exp

// CHECK-LABEL: @one_register
// CHECK-COUNT-9: math.fma
// CHECK-NOT: arith.mulf
// CHECK: "llvm.x86.avx512.mask.scalef.ps.512"
func.func @one_register(%x: vector<16xf32>) -> vector<16xf32> {
  %y = math.exp %x : vector<16xf32>
  return %y : vector<16xf32>
}

// CHECK-LABEL: @two_registers
// CHECK-COUNT-2: "llvm.x86.avx512.mask.scalef.pd.512"
func.func @two_registers(%x: vector<16xf64>) -> vector<16xf64> {
  %y = math.exp2 %x : vector<16xf64>
  return %y : vector<16xf64>
}

// CHECK-LABEL: @part_of_a_register
// CHECK-NOT: llvm.x86
// CHECK: return
func.func @part_of_a_register(%x: vector<2xf32>) -> vector<2xf32> {
  %y = math.exp %x : vector<2xf32>
  return %y : vector<2xf32>
}
