"""Binds the arguments of a kernel call to its parameters, and sorts them into run-time and compile-time values."""

import copy
import inspect
import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from enum import Enum
from typing import Any

import numpy as np

from tilemlir.dtypes import DType
from tilemlir.errors import ArgumentError, TraceError
from tilemlir.language.trace import ArraySpec
from tilemlir.runtime import arrays, ndarrays, tensors
from tilemlir.runtime.array import HOST, Array, contiguous_strides, refusal
from tilemlir.runtime.caller import caller_location

_MAX_TUPLE_DEPTH = 32
_PLAIN_CONSTANTS = (bool, str, type(None), DType, type(lambda: None))

Value = Array | int | float
# For each parameter: its name, the indices of its arguments in the call, and whether it gathers them, as *args does.
Binding = tuple[tuple[str, tuple[int, ...], bool], ...]


class Constant:
    """A compile-time argument that never changes, so an op's call can be repeated. Exports know it by its repr."""


class Parameters:
    """The parameters of a kernel's function."""

    def __init__(self, name: str, signature: inspect.Signature) -> None:
        self.are_elementwise = False
        """Whether the function treats all the elements of its arrays alike, whatever their rank."""
        self.takes_enums = True
        """If not, one that is also a number is taken for that number."""
        self._name = name
        self.signature = signature
        self._bindings: dict[tuple[int, tuple[str, ...]], Binding] = {}
        self.defaults = {each.name: each.default for each in signature.parameters.values()}
        for each in signature.parameters.values():
            if each.kind is each.VAR_KEYWORD:
                raise TraceError(f"a kernel cannot take **{each.name}: name each parameter", caller_location())

    @classmethod
    def of(cls, function: Callable[..., object]) -> "Parameters":
        return cls(function.__name__, inspect.signature(function, follow_wrapped=False))

    def bind(self, count: int, keywords: tuple[str, ...]) -> Binding:
        """For a call with `count` arguments, of which the last are named by `keywords`."""
        binding = self._bindings.get((count, keywords))
        if binding is None:
            positional = count - len(keywords)
            try:
                bound = self.signature.bind(*range(positional), **dict(zip(keywords, itertools.count(positional))))
            except TypeError as error:
                cause = f"kernel {self._name}({', '.join(self.defaults)}) was called wrongly: {error}"
                raise ArgumentError(cause, caller_location()) from None
            rows = []
            for name, parameter in self.signature.parameters.items():
                source = bound.arguments.get(name, ())
                gathers = parameter.kind is parameter.VAR_POSITIONAL
                rows.append((name, (source,) if isinstance(source, int) else source, gathers))
            binding = self._bindings[count, keywords] = tuple(rows)
        return binding


