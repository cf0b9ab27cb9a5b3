"""Holds the ops to their f64 references."""

import numpy as np
from support import Guarded, numpy_dtype

from tilemlir import ops
from tilemlir.tools.references import arguments_for as arguments_for
from tilemlir.tools.references import as_tuple, expected, is_float

ROW_OPS = ("rmsnorm", "layernorm", "softmax", "swiglu", "gelu_residual", "rope")
FLOAT_OPS = (*ROW_OPS, "matmul", "linear", "cumsum", "attention")
ALL_OPS = (*FLOAT_OPS, "argmax", "sort", "topk")
SERVING_OPS = ("varlen_attention", "paged_attention", "grouped_linear", "moe", "gated_delta_rule", "sample")


# The error of the arithmetic, relative to the row's largest element, and that of rounding each result.
_TOLERANCES = {
    "float64": (1e-12, 0),
    "float32": (4e-6, 0),
    "float16": (4e-6, 2**-11),
    "bfloat16": (4e-6, 2**-8),
}


# Attention rounds its weights to the inputs' type, for the second product. These others round their operands likewise.
_ROUNDINGS = {"attention": 2, "varlen_attention": 2, "paged_attention": 2, "moe": 3, "gated_delta_rule": 6}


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
    slack = _ROUNDINGS.get(name, 0) * _TOLERANCES.get(arguments[0].dtype.name, (0, 0))[1]
    for actual, wanted in zip(as_tuple(results), expected(name, *arguments, **options), strict=True):
        assert_close(actual, wanted, slack)


def guarded_outputs(name, *arguments, **options):
    """They start with a value that no op gives."""
    wide = np.float64 if arguments[0].dtype == np.float64 else np.float32
    dtypes = {"argmax": [np.int64], "sample": [np.int64], "sort": [None, np.int64], "topk": [None, np.int64]}.get(
        name, [None, wide] if name == "gated_delta_rule" or options.get("return_lse") else [None]
    )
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
