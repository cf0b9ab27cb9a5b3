"""Builds the emulator's C library and each translated kernel as shared objects, which are kept between runs."""

import ctypes
import functools
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from llvmlite import binding

from emulator.translate import for_host
from tilemlir.machine import find_cpu
from tilemlir.pipelines.llvm_code import find_target
from tilemlir.runtime.lock import COMPILER_LOCK

_HERE = Path(__file__).parent


def unavailable():
    """Why the emulator cannot run here, or None."""
    if sys.platform != "linux":
        return "the GPU emulator runs only on Linux"
    return None if shutil.which("cc") else "the GPU emulator needs a C compiler, and there is no cc"


@functools.cache
def build_folder():
    """One for each version of the emulator."""
    sources = b"".join(path.read_bytes() for path in sorted(_HERE.glob("*.*")))
    folder = Path(tempfile.gettempdir(), f"tilemlir-emulator-{os.getuid()}")
    folder.mkdir(0o700, exist_ok=True)
    assert folder.stat().st_uid == os.getuid(), f"{folder} belongs to another user"
    folder /= hashlib.sha256(sources).hexdigest()[:16]
    folder.mkdir(exist_ok=True)
    return folder


def link(target, *arguments):
    """Several processes may build the same file at once."""
    own = target.with_suffix(f".{os.getpid()}")
    result = subprocess.run(["cc", "-shared", "-o", own, *arguments, "-lm"], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    own.replace(target)


@functools.cache
def library():
    path = build_folder() / "emulator.so"
    if not path.exists():
        flags = ("-O2", "-fPIC", "-fno-strict-aliasing", "-ffp-contract=off", "-U_FORTIFY_SOURCE", "-Wl,-Bsymbolic")
        link(path, *flags, *_HERE.glob("*.c"))
    # It holds the GIL, which keeps threads out of each other's launches.
    loaded = ctypes.PyDLL(path)
    word, pointer = ctypes.c_uint64, ctypes.c_void_p
    loaded.emu_allocate.argtypes, loaded.emu_allocate.restype = [word], pointer
    loaded.emu_free.argtypes = [pointer]
    loaded.emu_launch.argtypes = [pointer, ctypes.c_char_p, word, ctypes.c_int, ctypes.c_uint32, word, pointer]
    loaded.emu_launch.restype = ctypes.c_char_p
    return loaded


def load(text):
    """The shared object for the LLVM IR of CUDA kernels, and a file that holds that IR."""
    library()
    source = build_folder() / f"{hashlib.sha256(text.encode()).hexdigest()[:24]}.ll"
    path = source.with_suffix(".so")
    if not path.exists():
        source.write_text(text)
        with tempfile.NamedTemporaryFile(suffix=".o") as file:
            Path(file.name).write_bytes(host_object(for_host(text)))
            link(path, file.name, build_folder() / "emulator.so")
    return ctypes.CDLL(path), source


def host_object(text):
    # Not the host's own model: AVX-512's conversion to bf16 flushes subnormals.
    model = "haswell" if find_cpu("haswell").runs_here() else ""
    target = find_target(binding.get_process_triple())
    with (
        COMPILER_LOCK,
        target.create_target_machine(model, opt=0, reloc="pic", codemodel="small") as machine,
        binding.create_context() as context,
        binding.parse_assembly(text, context) as code,
    ):
        code.triple, code.data_layout = machine.triple, str(machine.target_data)
        return machine.emit_object(code)
