"""The output layer and the loss of a patched model. In training its logits are made only if something reads them."""

from typing import Any

import torch
from torch.nn import functional
from torch.utils._pytree import tree_map

from tilemlir import ops
from tilemlir.torch import _layers
from tilemlir.torch._autograd import refuse
from tilemlir.torch._transforms import is_transforming

_DESCRIBING = {
    *(getattr(torch.Tensor, name).__get__ for name in ("shape", "dtype", "device", "ndim", "requires_grad")),
    *(torch.Tensor.size, torch.Tensor.dim, torch.Tensor.numel, torch.Tensor.is_floating_point),
}


class _Unmade(torch.autograd.Function):  # type: ignore[misc]
    """The product with no values. Another `autograd.Function` takes it as it is, and still gets its gradient."""

    @staticmethod
    def forward(ctx: Any, hidden: Any, weight: Any) -> Any:
        ctx.save_for_backward(hidden, weight)
        return hidden.new_full((), torch.nan).expand(*hidden.shape[:-1], len(weight))

    @staticmethod
    def backward(ctx: Any, grad: Any) -> tuple[Any, ...]:
        hidden, weight = ctx.saved_tensors
        pairs = zip(ctx.needs_input_grad, ((grad, weight), (grad.flatten(0, -2).T, hidden.flatten(0, -2))), strict=True)
        return tuple(ops.matmul(*factors) if is_needed else None for is_needed, factors in pairs)


class Logits(torch.Tensor):  # type: ignore[misc]
    """`hidden @ weight.T`, which is computed at its first use."""

    factors: tuple[Any, Any]
    versions: list[int]
    made: Any = None
    is_bypassed = False
    """Whether a loss was made of the factors."""

    @classmethod
    def of(cls, hidden: Any, weight: Any) -> "Logits":
        logits: Logits = _Unmade.apply(hidden, weight).as_subclass(cls)
        logits.factors, logits.versions = (hidden, weight), [hidden._version, weight._version]
        return logits

    def computed(self) -> Any:
        if self.made is None:
            if self.versions != [each._version for each in self.factors]:
                cause = "a patched model makes its logits at their first use, and its weights have changed meanwhile"
                refuse(f"{cause}: read them before the optimiser's step")
            with torch.enable_grad(), torch.autocast(self.device.type, enabled=False):
                self.made = _layers.product(*self.factors, None)
        return self.made

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in (torch.Tensor.register_hook, torch.Tensor.retain_grad) and args[0].is_bypassed:
            advice = "put a hook on the output layer, or compute the loss from the logits"
            refuse(f"the gradient of a patched model's own loss does not pass through its logits: {advice}")
        if function not in _DESCRIBING:
            args, kwargs = tree_map(lambda each: each.computed() if isinstance(each, cls) else each, (args, kwargs))
        with torch._C.DisableTorchFunctionSubclass():
            return function(*args, **kwargs or {})


def head(module: Any, input: Any) -> Any:
    is_plain = module.bias is None and _layers.is_plain(module.weight) and not _layers.has_hooks(module)
    if (
        not (is_plain and module.training and torch.is_grad_enabled())
        or torch.compiler.is_compiling()
        or is_transforming()
    ):
        return _layers.linear(module, input)
    hidden, weight = _layers.autocast(input, module.weight)
    return Logits.of(hidden, weight) if hidden.dtype == weight.dtype else _layers.linear(module, input)


def loss(
    logits: Any,
    labels: Any,
    vocab_size: int,
    num_items_in_batch: Any = None,
    ignore_index: int = -100,
    shift_labels: Any = None,
    **_: Any,
) -> Any:
    """As transformers' `ForCausalLMLoss`."""
    if shift_labels is None:
        shift_labels = functional.pad(labels[..., 1:], (0, 1), value=ignore_index)
    targets = shift_labels.to(logits.device).reshape(-1)
    count = (targets != ignore_index).sum()
    with _layers.sizes_of(torch.is_grad_enabled()):
        if isinstance(logits, Logits) and logits.made is None:
            (hidden, weight), logits.is_bypassed = logits.factors, True
            mean = ops.linear_cross_entropy(hidden.flatten(0, -2), weight, targets, ignore_index)
            total = torch.where(count > 0, mean * count, 0)
        else:
            losses = ops.cross_entropy(logits.reshape(-1, vocab_size), targets, ignore_index)
            total = ops.matmul(losses, torch.ones_like(losses)) if _layers.is_reproducible() else losses.sum()
    return total / (count if num_items_in_batch is None else torch.as_tensor(num_items_in_batch, device=total.device))
