"""`cross_entropy` and `linear_cross_entropy`, with their gradients."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import output
from torch_harness import assert_close, normal

import tilemlir as tm
from tilemlir import ops
from tilemlir.ops import _losses
from tilemlir.tools.references import arguments_for, expected

pytestmark = pytest.mark.behaviour


def labels_of(shape, words, device):
    labels = torch.randint(words, shape, generator=torch.manual_seed(1))
    return labels.masked_fill(labels % 5 == 0, -100).to(device)


@pytest.mark.parametrize("name", ["cross_entropy", "linear_cross_entropy"])
def test_on_strided_numpy_arrays(target, name):
    first, *others = arguments_for(name, (3, 7, 130), tm.bf16)
    first, (wanted,) = np.asfortranarray(first), expected(name, first, *others)
    out = output(wanted.shape)
    for _ in range(2):
        assert getattr(ops, name)(first, *others, out=out.array) is out.array
        np.testing.assert_allclose(out.array, expected(name, first, *others)[0], rtol=1e-5)
        first[0] *= 2
    out.check()


def test_each_row_has_its_own_gradient(device):
    logits = normal((3, 37), device) * 30
    logits[0, 3], logits[1, 4] = math.nan, -math.inf
    labels, grad = torch.tensor([-100, 3, 1], device=device), torch.tensor([0.0, 1, 2], device=device)
    exact = logits.double().nan_to_num(neginf=-math.inf).requires_grad_()
    losses, wanted = (
        ops.cross_entropy(logits.requires_grad_(), labels),
        F.cross_entropy(exact, labels, reduction="none"),
    )
    assert losses.dtype == torch.float32 and losses[0] == 0
    assert_close(losses, wanted, 1e-6)
    assert_close(*(torch.autograd.grad(y, x, grad.to(y))[0] for y, x in ((losses, logits), (wanted, exact))), 1e-6)


def test_a_wild_label_gives_nan(device):
    logits = normal((4, 37), device).requires_grad_()
    losses = ops.cross_entropy(logits, torch.tensor([37, -1, 2**32 + 1, 5], device=device), ignore_index=5)
    losses.sum().backward()
    assert losses.isnan().tolist() == logits.grad.isnan().all(1).tolist() == [True, True, True, False]


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 2**-7)])
def test_the_output_layer_in_many_chunks(device, monkeypatch, dtype, tolerance):
    """Rounding the weight's gradient after each chunk would lose far more."""
    monkeypatch.setattr(_losses, "_FEWEST_TOKENS", 1)
    inputs = [
        (normal(shape, device, dtype, seed) / 4 + 1).requires_grad_()
        for seed, shape in enumerate([(2, 803, 8), (70, 8)])
    ]
    exact, labels = [each.detach().double().requires_grad_() for each in inputs], labels_of((2, 803), 3, device)
    loss, wanted = ops.linear_cross_entropy(*inputs, labels), F.cross_entropy(F.linear(*exact).mT, labels)
    assert_close(loss, wanted, 1e-5)
    for _ in range(2):
        found = torch.autograd.grad(loss * 3, inputs, retain_graph=True)
    assert_close(found[1], torch.autograd.grad(wanted * 3, exact[1], retain_graph=True)[0], tolerance)
    assert_close(found[0], torch.autograd.grad(wanted * 3, exact[0])[0], 4 * tolerance)


@pytest.mark.cpu_only
@pytest.mark.parametrize("tokens", [0, 3])
def test_with_no_label_that_counts(interpreter, tokens):
    x, weight = normal((tokens, 8), "cpu").requires_grad_(), normal((5, 8), "cpu").requires_grad_()
    loss = ops.linear_cross_entropy(x, weight, torch.full((tokens,), -100))
    loss.backward()
    assert loss.isnan() and not x.grad.any() and not weight.grad.any()


@pytest.mark.cpu_only
def test_the_logits_are_never_all_held():
    x, weight, labels = np.zeros((4096, 64), np.float32), np.zeros((1000, 64), np.float32), np.zeros(4096, int)
    calls = tm.kernel_calls(ops.linear_cross_entropy, x, weight, labels)
    assert max(each.size for call in calls for each in call.args if hasattr(each, "size")) == 512 * 1000


@pytest.mark.cpu_only
def test_a_frozen_weight_under_compile():
    x, weight, labels = normal((9, 8), "cpu").requires_grad_(), normal((70, 8), "cpu"), labels_of((9,), 70, "cpu")
    traced = torch.compile(ops.linear_cross_entropy, fullgraph=True, backend="aot_eager")
    losses = traced(x, weight, labels), torch.ops.tilemlir.linear_cross_entropy(x, weight, labels, -100)
    for each in losses:
        assert_close(*(torch.autograd.grad(y, x)[0] for y in (each, F.cross_entropy(x @ weight.T, labels))), 1e-5)


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"labels": np.zeros(3)}, "'labels' must hold integers"),
        ({"labels": np.zeros(4, int)}, r"'labels' must have the shape \(3,\)"),
        ({"weight": np.zeros((8, 5))}, r"'weight' must have the shape \(words, 8\)"),
        ({"ignore_index": None}, "'ignore_index' must be an integer"),
        ({"out": np.zeros(3)}, r"'out' must have the shape \(\)"),
    ],
)
def test_bad_arguments(changes, cause):
    with pytest.raises(tm.ArgumentError, match=cause):
        ops.linear_cross_entropy(
            **{"x": np.zeros((3, 8)), "weight": np.zeros((5, 8)), "labels": np.zeros(3, int)} | changes
        )
