"""Kernels as PyTorch's custom ops, and ours under torch.compile."""

import itertools
import subprocess
import sys
from collections.abc import Sequence

import pytest
import torch
from support import refused
from torch import Tensor
from torch_harness import assert_close, normal

import tilemlir as tm
from tilemlir import ops
from tilemlir.torch import custom_op

pytestmark = [pytest.mark.behaviour, pytest.mark.heavy]
NAMES = (f"tests::op{number}" for number in itertools.count())


@tm.kernel
def _scaled_tanh(x, gain, out, slope):
    for m, n in tm.parallel(tm.tiles(x.shape[0]), tm.tiles(x.shape[1])):
        out[m, n] = tm.tanh(x[m, n] * slope) * gain[n]


@tm.kernel
def _scaled_tanh_backward(grad_out, x, gain, slope, grad_x, grad_gain):
    for m, n in tm.parallel(tm.tiles(x.shape[0]), tm.tiles(x.shape[1])):
        t = tm.tanh(x[m, n] * slope)
        grad_x[m, n] = grad_out[m, n] * gain[n] * (1 - t * t) * slope
        tm.atomic_add(grad_gain, n, tm.sum(grad_out[m, n] * t, axis=0))


@custom_op("tests::scaled_tanh", _scaled_tanh, backward=_scaled_tanh_backward)
def scaled_tanh(x: Tensor, gain: Tensor, slope: float = 2.0) -> Tensor:
    return torch.empty_like(x)


@tm.kernel
def _peak(x, bias, signs, value, place):
    for r in tm.parallel(x.shape[0]):
        row = (x[r, :] if bias is None else x[r, :] + bias[:]) * signs[0]
        value[r], place[r] = tm.max(row), tm.argmax(row)


@tm.kernel
def _peak_backward(grad_value, place, signs, grad_x):
    for r in tm.parallel(place.shape[0]):
        grad_x[r, place[r]] = grad_value[r] * signs[0]


@custom_op("tests::peak", _peak, backward=_peak_backward)
def peak(x: Tensor, bias: Tensor | None, signs: Sequence[int]) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape[0]), x.new_empty(x.shape[0], dtype=torch.int64)


def leaves(device, *shapes):
    return [normal(shape, device, seed=seed).requires_grad_() for seed, shape in enumerate(shapes)]


def assert_alike(ours, oracle, inputs):
    exact = [each.detach().double().requires_grad_() for each in inputs]
    result, expected = ours(*inputs), oracle(*exact)
    found, wanted = torch.autograd.grad(result.sin().sum(), inputs), torch.autograd.grad(expected.sin().sum(), exact)
    for pair in zip((result, *found), (expected, *wanted), strict=True):
        assert_close(*pair, 1e-4)


def test_an_op_and_its_backward(device):
    inputs = leaves(device, (5, 37), 37)
    assert_alike(scaled_tanh, lambda x, gain: (x * 2).tanh() * gain, inputs)
    assert_alike(lambda x, g: scaled_tanh(x, slope=0.5, gain=g), lambda x, g: (x / 2).tanh() * g, inputs)
    gain = inputs[1].detach()
    assert_alike(lambda x: torch.ops.tests.scaled_tanh(x, gain), lambda x: (x * 2).tanh() * gain, inputs[:1])


def test_several_results_and_a_backward_that_reads_one(device):
    x, bias = leaves(device, (5, 37), 37)
    assert_alike(lambda x: peak(x, None, [-1])[0], lambda x: (-x).amax(1), [x])
    assert torch.equal(peak(x, bias.detach(), [1])[1], (x + bias).argmax(1))
    with refused("'bias' requires a gradient, and tests::peak has no backward for it", tm.ArgumentError):
        peak(x, bias, [1])  # here


def test_an_op_with_no_backward_refuses_gradients(device):
    @custom_op(next(NAMES), _scaled_tanh)
    def forward_only(x: Tensor, gain: Tensor, slope: float) -> Tensor:
        return torch.empty_like(x)

    x, gain = leaves(device, (5, 37), 37)
    with refused("'x' requires a gradient", tm.ArgumentError):
        forward_only(x, gain, 2.0)  # here
    with torch.no_grad():
        assert torch.equal(forward_only(x, gain, 2.0), scaled_tanh(x, gain))


def test_opcheck_of_a_users_ops(device):
    x, gain = leaves(device, (5, 37), 37)
    for op, arguments in ((scaled_tanh, (x, gain)), (peak, (x, None, [1]))):
        assert set(torch.library.opcheck(op, arguments).values()) == {"SUCCESS"}


# The shapes of each op's tensors, and its other arguments.
OURS = {
    "rmsnorm": ([(3, 13, 37), 37], [1e-5]),
    "layernorm": ([(3, 13, 37), 37, 37], [1e-5]),
    "softmax": ([(3, 13, 37)], [None]),
    "rope": ([(3, 13, 38), (13, 19), (3, 1, 19)], []),
    "swiglu": ([(3, 13, 37), 37], []),
    "gelu_residual": ([(3, 13, 37), (13, 1)], []),
    "matmul": ([(3, 13, 37), (37, 21)], []),
    "linear": ([(3, 13, 37), (21, 37), 21], []),
    "attention": ([(2, 4, 13, 8), (2, 2, 21, 8), (2, 2, 21, 12)], [False, None, None]),
    "cumsum": ([(3, 5)], []),
    "argmax": ([(3, 5)], []),
    "sort": ([(3, 5)], [False]),
    "topk": ([(3, 5)], [2]),
}


