"""`tilemlir.ops` as `torch.ops.tilemlir`. Each function here gives an op's signature and the shapes of its results."""

import inspect
import operator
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
from tilemlir.ops._calling import Setting, flag, is_compiling, is_number, number
from tilemlir.ops._matmul import product_dtype
from tilemlir.ops._ordering import resized, sums_dtype
from tilemlir.quant import Weight
from tilemlir.runtime.tensors import dtype_of, torch_dtype
from tilemlir.torch import _attention_gradients, _expert_gradients, _gradients
from tilemlir.torch._library import Arguments, Backward, define, is_unwatched, parameters_of, refuse, register
from tilemlir.torch._transforms import is_transforming

_OPS: dict[str, Any] = {}
_IMPLEMENTATIONS = {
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
_ARRAYS: dict[str, dict[str, bool]] = {}
"""For each op, whether each of its arrays may be None."""
_PARAMETERS: dict[str, dict[str, tuple[str, Any]]] = {}
"""For each op, the annotation and the default of each parameter."""
_SECOND_RESULTS: dict[str, Callable[..., Any]] = {}
"""For each op that has two results, what allocates them."""
_LEADING = {
    **dict.fromkeys(("rmsnorm", "layernorm", "softmax", "rope", "gelu_residual", "linear"), ("x",)),
    **dict.fromkeys(("cumsum", "argmax", "sort", "topk"), ("x",)),
    **dict.fromkeys(("attention", "attention_with_lse"), ("q", "k", "v")),
    "swiglu": ("gate",),
    "cross_entropy": ("logits", "labels"),
}
"""For some ops, the arguments whose leading axes are a batch."""
_REQUIRED, _SETTING = "required", inspect.formatannotation(Setting)


def call(name: str, args: Sequence[Any], kwargs: Arguments) -> Any:
    """Calls an op as `torch.ops.tilemlir.<name>`."""
    parameters, out = _PARAMETERS[name], kwargs.get("out")
    given = dict(zip(parameters, args, strict=False)) | {key: each for key, each in kwargs.items() if key != "out"}
    missing = [key for key, (_, default) in parameters.items() if key not in given and default == _REQUIRED]
    if (
        missing
        or len(given) != len(args) + len(kwargs) - ("out" in kwargs)
        or any(key not in parameters for key in given)
    ):
        raise TypeError(f"{name}() takes {', '.join(parameters)}, each once, and the keyword out")
    arguments = {key: _checked(given.get(key, default), key, kind) for key, (kind, default) in parameters.items()}
    if any(isinstance(each, Weight) for each in arguments.values()):
        return _outside_the_graph(name, arguments, out)
    # PyTorch's forms of the ops that have this keyword always give the log-sum-exp.
    is_pair = arguments.pop("return_lse", name in _SECOND_RESULTS)
    if name == "attention":
        name, arguments = _form_of_attention(arguments, is_pair)
    if name == "sample":
        arguments |= zip(
            list(arguments)[1:], _sampling.checked_settings(None, *list(arguments.values())[1:]), strict=True
        )
    first = next(iter(arguments.values()))
    for key, is_optional in _ARRAYS[name].items():
        if parameters[key][0] == _SETTING and is_number(arguments[key]):
            arguments[key] = _as_tensor(arguments[key], key, first)
        if not is_optional or arguments[key] is not None:
            _require_tensor(arguments[key], key)
    if out is None and name == "linear_cross_entropy" and _records(arguments):
        wanted = arguments["x"].requires_grad, arguments["weight"].requires_grad
        return _dispatched("linear_cross_entropy_with_slopes", *arguments.values(), *wanted)[0]
    if out is None:
        results = _dispatched(name, *arguments.values())
        return results[0] if name in _SECOND_RESULTS and not is_pair else results
    if is_pair and isinstance(out, Tensor) and name not in ("sort", "topk"):
        out = out, _SECOND_RESULTS[name](*arguments.values())[1]
    if is_pair and not (isinstance(out, (tuple, list)) and len(out) == 2):
        refuse("argument 'out' must be a pair of arrays, with one for each result")
    outs = list(out) if is_pair else [out]
    for each in outs:
        _require_tensor(each, "out")
    if torch.is_grad_enabled():
        for key, value in (*arguments.items(), *(("out", each) for each in outs)):
            if isinstance(value, Tensor) and value.requires_grad:
                refuse(f"argument {key!r} requires a gradient, which `out=` would lose: use the result, or .detach()")
    getattr(torch.ops.tilemlir, f"{name}_out").default(outs, *arguments.values())
    return out


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _outside_the_graph(name: str, arguments: Arguments, out: Any) -> Any:
    if _records(arguments) or not is_unwatched(arguments.values()):
        refuse(f"{name} of a quant.Weight can be neither traced nor differentiated: use torch.no_grad() or .detach()")
    return _IMPLEMENTATIONS[name](**arguments, out=out)


def _dispatched(name: str, *values: Any) -> Any:
    if not is_compiling() and is_transforming():
        return _OPS[name](*values)
    if not is_compiling() and is_unwatched(values):
        return _OPS[name].directly(*values)
    return getattr(torch.ops.tilemlir, name).default(*values)


def _records(arguments: Arguments) -> bool:
    """Whether a backward may follow. Some ops then take a form that keeps more for it."""
    return bool(torch.is_grad_enabled()) and any(
        isinstance(each, Tensor) and each.requires_grad for each in arguments.values()
    )


def _form_of_attention(arguments: dict[str, Any], is_pair: bool) -> tuple[str, dict[str, Any]]:
    plain, mask = {key: arguments[key] for key in list(arguments)[:6]}, arguments["mask"]
    is_added = isinstance(mask, Tensor) and mask.is_floating_point()
    if (
        is_pair
        or is_added
        or _records(arguments)
        or any(each is not None for key, each in arguments.items() if key not in plain)
    ):
        return "attention_with_lse", arguments
    return "attention", plain


def _as_tensor(value: Any, name: str, first: Tensor) -> Tensor:
    if name in ("seed", "top_k"):
        return first.new_full((), value, dtype=torch.int64)
    return first.new_full((), number(value, name), dtype=torch.promote_types(first.dtype, torch.float32))


def _checked(value: Any, name: str, kind: str) -> Any:
    if kind == "float" or (kind == "float | None" and value is not None):
        return number(value, name)
    if name.endswith("_block") and value is not None:
        return _scaled_matmul.block_shape(value, name)
    if (kind == "int" or (kind == "int | None" and value is not None)) and type(value) is not int:
        if isinstance(value, bool) or not hasattr(value, "__index__"):
            refuse(f"argument {name!r} must be an integer, not {value!r}")
        return operator.index(value)
    return flag(value, name) if kind == "bool" else value


def _require_tensor(value: Any, name: str) -> None:
    if not isinstance(value, Tensor):
        reason = "PyTorch is tracing this call or recording its gradient"
        refuse(f"argument {name!r} must be a tensor, not a {type(value).__name__}, since {reason}")


def _op(gradients: Callable[..., None] | None = None) -> Callable[[Callable[..., Any]], None]:
    """`gradients` takes `wanted`, `grad`, `result` if it names that, and the op's arguments. Several are a tuple."""

    def decorate(allocate: Callable[..., Any]) -> None:
        name, parameters = allocate.__name__, inspect.signature(allocate).parameters
        implementation = _IMPLEMENTATIONS[name.removesuffix("_with_lse")]
        _PARAMETERS[name] = {
            key: (inspect.formatannotation(each.annotation), _REQUIRED if each.default is each.empty else each.default)
            for key, each in inspect.signature(implementation).parameters.items()
            if key != "out"
        }
        if is_pair := inspect.signature(allocate).return_annotation is not Tensor:
            _SECOND_RESULTS[name] = allocate

        def run(out: Any = None, **arguments: Any) -> Any:
            if is_pair and "return_lse" in _PARAMETERS[name]:
                arguments["return_lse"] = not isinstance(out, Tensor)
            return implementation(**arguments, out=out)

        arrays = {key: each.annotation for key, each in parameters.items()}
        _ARRAYS[name] = {key: kind is not Tensor for key, kind in arrays.items() if kind in (Tensor, Tensor | None)}
        backward = None if gradients is None else _backward(gradients, _ARRAYS[name])
        _OPS[name] = define(f"tilemlir::{name}", allocate, run, backward, _LEADING.get(name, ()))

        def run_into(outs: Sequence[Any], *values: Any) -> None:
            run(**dict(zip(parameters, values, strict=False)), out=outs if len(outs) > 1 else outs[0])

        inputs = parameters_of(torch.library.infer_schema(allocate, mutates_args=()))
        register(f"tilemlir::{name}_out", f"(Tensor(a!)[] out, {inputs}) -> ()", run_into, lambda *_: None, ["out"])

    return decorate


def _backward(gradients: Callable[..., None], arrays: Collection[str], notes: int = 0) -> Backward:
    def write(arguments: Arguments, results: Sequence[Any], grads: Sequence[Any], wanted: Arguments) -> None:
        if any(each is not None and each.numel() for each in grads):
            given = (each[0] if len(each) == 1 else tuple(each) for each in (grads, results) if each)
            gradients(wanted, *given, **arguments)
        else:
            for each in wanted.values():
                each.zero_()

    return Backward(write, arrays, "result" in inspect.signature(gradients).parameters, notes)


def _dtype(rule: Callable[..., Any], **arrays: Any) -> Any:
    return torch_dtype(rule(*(None if each is None else dtype_of(each.dtype, name) for name, each in arrays.items())))


@_op(_gradients.rmsnorm)
def rmsnorm(x: Tensor, weight: Tensor | None, eps: float) -> Tensor:
    return x.new_empty(x.shape)


@_op(_gradients.layernorm)
def layernorm(x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float) -> Tensor:
    return x.new_empty(x.shape)


@_op(_gradients.softmax)
def softmax(x: Tensor, mask: Tensor | None, axis: int = -1) -> Tensor:
    return x.new_empty(x.shape)


@_op(_gradients.rope)
def rope(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    return x.new_empty(x.shape)


@_op(_gradients.swiglu)
def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    return gate.new_empty(gate.shape)


@_op(_gradients.gelu_residual)
def gelu_residual(x: Tensor, residual: Tensor) -> Tensor:
    return x.new_empty(x.shape)


@_op(_gradients.matmul)
def matmul(a: Tensor, b: Tensor) -> Tensor:
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return a.new_empty(
        (*batch, *a.shape[-2:-1], *(b.shape[-1:] if b.ndim > 1 else ())), dtype=_dtype(product_dtype, a=a, b=b)
    )


@_op(_gradients.linear)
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


@_op()
def scaled_matmul(
    a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor, a_block: Sequence[int] | None, b_block: Sequence[int] | None
) -> Tensor:
    return a.new_empty((*a.shape[:1], *b.shape[1:2]), dtype=torch.bfloat16)


@_op(_expert_gradients.grouped_linear)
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


@_op(_gradients.cumsum)
def cumsum(x: Tensor, axis: int = -1) -> Tensor:
    return x.new_empty(x.shape, dtype=_dtype(sums_dtype, x=x))


@_op()
def argmax(x: Tensor, axis: int = -1) -> Tensor:
    return x.new_empty(resized(tuple(x.shape), axis), dtype=torch.int64)


@_op(_gradients.ordering)
def sort(x: Tensor, descending: bool, axis: int = -1) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape), x.new_empty(x.shape, dtype=torch.int64)


@_op(_gradients.ordering)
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
    loss, of_x, of_weight, share = _gradients.allocate_slopes(x, weight, by_x, by_weight)
    return loss, of_x, of_weight, share


_OPS["linear_cross_entropy_with_slopes"] = define(
    "tilemlir::linear_cross_entropy_with_slopes",
    _with_slopes,
    _gradients.losses_and_slopes,
    _backward(_gradients.linear_cross_entropy_with_slopes, ("x", "weight"), notes=3),
)
