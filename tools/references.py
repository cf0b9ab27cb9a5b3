"""What each op means, in f64 NumPy, and example arguments for it. It shares no code with the ops."""

from typing import Any

import numpy as np

from tilemlir.dtypes import DType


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


def attention(q: Any, k: Any, v: Any, causal: bool = False, scale: float | None = None, mask: Any = None) -> Any:
    k, v = (np.repeat(each, q.shape[-3] // each.shape[-3], axis=-3) for each in (k, v))
    queries, keys = q.shape[-2], k.shape[-2]
    kept = np.tri(queries, keys, keys - queries if causal else keys, dtype=bool) & (True if mask is None else mask)
    return softmax(q @ k.swapaxes(-1, -2) * (q.shape[-1] ** -0.5 if scale is None else scale), kept) @ v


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
    with np.errstate(all="ignore"):
        return tuple(map(np.asarray, as_tuple(globals()[name](*wide, **options))))


def arguments_for(name: str, shape: tuple[int, ...], dtype: Any = np.float32) -> list[Any]:
    """The first has the shape, with axes before it for attention. Products give 19 columns."""
    *leading, width = shape
    half, keys = (*leading, width // 2), (*leading[:-1], 1, 37, width)
    shapes: dict[str, list[tuple[int, ...]]] = {
        "rmsnorm": [(width,)],
        "layernorm": [(width,), (width,)],
        "swiglu": [shape],
        "gelu_residual": [shape],
        "rope": [half, half],
        "matmul": [(width, 19)],
        "linear": [(19, width), (19,)],
        "attention": [keys, keys],
    }
    first = (*leading[:-1], 1, *leading[-1:], width) if name == "attention" else shape
    kind = dtype.numpy if isinstance(dtype, DType) else dtype
    arrays = [
        np.random.default_rng(seed).standard_normal(each).astype(kind)
        for seed, each in enumerate([first, *shapes.get(name, [])])
    ]
    extras: dict[str, list[Any]] = {
        "softmax": [np.random.default_rng(9).random(shape) < 0.8],
        "attention": [True],
        "topk": [min(5, width)],
    }
    return arrays + extras.get(name, [])
