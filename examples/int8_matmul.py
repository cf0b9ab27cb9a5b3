"""A linear layer whose weights are int8, with one scale for each group of inputs of each output."""

from typing import Any

import numpy as np

import tilemlir as tm


@tm.kernel
def int8_matmul(x: Any, weight: Any, scales: Any, out: Any) -> None:
    """`weight` is [outputs, inputs] and `scales` is [outputs, groups]."""
    group = weight.shape[1] // scales.shape[1]
    for m, n in tm.parallel(tm.tiles(out.shape[0]), tm.tiles(out.shape[1])):
        acc = tm.zeros((m, n), tm.f32)
        # A step is a group, so this size is part of the kernel's meaning. The planner picks the other two.
        for k in tm.pipeline(tm.tiles(x.shape[1], group)):
            w = weight[n, k].astype(tm.f32) * scales[n, k.start // group][:, None]
            acc = tm.mma(x[m, k], w.T, acc)
        out[m, n] = acc


def main() -> None:
    random = np.random.default_rng(0)
    x = random.standard_normal((17, 512), np.float32)
    weight = random.integers(-128, 128, (300, 512), np.int8)
    scales = random.random((300, 4), np.float32) / 128
    out = np.empty((17, 300), np.float32)
    int8_matmul(x, weight, scales, out)

    expected = x @ (weight * np.repeat(scales.astype(np.float64), 128, axis=1)).T
    np.testing.assert_allclose(out, expected, rtol=1e-5, atol=1e-4)
    print(f"matches NumPy: the largest error is {np.abs(out - expected).max():.1e}")


if __name__ == "__main__":
    main()
