"""Finds the calls of ops that PyTorch must see, and hands them to its dispatcher. All others launch directly."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, cast

from tilemlir.ops._calling import Function, is_compiling, op
from tilemlir.runtime import tensors
from tilemlir.runtime.recording import refuse_in_graph


def public(implementation: Function) -> Function:
    """The op as users call it. `tilemlir.torch` registers the implementation, which therefore never comes back here."""
    function, name = inspect.unwrap(implementation), implementation.__name__

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not _is_watched(*args, *[value for key, value in kwargs.items() if key != "out"]):
            return function(*args, **kwargs)
        from tilemlir.torch import _calls

        refuse_watched(name)
        return _calls.call(name, args, kwargs)

    call.__module__ = "tilemlir.ops"
    return cast(Function, op(call, functools.partial(shortcut, name)))


def shortcut(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[..., Any] | None:
    from tilemlir.torch import _calls

    return _calls.shortcut(name, args, kwargs)


def refuse_watched(name: str) -> None:
    """While a graph is recorded, since PyTorch's part of the call would not be."""
    if not is_compiling():
        refuse_in_graph(f"{name} of tensors that PyTorch watches", "use torch.no_grad() or .detach()")


def _is_watched(*arguments: Any) -> bool:
    """Whether PyTorch is tracing a tensor among these, or recording derivatives of one."""
    found = [each for each in arguments if tensors.is_tensor(each)]
    if not found:
        return False
    if not tensors.is_unwatched():
        return True
    # A tensor with a dispatch of its own is a stand-in, such as those that torch.export traces with.
    plain = tensors.torch().Tensor.__torch_dispatch__
    return any(tensors.is_recording_gradient(each) or type(each).__torch_dispatch__ is not plain for each in found)


# torch.compile traces this instead, so that no other call has to ask whether it is being traced.
_is_watched._torchdynamo_inline = lambda *arguments: any(map(tensors.is_tensor, arguments))  # type: ignore[attr-defined]
