"""What all ops promise about their arguments: kinds of array, axes, strides, `out=`, and errors."""

import numpy as np
import pytest
import torch
from ops_oracle import ALL_OPS, FLOAT_OPS, ROW_OPS, arguments_for, as_tuple, assert_right, check
from support import Guarded, assert_same, normal, scattered

import tilemlir as tm
from tilemlir import ops

pytestmark = pytest.mark.behaviour

SHAPE = (17, 66)


def to_torch(value):
    if not isinstance(value, np.ndarray):
        return value
    return torch.from_numpy(value.view(np.int16)).view(torch.bfloat16) if value.itemsize == 2 else torch.tensor(value)


def to_numpy(tensor):
    return tensor.view(torch.int16).numpy().view(tm.bf16.numpy) if tensor.dtype == torch.bfloat16 else tensor.numpy()


@pytest.mark.parametrize("dtype", [tm.f32, tm.bf16], ids=lambda dtype: dtype.name)
@pytest.mark.parametrize("name", ALL_OPS)
def test_results_are_like_the_first_input(name, dtype):
    arguments = arguments_for(name, SHAPE, dtype)
    arrays = as_tuple(getattr(ops, name)(*arguments))
    assert_right(name, arrays, arguments)
    assert arrays[0].dtype == (np.int64 if name == "argmax" else dtype.numpy)
    for convert_rest in (to_torch, lambda value: value):
        tensors = as_tuple(getattr(ops, name)(to_torch(arguments[0]), *map(convert_rest, arguments[1:])))
        for tensor, array in zip(tensors, arrays, strict=True):
            assert type(tensor) is torch.Tensor
            assert_same(to_numpy(tensor), array)


@pytest.mark.parametrize("name", ALL_OPS)
def test_leading_axes(name):
    check(name, *arguments_for(name, (2, 3, 5, 66)))
    if name != "attention":
        check(name, *arguments_for(name, (66,)))


@pytest.mark.parametrize("name", ["linear", "matmul"])
def test_leading_axes_that_are_not_one_run_of_rows(name):
    x, *others = arguments_for(name, (5, 3, 66))
    check(name, x.swapaxes(0, 1), *others)
    out = Guarded((3, 5, 19))
    assert_right(name, getattr(ops, name)(x, *others, out=out.array.swapaxes(0, 1)), [x, *others])
    out.check()


@pytest.mark.parametrize("name", ALL_OPS)
def test_any_strides(name):
    arguments = arguments_for(name, SHAPE)
    out = tuple(scattered(np.zeros_like(each)) for each in as_tuple(getattr(ops, name)(*arguments)))
    getattr(ops, name)(*map(scattered, arguments), out=out if len(out) > 1 else out[0])
    assert_right(name, out, arguments)


def square_arguments(name):
    """Such that the result has the first one's shape."""
    if name in ("matmul", "linear"):
        return [normal(66, 66), normal(66, 66, seed=1)]
    return arguments_for(name, (66, 66))


OVERLAPS = {
    "the same object": lambda x, memory: x,
    "an equal view": lambda x, memory: x[...],
    "one element on": lambda x, memory: memory[x.shape[-1] + 1 :][: x.size].reshape(x.shape),
    "one row on": lambda x, memory: memory[2 * x.shape[-1] :][: x.size].reshape(x.shape),
    "one row back": lambda x, memory: memory[: x.size].reshape(x.shape),
    "transposed": lambda x, memory: x.swapaxes(-1, -2),
    "reversed": lambda x, memory: x[..., ::-1, :],
}


@pytest.mark.parametrize("name", FLOAT_OPS)
def test_out_may_overlap_the_first_input(name):
    first, *others = square_arguments(name)
    for overlap in OVERLAPS.values():
        memory = Guarded(first.size + 2 * 66)
        x = memory.array[66:-66].reshape(first.shape)
        x[...] = first
        out = overlap(x, memory.array)
        assert getattr(ops, name)(x, *others, out=out) is out
        assert_right(name, out, [first, *others])
        memory.check()


@pytest.mark.parametrize("name", [name for name in FLOAT_OPS if name != "cumsum"])
def test_out_may_overlap_any_other_input(name):
    arguments = square_arguments(name) + ([normal(66, seed=2)] if name == "linear" else [])
    for index, argument in enumerate(arguments):
        if index and isinstance(argument, np.ndarray):
            memory = Guarded(arguments[0].shape)
            inside = memory.array.reshape(-1).view(argument.dtype)[: argument.size].reshape(argument.shape)
            inside[...] = argument
            getattr(ops, name)(*arguments[:index], inside, *arguments[index + 1 :], out=memory.array)
            assert_right(name, memory.array, arguments)
            memory.check()


def test_out_may_overlap_an_input_that_is_broadcast(target):
    x = normal(66, 66)
    inputs = [x.copy(), x[0].copy()]
    assert_right("swiglu", ops.swiglu(x, x[0], out=x), inputs)


def test_tensors_may_overlap_too():
    x, weight = arguments_for("rmsnorm", (66, 66))
    for view in (lambda tensor: tensor, lambda tensor: tensor.T):
        tensor = torch.tensor(x)
        assert_right("rmsnorm", ops.rmsnorm(tensor, torch.tensor(weight), out=view(tensor)).numpy(), [x, weight])


