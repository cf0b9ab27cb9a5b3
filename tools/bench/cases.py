"""The computations that are timed, each as tilemlir's user and as PyTorch's user writes it."""

import functools
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch.nn import functional

import tilemlir as tm
from tilemlir import ops
from tilemlir.examples.add_rmsnorm import add_rmsnorm
from tilemlir.examples.column_sum import column_sum
from tilemlir.examples.cross_entropy import cross_entropy
from tilemlir.examples.int8_matmul import int8_matmul
from tilemlir.examples.matmul_bias_gelu import matmul_bias_gelu
from tilemlir.examples.sliding_window_attention import sliding_window_attention
from tilemlir.examples.softcap_attention import softcap_attention
from tilemlir.examples.transpose import transpose
from tilemlir.tools.bench import BenchError

Shape = tuple[int, ...]
Function = Callable[..., Any]

# Low enough to change standard normal scores by more than the checks allow.
_CAP = 3.0


@dataclass(frozen=True)
class Input:
    shape: Shape
    dtype: tm.DType | None = None
    """By default, the float type that the device is measured in."""
    draw: Callable[[np.random.Generator, Shape], Any] = lambda random, shape: random.standard_normal(shape, np.float32)
    fill: Callable[[Any, Any], object] = lambda tensor, random: tensor.normal_(generator=random)
    """As `draw`, into a tensor on any device, with a generator of PyTorch's."""
    is_streamed: bool = False
    """Whether each call must find it in main memory, as a model's weights are, and not in a cache."""


@dataclass(frozen=True)
class Case:
    inputs: Sequence[Input]
    ours: Function
    """Takes the inputs, and `out=`. Several outputs are a tuple."""
    pytorch: Function
    """Takes the inputs. In f64, it is also the reference."""
    flops: int = 0
    """Of matrix products, leaving out what a mask excludes."""
    compiled: Mapping[str, Callable[[], Function]] = field(default_factory=dict)
    """Builders of other forms of `pytorch` that suit Inductor, by the name of their column."""
    has_heads: bool = False
    """Whether `pytorch` can take the heads, which are the second axis, one of the second input's at a time."""


@dataclass(frozen=True)
class Op:
    name: str
    group: str
    build: Callable[..., Case]
    """Takes the numbers of a shape."""

    @property
    def axes(self) -> list[str]:
        return list(inspect.signature(self.build).parameters)


OPS: dict[str, Op] = {}


def _op(group: str) -> Callable[[Callable[..., Case]], Callable[..., Case]]:
    def register(build: Callable[..., Case]) -> Callable[..., Case]:
        name = build.__name__.lstrip("_")
        OPS[name] = Op(name, group, build)
        return build

    return register


def _inputs(*shapes: Shape) -> list[Input]:
    return [Input(shape) for shape in shapes]


def _integers(shape: Shape, dtype: tm.DType, low: int, high: int) -> Input:
    return Input(
        shape,
        dtype,
        lambda random, shape: random.integers(low, high, shape, dtype.numpy),
        lambda tensor, random: tensor.random_(low, high, generator=random),
    )


@_op("rows")
def _rmsnorm(rows: int, width: int) -> Case:
    return Case(_inputs((rows, width), (width,)), ops.rmsnorm, lambda x, w: functional.rms_norm(x, (width,), w, 1e-5))


@_op("rows")
def _layernorm(rows: int, width: int) -> Case:
    inputs = _inputs((rows, width), (width,), (width,))
    return Case(inputs, ops.layernorm, lambda x, weight, bias: functional.layer_norm(x, (width,), weight, bias))


@_op("rows")
def _softmax(rows: int, width: int) -> Case:
    def draw_mask(random: np.random.Generator, shape: Shape) -> Any:
        mask = random.random(shape, np.float32) < 0.8
        mask[:, 0] |= ~mask.any(axis=1)  # PyTorch gives NaN for a row that keeps nothing.
        return mask

    def fill_mask(mask: Any, random: Any) -> None:
        mask.bernoulli_(0.8, generator=random)
        mask[:, 0] |= ~mask.any(dim=1)

    inputs = [Input((rows, width)), Input((rows, width), tm.bool, draw_mask, fill_mask)]
    return Case(inputs, ops.softmax, lambda x, mask: torch.softmax(torch.where(mask, x, -math.inf), -1))


