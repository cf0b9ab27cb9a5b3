"""The ops at dtypes and shapes that are far from the usual ones."""

import functools
from typing import Any

import torch
from torch.nn import functional

import tilemlir as tm
from tilemlir import ops
from tilemlir.tools.bench.cases import library
from tilemlir.tools.bench.cases.case import (
    Case,
    Input,
    Op,
    Ops,
    integers,
    normal,
)

OPS = Ops()


def _again(name: str, group: str, original: str) -> None:
    """An op of the library under another name, which has shapes of its own."""
    op = library.OPS[original]
    OPS[name] = Op(name, group, op.build, op.peers)


@OPS.add("products")
def _matmul_i8(m: int, n: int, k: int) -> Case:
    """The second operand is a transposed view, as a layer's weights are, and as PyTorch's product is fastest."""

    def ours(a: Any, b: Any, out: Any = None) -> Any:
        return ops.matmul(a, b.T, out=tm.empty((m, n), tm.i32, like=a) if out is None else out)

    def exact(a: Any, b: Any) -> Any:
        return a.double() @ b.double().T

    inputs = [integers(shape, tm.i8, -128, 128) for shape in ((m, k), (n, k))]
    return Case(inputs, ours, lambda a, b: torch._int_mm(a, b.T), 2 * m * n * k, dtypes={0: tm.i32}, reference=exact)


@OPS.add("products", peers="matmul")
def _matmul_f32(m: int, n: int, k: int) -> Case:
    return Case([Input((m, k), tm.f32), Input((k, n), tm.f32)], ops.matmul, torch.mm, 2 * m * n * k)


@OPS.add("products", peers="transposed")
def _matmul_batched(batch: int, m: int, n: int, k: int) -> Case:
    return Case(normal((batch, m, k), (batch, k, n)), ops.matmul, torch.bmm, 2 * batch * m * n * k)


_again("matmul_deep", "products", "matmul")


@OPS.add("long_row", peers="scan")
def _argmax(rows: int, width: int) -> Case:
    return Case([Input((rows, width), tm.f32)], ops.argmax, lambda x: x.argmax(-1), dtypes={0: tm.i64})


_again("long_cumsum", "long_row", "cumsum")


@OPS.add("long_row")
def _topk(rows: int, width: int) -> Case:
    k = min(40, width)
    ours = functools.partial(ops.topk, k=k)
    return Case([Input((rows, width), tm.f32)], ours, lambda x: tuple(x.topk(k)), dtypes={1: tm.i64})


@OPS.add("long_row")
def _sort(rows: int, width: int) -> Case:
    return Case([Input((rows, width), tm.f32)], ops.sort, lambda x: tuple(x.sort(stable=True)), dtypes={1: tm.i64})


_again("short_cumsum", "short_rows", "cumsum")
_again("short_layernorm", "short_rows", "layernorm")
_again("short_swiglu", "short_rows", "swiglu")
_again("causal_attention", "heads", "attention")


@OPS.add("heads", peers="attention")
def _full_attention(batch: int, heads: int, length: int, size: int) -> Case:
    inputs, flops = normal(*3 * [(batch, heads, length, size)]), 4 * batch * heads * length * length * size
    return Case(inputs, ops.attention, functional.scaled_dot_product_attention, flops, has_heads=True)
