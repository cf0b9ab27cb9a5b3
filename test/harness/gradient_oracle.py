"""Checks `tm.vjp` against central differences of the forward, which the interpreter runs in f64."""

import inspect

import numpy as np
from support import Guarded

import tilemlir as tm

_STEP = 1e-6


class Output(tuple):
    """The shape of an array that a kernel writes. It starts as zeros."""


def out(*shape):
    return Output(shape)


def _is_float(value):
    return isinstance(value, np.ndarray) and value.dtype.kind == "f"


def _forward(kernel, arguments, dtype):
    def converted(each):
        return np.zeros(each, dtype) if isinstance(each, Output) else each.astype(dtype) if _is_float(each) else each

    values = {name: converted(each) for name, each in arguments.items()}
    kernel(**values)
    return values


def check_gradients(kernel, *arguments, wanted=None, dtype=np.float64, accumulate=True, tolerance=None):
    """Along a random direction for each input. Gives the keywords that the gradient's kernel was called with."""
    arguments = dict(zip(inspect.signature(kernel._program.function).parameters, arguments, strict=False))
    arguments = {
        name: each.astype(dtype).astype(float) if _is_float(each) else each for name, each in arguments.items()
    }
    random = np.random.default_rng(1)
    incoming = {k: random.standard_normal(v).astype(dtype) for k, v in arguments.items() if isinstance(v, Output)}
    wanted = wanted or [name for name, each in arguments.items() if _is_float(each)]
    found = {name: Guarded(arguments[name].shape, dtype, 1 if accumulate else np.nan) for name in wanted}
    call = _forward(kernel, arguments, dtype) | {f"grad_{name}": each for name, each in incoming.items()}
    before = {name: each.copy() for name, each in call.items() if isinstance(each, np.ndarray)}
    call |= {f"grad_{name}": each.array for name, each in found.items()}
    tm.vjp(kernel, accumulate=accumulate)(**call)
    for name, each in before.items():
        np.testing.assert_array_equal(call[name], each, f"{name} was written")

    for name, gradient in found.items():
        gradient.check()
        direction = random.standard_normal(gradient.array.shape)
        with tm.target("interpret"):
            up, down = (
                _forward(kernel, arguments | {name: arguments[name] + step * direction}, float)
                for step in (_STEP, -_STEP)
            )
        expected = sum(
            ((up[key] - down[key]) / (2 * _STEP) * each.astype(float)).sum() for key, each in incoming.items()
        )
        terms = (gradient.array.astype(float) - accumulate) * direction
        allowed = (tolerance or (1e-5 if dtype == np.float64 else 1e-4)) * (np.sqrt((terms**2).sum()) + 1)
        assert abs(terms.sum() - expected) <= allowed, f"the gradient of {name} gives {terms.sum()}, not {expected}"
    return call
