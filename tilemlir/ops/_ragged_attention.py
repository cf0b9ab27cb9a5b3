"""Attention over sequences of different lengths, whose keys lie end to end or in pages."""

import math
from functools import partial
from typing import Any

import tilemlir as tm
from tilemlir.ops._calling import (
    Setting,
    Shape,
    broadcast,
    floats,
    integers,
    is_number,
    number,
    op,
    require_shape,
    runs_on_a_gpu,
)
from tilemlir.ops._matmul import accumulator_of, multiply
from tilemlir.ops._online_softmax import Queries, attend, in_splits, rows_of_a_program
from tilemlir.ops._scoring import FEW_QUERIES, checked_scoring, group_size, produce_attention, row_tile, stacked_heads
from tilemlir.ops._segments import clipped, count_segments, settled_offsets, typical_length
from tilemlir.runtime import arrays
from tilemlir.runtime.array import refusal

# With no more tokens in all, a GPU has rows enough to give each sequence as many. The count of programs is then known
# at the launch, so where they are few they can share a long sequence's keys.
_FEW_TOKENS = 32


def _sequences(q_offsets: Any, tokens: int, count: int, group: int, out: Any, lse: Any) -> tuple[Any, ...]:
    """Their offsets, typical number of queries or None for `_FEW_TOKENS`, whether heads are stacked, and `row_tile`."""
    offsets, typical = settled_offsets(q_offsets, [(out, 0), (lse, -math.inf)]), typical_length(tokens, count)
    is_few = tokens <= _FEW_TOKENS and runs_on_a_gpu(out)
    return offsets, None if is_few else typical, typical <= FEW_QUERIES, row_tile(tokens * group)


