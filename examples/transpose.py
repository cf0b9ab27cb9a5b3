"""A transposed copy, a tile at a time."""

from typing import Any

import numpy as np

import tilemlir as tm


@tm.kernel
def transpose(x: Any, out: Any) -> None:
    for m, n in tm.parallel(tm.tiles(x.shape[0]), tm.tiles(x.shape[1])):
        out[n, m] = x[m, n].T


def main() -> None:
    x = np.random.default_rng(0).standard_normal((1000, 1025), np.float32)
    out = np.empty((1025, 1000), np.float32)
    transpose(x, out)

    np.testing.assert_array_equal(out, x.T)
    print("matches NumPy exactly")


if __name__ == "__main__":
    main()
