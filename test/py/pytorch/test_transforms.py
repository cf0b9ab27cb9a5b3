"""Kernels and ops under `torch.compile`, `torch.export`, `torch.vmap` and `torch.func`."""

from typing import NamedTuple

import pytest
import torch
import torch.nn.functional as F
from torch._dynamo.testing import CompileCounterWithBackend
from torch_harness import assert_close, normal

import tilemlir as tm
from tilemlir import ops, quant
from tilemlir.torch import custom_op


@pytest.fixture(autouse=True)
def quickly(interpreter):
    torch.compiler.reset()


class Options(NamedTuple):
    shift: float
    negates: bool


@tm.kernel
def update(pair, total, function, options, times=1, dtype=tm.f32):
    for k in tm.parallel(tm.tiles(total.shape[0])):
        v = function(pair[0][k]).astype(dtype) * times + options.shift
        total[k] += -v if options.negates else v
        pair[1][k] = v


@tm.kernel
def weighted(x, weight, out, power):
    for r in tm.parallel(x.shape[0]):
        out[r, :] = tm.tanh(x[r, :] * weight[:]) * power


@custom_op("transforms::weighted", weighted, backward="auto")
def weighted_op(x: torch.Tensor, weight: torch.Tensor, power: float = 2.0) -> torch.Tensor:
    return torch.empty_like(x)


def in_place(x, total):
    before, other = total * 1, torch.empty_like(x)
    update((x + 1, other), total[1:], tm.exp, Options(0.5, True), times=x.shape[0], dtype=tm.f64)
    update((other, other), total[1:], tm.sin, Options(0.0, False))
    return before, other + total[1:]


@pytest.mark.parametrize("backend", ["eager", "aot_eager", pytest.param("inductor", marks=pytest.mark.heavy)])
def test_a_plain_kernel_compiles_for_all_lengths(backend):
    counter = CompileCounterWithBackend(backend)
    compiled = torch.compile(in_place, fullgraph=True, dynamic=True, backend=counter)
    for length in (5, 9):
        x, totals = normal(length, "cpu"), [normal(length + 1, "cpu", seed=1) for _ in range(2)]
        torch.testing.assert_close((*compiled(x, totals[0]), totals[0]), (*in_place(x, totals[1]), totals[1]))
    assert counter.frame_count == 1


def test_closures_of_one_code_are_told_apart():
    @torch.compile(fullgraph=True, backend="aot_eager")
    def applied(function, x):
        update((x, out := torch.empty_like(x)), torch.zeros_like(x), function, Options(0.0, False))
        return out

    assert [applied(lambda v, n=n: v * n, torch.ones(1)).item() for n in (2, 3)] == [2, 3]


def test_a_compiled_kernel_drops_no_gradient():
    compiled = torch.compile(in_place, fullgraph=True, backend="aot_eager")
    with pytest.raises(Exception, match=r"'pair\[0\]' requires a gradient"):
        compiled(normal(5, "cpu").requires_grad_(), torch.zeros(6))


def test_quantised_experts_break_the_graph_and_drop_no_gradient():
    weight = quant.quantize(normal((2, 4, 32), "cpu").numpy(), "int8")
    x, offsets = normal((3, 32), "cpu"), torch.tensor([0, 1, 3])
    compiled = torch.compile(lambda x: ops.grouped_linear(x + 1, weight, offsets), backend="eager")
    torch.testing.assert_close(compiled(x), ops.grouped_linear(x + 1, weight, offsets))
    with pytest.raises(tm.ArgumentError, match="neither traced nor differentiated"):
        ops.grouped_linear(x.requires_grad_(), weight, offsets)


def test_an_automatic_backward():
    x, weight = (normal(shape, "cpu", torch.float64).requires_grad_() for shape in ((3, 4), 4))
    assert torch.autograd.gradcheck(weighted_op, (x, weight)) and torch.autograd.gradcheck(
        weighted_op, (x.detach(), weight)
    )
    torch.library.opcheck(weighted_op, (x, weight, 3.0))
    with pytest.raises(tm.ArgumentError, match='a kernel, "auto" or None'):
        custom_op("transforms::other", weighted, backward="automatic")


