"""The code of an artifact for Vulkan: one SPIR-V module for each device kernel, and how its parameters reach it.

A shader's push constants are 64-bit words. The first is the address of the queue's *page*, and the kernel's parameters
follow. Those that do not fit lie in the page, from `OVERFLOW` on.
"""

import struct
from collections.abc import Sequence
from typing import NamedTuple

from tilemlir.errors import CompileError

VERSION = 1
ENTRY = "main"
# Offsets in the page. It starts with zeros, which are what a load reads where its mask is false.
CUT_SHORT = 256
"""A 32-bit word, which a shader sets if the device has cut its loops short."""
OVERFLOW = 512
PAGE_BYTES = 64 << 10

_WORD = struct.Struct("<I")
_HEADER = struct.Struct("<2I")


class Shader(NamedTuple):
    spirv: bytes
    pushed: int
    """How many of its parameters are push constants."""


def pack(shaders: Sequence[Shader]) -> bytes:
    return _WORD.pack(VERSION) + b"".join(_HEADER.pack(each.pushed, len(each.spirv)) + each.spirv for each in shaders)


def unpack(code: bytes) -> list[Shader]:
    if (version := _WORD.unpack_from(code)[0]) != VERSION:
        raise CompileError(f"expected Vulkan code of version {VERSION}, found {version}")
    shaders, position = [], _WORD.size
    while position < len(code):
        pushed, size = _HEADER.unpack_from(code, position)
        position += _HEADER.size + size
        shaders.append(Shader(code[position - size : position], pushed))
    return shaders
