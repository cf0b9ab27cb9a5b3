"""What a model computes between its ops. Activations have a row a token, and the residual stream `x` is f32."""

import math
from typing import Any

import tilemlir as tm

NO_TOKEN = -1
"""What is chosen from logits that have a NaN, or no finite largest value."""


def _normalised(v: Any, gain: Any, eps: Any) -> Any:
    return v * tm.rsqrt(tm.sum(v * v, -1, keepdims=True) / int(gain.shape[0]) + eps) * gain[:]


@tm.kernel
def embed(table: Any, tokens: Any, x: Any, scale: float) -> None:
    for row, n in tm.parallel(x.shape[0], tm.tiles(x.shape[1])):
        x[row, n] = table[tokens[row], n].astype(tm.f32) * scale


@tm.kernel
def rotations(positions: Any, frequencies: Any, turns: Any) -> None:
    """`turns` is [tokens, ropes, 2, pairs], with the cosines first."""
    for row, rope in tm.parallel(turns.shape[:2]):
        angles = frequencies[rope, :] * positions[row].astype(tm.f32)
        turns[row, rope, 0, :], turns[row, rope, 1, :] = tm.cos(angles), tm.sin(angles)


@tm.kernel
def add_and_normalise(x: Any, update: Any, update_gain: Any, gain: Any, out: Any, eps: float) -> None:
    """Adds what a block gave, if any, to the residual stream, and normalises that for the next."""
    for row in tm.parallel(x.shape[0]):
        v = x[row, :]
        if update is not None:
            x[row, :] = v = v + (
                update[row, :] if update_gain is None else _normalised(update[row, :], update_gain, eps)
            )
        out[row, :] = _normalised(v, gain, eps)


@tm.kernel
def rotate_and_cache(qkv: Any, gains: Any, turns: Any, slots: Any, cache: Any, out: Any, eps: float) -> None:
    """`qkv` is three of [tokens, heads, size]. A slot counts through the pages, and a negative one takes nothing."""
    (q, k, v), (keys, values), half = qkv, cache, int(turns.shape[2])
    page_size = int(keys.shape[1])
    for row in tm.parallel(k.shape[0]):
        cos, sin = turns[row, 0, :], turns[row, 1, :]
        page, place = slots[row] // page_size, slots[row] % page_size

        def turned(heads: Any, gain: Any, row: Any = row, cos: Any = cos, sin: Any = sin) -> Any:
            a, b = heads[row, :, :half].astype(tm.f32), heads[row, :, half:].astype(tm.f32)
            if gain is not None:
                factor = tm.rsqrt(tm.sum(a * a + b * b, 1, keepdims=True) / (2 * half) + eps)
                a, b = a * factor * gain[:half], b * factor * gain[half:]
            return a * cos - b * sin, b * cos + a * sin

        keys[page, place, :, :half], keys[page, place, :, half:] = turned(k, gains[1])
        values[page, place, :, :] = v[row, :, :]
        out[row, :, :half], out[row, :, half:] = turned(q, gains[0])


def _gated(gates: Any, ups: Any, is_gelu: bool) -> Any:
    v = gates.astype(tm.f32)
    return v * tm.sigmoid(math.sqrt(8 / math.pi) * (v + 0.044715 * v**3) if is_gelu else v) * ups


@tm.kernel
def gate(gates: Any, ups: Any, out: Any, is_gelu: bool) -> None:
    for m, n in tm.parallel(tm.tiles(out.shape[0]), tm.tiles(out.shape[1])):
        out[m, n] = _gated(gates[m, n], ups[m, n], is_gelu)


@tm.kernel
def project_and_gate(x: Any, of_gates: Any, of_ups: Any, out: Any, is_gelu: bool) -> None:
    """As two products and `gate`, with the same roundings."""
    for m, n in tm.parallel(tm.tiles(out.shape[0]), tm.tiles(out.shape[1])):
        gates = ups = tm.zeros((m, n), tm.f32)
        for k in tm.pipeline(tm.tiles(x.shape[1])):
            rows = x[m, k]
            gates, ups = tm.mma(rows, of_gates[n, k].T, gates), tm.mma(rows, of_ups[n, k].T, ups)
        out[m, n] = _gated(gates.astype(out.dtype), ups.astype(out.dtype), is_gelu)


@tm.kernel
def route(scores: Any, experts: Any, weights: Any, is_normalised: bool) -> None:
    for row in tm.parallel(scores.shape[0]):
        best, experts[row, :] = tm.topk(scores[row, :], int(experts.shape[1]))
        shares = tm.exp(best - best[0])
        weights[row, :] = shares / tm.sum(shares if is_normalised else tm.exp(scores[row, :] - best[0]))


@tm.kernel
def cap(logits: Any, limit: float) -> None:
    for row, n in tm.parallel(logits.shape[0], tm.tiles(logits.shape[1])):
        logits[row, n] = tm.tanh(logits[row, n] / limit) * limit


@tm.kernel
def copy_pages(source: Any, out: Any) -> None:
    for page, place, head in tm.parallel(source.shape[:3]):
        out[page, place, head, :] = source[page, place, head, :]


@tm.kernel
def last_tokens(rows: Any, tokens: Any, positions: Any, slots: Any, seeds: Any, page_size: int) -> None:
    """What a step of decoding reads of each row."""
    for row in tm.parallel(tokens.shape[0]):
        positions[row] = position = rows.lengths[row] - 1
        tokens[row] = rows.text[row, position]
        slots[row] = rows.table[row, position // int(page_size)] * int(page_size) + position % int(page_size)
        seeds[row] = (rows.streams[row, 0].astype(tm.i64) << 32) + rows.streams[row, 1] + position


@tm.kernel
def penalise(logits: Any, rows: Any, penalties: Any, out: Any) -> None:
    """Moves the logit of each token that a row has down by a factor."""
    for row, n in tm.parallel(logits.shape[0], tm.tiles(logits.shape[1])):
        out[row, n] = logits[row, n]
    for row in tm.parallel(logits.shape[0]):
        for k in tm.serial(tm.tiles(rows.lengths[row])):
            v = logits[row, rows.text[row, k]]
            out[row, rows.text[row, k]] = tm.where(v < 0, v * penalties[row], v / penalties[row])


@tm.kernel
def append(logits: Any, drawn: Any, tops: Any, rows: Any, recent: Any) -> None:
    """Adds a token to each row. `recent` keeps the last few, each at the remainder of its position."""
    for row in tm.parallel(logits.shape[0]):
        tops[row] = tm.max(logits[row, :])
    for row in tm.parallel(logits.shape[0]):
        token, length = tm.where(tm.abs(tops[row]) < math.inf, drawn[row], NO_TOKEN), rows.lengths[row]
        rows.text[row, length] = recent[row, length % int(recent.shape[1])] = token
        rows.lengths[row] = length + 1
