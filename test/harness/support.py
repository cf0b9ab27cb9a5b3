"""Helpers for behaviour tests: guarded arrays, exact comparisons, and checks of errors and of traces."""

import contextlib
import inspect
import linecache

import numpy as np
import pytest

import tilemlir as tm
from tilemlir import dtypes
from tilemlir.language.trace import ArraySpec
from tilemlir.language.tracing import trace
from tilemlir.runtime import targets

GUARD_ELEMENTS = 17
_GUARD_BYTE = 0xA5


def numpy_dtype(dtype):
    return dtype.numpy if isinstance(dtype, tm.DType) else np.dtype(dtype)


def flushes_subnormals(target):
    """Whether arithmetic in f32 may."""
    if target == "vulkan":
        device = targets.gpu_target(target).device("cpu")
        # Debian 12's llvmpipe promises nothing, but it keeps them.
        return not device.gpu.keeps_subnormals & 32 and "llvmpipe Mesa 22" not in device._queue.device.physical.driver
    return target.startswith("metal")


def is_subnormal(values):
    values = np.asarray(values)
    return (values != 0) & (abs(values) < np.finfo(values.dtype).smallest_normal)


class Guarded:
    """An array, `.array`, with guard zones at both ends of its buffer."""

    def __init__(self, shape, dtype=np.float32, fill=0):
        dtype = numpy_dtype(dtype)
        self._margin = GUARD_ELEMENTS * dtype.itemsize
        self._bytes = np.full(int(np.prod(shape)) * dtype.itemsize + 2 * self._margin, _GUARD_BYTE, np.uint8)
        self.array = self._bytes[self._margin : -self._margin].view(dtype).reshape(shape)
        self.array[...] = fill

    def check(self):
        zones = np.concatenate([self._bytes[: self._margin], self._bytes[-self._margin :]])
        assert (zones == _GUARD_BYTE).all(), "a guard zone was written"


def output(shape, dtype=np.float32, fill=0):
    return Guarded(shape, dtype, fill)


def run(kernel, *arguments, **options):
    """Launch a kernel, check that it left its inputs and its outputs' guard zones alone, and return the outputs."""
    inputs = [(each, each.tobytes()) for each in arguments if isinstance(each, np.ndarray)]
    outputs = [each for each in arguments if isinstance(each, Guarded)]
    kernel(*(each.array if isinstance(each, Guarded) else each for each in arguments), **options)
    for each in outputs:
        each.check()
    assert all(array.tobytes() == before for array, before in inputs), "an input was written"
    return outputs[0].array if len(outputs) == 1 else [each.array for each in outputs]


@tm.kernel
def _apply(function, inputs, outputs):
    for _ in tm.parallel(1):
        results = function(*[each[...] for each in inputs])
        for out, result in zip(outputs, results if isinstance(results, tuple) else [results], strict=True):
            out[...] = result


def result_types(function, *inputs):
    """The dtype and shape of each tile that `function` makes of the whole inputs."""
    found = []

    def probe(*arrays):
        results = function(*[each[...] for each in arrays])
        found.extend((each.dtype, each.shape) for each in (results if isinstance(results, tuple) else [results]))

    trace_of(probe, *inputs)
    return found


def evaluate(function, *inputs):
    """What `function` makes of the whole inputs in a kernel, as arrays of the dtypes and shapes that it gives."""
    outputs = [Guarded(shape, dtype) for dtype, shape in result_types(function, *inputs)]
    _apply(function, inputs, tuple(each.array for each in outputs))
    for each in outputs:
        each.check()
    return outputs[0].array if len(outputs) == 1 else [each.array for each in outputs]


def assert_same(actual, expected):
    """Equal dtypes, shapes and bits, apart from those of NaNs."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if actual.dtype.kind in "iub":
        np.testing.assert_array_equal(actual, expected)
        return
    with np.errstate(invalid="ignore"):
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(np.signbit(actual) & (actual == 0), np.signbit(expected) & (expected == 0))


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(numpy_dtype(dtype))


def scattered(value):
    """An array's values with its axes in another order, gaps, and one negative stride."""
    if not isinstance(value, np.ndarray):
        return value
    spread = np.zeros((*value.shape[::-1], 2), value.dtype)[..., 0].T[..., ::-1]
    spread[...] = value
    return spread


def trace_of(function, *arguments, reproducible=False):
    def abstract(value):
        if isinstance(value, tuple):
            return tuple(map(abstract, value))
        return ArraySpec(dtypes.from_numpy(value.dtype), value.shape) if isinstance(value, np.ndarray) else value

    bound = inspect.signature(function).bind(*map(abstract, arguments))
    bound.apply_defaults()
    return trace(function, bound.arguments, reproducible)


@contextlib.contextmanager
def refused(match, kind=tm.TraceError):
    """Expect an error that points at a line which ends in `# here`."""
    with pytest.raises(kind, match=match) as caught:
        yield
    file, line, _ = caught.value.location
    assert linecache.getline(file, line).rstrip().endswith("# here"), str(caught.value)
