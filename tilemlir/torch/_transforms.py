"""Ops under `torch.vmap` and the other transforms of `torch.func`."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch


def batching(
    op: Any, allocate: Callable[..., Any], names: Sequence[str], leading: Collection[str]
) -> Callable[..., Any]:
    """An op's rule for `torch.vmap`. A batch of the `leading` arguments is one more leading axis; others take turns."""

    def rule(info: Any, axes: Sequence[Any], *values: Any) -> Any:
        size, pairs = info.batch_size, list(zip(values, axes, strict=True))
        named = list(zip(names, pairs, strict=False))
        # A batch of arrays with too few axes must still be refused.
        ranks = [value.ndim - (axis is not None) for name, (value, axis) in named if name in leading]
        if ranks and ranks[0] > 0 and all(name in leading or axis is None for name, (_, axis) in named):
            return op(*(_with_batch(name, *pair, leading, size) for name, pair in named)), 0
        turns = [op(*(_taken(*pair, place) for pair in pairs)) for place in range(size)]
        if not turns:
            found = allocate(*(_taken(*pair, None) for pair in pairs))
            return torch.utils._pytree.tree_map(lambda each: each.new_empty(0, *each.shape), found), 0
        return torch.utils._pytree.tree_map(lambda *each: torch.stack(each), *turns), 0

    return rule


def _with_batch(name: str, value: Any, axis: int | None, leading: Collection[str], size: int) -> Any:
    if name in leading:
        return value.expand(size, *value.shape) if axis is None else value.movedim(axis, 0)
    return value + 1 if name == "axis" and value >= 0 else value


def _taken(value: Any, axis: Any, place: int | None) -> Any:
    """One of a batch, or with no place something of its shape."""
    if isinstance(axis, list | tuple):
        return [_taken(*pair, place) for pair in zip(value, axis, strict=True)]
    if axis is None:
        return value
    return value.new_empty(value.movedim(axis, 0).shape[1:]) if place is None else value.select(axis, place)


def transformable(op: Any, save: Callable[..., None], differentiate: Callable[..., Any]) -> Callable[..., Any]:
    """`torch.func` cannot use the derivative of a `torch.library` op, and takes it as an `autograd.Function`."""
    members = {"forward": lambda *values: op(*values), "setup_context": save, "backward": differentiate}
    function: Any = type("Op", (torch.autograd.Function,), {name: staticmethod(each) for name, each in members.items()})
    function.generate_vmap_rule = True
    apply: Callable[..., Any] = function.apply
    return apply


def is_transforming() -> bool:
    return bool(torch._C._are_functorch_transforms_active())
