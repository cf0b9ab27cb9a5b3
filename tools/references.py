"""What each op means, in f64 NumPy, and example arguments for it. It shares no code with the ops."""

import math
from itertools import pairwise
from typing import Any

import numpy as np

from tilemlir.dtypes import DType, f8e4m3


def rmsnorm(x: Any, weight: Any, eps: float = 1e-5) -> Any:
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps) * weight


def layernorm(x: Any, weight: Any, bias: Any, eps: float = 1e-5) -> Any:
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + eps) * weight + bias


def softmax(x: Any, mask: Any = None) -> Any:
    kept = np.broadcast_to(True if mask is None else mask, x.shape)
    top = x.max(-1, keepdims=True, where=kept, initial=-np.inf)
    weights = np.exp(x - top, where=kept, out=np.zeros_like(x))
    return np.divide(weights, weights.sum(-1, keepdims=True), where=kept.any(-1, keepdims=True), out=np.zeros_like(x))


def swiglu(gate: Any, up: Any) -> Any:
    return gate / (1 + np.exp(-gate)) * up


def gelu_residual(x: Any, residual: Any) -> Any:
    return 0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) + residual


def rope(x: Any, cos: Any, sin: Any) -> Any:
    a, b = np.split(x, 2, axis=-1)
    return np.concatenate([a * cos - b * sin, b * cos + a * sin], axis=-1)


def matmul(a: Any, b: Any) -> Any:
    return a @ b


def linear(x: Any, weight: Any, bias: Any = None) -> Any:
    return x @ weight.T + (0 if bias is None else bias)


