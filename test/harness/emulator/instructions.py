"""The PTX that the emulator knows.

To add an instruction, give it a row in `_OPCODES` and write `INSTRUCTION(name)` in C. The groups of the row's pattern
reach C as Q(0), Q(1)...: a number as itself, a word as its constant in qualifiers.h, an optional `(\\.word)` as 1, and
one that is absent as 0. If the compiler reaches it through an `llvm.nvvm` intrinsic, add that to `_INTRINSICS`.
"""

import functools
import re
from pathlib import Path

_ENUM = Path(__file__).with_name("qualifiers.h").read_text().partition("enum {")[2]
_QUALIFIERS = {name.lower(): number for number, name in enumerate(re.findall(r"\bQ_(\w+)", _ENUM))}

# What an access says of its order, scope and caching changes nothing here: every barrier releases and acquires.
_ACCESS = re.compile(r"(?:ld|st|atom|red|mbarrier|ldmatrix|stmatrix)\.|cp\.async\.")
_IGNORED = re.compile(
    r"::cta\b|\.(?:weak|volatile|relaxed|acquire|release|acq_rel|cta|cluster|gpu|sys"
    r"|nc|c[agsv]|lu|w[bt]|noftz|tile|L1::\w+|L2::(?:\d+B|evict_\w+))(?=\.|$)"
)

_SPACE = r"(global|shared|shared::cluster)"
_SHARED = r"(shared|shared::cluster)"
_INTEGER = r"([bsu](?:16|32|64))"
_NARROW = r"(f32|tf32|b?f16|e4m3|e5m2)"
_HINT = r"(?:\.L2::cache_hint)?"
_ACCESSED = rf"{_SPACE}{_HINT}(?:\.v([24]))?\.([bsu](?:8|16|32|64)|f32|f64)"
_UPDATED = (
    rf"{_SPACE}\.(add|min|max|and|or|xor|inc|dec|exch|cas){_HINT}(?:\.v([248]))?"
    r"\.([bsu](?:16|32|64)|(?:(?<=add\.)|(?<=\.v\d\.))(?:b?f16|f32|f64))(?:x(2))?"
)
_MATRICES = r"\.sync\.aligned\.m8n8\.x([124])(\.trans)?\.shared\.b16"
_COMPLETES = rf"\.mbarrier::complete_tx::bytes(\.multicast::cluster)?{_HINT}"
_MMA, _WGMMA = r"mma\.sync\.aligned\.m16n8k", r"wgmma\.mma_async\.sync\.aligned\.m64n"
_ANY_N = f"({'|'.join(map(str, range(8, 257, 8)))})"
_INTEGER_N = f"({'|'.join(map(str, (8, 24, *range(16, 257, 16))))})"

