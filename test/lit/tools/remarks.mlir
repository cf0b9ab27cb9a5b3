// Remarks and warnings do not fail a run.
// RUN: tile-opt %s --transform-interpreter --verify-diagnostics
// RUN: tile-opt %s --transform-interpreter 2>&1 | FileCheck %s

module attributes {transform.with_named_sequence} {
  // CHECK: remarks.mlir:[[@LINE+2]]:3: remark: found
  // expected-remark@below {{found}}
  func.func private @target()

  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    %0 = transform.structured.match ops{["func.func"]} in %root : (!transform.any_op) -> !transform.any_op
    transform.debug.emit_remark_at %0, "found" : !transform.any_op
    transform.yield
  }
}
