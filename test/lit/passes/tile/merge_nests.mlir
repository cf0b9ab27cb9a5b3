// RUN: tile-opt %s --tile-merge-nests 2>%t | FileCheck %s
// RUN: FileCheck %s --check-prefix=SAID < %t

!row = memref<?xi64, strided<[1]>>
!grid = memref<?x?xi64, strided<[?, 1]>>

module attributes {tile.target = {packet_width = 32, block_lanes = 256, threads = 4}} {

// CHECK-LABEL: @joined
// CHECK: "tile.parallel"(%c3_i64, %arg2)
// CHECK-NEXT: ^bb0(%[[I:.*]]: i64, %[[J:.*]]: i64):
// CHECK-NEXT: %[[V:.*]] = "tile.load"(%arg0, %c0_i64, %[[I]])
// CHECK-NEXT: "tile.store"(%arg1, %[[V]], %true, %[[I]], %[[J]])
func.func @joined(%x: !row {tile.alias_group = 0}, %out: !grid {tile.alias_group = 1}, %n: i64)
    attributes {tile.name = "joined"} {
  %true = arith.constant true
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %c3 = arith.constant 3 : i64
  "tile.parallel"(%c3) ({
  ^bb0(%i: i64):
    %v = "tile.load"(%x, %c0, %i) {axes = array<i64: -1>,
        operandSegmentSizes = array<i32: 1, 1, 1, 0, 0>} : (!row, i64, i64) -> i64
    "tile.parallel"(%n) ({
    ^bb0(%j: i64):
      "tile.store"(%out, %v, %true, %i, %j) {axes = array<i64: -1, -1>,
          operandSegmentSizes = array<i32: 1, 1, 1, 2, 0, 0>} : (!grid, i64, i1, i64, i64) -> ()
      vector.yield
    }) : (i64) -> ()
    vector.yield
  }) : (i64) -> ()
  return
}

// CHECK-LABEL: @ragged
// CHECK: "tile.parallel"(%c2047_i64)
// CHECK-NEXT: ^bb0(%[[WORKER:.*]]: i64):
// CHECK: scf.for %[[I:.*]] = %c0_i64 to %c3_i64 {{.*}} iter_args(%{{.*}} = %[[WORKER]])
// CHECK: "tile.load"(%arg0, %c0_i64, %[[I]])
// CHECK-NOT: tile.parallel
// CHECK: scf.for
// CHECK: "tile.store"
// CHECK-COUNT-2: } {tile.programs}
// SAID: 2047 workers share the programs
func.func @ragged(%x: !row {tile.alias_group = 0}, %out: !grid {tile.alias_group = 1}, %n: i64)
    attributes {tile.name = "ragged"} {
  %true = arith.constant true
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %c3 = arith.constant 3 : i64
  "tile.parallel"(%c3) ({
  ^bb0(%i: i64):
    %v = "tile.load"(%x, %c0, %i) {axes = array<i64: -1>,
        operandSegmentSizes = array<i32: 1, 1, 1, 0, 0>} : (!row, i64, i64) -> i64
    "tile.parallel"(%v) ({
    ^bb0(%j: i64):
      "tile.store"(%out, %v, %true, %i, %j) {axes = array<i64: -1, -1>,
          operandSegmentSizes = array<i32: 1, 1, 1, 2, 0, 0>} : (!grid, i64, i1, i64, i64) -> ()
      vector.yield
    }) : (i64) -> ()
    vector.yield
  }) : (i64) -> ()
  return
}

// CHECK-LABEL: @branch
// CHECK: %[[COUNT:.*]] = arith.select %{{.*}}, %c0_i64, %arg2
// CHECK: "tile.parallel"(%c3_i64, %[[COUNT]])
// CHECK-NOT: scf.if
func.func @branch(%x: !row {tile.alias_group = 0}, %out: !grid {tile.alias_group = 1}, %n: i64)
    attributes {tile.name = "branch"} {
  %true = arith.constant true
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %c3 = arith.constant 3 : i64
  %is_short = arith.cmpi slt, %n, %c3 : i64
  "tile.parallel"(%c3) ({
  ^bb0(%i: i64):
    scf.if %is_short {
    } else {
      "tile.parallel"(%n) ({
      ^bb0(%j: i64):
        "tile.store"(%out, %n, %true, %i, %j) {axes = array<i64: -1, -1>,
            operandSegmentSizes = array<i32: 1, 1, 1, 2, 0, 0>} : (!grid, i64, i1, i64, i64) -> ()
        vector.yield
      }) : (i64) -> ()
    }
    vector.yield
  }) : (i64) -> ()
  return
}

// CHECK-LABEL: @after_a_write
// CHECK: "tile.parallel"(%c3_i64)
// CHECK: "tile.store"(%arg1, %c1_i64,
// CHECK-NEXT: vector.yield
// CHECK: "tile.parallel"(%c3_i64, %arg2)
// CHECK-NEXT: ^bb0
// CHECK-NEXT: "tile.store"(%arg1, %c3_i64,
func.func @after_a_write(%x: !row {tile.alias_group = 0}, %out: !grid {tile.alias_group = 1}, %n: i64)
    attributes {tile.name = "after_a_write"} {
  %true = arith.constant true
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %c3 = arith.constant 3 : i64
  "tile.parallel"(%c3) ({
  ^bb0(%i: i64):
    "tile.store"(%out, %c1, %true, %i, %c0) {axes = array<i64: -1, -1>,
        operandSegmentSizes = array<i32: 1, 1, 1, 2, 0, 0>} : (!grid, i64, i1, i64, i64) -> ()
    "tile.parallel"(%n) ({
    ^bb0(%j: i64):
      "tile.store"(%out, %c3, %true, %i, %j) {axes = array<i64: -1, -1>,
          operandSegmentSizes = array<i32: 1, 1, 1, 2, 0, 0>} : (!grid, i64, i1, i64, i64) -> ()
      vector.yield
    }) : (i64) -> ()
    vector.yield
  }) : (i64) -> ()
  return
}

// CHECK-LABEL: @overwritten
// CHECK: "tile.parallel"(%c3_i64)
// CHECK: "tile.parallel"(%arg2)
// SAID: runs as a serial loop, since it may overwrite what the outer nest has loaded
func.func @overwritten(%x: !row {tile.alias_group = 0}, %out: !grid {tile.alias_group = 1}, %n: i64)
    attributes {tile.name = "overwritten"} {
  %true = arith.constant true
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %c3 = arith.constant 3 : i64
  "tile.parallel"(%c3) ({
  ^bb0(%i: i64):
    %v = "tile.load"(%out, %c0, %i, %c0) {axes = array<i64: -1, -1>,
        operandSegmentSizes = array<i32: 1, 1, 2, 0, 0>} : (!grid, i64, i64, i64) -> i64
    "tile.parallel"(%n) ({
    ^bb0(%j: i64):
      "tile.store"(%out, %v, %true, %i, %j) {axes = array<i64: -1, -1>,
          operandSegmentSizes = array<i32: 1, 1, 1, 2, 0, 0>} : (!grid, i64, i1, i64, i64) -> ()
      vector.yield
    }) : (i64) -> ()
    vector.yield
  }) : (i64) -> ()
  return
}

// CHECK-LABEL: @pinned
// CHECK: "tile.parallel"(%c3_i64)
// CHECK: "tile.parallel"(%arg2)
// SAID: since the plan orders the outer nest's axes
func.func @pinned(%x: !row {tile.alias_group = 0}, %out: !grid {tile.alias_group = 1}, %n: i64)
    attributes {tile.name = "pinned", tile.plan = {root_axis_order = array<i64: 0>}} {
  %true = arith.constant true
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %c3 = arith.constant 3 : i64
  "tile.parallel"(%c3) ({
  ^bb0(%i: i64):
    "tile.parallel"(%n) ({
    ^bb0(%j: i64):
      "tile.store"(%out, %n, %true, %i, %j) {axes = array<i64: -1, -1>,
          operandSegmentSizes = array<i32: 1, 1, 1, 2, 0, 0>} : (!grid, i64, i1, i64, i64) -> ()
      vector.yield
    }) : (i64) -> ()
    vector.yield
  }) : (i64) -> ()
  return
}

// CHECK-LABEL: @trips_apart
// CHECK: "tile.parallel"(%c3_i64, %arg2)
// CHECK-NOT: scf.for
func.func @trips_apart(%x: !row {tile.alias_group = 0}, %out: !grid {tile.alias_group = 1}, %n: i64)
    attributes {tile.name = "trips_apart"} {
  %true = arith.constant true
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %c3 = arith.constant 3 : i64
  "tile.parallel"(%c3) ({
  ^bb0(%i: i64):
    scf.for %j = %c0 to %n step %c1 : i64 {
      "tile.store"(%out, %n, %true, %i, %j) {axes = array<i64: -1, -1>,
          operandSegmentSizes = array<i32: 1, 1, 1, 2, 0, 0>} : (!grid, i64, i1, i64, i64) -> ()
    }
    vector.yield
  }) : (i64) -> ()
  return
}

// CHECK-LABEL: @trips_that_meet
// CHECK: "tile.parallel"(%c3_i64)
// CHECK: scf.for
func.func @trips_that_meet(%x: !row {tile.alias_group = 0}, %out: !grid {tile.alias_group = 1}, %n: i64)
    attributes {tile.name = "trips_that_meet"} {
  %true = arith.constant true
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %c3 = arith.constant 3 : i64
  "tile.parallel"(%c3) ({
  ^bb0(%i: i64):
    scf.for %j = %c0 to %n step %c1 : i64 {
      %before = arith.subi %j, %c1 : i64
      %v = "tile.load"(%out, %c0, %i, %before) {axes = array<i64: -1, -1>,
          operandSegmentSizes = array<i32: 1, 1, 2, 0, 0>} : (!grid, i64, i64, i64) -> i64
      "tile.store"(%out, %v, %true, %i, %j) {axes = array<i64: -1, -1>,
          operandSegmentSizes = array<i32: 1, 1, 1, 2, 0, 0>} : (!grid, i64, i1, i64, i64) -> ()
    }
    vector.yield
  }) : (i64) -> ()
  return
}

// CHECK-LABEL: @interchanged
// CHECK: "tile.parallel"(%arg2)
// CHECK-NEXT: ^bb0
// CHECK-NEXT: scf.for
func.func @interchanged(%x: !row {tile.alias_group = 0}, %out: !grid {tile.alias_group = 1}, %n: i64)
    attributes {tile.name = "interchanged"} {
  %true = arith.constant true
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %c3 = arith.constant 3 : i64
  scf.for %t = %c0 to %c3 step %c1 : i64 {
    "tile.parallel"(%n) ({
    ^bb0(%j: i64):
      "tile.store"(%out, %t, %true, %c0, %j) {axes = array<i64: -1, -1>,
          operandSegmentSizes = array<i32: 1, 1, 1, 2, 0, 0>} : (!grid, i64, i1, i64, i64) -> ()
      vector.yield
    }) : (i64) -> ()
  }
  return
}

// CHECK-LABEL: @programs_that_meet
// CHECK: scf.for
// CHECK-NEXT: "tile.parallel"(%arg2)
func.func @programs_that_meet(%x: !row {tile.alias_group = 0}, %out: !grid {tile.alias_group = 1}, %n: i64)
    attributes {tile.name = "programs_that_meet"} {
  %true = arith.constant true
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %c3 = arith.constant 3 : i64
  scf.for %t = %c0 to %c3 step %c1 : i64 {
    "tile.parallel"(%n) ({
    ^bb0(%j: i64):
      %moved = arith.addi %j, %t : i64
      "tile.store"(%out, %t, %true, %c0, %moved) {axes = array<i64: -1, -1>,
          operandSegmentSizes = array<i32: 1, 1, 1, 2, 0, 0>} : (!grid, i64, i1, i64, i64) -> ()
      vector.yield
    }) : (i64) -> ()
  }
  return
}

// CHECK-LABEL: @long_loop
// CHECK: "tile.parallel"(%c1000000_i64)
// CHECK-NOT: scf.for
func.func @long_loop(%x: !row {tile.alias_group = 0}, %out: !row {tile.alias_group = 1})
    attributes {tile.name = "long_loop"} {
  %true = arith.constant true
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %trips = arith.constant 1000000 : i64
  scf.for %t = %c0 to %trips step %c1 : i64 {
    "tile.store"(%out, %t, %true, %t) {axes = array<i64: -1>,
        operandSegmentSizes = array<i32: 1, 1, 1, 1, 0, 0>} : (!row, i64, i1, i64) -> ()
  }
  return
}

// CHECK-LABEL: @short_loop
// CHECK-NOT: tile.parallel
// CHECK: scf.for
func.func @short_loop(%x: !row {tile.alias_group = 0}, %out: !row {tile.alias_group = 1})
    attributes {tile.name = "short_loop"} {
  %true = arith.constant true
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %trips = arith.constant 10 : i64
  scf.for %t = %c0 to %trips step %c1 : i64 {
    "tile.store"(%out, %t, %true, %t) {axes = array<i64: -1>,
        operandSegmentSizes = array<i32: 1, 1, 1, 1, 0, 0>} : (!row, i64, i1, i64) -> ()
  }
  return
}

// CHECK-LABEL: @long_loop_whose_trips_meet
// CHECK-NOT: tile.parallel
// CHECK: scf.for
func.func @long_loop_whose_trips_meet(%x: !row {tile.alias_group = 0}, %out: !row {tile.alias_group = 1})
    attributes {tile.name = "long_loop_whose_trips_meet"} {
  %true = arith.constant true
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %trips = arith.constant 1000000 : i64
  scf.for %t = %c0 to %trips step %c1 : i64 {
    "tile.store"(%out, %t, %true, %c0) {axes = array<i64: -1>,
        operandSegmentSizes = array<i32: 1, 1, 1, 1, 0, 0>} : (!row, i64, i1, i64) -> ()
  }
  return
}

// CHECK-LABEL: @long_sum
// CHECK: "tile.parallel"(%c1_i64{{.*}})
// CHECK: scf.for
// CHECK: "tile.store"
// CHECK-NEXT: vector.yield
func.func @long_sum(%x: !row {tile.alias_group = 0}, %out: !row {tile.alias_group = 1})
    attributes {tile.name = "long_sum"} {
  %true = arith.constant true
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %trips = arith.constant 1000000 : i64
  %total = scf.for %t = %c0 to %trips step %c1 iter_args(%so_far = %c1) -> (i64) : i64 {
    %term = "tile.load"(%x, %c0, %t) {axes = array<i64: -1>,
        operandSegmentSizes = array<i32: 1, 1, 1, 0, 0>} : (!row, i64, i64) -> i64
    %next = arith.addi %so_far, %term : i64
    scf.yield %next : i64
  }
  "tile.store"(%out, %total, %true, %c0) {axes = array<i64: -1>,
      operandSegmentSizes = array<i32: 1, 1, 1, 1, 0, 0>} : (!row, i64, i1, i64) -> ()
  return
}

// CHECK-LABEL: @long_difference
// CHECK-NOT: tile.parallel
// CHECK: scf.for
func.func @long_difference(%x: !row {tile.alias_group = 0}, %out: !row {tile.alias_group = 1})
    attributes {tile.name = "long_difference"} {
  %true = arith.constant true
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %trips = arith.constant 1000000 : i64
  %total = scf.for %t = %c0 to %trips step %c1 iter_args(%so_far = %c1) -> (i64) : i64 {
    %term = "tile.load"(%x, %c0, %t) {axes = array<i64: -1>,
        operandSegmentSizes = array<i32: 1, 1, 1, 0, 0>} : (!row, i64, i64) -> i64
    %next = arith.subi %so_far, %term : i64
    scf.yield %next : i64
  }
  "tile.store"(%out, %total, %true, %c0) {axes = array<i64: -1>,
      operandSegmentSizes = array<i32: 1, 1, 1, 1, 0, 0>} : (!row, i64, i1, i64) -> ()
  return
}

}