# From the pattern of an opcode to the name of its C function.
_OPCODES = {
    # arithmetic.c. assembly.py writes a mov of a vector as pack or unpack, and reads special registers with `%name`.
    r"mov\.(?:pred|[bsuf](?:16|32|64))": "move",
    r"pack\.b(16|32|64)": "pack",
    r"unpack\.b(16|32|64)": "unpack",
    r"%(n?tid|n?ctaid|n?clusterid)\.x": "special",
    r"%(laneid|cluster_n?ctarank)": "special",
    rf"(add|sub|mul(?=\.lo)|min|max|and|or|xor|shl|shr)(?:\.lo)?\.{_INTEGER}": "integer",
    r"(and|or|xor)\.(pred)": "integer",
    rf"setp\.(eq|ne|lt|le|gt|ge)\.{_INTEGER}": "integer",
    r"not\.(?:pred|b16|b32|b64)": "invert",
    r"selp\.[bsuf](?:16|32|64)": "select",
    r"cvt\.[su](?:16|32|64)\.([su](?:8|16|32|64))": "resize",
    r"prmt\.b32": "permute",
    r"lop3\.b32": "look_up",
    r"dp4a\.([su]32)\.([su]32)": "dot_bytes",
    r"(add|sub|mul|fma)(?:\.rn)?\.(b?f16|f32)(?:x(2))?": "float",
    r"div\.rn\.f32": "divide",
    rf"cvt(?:\.(rna?|rz))?(\.relu)?(\.satfinite)?(\.relu)?\.{_NARROW}(?:x(2))?\.{_NARROW}(?:x2)?": "convert",
    r"(ex2|lg2|rcp|rsqrt|sqrt|tanh)\.approx(\.ftz)?\.f32": "approximate",
    # Hints, and fences that no order between a block's lanes depends on.
    r"prefetch(?:\.\w+)?\.(?:L1|L2|tensormap)|cp\.async\.bulk\.prefetch\.\S+|createpolicy\.\S+": "nothing",
    r"griddepcontrol\.(?:wait|launch_dependents)|nanosleep\.u32|pmevent": "nothing",
    r"fence\.mbarrier_init\.release\.cluster|fence\.proxy\.async\.global": "nothing",
    r"fence(?:\.sc|\.acq_rel)?\.(?:cta|cluster|gpu|sys)|membar\.(?:cta|gl|sys)": "nothing",
    # accesses.c
    rf"ld\.{_ACCESSED}": "load",
    rf"st\.{_ACCESSED}": "store",
    rf"red\.{_UPDATED}": "reduce",
    rf"atom\.{_UPDATED}": "atomic",
    r"mapa\.shared::cluster\.u32": "map_address",
    r"cp\.async\.shared\.global": "copy",
    r"cp\.async\.commit_group": "commit_copies",
    r"cp\.async\.wait_group": "await_copies",
    r"cp\.async\.wait_all": "await_all_copies",
    rf"ldmatrix{_MATRICES}": "load_matrices",
    rf"stmatrix{_MATRICES}": "store_matrices",
    # warps.c
    r"shfl\.sync\.(up|down|bfly|idx)\.b32": "shuffle",
    r"vote\.sync\.(all|any|uni|ballot)\.(?:pred|b32)": "vote",
    r"redux\.sync\.(add|min|max|and|or|xor)\.([bsu]32)": "reduce_warp",
    r"match\.(any|all)\.sync\.(b32|b64)": "match",
    r"elect\.sync": "elect",
    # barriers.c and clocks.c
    r"bar\.warp\.sync": "warp_barrier",
    r"bar(?:\.cta)?\.(sync|arrive)": "aligned_barrier",
    r"barrier(?:\.cta)?\.(sync|arrive)\.aligned": "aligned_barrier",
    r"barrier(?:\.cta)?\.(sync|arrive)": "barrier",
    r"barrier\.cluster\.arrive(?:\.release|\.relaxed)?(?:\.aligned)?": "cluster_arrive",
    r"barrier\.cluster\.wait(?:\.acquire)?(?:\.aligned)?": "cluster_wait",
    r"mbarrier\.init\.shared\.b64": "mbarrier_init",
    r"mbarrier\.inval\.shared\.b64": "mbarrier_inval",
    rf"mbarrier\.expect_tx\.{_SHARED}\.b64": "mbarrier_expect",
    rf"mbarrier\.arrive(\.expect_tx)?\.{_SHARED}\.b64": "mbarrier_arrive",
    r"mbarrier\.(?:test|try)_wait(\.parity)?\.shared\.b64": "mbarrier_wait",
    r"cp\.async\.mbarrier\.arrive(\.noinc)?\.shared\.b64": "copies_arrive",
    r"setmaxnreg\.(inc|dec)\.sync\.aligned\.u32": "set_registers",
    r"fence\.proxy\.async(?:\.shared::cta|\.shared::cluster)?": "proxy_fence",
    # tma.c
    rf"cp\.async\.bulk\.{_SHARED}\.global{_COMPLETES}": "bulk_load",
    rf"cp\.async\.bulk\.global\.shared\.bulk_group{_HINT}": "bulk_store",
    rf"cp\.async\.bulk\.tensor\.([1-5])d\.{_SHARED}\.global{_COMPLETES}": "tensor_load",
    rf"cp\.async\.bulk\.tensor\.([1-5])d\.global\.shared\.bulk_group{_HINT}": "tensor_store",
    r"cp\.async\.bulk\.commit_group": "commit_stores",
    r"cp\.async\.bulk\.wait_group(\.read)?": "await_stores",
    # mma.c. An empty group keeps the places of the others.
    rf"{_MMA}(8|16)\.row\.col()\.f32\.(b?f16)\.(\3)\.f32": "mma",
    rf"{_MMA}(4|8)\.row\.col()\.f32\.(tf32)\.(tf32)\.f32": "mma",
    rf"{_MMA}(16|32)\.row\.col(\.satfinite)?\.s32\.([su]8)\.([su]8)\.s32": "mma",
    rf"{_WGMMA}{_ANY_N}k16()\.f32\.(b?f16)\.(\3)()": "wgmma",
    rf"{_WGMMA}{_ANY_N}k8()\.f32\.(tf32)\.(tf32)()": "wgmma",
    rf"{_WGMMA}{_ANY_N}k32()\.f32\.(e4m3|e5m2)\.(e4m3|e5m2)()": "wgmma",
    rf"{_WGMMA}{_INTEGER_N}k32(\.satfinite)?\.s32\.([su]8)\.([su]8)(\.satfinite)?": "wgmma",
    r"wgmma\.fence\.sync\.aligned": "wgmma_fence",
    r"wgmma\.commit_group\.sync\.aligned": "wgmma_commit",
    r"wgmma\.wait_group\.sync\.aligned": "wgmma_wait",
}

