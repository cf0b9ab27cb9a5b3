// RUN: tile-opt %s --gpu-split-kernel --xir-to-spirv=gpu=generic --split-input-file --verify-diagnostics

func.func @f(%p: !llvm.ptr, %n: i64) attributes {xir.block_lanes = 48} {
  // expected-error@+1 {{a block on generic has a multiple of 32 lanes, up to 128, so it cannot have 48}}
  "xir.barrier"() {lanes = 48} : () -> ()
  return
}

// -----

func.func @f(%p: !llvm.ptr, %n: i64) attributes {xir.block_lanes = 128} {
  // expected-error@+1 {{the vulkan target cannot wait for 64 lanes out of a block of 128}}
  "xir.barrier"() {lanes = 64} : () -> ()
  return
}

// -----

func.func @f(%p: !llvm.ptr, %n: i64) attributes {xir.block_lanes = 64} {
  %s = "xir.snapshot"() {bytes = 65536, shared} : () -> !llvm.ptr
  // expected-error@+1 {{a block needs 65536 bytes of shared memory, and generic has 16384}}
  "xir.store"(%s, %n, %n) : (!llvm.ptr, i64, i64) -> ()
  return
}

// -----

func.func @f(%p: !llvm.ptr, %n: i64) attributes {xir.block_lanes = 64} {
  // expected-error@+1 {{the vulkan target cannot update 64 bits atomically on generic}}
  "xir.atomic"(%p, %n, %n) {kind = "add"} : (!llvm.ptr, i64, i64) -> ()
  return
}

// -----

func.func @f(%p: !llvm.ptr, %n: i64) attributes {xir.block_lanes = 64} {
  // expected-error@+1 {{the vulkan target cannot run 'xir.commit_copies'}}
  "xir.commit_copies"() : () -> ()
  return
}
