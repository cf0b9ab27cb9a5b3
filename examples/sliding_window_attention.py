"""Attention in which a query sees itself and the keys just before it. Keys outside the window cost nothing."""

import math
from typing import Any

import numpy as np

import tilemlir as tm


@tm.kernel
def sliding_window_attention(q: Any, k: Any, v: Any, out: Any, window: int) -> None:
    """The arrays are [batch, heads, length, size]."""
    batch, heads, length, size = q.shape
    for b, h, m in tm.parallel(batch, heads, tm.tiles(length)):
        queries, scale = q[b, h, m, :], tm.rsqrt(size)
        top, total = tm.full((m,), -1e30, tm.f32), tm.zeros((m,), tm.f32)
        acc = tm.zeros((m, int(size)), tm.f32)
        first = max(0, m.start - window + 1)
        for step in tm.pipeline(tm.tiles(m.start + m.size - first)):
            n = step + first
            scores = tm.mma(queries, k[b, h, n, :].T, tm.zeros((m, n), tm.f32)) * scale
            distance = m.index[:, None] - n.index[None, :]
            scores = tm.where((distance >= 0) & (distance < window), scores, -math.inf)
            previous, top = top, tm.maximum(top, tm.max(scores, axis=1))
            weights, fading = tm.exp(scores - top[:, None]), tm.exp(previous - top)
            total = total * fading + tm.sum(weights, axis=1)
            acc = tm.mma(weights.astype(v.dtype), v[b, h, n, :], acc * fading[:, None])
        out[b, h, m, :] = acc / total[:, None]


def main() -> None:
    q, k, v = np.random.default_rng(0).standard_normal((3, 2, 4, 500, 64), np.float32)
    out = np.empty_like(q)
    sliding_window_attention(q, k, v, out, 100)

    weights = np.exp(q.astype(np.float64) @ k.swapaxes(2, 3) / 8) * (np.tri(500) - np.tri(500, k=-100))
    expected = weights / weights.sum(axis=3, keepdims=True) @ v
    np.testing.assert_allclose(out, expected, rtol=1e-5, atol=1e-5)
    print(f"matches NumPy: the largest error is {np.abs(out - expected).max():.1e}")


if __name__ == "__main__":
    main()
