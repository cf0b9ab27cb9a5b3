"""Checks a call of an op that PyTorch watches, and finds the form of `torch.ops.tilemlir` that makes it."""

import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from tilemlir.ops import _quantised, _sampling
from tilemlir.ops._calling import Setting, flag, is_compiling, is_number, number
from tilemlir.quant import Weight
from tilemlir.quant._blocks import block_shape
from tilemlir.torch._autograd import Arguments, are_unwatched, refuse
from tilemlir.torch._ops import ARRAYS, IMPLEMENTATIONS, OPS, PARAMETERS, REQUIRED, SECOND_RESULTS

_SETTING = inspect.formatannotation(Setting)


def call(name: str, args: Sequence[Any], kwargs: Arguments) -> Any:
    """Calls an op as `torch.ops.tilemlir.<name>`."""
    arguments, out = _bound(name, args, kwargs), kwargs.get("out")
    if any(isinstance(each, Weight) for each in arguments.values()):
        return _outside_the_graph(name, arguments, out)
    name, arguments, is_pair = _form(name, arguments, out is None)
    if out is None:
        results = _dispatched(name, *arguments.values())
        return results[0] if name in SECOND_RESULTS and not is_pair else results
    if is_pair and isinstance(out, Tensor) and name not in ("sort", "topk"):
        out = out, SECOND_RESULTS[name](*arguments.values())[1]
    if is_pair and not (isinstance(out, (tuple, list)) and len(out) == 2):
        refuse("argument 'out' must be a pair of arrays, with one for each result")
    outs = list(out) if is_pair else [out]
    for each in outs:
        _require_tensor(each, "out")
    if torch.is_grad_enabled():
        for key, value in (*arguments.items(), *(("out", each) for each in outs)):
            if isinstance(value, Tensor) and value.requires_grad:
                refuse(f"argument {key!r} requires a gradient, which `out=` would lose: use the result, or .detach()")
    getattr(torch.ops.tilemlir, f"{name}_out").default(outs, *arguments.values())
    return out


def shortcut(name: str, args: Sequence[Any], kwargs: Arguments) -> Callable[..., Any] | None:
    """Goes straight to autograd, for calls that differ from this one only in the addresses of their tensors."""
    given = dict(zip(PARAMETERS[name], args, strict=False)) | dict(kwargs)
    if not given.keys() <= PARAMETERS[name].keys() or any(isinstance(each, Weight) for each in given.values()):
        return None
    name, arguments, is_pair = _form(name, _bound(name, args, kwargs), True)
    if any(isinstance(each, Tensor) and each is not given.get(key) for key, each in arguments.items()):
        return None
    constants = tuple(None if isinstance(each, Tensor) else each for each in arguments.values())
    places = [
        len(constants) + list(given).index(key) if isinstance(each, Tensor) else place
        for place, (key, each) in enumerate(arguments.items())
    ]
    # PyTorch's own `apply` first looks for transforms.
    apply, pick = super(torch.autograd.Function, OPS[name].eager).apply, operator.itemgetter(*places)
    memo: list[Any] = []
    if name in SECOND_RESULTS and not is_pair:
        return lambda *passed: apply(*pick(constants + passed), memo)[0]
    return lambda *passed: apply(*pick(constants + passed), memo)


def _bound(name: str, args: Sequence[Any], kwargs: Arguments) -> dict[str, Any]:
    parameters = PARAMETERS[name]
    given = dict(zip(parameters, args, strict=False)) | {key: each for key, each in kwargs.items() if key != "out"}
    missing = [key for key, (_, default) in parameters.items() if key not in given and default == REQUIRED]
    if (
        missing
        or len(given) != len(args) + len(kwargs) - ("out" in kwargs)
        or any(key not in parameters for key in given)
    ):
        raise TypeError(f"{name}() takes {', '.join(parameters)}, each once, and the keyword out")
    return {key: _checked(given.get(key, default), key, kind) for key, (kind, default) in parameters.items()}


def _form(name: str, arguments: dict[str, Any], allocates: bool) -> tuple[str, dict[str, Any], bool]:
    """The name and the arguments of PyTorch's form of an op, and whether the caller wants two results."""
    parameters = PARAMETERS[name]
    _quantised.codes_dtype(arguments.pop("activations", None))  # No weight here is quantised.
    # PyTorch's forms of the ops that have this keyword always give the log-sum-exp.
    is_pair = arguments.pop("return_lse", name in SECOND_RESULTS)
    if name == "attention":
        name, arguments = _form_of_attention(arguments, is_pair)
    if name == "sample":
        arguments |= zip(
            list(arguments)[1:], _sampling.checked_settings(None, *list(arguments.values())[1:]), strict=True
        )
    first = next(iter(arguments.values()))
    for key, is_optional in ARRAYS[name].items():
        if parameters[key][0] == _SETTING and is_number(arguments[key]):
            arguments[key] = _as_tensor(arguments[key], key, first)
        if not is_optional or arguments[key] is not None:
            _require_tensor(arguments[key], key)
    if allocates and name == "linear_cross_entropy" and _records(arguments):
        wanted = {f"by_{key}": arguments[key].requires_grad for key in ("x", "weight")}
        return "linear_cross_entropy_with_slopes", arguments | wanted, False
    return name, arguments, is_pair


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _outside_the_graph(name: str, arguments: Arguments, out: Any) -> Any:
    if _records(arguments) or not are_unwatched(arguments.values()):
        refuse(f"{name} of a quant.Weight can be neither traced nor differentiated: use torch.no_grad() or .detach()")
    return IMPLEMENTATIONS[name](**arguments, out=out)


def _dispatched(name: str, *values: Any) -> Any:
    return (getattr(torch.ops.tilemlir, name).default if is_compiling() else OPS[name])(*values)


def _records(arguments: Arguments) -> bool:
    """Whether a backward may follow. Some ops then take a form that keeps more for it."""
    return bool(torch.is_grad_enabled()) and any(
        isinstance(each, Tensor) and each.requires_grad for each in arguments.values()
    )


def _form_of_attention(arguments: dict[str, Any], is_pair: bool) -> tuple[str, dict[str, Any]]:
    plain, mask = {key: arguments[key] for key in list(arguments)[:6]}, arguments["mask"]
    is_added = isinstance(mask, Tensor) and mask.is_floating_point()
    if (
        is_pair
        or is_added
        or _records(arguments)
        or any(each is not None for key, each in arguments.items() if key not in plain)
    ):
        return "attention_with_lse", arguments
    return "attention", plain


def _as_tensor(value: Any, name: str, first: Tensor) -> Tensor:
    if name in ("seed", "top_k"):
        return first.new_full((), value, dtype=torch.int64)
    return first.new_full((), number(value, name), dtype=torch.promote_types(first.dtype, torch.float32))


def _checked(value: Any, name: str, kind: str) -> Any:
    if kind == "float" or (kind == "float | None" and value is not None):
        return number(value, name)
    if name.endswith("_block") and value is not None:
        return block_shape(value, name)
    if (kind == "int" or (kind == "int | None" and value is not None)) and type(value) is not int:
        if isinstance(value, bool) or not hasattr(value, "__index__"):
            refuse(f"argument {name!r} must be an integer, not {value!r}")
        return operator.index(value)
    return flag(value, name) if kind == "bool" else value


def _require_tensor(value: Any, name: str) -> None:
    if not isinstance(value, Tensor):
        reason = "PyTorch is tracing this call or recording its gradient"
        refuse(f"argument {name!r} must be a tensor, not a {type(value).__name__}, since {reason}")
