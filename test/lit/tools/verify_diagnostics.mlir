// RUN: tile-opt %s --split-input-file --verify-diagnostics

%0 = arith.addi %a, %a : i64  // expected-error {{undeclared SSA value}}

// -----

// expected-note@below {{previously defined here}}
// expected-error@+2 {{redefinition of SSA value '%0'}}
%0 = arith.constant 0 : i64
%0 = arith.constant 1 : i64

// -----

"no.such_op"() : () -> ()
// expected-error-re@above {{operation being {{[a-z]+}} with an unregistered dialect.}}

// -----

func.func @rule() {
  %0 = "tile.size"() {id = -1} : () -> i64
  // expected-error@-1 {{at least 0}}
  %1 = "tile.size"() {id = 0} : () -> i64
  return
}

// -----

func.func @no_location() {
  // expected-error@unknown {{at least 0}}
  %0 = "tile.size"() {id = -1} : () -> i64 loc(unknown)
  return
}
