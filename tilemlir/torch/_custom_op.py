"""Makes a PyTorch op of a user's kernel."""

import inspect
import re
from collections.abc import Callable, Sequence
from typing import Any, Literal

import torch

from tilemlir.gradients import vjp
from tilemlir.kernel import Kernel
from tilemlir.torch._autograd import Arguments, Backward, refuse
from tilemlir.torch._library import define, launch

_GRADIENT = "grad_"


def custom_op(
    name: str, kernel: Kernel, *, backward: Kernel | Literal["auto"] | None = None
) -> Callable[[Callable[..., Any]], Any]:
    """Registers a kernel as the `torch.library` op `name`, which is "namespace::op".

    It decorates a function that has the op's annotated signature, and returns new tensors for its results. The kernel
    gets the op's arguments by name. Its other parameters that have no default get the results, in order.

    `backward` may name any of those, and `grad_<name>` for each: it reads the results' gradients and writes the
    arguments', which start as zeros. With "auto", `tm.vjp` makes it.
    """
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_]\w*::[A-Za-z_]\w*", name, re.ASCII):
        refuse(f'the name of an op is a string like "namespace::op", not {name!r}')
    offered = _defaults(kernel, "kernel")
    if isinstance(backward, str) and backward != "auto":
        refuse(f"argument 'backward' must be a kernel, \"auto\" or None, not {backward!r}")

    def decorate(allocate: Callable[..., Any]) -> Any:
        schema = _schema(name, allocate)
        inputs = [each.name for each in schema.arguments]
        outputs = [key for key, default in offered.items() if key not in inputs and default is inspect.Parameter.empty]
        if len(outputs) != len(schema.returns):
            others = f"the kernel's parameters that are none of its arguments are {outputs}"
            refuse(f"{name} has {len(schema.returns)} results, but {others}")
        for key in inputs:
            if key not in offered and offered.keys() - inputs - {*outputs}:
                refuse(f"the kernel has no parameter for the argument {key!r} of {name}, and would use a default")
        confined = kernel._writing_only(outputs)

        def run(**arguments: Any) -> Any:
            result = allocate(**arguments)
            results = result if isinstance(result, tuple) else (result,)
            if len(results) != len(outputs) or not all(isinstance(each, torch.Tensor) for each in results):
                refuse(f"the function of {name} must return a tensor for each of {outputs}")
            held = {_memory(each) for each in arguments.values() if isinstance(each, torch.Tensor)}
            if any(each.numel() and _memory(each) in held for each in results):
                refuse(f"the function of {name} must return new tensors, and gave the memory of an argument")
            _launch(confined, offered, arguments | dict(zip(outputs, results, strict=True)))
            return result

        tensors = [each.name for each in schema.arguments if "Tensor" in str(each.type)]
        if isinstance(backward, str):
            return define(name, allocate, run, _derived(kernel, offered, tensors, outputs))
        return define(name, allocate, run, None if backward is None else _backward(backward, inputs, tensors, outputs))

    return decorate


def _backward(kernel: Kernel, inputs: Sequence[str], tensors: Sequence[str], outputs: Sequence[str]) -> Backward:
    offered = _defaults(kernel, "backward")
    known = [*inputs, *outputs, *(_GRADIENT + key for key in (*outputs, *tensors))]
    if len(set(known)) < len(known):
        refuse(f"a name could be that of an argument or of a gradient, among {', '.join(known)}: rename the argument")
    for key, default in offered.items():
        if key not in known and default is inspect.Parameter.empty:
            refuse(f"the backward kernel's parameter {key!r} is none of {', '.join(known)}")
    differentiable = [key for key in tensors if _GRADIENT + key in offered]
    if not differentiable:
        refuse(f"the backward kernel writes no gradient: it needs a parameter {_GRADIENT}<name> for one of {tensors}")
    confined = kernel._writing_only([_GRADIENT + key for key in differentiable])

    def write(arguments: Arguments, results: Sequence[Any], grads: Sequence[Any], wanted: Arguments) -> None:
        values = {**arguments, **dict(zip(outputs, results, strict=False))}
        values |= {_GRADIENT + key: grad for key, grad in zip(outputs, grads, strict=True)}
        for key in differentiable:
            if key in wanted:
                values[_GRADIENT + key] = wanted[key].zero_()
            else:
                values[_GRADIENT + key] = None if values[key] is None else values[key].new_zeros(values[key].shape)
        _launch(confined, offered, values)

    return Backward(write, differentiable, any(key in offered for key in outputs))


def _derived(kernel: Kernel, offered: Arguments, tensors: Sequence[str], outputs: Sequence[str]) -> Backward:
    derived = vjp(kernel, accumulate=False)
    names = derived._program.parameters.defaults

    def write(arguments: Arguments, results: Sequence[Any], grads: Sequence[Any], wanted: Arguments) -> None:
        given = {key: grad for key, grad, each in zip(outputs, grads, results, strict=True) if each.is_floating_point()}
        gradients = {_GRADIENT + key: each for key, each in (*given.items(), *wanted.items())}
        _launch(derived, names, {**arguments, **dict(zip(outputs, results, strict=True)), **gradients})

    return Backward(write, [key for key in tensors if key in offered], True, only_launches=True)


def _launch(kernel: Kernel, offered: Arguments, values: Arguments) -> None:
    launch(
        kernel, (), {key: tuple(each) if type(each) is list else each for key, each in values.items() if key in offered}
    )


def _memory(tensor: Any) -> int:
    return int(tensor.untyped_storage().data_ptr())


def _defaults(kernel: Kernel, role: str) -> dict[str, Any]:
    if not isinstance(kernel, Kernel):
        refuse(f"argument {role!r} must be a function with @tm.kernel, not a {type(kernel).__name__}")
    parameters = kernel._program.parameters.signature.parameters
    for key, parameter in parameters.items():
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            refuse(f"an op passes arguments by name, which the parameter {key!r} of {kernel.__name__} cannot take")
    return {key: parameter.default for key, parameter in parameters.items()}


def _schema(name: str, allocate: Callable[..., Any]) -> Any:
    try:
        schema = torch._C.parse_schema(name + torch.library.infer_schema(allocate, mutates_args=()))
    except (ValueError, TypeError, AttributeError, RuntimeError) as error:
        refuse(f"the function of {name} needs annotations that torch.library understands: {error}")
    for each in schema.arguments:
        if each.kwarg_only or re.search(r"List.*Tensor", str(each.type)):
            refuse(f"the argument {each.name!r} of {name} is keyword-only or a list of tensors, which it cannot be")
    if not schema.returns or any(str(each.type) != "Tensor" for each in schema.returns):
        refuse(f"the function of {name} must be annotated to return a tensor, or a tuple of tensors")
    return schema
