"""`ops.linear` on a weight, against the dequantised product in f64."""

import numpy as np
import pytest
import torch
from quant_oracle import assert_product, example, fetched, moved, place_of, rounded_rows, scaled
from support import assert_same, normal, output, refused

import tilemlir as tm
from tilemlir import ops, quant

CPU_TARGETS = ("cpu",)


def linear(target, x, weight, bias=None, **options):
    bias = None if bias is None else moved(bias, target)
    return ops.linear(moved(x, target), weight.to(place_of(target)), bias, **options)


@pytest.mark.behaviour
@pytest.mark.parametrize(
    ("name", "rows"),
    [("Q8_0", 1), ("Q5_K", 3), ("Q6_K", 70), ("gptq", 1), ("fp8", 2), ("odd", 1)],
)
def test_activations_keep_their_precision(target, name, rows):
    weight, weights = example(name)
    x, bias = normal(rows, weight.shape[1]), normal(len(weights), seed=1)
    assert_product(linear(target, x, weight, bias), x, weights, bias)


@pytest.mark.behaviour
@pytest.mark.parametrize(
    ("name", "dtype", "rows"), [("gptq", tm.bf16, 2), ("gptq", tm.bf16, 70), ("gptq", tm.f16, 17), ("Q8_0", tm.bf16, 3)]
)
def test_16_bits(target, name, dtype, rows):
    weight, weights = example(name)
    x = normal(rows, weight.shape[1], dtype=dtype)
    result = fetched(linear(target, x, weight))
    assert result.dtype == dtype
    assert_product(result, x, weights, tolerance=2e-3 if dtype is tm.bf16 else 3e-4)


@pytest.mark.behaviour
def test_no_run_past_the_end_is_decoded(target):
    """Its fields would be zeros, and this format divides by one."""
    decode = tm.function(lambda codes, divisor: quant.Scaled(codes.astype(tm.i8), 1 / divisor))
    format = quant.Format("divided", decode, codes=quant.Field(4), divisor=quant.Field(tm.f32, 128))
    codes, x = np.random.default_rng(0).integers(0, 16, (70, 384), np.uint8), normal(2, 384, dtype=tm.bf16)
    weight = quant.Weight(format, codes=codes, divisor=np.full((70, 3), 4, np.float32))
    assert_product(fetched(linear(target, x, weight)), x, codes / 4, tolerance=2e-3)


@pytest.mark.behaviour
@pytest.mark.parametrize(
    ("name", "rows", "activations"),
    [
        *((name, 1, "int8") for name in ("Q8_0", "Q4_0", "Q5_1", "Q6_K", "MXFP4", "odd")),
        *[("Q4_K", 70, "int8"), ("Q5_0", 13, "int8"), ("gptq", 13, "int8"), ("int8", 70, "int8")],
        *[("fp8", 3, "int8"), ("fp8", 19, "fp8")],
    ],
)
def test_quantised_activations(target, name, rows, activations):
    weight, weights = example(name, 70)
    x, bias = normal(rows, weight.shape[1]), normal(len(weights), seed=1)
    x[0, :64] = 0
    order = slice(None) if weight.order is None else weight.order
    rounded = rounded_rows(x[:, order], 32 if name == "odd" else weight.run, activations)
    tolerance = 2e-4 if (name, activations) == ("fp8", "fp8") else 2e-6
    assert_product(
        linear(target, x, weight, bias, activations=activations), rounded, weights[:, order], bias, tolerance
    )


@pytest.mark.behaviour
def test_the_greatest_integers_do_not_overflow(target):
    x = np.float32([[127], [-127]]).repeat(256, 1)
    values = np.resize(np.int8([[127], [-128]]), (20, 1)).repeat(256, 1)
    result = linear(target, x, quant.from_scaled(values, 1.0), activations="int8")
    assert_same(fetched(result), x @ values.T.astype(np.float32))


def test_a_nan_fills_its_row_and_no_other():
    weight, _ = example("Q5_0", 70)
    x = normal(13, 160)
    x[3, 159] = np.nan
    result = ops.linear(x, weight, normal(70), activations="int8")
    assert np.isnan(result[3]).all() and not np.isnan(np.delete(result, 3, 0)).any()


def test_a_scale_for_each_input_and_a_result_wider_than_fp8(interpreter):
    (weight, weights), x = scaled(5, 40, (5, 1), np.int8), (normal(3, 40) * 100).astype(tm.f8e4m3.numpy)
    assert_product(ops.linear(x, weight), x, weights)
    assert_product(ops.linear(x, weight, activations="int8"), rounded_rows(x, weight.run, "int8"), weights)


