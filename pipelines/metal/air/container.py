"""Packs the bitcode of kernels into a `.metallib`."""

import hashlib
import struct
from collections.abc import Mapping

from tilemlir.pipelines.metal.air.versions import Versions

# The magic, the format's version, the kind of file, the platform and its version, the file's size, and the offset and
# size of the function list, the public metadata, the private metadata and the modules.
_HEADER = struct.Struct("<4s3H2BH2x9Q")
_MACOS_MAJOR_1, _MINOR, _EXECUTABLE, _MACOS_64 = 0x8001, 2, 0, 0x81
_KERNEL = 2
_END = b"ENDT"
# LLVM's wrapper for Darwin: a magic, a version, the offset and size of the bitcode, and no CPU type.
_WRAPPER = struct.Struct("<5I")


def metallib(kernels: Mapping[str, bytes], versions: Versions) -> bytes:
    """Each kernel is a module of its own. Equal kernels give equal files."""
    functions, metadata, modules = b"", b"", b""
    for name, bitcode in kernels.items():
        module = _WRAPPER.pack(0x0B17C0DE, 0, _WRAPPER.size, len(bitcode), 0xFFFFFFFF) + bitcode
        module += bytes(-len(module) % 16)
        functions += _group(
            NAME=name.encode() + b"\0",
            TYPE=bytes([_KERNEL]),
            HASH=hashlib.sha256(module).digest(),
            OFFT=struct.pack("<3Q", len(metadata), len(metadata), len(modules)),
            VERS=struct.pack("<4H", *versions.air, *versions.language),
            MDSZ=struct.pack("<Q", len(module)),
        )
        metadata += _group()
        modules += module
    listed = struct.pack("<I", len(kernels)) + functions + _tags(UUID=hashlib.sha256(functions).digest()[:16])
    public = _HEADER.size + len(listed)
    private, code = public + len(metadata), public + 2 * len(metadata)
    sections = (_HEADER.size, len(functions), public, len(metadata), private, len(metadata), code, len(modules))
    facts = (_MACOS_MAJOR_1, _MINOR, versions.container, _EXECUTABLE, _MACOS_64, versions.macos, code + len(modules))
    return _HEADER.pack(b"MTLB", *facts, *sections) + listed + metadata + metadata + modules


def _tags(**payloads: bytes) -> bytes:
    return b"".join(tag.encode() + struct.pack("<H", len(each)) + each for tag, each in payloads.items()) + _END


def _group(**payloads: bytes) -> bytes:
    tags = _tags(**payloads)
    return struct.pack("<I", 4 + len(tags)) + tags
