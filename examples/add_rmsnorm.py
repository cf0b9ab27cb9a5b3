"""A residual add and RMSNorm in one pass over the rows, with two outputs."""

from typing import Any

import numpy as np

import tilemlir as tm


@tm.kernel
def add_rmsnorm(x: Any, residual: Any, weight: Any, total: Any, normed: Any, eps: float = 1e-5) -> None:
    rows, width = x.shape
    for r in tm.parallel(rows):
        v = x[r, :] + residual[r, :]
        total[r, :] = v
        normed[r, :] = v * tm.rsqrt(tm.sum(v * v) / width + eps) * weight[:]


def main() -> None:
    random = np.random.default_rng(0)
    x, residual, weight = (random.standard_normal(shape, np.float32) for shape in ((17, 1025), (17, 1025), (1025,)))
    total, normed = np.empty_like(x), np.empty_like(x)
    add_rmsnorm(x, residual, weight, total, normed)

    v = x.astype(np.float64) + residual
    expected = v / np.sqrt((v * v).mean(axis=1, keepdims=True) + 1e-5) * weight
    np.testing.assert_array_equal(total, x + residual)
    np.testing.assert_allclose(normed, expected, rtol=1e-5)
    print(f"matches NumPy: the largest error is {np.abs(normed - expected).max():.1e}")


if __name__ == "__main__":
    main()