def ours(x, weight, labels):
    hidden = weighted_op(ops.rmsnorm(x, weight), weight)
    mixed = ops.attention(*[hidden[None]] * 3, causal=True)[0] + ops.cumsum(ops.topk(hidden, 2, axis=0)[0], axis=0)[1]
    return ops.cross_entropy(mixed, labels).sum() + ops.linear_cross_entropy(mixed, weight * x[:3], labels)


def theirs(x, weight, labels):
    hidden = torch.tanh(F.rms_norm(x, weight.shape, weight, 1e-5) * weight) * 2
    scores = (hidden @ hidden.T / 8**0.5).masked_fill(torch.ones(len(x), len(x)).triu(1) > 0, -torch.inf)
    mixed = scores.softmax(1) @ hidden + hidden.topk(2, 0)[0].cumsum(0)[1]
    return F.cross_entropy(mixed, labels, reduction="sum") + F.cross_entropy(mixed @ (weight * x[:3]).T, labels)


X, WEIGHT, LABELS = normal((5, 2, 8), "cpu"), normal((2, 8), "cpu", seed=1), torch.tensor([0, 2, 1, 1, 0])
TRANSFORMS = {
    "vmap": lambda f: torch.vmap(f, (1, None, None))(X, WEIGHT[0], LABELS),
    "vmap of a weight": lambda f: torch.vmap(f, (None, 0, None))(X[:, 0], WEIGHT, LABELS),
    "grad": lambda f: torch.func.grad(f, (0, 1))(X[:, 0], WEIGHT[0], LABELS),
    "vmap of grad": lambda f: torch.vmap(torch.func.grad(f, 1), (1, None, None))(X, WEIGHT[0], LABELS),
    "grad of vmap": lambda f: torch.func.grad(lambda x: torch.vmap(f, (1, 0, None))(x, WEIGHT, LABELS).sum())(X),
    "jacrev": lambda f: torch.func.jacrev(lambda x: f(x, WEIGHT[0], LABELS) * x[0, :2])(X[:, 0]),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_functional_transforms(name):
    torch.testing.assert_close(TRANSFORMS[name](ours), TRANSFORMS[name](theirs), atol=1e-4, rtol=1e-4)


def test_vmap_launches_once_for_leading_axes_and_takes_an_empty_batch():
    assert len(tm.kernel_calls(torch.vmap(ops.softmax), X)) == 1
    assert torch.vmap(ops.rmsnorm)(X[:0, 0], WEIGHT[:0]).shape == (0, 8)


def test_a_second_derivative_is_refused():
    with pytest.raises(tm.ArgumentError, match="no second derivative"):
        torch.func.grad(lambda x: torch.func.grad(lambda y: ops.softmax(y)[0])(x)[0])(WEIGHT[0])


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(WEIGHT[0].clone())

    def forward(self, x, labels):
        return ours(x, self.weight, labels)


@pytest.mark.parametrize("way", ["compile", "export"])
@torch._dynamo.config.patch(error_on_recompile=True)
def test_one_graph_serves_all_lengths(way):
    model = Model()
    if way == "compile":
        traced = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    else:
        length = {0: torch.export.Dim("length", min=4)}
        traced = torch.export.export(model, (X[:, 0].clone(), LABELS), dynamic_shapes=(length, length)).module()
    for count in (5, 7):
        x, labels = normal((count, 8), "cpu", seed=count), torch.arange(count) % 3
        found, wanted = traced(x, labels), theirs(x, model.weight, labels)
        assert_close(found, wanted, 1e-5)
        assert_close(
            torch.autograd.grad(found, list(traced.parameters()))[0], torch.autograd.grad(wanted, model.weight)[0], 1e-4
        )
