"""Attention over sequences that lie end to end, and over pages, against f64."""

import mmap

import numpy as np
import pytest
from ops_oracle import assert_right, check
from support import Guarded, assert_same, normal

import tilemlir as tm
from tilemlir import ops

pytestmark = pytest.mark.behaviour

WILD = [-(2**63), 2**63 - 1, -1, 2**31, 2**32 + 1, 3, 40, 0]


def offsets(*lengths, dtype=np.int32):
    return np.cumsum([0, *lengths]).astype(dtype)


def packed(queries, keys, dtype=np.float32):
    shapes = [(sum(queries), 4, 24), (sum(keys), 2, 24), (sum(keys), 2, 16)]
    arrays = [normal(*shape, dtype=dtype, seed=seed) for seed, shape in enumerate(shapes)]
    return *arrays, offsets(*queries), offsets(*keys)


def paged(lengths, queries=None, slots=16, dtype=np.float32, heads=(6, 2), size=24):
    """Pages in any order. The slots that no sequence has hold NaN, and the table's unused entries are wild."""
    each = max(lengths) // slots + 2
    table = np.random.default_rng(0).permutation(len(lengths) * each).reshape(-1, each).astype(np.int32)
    k, v = (normal(table.size, slots, heads[1], size, dtype=dtype, seed=seed) for seed in (1, 2))
    for pages, length in zip(table, lengths, strict=True):
        unused = np.arange(length, each * slots)
        k[pages[unused // slots], unused % slots] = v[pages[unused // slots], unused % slots] = np.nan
        pages[-(-length // slots) :] = -(2**31)
    q = normal(sum(queries) if queries else len(lengths), heads[0], size, dtype=dtype)
    return q, k, v, table, np.array(lengths, np.int32), queries and offsets(*queries)


@pytest.mark.heavy
def test_an_empty_sequence_leaves_its_neighbours_alone(target):
    result, lse = check("varlen_attention", *packed([5, 4, 0, 3], [5, 0, 7, 3]), return_lse=True)
    assert not result[5:9].any() and (lse[5:9] == -np.inf).all()


def test_causal_sequences_of_uneven_lengths(target):
    check("varlen_attention", *packed([1, 0, 77, 140, 33], [1, 9, 150, 140, 20], tm.bf16), True)


def test_long_sequences_with_every_keyword(target):
    options = {"window": 70, "softcap": 2.0, "sinks": normal(4), "return_lse": True}
    check("varlen_attention", *packed([400, 130], [410, 130]), False, 0.3, **options)


def test_tokens_in_no_sequence_give_zeros(target):
    q, k, v, *_ = packed([12], [15])
    k[:2] = k[13:] = v[:2] = v[13:] = np.nan
    result, _ = check(
        "varlen_attention", q, k, v, np.int32([3, 4, 4, 8, 9]), np.int32([2, 5, 5, 9, 13]), return_lse=True
    )
    assert not result[:3].any() and not result[9:].any()


@pytest.mark.parametrize(("slots", "dtype"), [(16, tm.bf16), (1, tm.f32), (24, tm.f64)], ids=str)
def test_decoding(target, slots, dtype):
    check("paged_attention", *paged([131, 1, 0, 48, 17], None, slots, dtype))


@pytest.mark.parametrize(
    "queries", [[1, 0, 37, 1], pytest.param([530], marks=pytest.mark.heavy)], ids=["short prompts", "a long prompt"]
)
def test_prompts_beside_decoding(target, queries):
    check("paged_attention", *paged([540, 90, 37, 5][: len(queries)], queries, heads=(4, 2)), return_lse=True)


@pytest.mark.parametrize("queries", [None, [20, 1, 2]], ids=["decode", "prefill"])
def test_pages_before_the_window_are_not_read(target, queries):
    arguments = _, k, v, table, *_ = paged([150, 3, 70], queries, dtype=tm.bf16)
    options = {"window": 30, "softcap": 2.0, "sinks": normal(6), "return_lse": True}
    wanted = check("paged_attention", *arguments, **options)[0]
    k[table[0, :6]] = v[table[0, :6]] = np.nan
    table[0, :3] = -1
    assert_same(ops.paged_attention(*arguments, **options)[0], wanted)


@pytest.mark.heavy
def test_caches_with_heads_first_and_scales(target):
    q, k, v, *rest = paged([131, 1, 48], dtype=tm.f16)
    k, v = (each.swapaxes(1, 2).copy().swapaxes(1, 2) for each in (k, v))
    check("paged_attention", q.astype(np.float32), k, v, *rest, k_scale=np.float32([0.5, 2]), v_scale=3)


@pytest.mark.parametrize(("cache", "dtype"), [(tm.f8e4m3, tm.bf16), (tm.f8e5m2, tm.f32)], ids=str)
def test_caches_of_fp8(target, cache, dtype):
    q, k, v, *rest = paged([131, 1, 48], [3, 1, 1] if dtype is tm.f32 else None, dtype=dtype, size=32)
    k, v = ((each * 50).astype(cache.numpy) for each in (k, v))
    check(
        "paged_attention", q, k, v, *rest, k_scale=np.array(0.02, np.float32), v_scale=np.float32([0.5, 3]), softcap=4
    )


def test_values_that_are_a_part_of_the_keys(target):
    q, k, _, *rest = paged([131, 1, 64], None, 64, tm.bf16, heads=(20, 1), size=80)
    # Often enough that the launcher repeats each call, and could take one for the other.
    for part in 3 * [np.s_[:64], np.s_[16:]]:
        check("paged_attention", q, k, k[..., part], *rest)


@pytest.mark.cpu_only
def test_a_page_past_32_bits_of_offset():
    q, k, v, table, lengths, _ = paged([20], dtype=tm.bf16)
    pages = 2**32 // k[0].size + 9
    # Memory that is never touched is never there.
    far = np.frombuffer(mmap.mmap(-1, pages * k[0].nbytes), k.dtype).reshape(pages, *k.shape[1:])
    for first in (pages // 2, pages - 6):
        far[first : first + 3], far[first + 3 : first + 6] = k, v
        result = ops.paged_attention(q, far[:-3], far[3:], table + first, lengths)
        assert_right("paged_attention", result, [q, k, v, table, lengths])


@pytest.mark.parametrize("name", ["varlen_attention", "paged_attention"])
def test_wild_integers_reach_nothing_outside(target, name):
    """Every array lies among NaNs, and so does the result, all of which is written."""
    random = np.random.default_rng(0)

    def among_nans(*shape):
        memory = np.full((3, *shape), np.nan, np.float32)
        memory[1] = normal(*shape)
        return memory[1]

    q, cache = among_nans(45, 4, 8), among_nans(*((50,) if name == "varlen_attention" else (5, 4)), 2, 8)
    for _ in range(12):
        shapes = [5, 5] if name == "varlen_attention" else [(4, 3), 4, 5]
        out = Guarded(q.shape, fill=np.nan)
        getattr(ops, name)(q, cache, cache, *(random.choice(WILD, each) for each in shapes), window=9, out=out.array)
        out.check()
        assert np.isfinite(out.array).all()


@pytest.mark.heavy
def test_reproducible_bits_follow_no_neighbour_chunk_or_page_size():
    with tm.reproducible():
        q, k, v, table, lengths, starts = paged([300, 10], [200, 10])
        whole = check("paged_attention", q, k, v, table, lengths, starts, window=150)
        k[table[0, :7]] = v[table[0, :7]] = np.nan
        for prompt in (9, 10):
            queries = np.concatenate([q[199:200], q[200 : 200 + prompt]])
            both = ops.paged_attention(queries, k, v, table, np.int32([300, prompt]), offsets(1, prompt), window=150)
            assert_same(both, whole[199 : 200 + prompt])
        one_page = [each[table[0, :19]].reshape(1, -1, 2, 24) for each in (k, v)]
        decoded = ops.paged_attention(q[170:171], *one_page, np.int32([[0]]), np.int32([271]), window=150)
        assert_same(decoded, whole[170:171])