@tm.function
def _each_tile(q: Any, sequences: Any, shared_heads: Any, group: Any, work: Any, splits: Any = None) -> None:
    """Calls `work` for each tile of queries, with its sequence, shared head, rows, tokens, heads and queries' places.

    Those are as `attend` takes them, but count from the sequence's end. With no `sequences`, each has one query.
    """
    if sequences is None:
        tile = rows_of_a_program(row_tile(int(group)), splits)
        for s, shared, rows in tm.parallel(q.shape[0], shared_heads, tm.tiles(int(group), tile)):
            work(s, shared, rows, s, rows + shared * int(group), (-1, tm.full((rows,), -1, tm.i64), 0))
        return
    offsets, typical, stacks, tile = sequences
    stacked, tile = int(group) if stacks else 1, rows_of_a_program(tile, splits)
    domains = offsets.shape[0] - 1, shared_heads if stacks else q.shape[1]

    def tile_of(s: Any, first: Any, rows: Any, start: Any, count: Any) -> None:
        head, query = stacked_heads(rows, first, stacked)
        places = rows.start // stacked, rows.index // stacked, (rows.start + rows.size - 1) // stacked + 1
        token = tm.where(places[1] < count, places[1] + start, -1) if typical is None else query + start
        work(s, first if stacks else first // group, rows, token, head, [each - count for each in places])

    if typical is None:
        for s, first, rows in tm.parallel(*domains, tm.tiles(q.shape[0] * stacked, tile)):
            tile_of(s, first, rows, offsets[s], offsets[s + 1] - offsets[s])
        return
    for s, first in tm.parallel(*domains):
        start = offsets[s]
        count = tm.expect(offsets[s + 1] - start, typical)
        for rows in tm.parallel(tm.tiles(count * stacked, tile)):
            tile_of(s, first, rows, start, count)


def _storing(outputs: Any, token: Any, head: Any, factor: Any = None) -> Any:
    def finish(result: Any, sums: Any) -> None:
        outputs[0][token, head, :] = result if factor is None else result * factor
        if outputs[1] is not None:
            outputs[1][token, head] = sums

    return finish


@tm.kernel
def _varlen(
    q: Any, k: Any, v: Any, sequences: Any, k_offsets: Any, typical_keys: int, outputs: Any, scoring: Any, group: int
) -> None:
    dtype = accumulator_of(q.dtype, v.dtype)

    def work(s: Any, shared: Any, rows: Any, token: Any, head: Any, places: Any) -> None:
        start, asking = clipped(k_offsets[s], 0, k.shape[0]), q[token, head, :]
        keys = tm.expect(clipped(k_offsets[s + 1], start, k.shape[0]) - start, typical_keys)

        def read(n: Any) -> Any:
            return multiply(asking, k[n + start, shared, :].T, tm.zeros((rows, n), dtype)), v[n + start, shared, :]

        asked = Queries(rows, head, (token, head), [each + keys for each in places], read)
        attend(asked, keys, int(v.shape[2]), (q.dtype, dtype), scoring, None, _storing(outputs, token, head))

    _each_tile(q, sequences, k.shape[1], group, work)


@op
def varlen_attention(
    q: Any,
    k: Any,
    v: Any,
    q_offsets: Any,
    k_offsets: Any,
    causal: bool = False,
    scale: float | None = None,
    *,
    window: int | None = None,
    softcap: float | None = None,
    sinks: Any = None,
    return_lse: bool = False,
    out: Any = None,
) -> Any:
    """`attention` within each of the sequences that lie end to end in arrays of shape [tokens, heads, size].

    Sequence `s` has the queries from `q_offsets[s]` to `q_offsets[s + 1]`, and the keys likewise.
    """
    asking, width, group = _checked_shapes(q, {"k": k, "v": v}, ("tokens",))
    scoring = checked_scoring(causal, scale, window, softcap, sinks, *asking[1:])
    count = count_segments(q_offsets, "q_offsets")
    count_segments(k_offsets, "k_offsets", count, "each sequence of `q_offsets`")

    def run(out: Any, lse: Any) -> None:
        sequences, keys = _sequences(q_offsets, asking[0], count, group, out, lse), arrays.describe(k, "k").shape[0]
        _varlen(q, k, v, sequences, k_offsets, typical_length(keys, count), (out, lse), scoring, group)

    return produce_attention(run, out, return_lse, (*asking[:2], width), (), [q, k, v, q_offsets, k_offsets, sinks])


@tm.kernel
def _paged(
    q: Any,
    caches: Any,
    table: Any,
    lengths: Any,
    sequences: Any,
    outputs: Any,
    scoring: Any,
    group: int,
    splits: Any = None,
) -> None:
    """Where `is_latent`, the values are the keys' first part, and are read once."""
    k, v, k_scale, v_scale, is_latent = caches
    slots, width = int(k.shape[1]), int(v.shape[3])
    dtype = accumulator_of(q.dtype, v.dtype)

    def work(s: Any, shared: Any, rows: Any, token: Any, head: Any, places: Any) -> None:
        keys, split = clipped(lengths[s], 0, table.shape[1] * slots), width if is_latent else 0
        latent, asking = q[token, head, :split] if is_latent else None, q[token, head, split:]

        def read(n: Any) -> Any:
            place = table[s, n.index // slots], n.index % slots, shared
            scores, values = tm.zeros((rows, n), dtype), v[place, :]
            scores = multiply(latent, values.T, scores) if is_latent else scores
            return multiply(asking, k[place, split:].T, scores), values

        def of_head(scale: Any) -> Any:
            return scale[shared].astype(dtype) if getattr(scale, "ndim", 0) else scale

        scaled = scoring if k_scale is None else (scoring[0], scoring[1] * of_head(k_scale), *scoring[2:])
        asked = Queries(rows, head, (token, head), [each + keys for each in places], read)
        attend(asked, keys, width, (q.dtype, dtype), scaled, splits, _storing(outputs, token, head, of_head(v_scale)))

    _each_tile(q, sequences, k.shape[2], group, work, splits)


@op
def paged_attention(
    q: Any,
    k_cache: Any,
    v_cache: Any,
    table: Any,
    lengths: Any,
    q_offsets: Any = None,
    scale: float | None = None,
    *,
    window: int | None = None,
    softcap: float | None = None,
    sinks: Any = None,
    return_lse: bool = False,
    k_scale: Setting = None,
    v_scale: Setting = None,
    out: Any = None,
) -> Any:
    """Causal `attention` of `q`, of shape [tokens, heads, size], over caches of [pages, page size, shared heads, size].

    Sequence `s` has `lengths[s]` keys, in the pages that `table[s]` lists, and its queries are those of the last ones.
    It has one query, or those from `q_offsets[s]` to `q_offsets[s + 1]`. The caches' elements are multiplied by
    `k_scale` and `v_scale`: a number, or an array with one for each shared head.
    """
    asking, width, group = _checked_shapes(q, {"k_cache": k_cache, "v_cache": v_cache}, ("pages", "page size"))
    scoring = checked_scoring(True, scale, window, softcap, sinks, *asking[1:])
    count = asking[0] if q_offsets is None else count_segments(q_offsets, "q_offsets")
    if len(found := integers(table, "table").shape) != 2 or found[0] != count:
        each = "token of `q`, since there are no `q_offsets`" if q_offsets is None else "sequence of `q_offsets`"
        raise refusal("table", f"must have the shape ({count}, pages), with a row for each {each}, not {found}")
    integers(lengths, "lengths")
    require_shape(lengths, "lengths", (count,))
    keys, values = arrays.read(k_cache, "k_cache"), arrays.read(v_cache, "v_cache")
    if not keys.shape[1]:
        raise refusal("k_cache", f"has the shape {keys.shape}, whose pages hold no keys")
    is_latent = (keys.address, keys.strides, keys.dtype) == (values.address, values.strides, values.dtype)
    scales = _cache_scale(k_scale, "k_scale", keys.shape[2]), _cache_scale(v_scale, "v_scale", keys.shape[2])
    scoring = scoring._replace(is_scale_late=scoring.is_scale_late and k_scale is None)
    caches = k_cache, v_cache, *scales, is_latent and 0 < width < asking[2]

    def run(out: Any, lse: Any) -> None:
        sequences = None if q_offsets is None else _sequences(q_offsets, asking[0], count, group, out, lse)
        launch = partial(_paged, q, caches, table, lengths, sequences, (out, lse), scoring, group)
        dtype, most = accumulator_of(arrays.describe(q, "q").dtype, values.dtype), found[1] * keys.shape[1]
        is_even = sequences is None or sequences[1] is None
        in_splits(launch, out, count * keys.shape[2] if is_even else math.inf, most, scoring, dtype)

    inputs = [q, k_cache, v_cache, table, lengths, q_offsets, sinks, *(each for each in scales if not is_number(each))]
    return produce_attention(run, out, return_lse, (*asking[:2], width), (), inputs)


def _checked_shapes(q: Any, cached: dict[str, Any], leading: tuple[str, ...]) -> tuple[Shape, int, int]:
    """The shape of `q`, the values' size, and how many heads share each of the keys'."""
    if len(asking := floats(q, "q").shape) != 3:
        raise refusal("q", f"must have the shape (tokens, heads, size), not {asking}")
    (name, keys), (other, values) = ((name, floats(each, name).shape) for name, each in cached.items())
    if len(keys) != len(leading) + 2 or keys[-1] != asking[2]:
        raise refusal(name, f"must have the shape ({', '.join(leading)}, shared heads, {asking[2]}), not {keys}")
    if values[:-1] != keys[:-1]:
        raise refusal(
            other, f"has the shape {values}, which must match the shape {keys} of `{name}` but for the last axis"
        )
    return asking, values[-1], group_size(asking[1], keys[-2], name)


def _cache_scale(scale: Any, name: str, heads: int) -> Any:
    if scale is None or is_number(scale):
        return None if scale is None else number(scale, name)
    floats(scale, name, 0)
    return broadcast(scale, name, (heads,))
