"""The gradients of attention's forms, of experts and of the delta rule, against differences of their f64 references."""

import math

import numpy as np
import pytest
import torch
from support import normal

import tilemlir as tm
from tilemlir import ops
from tilemlir.tools.references import arguments_for, as_tuple, expected, is_float
from tilemlir.torch import _attention_gradients

pytestmark = pytest.mark.behaviour

_STEP = 1e-6
TOLERANCES = {torch.float64: 1e-6, torch.float32: 1e-4, torch.bfloat16: 4e-2}


def check(name, arguments, device, dtype=torch.float32, **options):
    """Along a random direction for each array of floats. Gives their gradients."""
    given = {**dict(enumerate(arguments)), **options}
    tensors = {key: torch.from_numpy(each).to(device) for key, each in given.items() if isinstance(each, np.ndarray)}
    inputs = {key: each.to(dtype).requires_grad_() for key, each in tensors.items() if is_float(given[key])}
    given |= {key: each.detach().double().cpu().numpy() for key, each in inputs.items()}

    def call(function, values):
        return as_tuple(
            function(*(values[key] for key in range(len(arguments))), **{key: values[key] for key in options})
        )

    results = call(getattr(ops, name), given | tensors | inputs)
    grads = [torch.from_numpy(normal(*each.shape, seed=7)).to(each) * each.isfinite() for each in results]
    found = dict(zip(inputs, torch.autograd.grad(results, list(inputs.values()), grads), strict=True))
    for key, gradient in found.items():
        direction = normal(*gradient.shape, dtype=float, seed=8)
        sides = [
            call(lambda *a, **k: expected(name, *a, **k), given | {key: given[key] + step * direction})
            for step in (_STEP, -_STEP)
        ]
        with np.errstate(invalid="ignore"):
            slopes = [np.nan_to_num((up - down) / (2 * _STEP)) for up, down in zip(*sides, strict=True)]
        wanted = sum((slope * grad.double().cpu().numpy()).sum() for slope, grad in zip(slopes, grads, strict=True))
        terms = gradient.double().cpu().numpy() * direction
        assert abs(terms.sum() - wanted) <= TOLERANCES[dtype] * (np.sqrt((terms**2).sum()) + 0.1), (
            key,
            terms.sum(),
            wanted,
        )
    return found


def qkv(queries=40, keys=70):
    return [
        normal(2, heads, length, 16, seed=seed)
        for seed, (heads, length) in enumerate([(4, queries), (2, keys), (2, keys)])
    ]


@pytest.mark.parametrize("by_head", [False, True])
def test_attention_with_its_keywords(device, monkeypatch, by_head):
    monkeypatch.setattr(_attention_gradients, "_has_heads_enough", lambda _: by_head)
    check("attention", qkv(), device, window=21, softcap=3.0, sinks=normal(4), return_lse=True)


def test_a_learned_bias(device):
    bias = normal(4, 1, 70)
    bias[1], bias[2, :, 5] = -math.inf, -math.inf
    assert not check("attention", qkv(), device, mask=bias, causal=True)["mask"][1].any()


@pytest.mark.cpu_only
def test_a_mask_so_low_that_the_log_sum_exp_is_rounded(interpreter):
    q, k, v = (torch.from_numpy(each).requires_grad_() for each in qkv(3, 8))
    ops.attention(q, k, v, mask=torch.full((8,), -1e30)).sum().backward()
    torch.testing.assert_close(v.grad, torch.full_like(v, 2 * 3 / 8))


@pytest.mark.cpu_only
def test_a_key_that_no_query_keeps_may_be_nan(interpreter):
    q, k, v = map(torch.from_numpy, qkv(3, 8))
    k[:, :, 5] = v[:, :, 5] = math.nan
    result = ops.attention(*(each.requires_grad_() for each in (q, k, v)), mask=torch.arange(8) != 5)
    assert all(each.isfinite().all() for each in torch.autograd.grad(result.sum(), (q, k, v)))


