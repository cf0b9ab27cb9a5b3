// RUN: tile-opt %s --cuda-mark-kernels | FileCheck %s

// CHECK: llvm.func @kernel() attributes {nvvm.kernel, nvvm.reqntid
llvm.func @kernel() attributes {nvvm.reqntid = array<i32: 64>} {
  llvm.return
}

// CHECK: llvm.func @other() {
llvm.func @other() {
  llvm.return
}
