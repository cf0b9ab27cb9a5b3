"""A reduction across rows, which is the axis that is not contiguous."""

from typing import Any

import numpy as np

import tilemlir as tm


@tm.kernel
def column_sum(x: Any, out: Any) -> None:
    for n in tm.parallel(tm.tiles(x.shape[1])):
        total = tm.zeros((n,), tm.f32)
        for m in tm.pipeline(tm.tiles(x.shape[0])):
            total += tm.sum(x[m, n], axis=0)
        out[n] = total


def main() -> None:
    x = np.random.default_rng(0).standard_normal((1000, 1025), np.float32)
    out = np.empty(1025, np.float32)
    column_sum(x, out)

    expected = x.sum(axis=0, dtype=np.float64)
    np.testing.assert_allclose(out, expected, rtol=1e-5, atol=2e-4)
    print(f"matches NumPy: the largest error is {np.abs(out - expected).max():.1e}")


if __name__ == "__main__":
    main()
