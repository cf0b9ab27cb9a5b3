"""`linear` on a quantised weight, under autograd and in a graph. The weight is a constant, as in QLoRA."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tilemlir.ops._calling import is_compiling
from tilemlir.ops._matmul import product_dtype
from tilemlir.ops._quantised import backwards, quantised_linear
from tilemlir.quant import Weight
from tilemlir.quant._weight import PACKINGS
from tilemlir.runtime import settings, tensors
from tilemlir.runtime.array import HOST
from tilemlir.torch._autograd import refuse
from tilemlir.torch._library import register


def _transposed(grad: Tensor, weight: Weight) -> Tensor:
    count = math.prod(grad.shape[:-1])
    out = grad.new_empty(count, weight.shape[1])
    backwards(grad.reshape(count, weight.shape[0]).contiguous(), weight, out, weight.device != HOST)
    return out.view(*grad.shape[:-1], weight.shape[1])


def _gradients(ctx: Any, grad: Tensor, transposed: Callable[[], Tensor]) -> tuple[Tensor | None, Tensor | None]:
    """Of `x` and the bias. Rounding the activations counts as the identity."""
    of_x, of_bias = ctx.needs_input_grad[:2]
    rows = grad.reshape(math.prod(grad.shape[:-1]), grad.shape[-1])
    total = torch.promote_types(grad.dtype, torch.float32)
    return transposed() if of_x else None, rows.sum(0, dtype=total) if of_bias else None


class _Product(torch.autograd.Function):  # type: ignore[misc]
    """By the weight's transpose, as `linear` is, or else by the weight."""

    @staticmethod
    def forward(ctx: Any, x: Any, bias: Any, weight: Weight, activations: str | None, is_backward: bool) -> Any:
        ctx.weight, ctx.is_backward, ctx.settings = weight, is_backward, settings.CURRENT.get()
        return _transposed(x, weight) if is_backward else quantised_linear(x, weight, bias, activations, None)

    @staticmethod
    def backward(ctx: Any, grad: Any) -> tuple[Any, ...]:
        with settings.resumed(ctx.settings):
            found = _gradients(ctx, grad, lambda: _Product.apply(grad, None, ctx.weight, None, not ctx.is_backward))
        return *found, None, None, None


def _run(
    x: Tensor,
    bias: Tensor | None,
    arrays: Sequence[Tensor],
    key: str,
    outputs: int,
    inputs: int,
    activations: str | None,
    is_backward: bool,
) -> Tensor:
    if (packing := PACKINGS.get(key)) is None:
        refuse(f"this graph has a quant.Weight of a kind that this process has none of: {key}")
    typed = list(arrays)
    for number, (_, field) in enumerate(packing.format.fields):
        if not isinstance(field.type, int) and field.type.itemsize == typed[number].itemsize:
            typed[number] = typed[number].view(tensors.torch_dtype(field.type))
    weight = Weight._make((packing, outputs, inputs, *typed))
    return _transposed(x, weight) if is_backward else quantised_linear(x, weight, bias, activations, None)


def _allocate(x: Any, bias: Any, arrays: Any, key: str, outputs: int, inputs: int, _: Any, is_backward: bool) -> Any:
    dtype = tensors.torch_dtype(product_dtype(own := tensors.dtype_of(x.dtype, "x"), own))
    return x.new_empty((*x.shape[:-1], inputs if is_backward else outputs), dtype=dtype)


def _save(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
    ctx.save_for_backward(*inputs[2])
    ctx.weight, ctx.is_backward = inputs[3:6], inputs[7]


def _differentiate(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    arrays = list(ctx.saved_tensors)
    found = _gradients(ctx, grad, lambda: _OP(grad, None, arrays, *ctx.weight, None, not ctx.is_backward))
    return *found, [None] * len(arrays), *[None] * 5


_OP = register("tilemlir::quantised_linear", torch.library.infer_schema(_run, mutates_args=()), _run, _allocate)
_OP.register_autograd(_differentiate, setup_context=_save)


def linear(x: Any, weight: Weight, bias: Any, activations: str | None, out: Any) -> Any:
    given = {"x": x, "bias": bias}
    wanted = [key for key, each in given.items() if isinstance(each, Tensor) and tensors.is_recording_gradient(each)]
    if wanted and out is not None:
        refuse(f"argument {wanted[0]!r} requires a gradient, which `out=` would lose: use the result, or .detach()")
    if not isinstance(x, Tensor):
        refuse(f"argument 'x' must be a tensor, not a {type(x).__name__}, since PyTorch is watching 'bias'")
    key, shape, arrays = weight._flat
    if not ((is_compiling() or tensors.is_intercepted()) and isinstance(arrays[0], Tensor | np.ndarray)):
        return _outside_the_graph(x, weight, bias, activations, out, bool(wanted))
    if len(shape) != 2:
        refuse(f"argument 'weight' must be a matrix, and has the shape {shape}")
    if is_compiling() and torch.compiler.is_exporting() and not isinstance(arrays[0], Tensor):
        refuse("argument 'weight' is made from NumPy's arrays, whose values a strict export loses: use tensors")
    inputs = x, bias, [torch.as_tensor(each) for each in arrays], key, *shape, activations, False
    result = torch.ops.tilemlir.quantised_linear.default(*inputs)
    if out is not None and out.shape != result.shape:
        refuse(f"argument 'out' must have the shape {tuple(result.shape)}, not {tuple(out.shape)}")
    return result if out is None else out.copy_(result)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _outside_the_graph(x: Any, weight: Weight, bias: Any, activations: str | None, out: Any, records: bool) -> Any:
    if not tensors.is_unwatched():
        refuse("argument 'weight' is a quant.Weight, which torch.func and forward-mode autograd cannot take")
    if records:
        return _Product.apply(x, bias, weight, activations, False)
    return quantised_linear(x, weight, bias, activations, out)
