"""What the compiler and the runtime know about a CPU: the host's, or one that a target names."""

import ctypes
import functools
import os
import platform
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from tilemlir.errors import TargetError

KIB = 1 << 10
MIB = 1 << 20
_SYSFS = Path("/sys/devices/system/cpu")
_AT_HWCAP, _HWCAP_ASIMDDP = 16, 1 << 20


@dataclass(frozen=True)
class Cpu:
    triple: str
    name: str
    """LLVM's name for it. It tunes the code, and adds no feature."""
    features: str
    """In LLVM's form: "+avx2,+fma,-avx512f". It has every optional extension that generated code may use."""
    vector_bytes: int
    vector_registers: int
    has_masks: bool
    """Whether it has mask registers, so that a masked access of any element type costs about as much as a whole one."""
    l1_bytes: int
    """Of one core's data cache."""
    l2_bytes: int
    """Of one core's cache, or its share of a cluster's."""
    l3_bytes: int
    """Of the cache that the cores share; 0 where there is none, or its size is not known."""
    cores: int
    """Those that share a launch."""

    @property
    def architecture(self) -> str:
        """Either "x86_64" or "aarch64"."""
        return _architecture(self.triple)

    @property
    def platform(self) -> str:
        """Its architecture and operating system, such as "x86_64 linux". Triples also have vendors and versions."""
        system = "macos" if "-apple-" in self.triple else "linux" if "-linux" in self.triple else self.triple
        return f"{self.architecture} {system}"

    @property
    def extensions(self) -> frozenset[str]:
        """The features that are turned on, without their signs."""
        return _enabled(self.features)

    @property
    def integer_dots(self) -> dict[str, str]:
        """LLVM's intrinsic for each format of `xir.dot_integers` that it has on whole registers, the quickest first."""
        found: dict[str, str] = {}
        for needs, format, name in _INTEGER_DOTS.get((self.architecture, self.vector_bytes), ()):
            if needs in self.extensions:
                found.setdefault(format, name)
        return found

    def runs_here(self) -> bool:
        """Whether this process can load and run code that was compiled for this CPU."""
        try:
            host = host_cpu()
        except TargetError:
            return False
        return self.platform == host.platform and self.extensions <= host.extensions


def _architecture(triple: str) -> str:
    name = triple.partition("-")[0].lower()
    return {"arm64": "aarch64", "amd64": "x86_64"}.get(name, name)


def _enabled(features: str) -> frozenset[str]:
    return frozenset(feature[1:] for feature in features.split(",") if feature.startswith("+"))


def _describe(triple: str, name: str, features: str, l1: int, l2: int, l3: int, cores: int) -> Cpu:
    if _architecture(triple) == "aarch64":
        vectors = (16, 32, False)
    else:
        vectors = (64, 32, True) if _enabled(_AVX512) <= _enabled(features) else (32, 16, False)
    return Cpu(triple, name, features, *vectors, l1, l2, l3, cores)


_X86 = "x86_64-unknown-linux-gnu"
_ARM = "aarch64-unknown-linux-gnu"
_AVX2 = "+avx,+avx2,+bmi,+bmi2,+f16c,+fma,+lzcnt,+movbe,+popcnt"
_AVX512 = _AVX2 + ",+avx512f,+avx512bw,+avx512cd,+avx512dq,+avx512vl"
_ICELAKE = _AVX512 + ",+avx512bitalg,+avx512ifma,+avx512vbmi,+avx512vbmi2,+avx512vnni,+avx512vpopcntdq,+gfni"
_ZEN4 = _ICELAKE + ",+avx512bf16,+sse4a"
_NEON = "+fp-armv8,+neon"
_ARMV82 = _NEON + ",+lse,+dotprod"

# By architecture and bytes of a register: the extension, the format and the intrinsic.
_INTEGER_DOTS = {
    ("x86_64", 32): (
        ("avxvnni", "u8i8", "llvm.x86.avx512.vpdpbusd.256"),
        ("avxvnni", "i16", "llvm.x86.avx512.vpdpwssd.256"),
        ("avx2", "u8i8_halves", "llvm.x86.avx2.pmadd.ub.sw"),
        ("avx2", "i16", "llvm.x86.avx2.pmadd.wd"),
    ),
    ("x86_64", 64): (
        ("avx512vnni", "u8i8", "llvm.x86.avx512.vpdpbusd.512"),
        ("avx512vnni", "i16", "llvm.x86.avx512.vpdpwssd.512"),
        ("avx512bw", "u8i8_halves", "llvm.x86.avx512.pmaddubs.w.512"),
        ("avx512bw", "i16", "llvm.x86.avx512.pmaddw.d.512"),
    ),
    ("aarch64", 16): (("dotprod", "i8", "llvm.aarch64.neon.sdot"), ("dotprod", "u8", "llvm.aarch64.neon.udot")),
}

