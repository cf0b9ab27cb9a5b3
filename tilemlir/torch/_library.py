"""Registers a function with `torch.library`, and its backward as a second op, so that both can be compiled."""

import inspect
import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from types import FrameType
from typing import Any, NoReturn

import torch

from tilemlir.errors import ArgumentError, SourceLocation
from tilemlir.runtime import settings
from tilemlir.runtime.tensors import is_intercepted
from tilemlir.torch._transforms import batching, is_transforming, transformable

Arguments = Mapping[str, Any]
_PLAIN = (torch.Tensor, torch.nn.Parameter)


@dataclass(frozen=True)
class Backward:
    write: Callable[[Arguments, Sequence[Any], Sequence[Any], Arguments], None]
    """Takes the op's arguments, its results, their gradients, and by name the contiguous gradients to write."""
    differentiable: Collection[str]
    reads_results: bool = False
    """If not, they are not kept for it."""
    notes: int = 0
    """How many of the last results are there only for it."""


class _Op(torch.library.CustomOpDef):  # type: ignore[misc]
    """What `define` gives. Called so, it also has a derivative under `torch.func`."""

    transformed: Callable[..., Any]
    directly: Callable[..., Any]
    """For checked arguments where only autograd is watching. PyTorch's dispatcher would take several times as long."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not is_transforming():
            return self._opoverload(*args, **kwargs)
        bound = inspect.signature(self._abstract_fn).bind(*args, **kwargs)
        bound.apply_defaults()
        return self.transformed(*bound.args)


def define(
    name: str,
    allocate: Callable[..., Any],
    run: Callable[..., Any],
    backward: Backward | None,
    leading: Collection[str] = (),
) -> Any:
    """`allocate` has the op's signature, and gives its results with no values. `run` takes the arguments by name.

    The `leading` arguments may have any leading axes, which the results then have too.
    """
    parameters = inspect.signature(allocate).parameters
    defaults = {key: parameter.default for key, parameter in parameters.items()}
    schema = torch.library.infer_schema(allocate, mutates_args=())

    def named(values: Sequence[Any]) -> dict[str, Any]:
        """PyTorch leaves out the last arguments if they equal their defaults."""
        return defaults | dict(zip(parameters, values, strict=False))

    def save(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        results = output if isinstance(output, tuple) else (output,)
        for key in _wanted(ctx, parameters) if any(each.is_floating_point() for each in results) else ():
            if backward is None or key not in backward.differentiable:
                problem = f"requires a gradient, and {name} has no backward{' for it' if backward else ''}"
                refuse(f"argument {key!r} {problem}: use .detach() or torch.no_grad()")
        if backward is not None:
            if backward.notes:
                ctx.mark_non_differentiable(*results[-backward.notes :])
                ctx.set_materialize_grads(False)
            ctx.settings = settings.CURRENT.get()
            ctx.others = [None if isinstance(each, torch.Tensor) else each for each in inputs]
            tensors = [each if isinstance(each, torch.Tensor) else None for each in inputs]
            ctx.save_for_backward(*tensors, *(results if backward.reads_results else ()))

    def differentiate(ctx: Any, *grads: Any) -> tuple[Any, ...]:
        saved, wanted = ctx.saved_tensors, _wanted(ctx, parameters)
        inputs = [other if tensor is None else tensor for tensor, other in zip(saved, ctx.others, strict=False)]
        # PyTorch may call this on a thread of its own, which has none of the caller's settings.
        is_same = ctx.settings is settings.CURRENT.get()
        with nullcontext() if is_same else settings.changed(**{k: v for k, v in ctx.settings._asdict().items() if v}):
            found = backward_op(list(grads), list(saved[len(inputs) :]), [key in wanted for key in parameters], *inputs)
        return tuple(map(dict(zip(wanted, found, strict=True)).get, parameters))

    op = register(name, schema, lambda *values: run(**named(values)), allocate)
    op.register_autograd(differentiate, setup_context=save)
    op.register_vmap(batching(op._opoverload, allocate, list(parameters), leading))
    op.__class__, op.transformed = _Op, transformable(op._opoverload, save, differentiate)
    located = _located(run)

    def forward(ctx: Any, *values: Any) -> Any:
        save(ctx, values, output := located(**named(values)))
        return output

    members = {"forward": staticmethod(forward), "backward": staticmethod(differentiate)}
    op.directly = type(name, (torch.autograd.Function,), members).apply  # type: ignore[attr-defined]
    backward_op: Any = backward and _define_backward(name, parameters_of(schema), named, backward)
    return op


def _wanted(ctx: Any, parameters: Iterable[str]) -> list[str]:
    return [key for key, is_needed in zip(parameters, ctx.needs_input_grad, strict=False) if is_needed]


def _define_backward(
    name: str, parameters: str, named: Callable[[Sequence[Any]], Arguments], backward: Backward
) -> Any:
    def allocate(grads: Any, results: Any, wanted: Sequence[bool], *values: Any) -> list[Any]:
        return [each.new_empty(each.shape) for each, is_wanted in zip(values, wanted, strict=False) if is_wanted]

    def run(grads: Sequence[Any], results: Sequence[Any], wanted: Sequence[bool], *values: Any) -> list[Any]:
        arguments, found = named(values), allocate(grads, results, wanted, *values)
        keys = [key for key, is_wanted in zip(arguments, wanted, strict=True) if is_wanted]
        backward.write(arguments, results, [*map(_dense, grads)], dict(zip(keys, found, strict=True)))
        return found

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

    transformed, located = transformable(flat, lambda ctx, inputs, output: None, differentiate), _located(run)

    def call(grads: Sequence[Any], results: Sequence[Any], wanted: Sequence[bool], *values: Any) -> Any:
        if is_transforming():
            return transformed(len(grads), len(results), wanted, *grads, *results, *values)
        if not torch.is_grad_enabled() and is_unwatched((*grads, *values)):
            return located(grads, results, wanted, *values)
        return op(grads, results, wanted, *values)

    return call


def launch(kernel: Callable[..., None], values: Sequence[Any], named: Arguments) -> None:
    """The native launcher knows a keyword by its address, so one that was just put together would be new to it."""
    kernel(*values, **{sys.intern(key): each for key, each in named.items()})


def _dense(grad: Any) -> Any:
    """The gradient of a sum has strides of 0, which would need code of their own, and slower code."""
    return grad if grad is None or not grad.ndim or grad.stride(-1) == 1 else grad.contiguous()


def is_unwatched(values: Iterable[Any]) -> bool:
    """Whether nothing but autograd expects to see an op on these."""
    if torch.compiler.is_compiling() or torch.autograd.forward_ad._current_level >= 0 or is_intercepted():
        return False
    return all(
        type(each) in _PLAIN and not each.is_meta and not each.is_neg()
        for each in values
        if isinstance(each, torch.Tensor)
    )


def _located(run: Callable[..., Any]) -> Callable[..., Any]:
    def located(*values: Any, **named: Any) -> Any:
        try:
            return run(*values, **named)
        except ArgumentError as error:
            if error.location is not None and error.location.file.startswith(torch.__path__[0]):
                error.location = _user_location()
            raise

    return located


def register(
    name: str, schema: str, run: Callable[..., Any], allocate: Callable[..., Any], mutates: Sequence[str] = ()
) -> Any:
    @_located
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


def refuse(cause: str) -> NoReturn:
    raise ArgumentError(cause, _user_location()) from None


def _user_location() -> SourceLocation | None:
    """The innermost running line outside this package and PyTorch, whose dispatcher is between us and the caller."""
    frame: FrameType | None = sys._getframe(1)
    while frame and str(frame.f_globals.get("__name__")).partition(".")[0] in ("tilemlir", "torch", "contextlib"):
        frame = frame.f_back
    return None if frame is None else SourceLocation(frame.f_code.co_filename, frame.f_lineno)
