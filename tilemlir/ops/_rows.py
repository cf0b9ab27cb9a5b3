"""Ops over the last axis, with a program for each row."""

import math
from typing import Any

import tilemlir as tm
from tilemlir.ops._calling import broadcast, floats, number, produce, require_shape, widened
from tilemlir.runtime.array import refusal


@tm.kernel
def _rmsnorm(x: Any, weight: Any, out: Any, eps: float) -> None:
    for row in tm.parallel(x.shape[:-1]):
        v = widened(x[*row, :])
        out[*row, :] = v * tm.rsqrt(tm.sum(v * v) / x.shape[-1] + eps) * weight[:]


def rmsnorm(x: Any, weight: Any, eps: float = 1e-5, *, out: Any = None) -> Any:
    """`x / sqrt(mean(x**2) + eps) * weight`, over the last axis."""
    _, dtype, shape = floats(x, "x")
    require_shape(weight, "weight", shape[-1:])
    return produce(lambda out: _rmsnorm(x, weight, out, number(eps, "eps")), out, shape, dtype, [x], [weight])


def _add_pairs(left: Any, right: Any) -> Any:
    return left[0] + right[0], left[1] + right[1]


@tm.kernel
def _layernorm(x: Any, weight: Any, bias: Any, out: Any, eps: float) -> None:
    for row in tm.parallel(x.shape[:-1]):
        v, width = widened(x[*row, :]), x.shape[-1]
        # Rounding makes a large mean inexact. The residuals are small, so their own mean corrects it.
        residuals = v - tm.sum(v) / width
        total, squares = tm.reduce((residuals, residuals * residuals), _add_pairs, (0, 0))
        error = total / width
        scale = tm.rsqrt(tm.maximum(squares / width - error * error, 0) + eps)
        out[*row, :] = (residuals - error) * scale * weight[:] + bias[:]


def layernorm(x: Any, weight: Any, bias: Any, eps: float = 1e-5, *, out: Any = None) -> Any:
    """`(x - mean(x)) / sqrt(var(x) + eps) * weight + bias`, over the last axis."""
    _, dtype, shape = floats(x, "x")
    require_shape(weight, "weight", shape[-1:])
    require_shape(bias, "bias", shape[-1:])
    return produce(
        lambda out: _layernorm(x, weight, bias, out, number(eps, "eps")), out, shape, dtype, [x], [weight, bias]
    )


@tm.kernel
def _softmax(x: Any, mask: Any, out: Any) -> None:
    for row in tm.parallel(x.shape[:-1]):
        v = widened(x[*row, :])
        if mask is None:
            weights = tm.exp(v - tm.max(v))
            out[*row, :] = weights * (1 / tm.sum(weights))
        else:
            v = tm.where(mask[*row, :], v, -math.inf)
            top = tm.max(v)
            weights = tm.exp(v - tm.where(top == -math.inf, 0, top))
            total = tm.sum(weights)
            out[*row, :] = weights * tm.where(total == 0, 0, 1 / total)


def softmax(x: Any, mask: Any = None, *, out: Any = None) -> Any:
    """The softmax of the last axis. `mask` broadcasts to `x` and is True where kept; a fully masked row gives zeros."""
    _, dtype, shape = floats(x, "x")
    mask = None if mask is None else broadcast(mask, "mask", shape, tm.bool)
    return produce(lambda out: _softmax(x, mask, out), out, shape, dtype, [x], [mask])


@tm.kernel
def _rope(x: Any, cos: Any, sin: Any, out: Any) -> None:
    half = int(x.shape[-1]) // 2
    for row in tm.parallel(x.shape[:-1]):
        a, b, c, s = x[*row, :half], x[*row, half:], cos[*row, :], sin[*row, :]
        out[*row, :half] = a * c - b * s
        out[*row, half:] = b * c + a * s


def rope(x: Any, cos: Any, sin: Any, *, out: Any = None) -> Any:
    """The halves `a, b` of the last axis become `a*cos - b*sin, b*cos + a*sin`. `cos` and `sin` broadcast to a half."""
    _, dtype, shape = floats(x, "x")
    if shape[-1] % 2:
        raise refusal("x", f"must have an even last axis, and has the shape {shape}")
    half = (*shape[:-1], shape[-1] // 2)
    cos, sin = broadcast(cos, "cos", half), broadcast(sin, "sin", half)
    return produce(lambda out: _rope(x, cos, sin, out), out, shape, dtype, [x], [cos, sin])
