"""Finds the calls of ops that PyTorch must see, and hands them to its dispatcher. All others launch directly."""

from typing import Any

from numpy import ndarray

from tilemlir.runtime import tensors

# PyTorch's, from when an op first meets a tensor.
_tensor: Any = None
_parameter: Any = None
_forward_mode: Any = None
_is_grad_enabled: Any = None


def is_watched(first: Any, second: Any = None, third: Any = None) -> bool:
    """Whether PyTorch is tracing these arrays, or recording derivatives of one.

    Every call of an op pays for this, so the usual cases come first, and have no loop.
    """
    if type(first) is ndarray:
        if (second is None or type(second) is ndarray) and (third is None or type(third) is ndarray):
            return False
    elif (type(first) is _tensor or type(first) is _parameter) and _forward_mode._current_level < 0:
        try:
            return _is_grad_enabled() and (
                first.requires_grad
                or (second is not None and second.requires_grad)
                or (third is not None and third.requires_grad)
            )
        except AttributeError:
            pass
    return _is_any_watched([each for each in (first, second, third) if tensors.is_tensor(each)])


def _is_watched_by_dynamo(first: Any, second: Any = None, third: Any = None) -> bool:
    return tensors.is_tensor(first)


# torch.compile traces this one instead, so that no other call has to ask whether it is being traced.
is_watched._torchdynamo_inline = _is_watched_by_dynamo  # type: ignore[attr-defined]


def _is_any_watched(found: list[Any]) -> bool:
    global _tensor, _parameter, _forward_mode, _is_grad_enabled
    if not found:
        return False
    torch = tensors.torch()
    _forward_mode, _is_grad_enabled = torch.autograd.forward_ad, torch.is_grad_enabled
    _tensor, _parameter = torch.Tensor, torch.nn.Parameter
    # A tensor with a dispatch of its own is a stand-in, such as those that torch.export traces with.
    return _forward_mode._current_level >= 0 or any(
        tensors.is_recording_gradient(each) or type(each).__torch_dispatch__ is not _tensor.__torch_dispatch__
        for each in found
    )


def dispatch(name: str, out: Any, **arguments: Any) -> Any:
    """Calls an op as `torch.ops.tilemlir.<name>`."""
    from tilemlir.torch import _ops

    return _ops.call(name, out, arguments)
