// RUN: tile-opt --help | FileCheck %s
// RUN: tile-opt --version | FileCheck %s --check-prefix=VERSION

// CHECK: --pass-pipeline
// CHECK: {{^}}passes:
// CHECK: --tile-verify
// CHECK-NEXT: Checks the rules of Tile and XIR
// CHECK: {{^}}named pipelines:

// VERSION: Tile IR version 1
