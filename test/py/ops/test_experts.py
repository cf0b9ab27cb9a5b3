"""Grouped products and mixtures of experts, against f64."""

import mmap

import numpy as np
import pytest
from ops_oracle import assert_close, assert_right, check, expected
from quant_oracle import rounded_rows
from support import Guarded, assert_same, normal

import tilemlir as tm
from tilemlir import ops, quant
from tilemlir.ops import _experts
from tilemlir.tools.references import swiglu

pytestmark = pytest.mark.behaviour


def grouped(dtype=np.float32):
    return normal(211, 72, dtype=dtype), normal(4, 56, 72, dtype=dtype, seed=1)


def layer(tokens, each=3, dtype=np.float32, count=6, width=40, inner=24):
    random = np.random.default_rng(0)
    gate_up, down = normal(count, 2 * inner, width, seed=1) / width**0.5, normal(count, width, inner, seed=2)
    arrays = normal(tokens, width), gate_up, down, random.random((tokens, each))
    x, gate_up, down, weights = (array.astype(tm.empty(0, dtype).dtype) for array in arrays)
    return x, gate_up, down, random.integers(0, count, (tokens, each)), weights


@pytest.mark.parametrize("dtype", [tm.f32, tm.bf16], ids=str)
def test_groups_of_any_size(target, dtype):
    for offsets in ([0, 16, 16, 17, 211], [0, 0, 0, 211, 211], [9, 30, 100, 101, 190], [5, 5, 5, 5, 5]):
        check("grouped_linear", *grouped(dtype), np.int32(offsets))


def test_a_column_major_out(target):
    arguments, out = [*grouped(), np.array([2, 16, 16, 32, 200])], Guarded((56, 211), fill=np.nan)
    assert_right("grouped_linear", ops.grouped_linear(*arguments, out=out.array.T), arguments)
    out.check()


def test_wild_offsets_are_clipped_and_never_fall(target):
    x, weight = grouped()
    for wild, meant in (
        ([-(2**63), 100, 50, 2**32 + 5, 2**63 - 1], [0, 100, 100, 211, 211]),
        ([7, -1, 2**40, 3, 90], [7, 7, 90, 90, 90]),
        ([200, 150, 100, 50, 0], [200] * 5),
    ):
        out = Guarded((211, 56), fill=np.nan)
        assert_right("grouped_linear", ops.grouped_linear(x, weight, np.array(wild), out=out.array), [x, weight, meant])
        out.check()


@pytest.mark.heavy
def test_more_groups_than_a_tile_of_offsets(target):
    offsets = np.sort(np.random.default_rng(0).integers(0, 90, 601))
    check("grouped_linear", normal(90, 8), normal(600, 5, 8, seed=1), offsets)


@pytest.mark.parametrize(("tokens", "dtype"), [(1, tm.bf16), (37, tm.bf16)], ids=str)
def test_experts(target, tokens, dtype):
    """Some tokens choose one expert twice."""
    check("moe", *layer(tokens, dtype=dtype))


def test_tokens_may_have_any_leading_axes():
    arguments = x, gate_up, down, experts, weights = layer(150)
    out = Guarded((50, 3, 40), fill=np.nan)
    by_batch = [np.ascontiguousarray(each.reshape(3, 50, -1).swapaxes(0, 1)).swapaxes(0, 1) for each in (x, experts)]
    for batch, given in (
        ([each.reshape(3, 50, -1) for each in (x, experts)], None),
        (by_batch, out.array.swapaxes(0, 1)),
    ):
        result = ops.moe(batch[0], gate_up, down, batch[1], weights.reshape(3, 50, 3), out=given)
        assert result.shape == (3, 50, 40)
        assert_right("moe", result.reshape(150, 40), arguments)
    out.check()


@pytest.mark.parametrize(("tokens", "count"), [(150, 6), (4, 48)], ids=["sorted", "few tokens"])
def test_numbers_of_no_expert_and_unused_experts_add_nothing(target, tokens, count):
    x, gate_up, down, experts, weights = layer(tokens, count=count)
    experts[experts == 2] = experts[3] = -1
    experts[:3, 1], experts[0, 0] = [count, 2**32, -(2**63)], 2**63 - 1
    gate_up[2] = down[2] = weights[(experts < 0) | (experts >= count)] = np.nan
    assert not check("moe", x, gate_up, down, experts, weights)[3].any()


@pytest.fixture
def run(chosen_target):
    """Calls an op with its arguments where the target's weights are."""
    place = chosen_target.removesuffix("-emulated")

    def run(op, *arguments, **options):
        if place == "cpu":
            return op(*arguments, **options)
        moved = (each.to(place) if isinstance(each, quant.Weight) else tm.to_device(each, place) for each in arguments)
        return op(*moved, **options).numpy()

    return run


