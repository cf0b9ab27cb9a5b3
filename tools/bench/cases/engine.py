"""The ops of an inference engine. PyTorch gets the layout that suits it best, made before the clock starts."""

import dataclasses
import functools
import itertools
import math
from typing import Any

import numpy as np
import torch
from torch.nn import functional

import tilemlir as tm
from tilemlir import ops
from tilemlir.tools.bench import BenchError
from tilemlir.tools.bench.cases.case import Case, Input, Ops, given, normal, scaled, uniform
from tilemlir.tools.bench.cases.serving import uneven_starts

_LATENT, _ROTARY = 512, 64
_CHUNK = 64
_TEMPERATURE, _TOP_P = 0.8, 0.9

OPS = Ops()


def _pages(batch: int, keys: int, slots: int) -> tuple[int, list[Input]]:
    """How many there are, and a table of them in any order with the lengths."""
    count = batch * tm.cdiv(keys, slots)
    table = np.random.default_rng(0).permutation(count).reshape(batch, -1)
    return count, [given(table, tm.i32), given(np.full(batch, keys), tm.i32)]


def _dense(cache: Any, table: Any, keys: int) -> Any:
    return cache[table].flatten(1, 2)[:, :keys].transpose(1, 2).contiguous()


def _require_groups(heads: int, kv_heads: int) -> None:
    if heads % kv_heads:
        raise BenchError("attention needs kv_heads to divide heads")


@OPS.add("engine", peers="attention")
def _paged_decoding(batch: int, heads: int, kv_heads: int, keys: int, size: int) -> Case:
    """Pages of 16, against dense attention."""
    _require_groups(heads, kv_heads)
    count, tables = _pages(batch, keys, 16)

    def attention(dense: Any, q: Any, k: Any, v: Any, table: Any, lengths: Any) -> Any:
        k, v = dense(k, table, keys), dense(v, table, keys)
        return functional.scaled_dot_product_attention(q[:, :, None], k, v, enable_gqa=heads != kv_heads)[:, :, 0]

    inputs = [*normal((batch, heads, size), *2 * [(count, 16, kv_heads, size)]), *tables]
    pytorch, reference = (functools.partial(attention, each) for each in (functools.cache(_dense), _dense))
    return Case(inputs, ops.paged_attention, pytorch, 4 * batch * heads * keys * size, reference=reference)


@OPS.add("engine", peers="attention")
def _varlen_prefill(batch: int, heads: int, kv_heads: int, length: int, size: int) -> Case:
    """Causal. The lengths are equal, so that dense attention can take them, but the op does not know that."""
    _require_groups(heads, kv_heads)

    def ours(q: Any, k: Any, v: Any, offsets: Any, out: Any = None) -> Any:
        return ops.varlen_attention(q, k, v, offsets, offsets, True, out=out)

    def pytorch(*inputs: Any) -> Any:
        q, k, v = (each.unflatten(0, (-1, length)).transpose(1, 2) for each in inputs[:3])
        result = functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=heads != kv_heads)
        return result.transpose(1, 2).flatten(0, 1)

    def reference(*inputs: Any) -> Any:
        return torch.cat([pytorch(*each) for each in zip(*(each.split(length) for each in inputs[:3]), strict=True)])

    arrays = normal(*((batch * length, each, size) for each in (heads, kv_heads, kv_heads)))
    inputs = [*arrays, given(np.arange(batch + 1) * length, tm.i32)]
    return Case(inputs, ours, pytorch, 2 * batch * heads * length * (length + 1) * size, reference=reference)


@OPS.add("engine")
def _latent_decoding(batch: int, heads: int, keys: int) -> Case:
    """MLA in pages of 64, against products with a dense cache."""
    (count, tables), size = _pages(batch, keys, 64), _LATENT + _ROTARY

    def ours(q: Any, cache: Any, table: Any, lengths: Any, out: Any = None) -> Any:
        return ops.paged_attention(q, cache, cache[..., :_LATENT], table, lengths, out=out)

    def attention(dense: Any, q: Any, cache: Any, table: Any, lengths: Any) -> Any:
        cache = dense(cache, table, keys)[:, 0]
        return (q * size**-0.5 @ cache.mT).softmax(-1) @ cache[..., :_LATENT]

    inputs = [*normal((batch, heads, size), (count, 64, 1, size)), *tables]
    pytorch, reference = (functools.partial(attention, each) for each in (functools.cache(_dense), _dense))
    return Case(inputs, ours, pytorch, 2 * batch * heads * keys * (size + _LATENT), reference=reference)


def _grouped(x: Any, weights: Any, ends: Any, starts: list[int]) -> Any:
    """`ends` are on the device, and `starts` are the same offsets on the host."""
    if x.is_cuda and x.dtype == torch.bfloat16 and not any(each % 8 for each in weights.shape[1:]):
        return torch._grouped_mm(x, weights.mT, ends)
    out = x.new_empty(len(x), weights.shape[1])
    for weight, (first, last) in zip(weights, itertools.pairwise(starts), strict=True):
        if last > first:
            torch.mm(x[first:last], weight.T, out=out[first:last])
    return out


@OPS.add("engine")
def _grouped_linear(groups: int, m: int, n: int, k: int) -> Case:
    starts = uneven_starts(groups, m)
    inputs = [*normal((m, k), (groups, n, k)), given(np.array(starts), tm.i32)]
    return Case(inputs, ops.grouped_linear, lambda x, w, loaded: _grouped(x, w, loaded[1:], starts), 2 * m * n * k)


