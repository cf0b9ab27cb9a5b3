"""What a case is, and what its builders share."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

import tilemlir as tm

Shape = tuple[int, ...]
Function = Callable[..., Any]


@dataclass(frozen=True)
class Input:
    shape: Shape
    dtype: tm.DType | None = None
    """By default, the float type that the device is measured in."""
    draw: Callable[[np.random.Generator, Shape], Any] = lambda random, shape: random.standard_normal(shape, np.float32)
    fill: Callable[[Any, Any], object] = lambda tensor, random: tensor.normal_(generator=random)
    """As `draw`, into a tensor on any device, with a generator of PyTorch's."""
    is_streamed: bool = False
    """Whether each call must find it in main memory, as a model's weights are, and not in a cache."""
    share: float = 1
    """Of its bytes, that a call must read."""


@dataclass(frozen=True)
class Case:
    inputs: Sequence[Input]
    ours: Function
    """Takes the inputs, and `out=`. Several outputs are a tuple."""
    pytorch: Function
    """Takes the inputs. In f64, it is also the reference, unless there is another."""
    flops: int = 0
    """Of matrix products, leaving out what a mask excludes."""
    compiled: Mapping[str, Callable[[], Function]] = field(default_factory=dict)
    """Builders of other forms of `pytorch` that suit Inductor, by the name of their column."""
    has_heads: bool = False
    """Whether `pytorch` can take the heads, which are the second axis, one of the second input's at a time."""
    dtypes: Mapping[int, tm.DType] = field(default_factory=dict)
    """Of the outputs that are not of the first input's, by their place."""
    reference: Function | None = None
    is_possible: Function | None = None
    """For a random result, in the place of the reference: takes it as a tensor, and the inputs."""
    default: Function | None = None
    """Where `ours` sets a mode: the same in the default one, which is then the only peer."""

    def read_bytes(self, inputs: Sequence[Any]) -> int:
        return round(sum(array.nbytes * each.share for array, each in zip(inputs, self.inputs, strict=True)))


@dataclass(frozen=True)
class Op:
    name: str
    group: str
    build: Callable[..., Case]
    """Takes the numbers of a shape."""
    peers: str
    """The group whose peers it has."""

    @property
    def axes(self) -> list[str]:
        return list(inspect.signature(self.build).parameters)


class Ops(dict[str, Op]):
    def add(self, group: str, peers: str | None = None) -> Callable[[Callable[..., Case]], Callable[..., Case]]:
        """Decorates a builder, whose name is the op's."""

        def register(build: Callable[..., Case]) -> Callable[..., Case]:
            name = build.__name__.lstrip("_")
            self[name] = Op(name, group, build, peers or group)
            return build

        return register


def normal(*shapes: Shape) -> list[Input]:
    return [Input(shape) for shape in shapes]


def uniform(shape: Shape, low: float, high: float, dtype: tm.DType | None = None) -> Input:
    return Input(
        shape,
        dtype,
        lambda random, shape: random.uniform(low, high, shape),
        lambda tensor, random: tensor.uniform_(low, high, generator=random),
    )


def scaled(shape: Shape, deviation: float) -> Input:
    return Input(
        shape,
        None,
        lambda random, shape: random.standard_normal(shape, np.float32) * deviation,
        lambda tensor, random: tensor.normal_(0, deviation, generator=random),
    )


def integers(shape: Shape, dtype: tm.DType, low: int, high: int) -> Input:
    return Input(
        shape,
        dtype,
        lambda random, shape: random.integers(low, high, shape, dtype.numpy),
        lambda tensor, random: tensor.random_(low, high, generator=random),
    )


def given(values: Any, dtype: tm.DType) -> Input:
    """An input that holds this NumPy array."""
    return Input(values.shape, dtype, lambda *_: values, lambda tensor, _: tensor.copy_(torch.from_numpy(values)))


def allocating(
    kernel: tm.Kernel, shapes: Sequence[Shape], *numbers: float, dtypes: Mapping[int, tm.DType] | None = None
) -> Function:
    """A user's kernel as a function that makes its outputs, as the peers do."""
    kinds = [(shape, (dtypes or {}).get(place)) for place, shape in enumerate(shapes)]

    def function(*inputs: Any, out: Any = None) -> Any:
        outputs = [tm.empty(shape, dtype, like=inputs[0]) for shape, dtype in kinds] if out is None else as_tuple(out)
        kernel(*inputs, *outputs, *numbers)
        return outputs[0] if len(shapes) == 1 else tuple(outputs)

    return function


def as_tuple(outputs: Any) -> tuple[Any, ...]:
    return tuple(outputs) if isinstance(outputs, tuple | list) else (outputs,)


def blank_value(tensor: Any) -> float:
    """What no correct result holds."""
    return math.nan if tensor.is_floating_point() else torch.iinfo(tensor.dtype).min
