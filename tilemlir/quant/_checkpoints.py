"""Reads the tensors of GPTQ, AWQ and scaled fp8 or int8 checkpoints."""

from typing import Any

import numpy as np

import tilemlir as tm
from tilemlir.quant import _formats
from tilemlir.quant._blocks import USUAL_BLOCKS, block_shape, even_block
from tilemlir.quant._host import Host, Place, floats_on_host, on_host
from tilemlir.quant._weight import Weight, packed
from tilemlir.runtime import ndarrays
from tilemlir.runtime.array import refusal

# The nibble of an AWQ word that each of its eight columns is in.
_AWQ_NIBBLES = [0, 4, 1, 5, 2, 6, 3, 7]


def from_gptq(qweight: Any, qzeros: Any, scales: Any, g_idx: Any = None) -> Weight:
    """`qweight` is i32 `[inputs / 8, outputs]`, and `qzeros` holds each zero point less one, as in version 1."""
    codes = _nibbles(_words(qweight, "qweight").T)
    zeros, factors = _per_group(qzeros, scales, len(codes))
    fields = {"codes": codes, "scale": factors.T, "zero": ((zeros + 1) & 15).T}
    inputs, order = codes.shape[1], None
    if g_idx is None:
        group = even_block(inputs, len(factors), "scales", "inputs", "g_idx")
    else:
        group, order, owners = _by_groups(_groups(g_idx, inputs, len(factors)), len(factors))
        fields |= {name: fields[name][:, owners] for name in ("scale", "zero")}
        fields["codes"] = codes if order is None else codes[:, order]
    return packed(_formats.int4(_dtype(factors), group), fields, Place.of(qweight, "qweight"), order)


def from_awq(qweight: Any, qzeros: Any, scales: Any) -> Weight:
    """`qweight` is i32 `[inputs, outputs / 8]`, in the order of AutoAWQ's GEMM kernels."""
    words = _words(qweight, "qweight")
    inputs, outputs = len(words), 8 * words.shape[1]
    zeros, factors = _per_group(qzeros, scales, outputs)
    if inputs % len(factors):
        raise refusal("scales", f"has {len(factors)} groups, which do not divide the {inputs} inputs of `qweight`")
    columns = np.arange(outputs).reshape(-1, 8)[:, _AWQ_NIBBLES].ravel()
    fields = {"codes": _nibbles(words).T[columns], "scale": factors.T, "zero": zeros.T[columns]}
    format = _formats.int4(_dtype(factors), max(1, inputs // len(factors)))
    return packed(format, fields, Place.of(qweight, "qweight"))


def from_scaled(values: Any, scales: Any, block: Any = None) -> Weight:
    """The weights `values * scales`, with a scale for the tensor, each row, or each `block=(rows, columns)`."""
    codes = on_host(values, "values", 2, 3)
    if (dtype := _dtype(codes)) not in (tm.i8, tm.f8e4m3, tm.f8e5m2):
        raise refusal("values", f"must have the dtype i8, f8e4m3 or f8e5m2, not {dtype.name}")
    factors = given = _scales(scales)
    *leading, outputs, inputs = codes.shape
    if block is None and given.ndim < codes.ndim:
        factors = given.reshape(*given.shape, *[1] * (codes.ndim - given.ndim))
    if factors.ndim != codes.ndim or list(factors.shape[:-2]) not in (leading, [1]):
        raise refusal("scales", f"has the shape {given.shape}, which does not suit the shape {codes.shape} of `values`")
    if block is None:
        rows = even_block(outputs, factors.shape[-2], "scales", "rows", "block")
        columns = even_block(inputs, factors.shape[-1], "scales", "columns", "block")
    else:
        rows, columns = block_shape(block, "block")
        if factors.shape[-2:] != (shape := (-(-outputs // rows), -(-inputs // columns))):
            raise refusal("scales", f"must have the shape {(*leading, *shape)} for that block, not {given.shape}")
    factors = np.broadcast_to(
        factors[..., np.arange(outputs) // min(rows, outputs or 1), :], (*leading, outputs, factors.shape[-1])
    )
    format = _formats.scaled(dtype, None if factors.shape[-1] == 1 else columns)
    return packed(format, {"codes": codes, "scale": factors}, Place.of(values, "values"))


def _scales(scales: Any) -> Host:
    is_number = isinstance(scales, int | float | np.integer | np.floating) and not isinstance(scales, bool)
    values = np.asarray(scales, object) if is_number else floats_on_host(scales, "scales")
    if values.itemsize > 4 and np.any(abs(values) > float(np.finfo(np.float32).max)):
        raise refusal("scales", "has a value that is infinite in f32")
    return values.astype(np.float32)


def _dtype(values: Host) -> tm.DType:
    return ndarrays.dtype_of(values.dtype, "array")


def _words(array: Any, name: str) -> Host:
    words = on_host(array, name, 2)
    if _dtype(words) not in (tm.i32, tm.u32):
        raise refusal(name, f"must have the dtype i32, not {_dtype(words).name}")
    return words


def _nibbles(words: Host) -> Host:
    pairs = np.ascontiguousarray(words).view(np.uint8)
    return np.stack((pairs & 15, pairs >> 4), -1).reshape(len(words), 8 * words.shape[1])


def _per_group(qzeros: Any, scales: Any, outputs: int) -> tuple[Host, Host]:
    factors, words = floats_on_host(scales, "scales", 2), _words(qzeros, "qzeros")
    if factors.shape[1] != outputs or not len(factors):
        raise refusal("scales", f"must have the shape (groups, {outputs}) to suit `qweight`, not {factors.shape}")
    if words.shape != (shape := (len(factors), -(-outputs // 8))):
        raise refusal("qzeros", f"must have the shape {shape} to suit `scales`, not {words.shape}")
    return _nibbles(words)[:, :outputs], factors if factors.itemsize == 2 else factors.astype(np.float32)


def _groups(g_idx: Any, inputs: int, count: int) -> Host:
    groups = on_host(g_idx, "g_idx")
    if groups.shape != (inputs,):
        raise refusal("g_idx", f"must have the shape ({inputs},) to suit `qweight`, not {groups.shape}")
    if groups.dtype.kind not in "iu" or groups.min(initial=0) < 0 or groups.max(initial=0) >= count:
        raise refusal("g_idx", f"must hold integers from 0 to {count - 1}, which are rows of `scales`")
    return groups.astype(np.int64)


def _by_groups(groups: Host, count: int) -> tuple[int, Host | None, Host]:
    """Sorts the inputs into even groups. Gives their size, the input at each place, and the old number of each.

    Groups that are uneven are cut to one size, and filled up with -1.
    """
    sizes = np.bincount(groups, minlength=count)
    size = max(1, int(sizes[0]))
    if not np.array_equal(sizes[:-1], [size] * (count - 1)) or sizes[-1] > size:
        size = USUAL_BLOCKS[0]
    pieces = -(-sizes // size)
    owners = np.repeat(np.arange(count), pieces)
    sources = np.argsort(groups, kind="stable")
    gaps = np.cumsum(pieces * size - sizes) - (pieces * size - sizes)
    places = np.arange(len(groups)) + gaps[groups[sources]]
    if np.array_equal(places, sources):
        return size, None, owners
    order = np.full(places[-1] + 1, -1, np.int32)
    order[places] = sources
    return size, order, owners
