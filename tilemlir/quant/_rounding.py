"""Quantises by rounding to nearest. Each rounder takes f32 `[rows, groups, size]`, and gives its format's fields."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import tilemlir as tm
from tilemlir import dtypes
from tilemlir.quant import _formats
from tilemlir.quant._format import Format, group_of
from tilemlir.quant._host import Host, Place, floats_on_host, padded
from tilemlir.quant._weight import Weight, one_of, packed
from tilemlir.runtime.array import refusal

Rounder = Callable[[Host], dict[str, Host]]

_FIXED_GROUPS = {"mxfp4": 32, "nvfp4": 16, "Q8_0": 32, "Q4_0": 32}
_INT4_GROUP = 128
# Rows are rounded this many weights at a time, so that what is made on the way stays in a cache.
_AT_A_TIME = 1 << 17


def quantize(array: Any, format: str, group_size: int | None = None) -> Weight:
    """Rounds a float matrix `[outputs, inputs]`, or a stack of them. The result is where the array is."""
    name = one_of(format, "format", ("int8", "fp8", "int4", *_FIXED_GROUPS))
    values = floats_on_host(array, "array", 2, 3)
    *leading, inputs = values.shape
    group = _group(name, group_size, inputs)
    rows = values.reshape(int(np.prod(leading)), inputs)
    size, count = (min(group, inputs) or 1, -(-inputs // group)) if group else (inputs, 1)
    step = max(1, _AT_A_TIME // max(1, inputs))
    with np.errstate(all="ignore"):
        pieces = [rows[first : first + step] for first in range(0, len(rows) or 1, step)]
        greatest = np.max([np.abs(each.astype(np.float32)).max(initial=0) for each in pieces])
        if not np.isfinite(greatest):
            raise refusal("array", "has a value that is NaN, or infinite in f32, which no scale suits")
        found, rounder = _method(name, group, float(greatest))
        blocks = (padded(each.astype(np.float32), -1, size or 1).reshape(len(each), count, size) for each in pieces)
        parts = list(map(rounder, blocks))
    fields = {}
    for key, field in found.fields:
        whole = np.concatenate([each[key] for each in parts])
        whole = whole.reshape(*leading, whole.shape[1] * whole.shape[2])
        fields[key] = whole[..., : field.columns(inputs)]
    if name in ("Q8_0", "Q4_0") and not np.isfinite(fields["scale"]).all():
        raise refusal("array", f"has the magnitude {greatest:.3g}, which is too great for the f16 scales of {name}")
    return packed(found, fields, Place.of(array, "array"))


def _group(name: str, group_size: Any, inputs: int) -> int | None:
    size = group_of(group_size, "group_size")
    if name not in _FIXED_GROUPS:
        return size or (_INT4_GROUP if name == "int4" else None)
    if size not in (None, fixed := _FIXED_GROUPS[name]):
        raise refusal("group_size", f"is always {fixed} for {name}, not {size}")
    if inputs % fixed:
        raise refusal("array", f"has {inputs} inputs, which are no whole {name} blocks of {fixed}")
    return fixed


def _method(name: str, group: int | None, greatest: float) -> tuple[Format, Rounder]:
    if name in ("int8", "fp8"):
        dtype = tm.i8 if name == "int8" else tm.f8e4m3
        return _formats.scaled(dtype, group), functools.partial(_scaled, dtype)
    methods: dict[str, tuple[Format, Rounder]] = {
        "int4": (_formats.int4(tm.bf16, group or 1), _int4),
        "mxfp4": (_formats.MXFP4, _mxfp4),
        "nvfp4": (_formats.NVFP4, functools.partial(_nvfp4, np.float32(greatest / (6 * 448)))),
        "Q8_0": (_formats.Q8_0, _q8_0),
        "Q4_0": (_formats.Q4_0, _q4_0),
    }
    return methods[name]


def _greatest(blocks: Host) -> Host:
    found: Host = np.abs(blocks).max(-1, keepdims=True, initial=0)
    return found


def _over(values: Any, scale: Host) -> Host:
    """0 where the scale is 0, or too small to divide by."""
    quotient = values / scale
    return np.where(np.isfinite(quotient), quotient, np.float32(0))


def _scaled(dtype: tm.DType, blocks: Host) -> dict[str, Host]:
    most = dtypes.SATURATION.get(dtype, 127)
    scale = _greatest(blocks) / np.float32(most)
    codes = _over(blocks, scale).clip(-most, most)
    return {"codes": (np.rint(codes) if dtype is tm.i8 else codes).astype(dtype.numpy), "scale": scale}


def _int4(blocks: Host) -> dict[str, Host]:
    """The 16 levels span the group and 0. The scale is rounded up, so that they still do."""
    low, high = blocks.min(-1, keepdims=True, initial=0), blocks.max(-1, keepdims=True, initial=0)
    exact = ((high.astype(np.float64) - low) / 15).astype(np.float32)
    scale = ((exact.view(np.uint32) + 0xFFFF) & 0xFFFF0000).view(np.float32)
    zero = np.rint(_over(-low, scale)).clip(0, 15)
    codes = (np.rint(_over(blocks, scale)) + zero).clip(0, 15)
    return {"codes": codes.astype(np.uint8), "scale": scale.astype(tm.bf16.numpy), "zero": zero.astype(np.uint8)}


def _e2m1(values: Host) -> Host:
    return values.clip(-6, 6).astype(tm.f4e2m1.numpy).view(np.uint8)


def _mxfp4(blocks: Host) -> dict[str, Host]:
    """As the OCP's specification has it: a block's greatest magnitude is scaled to between 4 and 8."""
    exponent = ((_greatest(blocks).view(np.int32) >> 23) - 2).clip(0)
    return {"codes": _e2m1(np.ldexp(blocks, 127 - exponent)), "exponent": exponent.astype(np.uint8)}


def _nvfp4(scale: Any, blocks: Host) -> dict[str, Host]:
    factor = _over(_greatest(blocks) / 6, scale).clip(0, 448).astype(tm.f8e4m3.numpy)
    codes = _e2m1(_over(blocks, factor.astype(np.float32) * scale))
    return {"codes": codes, "factor": factor, "scale": np.full((len(blocks), 1, 1), scale)}


def _q8_0(blocks: Host) -> dict[str, Host]:
    """This and the next give llama.cpp's bits. Ties go away from zero."""
    scale = _greatest(blocks) / 127
    codes = blocks * _over(1, scale)
    codes = np.trunc(codes) + np.trunc(2 * (codes - np.trunc(codes)))
    return {"codes": codes.astype(np.int8), "scale": scale.astype(np.float16)}


def _q4_0(blocks: Host) -> dict[str, Host]:
    scale = np.take_along_axis(blocks, np.abs(blocks).argmax(-1, keepdims=True), -1) / -8
    codes = (blocks * _over(1, scale) + np.float32(8.5)).clip(0, 15)
    return {"codes": codes.astype(np.uint8), "scale": scale.astype(np.float16)}
