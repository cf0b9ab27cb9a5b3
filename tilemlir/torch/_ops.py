"""`tilemlir.ops` as `torch.ops.tilemlir`. Each function here gives an op's signature and the shapes of its results."""

import inspect
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch import Tensor

from tilemlir.language.promotion import summing_dtype
from tilemlir.ops import (
    _attention,
    _delta_rule,
    _elementwise,
    _experts,
    _losses,
    _matmul,
    _ordering,
    _ragged_attention,
    _rows,
    _sampling,
    _scaled_matmul,
)
from tilemlir.ops._matmul import product_dtype
from tilemlir.ops._ordering import resized, sums_dtype
from tilemlir.runtime.tensors import dtype_of, torch_dtype
from tilemlir.torch import _attention_gradients, _expert_gradients, _gradients, _scaled_gradients
from tilemlir.torch._autograd import Arguments, Backward
from tilemlir.torch._library import define, parameters_of, register

OPS: dict[str, Any] = {}
IMPLEMENTATIONS = {
    name: each
    for module in (
        _attention,
        _delta_rule,
        _elementwise,
        _experts,
        _losses,
        _matmul,
        _ordering,
        _ragged_attention,
        _rows,
        _sampling,
        _scaled_matmul,
    )
    for name, each in vars(module).items()
}
ARRAYS: dict[str, dict[str, bool]] = {}
"""For each op, whether each of its arrays may be None."""
PARAMETERS: dict[str, dict[str, tuple[str, Any]]] = {}
"""For each op, the annotation and the default of each parameter."""
SECOND_RESULTS: dict[str, Callable[..., Any]] = {}
"""For each op that has further results, what allocates them."""
_LEADING = {
    **dict.fromkeys(("rmsnorm", "layernorm", "softmax", "rope", "gelu_residual", "linear"), ("x",)),
    **dict.fromkeys(("cumsum", "argmax", "sort", "topk"), ("x",)),
    **dict.fromkeys(("attention", "attention_with_lse"), ("q", "k", "v")),
    "swiglu": ("gate",),
    "cross_entropy": ("logits", "labels"),
}
"""For some ops, the arguments whose leading axes are a batch."""
REQUIRED = "required"


def _op(gradients: Callable[..., None] | None = None, **options: Any) -> Callable[[Callable[..., Any]], None]:
    """`gradients` takes `wanted`, `grad`, `result` if it names that, and the op's arguments. Several are a tuple.

    The `options` are its `Backward`'s.
    """

    def decorate(allocate: Callable[..., Any]) -> None:
        name, parameters = allocate.__name__, inspect.signature(allocate).parameters
        implementation = IMPLEMENTATIONS[name.removesuffix("_with_lse")]
        PARAMETERS[name] = {
            key: (inspect.formatannotation(each.annotation), REQUIRED if each.default is each.empty else each.default)
            for key, each in inspect.signature(implementation).parameters.items()
            if key != "out"
        }
        if is_pair := inspect.signature(allocate).return_annotation is not Tensor:
            SECOND_RESULTS[name] = allocate

        def run(out: Any = None, **arguments: Any) -> Any:
            if is_pair and "return_lse" in PARAMETERS[name]:
                arguments["return_lse"] = not isinstance(out, Tensor)
            return implementation(**arguments, out=out)

        arrays = {key: each.annotation for key, each in parameters.items()}
        ARRAYS[name] = {key: kind is not Tensor for key, kind in arrays.items() if kind in (Tensor, Tensor | None)}
        backward = None if gradients is None else _backward(gradients, ARRAYS[name], **options)
        OPS[name] = define(f"tilemlir::{name}", allocate, run, backward, _LEADING.get(name, ()), only_launches=True)

        def run_into(outs: Sequence[Any], *values: Any) -> None:
            run(**dict(zip(parameters, values, strict=False)), out=outs if len(outs) > 1 else outs[0])

        inputs = parameters_of(torch.library.infer_schema(allocate, mutates_args=()))
        register(f"tilemlir::{name}_out", f"(Tensor(a!)[] out, {inputs}) -> ()", run_into, lambda *_: None, ["out"])

    return decorate