# The PTX that LLVM makes of each `llvm.nvvm` intrinsic. `$0`, `$1`... are the results and then the arguments.
_INTRINSICS = {
    r"read\.ptx\.sreg\.cluster\.(\w+)": r"mov.u32 $0, %cluster_\1",
    r"read\.ptx\.sreg\.([\w.]+)": r"mov.u32 $0, %\1",
    r"(\w+\.approx(?:\.ftz)?)\.f(?:32)?": r"\1.f32 $0, $1",
    r"prmt": "prmt.b32 $0, $1, $2, $3",
    r"idp4a\.([su])\.([su])": r"dp4a.\g<1>32.\g<2>32 $0, $1, $2, $3",
    r"ff\.to\.(e\dm\dx2)\.rn": r"cvt.rn.satfinite.\1.f32 $0, $1, $2",
    r"f16x2\.to\.(e\dm\dx2)\.rn": r"cvt.rn.satfinite.\1.f16x2 $0, $1",
    r"(e\dm\dx2)\.to\.f16x2\.rn": r"cvt.rn.f16x2.\1 $0, $1",
    r"f2tf32\.(rna?|rz)": r"cvt.\1.tf32.f32 $0, $1",
    r"griddepcontrol\.wait": "griddepcontrol.wait",
    r"griddepcontrol\.launch\.dependents": "griddepcontrol.launch_dependents",
    r"shfl\.sync\.(\w+)\.[if]32": r"shfl.sync.\1.b32 $0, $2, $3, $4, $1",
    r"vote\.(all|any|uni)\.sync": r"vote.sync.\1.pred $0, $2, $1",
    r"vote\.ballot\.sync": "vote.sync.ballot.b32 $0, $2, $1",
    r"redux\.sync\.(add|min|max)": r"redux.sync.\1.s32 $0, $1, $2",
    r"redux\.sync\.u(min|max)": r"redux.sync.\1.u32 $0, $1, $2",
    r"redux\.sync\.(and|or|xor)": r"redux.sync.\1.b32 $0, $1, $2",
    r"match\.any\.sync\.i(32|64)": r"match.any.sync.b\1 $0, $2, $1",
    r"elect\.sync": "elect.sync $0|$1, $2",
    r"bar\.warp\.sync": "bar.warp.sync $0",
    r"barrier\.cta\.sync\.aligned\.all": "bar.sync $0",
    r"barrier\.cta\.(sync|arrive)\.aligned\.count": r"bar.\1 $0, $1",
    r"barrier\.cluster\.[\w.]+|fence\.proxy\.async": r"\g<0>",
    r"fence\.proxy\.async\.shared_(\w+)": r"fence.proxy.async.shared::\1",
    r"(setmaxnreg\.\w+\.sync\.aligned\.u32|wgmma\.wait_group\.sync\.aligned)": r"\1 $0",
    r"wgmma\.(?:fence|commit_group)\.sync\.aligned": r"\g<0>",
    r"cp\.async\.(c[ag])\.shared\.global\.(\d+)": r"cp.async.\1.shared.global [$0], [$1], \2",
    r"cp\.async\.(c[ag])\.shared\.global\.(\d+)\.s": r"cp.async.\1.shared.global [$0], [$1], \2, $2",
    r"(cp\.async(?:\.bulk)?)\.commit\.group": r"\1.commit_group",
    r"(cp\.async(?:\.bulk)?)\.wait\.group(\.read|)": r"\1.wait_group\2 $0",
    r"cp\.async\.mbarrier\.arrive(?:\.noinc)?\.shared": r"\g<0>.b64 [$0]",
    r"(ldmatrix\S+x1(?:\.trans)?)\.b16\.p3": r"\1.shared.b16 {$0}, [$1]",
    r"(ldmatrix\S+x2(?:\.trans)?)\.b16\.p3": r"\1.shared.b16 {$0, $1}, [$2]",
    r"(ldmatrix\S+x4(?:\.trans)?)\.b16\.p3": r"\1.shared.b16 {$0, $1, $2, $3}, [$4]",
    r"(stmatrix\S+x1(?:\.trans)?)\.b16\.p3": r"\1.shared.b16 [$0], {$1}",
    r"(stmatrix\S+x2(?:\.trans)?)\.b16\.p3": r"\1.shared.b16 [$0], {$1, $2}",
    r"(stmatrix\S+x4(?:\.trans)?)\.b16\.p3": r"\1.shared.b16 [$0], {$1, $2, $3, $4}",
}


def _qualifier(group):
    if not group or group.isdigit():
        return int(group or 0)
    return 1 if group.startswith(".") else _QUALIFIERS[group.replace("::", "_")]


@functools.cache
def implementation(opcode):
    """The name of the C function, and its qualifiers."""
    plain = _IGNORED.sub("", opcode) if _ACCESS.match(opcode) else opcode
    for pattern, name in _OPCODES.items():
        if match := re.fullmatch(pattern, plain):
            return name, tuple(map(_qualifier, match.groups()))
    raise NotImplementedError(f"the emulator does not know the instruction {opcode}: see {__file__}")


@functools.cache
def intrinsic_text(name):
    for pattern, text in _INTRINSICS.items():
        if match := re.fullmatch(pattern, name):
            return match.expand(text)
    raise NotImplementedError(f"the emulator does not know the intrinsic llvm.nvvm.{name}: see {__file__}")
