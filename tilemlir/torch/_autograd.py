"""What an op keeps for its backward, and how that is run. In eager mode a repeated backward is one native call."""

import functools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any, NamedTuple, NoReturn

import torch

from tilemlir.dtypes import DType
from tilemlir.errors import ArgumentError
from tilemlir.runtime import allocation, settings
from tilemlir.runtime.caller import caller_location
from tilemlir.runtime.cpu.repeater import Repeater
from tilemlir.runtime.tensors import dtype_of, is_unwatched, torch_dtype

Arguments = Mapping[str, Any]
PLAIN = (torch.Tensor, torch.nn.Parameter)


@dataclass(frozen=True)
class Backward:
    write: Callable[[Arguments, Sequence[Any], Sequence[Any], Arguments], None]
    """Takes the op's arguments, its results, their gradients, and by name the contiguous gradients to write."""
    differentiable: Collection[str]
    reads_results: bool = False
    """If not, they are not kept for it."""
    read_for: Mapping[str, Collection[str]] = field(default_factory=dict)
    """Some arguments, each with the gradients that read it. If none of those is wanted, it is not kept, and is None."""
    added: str | None = None
    """An argument that is only added to the result."""
    only_launches: bool = False
    """Whether PyTorch computes nothing in `write`, so that the native launcher can repeat it."""
    notes: int = 0
    """How many of the last results are there only for it."""


class _Kept(NamedTuple):
    """Stands for the next of the saved tensors."""


_KEPT = _Kept()


class _Unkept(NamedTuple):
    shape: tuple[int, ...]
    dtype: DType


class Derivative:
    """An op's `save` and `differentiate`, for autograd. `dispatched` is `gradients` as an op that PyTorch can trace."""

    dispatched: Callable[..., list[Any]]

    def __init__(self, name: str, defaults: Arguments, backward: Backward | None) -> None:
        self._name, self._defaults, self._backward = name, defaults, backward
        self._unread = functools.cache(self._find_unread)
        self._repeater = Repeater(self._needed) if backward and backward.only_launches else None

    def _find_unread(self, needs: tuple[bool, ...]) -> list[int]:
        wanted, backward = {key for key, need in zip(self._defaults, needs, strict=False) if need}, self._backward
        for key in self._defaults:
            if key in wanted and (backward is None or key not in backward.differentiable):
                problem = f"requires a gradient, and {self._name} has no backward{' for it' if backward else ''}"
                refuse(f"argument {key!r} {problem}: use .detach() or torch.no_grad()")
        readers = backward.read_for if backward else {}
        return [n for n, key in enumerate(self._defaults) if key in readers and wanted.isdisjoint(readers[key])]

    def save(self, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        self.keep(ctx, inputs, output, [])

    def keep(self, ctx: Any, inputs: Sequence[Any], output: Any, memo: list[Any]) -> None:
        """As `save`. Calls that differ only in their tensors' addresses may share a `memo`, which starts empty."""
        results, backward = output if isinstance(output, tuple) else (output,), self._backward
        if not memo:
            if not any(each.is_floating_point() for each in results):
                return
            unread = self._unread(ctx.needs_input_grad)
            others = tuple(_marked(each, place not in unread) for place, each in enumerate(inputs))
            memo[:] = others, [each is _KEPT for each in others]
        if backward is None:
            return
        if backward.notes:
            ctx.mark_non_differentiable(*results[-backward.notes :])
            ctx.set_materialize_grads(False)
        ctx.settings, ctx.others = settings.CURRENT.get(), memo[0]
        ctx.save_for_backward(*compress(inputs, memo[1]), *(results if backward.reads_results else ()))

    def differentiate(self, ctx: Any, *grads: Any) -> tuple[Any, ...]:
        needs, function = ctx.needs_input_grad, self._needed if self._repeater is None else self._repeater.call
        current = settings.CURRENT.get()
        token = None if current is ctx.settings else settings.CURRENT.set(_resumed(ctx.settings, current))
        try:
            found: tuple[Any, ...] = function(needs, tuple(map(_dense, grads)), ctx.saved_tensors, ctx.others, None)
            return found
        finally:
            if token:
                settings.CURRENT.reset(token)

    def _needed(
        self, needs: Sequence[bool], grads: Sequence[Any], saved: Sequence[Any], others: Sequence[Any], unneeded: None
    ) -> Any:
        """The launcher can give back only what it was passed or has made, so the None is an argument."""
        assert self._backward
        results, like = list(saved), next((each for each in grads if each is not None), None)
        if like is None:
            return (unneeded,) * len(needs)
        values = [results.pop(0) if each is _KEPT else each for each in others]
        needed, passed_on = (
            {key: each for key, each, need in zip(self._defaults, values, needs, strict=False) if need},
            {},
        )
        if (added := self._backward.added) in needed and needed[added].shape == like.shape:
            passed_on[added] = like
        wanted = [key in needed and key not in passed_on for key in self._defaults]
        if not any(wanted):
            found = []
        elif not torch.is_grad_enabled() and are_unwatched((*grads, *saved)):
            found = self.gradients(grads, results, wanted, *values)
        else:
            found = self.dispatched(grads, results, wanted, *(_stand_in(each, like) for each in values))
        gradients = iter([passed_on[key] if key in passed_on else found.pop(0) for key in needed])
        return tuple(next(gradients) if need else unneeded for need in needs)

    def gradients(self, grads: Sequence[Any], results: Sequence[Any], wanted: Sequence[bool], *values: Any) -> Any:
        assert self._backward
        # PyTorch leaves out the last arguments if they equal their defaults.
        arguments = {**self._defaults, **dict(zip(self._defaults, values, strict=False))}
        like, keys = next(each for each in grads if each is not None), list(arguments)
        found = {key: _empty(arguments[key], like) for key, is_wanted in zip(keys, wanted, strict=True) if is_wanted}
        arguments |= {keys[place]: None for place in self._unread(tuple(wanted))}
        self._backward.write(arguments, results, [*map(_dense, grads)], found)
        return list(found.values())


def _marked(value: Any, is_read: bool) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    return _KEPT if is_read else _Unkept(value.shape, dtype_of(value.dtype, "tensor"))


def _empty(value: Any, like: Any) -> Any:
    dtype = value.dtype if isinstance(value, _Unkept) else dtype_of(value.dtype, "tensor")
    return allocation.allocate(like, tuple(value.shape), dtype)


def _stand_in(value: Any, like: Any) -> Any:
    return (
        like.new_empty((), dtype=torch_dtype(value.dtype)).expand(value.shape) if isinstance(value, _Unkept) else value
    )


@functools.lru_cache(64)
def _resumed(forward: settings.Settings, current: settings.Settings) -> settings.Settings:
    """The result depends on the `current` ones too, so they are part of the cache's key."""
    with settings.resumed(forward):
        return settings.CURRENT.get()


def _dense(grad: Any) -> Any:
    """The gradient of a sum has strides of 0, which would need code of their own, and slower code."""
    return grad if grad is None or grad.is_contiguous() or grad.stride(-1) == 1 else grad.contiguous()


def are_unwatched(values: Iterable[Any]) -> bool:
    """Whether nothing but autograd expects to see an op on these."""
    if torch.compiler.is_compiling() or not is_unwatched():
        return False
    tensors = [each for each in values if isinstance(each, torch.Tensor)]
    return all(type(each) in PLAIN and not each.is_meta and not each.is_neg() for each in tensors)


def refuse(cause: str) -> NoReturn:
    raise ArgumentError(cause, caller_location()) from None
