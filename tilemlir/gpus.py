"""What the compiler and the runtime know about an NVIDIA GPU: one that is present, or one that a target names."""

from dataclasses import dataclass

from tilemlir.errors import TargetError

_KIB = 1 << 10
_MIB = 1 << 20

LEAST_CAPABILITY = 80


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
