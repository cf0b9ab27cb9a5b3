"""The ops for serving keep their fast paths on Hopper, at the sizes of real models. No GPU is needed."""

import pytest

import tilemlir as tm
from tilemlir import ops
from tilemlir.runtime import settings

# A shape stands for an array of bf16, and a list for one of i32.
CACHE, LATENT = (8192, 16, 8, 128), tm.empty((4096, 64, 1, 576), tm.bf16)
CASES = {
    "varlen": (ops.varlen_attention, (16384, 32, 128), (16384, 8, 128), (16384, 8, 128), [9], [9], True),
    "paged decoding": (ops.paged_attention, (32, 32, 128), CACHE, CACHE, [32, 256], [32]),
    "paged prefill": (ops.paged_attention, (4096, 32, 128), CACHE, CACHE, [4, 256], [4], [5]),
    "latent decoding": (ops.paged_attention, (64, 128, 576), LATENT, LATENT[..., :512], [64, 64], [64]),
    "moe": (ops.moe, (4096, 2048), (16, 1536, 2048), (16, 2048, 768), [4096, 8], (4096, 8)),
    "moe of a token": (ops.moe, (1, 2048), (16, 1536, 2048), (16, 2048, 768), [1, 8], (1, 8)),
}


def test_a_few_queries_share_their_keys_among_blocks():
    arguments = map(argument, [(4, 32, 128), CACHE, CACHE, [1, 2048], [1], [2]])
    with settings.changed(target="cuda:sm_90"):
        *_, call = tm.kernel_calls(ops.paged_attention, *arguments)
    assert call.kernel.explain(*call.args, target="cuda:sm_90").plan.pipeline_splits > 1


def test_few_rows_by_a_deep_weight_are_split_until_the_weight_is_read_once():
    """With fewer splits, only tiles of half the rows would give each multiprocessor two blocks."""
    a, b = tm.empty((64, 16384), tm.f8e4m3), tm.empty((7168, 16384), tm.f8e4m3).T
    with settings.changed(target="cuda:sm_90"):
        (call,) = tm.kernel_calls(ops.scaled_matmul, a, b, tm.empty((64, 128)), tm.empty((128, 56)))
    plan = call.kernel.explain(*call.args, target="cuda:sm_90").plan
    assert plan.tile_sizes == (64,) and plan.pipeline_splits > 2


def argument(given):
    if isinstance(given, tuple | list):
        return tm.empty(given, tm.bf16 if isinstance(given, tuple) else tm.i32)
    return given


@pytest.mark.parametrize("name", CASES)
def test_products_use_matrix_units_and_tma(name):
    op, *arguments = CASES[name]
    calls = tm.kernel_calls(op, *map(argument, arguments))
    calls = [each for each in calls if each.kernel.__name__ not in ("_settle", "_route", "_gather", "_mix")]
    assert calls
    for call in calls:
        schedule = call.kernel.compile(*call.args, target="cuda:sm_90").ir("schedule")
        atom = "mma.sync" if name in ("paged decoding", "moe of a token") else "wgmma"
        assert f"atom {atom}" in schedule and "on FMAs" not in schedule
        assert "by TMA" in schedule and "by cp.async" not in schedule
        if name == "latent decoding":
            assert schedule.count("pipelines caches") == 2, "the shared part is fetched once"
