"""The metadata from which Apple's driver learns what a kernel is, and how to call it."""

from collections.abc import Sequence
from typing import NamedTuple

from tilemlir.pipelines.metal.air import model
from tilemlir.pipelines.metal.air.model import Constant, Function, Node, Type
from tilemlir.pipelines.metal.air.versions import Versions

LAYOUT = (
    "e-p:64:64:64-i1:8:8-i8:8:8-i16:16:16-i32:32:32-i64:64:64-f32:32:32-f64:64:64-v16:16:16-v24:32:32-v32:32:32"
    "-v48:64:64-v64:64:64-v96:128:128-v128:128:128-v192:256:256-v256:256:256-v512:512:512-v1024:1024:1024-n8:16:32"
)
_LIMITS = {"device_buffers": 31, "constant_buffers": 31, "threadgroup_buffers": 31, "textures": 128}
_LIMITS |= {"read_write_textures": 8, "samplers": 16}
_OPTIONS = ("denorms_disable", "fast_math_disable", "framebuffer_fetch_enable")
# What linking does when two modules disagree on a flag.
_ERROR, _WARNING, _MAXIMUM = 1, 2, 7
_TYPE_NAMES = {8: "uchar", 64: "long"}


class Argument(NamedTuple):
    type: Type
    role: str
    """For a buffer "read" or "read_write", and otherwise which index it is."""


def describe(kernel: Function, arguments: Sequence[Argument], lanes: int, versions: Versions) -> dict[str, list[Node]]:
    """The buffers come first among the arguments, and each has the slot of its position."""
    sdk = Constant(Type("array", 2, (model.I32,)), (versions.macos, 0))
    flags = [_node(_WARNING, "SDK Version", sdk), _node(_ERROR, "wchar_size", 4), _node(_MAXIMUM, "frame-pointer", 2)]
    flags += [_node(_MAXIMUM, f"air.max_{name}", most) for name, most in _LIMITS.items()]
    described = tuple(_argument(position, each) for position, each in enumerate(arguments))
    return {
        "llvm.module.flags": flags,
        "llvm.ident": [("tilemlir",)],
        "air.version": [_node(*versions.air, 0)],
        "air.language_version": [_node("Metal", *versions.language, 0)],
        "air.compile_options": [(f"air.compile.{each}",) for each in _OPTIONS],
        "air.kernel": [(kernel, (), described, _node("air.max_work_group_size", lanes))],
    }


def _argument(position: int, argument: Argument) -> Node:
    type, role = argument
    if type.kind != "pointer":
        name = f"uint{type.size}" if type.kind == "vector" else "uint"
        return _node(position, f"air.{role}", "air.arg_type_name", name, "air.arg_name", role)
    bits = type.parts[0].size
    return _node(
        *(position, "air.buffer", "air.location_index", position, 1, f"air.{role}", "air.address_space", type.size),
        *("air.arg_type_size", bits // 8, "air.arg_type_align_size", bits // 8),
        *("air.arg_type_name", _TYPE_NAMES[bits], "air.arg_name", f"buffer{position}"),
    )


def _node(*operands: int | str | Constant) -> Node:
    return tuple(Constant(model.I32, each) if isinstance(each, int) else each for each in operands)
