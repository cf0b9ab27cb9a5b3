// RUN: tile-opt %s --cuda-pair-arithmetic | FileCheck %s

!words = vector<2xi32>
!floats = vector<2xf32>
!halves = vector<2xi16>

// CHECK-LABEL: @nibbles_of_one_byte
// CHECK-DAG: arith.constant dense<4097>
// CHECK-DAG: arith.constant dense<17160>
// CHECK: arith.subf {{.*}} : vector<2xbf16>
// CHECK: arith.mulf {{.*}} : vector<2xbf16>
// CHECK-NOT: xir.narrow
func.func @nibbles_of_one_byte(%p: !llvm.ptr, %i: i64) {
  %byte = "xir.load"(%p, %i) : (!llvm.ptr, i64) -> i8
  %bits = "xir.load"(%p, %i) : (!llvm.ptr, i64) -> i16
  %shifts = arith.constant dense<[0, 4]> : !words
  %mask = arith.constant dense<15> : !words
  %zero = arith.constant dense<8.0> : !floats
  %both = vector.from_elements %byte, %byte : vector<2xi8>
  %wide = arith.extui %both : vector<2xi8> to !words
  %shifted = arith.shrsi %wide, %shifts : !words
  %codes = arith.andi %shifted, %mask : !words
  %floats = arith.sitofp %codes : !words to !floats
  %levels = arith.subf %floats, %zero : !floats
  %scale = "xir.widen"(%bits) {format = "bf16"} : (i16) -> f32
  %scales = vector.broadcast %scale : f32 to !floats
  %weights = arith.mulf %levels, %scales : !floats
  %result = "xir.narrow"(%weights) {format = "bf16"} : (!floats) -> !halves
  "xir.store"(%p, %i, %result) : (!llvm.ptr, i64, !halves) -> ()
  return
}

// Eight bits fit the fraction of an f16, and not that of a bf16.
// CHECK-LABEL: @bytes
// CHECK: arith.subf {{.*}} : vector<2xf16>
// CHECK: "xir.narrow"{{.*}} {format = "bf16"}
func.func @bytes(%p: !llvm.ptr, %i: i64) {
  %bytes = "xir.load"(%p, %i) : (!llvm.ptr, i64) -> vector<2xi8>
  %wide = arith.extui %bytes : vector<2xi8> to !words
  %floats = arith.sitofp %wide : !words to !floats
  %first = "xir.narrow"(%floats) {format = "f16"} : (!floats) -> !halves
  %second = "xir.narrow"(%floats) {format = "bf16"} : (!floats) -> !halves
  "xir.store"(%p, %i, %first) : (!llvm.ptr, i64, !halves) -> ()
  "xir.store"(%p, %i, %second) : (!llvm.ptr, i64, !halves) -> ()
  return
}

// CHECK-LABEL: @a_scale_of_another_format_or_a_fractional_zero
// CHECK-COUNT-2: xir.narrow
func.func @a_scale_of_another_format_or_a_fractional_zero(%p: !llvm.ptr, %i: i64) {
  %words = "xir.load"(%p, %i) : (!llvm.ptr, i64) -> !words
  %bits = "xir.load"(%p, %i) : (!llvm.ptr, i64) -> !halves
  %mask = arith.constant dense<15> : !words
  %zero = arith.constant dense<7.5> : !floats
  %codes = arith.andi %words, %mask : !words
  %floats = arith.sitofp %codes : !words to !floats
  %scales = "xir.widen"(%bits) {format = "f16"} : (!halves) -> !floats
  %weights = arith.mulf %floats, %scales : !floats
  %levels = arith.subf %floats, %zero : !floats
  %first = "xir.narrow"(%weights) {format = "bf16"} : (!floats) -> !halves
  %second = "xir.narrow"(%levels) {format = "bf16"} : (!floats) -> !halves
  "xir.store"(%p, %i, %first) : (!llvm.ptr, i64, !halves) -> ()
  "xir.store"(%p, %i, %second) : (!llvm.ptr, i64, !halves) -> ()
  return
}

// CHECK-LABEL: @halves_of_one_word
// CHECK: constant{{.}}983055 : i32
// CHECK: lop3.b32
// CHECK-NOT: xir.narrow
func.func @halves_of_one_word(%p: !llvm.ptr, %i: i64) {
  %word = "xir.load"(%p, %i) : (!llvm.ptr, i64) -> i32
  %shifts = arith.constant dense<[0, 16]> : !words
  %mask = arith.constant dense<15> : !words
  %both = vector.broadcast %word : i32 to !words
  %shifted = arith.shrsi %both, %shifts : !words
  %codes = arith.andi %shifted, %mask : !words
  %floats = arith.sitofp %codes : !words to !floats
  %result = "xir.narrow"(%floats) {format = "bf16"} : (!floats) -> !halves
  "xir.store"(%p, %i, %result) : (!llvm.ptr, i64, !halves) -> ()
  return
}

// CHECK-LABEL: @halves_of_two_words
// CHECK-NOT: lop3.b32
// CHECK: arith.subf {{.*}} : vector<2xbf16>
func.func @halves_of_two_words(%p: !llvm.ptr, %i: i64) {
  %both = "xir.load"(%p, %i) : (!llvm.ptr, i64) -> !words
  %shifts = arith.constant dense<[0, 16]> : !words
  %mask = arith.constant dense<15> : !words
  %shifted = arith.shrsi %both, %shifts : !words
  %codes = arith.andi %shifted, %mask : !words
  %floats = arith.sitofp %codes : !words to !floats
  %result = "xir.narrow"(%floats) {format = "bf16"} : (!floats) -> !halves
  "xir.store"(%p, %i, %result) : (!llvm.ptr, i64, !halves) -> ()
  return
}

// CHECK-LABEL: @signed_bytes
// CHECK-COUNT-2: lop3.b32
// CHECK: arith.subf {{.*}} : vector<2xbf16>
// CHECK-NOT: xir.narrow
func.func @signed_bytes(%p: !llvm.ptr, %i: i64) {
  %bytes = "xir.load"(%p, %i) : (!llvm.ptr, i64) -> vector<2xi8>
  %floats = arith.sitofp %bytes : vector<2xi8> to !floats
  %result = "xir.narrow"(%floats) {format = "bf16"} : (!floats) -> !halves
  "xir.store"(%p, %i, %result) : (!llvm.ptr, i64, !halves) -> ()
  return
}
