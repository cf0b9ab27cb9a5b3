"""The cross-entropy loss of each token, over a vocabulary of 50,000."""

from typing import Any

import numpy as np

import tilemlir as tm


@tm.kernel
def cross_entropy(logits: Any, labels: Any, loss: Any) -> None:
    for r in tm.parallel(logits.shape[0]):
        row = logits[r, :]
        top = tm.max(row)
        loss[r] = top + tm.log(tm.sum(tm.exp(row - top))) - logits[r, labels[r]]


def main() -> None:
    random = np.random.default_rng(0)
    logits, labels = random.standard_normal((17, 50_000), np.float32), random.integers(0, 50_000, 17)
    loss = np.empty(17, np.float32)
    cross_entropy(logits, labels, loss)

    expected = np.log(np.exp(logits.astype(np.float64)).sum(axis=1)) - logits[np.arange(17), labels]
    np.testing.assert_allclose(loss, expected, rtol=1e-5)
    print(f"matches NumPy: the largest error is {np.abs(loss - expected).max():.1e}")


if __name__ == "__main__":
    main()
