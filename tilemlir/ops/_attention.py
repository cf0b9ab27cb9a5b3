"""Attention with an online softmax, so that memory grows linearly with length."""

import math
from typing import Any

import tilemlir as tm
from tilemlir.ops._calling import broadcast, flag, floats, number, op, produce
from tilemlir.ops._matmul import accumulator_of, multiply
from tilemlir.runtime.array import refusal

_FEW_QUERIES = 256


@tm.kernel
def _attention(
    q: Any, k: Any, v: Any, mask: Any, out: Any, causal: bool, scale: float, group: int, stacks: bool
) -> None:
    queries, keys, stacked = q.shape[-2], k.shape[-2], int(group) if stacks else 1
    dtype = accumulator_of(q.dtype, v.dtype)
    # With few queries, the heads that share keys are rows of one tile, and share each pass over the keys too.
    for *batch, first, rows in tm.parallel((*(k if stacks else q).shape[:-2], tm.tiles(queries * stacked))):
        position, shared = rows.index // stacked, first if stacks else first // group
        head, query = (first, rows) if stacked == 1 else (first * stacked + rows.index % stacked, position)
        asking = q[*batch, head, query, :]
        top, total = tm.full((rows,), -math.inf, dtype), tm.zeros((rows,), dtype)
        result = tm.zeros((rows, int(v.shape[-1])), dtype)
        seen = min(keys, (rows.start + rows.size - 1) // stacked + 1 + keys - queries) if causal else keys
        for n in tm.pipeline(tm.tiles(seen)):
            scores = multiply(asking, k[*batch, shared, n, :].T, tm.zeros((rows, n), dtype)) * scale
            values, kept = (
                v[*batch, shared, n, :],
                n.index <= (position + (keys - queries))[:, None] if causal else None,
            )
            if mask is not None:
                kept = mask[*batch, head, query, n] if kept is None else mask[*batch, head, query, n] & kept
                values = only_kept(values, kept)
            scores = scores if kept is None else tm.where(kept, scores, -math.inf)
            previous, top = top, tm.maximum(top, tm.max(scores, axis=1))
            base = tm.where(top == -math.inf, 0, top)
            weights, fading = tm.exp(scores - base[:, None]), tm.exp(previous - base)
            total = total * fading + tm.sum(weights, axis=1)
            result = multiply(weights.astype(q.dtype), values, result * fading[:, None])
        out[*batch, head, query, :] = result * tm.where(total == 0, 0, 1 / total)[:, None]


def only_kept(rows: Any, kept: Any) -> Any:
    """Zeros for the keys or values that no query keeps. A weight of 0 would not stop a NaN there."""
    return tm.where(tm.max(kept, axis=0)[:, None], rows, 0)


def default_scale(size: int) -> float:
    return float(max(1, size) ** -0.5)


@op
def attention(
    q: Any, k: Any, v: Any, causal: bool = False, scale: float | None = None, mask: Any = None, *, out: Any = None
) -> Any:
    """`softmax(q @ k.T * scale) @ v`, on arrays of shape [batch, heads, length, size].

    `k` and `v` may have fewer heads, which consecutive query heads share. `scale` defaults to `size ** -0.5`. `causal`
    keeps `key <= query + keys - queries`. `mask` broadcasts to [batch, heads, queries, keys] and is True where kept. A
    query that keeps no key gives zeros.
    """
    causal = flag(causal, "causal", ": a mask is passed as mask=")
    scale = None if scale is None else number(scale, "scale")
    (_, dtype, asking), (_, _, keys), (_, _, values) = floats(q, "q", 3), floats(k, "k", 3), floats(v, "v", 3)
    if keys[:-3] != asking[:-3] or len(keys) != len(asking) or keys[-1] != asking[-1]:
        raise refusal("k", f"has the shape {keys}, whose batch and size must be those of the shape {asking} of `q`")
    if values[:-1] != keys[:-1]:
        raise refusal("v", f"has the shape {values}, which must match the shape {keys} of `k` but for the last axis")
    group = max(1, asking[-3] // max(1, keys[-3]))
    if group * keys[-3] != asking[-3]:
        raise refusal("k", f"has {keys[-3]} heads, which must divide the {asking[-3]} heads of `q`")
    factor = default_scale(asking[-1]) if scale is None else scale
    mask = None if mask is None else broadcast(mask, "mask", (*asking[:-1], keys[-2]), tm.bool)

    def run(out: Any) -> None:
        _attention(q, k, v, mask, out, causal, factor, group, asking[-2] <= _FEW_QUERIES)

    return produce(run, out, (*asking[:-1], values[-1]), dtype, [q], [k, v, mask])