def attention(
    q: Any,
    k: Any,
    v: Any,
    causal: bool = False,
    scale: float | None = None,
    mask: Any = None,
    window: int | None = None,
    softcap: float | None = None,
    sinks: Any = None,
    return_lse: bool = False,
) -> Any:
    k, v = (np.repeat(each, q.shape[-3] // each.shape[-3], axis=-3) for each in (k, v))
    queries, keys = q.shape[-2], k.shape[-2]
    scores = q @ k.swapaxes(-1, -2) * (q.shape[-1] ** -0.5 if scale is None else scale)
    scores = scores if softcap is None else softcap * np.tanh(scores / softcap)
    if is_float(mask):
        scores, mask = scores + mask, mask != -np.inf
    age = np.arange(keys - queries, keys)[:, None] - np.arange(keys)
    kept = ((age >= 0) & (age < (window or np.inf)) if causal or window else True) & (True if mask is None else mask)
    sink = np.broadcast_to(-np.inf if sinks is None else sinks[:, None, None], (*q.shape[:-1], 1))
    scores = np.concatenate([np.where(kept, scores, -np.inf), sink], -1)
    result = softmax(scores, scores != -np.inf)[..., :-1] @ v
    return (result, np.logaddexp.reduce(scores, -1)) if return_lse else result


def varlen_attention(
    q: Any, k: Any, v: Any, q_offsets: Any, k_offsets: Any, *rest: Any, return_lse: bool = False, **options: Any
) -> Any:
    result, lse = np.zeros((*q.shape[:2], v.shape[2])), np.full(q.shape[:2], -np.inf)
    for queries, keys in zip(_slices(q_offsets), _slices(k_offsets), strict=True):
        parts = [each.swapaxes(0, 1) for each in (q[queries], k[keys], v[keys])]
        found = attention(*parts, *rest, **options | {"return_lse": True})
        result[queries], lse[queries] = (each.swapaxes(0, 1) for each in found)
    return (result, lse) if return_lse else result


def paged_attention(
    q: Any,
    k_cache: Any,
    v_cache: Any,
    table: Any,
    lengths: Any,
    q_offsets: Any = None,
    scale: float | None = None,
    k_scale: Any = 1,
    v_scale: Any = 1,
    **options: Any,
) -> Any:
    slots = k_cache.shape[1]
    places = [
        (pages[n // slots], n % slots) for pages, length in zip(table, lengths, strict=True) for n in range(length)
    ]
    k, v = (
        cache[*np.array(places, int).reshape(-1, 2).T] * np.reshape(factor, (-1, 1))
        for cache, factor in ((k_cache, k_scale), (v_cache, v_scale))
    )
    q_offsets = range(len(q) + 1) if q_offsets is None else q_offsets
    return varlen_attention(q, k, v, q_offsets, [0, *np.cumsum(lengths)], True, scale, **options)


def _slices(offsets: Any) -> list[slice]:
    return [slice(*ends) for ends in pairwise(offsets)]


def scaled_matmul(a: Any, b: Any, a_scale: Any, b_scale: Any) -> Any:
    """With a scale for each row and each column."""
    return (a * a_scale) @ (b * b_scale)


def grouped_linear(x: Any, weight: Any, offsets: Any) -> Any:
    result = np.zeros((len(x), weight.shape[1]))
    for rows, matrix in zip(_slices(offsets), weight, strict=True):
        result[rows] = x[rows] @ matrix.T
    return result


def moe(x: Any, gate_up: Any, down: Any, experts: Any, weights: Any) -> Any:
    result = np.zeros_like(x)
    for expert, (first, second) in enumerate(zip(gate_up, down, strict=True)):
        tokens, choices = np.nonzero(experts == expert)
        answers = swiglu(*np.split(x[tokens] @ first.T, 2, axis=1)) @ second.T
        np.add.at(result, tokens, answers * weights[tokens, choices, None])
    return result


def gated_delta_rule(q: Any, k: Any, v: Any, g: Any, beta: Any, state: Any = None, scale: float | None = None) -> Any:
    q, k = (np.repeat(each, v.shape[2] // each.shape[2], axis=2) for each in (q, k))
    state = np.zeros((len(v), v.shape[2], k.shape[3], v.shape[3])) if state is None else state
    result = np.zeros_like(v)
    for t in range(v.shape[1]):
        state = state * np.exp(g[:, t, :, None, None])
        error = v[:, t] - np.einsum("bhk,bhkv->bhv", k[:, t], state)
        state = state + np.einsum("bh,bhk,bhv->bhkv", beta[:, t], k[:, t], error)
        result[:, t] = np.einsum("bhk,bhkv->bhv", q[:, t], state)
    return result * (q.shape[3] ** -0.5 if scale is None else scale), state


def chances(row: Any, temperature: float = 1.0, top_k: Any = None, top_p: Any = None, min_p: Any = None) -> Any:
    """That `sample` gives each token of one row."""
    order = sort(row, descending=True)[1][: (top_k or None) if temperature else 1]
    shares = softmax((row[order] - row.max()) / (temperature or 1))
    is_kept = (shares.cumsum() - shares < (2 if top_p in (None, 1) else top_p)) & (shares >= (min_p or 0) * shares[0])
    is_kept[0], result = True, np.zeros(len(row))
    result[order[is_kept]] = shares[is_kept] / shares[is_kept].sum()
    return result


def sample(logits: Any, seed: int, *settings: Any) -> Any:
    """For settings that leave one token in each row."""
    found = np.apply_along_axis(chances, -1, logits, *settings)
    assert (found.max(-1) == 1).all()
    return found.argmax(-1)


def cross_entropy(logits: Any, labels: Any, ignore_index: int = -100) -> Any:
    is_word = (labels >= 0) & (labels < logits.shape[-1])
    picked = np.where(np.arange(logits.shape[-1]) == labels[..., None], logits, 0).sum(-1)
    return np.where(labels == ignore_index, 0, np.where(is_word, np.logaddexp.reduce(logits, -1) - picked, np.nan))


def linear_cross_entropy(x: Any, weight: Any, labels: Any, ignore_index: int = -100) -> Any:
    return cross_entropy(x @ weight.T, labels, ignore_index).sum() / (labels != ignore_index).sum()


def cumsum(x: Any) -> Any:
    return x.cumsum(-1)


def argmax(x: Any) -> Any:
    return x.argmax(-1)


def sort(x: Any, descending: bool = False) -> Any:
    if descending:  # Reversed twice, so that ties keep their order.
        indices = x.shape[-1] - 1 - np.argsort(x[..., ::-1], stable=True)[..., ::-1]
    else:
        indices = np.argsort(x, stable=True)
    return np.take_along_axis(x, indices, -1), indices


def topk(x: Any, k: int) -> Any:
    return tuple(each[..., :k] for each in sort(x, descending=True))


def is_float(array: object) -> bool:
    return isinstance(array, np.ndarray) and array.dtype.kind not in "iub"


def as_tuple(results: Any) -> tuple[Any, ...]:
    return results if isinstance(results, tuple) else (results,)


def expected(name: str, *arguments: Any, **options: Any) -> tuple[Any, ...]:
    """The op's results."""
    wide = [each.astype(np.float64) if is_float(each) else each for each in arguments]
    options = {key: each.astype(np.float64) if is_float(each) else each for key, each in options.items()}
    with np.errstate(all="ignore"):
        return tuple(map(np.asarray, as_tuple(globals()[name](*wide, **options))))


def arguments_for(name: str, shape: tuple[int, ...], dtype: Any = np.float32) -> list[Any]:
    """The first has the shape, with axes for heads where the op has them. Products give 19 columns.

    The ops that take offsets or experts, and the delta rule, need a shape of two axes.
    """
    *leading, width = shape
    half, keys, rows = (*leading, width // 2), (*leading[:-1], 1, 37, width), math.prod(leading)
    shapes: dict[str, list[tuple[int, ...]]] = {
        "rmsnorm": [shape, (width,)],
        "layernorm": [shape, (width,), (width,)],
        "swiglu": [shape, shape],
        "gelu_residual": [shape, shape],
        "rope": [shape, half, half],
        "matmul": [shape, (width, 19)],
        "scaled_matmul": [(rows, width), (width, 19), (rows, 1), (1, 19)],
        "linear_cross_entropy": [shape, (19, width)],
        "linear": [shape, (19, width), (19,)],
        "attention": [(*leading[:-1], 1, *leading[-1:], width), keys, keys],
        "varlen_attention": [(rows, 2, width), (37, 1, width), (37, 1, width)],
        "paged_attention": [(rows, 2, width), (9, 16, 1, width), (9, 16, 1, width)],
        "grouped_linear": [shape, (3, 19, width)],
        "moe": [shape, (3, 38, width), (3, width, 19)],
        "gated_delta_rule": [(1, rows, 2, width)] * 3 + [(1, rows, 2)] * 2,
    }
    kind = dtype.numpy if isinstance(dtype, DType) else dtype
    arrays = [np.random.default_rng(seed).standard_normal(each) for seed, each in enumerate(shapes.get(name, [shape]))]
    if name == "scaled_matmul":
        return [each.astype(f8e4m3.numpy if place < 2 else kind) for place, each in enumerate(arrays)]
    if name == "moe":
        arrays[1:] = [each / math.sqrt(max(1, width)) for each in arrays[1:]]
    if name == "gated_delta_rule":
        q, k, v, g, beta = arrays
        arrays = [q, k / np.linalg.norm(k, axis=3, keepdims=True), v, -abs(g) / 8, 1 / (1 + np.exp(beta))]
    random, offsets = np.random.default_rng(9), np.array([0, rows // 3, rows // 3, rows], np.int32)
    extras: dict[str, list[Any]] = {
        "softmax": [random.random(shape) < 0.8],
        "attention": [True],
        "topk": [min(5, width)],
        "varlen_attention": [offsets, np.array([0, 20, 22, 37], np.int32), True],
        "paged_attention": [random.integers(0, 9, (rows, 3), np.int32), random.integers(1, 49, rows, np.int32)],
        "grouped_linear": [offsets],
        "moe": [random.integers(0, 3, (rows, 2)), random.random((rows, 2)).astype(kind)],
        "cross_entropy": [np.where(random.random(leading) < 0.2, -100, random.integers(0, max(1, width), leading))],
        "linear_cross_entropy": [random.integers(0, 19, leading)],
        "sample": [7, 0.8, None, 0.001],
    }
    return [each.astype(kind) for each in arrays] + extras.get(name, [])
