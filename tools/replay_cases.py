"""The kernel calls that the replay check compiles: of every benchmark case, op, gradient and example."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch

import tilemlir as tm
from tilemlir import ops
from tilemlir.llm import _kernels as llm
from tilemlir.tools import references
from tilemlir.tools.bench.cases import OPS
from tilemlir.tools.bench.shapes import CPU_SHAPES, GPU_SHAPES, standard

Case = tuple[str, Callable[[], object]]
"""A name, and a function that calls kernels."""

_RAGGED = (17, 130)
_WITHOUT_GRADIENTS = ("argmax", "sample", "scaled_matmul")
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
        yield f"op-{name}", functools.partial(_plain if name == "scaled_matmul" else _with_gradients, name)
    yield from _model()


def _tensor(shape: tuple[int, ...], dtype: tm.DType = tm.f32) -> Any:
    return torch.empty(shape, dtype=getattr(torch, dtype.numpy_name))


def _plain(name: str) -> None:
    getattr(ops, name)(*references.arguments_for(name, _RAGGED))


def _with_gradients(name: str) -> None:
    arguments = [
        torch.from_numpy(each).requires_grad_(references.is_float(each)) if hasattr(each, "shape") else each
        for each in references.arguments_for(name, _RAGGED)
    ]
    if name in _WITHOUT_GRADIENTS:
        with torch.no_grad():
            getattr(ops, name)(*arguments)
    else:
        result = references.as_tuple(getattr(ops, name)(*arguments))[0]
        result.backward(torch.ones_like(result))


def _model() -> Iterator[Case]:
    cache = tuple(_tensor((64, 16, _SHARED_HEADS, _HEAD_SIZE)) for _ in range(2))
    for count in (1, 512):
        x, hidden, ids = _tensor((count, _WIDTH)), _tensor((count, _HIDDEN)), _tensor((count,), tm.i32)
        qkv = tuple(_tensor((count, each, _HEAD_SIZE)) for each in (_HEADS, _SHARED_HEADS, _SHARED_HEADS))
        turns = _tensor((count, 2, 2, _HEAD_SIZE // 2))
        calls: dict[tm.Kernel, tuple[Any, ...]] = {
            llm.embed: (_tensor((_WORDS, _WIDTH), tm.bf16), ids, x, 1.0),
            llm.rotations: (ids, _tensor((2, _HEAD_SIZE // 2)), turns),
            llm.add_and_normalise: (x, x.clone(), None, _tensor((_WIDTH,)), x.clone(), 1e-5),
            llm.rotate_and_cache: (qkv, (None, None), turns[:, 0], ids, cache, qkv[0].clone(), 1e-5),
            llm.gate: (hidden, hidden.clone(), hidden.clone(), False),
        }
        for kernel, arguments in calls.items():
            yield f"llm-{kernel.__name__}-{count}", functools.partial(kernel, *arguments)