@_op("rows")
def _swiglu(rows: int, width: int) -> Case:
    return Case(_inputs((rows, width), (rows, width)), ops.swiglu, lambda gate, up: functional.silu(gate) * up)


@_op("rows")
def _gelu_residual(rows: int, width: int) -> Case:
    inputs = _inputs((rows, width), (rows, width))
    return Case(inputs, ops.gelu_residual, lambda x, residual: functional.gelu(x, approximate="tanh") + residual)


@_op("rows")
def _rope(rows: int, width: int) -> Case:
    """An odd width is rounded up, which leaves the halves ragged."""
    half = (width + 1) // 2

    def pytorch(x: Any, cos: Any, sin: Any) -> Any:
        a, b = x[:, :half], x[:, half:]
        return torch.cat((a * cos - b * sin, b * cos + a * sin), -1)

    return Case(_inputs((rows, 2 * half), (rows, half), (rows, half)), ops.rope, pytorch)


@_op("scan")
def _cumsum(rows: int, width: int) -> Case:
    return Case([Input((rows, width), tm.f32)], ops.cumsum, lambda x: torch.cumsum(x, -1))


@_op("matmul")
def _matmul(m: int, n: int, k: int) -> Case:
    return Case(_inputs((m, k), (k, n)), ops.matmul, torch.mm, 2 * m * n * k)


def _transposed(m: int, n: int, k: int, first: bool, second: bool) -> Case:
    def ours(a: Any, b: Any, out: Any = None) -> Any:
        return ops.matmul(a.T if first else a, b.T if second else b, out=out)

    inputs = _inputs((k, m) if first else (m, k), (n, k) if second else (k, n))
    return Case(inputs, ours, lambda a, b: torch.mm(a.T if first else a, b.T if second else b), 2 * m * n * k)


@_op("transposed")
def _matmul_nt(m: int, n: int, k: int) -> Case:
    return _transposed(m, n, k, False, True)


@_op("transposed")
def _matmul_tn(m: int, n: int, k: int) -> Case:
    return _transposed(m, n, k, True, False)


@_op("transposed")
def _matmul_tt(m: int, n: int, k: int) -> Case:
    return _transposed(m, n, k, True, True)


@_op("attention")
def _attention(batch: int, heads: int, kv_heads: int, queries: int, keys: int, size: int) -> Case:
    if heads % kv_heads or queries > keys:
        raise BenchError("attention needs kv_heads to divide heads, and no more queries than keys")

    def pytorch(q: Any, k: Any, v: Any) -> Any:
        # PyTorch's own causal mask starts at the first key, where ours ends at the last.
        mask = q.new_ones(queries, keys, dtype=torch.bool).tril(keys - queries) if 1 < queries < keys else None
        return functional.scaled_dot_product_attention(
            q, k, v, mask, is_causal=queries == keys, enable_gqa=heads != kv_heads
        )

    inputs = _inputs((batch, heads, queries, size), *2 * [(batch, kv_heads, keys, size)])
    pairs = queries * keys - queries * (queries - 1) // 2
    ours = functools.partial(ops.attention, causal=queries > 1)
    return Case(inputs, ours, pytorch, 4 * batch * heads * pairs * size, has_heads=True)


@_op("linear")
def _linear(m: int, n: int, k: int) -> Case:
    inputs = [Input((m, k), tm.bf16), Input((n, k), tm.bf16, is_streamed=True)]
    return Case(inputs, ops.linear, functional.linear, 2 * m * n * k)


def _allocating(kernel: tm.Kernel, shapes: Sequence[Shape], *numbers: float) -> Function:
    """A user's kernel as a function that makes its outputs, as the peers do."""

    def function(*inputs: Any, out: Any = None) -> Any:
        outputs = [tm.empty(shape, like=inputs[0]) for shape in shapes] if out is None else as_tuple(out)
        kernel(*inputs, *outputs, *numbers)
        return outputs[0] if len(shapes) == 1 else tuple(outputs)

    return function


