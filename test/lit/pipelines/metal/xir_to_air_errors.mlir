// RUN: tile-opt %s --gpu-split-kernel --xir-to-air="apple7=false" --split-input-file --verify-diagnostics

func.func @f(%p: !llvm.ptr, %n: i64) attributes {xir.block_lanes = 48} {
  // expected-error@+1 {{the metal target cannot run blocks in pairs, or of other than simdgroups of 32 lanes}}
  "xir.barrier"() {lanes = 16} : () -> ()
  return
}

// -----

func.func @f(%p: !llvm.ptr, %n: i64) attributes {xir.block_lanes = 64} {
  // expected-error@+1 {{the metal target cannot wait for 16 lanes}}
  "xir.barrier"() {lanes = 16} : () -> ()
  return
}

// -----

func.func @f(%p: !llvm.ptr, %n: i64) attributes {xir.block_lanes = 64} {
  %s = "xir.snapshot"() {bytes = 65536, shared} : () -> !llvm.ptr
  // expected-error@+1 {{a block needs 65536 bytes of threadgroup memory, and Metal has 32768}}
  "xir.store"(%s, %n, %n) : (!llvm.ptr, i64, i64) -> ()
  return
}

// -----

func.func @f(%p: !llvm.ptr, %n: i64) attributes {xir.block_lanes = 64} {
  %s = "xir.snapshot"() {bytes = 64, shared} : () -> !llvm.ptr
  // expected-error@+1 {{the metal target cannot update threadgroup memory atomically}}
  "xir.atomic"(%s, %n, %n) {kind = "add"} : (!llvm.ptr, i64, i64) -> ()
  return
}

// -----

func.func @f(%p: !llvm.ptr, %n: i64) attributes {xir.block_lanes = 64} {
  // expected-error@+1 {{the metal target cannot take an atomic maximum or minimum of 64 bits}}
  "xir.atomic"(%p, %n, %n) {kind = "max"} : (!llvm.ptr, i64, i64) -> ()
  return
}

// -----

func.func @f(%p: !llvm.ptr, %n: i64) attributes {xir.block_lanes = 64} {
  %a = "xir.load"(%p, %n) : (!llvm.ptr, i64) -> vector<2xf32>
  // expected-error@+1 {{the metal target cannot run 'xir.square_mma'}}
  %c = "xir.square_mma"(%a, %a, %a) {format = "f32"} : (vector<2xf32>, vector<2xf32>, vector<2xf32>) -> vector<2xf32>
  return
}

// -----

func.func @f(%p: !llvm.ptr, %x: f64, %n: i64) attributes {xir.block_lanes = 64} {
  // expected-error@+1 {{run metal-derive-floats first}}
  "xir.store"(%p, %n, %x) : (!llvm.ptr, i64, f64) -> ()
  return
}
