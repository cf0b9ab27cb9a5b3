"""The formats that come with tilemlir. A user's are written in the same way."""

from typing import Any

import tilemlir as tm
from tilemlir.quant._format import Field, Format, Scaled


@tm.function
def _scaled(codes: Any, scale: Any) -> Scaled:
    return Scaled(codes, scale.astype(tm.f32))


@tm.function
def _with_zero(codes: Any, scale: Any, zero: Any) -> Scaled:
    """The mask tells the compiler how small a zero point is."""
    return Scaled(codes.astype(tm.i8), scale.astype(tm.f32), (zero & 15).astype(tm.f32))


@tm.function
def _q4_0(codes: Any, scale: Any) -> Scaled:
    return Scaled(codes.astype(tm.i8), scale.astype(tm.f32), 8)


@tm.function
def _q4_1(codes: Any, scale: Any, least: Any) -> Scaled:
    return Scaled(codes.astype(tm.i8), scale.astype(tm.f32), offset=least.astype(tm.f32))


@tm.function
def _q5_0(codes: Any, high: Any, scale: Any) -> Scaled:
    return Scaled((codes | high << 4).astype(tm.i8), scale.astype(tm.f32), 16)


@tm.function
def _q5_1(codes: Any, high: Any, scale: Any, least: Any) -> Any:
    return _q4_1(codes | high << 4, scale, least)


@tm.function
def _q4_k(codes: Any, factor: Any, depth: Any, scale: Any, depth_scale: Any) -> Any:
    return _q4_1(codes, scale * factor.astype(tm.f32), -(depth_scale * depth.astype(tm.f32)))


@tm.function
def _q5_k(codes: Any, high: Any, factor: Any, depth: Any, scale: Any, depth_scale: Any) -> Any:
    return _q4_k(codes | high << 4, factor, depth, scale, depth_scale)


@tm.function
def _q6_k(codes: Any, high: Any, factor: Any, scale: Any) -> Scaled:
    return Scaled((codes | high << 4).astype(tm.i8), scale * factor.astype(tm.f32), 32)


@tm.function
def _doubled_e2m1(codes: Any) -> Any:
    """Twice an E2M1 number is an integer. The constant is a table of the eight magnitudes."""
    magnitude = ((0xC8643210 - (1 << 32)) >> ((codes & 7) << 2)) & 15
    return tm.where(codes > 7, -magnitude, magnitude).astype(tm.i8)


@tm.function
def _mxfp4(codes: Any, exponent: Any) -> Scaled:
    biased = exponent.astype(tm.i32)
    half = tm.where(biased < 2, 0x200000 << biased, (biased - 1) << 23)
    return Scaled(_doubled_e2m1(codes), tm.bitcast(half, tm.f32))


@tm.function
def _nvfp4(codes: Any, factor: Any, scale: Any) -> Scaled:
    return Scaled(_doubled_e2m1(codes), factor.astype(tm.f32) * 0.5 * scale)


_HALF, _SUPER = Field(tm.f16, 32), Field(tm.f16, 256)
_K_SCALES = {"factor": Field(tm.u8, 32), "depth": Field(tm.u8, 32), "scale": _SUPER, "depth_scale": _SUPER}

Q8_0 = Format("Q8_0", _scaled, codes=Field(tm.i8), scale=_HALF)
Q4_0 = Format("Q4_0", _q4_0, codes=Field(4), scale=_HALF)
Q4_1 = Format("Q4_1", _q4_1, codes=Field(4), scale=_HALF, least=_HALF)
Q5_0 = Format("Q5_0", _q5_0, codes=Field(4), high=Field(1), scale=_HALF)
Q5_1 = Format("Q5_1", _q5_1, codes=Field(4), high=Field(1), scale=_HALF, least=_HALF)
Q4_K = Format("Q4_K", _q4_k, codes=Field(4), **_K_SCALES)
Q5_K = Format("Q5_K", _q5_k, codes=Field(4), high=Field(1), **_K_SCALES)
Q6_K = Format("Q6_K", _q6_k, codes=Field(4), high=Field(2), factor=Field(tm.i8, 16), scale=_SUPER)
MXFP4 = Format("mxfp4", _mxfp4, codes=Field(4), exponent=Field(tm.u8, 32))
NVFP4 = Format("nvfp4", _nvfp4, codes=Field(4), factor=Field(tm.f8e4m3, 16), scale=Field(tm.f32, None))


def scaled(dtype: tm.DType, group: int | None) -> Format:
    return Format("int8" if dtype is tm.i8 else "fp8", _scaled, codes=Field(dtype), scale=Field(tm.f32, group))


def int4(scale: tm.DType, group: int) -> Format:
    return Format("int4", _with_zero, codes=Field(4), scale=Field(scale, group), zero=Field(tm.u8, group))
