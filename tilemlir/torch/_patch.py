"""Finds the modules of a transformers model that our ops compute, and gives each a `forward` of its own."""

import functools
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from tilemlir.torch import _layers, _logits
from tilemlir.torch._autograd import refuse
from tilemlir.torch._layers import Family

Model = TypeVar("Model")

# Classes are known by their exact names: others look alike and differ in a detail, such as Gemma's `1 + weight`.
_FAMILIES = {
    **dict.fromkeys(("Llama", "Mistral", "Ministral", "Mixtral", "Qwen2", "Granite", "SmolLM3"), Family()),
    **dict.fromkeys(("Qwen3", "Qwen3Moe"), Family("heads")),
    "Gemma3": Family("heads", norm_adds_one=True),
    "Olmo2": Family("whole", norm_keeps_dtype=True),
    "Phi3": Family(is_fused=True),
}
_FORWARDS = {
    "RMSNorm": _layers.norm,
    "MLP": _layers.mlp,
    "Experts": _layers.experts,
    "Attention": _layers.attention,
    "TopKRouter": _layers.router,
}
_KNOWN = {
    (f"transformers.models.{folder}.modeling_{folder}", name + kind): (family, kind)
    for name, family in _FAMILIES.items()
    for folder in [name.lower().replace("moe", "_moe")]
    for kind in (*_FORWARDS, "ForCausalLM")
}


def patch(model: Model) -> Model:
    """Has a Llama-family model compute its layers, from the norms to the loss, with `tilemlir.ops`.

    It changes this instance alone, and returns it. Parameters, hooks and the state dict stay as they are. A warning
    names what is left alone because it computes something else.
    """
    if not isinstance(model, torch.nn.Module):
        refuse(f"argument 'model' must be a torch.nn.Module, not a {type(model).__name__}")
    forwards: list[tuple[Any, Callable[..., Any]]] = []
    left: dict[str, None] = {}
    whole = []
    for module in model.modules():
        name = type(module).__name__
        family, kind = _KNOWN.get((type(module).__module__, name), (Family(), ""))
        if kind == "ForCausalLM":
            whole.append(module)
        elif kind and (reason := _why_not(module, kind)) is None:
            forwards.append((module, functools.partial(_FORWARDS[kind], module, family)))
            forwards += [
                (each, functools.partial(_layers.linear, each)) for each in filter(_is_linear, module.children())
            ]
        elif kind:
            left[f"{name}, since {reason}"] = None
        elif name.endswith((*_FORWARDS, "LayerNorm")):
            left[f"{name}, which is not a class that it knows"] = None
    if not forwards:
        known = f"It knows the {', '.join(_FAMILIES)} models of transformers"
        refuse(
            f"tilemlir can patch nothing in a {type(model).__name__}. {known}, and leaves {'; '.join(left) or 'others'}"
        )
    if left:
        warnings.warn(f"tilemlir leaves alone {'; '.join(left)}", stacklevel=2)
    for module in whole:
        forwards += [(each, functools.partial(_logits.head, each)) for each in filter(_is_linear, [module.lm_head])]
        if (
            getattr(module.loss_function, "__module__", None) == "transformers.loss.loss_utils"
            and module.loss_function.__name__ == "ForCausalLMLoss"
        ):
            module.loss_function = _logits.loss
    for module, forward in forwards:
        module.forward = forward  # A partial, unlike a closure, follows its module through deepcopy and pickle.
    return model


def _is_linear(module: Any) -> bool:
    return type(module) is torch.nn.Linear and not _is_wrapped(module)


def _why_not(module: Any, kind: str) -> str | None:
    if _is_wrapped(module):
        return "something else has replaced its forward"
    if kind == "Experts" and not hasattr(module, "gate_up_proj"):
        return "its weights are not stacked"
    if (kind == "MLP" and _layers.gating_of(module) is None) or (
        kind == "Experts" and not _layers.is_silu(module.act_fn)
    ):
        return f"its activation is {type(_layers.activation_of(module)).__name__}, not SiLU"
    return _layers.why_not_attention(module) if kind == "Attention" else None


def _is_wrapped(module: Any) -> bool:
    """Whether the instance has a `forward` that is not ours, as offloading gives it."""
    own = vars(module).get("forward")
    return own is not None and getattr(getattr(own, "func", None), "__module__", None) not in (
        _layers.__name__,
        _logits.__name__,
    )