@pytest.mark.parametrize("name", OURS)
def test_opcheck_of_ours(name, device):
    shapes, others = OURS[name]
    tensors = [each.requires_grad_(name not in ("cumsum", "sort", "topk")) for each in leaves(device, *shapes)]
    assert set(torch.library.opcheck(getattr(torch.ops.tilemlir, name), (*tensors, *others)).values()) == {"SUCCESS"}


def block(x, weight, projection):
    y = ops.linear(ops.rmsnorm(x, weight), projection)
    return scaled_tanh(ops.softmax(x).flatten(0, 1), weight).sum() + y


def exact_block(x, weight, projection):
    y = torch.nn.functional.rms_norm(x, (37,), weight, 1e-5) @ projection.T
    return ((x.softmax(-1) * 2).tanh() * weight).sum() + y


def test_one_graph_serves_all_shapes(device):
    compiled = torch.compile(block, fullgraph=True, dynamic=True, backend="aot_eager")
    assert_alike(compiled, exact_block, leaves(device, (3, 13, 37), 37, (21, 37)))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_alike(compiled, exact_block, leaves(device, (4, 14, 37), 37, (21, 37)))


def test_out_under_compile(device):
    def run(x, sums, rows, pair):
        ops.cumsum(x, out=sums)
        ops.topk(rows, 2, out=pair)
        return ops.softmax(rows, out=rows) * 2

    x, rows = torch.tensor([100, 100], dtype=torch.int8, device=device), normal((3, 5), device)
    sums, pair, before = x.int(), (rows.new_zeros(3, 2), rows.new_zeros(3, 2).long()), rows.clone()
    result = torch.compile(run, fullgraph=True, backend="aot_eager")(x, sums, rows, pair)
    assert sums.tolist() == [100, 200] and all(map(torch.equal, pair, before.topk(2)))
    assert_close(rows, before.softmax(-1), 1e-6)
    assert torch.equal(result, rows * 2)


def test_export_keeps_our_ops(device):
    class Norm(torch.nn.Module):
        def forward(self, x, weight):
            return ops.rmsnorm(x, weight)

    inputs = normal((3, 13, 37), device), normal(37, device)
    program = torch.export.export(Norm(), inputs)
    assert torch.ops.tilemlir.rmsnorm.default in [node.target for node in program.graph.nodes]
    assert torch.equal(program.module()(*inputs), ops.rmsnorm(*inputs))


@pytest.mark.cpu_only
def test_pytorch_is_imported_late_and_inductor_needs_no_registration():
    script = """
import sys, numpy, tilemlir.ops as ops
ops.softmax(numpy.ones((3, 13, 37), "f"))
assert "torch" not in sys.modules
import torch
x = torch.randn(3, 13, 37)
compiled = torch.compile(lambda x: ops.softmax(x), fullgraph=True)
torch.testing.assert_close(compiled(x), x.softmax(-1))
assert "transformers" not in sys.modules
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def fine(x: Tensor, gain: Tensor, slope: float) -> Tensor:
    return x


def bare(x, gain, slope):
    return x


def misspelt(x: Tensor, gian: Tensor, slope: float) -> Tensor:
    return x


def listed(x: list[Tensor], gain: Tensor, slope: float) -> Tensor:
    return x


def resultless(x: Tensor, gain: Tensor, slope: float, out: Tensor) -> None:
    pass


@pytest.mark.parametrize(
    ("name", "kernel", "backward", "function", "message"),
    [
        ("no_namespace", _scaled_tanh, None, fine, "namespace::op"),
        (None, fine, None, fine, "must be a function with @tm.kernel"),
        (None, _scaled_tanh, None, bare, "needs annotations"),
        (None, _scaled_tanh, None, misspelt, r"has 1 results, but .* \['gain', 'out'\]"),
        (None, _scaled_tanh, None, listed, "a list of tensors"),
        (None, _scaled_tanh, None, resultless, "to return a tensor"),
        (None, _scaled_tanh, _peak_backward, fine, "'grad_value' is none of x, gain"),
        (None, _scaled_tanh, _scaled_tanh, fine, "writes no gradient"),
    ],
)
def test_bad_definitions(name, kernel, backward, function, message):
    with refused(message, tm.ArgumentError):
        custom_op(name or next(NAMES), kernel, backward=backward)(function)  # here


def test_a_result_must_not_be_an_argument(device):
    op, x = custom_op(next(NAMES), _scaled_tanh)(fine), normal((5, 37), device)
    with refused("must return new tensors", tm.ArgumentError):
        op(x, x[0], 1.0)  # here
    assert torch.equal(x, normal((5, 37), device))


def test_a_kernel_must_not_write_an_argument(device):
    @tm.kernel
    def overwrites(x, gain, out, slope):
        for m in tm.parallel(x.shape[0]):
            out[m, :] = x[m, :]
            x[m, :] = gain[:]  # here

    def allocate(x: Tensor, gain: Tensor, slope: float) -> Tensor:
        return torch.empty_like(x)

    op, x = custom_op(next(NAMES), overwrites)(allocate), normal((5, 37), device)
    with refused("may write only out, and this writes 'x'", tm.ArgumentError):
        op(x, normal(37, device), 1.0)
    assert torch.equal(x, normal((5, 37), device))
