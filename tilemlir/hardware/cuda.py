"""What the compiler and the runtime know about an NVIDIA GPU: one that is present, or one that a target names."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from tilemlir.errors import TargetError
from tilemlir.hardware.atoms import BITS, FP8, Atom

_KIB = 1 << 10
_MIB = 1 << 20

LEAST_CAPABILITY = 80
# The lanes and the blocks that one multiprocessor holds at once, by capability.
_RESIDENT = {
    **dict.fromkeys((80, 90, 100, 103), (2048, 32)),
    **dict.fromkeys((89, 110, 120, 121), (1536, 24)),
}
# Those of sm_86, sm_87 and sm_88, which also stand in for an architecture that is not known yet.
_LEAST_RESIDENT = (1536, 16)


@dataclass(frozen=True)
class Gpu:
    name: str
    """Its architecture: "sm_90"."""
    capability: int
    """The same as a number: 90."""
    multiprocessors: int
    shared_bytes: int
    """The most shared memory that one block can ask for."""
    l2_bytes: int

    @property
    def resident_lanes(self) -> int:
        return _RESIDENT.get(self.capability, _LEAST_RESIDENT)[0]

    @property
    def resident_blocks(self) -> int:
        return _RESIDENT.get(self.capability, _LEAST_RESIDENT)[1]


# Multiprocessors and caches are those of a typical part. They guide the planner, and never change a result.
_NAMED = (
    Gpu("sm_80", 80, 108, 163 * _KIB, 40 * _MIB),
    Gpu("sm_86", 86, 84, 99 * _KIB, 6 * _MIB),
    Gpu("sm_87", 87, 16, 163 * _KIB, 4 * _MIB),
    Gpu("sm_89", 89, 128, 99 * _KIB, 72 * _MIB),
    Gpu("sm_90", 90, 132, 227 * _KIB, 50 * _MIB),
    Gpu("sm_100", 100, 148, 227 * _KIB, 126 * _MIB),
    Gpu("sm_120", 120, 170, 99 * _KIB, 96 * _MIB),
)
GPU_NAMES = tuple(gpu.name for gpu in _NAMED)


def find_gpu(name: str) -> Gpu:
    """A typical GPU of that architecture. It needs no device."""
    for gpu in _NAMED:
        if gpu.name == name:
            return gpu
    raise TargetError(f"there is no GPU named {name!r}; the known ones are {', '.join(GPU_NAMES)}")


def find_target(name: str) -> Gpu:
    """What "cuda:<name>" compiles for. Code for sm_80 runs on every GPU, so it gets the shared memory that all have."""
    gpu = find_gpu(name)
    if gpu.capability == LEAST_CAPABILITY:
        return replace(gpu, shared_bytes=min(each.shared_bytes for each in _NAMED))
    return gpu


def _row(name: str, op: str, rows: int, columns: int, operand: str, rate: int) -> Atom:
    """`rate` is that of 16-bit operands."""
    terms, accumulator = 256 // BITS[operand], "f32" if "f" in operand else "i32"
    shape, rate = (rows, columns, terms), rate * terms // 16
    return Atom(name=name, op=op, operand=operand, accumulator=accumulator, shape=shape, rate=rate)


_OPERANDS = ("f16", "bf16", "tf32", "i8", "u8", *FP8)
# On fp8, mma.sync is two of f16: where a GPU has an instruction of its own, that sums with fewer bits than f32.
MMA_SYNC = tuple(_row("mma.sync", "xir.mma", 16, 8, each, 512 if each in FP8 else 1024) for each in _OPERANDS)
WGMMA = tuple(_row("wgmma", "xir.group_mma", 64, 256, each, 4096) for each in _OPERANDS)


class Sums(NamedTuple):
    """How tensor cores add products to an f32, as MMA-Sim (arXiv 2511.10909) found. See docs/numerics.md."""

    terms: int
    """Of one step."""
    kept_bits: int
    """Those that each term keeps below the step's largest exponent."""
    result_bits: int
    """Those of the sum's fraction."""
    run: int | None = None
    """The terms that we have it sum from zero, before an addition in f32."""


HOPPER_SUMS = {2: Sums(16, 25, 23), 1: Sums(32, 13, 13, WGMMA[-1].longest_run)}
"""By the bytes of a factor."""
ZERO_EXPONENT = -133
"""What a term that is zero counts as."""
