"""The gradients of `tilemlir.ops`, against PyTorch's in f64."""

import math
import sys
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import refused
from torch.autograd import forward_ad
from torch_harness import assert_close, normal

import tilemlir as tm
from tilemlir import ops
from tilemlir.runtime import settings
from tilemlir.torch import _gradients

pytestmark = pytest.mark.behaviour

TOLERANCES = {torch.float64: 1e-12, torch.float32: 2e-5, torch.bfloat16: 2e-2}


def masked_softmax(x, mask=None):
    if mask is None:
        return x.softmax(-1)
    return x.masked_fill(~mask & mask.any(-1, keepdim=True), -math.inf).softmax(-1) * mask


def rope(x, cos, sin):
    a, b = x[..., : x.shape[-1] // 2], x[..., x.shape[-1] // 2 :]
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)


def attention(q, k, v, causal=False, scale=None, mask=None):
    k, v = (each.repeat_interleave(q.shape[-3] // k.shape[-3], -3) for each in (k, v))
    kept = torch.ones(q.shape[-2], k.shape[-2], dtype=torch.bool)
    kept = kept.tril(k.shape[-2] - q.shape[-2]) if causal else kept
    return masked_softmax(q @ k.mT * (scale or q.shape[-1] ** -0.5), kept if mask is None else kept & mask) @ v


ORACLES = {
    "rmsnorm": lambda x, weight: F.rms_norm(x, weight.shape, weight, 1e-5),
    "layernorm": lambda x, weight, bias: F.layer_norm(x, weight.shape, weight, bias),
    "softmax": masked_softmax,
    "rope": rope,
    "swiglu": lambda gate, up: F.silu(gate) * up,
    "gelu_residual": lambda x, residual: F.gelu(x, approximate="tanh") + residual,
    "matmul": torch.matmul,
    "linear": F.linear,
    "attention": attention,
}


def check(name, shapes, device, dtype=torch.float32, frozen=(), mask=None, prepare=lambda x: x, first=0, **options):
    inputs = [normal(shape, device, dtype, seed) for seed, shape in enumerate(shapes, first)]
    inputs[0] = prepare(inputs[0])
    exact = [each.cpu().double().clone().requires_grad_() for each in inputs]
    for index, each in enumerate(inputs):
        each.requires_grad_(index not in frozen)
    if mask is not None:
        options["mask"] = normal(mask, "cpu") > -0.5
        options["mask"][..., 1:2, :] = False
    expected = ORACLES[name](*exact, **options)
    result = getattr(ops, name)(
        *inputs, **(options if mask is None else options | {"mask": options["mask"].to(device)})
    )
    grad = normal(result.shape, device, dtype, first + 9)
    result.backward(grad)
    expected.backward(grad.cpu().double())
    assert_close(result, expected, TOLERANCES[dtype])
    for index, (ours, theirs) in enumerate(zip(inputs, exact, strict=True)):
        if index in frozen:
            assert ours.grad is None
        else:
            assert_close(ours.grad, theirs.grad, TOLERANCES[dtype])
    return [each.grad for each in inputs]


SMALL = {
    "rmsnorm": [(3, 13, 37), (37,)],
    "layernorm": [(3, 13, 37), (37,), (37,)],
    "softmax": [(3, 13, 37)],
    "rope": [(3, 13, 38), (13, 19), (3, 1, 19)],
    "swiglu": [(3, 13, 37), (37,)],
    "gelu_residual": [(3, 13, 37), (13, 1)],
    "matmul": [(3, 13, 37), (37, 21)],
    "linear": [(3, 13, 37), (21, 37), (21,)],
    "attention": [(2, 4, 13, 8), (2, 2, 21, 8), (2, 2, 21, 12)],
}


@pytest.mark.parametrize("name", SMALL)
def test_gradients(name, device):
    check(name, SMALL[name], device)


@pytest.mark.parametrize("name", SMALL)
def test_gradients_in_bf16(name, device):
    check(name, SMALL[name], device, torch.bfloat16, **({"causal": True} if name == "attention" else {}))


@pytest.mark.heavy
@pytest.mark.parametrize("name", ["layernorm", "gelu_residual", "attention"])
def test_gradients_in_f64(name, device):
    check(name, SMALL[name], device, torch.float64)


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("matmul", [(2, 1, 5, 7), (3, 7, 6)]),
        ("matmul", [(7,), (3, 7, 6)]),
        ("matmul", [(3, 5, 7), (7,)]),
        ("matmul", [(7,), (7,)]),
        ("matmul", [(5, 0), (0, 6)]),
        ("matmul", [(0, 5, 7), (7, 6)]),
        ("linear", [(7,), (5, 7)]),
        ("linear", [(0, 7), (5, 7), (5,)]),
        ("linear", [(3, 0), (5, 0), (5,)]),
        ("rmsnorm", [(3, 0, 37), (37,)]),
        ("rmsnorm", [(37,), (37,)]),
        ("swiglu", [(), ()]),
        ("gelu_residual", [(3, 13, 37), ()]),
        ("gelu_residual", [(3, 13, 37), (13, 37)]),
        ("attention", [(2, 3, 8), (1, 0, 8), (1, 0, 8)]),
    ],
    ids=str,
)
def test_broadcast_and_empty_shapes(name, shapes, device):
    check(name, shapes, device)


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("name", "frozen"),
    [
        ("layernorm", (0, 1)),
        ("rope", (1, 2)),
        ("attention", (0, 1)),
        ("linear", (1,)),
        ("matmul", (0,)),
        ("gelu_residual", (0,)),
    ],
)
def test_only_some_inputs_need_gradients(name, frozen, device):
    for first in range(4):
        check(name, SMALL[name], device, frozen=frozen, first=first)