# The caches and cores are those of a typical part. They guide the planner, and never change a result.
_NAMED = (
    _describe(_X86, "haswell", _AVX2, 32 * KIB, 256 * KIB, 8 * MIB, 4),
    _describe(_X86, "skylake", _AVX2, 32 * KIB, 256 * KIB, 8 * MIB, 4),
    _describe(_X86, "alderlake", _AVX2 + ",+avxvnni", 48 * KIB, 1280 * KIB, 24 * MIB, 8),
    _describe(_X86, "skylake-avx512", _AVX512, 32 * KIB, MIB, 22 * MIB, 16),
    _describe(_X86, "icelake-server", _ICELAKE, 48 * KIB, 1280 * KIB, 48 * MIB, 32),
    _describe(_X86, "sapphirerapids", _ICELAKE + ",+avx512bf16,+avx512fp16,+avxvnni", 48 * KIB, 2 * MIB, 60 * MIB, 32),
    _describe(_X86, "znver3", _AVX2 + ",+sse4a", 32 * KIB, 512 * KIB, 32 * MIB, 8),
    _describe(_X86, "znver4", _ZEN4, 32 * KIB, MIB, 32 * MIB, 8),
    _describe(_X86, "znver5", _ZEN4 + ",+avxvnni", 48 * KIB, MIB, 32 * MIB, 8),
    _describe(_ARM, "cortex-a72", _NEON, 32 * KIB, 256 * KIB, 0, 4),
    _describe(_ARM, "neoverse-n1", _ARMV82, 64 * KIB, MIB, 32 * MIB, 64),
    _describe(_ARM, "neoverse-v2", _ARMV82 + ",+sve,+sve2", 64 * KIB, 2 * MIB, 36 * MIB, 64),
    _describe("arm64-apple-macosx11.0.0", "apple-m1", _ARMV82, 128 * KIB, 3 * MIB, 0, 4),
)
CPU_NAMES = tuple(cpu.name for cpu in _NAMED)


def find_cpu(name: str) -> Cpu:
    """The CPU of that name. Where it has the host's architecture, code for it has the host's object format."""
    cpu = next((cpu for cpu in _NAMED if cpu.name == name), None)
    if cpu is None:
        raise TargetError(f"there is no CPU named {name!r}; the known ones are {', '.join(CPU_NAMES)}")
    if cpu.architecture == _architecture(platform.machine()):
        return replace(cpu, triple=_llvm_host()[0])
    return cpu


@functools.cache
def host_cpu() -> Cpu:
    """The CPU that this process runs on."""
    triple, name, features = _llvm_host()
    if _architecture(triple) == "x86_64":
        if missing := {"avx2", "fma", "f16c"} - _enabled(features):
            lacks = ", ".join(sorted(missing)).upper()
            raise TargetError(f"tilemlir needs AVX2, FMA and F16C on x86-64, and this CPU ({name}) lacks {lacks}")
    elif _architecture(triple) == "aarch64":
        # LLVM lists no features on macOS, where every CPU has at least the M1's.
        features = features or (_ARMV82 if "apple" in triple else _NEON)
        if "dotprod" not in _enabled(features) and _has_dotprod():
            features += ",+dotprod"
    else:
        raise TargetError(f"tilemlir runs on x86-64 and AArch64 CPUs, and this one is {_architecture(triple)}")
    caches = {1: 32 * KIB, 2: 512 * KIB, 3: 0} | (_mac_caches() if sys.platform == "darwin" else _linux_caches())
    return _describe(triple, name, features, caches[1], caches[2], caches[3], usable_cores())


def usable_cores() -> int:
    """Those that this process may run on. A Mac's efficiency cores are left out, since the rest would wait for them."""
    if sys.platform == "darwin":
        levels = range(max(1, _sysctl_number("hw.nperflevels")))
        fast = [each for each in levels if not each or _sysctl(f"hw.perflevel{each}.name") == b"Performance\0"]
        return sum(_sysctl_number(f"hw.perflevel{each}.logicalcpu") for each in fast) or os.cpu_count() or 1
    return len(os.sched_getaffinity(0))


def _llvm_host() -> tuple[str, str, str]:
    """The triple, name and features that LLVM detects."""
    from llvmlite import binding  # It takes 60 ms, which `import tilemlir` should not pay.

    try:
        features = binding.get_host_cpu_features().flatten()
    except RuntimeError:
        features = ""
    return binding.get_process_triple(), binding.get_host_cpu_name(), features


def _has_dotprod() -> bool:
    """Of an AArch64 host. Not every LLVM looks for this extension."""
    if sys.platform == "darwin":
        return True
    return platform.machine() == "aarch64" and bool(ctypes.CDLL(None).getauxval(_AT_HWCAP) & _HWCAP_ASIMDDP)


def _linux_caches() -> dict[int, int]:
    """The bytes of each level of data cache, of the fastest core that this process may run on."""
    sizes, core = {}, max(sorted(os.sched_getaffinity(0)), key=_capacity)
    for folder in (_SYSFS / f"cpu{core}/cache").glob("index*"):
        try:
            kind, level, size = ((folder / name).read_text().strip() for name in ("type", "level", "size"))
            if kind != "Instruction" and (kibibytes := int(size.removesuffix("K"))):
                sizes[int(level)] = kibibytes * KIB
        except (OSError, ValueError):
            continue  # Virtual machines often leave these files out.
    return sizes


def _capacity(core: int) -> int:
    """Its speed relative to the others', which Linux reports where they may differ."""
    try:
        return int((_SYSFS / f"cpu{core}/cpu_capacity").read_text())
    except (OSError, ValueError):
        return 0


def _mac_caches() -> dict[int, int]:
    """Level 0 has the fastest cores. The names with no level, such as hw.l2cachesize, describe the slowest."""
    l1, l2, l3, sharers = (
        _sysctl_number(f"hw.perflevel0.{name}") for name in ("l1dcachesize", "l2cachesize", "l3cachesize", "cpusperl2")
    )
    return {level: size for level, size in enumerate((l1, l2 // max(1, sharers), l3), 1) if size}


def _sysctl_number(name: str) -> int:
    return int.from_bytes(_sysctl(name), sys.byteorder)


def _sysctl(name: str) -> bytes:
    """Empty for a name that this Mac lacks."""
    value, size = ctypes.create_string_buffer(64), ctypes.c_size_t(64)
    failed = ctypes.CDLL(None).sysctlbyname(name.encode(), value, ctypes.byref(size), None, ctypes.c_size_t(0))
    return b"" if failed else value.raw[: size.value]
