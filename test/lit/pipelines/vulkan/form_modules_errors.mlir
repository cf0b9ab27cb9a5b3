// RUN: tile-opt %s --vulkan-xir-to-spirv --verify-diagnostics

// expected-error@+1 {{expected only functions and variables here}}
%outside = arith.constant 1 : i64
%sum = arith.addi %outside, %outside : i64