@pytest.mark.heavy
@pytest.mark.parametrize("name", SMALL)
def test_repeated_steps_take_new_values(name, device):
    for first in range(5):
        check(name, SMALL[name], device, first=first)


@pytest.mark.heavy
@pytest.mark.parametrize("name", ["rmsnorm", "attention"])
def test_a_repeated_step_checks_and_launches_nothing_in_python(name, device):
    inputs, ran = [normal(shape, device).requires_grad_() for shape in SMALL[name]], []
    grad = torch.ones_like(getattr(ops, name)(*inputs))
    for last in (False, False, False, True):
        sys.setprofile((lambda frame, event, _: ran.append(frame.f_globals["__name__"])) if last else None)
        torch.autograd.grad(getattr(ops, name)(*inputs), inputs, grad)
        sys.setprofile(None)
    assert "tilemlir.torch._autograd" in ran
    assert {"tilemlir.torch._gradients", "tilemlir.runtime.allocation", "tilemlir.ops._watching"}.isdisjoint(ran)


@pytest.mark.heavy
def test_repeated_calls_tell_one_tensor_from_two_views_and_see_transforms(device):
    x, plain = normal((3, 13, 37), device).requires_grad_(), normal((3, 13, 37), device, seed=1)
    for _ in range(4):
        ops.swiglu(up=x, gate=x), ops.softmax(plain)
    gate, up = (x.detach().requires_grad_() for _ in range(2))
    found = torch.autograd.grad(ops.swiglu(up=up, gate=gate), (gate, up), plain)
    torch.testing.assert_close(found, torch.autograd.grad(F.silu(gate) * up, (gate, up), plain))
    torch.testing.assert_close(torch.func.grad(lambda y: (y * ops.softmax(plain)).sum())(plain), plain.softmax(-1))


def test_only_what_a_gradient_reads_is_kept(device):
    def kept(op, *inputs):
        saved = []
        with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None):
            op(*inputs)
        return [index for index, each in enumerate(inputs) if any(each is other for other in saved)]

    x, weight, bias = (normal(shape, device) for shape in SMALL["linear"])
    assert kept(ops.linear, x.requires_grad_(), weight, bias.requires_grad_()) == [1]
    assert kept(ops.linear, x, weight.requires_grad_(), bias) == [0, 1]
    x, cos, sin = (normal(shape, device) for shape in SMALL["rope"])
    assert kept(ops.rope, x.requires_grad_(), cos, sin) == [1, 2]


@pytest.mark.heavy
def test_a_weight_counts_each_element_of_streamed_rows_once(device):
    check("rmsnorm", [(2100, 1025), (1025,)], device)


def test_masked_softmax(device):
    check("softmax", SMALL["softmax"], device, mask=(13, 37))


def test_masked_causal_attention(device):
    check("attention", SMALL["attention"], device, mask=(2, 1, 13, 21), causal=True, scale=0.5)


