"""What each op means, in f64 NumPy, and example arguments for it."""

import numpy as np
from support import Guarded, normal, numpy_dtype

from tilemlir import ops

ROW_OPS = ("rmsnorm", "layernorm", "softmax", "swiglu", "gelu_residual", "rope")
FLOAT_OPS = (*ROW_OPS, "matmul", "linear", "cumsum", "attention")
ALL_OPS = (*FLOAT_OPS, "argmax", "sort", "topk")


def rmsnorm(x, weight, eps=1e-5):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps) * weight


def layernorm(x, weight, bias, eps=1e-5):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + eps) * weight + bias


def softmax(x, mask=None):
    kept = np.broadcast_to(True if mask is None else mask, x.shape)
    top = x.max(-1, keepdims=True, where=kept, initial=-np.inf)
    weights = np.exp(x - top, where=kept, out=np.zeros_like(x))
    return np.divide(weights, weights.sum(-1, keepdims=True), where=kept.any(-1, keepdims=True), out=np.zeros_like(x))


def swiglu(gate, up):
    return gate / (1 + np.exp(-gate)) * up


def gelu_residual(x, residual):
    return 0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) + residual


def rope(x, cos, sin):
    a, b = np.split(x, 2, axis=-1)
    return np.concatenate([a * cos - b * sin, b * cos + a * sin], axis=-1)


def matmul(a, b):
    return a @ b


def linear(x, weight, bias=None):
    return x @ weight.T + (0 if bias is None else bias)


def attention(q, k, v, causal=False, scale=None, mask=None):
    k, v = (np.repeat(each, q.shape[-3] // each.shape[-3], axis=-3) for each in (k, v))
    queries, keys = q.shape[-2], k.shape[-2]
    kept = np.tri(queries, keys, keys - queries if causal else keys, dtype=bool) & (True if mask is None else mask)
    return softmax(q @ k.swapaxes(-1, -2) * (q.shape[-1] ** -0.5 if scale is None else scale), kept) @ v


def cumsum(x):
    return x.cumsum(-1)


def argmax(x):
    return x.argmax(-1)


def sort(x, descending=False):
    if descending:  # Reversed twice, so that ties keep their order.
        indices = x.shape[-1] - 1 - np.argsort(x[..., ::-1], stable=True)[..., ::-1]
    else:
        indices = np.argsort(x, stable=True)
    return np.take_along_axis(x, indices, -1), indices


def topk(x, k):
    return tuple(each[..., :k] for each in sort(x, descending=True))


def is_float(array):
    return isinstance(array, np.ndarray) and array.dtype.kind not in "iub"


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def expected(name, *arguments, **options):
    """The op's results, as a tuple."""
    wide = [each.astype(np.float64) if is_float(each) else each for each in arguments]
    with np.errstate(all="ignore"):
        return tuple(map(np.asarray, as_tuple(globals()[name](*wide, **options))))


def arguments_for(name, shape, dtype=np.float32):
    """The first has the shape, with axes before it for attention. Products give 19 columns."""
    *leading, width = shape
    half, keys = (*leading, width // 2), (*leading[:-1], 1, 37, width)
    others = {
        "rmsnorm": [(width,)],
        "layernorm": [(width,), (width,)],
        "swiglu": [shape],
        "gelu_residual": [shape],
        "rope": [half, half],
        "matmul": [(width, 19)],
        "linear": [(19, width), (19,)],
        "attention": [keys, keys],
    }.get(name, [])
    first = (*leading[:-1], 1, *leading[-1:], width) if name == "attention" else shape
    arrays = [normal(*each, dtype=dtype, seed=seed) for seed, each in enumerate([first, *others])]
    extras = {"softmax": [np.random.default_rng(9).random(shape) < 0.8], "attention": [True], "topk": [min(5, width)]}
    return arrays + extras.get(name, [])


# The error of the arithmetic, relative to the row's largest element, and that of rounding each result.
_TOLERANCES = {
    "float64": (1e-12, 0),
    "float32": (4e-6, 0),
    "float16": (4e-6, 2**-11),
    "bfloat16": (4e-6, 2**-8),
}


def assert_close(actual, wanted, slack=0.0):
    """`slack` is a further error, relative to the row's largest element."""
    assert actual.shape == wanted.shape
    if not is_float(actual):
        np.testing.assert_array_equal(actual, wanted)
        return
    of_row, of_element = _TOLERANCES[actual.dtype.name]
    actual, wanted = np.atleast_1d(actual.astype(np.float64), wanted)
    finite = np.isfinite(wanted)
    np.testing.assert_array_equal(actual[~finite], wanted[~finite])
    size = np.where(finite, np.abs(wanted), 0)
    # A short row may hold nothing but sums that cancelled, so there the whole array gives the scale.
    scale = size.max(-1 if size.shape[-1] >= 16 else None, keepdims=True, initial=0)
    allowed = (of_row + slack) * scale + of_element * size + (2**-25 if of_element == 2**-11 else 0)
    wrong = np.argwhere(finite & ~(np.abs(actual - np.where(finite, wanted, 0)) <= allowed))
    if len(wrong):
        first = tuple(wrong[0].tolist())
        raise AssertionError(f"{len(wrong)} wrong elements; at {first}, {actual[first]} should be {wanted[first]}")


def assert_right(name, results, arguments, **options):
    # Attention rounds its weights to the inputs' type, for the second product.
    slack = 2 * _TOLERANCES[arguments[0].dtype.name][1] if name == "attention" else 0
    for actual, wanted in zip(as_tuple(results), expected(name, *arguments, **options), strict=True):
        assert_close(actual, wanted, slack)


def guarded_outputs(name, *arguments, **options):
    """They start with a value that no op gives."""
    dtypes = {"argmax": [np.int64], "sort": [None, np.int64], "topk": [None, np.int64]}.get(name, [None])
    return [
        Guarded(wanted.shape, numpy_dtype(dtype or arguments[0].dtype), -99)
        for wanted, dtype in zip(expected(name, *arguments, **options), dtypes, strict=True)
    ]


def check(name, *arguments, **options):
    """Runs an op into guarded outputs, and holds it to f64 and to leaving its inputs alone. Gives the result."""
    inputs = [(each, each.tobytes()) for each in (*arguments, *options.values()) if isinstance(each, np.ndarray)]
    outputs = guarded_outputs(name, *arguments, **options)
    out = tuple(each.array for each in outputs)
    result = getattr(ops, name)(*arguments, **options, out=out if len(out) > 1 else out[0])
    assert all(returned is given for returned, given in zip(as_tuple(result), out, strict=True))
    for each in outputs:
        each.check()
    assert all(array.tobytes() == before for array, before in inputs), "an input was written"
    assert_right(name, result, arguments, **options)
    return result
