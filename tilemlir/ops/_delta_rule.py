"""The gated delta rule: linear attention whose state decays, and is corrected towards each new value."""

import math
from typing import Any

import tilemlir as tm
from tilemlir.language.promotion import summing_dtype
from tilemlir.ops._calling import Result, activations, floats, number, op, produce_both, require_shape, runs_on_a_gpu
from tilemlir.ops._matmul import multiply
from tilemlir.ops._scoring import default_scale
from tilemlir.runtime import allocation, settings
from tilemlir.runtime.array import refusal

# A chunk costs arithmetic that grows with its square, which only matrix units have to spare.
_CHUNK, _CHUNK_ON_MATRIX_UNITS = 16, 64
_FEW_TOKENS = 16
# The decay of a lower `g` is 0 anyway.
_LEAST_G = -1000.0


@tm.kernel
def _by_token(inputs: Any, state: Any, chunked: Any, out: Any, last: Any, scale: float, group: int) -> None:
    """`chunked` is the last state that the chunks gave, if they have run. Where it is finite, their work stands.

    A chunk's products take a NaN or an infinity to its earlier tokens too, and one that is in a state never leaves it.
    """
    (q, k, v, g, beta), dtype, size = inputs, summing_dtype(inputs[0].dtype), int(last.shape[2])
    for b, h, n in tm.parallel(v.shape[0], v.shape[2], tm.tiles(v.shape[3])):
        memory = tm.zeros((size, n), dtype) if state is None else state[b, h, :, n].astype(dtype)
        length = v.shape[1]
        if chunked is not None:
            found = chunked[b, h, :, n]
            stands = tm.max(abs(found)) < math.inf
            memory, length = tm.where(stands, found, memory), tm.where(stands, 0, length)
        for t in tm.serial(length):
            query, key = (each[b, t, h // group, :].astype(dtype)[None] for each in (q, k))
            decay = tm.exp(g[b, t, h].astype(dtype))
            error = (v[b, t, h, n].astype(dtype) - tm.mma(key, memory) * decay) * beta[b, t, h].astype(dtype)
            memory = memory * decay + key.T * error
            out[b, t, h, n] = tm.mma(query, memory)[0] * scale
        last[b, h, :, n] = memory


@tm.function
def _inverse(lower: Any, precision: Any) -> Any:
    """Of the identity plus a strictly lower triangle, from the inverses of ever larger blocks on the diagonal.

    A series of the triangle's powers takes as many products, but its terms grow huge and cancel where keys are alike.
    """
    i = tm.arange(lower.shape[0], dtype=tm.i32)
    apart = i[:, None] ^ i
    inverse = tm.where(apart == 0, 1, tm.where(apart == 1, -lower, 0))
    for level in tm.serial(lower.shape[0].bit_length() - 2):
        corners = tm.where(apart >> (level + 1).astype(tm.i32) == 1, -lower, 0)
        inverse = tm.mma(tm.mma(inverse, corners, precision=precision), inverse, inverse, precision=precision)
    return inverse


@tm.kernel
def _within_chunks(q: Any, k: Any, g: Any, beta: Any, notes: Any, scale: float, group: int) -> None:
    """All that does not depend on the state: how a chunk's tokens correct and read each other, and their decays."""
    corrections, readings, decays = notes
    dtype, chunk = decays.dtype, int(decays.shape[4])
    for b, c, h in tm.parallel(g.shape[0], decays.shape[2], g.shape[2]):
        i = tm.arange(chunk)
        t, zeros = c * chunk + i, tm.zeros((chunk, chunk), dtype)
        keys, strength = k[b, t, h // group, :], beta[b, t, h].astype(dtype)
        # Sums of the coarse parts are exact, so a steep decay costs the later ones no digits.
        logs = tm.maximum(g[b, t, h].astype(dtype), _LEAST_G)
        coarse, fine = tm.cumsum(tm.round(logs)), tm.cumsum(logs - tm.round(logs))
        between = tm.exp(tm.where(i[:, None] >= i, (coarse[:, None] - coarse) + (fine[:, None] - fine), -math.inf))
        readings[b, h, c, :, :] = multiply(q[b, t, h // group, :], keys.T, zeros) * between * scale
        lower = tm.where(i[:, None] > i, multiply(keys, keys.T, zeros) * between * strength[:, None], 0)
        corrections[b, h, c, :, :] = _inverse(lower, "tf32" if q.dtype.itemsize == 2 else None) * strength
        decays[b, h, c, 0, :] = tm.exp(coarse + fine)
        decays[b, h, c, 1, :] = tm.exp((coarse[-1] - coarse) + (fine[-1] - fine))


@tm.kernel
def _across_chunks(qkv: Any, notes: Any, state: Any, out: Any, last: Any, scale: float, group: int) -> None:
    """The tiles are transposed, so that every product has what it has just computed as its first operand."""
    (q, k, v), (corrections, readings, decays) = qkv, notes
    dtype, narrow, chunk, size = decays.dtype, readings.dtype, int(decays.shape[4]), int(last.shape[2])
    for b, h, n in tm.parallel(v.shape[0], v.shape[2], tm.tiles(v.shape[3])):
        memory = tm.zeros((n, size), dtype) if state is None else state[b, h, :, n].astype(dtype).T
        for c in tm.pipeline(decays.shape[2]):
            t, zeros = c * chunk + tm.arange(chunk), tm.zeros((n, chunk), dtype)
            keys, so_far, to_come = k[b, t, h // group, :], decays[b, h, c, 0, :], decays[b, h, c, 1, :]
            known = memory.astype(narrow)
            errors = v[b, t, h, n].T.astype(dtype) - multiply(known, keys.T, zeros) * so_far
            updates = multiply(errors.astype(narrow), corrections[b, h, c, :, :].T, zeros)
            recalled = multiply(known, q[b, t, h // group, :].T, zeros) * (so_far * scale)
            out[b, t, h, n] = multiply(updates.astype(narrow), readings[b, h, c, :, :].T, recalled).T
            memory = multiply((updates * to_come).astype(narrow), keys, memory * so_far[-1])
        last[b, h, :, n] = memory.T


@op
def gated_delta_rule(
    q: Any, k: Any, v: Any, g: Any, beta: Any, state: Any = None, scale: float | None = None, *, out: Any = None
) -> tuple[Any, Any]:
    """For each token, `S *= exp(g)`, then `S += outer(k, beta * (v - k @ S))`, and the output is `scale * q @ S`.

    `q`, `k` and `v` are [batch, length, heads, size], and `g` and `beta` [batch, length, heads]. `v` may have more
    heads, and consecutive ones then share those of `q` and `k`. Gives the output and the last `S`, which is [batch,
    heads, key size, value size] as `state` is. `scale` defaults to `key size ** -0.5`.
    """
    (_, dtype, asking), values = activations(q, "q"), floats(v, "v").shape
    if len(asking) != 4:
        raise refusal("q", f"must have the shape (batch, length, heads, size), not {asking}")
    (batch, length, shared, size), wide = asking, summing_dtype(dtype)
    if (
        len(values) != 4
        or values[:2] != asking[:2]
        or (group := max(1, values[2] // max(1, shared))) * shared != values[2]
    ):
        raise refusal("v", f"must have the shape ({batch}, {length}, a multiple of {shared} heads, size), not {values}")
    heads, states = values[2], (batch, values[2], size, values[3])
    for name, array, shape in (
        ("k", k, asking),
        ("g", g, values[:3]),
        ("beta", beta, values[:3]),
        ("state", state, states),
    ):
        if array is not None or name != "state":
            floats(array, name)
            require_shape(array, name, shape)
    factor = default_scale(size) if scale is None else number(scale, "scale")

    def by_chunks(out: Any) -> Any:
        chunk = _CHUNK_ON_MATRIX_UNITS if dtype.itemsize == 2 and runs_on_a_gpu(q) else _CHUNK
        notes = tuple(
            allocation.allocate(q, (batch, heads, tm.cdiv(length, chunk), rows, chunk), kind)
            for rows, kind in ((chunk, dtype), (chunk, dtype), (2, wide))
        )
        _within_chunks(q, k, g, beta, notes, factor, group)
        _across_chunks((q, k, v), notes, state, out, last := allocation.allocate(q, states, wide), factor, group)
        return last

    def run(out: Any, last: Any) -> None:
        chunked = None if length <= _FEW_TOKENS or settings.CURRENT.get().reproducible else by_chunks(out)
        _by_token((q, k, v, g, beta), state, chunked, out, last, factor, group)

    results = Result("output", values, dtype), Result("last state", states, wide, () if state is None else [state])
    return produce_both(run, out, results, [q, k, v, g, beta, state])