@pytest.mark.heavy
@pytest.mark.parametrize(("queries", "keys"), [(301, 431), (431, 301)])
def test_attention_over_many_tiles_repeats_its_bits(queries, keys, device):
    run = partial(check, "attention", [(4, queries, 16), (2, keys, 16), (2, keys, 16)], device, causal=True)
    assert all(map(torch.equal, run(), run()))


@pytest.mark.heavy
def test_weight_gradients_do_not_depend_on_the_threads(device):
    run, threads = partial(check, "layernorm", [(3, 700, 37), (37,), (37,)], device), tm.get_num_threads()
    first = run()
    tm.set_num_threads(1)
    try:
        assert all(map(torch.equal, first, run()))
    finally:
        tm.set_num_threads(threads)


@pytest.mark.parametrize(
    ("name", "prepare"),
    [("layernorm", lambda x: x + 1e4), ("swiglu", lambda x: x * 100), ("gelu_residual", lambda x: x * 100)],
)
def test_large_inputs(name, prepare, device):
    check(name, SMALL[name], device, prepare=prepare)


@pytest.mark.parametrize("axis", [-1, 1])
@pytest.mark.parametrize("name", ["cumsum", "sort", "topk"])
def test_scans_and_orderings(name, axis, device):
    x, arguments = normal((3, 13, 37), device).requires_grad_(), (4,) * (name == "topk")
    results = getattr(ops, name)(x, *arguments, axis=axis), getattr(torch, name)(x.double(), *arguments, dim=axis)
    results = [each if name == "cumsum" else each[0] for each in results]
    grad = normal(results[0].shape, device, seed=1)
    assert_close(*(torch.autograd.grad(each, x, grad.to(each.dtype))[0] for each in results), 2e-6)


def test_indices_have_no_gradient_to_lose(device):
    x = normal((3, 5), device).requires_grad_()
    assert torch.equal(ops.argmax(x), x.argmax(-1))


def test_nothing_drops_a_gradient_in_silence(device):
    x, weight, out = normal((3, 13, 37), device), normal(37, device).requires_grad_(), torch.zeros(3, 13, 37)
    with refused("'weight' requires a gradient, which `out=` would lose", tm.ArgumentError):
        ops.rmsnorm(x, weight, out=out)  # here
    assert not out.any()
    with refused("'x' must be a tensor, not a ndarray", tm.ArgumentError):
        ops.rmsnorm(np.ones((3, 37)), weight)  # here
    with refused("'bias' must be a tensor, not a ndarray", tm.ArgumentError):
        ops.layernorm(x, weight, np.ones(37))  # here
    with refused("'weight' must have the shape", tm.ArgumentError):
        ops.rmsnorm(x, weight[1:])  # here
    (first,) = torch.autograd.grad(ops.rmsnorm(x, weight).square().sum(), weight, create_graph=True)
    with pytest.raises(tm.ArgumentError, match="no second derivative"):
        (first.sum() + weight.sum()).backward()
    with forward_ad.dual_level(), refused("no forward-mode derivative", tm.ArgumentError):
        ops.swiglu(x, forward_ad.make_dual(x, x))  # here
    with pytest.raises(tm.ArgumentError, match="no forward-mode derivative"):
        torch.func.jvp(ops.softmax, (x,), (x,))


def test_a_changed_input_is_noticed(device):
    x = normal((3, 13, 37), device).requires_grad_() * 2
    result = ops.swiglu(x, x)
    ops.softmax(x.detach(), out=x.detach())
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


def test_autocast_lowers_no_precision(device):
    inputs = [normal(shape, device).requires_grad_() for shape in SMALL["linear"]]
    plain = ops.linear(*inputs)
    with torch.autocast(device, torch.bfloat16):
        result = ops.linear(*inputs)
        grads = torch.autograd.grad(result.sum(), inputs)
    assert torch.equal(result, plain) and all(map(torch.equal, grads, torch.autograd.grad(plain.sum(), inputs)))


def test_the_backward_follows_the_settings_of_the_forward(device, monkeypatch):
    seen = []
    monkeypatch.setattr(_gradients, "backwards", lambda *_, **__: seen.append(settings.CURRENT.get().reproducible))
    x = normal((3, 13, 37), device).requires_grad_()
    with tm.reproducible():
        result = ops.swiglu(x, x)
    result.sum().backward()
    ops.swiglu(x, x).sum().backward()
    assert seen == [True, False]
