"""What the ops for serving promise about their arguments, and in PyTorch."""

import numpy as np
import pytest
import torch
from ops_oracle import SERVING_OPS, arguments_for, as_tuple, assert_right
from support import assert_same, normal, scattered

import tilemlir as tm
from tilemlir import ops

pytestmark = pytest.mark.behaviour

SHAPE = (17, 24)


def to_torch(value):
    return torch.tensor(value) if isinstance(value, np.ndarray) else value


@pytest.mark.parametrize("name", SERVING_OPS)
@pytest.mark.heavy
def test_repeated_calls_and_tensors(name):
    arguments = arguments_for(name, SHAPE)
    # Not from `check`, whose outputs have another alignment, and so may get another plan.
    wanted = as_tuple(getattr(ops, name)(*arguments))
    assert_right(name, wanted, arguments)
    for kind, given in ((np.ndarray, arguments), (torch.Tensor, [*map(to_torch, arguments)])):
        for _ in range(3):
            for found, each in zip(as_tuple(getattr(ops, name)(*given)), wanted, strict=True):
                assert type(found) is kind
                assert_same(found, each)


@pytest.mark.gpu_only
@pytest.mark.parametrize("name", SERVING_OPS)
def test_arrays_on_the_device(name, chosen_target):
    arguments, place = arguments_for(name, SHAPE), chosen_target.removesuffix("-emulated")
    there = [tm.to_device(each, place) if isinstance(each, np.ndarray) else each for each in arguments]
    assert_right(name, tuple(each.numpy() for each in as_tuple(getattr(ops, name)(*there))), arguments)


@pytest.mark.parametrize("name", SERVING_OPS)
@pytest.mark.heavy
def test_any_strides(name):
    arguments = arguments_for(name, SHAPE)
    out = tuple(scattered(np.zeros_like(each)) for each in as_tuple(getattr(ops, name)(*arguments)))
    getattr(ops, name)(*map(scattered, arguments), out=out if len(out) > 1 else out[0])
    assert_right(name, out, arguments)


@pytest.mark.parametrize("name", [name for name in SERVING_OPS if name != "sample"])
@pytest.mark.heavy
def test_out_may_overlap_the_first_input(name):
    first, *others = arguments_for(name, SHAPE)
    x = first.copy()
    out = x[:, :19] if name == "grouped_linear" else x
    results = getattr(ops, name)(x, *others, out=out)
    assert as_tuple(results)[0] is out
    assert_right(name, results, [first, *others])


@pytest.mark.parametrize("name", SERVING_OPS)
@pytest.mark.heavy
def test_no_tokens(target, name):
    arguments = arguments_for(name, (0, 24))
    assert as_tuple(getattr(ops, name)(*arguments))[0].size == 0


def changed(name, place, change, **options):
    arguments = arguments_for(name, SHAPE)
    arguments[place] = change(arguments[place])
    return getattr(ops, name)(*arguments, **options)


def same(value):
    return value


