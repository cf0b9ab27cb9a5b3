"""Takes the blocks of GGUF's types apart, into the fields of our formats."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tilemlir.quant import _formats
from tilemlir.quant._format import Format
from tilemlir.quant._host import Host, Place, on_host
from tilemlir.quant._weight import Weight, one_of, packed
from tilemlir.runtime.array import refusal

Parts = dict[str, Host]


def _unpacked(data: Host, bits: int, run: int) -> Host:
    """Each `run` bytes give their lowest `bits`, and then the next."""
    runs = data.reshape(len(data), data.shape[1] // run, 1, run)
    return (runs >> np.arange(0, 8, bits, dtype=np.uint8)[:, None]) & ((1 << bits) - 1)


def _of_32(parts: Parts) -> Parts:
    high = {"high": _unpacked(parts["high"], 1, 1)} if "high" in parts else {}
    return parts | {"codes": _unpacked(parts["codes"], 4, 16)} | high


def _of_256(parts: Parts) -> Parts:
    """Twelve bytes hold eight factors and eight depths, of six bits each."""
    factors, depths, both = np.split(parts.pop("sixes"), 3, axis=1)
    for name, own, low in (("factor", factors, both & 15), ("depth", depths, both >> 4)):
        parts[name] = np.concatenate((own & 63, low | (own >> 6 << 4)), axis=1)
    high = {"high": _unpacked(parts["high"], 1, 32)} if "high" in parts else {}
    return parts | {"codes": _unpacked(parts["codes"], 4, 32)} | high


def _of_q6_k(parts: Parts) -> Parts:
    return parts | {"codes": _unpacked(parts["codes"], 4, 64), "high": _unpacked(parts["high"], 2, 32)}


class _Type(NamedTuple):
    format: Format
    weights: int
    sizes: dict[str, int]
    """The bytes of each part of a block, in order."""
    fields: Callable[[Parts], Parts]


_K = {"scale": 2, "depth_scale": 2, "sixes": 12}
_TYPES = {
    "Q8_0": _Type(_formats.Q8_0, 32, {"scale": 2, "codes": 32}, dict),
    "Q4_0": _Type(_formats.Q4_0, 32, {"scale": 2, "codes": 16}, _of_32),
    "Q4_1": _Type(_formats.Q4_1, 32, {"scale": 2, "least": 2, "codes": 16}, _of_32),
    "Q5_0": _Type(_formats.Q5_0, 32, {"scale": 2, "high": 4, "codes": 16}, _of_32),
    "Q5_1": _Type(_formats.Q5_1, 32, {"scale": 2, "least": 2, "high": 4, "codes": 16}, _of_32),
    "Q4_K": _Type(_formats.Q4_K, 256, _K | {"codes": 128}, _of_256),
    "Q5_K": _Type(_formats.Q5_K, 256, _K | {"high": 32, "codes": 128}, _of_256),
    "Q6_K": _Type(_formats.Q6_K, 256, {"codes": 128, "high": 64, "factor": 16, "scale": 2}, _of_q6_k),
    "MXFP4": _Type(_formats.MXFP4, 32, {"exponent": 1, "codes": 16}, _of_32),
}


def from_gguf(data: Any, type: Any) -> Weight:
    """`data` is u8 `[outputs, bytes a row]` or a stack of those. `type` is a name, or the `gguf` package's enum."""
    name = one_of(getattr(type, "name", type), "type", list(_TYPES))
    (format, weights, sizes, fields_of), rows = _TYPES[name], on_host(data, "data", 2, 3)
    if rows.dtype != np.uint8:
        raise refusal("data", f"must have the dtype u8, not {rows.dtype}")
    count, rest = divmod(rows.shape[-1], size := sum(sizes.values()))
    if rest:
        raise refusal("data", f"has rows of {rows.shape[-1]} bytes, which are no whole {name} blocks of {size}")
    parts = np.split(rows.reshape(-1, size), np.cumsum(list(sizes.values()))[:-1], axis=1)
    found, fields = fields_of(dict(zip(sizes, parts, strict=True))), {}
    for key, field in format.fields:
        values = np.ascontiguousarray(found[key]).view(np.uint8 if isinstance(field.type, int) else field.type.numpy)
        fields[key] = values.reshape(*rows.shape[:-1], field.columns(count * weights))
    return packed(format, fields, Place.of(data, "data"))