def test_varlen_attention_with_a_sequence_of_no_queries(device):
    q, k, v = (normal(tokens, heads, 16, seed=seed) for seed, (tokens, heads) in enumerate([(45, 2), (80, 1), (80, 1)]))
    offsets = np.array([0, 0, 4, 44]), np.array([0, 3, 8, 80])
    found = check("varlen_attention", [q, k, v, *offsets, True], device, sinks=normal(2), return_lse=True)
    assert not found[1][:3].any() and not found[2][:3].any() and not found[0][44].any()


def test_paged_attention(device):
    check("paged_attention", arguments_for("paged_attention", (5, 16)), device, v_scale=normal(1) + 2, k_scale=0.5)


def test_grouped_linear_with_an_empty_group(device):
    found = check("grouped_linear", [normal(35, 24), normal(3, 19, 24), np.array([0, 16, 16, 32])], device)
    assert not found[1][1].any() and not found[0][32:].any()


def test_moe(device):
    *floats, experts, weights = arguments_for("moe", (17, 24))
    experts[3], experts[5, 0] = -1, 7
    found = check("moe", [*floats, experts, weights], device)
    assert not found[0][3].any() and found[4][5, 0] == 0
    x, gate_up, down, experts, weights = (torch.tensor(each, device=device) for each in (*floats, experts, weights))
    gradients = []
    for tokens in ([x, experts, weights], [each[None] for each in (x, experts, weights)]):
        wanted = [tokens[0].requires_grad_(), tokens[2].requires_grad_()]
        gradients.append(torch.autograd.grad(ops.moe(tokens[0], gate_up, down, *tokens[1:]).sum(), wanted))
    assert all(batch.equal(plain[None]) for plain, batch in zip(*gradients, strict=True))


def test_the_delta_rule(device, chosen_target):
    """On matrix units, shared memory is so short that a staged store has the bytes of another snapshot."""
    size, dtype = (16, torch.float32) if chosen_target == "cpu" else (64, torch.bfloat16)
    q, k, v, g, beta = arguments_for("gated_delta_rule", (70, size))
    check("gated_delta_rule", [q[:, :, :1], k[:, :, :1], v, g, beta, normal(1, 2, size, size)], device, dtype)


@pytest.mark.cpu_only
@pytest.mark.parametrize("name", ["varlen_attention", "paged_attention", "grouped_linear", "moe", "gated_delta_rule"])
def test_in_f64_and_with_no_race(interpreter, name):
    check(name, arguments_for(name, (5, 8)), "cpu", torch.float64)


@pytest.mark.cpu_only
def test_those_that_use_atomics_in_reproducible_mode(interpreter):
    q, k, v, g, beta = arguments_for("gated_delta_rule", (5, 8))
    with tm.reproducible():
        check("gated_delta_rule", [q[:, :, :1], k[:, :, :1], v, g, beta], "cpu")
        check("paged_attention", arguments_for("paged_attention", (5, 8)), "cpu")


@pytest.mark.heavy
def test_scaled_matmul(device):
    a, b = (torch.from_numpy(normal(*shape)).to(device, torch.float8_e4m3fn) for shape in ((5, 40), (40, 6)))
    inputs = [
        each.requires_grad_()
        for each in (a, b, *(torch.from_numpy(normal(*shape)).to(device) for shape in ((5, 3), (1, 1))))
    ]
    left, right, a_scale, b_scale = exact = [each.detach().double().requires_grad_() for each in inputs]
    grad = torch.from_numpy(normal(5, 6, seed=1)).to(device, torch.bfloat16)
    found = torch.autograd.grad(ops.scaled_matmul(*inputs, a_block=(1, 16)), inputs, grad)
    wanted = torch.autograd.grad(
        (left * a_scale.repeat_interleave(16, 1)[:, :40]) @ (right * b_scale), exact, grad.double()
    )
    for ours, theirs, tolerance in zip(found, wanted, (2**-4, 2**-4, 1e-5, 1e-5), strict=True):
        torch.testing.assert_close(ours.double(), theirs, rtol=tolerance, atol=tolerance / 16)
