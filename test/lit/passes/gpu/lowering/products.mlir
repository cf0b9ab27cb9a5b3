// One product, on each kind of GPU. Each line of sed gives the module a target, or changes the plan.
// DEFINE: %{gpu} = packet_width = 32, block_lanes = 1024, shared_bytes = 200000, registers = 255
// DEFINE: %{lower} = tile-opt --tile-prove-bounds --tile-map-lanes --tile-fuse-map --tile-fuse-pointwise --tile-to-xir
// RUN: sed 's/packet_width = 1/%{gpu}/' %s | %{lower} | FileCheck %s --check-prefix=FMA --implicit-check-not=mma
// RUN: sed 's/packet_width = 1/%{gpu}, matrix_lanes = 32/' %s | %{lower} | FileCheck %s --check-prefix=PLAIN --implicit-check-not=xir.copy --implicit-check-not=load_matrices
// RUN: sed 's/packet_width = 1/%{gpu}, matrix_lanes = 32, matrix_side = 8/' %s | %{lower} | FileCheck %s --check-prefix=SQUARE --implicit-check-not=xir.mma
// RUN: sed 's/packet_width = 1/%{gpu}, matrix_lanes = 32/; s/f16/bf16/g' %s | %{lower} | FileCheck %s --check-prefix=FMA --implicit-check-not=mma
// RUN: sed 's/packet_width = 1/%{gpu}, matrix_lanes = 32/; s/mma_atoms = true/mma_atoms = false/' %s | %{lower} | FileCheck %s --check-prefix=FMA --implicit-check-not=mma
// RUN: sed 's/packet_width = 1/%{gpu}, matrix_lanes = 32, async_copies = 1/' %s | %{lower} | FileCheck %s --check-prefix=FEED --implicit-check-not=copy_tile
// RUN: sed 's/packet_width = 1/%{gpu}, matrix_lanes = 128, async_copies = 1/' %s | %{lower} -o %t.rings.mlir
// RUN: FileCheck %s --check-prefix=RING --implicit-check-not=to_pair < %t.rings.mlir
// RUN: tile-opt %t.rings.mlir --cuda-xir-to-llvm=gpu=sm_90 | FileCheck %s --check-prefix=PTX
// RUN: not tile-opt %t.rings.mlir --gpu-split-kernel --xir-to-nvvm="capability=80 shared_bytes=200000" 2>&1 | FileCheck %s --check-prefix=AMPERE
// RUN: sed 's/packet_width = 1/%{gpu}, matrix_lanes = 128, async_copies = 1/; s/cluster_size = 1/cluster_size = 2/' %s | %{lower} | FileCheck %s --check-prefix=PAIR
// RUN: sed 's/packet_width = 1/%{gpu}, matrix_lanes = 128, async_copies = 1/; s/align = 16/align = 2/g' %s | %{lower} | FileCheck %s --check-prefix=UNALIGNED --implicit-check-not=xir.copy

// FMA: "xir.barrier"
// FMA: math.fma

// PLAIN: "xir.barrier"
// PLAIN: "xir.mma"
// SQUARE: "xir.square_mma"

// Two trips' copies start before the loop, and each trip waits for all but the latest.
// FEED: "xir.copy"
// FEED-COUNT-2: "xir.commit_copies"
// FEED: scf.for
// FEED-NEXT: "xir.await_copies"() {pending = 1 : i64}
// FEED-NEXT: "xir.barrier"
// FEED: "xir.load_matrices"
// FEED: "xir.mma"

// The producer waits for a free stage and fills it. The consumers wait for a full one and free it.
// RING: xir.block_lanes = 384
// RING: "xir.init_signal"
// RING: "xir.set_registers"() {count = 40 : i64}
// RING: "xir.await_signal"
// RING: "xir.copy_tile"
// RING: "xir.set_registers"() {count = 232 : i64, grows}
// RING: "xir.await_signal"
// RING: "xir.group_mma"
// RING: "xir.arrive"

// PTX: mbarrier.init
// PTX: cp.async.bulk.tensor.2d
// PTX: wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16
// AMPERE: error: {{.*}}sm_90

// B is the same for both blocks of a pair, so each copies half of it for both.
// PAIR: xir.paired
// PAIR: "xir.pair_barrier"
// PAIR: "xir.copy_tile"{{.*}}to_pair

// UNALIGNED: "xir.fence"
// UNALIGNED: "xir.group_mma"

!a = memref<?x?xf16, strided<[?, 1]>>
!b = memref<?x128xf16, strided<[?, 1]>>
!c = memref<?x128xf32, strided<[?, 1]>>

module attributes {tile.target = {packet_width = 1}} {
  func.func @product(
      %a: !a {tile.alias_group = 0, tile.align = 16},
      %b: !b {tile.alias_group = 1, tile.align = 16},
      %c: !c {tile.alias_group = 2, tile.align = 16}) attributes {
      tile.plan = {local_lanes = 256, block_size = 256, cluster_size = 1, mma_atoms = true, pipeline_stages = 3, unroll = 8}} {
    %c0 = arith.constant 0 : i64
    %c1 = arith.constant 1 : i64
    %c64 = arith.constant 64 : i64
    %c128 = arith.constant 128 : i64
    %zero = arith.constant 0.0 : f32
    %fill = arith.constant 0.0 : f16
    %true = arith.constant true
    %m = "tile.dim"(%a) {axis = 0} : (!a) -> i64
    %k = "tile.dim"(%a) {axis = 1} : (!a) -> i64
    %programs = "tile.count"(%m, %c128) : (i64, i64) -> i64
    "tile.parallel"(%programs) ({
    ^bb0(%i: i64):
      %rows:2 = "tile.range"(%m, %c128, %i) : (i64, i64, i64) -> (i64, i64)
      %zeros = "tile.reindex"(%zero, %rows#1, %c128) {axes = array<i64>} : (f32, i64, i64) -> tensor<128x128xf32>
      %trips = "tile.count"(%k, %c64) : (i64, i64) -> i64
      %total = scf.for %j = %c0 to %trips step %c1 iter_args(%sum = %zeros) -> (tensor<128x128xf32>) : i64 {
        %terms:2 = "tile.range"(%k, %c64, %j) : (i64, i64, i64) -> (i64, i64)
        %left = "tile.load"(%a, %fill, %rows#0, %terms#0, %rows#1, %terms#1) {axes = array<i64: 0, 1>,
            operandSegmentSizes = array<i32: 1, 1, 2, 2, 0>} : (!a, f16, i64, i64, i64, i64) -> tensor<128x64xf16>
        %right = "tile.load"(%b, %fill, %terms#0, %c0, %terms#1, %c128) {axes = array<i64: 0, 1>,
            operandSegmentSizes = array<i32: 1, 1, 2, 2, 0>} : (!b, f16, i64, i64, i64, i64) -> tensor<64x128xf16>
        %next = "tile.mma"(%left, %right, %sum, %rows#1, %c128, %terms#1)
            : (tensor<128x64xf16>, tensor<64x128xf16>, tensor<128x128xf32>, i64, i64, i64) -> tensor<128x128xf32>
        scf.yield %next : tensor<128x128xf32>
      } {tile.pipeline}
      "tile.store"(%c, %total, %true, %rows#0, %c0, %rows#1, %c128) {axes = array<i64: 0, 1>,
          operandSegmentSizes = array<i32: 1, 1, 1, 2, 2, 0>} : (!c, tensor<128x128xf32>, i1, i64, i64, i64, i64) -> ()
      vector.yield
    }) : (i64) -> ()
    return
  }
}
