"""The `forward` that each kind of patched module gets. A call that our ops would compute differently gets its own."""

import contextlib
import functools
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

import tilemlir as tm
from tilemlir import ops
from tilemlir.ops._calling import blocks, widened
from tilemlir.ops._elementwise import GELU_CUBIC, GELU_SCALE
from tilemlir.runtime import settings
from tilemlir.torch._custom_op import custom_op

# Above this many rows, a product of 16-bit floats is bound by arithmetic and no longer by reading the weights. PyTorch
# then wins where its libraries have instructions for them, which ignore subnormals. Elsewhere it loses tenfold.
_FEW_ROWS = 16
_HAS_INSTRUCTIONS = {
    dtype: torch.backends.mkldnn.is_available() and getattr(torch.ops.mkldnn, f"_is_mkldnn_{name}_supported")()
    for dtype, name in ((torch.bfloat16, "bf16"), (torch.float16, "fp16"))
}


class Family(NamedTuple):
    """How a family's layers differ from Llama's."""

    norms: str | None = None
    """What `q_norm` and `k_norm` take: each of the "heads", or the "whole" projection."""
    norm_keeps_dtype: bool = False
    norm_adds_one: bool = False
    is_fused: bool = False
    """Whether one linear layer gives the queries, keys and values, and one the gate and the other factor."""


def sizes_of(is_training: bool) -> contextlib.AbstractContextManager[None]:
    """In training each batch may have another length, and none may stall to compile."""
    return tm.varying_sizes() if is_training and not torch.compiler.is_compiling() else contextlib.nullcontext()


def is_reproducible() -> bool:
    return bool(settings.CURRENT.get().reproducible)


is_reproducible._dynamo_marked_constant = True  # type: ignore[attr-defined]


