"""`linear` on a quantised weight, under autograd. The weight is a constant, as in QLoRA."""

import math
from typing import Any

import torch

from tilemlir.ops._quantised import backwards, quantised_linear
from tilemlir.quant import Weight
from tilemlir.runtime import settings, tensors
from tilemlir.runtime.array import HOST
from tilemlir.runtime.recording import refuse_in_graph
from tilemlir.torch._autograd import refuse


class _Linear(torch.autograd.Function):  # type: ignore[misc]
    """Rounding the activations counts as the identity."""

    @staticmethod
    def forward(ctx: Any, x: Any, bias: Any, weight: Weight, activations: str | None) -> Any:
        ctx.weight, ctx.settings = weight, settings.CURRENT.get()
        return quantised_linear(x, weight, bias, activations, None)

    @staticmethod
    def backward(ctx: Any, grad: Any) -> tuple[Any, ...]:
        rows, of_x = grad.reshape(math.prod(grad.shape[:-1]), grad.shape[-1]), None
        if ctx.needs_input_grad[0]:
            # PyTorch may call this on a thread of its own, which has none of the caller's settings.
            with settings.changed(**{field: value for field, value in ctx.settings._asdict().items() if value}):
                of_x = _Transposed.apply(rows, ctx.weight).view(*grad.shape[:-1], ctx.weight.shape[1])
        total = torch.promote_types(grad.dtype, torch.float32)
        return of_x, rows.sum(0, dtype=total) if ctx.needs_input_grad[1] else None, None, None


class _Transposed(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, rows: Any, weight: Weight) -> Any:
        ctx.weight, out = weight, rows.new_empty(len(rows), weight.shape[1])
        backwards(rows.contiguous(), weight, out, weight.device != HOST)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Any) -> tuple[Any, ...]:
        return _Linear.apply(grad, None, ctx.weight, None), None


@torch.compiler.disable  # type: ignore[untyped-decorator]
def linear(x: Any, weight: Weight, bias: Any, activations: str | None, out: Any) -> Any:
    if tensors.is_intercepted() or torch.autograd.forward_ad._current_level >= 0:
        refuse("argument 'weight' is a quant.Weight, which PyTorch can neither trace nor differentiate forwards")
    given = {"x": x, "bias": bias}
    wanted = [key for key, each in given.items() if tensors.is_tensor(each) and tensors.is_recording_gradient(each)]
    if not wanted:
        return quantised_linear(x, weight, bias, activations, out)
    refuse_in_graph("linear of tensors that PyTorch watches", "use torch.no_grad() or .detach()")
    if out is not None:
        refuse(f"argument {wanted[0]!r} requires a gradient, which `out=` would lose: use the result, or .detach()")
    if not tensors.is_tensor(x):
        refuse(f"argument 'x' must be a tensor, not a {type(x).__name__}, since PyTorch is recording a gradient")
    return _Linear.apply(x, bias, weight, activations)