@pytest.mark.parametrize(("format", "tokens"), [("Q4_0", 1), ("Q8_0", 400)])
def test_quantised_activations(run, format, tokens):
    x, gate_up, down, experts, weights = layer(tokens, width=64, inner=32)
    stacks, wanted = [quant.quantize(each, format) for each in (gate_up, down)], np.zeros(x.shape)
    experts[0, 1] = -1
    for expert, (first, second) in enumerate(zip(*(each.dequantize() for each in stacks), strict=True)):
        rows, choices = np.nonzero(experts == expert)
        hidden = swiglu(*np.split(rounded_rows(x, 32, "int8") @ first.T, 2, axis=1))
        np.add.at(wanted, rows, rounded_rows(hidden, 32, "int8")[rows] @ second.T * weights[rows, choices, None])
    errors = abs(run(ops.moe, x, *stacks, experts, weights, activations="int8") - wanted)
    # A few hidden values lie so near a tie that f32 rounds them the other way.
    assert np.quantile(errors, 0.98) < 1e-4 and errors.max() < 0.1
    offsets = np.array([0, 0, 1, 1, 1, tokens, tokens])
    wanted = expected("grouped_linear", rounded_rows(x, 32, "int8"), stacks[0].dequantize(), offsets)[0]
    assert_close(run(ops.grouped_linear, x, stacks[0], offsets, activations="int8"), wanted)


@pytest.mark.parametrize(
    ("format", "tokens", "dtype"), [("Q4_0", 1, tm.f32), ("int4", 21, tm.bf16), ("Q8_0", 150, tm.f32)], ids=str
)
def test_quantised_stacks(run, format, tokens, dtype):
    x, gate_up, down, experts, weights = layer(tokens, dtype=dtype, width=96, inner=32)
    experts[0, 1] = -1
    stacks = [quant.quantize(each, format, 32) for each in (gate_up, down)]
    exact, offsets = [each.dequantize() for each in stacks], np.array([0, 0, 1, 1, 1, tokens, tokens])
    assert_right("moe", run(ops.moe, x, *stacks, experts, weights), [x, *exact, experts, weights])
    stacks[0] = quant.quantize(gate_up[:, :27], format, 32)
    product = run(ops.grouped_linear, x, stacks[0], offsets)
    assert product.dtype == x.dtype
    assert_close(product, expected("grouped_linear", x, exact[0][:, :27], offsets)[0], 2**-8 * (dtype is tm.bf16))


@pytest.mark.heavy
def test_tokens_in_turns_and_in_place(target, monkeypatch):
    x, *others = layer(151)
    monkeypatch.setattr(_experts, "_WORKSPACE_BYTES", 40_000)
    assert len(tm.kernel_calls(ops.moe, x, *others)) == 3 * 5
    inputs = [x.copy(), *others]
    assert_right("moe", ops.moe(x, *others, out=x), inputs)


def test_the_workspace_is_bounded():
    x, experts = np.broadcast_to(np.float16(0), (56_000, 7168)), np.zeros((56_000, 8), np.int32)
    weights = np.zeros((2, 16, 7168), np.float16), np.zeros((2, 7168, 8), np.float16)
    calls = tm.kernel_calls(ops.moe, x, *weights, experts, x[:, :8])
    answers = [call.args[0] for call in calls if call.kernel is _experts._mix]
    assert sum(map(len, answers)) >= experts.size and max(each.nbytes for each in answers) < 1.01 * 2**30


@pytest.mark.cpu_only
def test_rows_past_32_bits_of_offset():
    arguments = x, *others = layer(5, dtype=tm.bf16)
    # Memory that is never touched is never there.
    far = np.frombuffer(mmap.mmap(-1, 5 * 2**31), x.dtype).reshape(5, 2**30)
    far[:, :40] = x
    assert_right("moe", ops.moe(far[:, :40], *others, out=far[:, :40]), arguments)
    far[:, :40], product = x, [others[0], np.array([0, 1, 1, 2, 3, 3, 5])]
    assert_right("grouped_linear", ops.grouped_linear(far[:, :40], *product), [x, *product])


@pytest.mark.heavy
def test_reproducible_bits_do_not_follow_the_batch():
    x, gate_up, down, experts, weights = layer(150)
    with tm.reproducible():
        whole = check("moe", x, gate_up, down, experts, weights)
        assert_same(ops.moe(x[7:8], gate_up, down, experts[7:8], weights[7:8]), whole[7:8])
