// RUN: not tile-opt %s --split-input-file --verify-diagnostics 2>&1 >/dev/null | FileCheck %s

// CHECK: :[[@LINE+1]]:4: error: expected error "never" was not produced
// expected-error@+1 {{never}}
module {}

// -----

// CHECK: :[[@LINE+3]]:17: error: unexpected error: use of undeclared
// CHECK: :[[@LINE+1]]:4: error: expected error "undeclared" was not produced
// expected-error@+2 {{undeclared}}
%0 = arith.addi %on_another_line, %on_another_line : i64

// -----

// CHECK: :[[@LINE+2]]:17: error: unexpected error: use of undeclared
// CHECK: :[[@LINE+1]]:{{[0-9]+}}: error: expected warning "undeclared" was not produced
%0 = arith.addi %a, %a : i64  // expected-warning {{undeclared}}

// -----

// CHECK: :[[@LINE+2]]:17: error: unexpected error: use of undeclared
// CHECK: :[[@LINE+1]]:{{[0-9]+}}: error: expected error "other words" was not produced
%0 = arith.addi %a, %a : i64  // expected-error {{other words}}

// -----

// CHECK: :[[@LINE+1]]:1: error: expected a comment of the form
// expected-error with no braces
