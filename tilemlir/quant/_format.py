"""What a format is: the fields that it stores, and a function from them to weights."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import tilemlir as tm
from tilemlir import dtypes
from tilemlir.runtime.array import refusal

# No row is longer, and its arithmetic cannot overflow.
_LONGEST_GROUP = 1 << 40


class Scaled(NamedTuple):
    """The weights `(values - zero) * scale + offset`, where only `values` differs within a group.

    A product can then leave the rest until it has summed a group. Values of `tm.i8` suit integer instructions.
    """

    values: Any
    scale: Any
    zero: Any = None
    offset: Any = None

    def decoded(self) -> Any:
        """The weights, in f32."""
        weights = self.values.astype(tm.f32)
        weights = (weights if self.zero is None else weights - self.zero) * self.scale
        return (weights if self.offset is None else weights + self.offset).astype(tm.f32)


def group_of(size: Any, name: str) -> int | None:
    if size is not None and (isinstance(size, bool) or not isinstance(size, int | np.integer) or size < 1):
        raise refusal(name, f"must be a positive integer or None, not {size!r}")
    return None if size is None else min(int(size), _LONGEST_GROUP)


@dataclass(frozen=True)
class Field:
    """A number that each `group` inputs of a row share, or with None the whole row.

    `type` is a dtype, or the bits of an unsigned integer: 1, 2 or 4. Decoding gets the latter as `tm.i32`.
    """

    type: tm.DType | int
    group: int | None = 1

    def __post_init__(self) -> None:
        if type(self.type) is not int:
            object.__setattr__(self, "type", dtypes.of_array(self.type))
        elif self.type not in (1, 2, 4):
            raise refusal("type", f"must be a dtype, or 1, 2 or 4 bits, not {self.type}")
        object.__setattr__(self, "group", group_of(self.group, "group"))

    @property
    def bits(self) -> int:
        return self.type if isinstance(self.type, int) else 8 * self.type.itemsize

    def columns(self, inputs: int) -> int:
        return 1 if self.group is None else -(-inputs // self.group)


@dataclass(frozen=True, init=False, repr=False)
class Format:
    """`decode` is a `tm.function` that takes a tile of each field by name, and works elementwise.

    It returns the weights, or a `Scaled`.
    """

    name: str
    decode: Callable[..., Any]
    fields: tuple[tuple[str, Field], ...]

    def __init__(self, name: str, decode: Callable[..., Any], /, **fields: Field) -> None:
        for key, field in fields.items():
            if not isinstance(field, Field):
                raise refusal(key, f"must be a quant.Field, not a {type(field).__name__}")
        if all(field.group != 1 for field in fields.values()):
            raise refusal("fields", "must have one with a value for each weight, whose group is 1")
        try:
            inspect.signature(decode).bind(**fields)
        except (TypeError, ValueError) as error:
            raise refusal("decode", f"must be a function that takes {', '.join(fields)}: {error}") from None
        for key, value in (("name", str(name)), ("decode", decode), ("fields", tuple(fields.items()))):
            object.__setattr__(self, key, value)

    def decoded(self, tiles: Mapping[str, Any]) -> Any:
        """What `decode` makes of them."""
        found = self.decode(**tiles)
        if not hasattr(values := found.values if isinstance(found, Scaled) else found, "astype"):
            cause = (
                f"the function of the format {self.name!r} must give a tile or a quant.Scaled of one, not {values!r}"
            )
            raise tm.TraceError(cause)
        return found

    def __repr__(self) -> str:
        return f"Format({self.name!r}, {', '.join(f'{key}={field}' for key, field in self.fields)})"
