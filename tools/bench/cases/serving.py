"""Users' kernels for serving a language model: ragged batches, pages, packed weights and fused products."""

import itertools
from typing import Any

import numpy as np
import torch
from torch.nn import functional

import tilemlir as tm
from tilemlir.examples.geglu_linear import geglu_linear
from tilemlir.examples.grouped_matmul import grouped_matmul
from tilemlir.examples.int4_matmul import int4_matmul
from tilemlir.examples.paged_attention import paged_attention
from tilemlir.examples.varlen_attention import varlen_attention
from tilemlir.tools.bench import BenchError
from tilemlir.tools.bench.cases.case import (
    Case,
    Input,
    Ops,
    allocating,
    given,
    integers,
    normal,
    scaled,
)

_SLOTS = 16

OPS = Ops()


def uneven_starts(parts: int, total: int) -> list[int]:
    """Of uneven parts, and the end of the last."""
    shares = np.random.default_rng(0).gamma(2, size=parts).cumsum()
    return [0, *(round(each / shares[-1] * total) for each in shares)]


@OPS.add("serving")
def _grouped_matmul(groups: int, m: int, n: int, k: int) -> Case:
    starts = uneven_starts(groups, m)

    def pytorch(x: Any, weights: Any, loaded: Any) -> Any:
        if x.is_cuda and x.dtype == torch.bfloat16 and n % 8 == k % 8 == 0:
            return torch._grouped_mm(x, weights, loaded[1:])
        out = x.new_empty(m, n)
        for weight, (first, last) in zip(weights, itertools.pairwise(starts), strict=True):
            torch.mm(x[first:last], weight, out=out[first:last])
        return out

    inputs = [*normal((m, k), (groups, k, n)), given(np.array(starts), tm.i32)]
    return Case(inputs, allocating(grouped_matmul, [(m, n)]), pytorch, 2 * m * n * k)


@OPS.add("serving")
def _varlen_attention(sequences: int, tokens: int, heads: int, size: int) -> Case:
    """The peer knows the lengths on the host, and takes one sequence at a time."""
    starts = uneven_starts(sequences, tokens)
    lengths = [each for each in np.diff(starts).tolist() if each]

    def pytorch(q: Any, k: Any, v: Any, loaded: Any) -> Any:
        parts = zip(*(each.transpose(0, 1)[None].split(lengths, 2) for each in (q, k, v)), strict=True)
        results = [functional.scaled_dot_product_attention(*each, is_causal=True) for each in parts]
        return torch.cat([each[0].transpose(0, 1) for each in results])

    shape = (tokens, heads, size)
    inputs = [*normal(shape, shape, shape), given(np.array(starts), tm.i32)]
    flops = 2 * heads * size * sum(each * (each + 1) for each in lengths)
    return Case(inputs, allocating(varlen_attention, [shape]), pytorch, flops)


@OPS.add("serving", peers="user")
def _paged_attention(batch: int, kv_heads: int, keys: int, size: int) -> Case:
    """Four heads share each of the cache's, and a sequence has from half of `keys` to all."""
    random, each = np.random.default_rng(0), -(-keys // _SLOTS)

    def pytorch(q: Any, k: Any, v: Any, pages: Any, lengths: Any) -> Any:
        k, v = k[pages].flatten(1, 2).transpose(1, 2), v[pages].flatten(1, 2).transpose(1, 2)
        kept = torch.arange(each * _SLOTS, device=q.device) < lengths[:, None, None, None]
        return functional.scaled_dot_product_attention(q, k, v, kept)

    shape, cache = (batch, kv_heads, 4, size), (batch * each, _SLOTS, kv_heads, size)
    pages, lengths = random.permutation(batch * each), random.integers((keys + 1) // 2, keys + 1, batch)
    inputs = [*normal(shape, cache, cache), given(pages.reshape(batch, each), tm.i32), given(lengths, tm.i32)]
    return Case(inputs, allocating(paged_attention, [shape]), pytorch, 16 * kv_heads * size * int(lengths.sum()))


@OPS.add("serving", peers="user")
def _int4_matmul(m: int, n: int, k: int, group: int) -> Case:
    if k % group or group % 2:
        raise BenchError("int4_matmul needs an even group that divides k")

    def pytorch(x: Any, packed: Any, scales: Any) -> Any:
        codes = torch.stack((packed & 15, packed >> 4), -1).view(n, -1, group)
        return functional.linear(x, ((codes.to(x.dtype) - 8) * scales[:, :, None]).view(n, k))

    inputs = [Input((m, k)), integers((n, k // 2), tm.u8, 0, 256), Input((n, k // group))]
    return Case(inputs, allocating(int4_matmul, [(m, n)]), pytorch, 2 * m * n * k)


@OPS.add("serving", peers="user")
def _geglu_linear(m: int, n: int, k: int) -> Case:
    def pytorch(x: Any, weights: Any) -> Any:
        return functional.gelu(x @ weights[0], approximate="tanh") * (x @ weights[1])

    inputs = [Input((m, k)), scaled((2, k, n), k**-0.5)]
    return Case(inputs, allocating(geglu_linear, [(m, n)]), pytorch, 4 * m * n * k)