REFUSALS = {
    "'window' must be None or an integer from 1 up, not 0": ("attention", 0, same, {"window": 0}),
    "'window' .* not 2.5": ("paged_attention", 0, same, {"window": 2.5}),
    "'softcap' .* above 0, not 0": ("attention", 0, same, {"softcap": 0}),
    r"'sinks' must have the shape \(2,\)": ("varlen_attention", 0, same, {"sinks": normal(3)}),
    "'return_lse' must be True or False": ("attention", 0, same, {"return_lse": 1}),
    "'mask' must have the dtype bool or hold floats": ("attention", 0, same, {"mask": np.ones(37, int)}),
    "'out' must be an array, or a pair": ("attention", 0, same, {"return_lse": True, "out": (normal(3),)}),
    r"'q' must have the shape \(tokens, heads, size\)": ("varlen_attention", 0, lambda q: q[None], {}),
    "'q_offsets' must hold integers": ("varlen_attention", 3, lambda each: each * 1.0, {}),
    r"'k_offsets' must have the shape \(4,\)": ("varlen_attention", 4, lambda each: each[1:], {}),
    r"'k_cache' must have the shape \(pages, page size": ("paged_attention", 1, lambda k: k[0], {}),
    "'v_cache' .* must match": ("paged_attention", 2, lambda v: v[1:], {}),
    "'table' .* no `q_offsets`": ("paged_attention", 3, lambda table: table[1:], {}),
    "'lengths' must be an array": ("paged_attention", 4, list, {}),
    "'k_scale' .* does not broadcast": ("paged_attention", 0, same, {"k_scale": normal(3)}),
    r"'weight' must have the shape \(groups, outputs, 24\)": ("grouped_linear", 1, lambda w: w.swapaxes(1, 2), {}),
    r"'offsets' must have the shape \(4,\), with the start": ("grouped_linear", 2, lambda each: each[1:], {}),
    r"'gate_up' must have the shape \(experts, 2 \* inner": ("moe", 1, lambda w: w[:, 1:], {}),
    r"'down' must have the shape \(3, 24, 19\)": ("moe", 2, lambda w: w.swapaxes(1, 2), {}),
    "'x' must hold floats of at least 16 bits": ("moe", 0, lambda x: x.astype(tm.f8e4m3.numpy), {}),
    "'activations' needs a weight that is quantised": ("moe", 0, same, {"activations": "int8"}),
    "'experts' must hold integers": ("moe", 3, lambda each: each * 1.0, {}),
    r"'weights' must have the shape \(17, 2\)": ("moe", 4, lambda each: each[:, :1], {}),
    "'v' .* a multiple of 2 heads": ("gated_delta_rule", 2, lambda v: v[:, :, :1], {}),
    r"'g' must have the shape \(1, 17, 2\)": ("gated_delta_rule", 3, lambda g: g.swapaxes(1, 2), {}),
    r"'state' must have the shape \(1, 2, 24, 24\)": ("gated_delta_rule", 0, same, {"state": normal(2, 24, 24)}),
    "'logits' .* no token to draw": ("sample", 0, lambda x: x[:, :0], {}),
    "'seed' must be an integer": ("sample", 1, float, {}),
    "'seed' must be an array": ("sample", 1, lambda _: None, {}),
    "'temperature' must be a finite number from 0 up": ("sample", 2, lambda _: float("nan"), {}),
    "'top_k' must be an integer from 0 up": ("sample", 3, lambda _: True, {}),
    "'top_p' must be a number from 0 to 1": ("sample", 4, lambda _: 90, {}),
    r"'min_p' must have the shape \(17,\)": ("sample", 0, same, {"min_p": normal(16)}),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals_name_the_argument_and_the_callers_line(message):
    *arguments, options = REFUSALS[message]
    with pytest.raises(tm.ArgumentError, match=message) as caught:
        changed(*arguments, **options)
    assert caught.value.location[:2] == (__file__, changed.__code__.co_firstlineno + 3)


TRACED = [
    *((name, {}) for name in SERVING_OPS),
    ("attention", {"window": 5, "softcap": 2.0}),
    ("attention", {"mask": normal(37), "return_lse": True}),
    ("paged_attention", {"k_scale": 0.5, "return_lse": True}),
]


@pytest.mark.cpu_only
@pytest.mark.parametrize(("name", "options"), TRACED, ids=lambda each: " ".join(each) if type(each) is dict else each)
def test_under_compile(name, options):
    arguments, op = arguments_for(name, SHAPE), getattr(ops, name)
    keywords = {key: to_torch(each) for key, each in options.items()}

    def both(*tensors):
        results = op(*tensors, **keywords)
        first = results[0] if isinstance(results, tuple) else results
        return results, op(*tensors, **keywords, out=torch.empty_like(first))

    torch.compiler.reset()
    for results in torch.compile(both, fullgraph=True, backend="aot_eager")(*map(to_torch, arguments)):
        assert_right(name, tuple(each.numpy() for each in as_tuple(results)), arguments, **options)