def _backward(gradients: Callable[..., None], arrays: Collection[str], **options: Any) -> Backward:
    def write(arguments: Arguments, results: Sequence[Any], grads: Sequence[Any], wanted: Arguments) -> None:
        if any(each is not None and each.numel() for each in grads):
            given = (each[0] if len(each) == 1 else tuple(each) for each in (grads, results) if each)
            gradients(wanted, *given, **arguments)
        else:
            for each in wanted.values():
                each.zero_()

    reads_results = "result" in inspect.signature(gradients).parameters
    only_launches = gradients.__module__ in (_gradients.__name__, _attention_gradients.__name__)
    return Backward(write, arrays, reads_results, only_launches=only_launches, **options)


def _dtype(rule: Callable[..., Any], **arrays: Any) -> Any:
    return torch_dtype(rule(*(None if each is None else dtype_of(each.dtype, name) for name, each in arrays.items())))


@_op(_gradients.rmsnorm)
def rmsnorm(x: Tensor, weight: Tensor | None, eps: float) -> Tensor:
    return x.new_empty(x.shape)


@_op(_gradients.layernorm, read_for={"bias": ()})
def layernorm(x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float) -> Tensor:
    return x.new_empty(x.shape)


@_op(_gradients.softmax, read_for={"x": ()})
def softmax(x: Tensor, mask: Tensor | None, axis: int = -1) -> Tensor:
    return x.new_empty(x.shape)


@_op(_gradients.rope, read_for={"x": ("cos", "sin")})
def rope(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    return x.new_empty(x.shape)


@_op(_gradients.swiglu)
def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    return gate.new_empty(gate.shape)


@_op(_gradients.gelu_residual, read_for={"x": ("x",), "residual": ()}, added="residual")
def gelu_residual(x: Tensor, residual: Tensor) -> Tensor:
    return x.new_empty(x.shape)


@_op(_gradients.matmul, read_for={"a": ("b",), "b": ("a",)})
def matmul(a: Tensor, b: Tensor) -> Tensor:
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return a.new_empty(
        (*batch, *a.shape[-2:-1], *(b.shape[-1:] if b.ndim > 1 else ())), dtype=_dtype(product_dtype, a=a, b=b)
    )


@_op(_gradients.linear, read_for={"x": ("weight",), "weight": ("x",), "bias": ()})
def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return x.new_empty((*x.shape[:-1], weight.shape[0]), dtype=_dtype(product_dtype, x=x, weight=weight, bias=bias))


@_op(_attention_gradients.attention)
def attention(q: Tensor, k: Tensor, v: Tensor, causal: bool, scale: float | None, mask: Tensor | None) -> Tensor:
    return q.new_empty((*q.shape[:-1], v.shape[-1]))


def _with_lse(q: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
    return q.new_empty((*q.shape[:-1], v.shape[-1])), q.new_empty(q.shape[:-1], dtype=_dtype(summing_dtype, q=q))


@_op(_attention_gradients.attention_with_lse)
def attention_with_lse(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    causal: bool,
    scale: float | None,
    mask: Tensor | None,
    window: int | None,
    softcap: float | None,
    sinks: Tensor | None,
) -> tuple[Tensor, Tensor]:
    return _with_lse(q, v)


@_op(_attention_gradients.varlen_attention)
def varlen_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    q_offsets: Tensor,
    k_offsets: Tensor,
    causal: bool,
    scale: float | None,
    window: int | None,
    softcap: float | None,
    sinks: Tensor | None,
) -> tuple[Tensor, Tensor]:
    return _with_lse(q, v)


@_op(_attention_gradients.paged_attention)
def paged_attention(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    table: Tensor,
    lengths: Tensor,
    q_offsets: Tensor | None,
    scale: float | None,
    window: int | None,
    softcap: float | None,
    sinks: Tensor | None,
    k_scale: Tensor | None,
    v_scale: Tensor | None,
) -> tuple[Tensor, Tensor]:
    return _with_lse(q, v_cache)


@_op(_scaled_gradients.scaled_matmul)
def scaled_matmul(
    a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor, a_block: Sequence[int] | None, b_block: Sequence[int] | None
) -> Tensor:
    return a.new_empty((*a.shape[:1], *b.shape[1:2]), dtype=torch.bfloat16)


@_op(_expert_gradients.grouped_linear, read_for={"x": ("weight",)})
def grouped_linear(x: Tensor, weight: Tensor, offsets: Tensor) -> Tensor:
    return x.new_empty((*x.shape[:1], *weight.shape[1:2]), dtype=_dtype(product_dtype, x=x, weight=weight))


@_op(_expert_gradients.moe)
def moe(x: Tensor, gate_up: Tensor, down: Tensor, experts: Tensor, weights: Tensor) -> Tensor:
    return x.new_empty(x.shape)


@_op(_expert_gradients.gated_delta_rule)
def gated_delta_rule(
    q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, state: Tensor | None, scale: float | None
) -> tuple[Tensor, Tensor]:
    states = *v.shape[:1], *v.shape[2:3], *q.shape[3:], *v.shape[3:]
    return q.new_empty(v.shape), q.new_empty(states, dtype=_dtype(summing_dtype, q=q))


@_op()
def sample(
    logits: Tensor, seed: Tensor, temperature: Tensor, top_k: Tensor | None, top_p: Tensor | None, min_p: Tensor | None
) -> Tensor:
    return logits.new_empty(logits.shape[:-1], dtype=torch.int64)


@_op(_gradients.cumsum, read_for={"x": ()})
def cumsum(x: Tensor, axis: int = -1) -> Tensor:
    return x.new_empty(x.shape, dtype=_dtype(sums_dtype, x=x))


@_op()
def argmax(x: Tensor, axis: int = -1) -> Tensor:
    return x.new_empty(resized(tuple(x.shape), axis), dtype=torch.int64)


@_op(_gradients.ordering, read_for={"x": ()})
def sort(x: Tensor, descending: bool, axis: int = -1) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape), x.new_empty(x.shape, dtype=torch.int64)


