"""A plain kernel inside `torch.compile`. Its call becomes one op, which says which tensors it writes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import optimization_hint
from torch.utils import _pytree as pytree

from tilemlir.program import KERNELS
from tilemlir.runtime import settings
from tilemlir.runtime.call import Call
from tilemlir.runtime.tensors import dtype_of
from tilemlir.torch._autograd import refuse
from tilemlir.torch._library import register

_CONSTANTS: list[Any] = []
_CALLS: dict[str, tuple[Any, Any, list[tuple[str, Any]]]] = {}
"""By the key that a graph has: the kernel, how its arguments nest, and the list and the place of each of those."""


def _keep(value: Any, _identity: int) -> int:
    """A graph cannot hold functions or dtypes, so it holds their numbers. Taking the `id` has PyTorch guard it."""
    if not any(each is value for each in _CONSTANTS):
        _CONSTANTS.append(value)
    return next(number for number, each in enumerate(_CONSTANTS) if each is value)


_keep._dynamo_marked_constant = True  # type: ignore[attr-defined]


def _for_a_graph(value: Any) -> Any:
    if isinstance(value, tuple):
        parts = [_for_a_graph(each) for each in value]
        return tuple(parts) if type(value) is tuple else type(value)(*parts)
    return (
        value
        if value is None or type(value) in (bool, str, int, float) or isinstance(value, Tensor)
        else [_keep(value, id(value))]
    )


def traced(kernel: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
    _launch(kernel._key, _for_a_graph(tuple(args)), {name: _for_a_graph(each) for name, each in kwargs.items()})


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _launch(key: str, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
    """Runs on PyTorch's stand-ins for the tensors and the numbers."""
    kernel = KERNELS[key]
    leaves, nesting = pytree.tree_flatten((args, dict(kwargs)), lambda each: isinstance(each, list))
    given = [each for each in leaves if isinstance(each, list)]
    leaves = [_CONSTANTS[each[0]] if isinstance(each, list) else each for each in leaves]
    examples = list(map(_example, leaves))
    positional, named = pytree.tree_unflatten(examples, nesting)
    call = Call(kernel._program.parameters, (*positional, *named.values()), tuple(named))
    trace, _ = kernel._program.trace(call, settings.CURRENT.get().reproducible)
    numbers = {id(call.sources[number]): number for number in call.arrays}
    lists: dict[str, list[Any]] = {"written": [], "read": [], "int": [], "float": []}
    places, outputs = [], []
    for leaf, example in zip(leaves, examples, strict=True):
        kind = type(example).__name__ if type(example) in (int, float) else "constant"
        if isinstance(leaf, Tensor):
            name, parameter = call.names[numbers[id(example)]], trace.parameters[numbers[id(example)]]
            if leaf.requires_grad and torch.is_grad_enabled() and (parameter.read or parameter.written):
                advice = "use .detach() or torch.no_grad(), or make the kernel an op with tilemlir.torch.custom_op"
                refuse(f"argument {name!r} requires a gradient, which a kernel would drop: {advice}")
            kind = "read" if parameter.written is None else "written"
            outputs += [name] * (kind == "written")
        places.append((kind, len(lists[kind]) if kind in lists else leaf))
        lists.get(kind, []).append(leaf)
    key = f"{key} {nesting} {given} {places}"
    _CALLS.setdefault(key, (kernel._writing_only(outputs), nesting, places))
    _OP(*lists.values(), key)


def _example(leaf: Any) -> Any:
    """What the kernel can be traced with, to see what it writes. No guard comes of it, and an array has no memory."""
    if isinstance(leaf, Tensor):
        return np.broadcast_to(
            np.zeros((), dtype_of(leaf.dtype, "tensor").numpy), [*map(optimization_hint, leaf.shape)]
        )
    return (
        optimization_hint(leaf)
        if isinstance(leaf, torch.SymInt)
        else float(leaf)
        if isinstance(leaf, torch.SymFloat)
        else leaf
    )


def _run(
    written: Sequence[Tensor], read: Sequence[Tensor], integers: Sequence[int], floats: Sequence[float], key: str
) -> None:
    kernel, nesting, places = _CALLS[key]
    lists: dict[str, Sequence[Any]] = {"written": written, "read": read, "int": integers, "float": floats}
    args, kwargs = pytree.tree_unflatten(
        [lists[kind][place] if kind in lists else place for kind, place in places], nesting
    )
    with torch.no_grad():
        kernel(*args, **kwargs)


_SCHEMA = "(Tensor(a!)[] written, Tensor[] read, SymInt[] integers, float[] floats, str key) -> ()"
_OP = register("tilemlir::launch", _SCHEMA, _run, lambda *_: None, ["written"])
