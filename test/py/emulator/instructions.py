"""The PTX that the emulator knows. To add an instruction, give it a row here and a function in instructions.c."""

import re

SPACES = {"global": 1, "shared": 3}
_REDUCED = ("u32", "s32", "u64", "s64", "f16", "bf16", "f32", "f64")


def _access(name):
    return lambda space, count, bits: (name, SPACES[space], int(bits) // 8 + 16 * int(count or 1))


# From an opcode's pattern to a function of its groups, which gives the C function and its `x` and `y`.
_OPCODES = {
    r"mov\.b(?:16|32|64)": lambda: ("move", 0, 0),
    r"mov\.%(tid|ctaid|nctaid)\.x": lambda name: ("special", ("tid", "ctaid", "nctaid").index(name), 0),
    r"ld\.(global|shared)(?:\.nc)?(?:\.v([24]))?\.b(8|16|32|64)": _access("load"),
    r"st\.(global|shared)(?:\.cs)?(?:\.v([24]))?\.b(8|16|32|64)": _access("store"),
    r"prefetch\.global\.L[12]": lambda: ("nothing", 0, 0),
    r"red\.relaxed\.gpu\.(global|shared)\.(add|max|min)(?:\.noftz)?\.(\w+)": lambda space, operation, type: (
        "reduce",
        SPACES[space],
        _REDUCED.index(type) + 16 * ("add", "max", "min").index(operation),
    ),
    r"(ex2|lg2|rcp|rsqrt)\.approx(\.ftz)?\.f32": lambda name, flushes: (
        "approximate",
        ("ex2", "lg2", "rcp", "rsqrt").index(name),
        int(bool(flushes)),
    ),
    r"bar\.sync": lambda: ("block_barrier", 0, 0),
    r"bar\.warp\.sync": lambda: ("warp_barrier", 0, 0),
    r"shfl\.sync\.(up|down|bfly|idx)\.b32": lambda mode: ("shuffle", ("up", "down", "bfly", "idx").index(mode), 0),
    r"cp\.async\.c[ag]\.shared\.global": lambda: ("copy", 0, 0),
    r"cp\.async\.commit_group": lambda: ("commit_copies", 0, 0),
    r"cp\.async\.wait_group": lambda: ("await_copies", 0, 0),
    r"ldmatrix\.sync\.aligned\.m8n8\.x([124])(\.trans)?\.shared\.b16": lambda count, transposed: (
        "load_matrices",
        int(count),
        int(bool(transposed)),
    ),
    r"mma\.sync\.aligned\.m16n8k16\.row\.col\.f32\.(b?f16)\.\1\.f32": lambda type: ("mma", int(type == "bf16"), 0),
}

# The PTX that LLVM makes of each `llvm.nvvm` intrinsic. `$0`, `$1`... are the results and then the arguments.
_INTRINSICS = {
    r"read\.ptx\.sreg\.(\w+\.x)": r"mov.%\1 $0",
    r"(\w+\.approx(?:\.ftz)?)\.f(?:32)?": r"\1.f32 $0, $1",
    r"barrier\.cta\.sync\.aligned\.all": "bar.sync $0",
    r"bar\.warp\.sync": "bar.warp.sync $0",
    r"shfl\.sync\.(\w+)\.[if]32": r"shfl.sync.\1.b32 $0, $2, $3, $4, $1",
    r"cp\.async\.(c[ag])\.shared\.global\.(\d+)": r"cp.async.\1.shared.global [$0], [$1], \2, \2",
    r"cp\.async\.(c[ag])\.shared\.global\.(\d+)\.s": r"cp.async.\1.shared.global [$0], [$1], \2, $2",
    r"cp\.async\.commit\.group": "cp.async.commit_group",
    r"cp\.async\.wait\.group": "cp.async.wait_group $0",
    r"(ldmatrix\.sync\.aligned\.m8n8\.x4(?:\.trans)?)\.b16\.p3": r"\1.shared.b16 {$0, $1, $2, $3}, [$4]",
}


def implementation(opcode):
    for pattern, choose in _OPCODES.items():
        if match := re.fullmatch(pattern, opcode):
            return choose(*match.groups())
    raise NotImplementedError(f"the emulator does not know the instruction {opcode}")


def intrinsic_text(name):
    for pattern, text in _INTRINSICS.items():
        if match := re.fullmatch(pattern, name):
            return match.expand(text)
    raise NotImplementedError(f"the emulator does not know the intrinsic llvm.nvvm.{name}")
