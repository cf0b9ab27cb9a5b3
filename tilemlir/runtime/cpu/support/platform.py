"""What differs between processors and operating systems."""

from collections.abc import Iterator
from contextlib import contextmanager

from llvmlite import ir

from tilemlir.runtime.cpu.support.builder import INT, VOID, Code, Word

_DEFAULT_MXCSR = 0x1F80
_MXCSR_CONTROL_BITS = 0xFFC0
_MADV_HUGEPAGE = 14


def pause(c: Code) -> None:
    """Tells the core that this thread is spinning."""
    if c.library.is_x86:
        c.intrinsic("llvm.x86.sse2.pause")
    else:
        c.intrinsic("llvm.aarch64.isb", INT(15))  # Most Arm cores treat `yield` as no instruction at all.


def nanoseconds(c: Code) -> Word:
    time = c.stack(2)
    clock_monotonic = 1 if c.library.is_linux else 6
    c.call("clock_gettime", clock_monotonic, time, returns=INT)
    return time[0] * 1_000_000_000 + time[1]


def advise_huge_pages(c: Code, address: Word, size: Word) -> None:
    if c.library.is_linux:
        c.call("madvise", address, size, _MADV_HUGEPAGE, returns=INT)


@contextmanager
def default_floating_point(c: Code) -> Iterator[None]:
    """Rounds to nearest and keeps subnormals, whatever a library has set on this thread."""
    if c.library.is_x86:
        memory = c.stack(1)
        memory[0] = 0
        c.intrinsic("llvm.x86.sse.stmxcsr", memory.pointer(ir.IntType(8)))
        saved, default = memory[0], _DEFAULT_MXCSR
        is_changed = (saved & _MXCSR_CONTROL_BITS).differs(default)
    else:
        saved, default = c.call("llvm.aarch64.get.fpcr"), 0
        is_changed = saved.differs(default)
    with c.when(is_changed):
        c.call(_set_floating_point, default)
    yield
    with c.when(is_changed):
        c.call(_set_floating_point, saved)


def _set_floating_point(c: Code, control: Word) -> None:
    if c.library.is_x86:
        memory = c.stack(1)
        memory[0] = control
        c.intrinsic("llvm.x86.sse.ldmxcsr", memory.pointer(ir.IntType(8)))
    else:
        c.call("llvm.aarch64.set.fpcr", control, returns=VOID)
