"""The kernel calls that the replay check compiles: of every benchmark case, op, gradient and example."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch

import tilemlir as tm
from tilemlir import ops
from tilemlir.examples import llama_kernels, sampling
from tilemlir.tools import references
from tilemlir.tools.bench.cases import OPS
from tilemlir.tools.bench.shapes import CPU_SHAPES, GPU_SHAPES, standard

Case = tuple[str, Callable[[], object]]
"""A name, and a function that calls kernels."""

_RAGGED = (17, 130)
_WITHOUT_GRADIENTS = (
    *("argmax", "cumsum", "sort", "topk", "sample"),
    *("varlen_attention", "paged_attention", "grouped_linear", "moe", "gated_delta_rule"),
)
# Of SmolLM2-135M.
_WORDS, _WIDTH, _HIDDEN, _HEADS, _SHARED_HEADS, _HEAD_SIZE = 49152, 576, 1536, 9, 3, 64


def cases(is_gpu: bool) -> Iterator[Case]:
    """Large arrays are never written, so they take no memory."""
    dtype = tm.bf16 if is_gpu else tm.f32
    for op in OPS.values():
        for shape in standard(GPU_SHAPES if is_gpu else CPU_SHAPES, op.name, op.group):
            case = op.build(*shape)
            inputs = [_tensor(each.shape, each.dtype or dtype) for each in case.inputs]
            yield f"bench-{op.name}-{'x'.join(map(str, shape))}", functools.partial(case.ours, *inputs)
    for name in ops.__all__:
        yield f"op-{name}", functools.partial(_with_gradients, name)
    yield from _model()


def _tensor(shape: tuple[int, ...], dtype: tm.DType = tm.f32) -> Any:
    return torch.empty(shape, dtype=getattr(torch, dtype.numpy_name))


def _with_gradients(name: str) -> None:
    arguments = [
        torch.from_numpy(each).requires_grad_(references.is_float(each)) if hasattr(each, "shape") else each
        for each in references.arguments_for(name, _RAGGED)
    ]
    if name in _WITHOUT_GRADIENTS:
        with torch.no_grad():
            getattr(ops, name)(*arguments)
    else:
        result = getattr(ops, name)(*arguments)
        result.backward(torch.ones_like(result))


def _model() -> Iterator[Case]:
    tokens, turns = _tensor((1,), tm.i64), _tensor((1024, _HEAD_SIZE // 2))
    cache, logits = _tensor((1, _SHARED_HEADS, 1024, _HEAD_SIZE)), _tensor((1, _WORDS))
    for count in (1, 512):
        x, both = _tensor((count, _WIDTH)), _tensor((count, 2 * _HIDDEN))
        qkv, heads = (_tensor((1, count, each, _HEAD_SIZE)) for each in (_HEADS + 2 * _SHARED_HEADS, _HEADS))
        calls: dict[tm.Kernel, tuple[Any, ...]] = {
            llama_kernels.look_up: (_tensor((_WORDS, _WIDTH), tm.bf16), _tensor((count,), tm.i64), x),
            llama_kernels.normalise: (x, _tensor((_WIDTH,), tm.bf16), x.clone(), 1e-5),
            llama_kernels.project: (x, _tensor((2 * _HIDDEN, _WIDTH), tm.bf16), None, both, False),
            llama_kernels.gate: (both, _tensor((count, _HIDDEN))),
            llama_kernels.rotate_and_cache: (qkv, turns, turns, tokens, cache, cache.clone()),
            llama_kernels.attend: (heads, cache, cache, tokens, heads.clone()),
        }
        for kernel, arguments in calls.items():
            yield f"example-{kernel.__name__}-{count}", functools.partial(kernel, *arguments)
    yield "example-rotations", functools.partial(llama_kernels.rotations, turns, turns.clone(), 1e5, None)
    draw = (tokens, tokens, 0, 0.8, 40, 0.9, 0.05)
    yield "example-choose", functools.partial(sampling.choose, logits, tokens.clone(), draw)
