"""The backward kernels of attention.

They make each tile of scores again, so memory grows linearly with length. One has a program for each tile of queries
and the other for each tile of keys, so every gradient has one writer, and equal calls give equal bits.
"""

import math
from typing import Any

import tilemlir as tm
from tilemlir.ops._matmul import multiply
from tilemlir.ops._online_softmax import default_scale, only_kept
from tilemlir.torch._gradients import wide_empty
from tilemlir.torch._library import Arguments, refuse


@tm.kernel
def _for_queries(
    grad: Any, result: Any, qkv: Any, mask: Any, notes: Any, grad_q: Any, causal: bool, scale: float, group: int
) -> None:
    """Also notes each query's largest score, the reciprocal of its sum of weights, and its `grad . result`."""
    (q, k, v), dtype = qkv, notes.dtype
    queries, keys = q.shape[-2], k.shape[-2]
    for *batch, head, m in tm.parallel((*q.shape[:-2], tm.tiles(queries))):
        asking, incoming, shared = q[*batch, head, m, :], grad[*batch, head, m, :], head // group
        seen = min(keys, m.start + m.size + keys - queries) if causal else keys

        def scores_of(n: Any, batch: Any = batch, head: Any = head, m: Any = m, asking: Any = asking) -> Any:
            scores = multiply(asking, k[*batch, head // group, n, :].T, tm.zeros((m, n), dtype)) * scale
            if causal:
                scores = tm.where(n.index <= (m.index + (keys - queries))[:, None], scores, -math.inf)
            return scores if mask is None else tm.where(mask[*batch, head, m, n], scores, -math.inf)

        top, total = tm.full((m,), -math.inf, dtype), tm.zeros((m,), dtype)
        for n in tm.serial(tm.tiles(seen)):
            scores = scores_of(n)
            previous, top = top, tm.maximum(top, tm.max(scores, axis=1))
            base = tm.where(top == -math.inf, 0, top)
            total = total * tm.exp(previous - base) + tm.sum(tm.exp(scores - base[:, None]), axis=1)
        largest, share = tm.where(top == -math.inf, 0, top), tm.where(total == 0, 0, 1 / total)
        along = tm.sum(incoming.astype(dtype) * result[*batch, head, m, :], axis=1)
        for place, note in enumerate((largest, share, along)):
            notes[place, *batch, head, m] = note
        if grad_q is not None:
            found = tm.zeros((m, int(q.shape[-1])), dtype)
            for n in tm.serial(tm.tiles(seen)):
                scores, key, value = scores_of(n), k[*batch, shared, n, :], v[*batch, shared, n, :]
                if mask is not None:
                    key, value = only_kept(key, scores != -math.inf), only_kept(value, scores != -math.inf)
                weights = tm.exp(scores - largest[:, None]) * share[:, None]
                slopes = multiply(incoming, value.T, tm.zeros((m, n), dtype)) - along[:, None]
                found = multiply((weights * slopes).astype(q.dtype), key, found)
            grad_q[*batch, head, m, :] = found * scale


@tm.kernel
def _for_keys(
    grad: Any, qkv: Any, mask: Any, notes: Any, grad_k: Any, grad_v: Any, causal: bool, scale: float, group: int
) -> None:
    (q, k, v), dtype = qkv, notes.dtype
    queries, keys = q.shape[-2], k.shape[-2]
    for *batch, shared, n in tm.parallel((*k.shape[:-2], tm.tiles(keys))):
        key, value = k[*batch, shared, n, :], v[*batch, shared, n, :]
        for_key, for_value = tm.zeros((n, int(k.shape[-1])), dtype), tm.zeros((n, int(v.shape[-1])), dtype)
        first = max(0, n.start + queries - keys) if causal else 0
        for member, rest in tm.serial((group, tm.tiles(queries - first))):
            head, m = shared * group + member, rest + first
            asking, incoming = q[*batch, head, m, :], grad[*batch, head, m, :]
            largest, share, along = (notes[place, *batch, head, m] for place in range(3))
            scores = multiply(key, asking.T, tm.zeros((n, m), dtype)) * scale
            if causal:
                scores = tm.where(n.index[:, None] <= m.index + (keys - queries), scores, -math.inf)
            if mask is not None:
                scores = tm.where(mask[*batch, head, m, n].T, scores, -math.inf)
            weights = tm.exp(scores - largest) * share
            for_value = multiply(weights.astype(q.dtype), incoming, for_value)
            slopes = multiply(value, incoming.T, tm.zeros((n, m), dtype)) - along
            if mask is not None:
                slopes = tm.where(scores == -math.inf, 0, slopes)
            for_key = multiply((weights * slopes).astype(q.dtype), asking, for_key)
        if grad_k is not None:
            grad_k[*batch, shared, n, :] = for_key * scale
        if grad_v is not None:
            grad_v[*batch, shared, n, :] = for_value


def attention(
    wanted: Arguments, grad: Any, result: Any, q: Any, k: Any, v: Any, causal: bool, scale: float | None, mask: Any
) -> None:
    if mask is not None and mask.is_floating_point():
        refuse("argument 'mask' holds floats, and tilemlir::attention has a backward only for a mask of bools")
    options = causal, default_scale(q.shape[-1]) if scale is None else scale, q.shape[-3] // k.shape[-3]
    mask = None if mask is None else mask.expand(*q.shape[:-1], k.shape[-2])
    notes = wide_empty((3, *q.shape[:-1]), q, k, v)
    _for_queries(grad, result, (q, k, v), mask, notes, wanted.get("q"), *options)
    if "k" in wanted or "v" in wanted:
        _for_keys(grad, (q, k, v), mask, notes, wanted.get("k"), wanted.get("v"), *options)