@OPS.add("engine")
def _moe(tokens: int, experts: int, k: int, width: int, inner: int) -> Case:
    """PyTorch sorts the choices, and is told how many each expert has."""
    chosen = np.random.default_rng(0).random((tokens, experts)).argsort()[:, :k]
    starts = [0, *np.bincount(chosen.ravel(), minlength=experts).cumsum().tolist()]
    ends = torch.tensor(starts[1:], dtype=torch.int32)

    def pytorch(x: Any, gate_up: Any, down: Any, picks: Any, weights: Any) -> Any:
        order = picks.flatten().argsort()
        gate, up = _grouped(x[order // k], gate_up, ends, starts).chunk(2, 1)
        answers = _grouped(functional.silu(gate) * up, down, ends, starts)
        unsorted = torch.empty_like(answers).index_copy_(0, order, answers)
        return (weights[:, None] @ unsorted.view(tokens, k, width))[:, 0]

    stacks = scaled((experts, 2 * inner, width), width**-0.5), scaled((experts, width, inner), inner**-0.5)
    used = (dataclasses.replace(each, share=len(np.unique(chosen)) / experts) for each in stacks)
    inputs = [Input((tokens, width)), *used, given(chosen, tm.i32), uniform((tokens, k), 0, 1)]
    return Case(inputs, ops.moe, pytorch, 6 * tokens * k * width * inner)


@OPS.add("engine")
def _gated_delta_rule(batch: int, length: int, heads: int, size: int) -> Case:
    """PyTorch works in chunks too, in f32, and solves their triangles all at once."""

    def ours(*inputs: Any, out: Any = None) -> Any:
        return ops.gated_delta_rule(*inputs, out=out)[0]

    def in_chunks(array: Any) -> Any:
        wide = array.to(torch.promote_types(array.dtype, torch.float32)).reshape(batch, length, heads, -1)
        return functional.pad(wide.transpose(1, 2), (0, 0, 0, -length % _CHUNK)).unflatten(2, (-1, _CHUNK))

    def pytorch(*inputs: Any) -> Any:
        q, k, v, g, beta = map(in_chunks, inputs)
        sums = g.cumsum(-2)
        between, whole = (sums - sums.mT).tril().exp().tril(), sums[..., -1:, :]
        sides = torch.cat((v, k * sums.exp()), -1) * beta
        solved = torch.linalg.solve_triangular(k @ k.mT * between * beta, sides, upper=False, unitriangular=True)
        parts = *solved.chunk(2, -1), q * sums.exp(), q @ k.mT * between, (k * (whole - sums).exp()).mT, whole.exp()
        state, outputs = q.new_zeros(batch, heads, size, size), []
        for values, erased, asking, readings, keys, decay in zip(*(each.unbind(2) for each in parts), strict=True):
            updates = values - erased @ state
            outputs.append(asking @ state + readings @ updates)
            state = state * decay + keys @ updates
        return (torch.cat(outputs, 2)[:, :, :length].transpose(1, 2) * size**-0.5).to(inputs[0].dtype)

    shape = batch, length, heads, size
    gates = uniform(shape[:3], -0.1, 0, tm.f32), uniform(shape[:3], 0, 1)
    inputs = [Input(shape), scaled(shape, size**-0.5), Input(shape), *gates]
    return Case(inputs, ours, pytorch, 6 * math.prod(shape) * size)


def _sampling(rows: int, words: int, top_k: int | None, are_arrays: bool = False) -> Case:
    def kept(logits: Any) -> Any:
        values, order = (logits / _TEMPERATURE).sort(descending=True)
        shares = values[:, :top_k].softmax(-1)
        return shares, shares.cumsum(-1) - shares, order

    def pytorch(logits: Any, *settings: Any) -> Any:
        shares, ahead, order = kept(logits)
        race = shares.masked_fill(ahead >= _TOP_P, 0) / torch.empty_like(shares).exponential_()
        return order.gather(1, race.argmax(-1, keepdim=True))[:, 0]

    def is_possible(tokens: Any, logits: Any, *settings: Any) -> bool:
        _, ahead, order = kept(logits.double())
        return bool(((order[:, :top_k] == tokens[:, None]) & (ahead < _TOP_P + 1e-4)).any(1).all())

    def ours(logits: Any, *settings: Any, out: Any = None) -> Any:
        return ops.sample(logits, *(settings or (1, _TEMPERATURE, top_k, _TOP_P)), out=out)

    settings = (np.arange(rows), tm.i64), (_TEMPERATURE, tm.f32), (top_k, tm.i32), (_TOP_P, tm.f32)
    arrays = [given(np.full(rows, value), dtype) for value, dtype in settings] if are_arrays else []
    logits = dataclasses.replace(scaled((rows, words), 3), dtype=tm.f32)
    return Case([logits, *arrays], ours, pytorch, dtypes={0: tm.i64}, is_possible=is_possible)


@OPS.add("sampling")
def _top_k_top_p(rows: int, words: int) -> Case:
    return _sampling(rows, words, 50)


@OPS.add("sampling")
def _top_p(rows: int, words: int) -> Case:
    return _sampling(rows, words, None)


@OPS.add("sampling")
def _settings_by_row(rows: int, words: int) -> Case:
    return _sampling(rows, words, 50, are_arrays=True)
