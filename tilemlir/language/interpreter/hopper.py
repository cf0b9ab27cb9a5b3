"""Products as Hopper's tensor cores sum them, in f64, which holds every step exactly."""

import ml_dtypes
import numpy as np

from tilemlir.hardware.cuda import HOPPER_SUMS, ZERO_EXPONENT
from tilemlir.language.arithmetic import Data

_LEAST_OF_F32 = -126


def mma(a: Data, b: Data, acc: Data) -> Data:
    unit, least = HOPPER_SUMS[a.itemsize], ml_dtypes.finfo(a.dtype).minexp
    a, b = a.astype(np.float64)[..., None], b.astype(np.float64)[..., None, :, :]
    depth = a.shape[-2]
    for first in range(0, depth, unit.run or depth + 1):
        total = np.zeros_like(acc) if unit.run else acc
        for k in range(first, min(depth, first + (unit.run or depth)), unit.terms):
            left, right = (each[..., k : k + unit.terms, :] for each in (a, b))
            exponents = (_exponent(left, least) + _exponent(right, least)).max(-2)
            largest = np.maximum(np.maximum(exponents, _exponent(total, _LEAST_OF_F32)), ZERO_EXPONENT)
            last = 2.0 ** (largest - unit.kept_bits)
            exact = (np.trunc(left * right / last[..., None, :]).sum(-2) + np.trunc(total / last)) * last
            last = 2.0 ** (np.maximum(_exponent(exact, _LEAST_OF_F32), _LEAST_OF_F32) - unit.result_bits)
            total = (np.trunc(exact / last) * last + 0.0).astype(np.float32)
        acc = acc + total if unit.run else total
    return acc


def _exponent(values: Data, least: int) -> Data:
    return np.where(values == 0, -1000, np.maximum(np.frexp(values)[1] - 1, least))