def _layer(forward: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(forward)
    def call(module: Any, *args: Any, **kwargs: Any) -> Any:
        with sizes_of(module.training):
            return forward(module, *args, **kwargs)

    return call


def is_plain(weight: Any) -> bool:
    """Not quantised or sharded."""
    return type(weight) in (Tensor, torch.nn.Parameter)


def autocast(*tensors: Any) -> list[Any]:
    """As autocast would pass them to a product."""
    if not torch.is_autocast_enabled(device := tensors[0].device.type):
        return list(tensors)
    dtype = torch.get_autocast_dtype(device)
    return [each if each is None or each.dtype in (torch.float64, torch.bool) else each.to(dtype) for each in tensors]


@_layer
def norm(module: Any, family: Family, hidden_states: Any) -> Any:
    weight = module.weight
    if family.norm_adds_one:
        return ops.rmsnorm(hidden_states, 1 + weight.to(torch.promote_types(weight.dtype, torch.float32)), module.eps)
    if hidden_states.dtype != weight.dtype and not family.norm_keeps_dtype:
        hidden_states = hidden_states.to(torch.promote_types(hidden_states.dtype, weight.dtype))
    return ops.rmsnorm(hidden_states, weight, module.variance_epsilon)


@_layer
def linear(module: Any, input: Any) -> Any:
    if not is_plain(module.weight):
        return torch.nn.functional.linear(input, module.weight, module.bias)
    return product(*autocast(input, module.weight, module.bias))


def product(x: Any, weight: Any, bias: Any) -> Any:
    is_native = weight.itemsize == 2 and (not x.is_cpu or _HAS_INSTRUCTIONS.get(weight.dtype, False))
    if x.dtype != weight.dtype or (is_native and x.numel() > _FEW_ROWS * weight.shape[1] and not is_reproducible()):
        return torch.nn.functional.linear(x, weight, bias)
    return ops.linear(x, weight, bias)


@tm.kernel
def _geglu_kernel(gate: Any, up: Any, out: Any) -> None:
    for where in tm.parallel(blocks(out.shape)):
        v = widened(gate[where])
        out[where] = v * tm.sigmoid(v * (v * v * (GELU_CUBIC * GELU_SCALE) + GELU_SCALE)) * up[where]


@custom_op("tilemlir::geglu", _geglu_kernel, backward="auto")
def _geglu(gate: Tensor, up: Tensor) -> Tensor:
    return gate.new_empty(gate.shape)


def activation_of(module: Any) -> Any:
    return module.act_fn if hasattr(module, "act_fn") else module.activation_fn


def gating_of(module: Any) -> Any:
    """The op that applies a module's activation to a gate and multiplies, if there is one."""
    activation = activation_of(module)
    return ops.swiglu if is_silu(activation) else _geglu if type(activation).__name__ == "GELUTanh" else None


@_layer
def mlp(module: Any, family: Family, x: Any) -> Any:
    if _is_observed(activation_of(module)) or (gating := gating_of(module)) is None:
        return type(module).forward(module, x)
    gate, up = module.gate_up_proj(x).chunk(2, -1) if family.is_fused else (module.gate_proj(x), module.up_proj(x))
    return module.down_proj(gating(gate, up))


@_layer
def experts(module: Any, family: Family, hidden_states: Any, top_k_index: Any, top_k_weights: Any) -> Any:
    weights = module.gate_up_proj, module.down_proj
    if _is_observed(module.act_fn) or not is_silu(module.act_fn) or not all(map(is_plain, weights)):
        return type(module).forward(module, hidden_states, top_k_index, top_k_weights)
    x, gate_up, down = autocast(hidden_states, *weights)
    return ops.moe(x, gate_up, down, top_k_index, top_k_weights).to(hidden_states.dtype)


class _OurProducts(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_ours = function is torch.nn.functional.linear and len(args) == 2 and not kwargs and is_plain(args[1])
        return product(*autocast(*args, None)) if is_ours else function(*args, **kwargs or {})


@_layer
def router(module: Any, family: Family, hidden_states: Any) -> Any:
    """The bits of PyTorch's product depend on the number of rows."""
    with _OurProducts() if is_reproducible() else contextlib.nullcontext():
        return type(module).forward(module, hidden_states)


def is_silu(activation: Any) -> bool:
    return type(activation).__name__ in ("SiLU", "SiLUActivation")


def _is_observed(module: Any) -> bool:
    """Whether calling a module would do more than its class's `forward`."""
    return has_hooks(module) or "forward" in module.__dict__


def has_hooks(module: Any) -> bool:
    shared = torch.nn.modules.module
    hooks = (
        *(module._forward_hooks, module._forward_pre_hooks, module._backward_hooks, module._backward_pre_hooks),
        *(shared._global_forward_hooks, shared._global_forward_pre_hooks),
        *(shared._global_backward_hooks, shared._global_backward_pre_hooks),
    )
    return any(len(each) for each in hooks)


@_layer
def attention(
    module: Any,
    family: Family,
    hidden_states: Any,
    position_embeddings: Any = None,
    attention_mask: Any = None,
    cache: Any = None,
    **kwargs: Any,
) -> Any:
    if reason := why_not_attention(module) or _why_not_call(module):
        if not torch.compiler.is_compiling():
            warnings.warn(f"tilemlir leaves this call of {type(module).__name__} to PyTorch: {reason}", stacklevel=1)
        kwargs = kwargs if cache is None else {**kwargs, "cache": cache}
        return type(module).forward(module, hidden_states, position_embeddings, attention_mask, **kwargs)

    batch, length, _ = hidden_states.shape
    size = module.head_dim
    if family.is_fused:
        counts = module.config.num_attention_heads, module.num_key_value_heads, module.num_key_value_heads
        q, k, v = module.qkv_proj(hidden_states).split([count * size for count in counts], -1)
    else:
        q, k, v = module.q_proj(hidden_states), module.k_proj(hidden_states), module.v_proj(hidden_states)
    if family.norms == "whole":
        q, k = module.q_norm(q), module.k_norm(k)
    q, k, v = (each.view(batch, length, -1, size) for each in (q, k, v))
    if family.norms == "heads":
        q, k = module.q_norm(q), module.k_norm(k)
    q, k, v = (each.transpose(1, 2) for each in (q, k, v))
    if getattr(module, "use_rope", True):
        q, k = _rotated(q, *position_embeddings), _rotated(k, *position_embeddings)

    cache = kwargs.get("past_key_values") if cache is None else cache  # Its name in earlier versions of transformers.
    if cache is not None and kwargs.get("cache_position") is not None:
        k, v = cache.update(k, v, module.layer_idx, {"cache_position": kwargs["cache_position"]})
    elif cache is not None:
        k, v = cache.update(k, v, module.layer_idx, kwargs=kwargs)

    q, k, v = autocast(q, k, v)
    causal = module.is_causal if kwargs.get("is_causal") is None else kwargs["is_causal"]
    if attention_mask is None and causal and length > 1:
        # With no mask, the queries are the first positions. A static cache has empty ones after them.
        mixed = ops.attention(q, k[:, :, :length], v[:, :, :length], True, module.scaling)
    else:
        mixed = ops.attention(q, k, v, False, module.scaling, attention_mask)
    return module.o_proj(mixed.transpose(1, 2).reshape(batch, length, -1)), None


def _rotated(x: Any, cos: Any, sin: Any) -> Any:
    """`cos` and `sin` have two equal halves, and may cover only the start of a head."""
    width = cos.shape[-1]
    halves = cos[:, None, :, : width // 2], sin[:, None, :, : width // 2]
    if width == x.shape[-1]:
        return ops.rope(x, *halves)
    return torch.cat([ops.rope(x[..., :width], *halves), x[..., width:]], -1)


def why_not_attention(module: Any) -> str | None:
    """The other implementations are given masks that mean something else, and "eager" returns its weights."""
    chosen = module.config._attn_implementation
    return None if chosen == "sdpa" else f'the model\'s attn_implementation is "{chosen}", not "sdpa"'


def _why_not_call(module: Any) -> str | None:
    return "it trains with attention dropout" if module.training and module.attention_dropout else None
