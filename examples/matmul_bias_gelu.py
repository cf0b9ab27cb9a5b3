"""A matrix product with an epilogue: the bias and GELU are applied before the result is stored."""

import math
from typing import Any

import numpy as np

import tilemlir as tm


@tm.kernel
def matmul_bias_gelu(a: Any, b: Any, bias: Any, out: Any) -> None:
    for m, n in tm.parallel(tm.tiles(out.shape[0]), tm.tiles(out.shape[1])):
        acc = tm.zeros((m, n), tm.f32)
        for k in tm.pipeline(tm.tiles(a.shape[1])):
            acc = tm.mma(a[m, k], b[k, n], acc)
        y = acc + bias[n]
        out[m, n] = 0.5 * y * (1 + tm.tanh(math.sqrt(2 / math.pi) * (y + 0.044715 * y * y * y)))


def main() -> None:
    random = np.random.default_rng(0)
    a, b, bias = (random.standard_normal(shape, np.float32) for shape in ((257, 513), (513, 1025), (1025,)))
    out = np.empty((257, 1025), np.float32)
    matmul_bias_gelu(a, b, bias, out)

    y = a.astype(np.float64) @ b + bias
    expected = 0.5 * y * (1 + np.tanh(np.sqrt(2 / np.pi) * (y + 0.044715 * y**3)))
    np.testing.assert_allclose(out, expected, rtol=1e-5, atol=2e-4)
    print(f"matches NumPy: the largest error is {np.abs(out - expected).max():.1e}")


if __name__ == "__main__":
    main()
