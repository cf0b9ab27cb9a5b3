"""The gradients of all forms of attention. `tm.vjp` makes their kernels.

The native launcher repeats these functions, as it does those of `_gradients`.
"""

import math
from typing import Any

import numpy as np
import torch

import tilemlir as tm
from tilemlir.ops import _attention, _ragged_attention
from tilemlir.ops._calling import runs_on_a_gpu
from tilemlir.ops._matmul import multiply
from tilemlir.ops._scoring import Scoring, checked_scoring, kept_keys, key_range, only_kept, scaled
from tilemlir.ops._segments import typical_length
from tilemlir.runtime import settings
from tilemlir.torch._autograd import Arguments
from tilemlir.torch._gradients import backwards, settled, stretched, wide_empty

# Programs that each have a whole head may leave this share of the threads' time idle.
_IDLE_SHARE = 0.2


@tm.kernel
def _weighted(qkv: Any, mask: Any, lse: Any, sums: Any, totals: Any, scoring: Any, group: int, form: Any) -> None:
    """Attention whose scores are measured from their known log-sum-exp, so that its gradient needs no maximum.

    It is never run, only differentiated. With `by_head`, a program owns a head's keys too, and that takes five products
    and not seven. With `normalises` the totals are not taken for 1, as a huge added mask would leave them.
    """
    (q, k, v), (is_stretched, by_head, normalises), group = qkv, form, int(group)
    queries, keys, dtype = q.shape[-2], k.shape[-2], lse.dtype

    def work(batch: Any, head: Any, shared: Any, m: Any) -> None:
        def allowed(n: Any) -> Any:
            places = zip((*batch, head, m, n), is_stretched, [0] * (q.ndim - 2) + [slice(1)] * 2, strict=True)
            return mask[tuple(fixed if is_fixed else own for own, is_fixed, fixed in places)]

        asking, past = q[*batch, head, m, :], keys - queries
        base = tm.maximum(lse[*batch, head, m], float(np.finfo(dtype.numpy).min))
        result, total = tm.zeros((m, int(v.shape[-1])), dtype), tm.zeros((m,), dtype)
        for n in tm.pipeline(key_range(m.start + past, m.start + m.size + past, keys, scoring)):
            kept, added = kept_keys(n, m.index + past, scoring, None if mask is None else allowed)
            key, value = k[*batch, shared, n, :], v[*batch, shared, n, :]
            if mask is not None:
                key, value = only_kept(key, kept), only_kept(value, kept)
            scores = scaled(multiply(asking, key.T, tm.zeros((m, n), dtype)), kept, added, scoring)
            weights = tm.exp(scores - base[:, None])
            result, total = multiply(weights.astype(q.dtype), value, result), total + tm.sum(weights, axis=1)
        if scoring.sinks is not None:
            total += tm.exp(scoring.sinks[head].astype(dtype) - base)
        sums[*batch, head, m, :] = result * tm.where(total == 0, 0, 1 / total)[:, None] if normalises else result
        totals[*batch, head, m] = tm.where(total == 0, 0, tm.log(total)) if normalises else total

    if by_head:
        for *batch, shared in tm.parallel(k.shape[:-2]):
            for member, m in tm.serial((group, tm.tiles(queries))):
                work(batch, shared * group + member, shared, m)
    else:
        for *batch, head, m in tm.parallel((*q.shape[:-2], tm.tiles(queries))):
            work(batch, head, head // group, m)


@tm.kernel
def _of_totals(grad: Any, result: Any, grad_lse: Any, out: Any) -> None:
    """The gradient of each query's total weight, where that is 1."""
    for *batch, m in tm.parallel((*out.shape[:-1], tm.tiles(out.shape[-1]))):
        along = tm.sum(grad[*batch, m, :].astype(out.dtype) * result[*batch, m, :], axis=1)
        out[*batch, m] = -along if grad_lse is None else grad_lse[*batch, m] - along


def _has_heads_enough(k: Any) -> bool:
    heads, threads = math.prod(k.shape[:-2]), tm.get_num_threads()
    is_even = heads >= (1 - _IDLE_SHARE) * tm.cdiv(heads, threads) * threads
    return is_even and not runs_on_a_gpu(k) and not settings.CURRENT.get().reproducible


def _scoring(given: Arguments, heads: int, size: int) -> Scoring:
    scale, window, softcap, sinks = map(given.get, ("scale", "window", "softcap", "sinks"))
    return checked_scoring(given.get("causal", True), scale, window, softcap, sinks, heads, size)._replace(
        is_native=False
    )


def _of_scoring(wanted: Arguments) -> Scoring:
    return Scoring(*(wanted.get(field) if field == "sinks" else None for field in Scoring._fields))  # type: ignore[arg-type]


def attention(wanted: Arguments, grad: Any, q: Any, k: Any, v: Any, causal: bool, scale: Any, mask: Any) -> None:
    """For a graph that was traced with no gradient in sight, and so did not keep the log-sum-exps."""
    result = _attention.attention(q, k, v, causal, scale, mask, return_lse=True)
    attention_with_lse(wanted, (grad, None), result, q, k, v, mask, causal=causal, scale=scale)


def attention_with_lse(
    wanted: Arguments, grad: Any, result: Any, q: Any, k: Any, v: Any, mask: Any, **options: Any
) -> None:
    scoring = _scoring(options, q.shape[-3], q.shape[-1])
    (of_sums, of_totals), (sums, lse) = grad, result
    lse = lse.double() if torch.float64 in (k.dtype, v.dtype) else lse
    normalises, grad_mask, is_stretched = mask is not None and mask.is_floating_point(), wanted.get("mask"), None
    if mask is not None:
        mask, grad_mask = (None if each is None else each[(None,) * (q.ndim - each.ndim)] for each in (mask, grad_mask))
        is_stretched = tuple(extent == 1 for extent in mask.shape)
    totals = wide_empty(lse.shape, lse)
    if not normalises:
        _of_totals(of_sums, sums, of_totals, of_totals := totals)
    form = is_stretched, _has_heads_enough(k), normalises
    backwards(
        _weighted,
        ((q, k, v), mask, lse, sums, totals, scoring, q.shape[-3] // k.shape[-3], form),
        sums=of_sums,
        totals=of_totals,
        qkv=tuple(map(wanted.get, "qkv")),
        mask=grad_mask,
        scoring=_of_scoring(wanted),
    )


def _sequences(offsets: Any, q: Any) -> tuple[Any, int, bool, None]:
    """Heads are not stacked, so that a tile of queries is a range."""
    return settled(offsets, q), typical_length(len(q), len(offsets) - 1), False, None


def varlen_attention(
    wanted: Arguments, grad: Any, result: Any, q: Any, k: Any, v: Any, q_offsets: Any, k_offsets: Any, **options: Any
) -> None:
    scoring = _scoring(options, *q.shape[1:])
    typical_keys = typical_length(len(k), len(k_offsets) - 1)
    backwards(
        _ragged_attention._varlen,
        (q, k, v, _sequences(q_offsets, q), k_offsets, typical_keys, result, scoring, q.shape[1] // k.shape[1]),
        outputs=grad,
        scoring=_of_scoring(wanted),
        **{name: wanted.get(name) for name in "qkv"},
    )


def paged_attention(wanted: Arguments, grad: Any, result: Any, q: Any, q_offsets: Any, **given: Any) -> None:
    scoring = _scoring(given, *q.shape[1:])
    k, v, heads = given["k_cache"], given["v_cache"], given["k_cache"].shape[2:3]
    scales = (None if given[name] is None else given[name].expand(heads) for name in ("k_scale", "v_scale"))
    caches, sequences = (k, v, *scales, False), None if q_offsets is None else _sequences(q_offsets, q)
    with stretched(wanted.get("k_scale"), heads, q) as of_k, stretched(wanted.get("v_scale"), heads, q) as of_v:
        backwards(
            _ragged_attention._paged,
            (q, caches, given["table"], given["lengths"], sequences, result, scoring, q.shape[1] // heads[0]),
            outputs=grad,
            q=wanted.get("q"),
            caches=(wanted.get("k_cache"), wanted.get("v_cache"), of_k, of_v, None),
            scoring=_of_scoring(wanted),
        )