def test_leading_axes_strides_and_out(interpreter):
    weight, weights = example("Q4_0")
    x, out = normal(3, 2, 160).swapaxes(0, 1), output((3, 2, 37))
    assert_product(ops.linear(x, weight, out=out.array.swapaxes(0, 1)), x, weights)
    out.check()
    assert_product(ops.linear(x[0, 0], weight), x[0, 0], weights)
    assert ops.linear(x[:0], weight, activations="int8").shape == (0, 3, 37)
    assert_product(ops.linear(x[0], weight, activations="int8"), rounded_rows(x[0], 32, "int8"), weights)
    square, weights = example("Q4_0", 160)
    before = normal(40, 160)
    assert_product(ops.linear(x := before.copy(), square, out=x), before, weights)


@pytest.mark.parametrize("activations", [None, "int8"])
def test_reproducible_rows_do_not_depend_on_the_batch(activations):
    weight, x = example("Q4_1")[0], normal(19, 160)
    with tm.reproducible():
        assert_same(
            ops.linear(x[:1], weight, activations=activations), ops.linear(x, weight, activations=activations)[:1]
        )


@pytest.mark.cuda_behaviour
@pytest.mark.parametrize("name", ["Q4_K", "gptq"])
def test_gradients_reach_x_and_the_bias(device, name):
    weight, weights = example(name)
    x, bias = (
        torch.tensor(normal(*shape), device=device, requires_grad=True)
        for shape in ((2, 9, weight.shape[1]), weight.shape[:1])
    )
    grad = normal(2, 9, len(weights), seed=1)
    ops.linear(x, weight.to(device), bias).backward(torch.tensor(grad, device=device))
    assert_product(x.grad.cpu(), grad, weights.T)
    np.testing.assert_allclose(bias.grad.cpu(), grad.sum((0, 1)), atol=1e-5)


@pytest.mark.parametrize("library", [np.asarray, torch.tensor])
def test_one_whole_graph_serves_all_weights_of_a_kind(interpreter, library):
    torch.compiler.reset()
    compiled = torch.compile(lambda x, w, bias: ops.linear(2 * x, w, bias), fullgraph=True, backend="aot_eager")
    for seed, stance in enumerate(("default", "fail_on_recompile")):
        weight, grad = quant.quantize(library(normal(5, 160, seed=seed)), "int4"), normal(2, 5)
        x, bias = (torch.tensor(normal(*shape), requires_grad=True) for shape in ((2, 160), (5,)))
        with torch.compiler.set_stance(stance):
            (result := compiled(x, weight, bias)).backward(torch.tensor(grad))
        weights = np.float64(fetched(weight.dequantize()))
        assert_product(result.detach(), 2 * normal(2, 160), weights, normal(5))
        assert_product(x.grad, 2 * grad, weights.T)
        np.testing.assert_allclose(bias.grad, grad.sum(0), atol=1e-6)


def test_an_exported_program_keeps_the_weights(interpreter):
    class Layer(torch.nn.Module):
        def forward(self, x):
            return ops.linear(x, weight)

    (weight, weights), x = example("Q4_0"), normal(2, 160)
    assert_product(torch.export.export(Layer(), (torch.tensor(x),)).module()(torch.tensor(x)), x, weights)
    with pytest.raises(Exception, match="whose values a strict export loses"):
        torch.export.export(Layer(), (torch.tensor(x),), strict=True)


def test_refusals():
    (weight, _), x = example("Q4_0"), normal(2, 160)
    for arguments, options, message in [
        ((x[:, 1:], weight), {}, "'weight' must have the shape \\(outputs, 159\\)"),
        ((x, quant.quantize(normal(2, 3, 160), "int8")), {}, "'weight' must have the shape"),
        ((x.astype(int), weight), {}, "'x' must hold floats"),
        ((x, weight, x[0]), {}, "'bias' must have the shape \\(37,\\)"),
        ((x, weight), {"activations": "int4"}, "'activations' must be None, 'int8' or 'fp8'"),
        ((x, x), {"activations": "int8"}, "'activations' needs a weight that is quantised"),
        ((torch.ones(2, 160, requires_grad=True), weight), {"out": torch.ones(2, 37)}, "`out=` would lose"),
    ]:
        with refused(message, tm.ArgumentError):
            ops.linear(*arguments, **options)  # here
