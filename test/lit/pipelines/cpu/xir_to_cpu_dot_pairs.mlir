// RUN: tile-opt %s --xir-to-cpu=dot-pairs=1 | FileCheck %s --implicit-check-not=dpbf16ps
// RUN: tile-opt %s --xir-to-cpu | FileCheck %s --check-prefix=PLAIN --implicit-check-not=dpbf16ps

// PLAIN-COUNT-4: math.fma

// CHECK: %[[A:.*]] = llvm.bitcast %{{.*}} : vector<16xi32> to vector<32xbf16>
// CHECK-NEXT: %[[B:.*]] = llvm.bitcast
// CHECK-NEXT: llvm.call_intrinsic "llvm.x86.avx512bf16.dpbf16ps.512"(%{{.*}}, %[[A]], %[[B]])
func.func @whole_register(%p: !llvm.ptr, %i: i64) {
  %a = "xir.load"(%p, %i) : (!llvm.ptr, i64) -> vector<16xi32>
  %b = "xir.load"(%p, %i) : (!llvm.ptr, i64) -> vector<16xi32>
  %c = "xir.load"(%p, %i) : (!llvm.ptr, i64) -> vector<16xf32>
  %r = "xir.dot_pairs"(%a, %b, %c) : (vector<16xi32>, vector<16xi32>, vector<16xf32>) -> vector<16xf32>
  "xir.store"(%p, %i, %r) : (!llvm.ptr, i64, vector<16xf32>) -> ()
  return
}

// CHECK-COUNT-2: math.fma {{.*}} : vector<3xf32>
func.func @other_width(%p: !llvm.ptr, %i: i64) {
  %a = "xir.load"(%p, %i) : (!llvm.ptr, i64) -> vector<3xi32>
  %b = "xir.load"(%p, %i) : (!llvm.ptr, i64) -> vector<3xi32>
  %c = "xir.load"(%p, %i) : (!llvm.ptr, i64) -> vector<3xf32>
  %r = "xir.dot_pairs"(%a, %b, %c) : (vector<3xi32>, vector<3xi32>, vector<3xf32>) -> vector<3xf32>
  "xir.store"(%p, %i, %r) : (!llvm.ptr, i64, vector<3xf32>) -> ()
  return
}
