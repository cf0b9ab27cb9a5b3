"""Ops over the last axis, with a program for each row."""

import math
from typing import Any

import tilemlir as tm
from tilemlir.ops._calling import broadcast, floats, number, produce, require_shape, widened
from tilemlir.ops._watching import dispatch, is_watched
from tilemlir.runtime.array import refusal


@tm.kernel
def _rmsnorm(x: Any, weight: Any, out: Any, eps: float) -> None:
    for row in tm.parallel(x.shape[:-1]):
        v = widened(x[*row, :])
        out[*row, :] = v * tm.rsqrt(tm.sum(v * v) / x.shape[-1] + eps) * weight[:]


def rmsnorm(x: Any, weight: Any, eps: float = 1e-5, *, out: Any = None) -> Any:
    """`x / sqrt(mean(x**2) + eps) * weight`, over the last axis."""
    eps = eps if type(eps) is float else number(eps, "eps")
    if is_watched(x, weight):
        return dispatch("rmsnorm", out, x=x, weight=weight, eps=eps)
    _, dtype, shape = floats(x, "x")
    require_shape(weight, "weight", shape[-1:])
    return produce(lambda out: _rmsnorm(x, weight, out, eps), out, shape, dtype, [x], [weight])


def _add_pairs(left: Any, right: Any) -> Any:
    return left[0] + right[0], left[1] + right[1]


def centred(v: Any, width: Any, eps: Any) -> tuple[Any, Any]:
    """A row less its mean, and the factor that gives that a variance of 1."""
    # Rounding makes a large mean inexact. The residuals are small, so their own mean corrects it.
    residuals = v - tm.sum(v) / width
    total, squares = tm.reduce((residuals, residuals * residuals), _add_pairs, (0, 0))
    error = total / width
    scale = tm.rsqrt(tm.maximum(squares / width - error * error, 0) + eps)
    return residuals - error, scale


@tm.kernel
def _layernorm(x: Any, weight: Any, bias: Any, out: Any, eps: float) -> None:
    for row in tm.parallel(x.shape[:-1]):
        v, scale = centred(widened(x[*row, :]), x.shape[-1], eps)
        out[*row, :] = v * scale * weight[:] + bias[:]


def layernorm(x: Any, weight: Any, bias: Any, eps: float = 1e-5, *, out: Any = None) -> Any:
    """`(x - mean(x)) / sqrt(var(x) + eps) * weight + bias`, over the last axis."""
    eps = eps if type(eps) is float else number(eps, "eps")
    if is_watched(x, weight, bias):
        return dispatch("layernorm", out, x=x, weight=weight, bias=bias, eps=eps)
    _, dtype, shape = floats(x, "x")
    require_shape(weight, "weight", shape[-1:])
    require_shape(bias, "bias", shape[-1:])
    return produce(lambda out: _layernorm(x, weight, bias, out, eps), out, shape, dtype, [x], [weight, bias])


def probabilities(v: Any, kept: Any) -> Any:
    """The softmax of a row. `kept` is its mask, or None."""
    if kept is None:
        weights = tm.exp(v - tm.max(v))
        return weights * (1 / tm.sum(weights))
    v = tm.where(kept, v, -math.inf)
    top = tm.max(v)
    weights = tm.exp(v - tm.where(top == -math.inf, 0, top))
    total = tm.sum(weights)
    return weights * tm.where(total == 0, 0, 1 / total)


@tm.kernel
def _softmax(x: Any, mask: Any, out: Any) -> None:
    for row in tm.parallel(x.shape[:-1]):
        out[*row, :] = probabilities(widened(x[*row, :]), None if mask is None else mask[*row, :])


def softmax(x: Any, mask: Any = None, *, out: Any = None) -> Any:
    """The softmax of the last axis. `mask` broadcasts to `x` and is True where kept; a fully masked row gives zeros."""
    if is_watched(x):
        return dispatch("softmax", out, x=x, mask=mask)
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
    if is_watched(x, cos, sin):
        return dispatch("rope", out, x=x, cos=cos, sin=sin)
    _, dtype, shape = floats(x, "x")
    if shape[-1] % 2:
        raise refusal("x", f"must have an even last axis, and has the shape {shape}")
    half = (*shape[:-1], shape[-1] // 2)
    cos, sin = broadcast(cos, "cos", half), broadcast(sin, "sin", half)
    return produce(lambda out: _rope(x, cos, sin, out), out, shape, dtype, [x], [cos, sin])
