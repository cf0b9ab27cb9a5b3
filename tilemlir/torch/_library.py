"""Registers a function with `torch.library`, and its backward as a second op, so that both can be compiled."""

import inspect
import operator
import sys
from collections.abc import Callable, Collection, Sequence
from typing import Any, NoReturn

import torch

from tilemlir.runtime.cpu.repeater import Repeater
from tilemlir.torch._autograd import PLAIN, Arguments, Backward, Derivative, are_unwatched, refuse
from tilemlir.torch._transforms import batching, is_transforming, transformable

_NONE = inspect.Parameter.empty
_EXACT_TYPES: dict[str, tuple[type, ...]] = {
    "Tensor": PLAIN,
    "float": (float,),
    "int": (int,),
    "bool": (bool,),
    "str": (str,),
}
_EXACT_TYPES |= {f"Optional[{name}]": (*kinds, type(None)) for name, kinds in _EXACT_TYPES.items()}


class _Op(torch.library.CustomOpDef):  # type: ignore[misc]
    """What `define` gives. Called so, it also has a derivative under `torch.func`."""

    transformed: Callable[..., Any]
    eager: Any
    """An `autograd.Function`, for when only autograd is watching. PyTorch's dispatcher takes several times as long.

    It takes the op's arguments, and then a `memo` for `Derivative.keep`.
    """
    untracked: Callable[..., Any]
    defaults: Arguments
    exact_types: Sequence[Collection[type]]
    """For each argument, those that the dispatcher would pass on as they are."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        values = args
        if kwargs or len(args) != len(self.exact_types):
            rest = list(self.defaults.items())[len(args) :]
            values = (
                *args,
                *(kwargs.get(key, default) for key, default in rest if key in kwargs or default is not _NONE),
            )
            if len(values) != len(self.exact_types) or not kwargs.keys() <= dict(rest).keys():
                return self._opoverload(*args, **kwargs)  # It names the fault.
        if is_transforming():
            return self.transformed(*values)
        if all(map(operator.contains, self.exact_types, map(type, values))) and are_unwatched(values):
            return self.eager.apply(*values, []) if torch.is_grad_enabled() else self.untracked(*values)
        return self._opoverload(*values)


def define(
    name: str,
    allocate: Callable[..., Any],
    run: Callable[..., Any],
    backward: Backward | None,
    leading: Collection[str] = (),
    only_launches: bool = False,
) -> Any:
    """`allocate` has the op's signature, and gives its results with no values. `run` takes the arguments by name.

    The `leading` arguments may have any leading axes, which the results then have too. With `only_launches`, PyTorch
    computes nothing in `run`, so that the native launcher can repeat it.
    """
    defaults = {key: parameter.default for key, parameter in inspect.signature(allocate).parameters.items()}
    schema, derivative = torch.library.infer_schema(allocate, mutates_args=()), Derivative(name, defaults, backward)

    def positional(*values: Any) -> Any:
        """PyTorch leaves out the last arguments if they equal their defaults."""
        return run(**defaults | dict(zip(defaults, values, strict=False)))

    op, repeater = register(name, schema, positional, allocate), Repeater(positional)
    op.register_autograd(derivative.differentiate, setup_context=derivative.save)
    op.register_vmap(batching(op._opoverload, allocate, list(defaults), leading))

    def forward(ctx: Any, *values: Any) -> Any:
        *inputs, memo = values
        derivative.keep(ctx, inputs, output := (repeater.call if only_launches else positional)(*inputs), memo)
        return output

    members = {"forward": staticmethod(forward), "backward": staticmethod(derivative.differentiate)}
    op.__class__, op.eager = _Op, type(name, (torch.autograd.Function,), members)
    op.transformed = transformable(op._opoverload, derivative.save, derivative.differentiate)
    op.untracked, op.defaults = positional, defaults
    op.exact_types = [_EXACT_TYPES.get(str(each.type), ()) for each in op._opoverload._schema.arguments]
    if backward is not None:
        derivative.dispatched = _define_backward(name, parameters_of(schema), derivative.gradients)
    return op


def _define_backward(name: str, parameters: str, run: Callable[..., list[Any]]) -> Callable[..., list[Any]]:
    def allocate(grads: Any, results: Any, wanted: Sequence[bool], *values: Any) -> list[Any]:
        return [each.new_empty(each.shape) for each, is_wanted in zip(values, wanted, strict=False) if is_wanted]

    def differentiate(ctx: Any, *grads: Any) -> NoReturn:
        refuse(f"{name} has no second derivative: its backward cannot be differentiated")

    schema = f"(Tensor?[] _grads, Tensor[] _results, bool[] _wanted, {parameters}) -> Tensor[]"
    op = register(f"{name}_backward", schema, run, allocate)
    op.register_autograd(differentiate)
    op.register_vmap(batching(op._opoverload, allocate, (), ()))

    def flat(count: int, kept: int, wanted: Any, *values: Any) -> Any:
        return tuple(
            op(list(values[:count]), list(values[count : count + kept]), list(wanted), *values[count + kept :])
        )

    transformed = transformable(flat, lambda ctx, inputs, output: None, differentiate)

    def call(grads: Sequence[Any], results: Sequence[Any], wanted: Sequence[bool], *values: Any) -> list[Any]:
        run = transformed if is_transforming() else flat
        return list(run(len(grads), len(results), wanted, *grads, *results, *values))

    return call


def launch(kernel: Callable[..., None], values: Sequence[Any], named: Arguments) -> None:
    """The native launcher knows a keyword by its address, so one that was just put together would be new to it."""
    kernel(*values, **{sys.intern(key): each for key, each in named.items()})


def register(
    name: str, schema: str, run: Callable[..., Any], allocate: Callable[..., Any], mutates: Sequence[str] = ()
) -> Any:
    def checked(*values: Any) -> Any:
        # PyTorch would drop the tangents in silence. Those of torch.func cannot be seen from here.
        if torch.autograd.forward_ad._current_level >= 0:
            refuse(f"{name} has no forward-mode derivative, so it cannot run under torch.func.jvp or in a dual level")
        return run(*values)

    op = torch.library.custom_op(name, checked, mutates_args=mutates, schema=schema)
    op.register_fake(allocate)
    return op


def parameters_of(schema: str) -> str:
    return schema[1 : schema.rindex(") -> ")]