class Call:
    """One call's arguments. The run-time ones are listed depth-first, in the order of the parameters."""

    def __init__(self, parameters: Parameters, passed: tuple[Any, ...], keywords: tuple[str, ...]) -> None:
        self.values: list[Value] = []
        self.names: list[str] = []
        self.leaves: list[int | None] = []
        """The place of each value among all that the caller passed, with tuples flattened. None for a default."""
        self.sources: list[Any] = []
        """The object that each value was read from."""
        self.arrays: dict[int, Array] = {}
        self.constants: list[Any] = [keywords]
        """Everything but the arrays, for whoever remembers this call by the addresses of its objects."""
        self._signature: list[object] = []
        self._takes_enums = parameters.takes_enums
        self._arguments: dict[str, Any] = {}

        starts = [0, *itertools.accumulate(_count_leaves(each) if isinstance(each, tuple) else 1 for each in passed)]
        for name, indices, gathers in parameters.bind(len(passed), keywords):
            leaves: Iterator[int | None] = itertools.count(starts[indices[0]]) if indices else itertools.repeat(None)
            if gathers:
                argument = tuple(passed[index] for index in indices)
            else:
                argument = passed[indices[0]] if indices else parameters.defaults[name]
            self._arguments[name] = self._read(argument, name, leaves)
        if parameters.are_elementwise:
            self._flatten()
        self.signature = tuple(self._signature)
        """Equal for calls that differ only in extents, strides, addresses and numbers."""
        self.sizes = [value.shape if isinstance(value, Array) else value for value in self.values]
        """The values as a trace takes them."""
        self.device = self._find_device()
        """That of all the arrays."""

    def _flatten(self) -> None:
        shape = next(iter(self.arrays.values())).shape
        layout = shape, contiguous_strides(shape)
        if all(each.device != HOST and (each.shape, each.strides) == layout for each in self.arrays.values()):
            for array in self.arrays.values():
                array.shape, array.strides = (math.prod(shape),), (1,)
            self._signature.append("flattened")

    def replacing(self, arrays: Mapping[int, Array]) -> "Call":
        """This call with some of its arrays at other addresses, to launch."""
        other = copy.copy(self)
        other.arrays = {**self.arrays, **arrays}
        other.values = [arrays.get(index, value) for index, value in enumerate(self.values)]
        return other

    def arguments(self, convert: Callable[[Array], object]) -> dict[str, Any]:
        """By parameter name, with each array converted."""

        def rebuild(value: Any) -> Any:
            if isinstance(value, tuple):
                return _same_tuple(value, [rebuild(item) for item in value])
            return convert(value) if isinstance(value, Array) else value

        return {name: rebuild(value) for name, value in self._arguments.items()}

    def abstract_arguments(self) -> dict[str, Any]:
        """As tracing takes them."""
        kinds = {id(array): type(self.sources[index]) for index, array in self.arrays.items()}
        return self.arguments(lambda array: ArraySpec(array.dtype, array.shape, kinds[id(array)]))

    def describe(self) -> str:
        """For messages: "x=f32[4, 8], eps=1e-05"."""

        def show(value: Any) -> str:
            if isinstance(value, tuple):
                return f"({', '.join(map(show, value))})"
            if isinstance(value, Array):
                return f"{value.dtype.name}{list(value.shape)}"
            return getattr(value, "__qualname__", None) or repr(value)

        return ", ".join(f"{name}={show(value)}" for name, value in self._arguments.items())

    def _read(self, source: Any, name: str, leaves: Iterator[int | None]) -> Any:
        if isinstance(source, tuple):
            self._signature.append((type(source), len(source)))
            self.constants.append(type(source))
            return _same_tuple(source, [self._read(item, f"{name}[{i}]", leaves) for i, item in enumerate(source)])
        leaf = next(leaves)
        if type(source) is np.ndarray:
            value: Any = ndarrays.read(source, name)
        else:
            value = source if self._takes_enums and isinstance(source, Enum) else _read_leaf(source, name)
        if type(value) is Array:
            self.constants.append(type(source))
            self._signature.append((value.dtype, len(value.shape)))
            self.arrays[len(self.values)] = value
        else:
            self.constants.append(source)
            if type(value) is not int and type(value) is not float:
                self._signature.append(_constant_key(value, name))
                return value
            self._signature.append(type(value))
        self.values.append(value)
        self.names.append(name)
        self.leaves.append(leaf)
        self.sources.append(source)
        return value

    def _find_device(self) -> str:
        for index, array in self.arrays.items():
            if array.device == HOST:
                continue
            for other, neighbour in self.arrays.items():
                if neighbour.device != array.device:
                    problem = f"is on {array.device} and {self.names[other]!r} is on {neighbour.device}"
                    raise refusal(self.names[index], f"{problem}: a kernel's arrays must be on one device")
            return array.device
        return HOST


def _read_leaf(source: Any, name: str) -> Any:
    """An Array, an int, a float, or a compile-time value."""
    if type(source) is float or type(source) in _PLAIN_CONSTANTS:
        return source
    if isinstance(source, int | np.integer) and not isinstance(source, np.timedelta64):
        if not -(2**63) <= int(source) < 2**63:
            raise refusal(name, "is an integer that does not fit in 64 signed bits")
        return int(source)
    if isinstance(source, float | np.floating):
        return float(source)
    if isinstance(source, np.bool_):
        return bool(source)
    if isinstance(source, np.generic) and source.dtype.name.startswith(("bfloat", "float8")):
        return float(source.item())
    if isinstance(source, complex | np.generic) and not isinstance(source, str):
        raise refusal(name, f"is a {type(source).__name__}, and the numbers that kernels take are int and float")
    if isinstance(source, list):
        raise refusal(name, "is a list: pass an array, such as np.asarray(...), or a tuple")
    if tensors.is_tensor(source):
        return tensors.read(source, name)
    return arrays.try_read(source, name) or source


def _constant_key(value: Any, name: str) -> object:
    if type(value) in _PLAIN_CONSTANTS:
        return "constant", type(value), value
    try:
        hash(value)
    except TypeError:
        problem = f"is a {type(value).__name__}, which is no array, number or hashable compile-time value"
        raise refusal(name, problem) from None
    # Equality alone would confuse fields such as 1 and True, or 0.0 and -0.0.
    return "constant", type(value), value, repr(value)


def _count_leaves(items: tuple[Any, ...], depth: int = 1) -> int:
    if depth > _MAX_TUPLE_DEPTH:
        raise ArgumentError(f"an argument has tuples nested more than {_MAX_TUPLE_DEPTH} deep", caller_location())
    return sum(_count_leaves(item, depth + 1) if isinstance(item, tuple) else 1 for item in items)


def _same_tuple(model: tuple[Any, ...], items: list[Any]) -> tuple[Any, ...]:
    """Named tuples keep their fields."""
    return tuple.__new__(type(model), items) if hasattr(model, "_fields") else tuple(items)
