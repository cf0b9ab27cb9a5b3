"""Attention over a batch of sequences of one length."""

import math
from typing import Any

import tilemlir as tm
from tilemlir.ops._calling import broadcast, floats, op
from tilemlir.ops._matmul import accumulator_of, multiply
from tilemlir.ops._online_softmax import Queries, attend, in_splits, rows_of_a_program
from tilemlir.ops._scoring import FEW_QUERIES, checked_scoring, group_size, produce_attention, row_tile, stacked_heads
from tilemlir.runtime.array import refusal
from tilemlir.runtime.arrays import describe


@tm.kernel
def _attention(q: Any, k: Any, v: Any, mask: Any, out: Any, lse: Any, scoring: Any, group: int, form: Any) -> None:
    stacks, tile, splits = form
    queries, keys, stacked = q.shape[-2], k.shape[-2], int(group) if stacks else 1
    dtype, past = accumulator_of(q.dtype, v.dtype), keys - queries

    def work(batch: Any, first: Any, rows: Any) -> None:
        shared, (head, query) = first if stacks else first // group, stacked_heads(rows, first, stacked)
        asking = q[*batch, head, query, :]

        def read(n: Any) -> Any:
            return multiply(asking, k[*batch, shared, n, :].T, tm.zeros((rows, n), dtype)), v[*batch, shared, n, :]

        own = (
            rows.start // stacked + past,
            rows.index // stacked + past,
            (rows.start + rows.size - 1) // stacked + 1 + past,
        )
        allowed = None if mask is None else lambda n: mask[*batch, head, query, n]
        place = *batch, head, query

        def finish(result: Any, sums: Any) -> None:
            out[*place, :] = result
            if lse is not None:
                lse[*place] = sums

        asked = Queries(rows, head, place, own, read, allowed)
        attend(asked, keys, int(v.shape[-1]), (q.dtype, dtype), scoring, splits, finish)

    for *batch, first, rows in tm.parallel(
        (*(k if stacks else q).shape[:-2], tm.tiles(queries * stacked, rows_of_a_program(tile, splits)))
    ):
        work(batch, first, rows)


@op
def attention(
    q: Any,
    k: Any,
    v: Any,
    causal: bool = False,
    scale: float | None = None,
    mask: Any = None,
    *,
    window: int | None = None,
    softcap: float | None = None,
    sinks: Any = None,
    return_lse: bool = False,
    out: Any = None,
) -> Any:
    """`softmax(q @ k.T * scale) @ v`, on arrays of shape [batch, heads, length, size].

    `k` and `v` may have fewer heads, which consecutive query heads share. `scale` defaults to `size ** -0.5`. `causal`
    keeps `key <= query + keys - queries`, and `window` the last that many of those. `mask` broadcasts to [batch, heads,
    queries, keys], and is True where kept, or floats to add. `softcap` bounds the scores with a tanh. `sinks` has a
    logit for each head that joins the sum. `return_lse` also gives that sum's logarithm. A query that keeps no key
    gives zeros.
    """
    asking, keys, values = floats(q, "q", 3).shape, floats(k, "k", 3).shape, floats(v, "v", 3).shape
    scoring = checked_scoring(causal, scale, window, softcap, sinks, asking[-3], asking[-1])
    if keys[:-3] != asking[:-3] or len(keys) != len(asking) or keys[-1] != asking[-1]:
        raise refusal("k", f"has the shape {keys}, whose batch and size must be those of the shape {asking} of `q`")
    if values[:-1] != keys[:-1]:
        raise refusal("v", f"has the shape {values}, which must match the shape {keys} of `k` but for the last axis")
    group = group_size(asking[-3], keys[-3], "k")
    if mask is not None:
        if (kind := describe(mask, "mask").dtype).kind not in ("bool", "float"):
            raise refusal("mask", f"must have the dtype bool or hold floats, not {kind.name}")
        scoring = scoring._replace(is_scale_late=scoring.is_scale_late and kind.kind == "bool")
        mask = broadcast(mask, "mask", (*asking[:-1], keys[-2]))

    def run(out: Any, lse: Any) -> None:
        rows, dtype = asking[-2] * group, accumulator_of(describe(q, "q").dtype, describe(v, "v").dtype)

        def launch(splits: Any) -> None:
            _attention(q, k, v, mask, out, lse, scoring, group, (asking[-2] <= FEW_QUERIES, row_tile(rows), splits))

        in_splits(launch, out, math.prod(keys[:-2]) * tm.cdiv(rows, 128), keys[-2], scoring, dtype)

    return produce_attention(run, out, return_lse, (*asking[:-1], values[-1]), [q], [k, v, mask, sinks])
