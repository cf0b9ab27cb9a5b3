"""Names of the attributes that Tile IR puts on upstream ops."""

# On the module: the version of the Tile IR format, an i64. A module without one has version 1.
VERSION = "tile.version"
CURRENT_VERSION = 1
# On the module: a dictionary of the target's properties, for the passes that follow the planner.
TARGET = "tile.target"

# On a kernel or an argument: the user's name for it, a string.
NAME = "tile.name"
# On a kernel, a unit: no implicit FMA and no reassociation.
PRECISE = "tile.precise"
# On a kernel, a unit: results may not depend on the target, the plan or the size hints.
REPRODUCIBLE = "tile.reproducible"
# On a kernel: a dictionary of the plan's choices.
PLAN = "tile.plan"

# On an array argument, an i64. Arrays of different groups do not overlap where either is written. The default is 0.
ALIAS_GROUP = "tile.alias_group"
# On an array argument, an i64: a power of two that divides its address, and in bytes each stride but a unit one.
ALIGN = "tile.align"
# On an array argument, a unit: it is scratch that the compiler has added, and nobody else sees what it holds.
INTERNAL = "tile.internal"
# On an argument, an i64 array: the rough extents of an array, or the rough value of an integer. It guides the
# planner, and never changes a result.
TYPICAL = "tile.typical"

# On an `scf.for`, a unit: its steps may overlap.
PIPELINE = "tile.pipeline"
# On an `scf.for`, a unit: its steps run different programs of a nest, whose accesses to arrays need no order.
PROGRAMS = "tile.programs"
# On an `scf.for`, an i64: the number of an `i1` carry. No trip starts while that carry is true.
UNTIL = "tile.until"
# On an op that makes a tile or stores one, a string. "inline": the tile is computed where it is read, and has no
# snapshot. "join": a tile is computed in the loop of its first reader, and a store in that of its block's next store.
FUSE = "tile.fuse"
# On a `tile.atomic` with no result, an i64: it may go to a worker's own copy of the array, of that many elements. All
# accesses of its root to that memory have the same mark and the same kind.
GATHER = "tile.gather"
# On a root nest, an i64: the lanes that share one program. The default is a whole packet.
LOCAL_LANES = "tile.local_lanes"
# On a `tile.mma`, an i64 array: the rows and columns of outputs that share one k loop.
OUTPUT_BLOCK = "tile.output_block"
# On a `tile.mma`, a unit: every term is written out, and k is no loop.
UNROLLED = "tile.unrolled"