def test_orderings_may_write_over_their_input(target):
    first = np.random.default_rng(0).integers(-9, 9, SHAPE)
    x = first.copy()
    assert_right("sort", ops.sort(x, out=(x, np.empty_like(x))), [first])
    x = first.copy()
    assert_right("sort", ops.sort(x, out=(np.empty_like(x), x)), [first])
    x = first.copy()
    assert_right("topk", ops.topk(x, 5, out=(x[::-1, :5], np.empty((17, 5), np.int64))), [first, 5])
    x = first.copy()
    assert_right("argmax", ops.argmax(x, out=x[0, :17]), [first])


def test_out_may_have_another_float_type(target):
    arguments = arguments_for("rmsnorm", SHAPE, tm.bf16)
    assert_right("rmsnorm", ops.rmsnorm(*arguments, out=np.empty(SHAPE, np.float32)), arguments)


@pytest.mark.parametrize("name", ALL_OPS)
def test_no_rows(target, name):
    arguments = arguments_for(name, (0, 66))
    check(name, *arguments)
    assert_right(name, getattr(ops, name)(*arguments), arguments)


@pytest.mark.parametrize("name", [*ROW_OPS, "cumsum", "sort", "topk"])
def test_rows_of_no_elements(target, name):
    assert all(result.shape == (17, 0) for result in as_tuple(getattr(ops, name)(*arguments_for(name, (17, 0)))))


@pytest.mark.parametrize("name", ["matmul", "linear"])
def test_products_of_no_terms(target, name):
    check(name, *arguments_for(name, (17, 0)))


X, W, Q = normal(4, 6), normal(6), normal(1, 4, 5, 8)
REFUSALS = {
    "'x' must be an array": lambda: ops.softmax([1.0, 2.0]),
    "'x' must hold floats, not i32": lambda: ops.rmsnorm(X.astype(np.int32), W),
    "'x' must have at least 1 ax": lambda: ops.cumsum(np.zeros(())),
    r"'weight' must have the shape \(6,\), not \(5,\)": lambda: ops.rmsnorm(X, W[:5]),
    r"'bias' must have the shape \(6,\), not \(4, 6\)": lambda: ops.layernorm(X, W, X),
    "'eps' must be a number": lambda: ops.rmsnorm(X, W, "small"),
    "'mask' must have the dtype bool": lambda: ops.softmax(X, X),
    "'up' .* does not broadcast": lambda: ops.swiglu(X, X.T),
    "'residual' .* does not broadcast": lambda: ops.gelu_residual(W, X),
    "'x' must have an even last axis": lambda: ops.rope(X[:, :5], W[:2], W[:2]),
    "'cos' .* does not broadcast": lambda: ops.rope(X, X, X),
    "'b' .* does not multiply": lambda: ops.matmul(X, X),
    "'b' .* leading axes do not broadcast": lambda: ops.matmul(normal(2, 4, 6), normal(3, 6, 4)),
    r"'weight' must have the shape \(outputs, 6\)": lambda: ops.linear(X, X.T),
    r"'bias' must have the shape \(4,\)": lambda: ops.linear(X, X, W),
    "'k' has 3 heads, which must divide the 4": lambda: ops.attention(Q, Q[:, :3], Q[:, :3]),
    "'k' .* batch and size": lambda: ops.attention(Q, Q[..., :7], Q),
    "'v' .* must match": lambda: ops.attention(Q, Q, Q[:, :, :4]),
    "'mask' .* does not broadcast": lambda: ops.attention(Q, Q, Q, mask=X > 0),
    "'x' .* no largest element": lambda: ops.argmax(X[:, :0]),
    "'k' must be an integer from 0 to the width 6, not 7": lambda: ops.topk(X, 7),
    "'k' must be an integer from 0 to the width 6, not 2.0": lambda: ops.topk(X, 2.0),
    "'out' must be a pair": lambda: ops.sort(X, out=np.empty_like(X)),
    r"'out' must have the shape \(4, 6\)": lambda: ops.softmax(X, out=np.empty((4, 7), np.float32)),
    "'out' .*read-only": lambda: ops.softmax(X, out=np.broadcast_to(X.copy(), X.shape)),
    "'out' .*overlaps itself": lambda: ops.softmax(X, out=torch.zeros(6).expand(4, 6)),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals_name_the_argument_and_the_callers_line(message):
    with pytest.raises(tm.ArgumentError, match=message) as caught:
        REFUSALS[message]()
    assert caught.value.location[:2] == (__file__, REFUSALS[message].__code__.co_firstlineno)


@pytest.mark.parametrize("name", ALL_OPS)
def test_a_refusal_writes_nothing(name):
    arguments = arguments_for(name, SHAPE)
    outputs = [np.full_like(each, 7) for each in as_tuple(getattr(ops, name)(*arguments))]
    outputs[-1] = outputs[-1][..., 1:]
    with pytest.raises(tm.ArgumentError, match="'out' must have the shape"):
        getattr(ops, name)(*arguments, out=tuple(outputs) if len(outputs) > 1 else outputs[0])
    assert all((each == 7).all() for each in outputs)