def as_tuple(outputs: Any) -> tuple[Any, ...]:
    return tuple(outputs) if isinstance(outputs, tuple | list) else (outputs,)


@_op("user")
def _matmul_bias_gelu(m: int, n: int, k: int) -> Case:
    def pytorch(a: Any, b: Any, bias: Any) -> Any:
        return functional.gelu(torch.addmm(bias, a, b), approximate="tanh")

    return Case(_inputs((m, k), (k, n), (n,)), _allocating(matmul_bias_gelu, [(m, n)]), pytorch, 2 * m * n * k)


@_op("user")
def _int8_matmul(m: int, n: int, k: int, group: int) -> Case:
    if k % group:
        raise BenchError("int8_matmul needs group to divide k")

    def pytorch(x: Any, weight: Any, scales: Any) -> Any:
        return functional.linear(x, (weight.view(n, -1, group) * scales[:, :, None]).view(n, k))

    inputs = [Input((m, k), tm.f32), _integers((n, k), tm.i8, -128, 128), Input((n, k // group), tm.f32)]
    return Case(inputs, _allocating(int8_matmul, [(m, n)]), pytorch, 2 * m * n * k)


@_op("user")
def _add_rmsnorm(rows: int, width: int) -> Case:
    def pytorch(x: Any, residual: Any, weight: Any) -> Any:
        total = x + residual
        return total, functional.rms_norm(total, (width,), weight, 1e-5)

    shapes = [(rows, width), (rows, width)]
    return Case(_inputs(*shapes, (width,)), _allocating(add_rmsnorm, shapes), pytorch)


@_op("user")
def _cross_entropy(rows: int, width: int) -> Case:
    def pytorch(logits: Any, labels: Any) -> Any:
        return functional.cross_entropy(logits, labels, reduction="none")

    labels = _integers((rows,), tm.i64, 0, width)
    return Case([Input((rows, width)), labels], _allocating(cross_entropy, [(rows,)]), pytorch)


def _windowed(heads: int, length: int, size: int, window: int, is_capped: bool) -> Case:
    mask = torch.ones(length, length, dtype=torch.bool).tril().triu(1 - window)

    def capped(scores: Any) -> Any:
        return _CAP * torch.tanh(scores / _CAP)

    def pytorch(q: Any, k: Any, v: Any) -> Any:
        if not is_capped:
            return functional.scaled_dot_product_attention(q, k, v, mask)
        return torch.softmax(torch.where(mask, capped(q @ k.mT * size**-0.5), -math.inf), -1) @ v

    def flex() -> Function:
        from torch.nn.attention.flex_attention import create_block_mask, flex_attention

        def is_kept(batch: Any, head: Any, query: Any, key: Any) -> Any:
            return (key <= query) & (query - key < window)

        def modified(score: Any, batch: Any, head: Any, query: Any, key: Any) -> Any:
            return capped(score) if is_capped else score

        blocks = create_block_mask(is_kept, None, None, length, length, device=mask.device)
        return lambda q, k, v: flex_attention(q, k, v, modified, blocks)

    shape, seen = (1, heads, length, size), min(window, length)
    kernel, numbers = (softcap_attention, [_CAP]) if is_capped else (sliding_window_attention, [])
    flops = 4 * heads * (length * seen - seen * (seen - 1) // 2) * size
    ours = _allocating(kernel, [shape], window, *numbers)
    return Case(_inputs(shape, shape, shape), ours, pytorch, flops, {"flex": flex}, has_heads=True)


@_op("user")
def _sliding_window_attention(heads: int, length: int, size: int, window: int) -> Case:
    return _windowed(heads, length, size, window, is_capped=False)


@_op("user")
def _softcap_attention(heads: int, length: int, size: int, window: int) -> Case:
    return _windowed(heads, length, size, window, is_capped=True)


@_op("user")
def _column_sum(rows: int, width: int) -> Case:
    return Case(_inputs((rows, width)), _allocating(column_sum, [(width,)]), lambda x: x.sum(0))


@_op("user")
def _transpose(rows: int, width: int) -> Case:
    return Case(_inputs((rows, width)), _allocating(transpose, [(width, rows)]), lambda x: x.T.contiguous())