@_op(_gradients.ordering, read_for={"x": ()})
def topk(x: Tensor, k: int, axis: int = -1) -> tuple[Tensor, Tensor]:
    shape = resized(tuple(x.shape), axis, k)
    return x.new_empty(shape), x.new_empty(shape, dtype=torch.int64)


@_op(_gradients.cross_entropy)
def cross_entropy(logits: Tensor, labels: Tensor, ignore_index: int) -> Tensor:
    return logits.new_empty(logits.shape[:-1], dtype=_dtype(summing_dtype, logits=logits))


@_op(_gradients.linear_cross_entropy)
def linear_cross_entropy(x: Tensor, weight: Tensor, labels: Tensor, ignore_index: int) -> Tensor:
    return x.new_empty((), dtype=_dtype(_losses.loss_dtype, x=x, weight=weight))


def _with_slopes(
    x: Tensor, weight: Tensor, labels: Tensor, ignore_index: int, by_x: bool, by_weight: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    dtype, shapes = _dtype(_losses.loss_dtype, x=x, weight=weight), _gradients.slope_shapes(x, weight, by_x, by_weight)
    loss, of_x, of_weight, share = (x.new_empty(each, dtype=dtype) for each in shapes)
    return loss, of_x, of_weight, share


SECOND_RESULTS["linear_cross_entropy_with_slopes"] = _with_slopes
OPS["linear_cross_entropy_with_slopes"] = define(
    "tilemlir::linear_cross_entropy_with_slopes",
    _with_slopes,
    _gradients.losses_and_slopes,
    _backward(
        _gradients.linear_cross_entropy_with_slopes,
        ("x", "weight"),
        read_for=dict.fromkeys(("x", "weight", "labels"), ()),
        notes=3,
    ),
)
