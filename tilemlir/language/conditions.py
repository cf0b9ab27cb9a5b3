"""Launch-time values: those that follow from the extents and the number arguments alone.

They are known before a kernel runs, so the launcher can test them. A trace keeps such tests in `Conditions`.
"""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from tilemlir.errors import ArgumentError, SourceLocation

Number = bool | int | float
Values = Sequence[Any]
"""One entry for each parameter but the scratch arrays: a shape, an int or a float."""


class Node(NamedTuple):
    """One step of an expression. Its operands are the numbers of earlier nodes.

    The leaves are "constant", whose detail is the value, and "parameter", whose detail is (index, axis or None, text).
    "scratch" has the detail of a parameter and the value of its operand. The other names are in `OPERATIONS`.
    """

    name: str
    operands: tuple[int, ...] = ()
    detail: Any = None


def _on_floats(name: str, *operands: Number) -> float:
    """NumPy's function of that name, which gives an infinity or a NaN where Python's would raise."""
    import numpy as np

    with np.errstate(all="ignore"):
        return float(getattr(np, name)(*map(np.float64, operands)))


def _floor_divide(left: Number, right: Number) -> Number:
    return _on_floats("floor_divide", left, right) if isinstance(left, float) else right and left // right


def _remainder(left: Number, right: Number) -> Number:
    return _on_floats("remainder", left, right) if isinstance(left, float) else right and left % right


def _power(base: Number, exponent: Number) -> Number:
    if isinstance(base, float) or isinstance(exponent, float):
        return _on_floats("power", base, exponent)
    return 0 if exponent < 0 and abs(base) != 1 else pow(base, abs(exponent), 1 << 64)


def _extreme(choose: Callable[..., Number]) -> Callable[[Number, Number], Number]:
    def extreme(left: Number, right: Number) -> Number:
        if left != left or right != right:
            return math.nan
        return choose(left, right, key=lambda value: (value, math.copysign(1, value)))

    return extreme


OPERATIONS: dict[str, Callable[..., Number]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs", "xor")},
    **{name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    "div": lambda left, right: left / right if right else _on_floats("divide", left, right),
    "floordiv": _floor_divide,
    "mod": _remainder,
    "pow": _power,
    "max": _extreme(max),
    "min": _extreme(min),
    "and": operator.and_,
    "or": operator.or_,
    "not": lambda value: not value if isinstance(value, bool) else ~value,
    "shl": lambda value, count: value << count if 0 <= count < 64 else 0,
    "shr": lambda value, count: value >> (count if 0 <= count < 64 else 63),
    "select": lambda condition, left, right: left if condition else right,
    "to_int": int,
    "to_float": float,
    "scratch": lambda extent: extent,
}


def compute(name: str, operands: Iterable[Number]) -> Number:
    """One operation, as the kernel does it on i64, f64 or bool values."""
    result = OPERATIONS[name](*operands)
    return (result + (1 << 63)) % (1 << 64) - (1 << 63) if type(result) is int else result


def reachable(nodes: Sequence[Node], roots: Iterable[int]) -> list[int]:
    """The roots and all that they depend on, operands first."""
    seen: set[int] = set()
    pending = list(roots)
    while pending:
        if (number := pending.pop()) not in seen:
            seen.add(number)
            pending += nodes[number].operands
    return sorted(seen)


_SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "floordiv": "//", "mod": "%"}
_SYMBOLS |= {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}


def expression(nodes: Sequence[Node], number: int, depth: int = 3) -> str:
    """The text of a node, cut short if it is long."""
    name, operands, detail = nodes[number]
    if name in ("constant", "parameter"):
        return repr(detail) if name == "constant" else str(detail[2])
    if not depth:
        return "..."
    parts = [expression(nodes, operand, depth - 1) for operand in operands]
    if name in ("scratch", "to_int", "to_float"):
        return parts[0]
    return f"({f' {_SYMBOLS[name]} '.join(parts)})" if name in _SYMBOLS else f"{name}({', '.join(parts)})"


class Check(NamedTuple):
    """A node that must be true at launch, and what to say when it is not."""

    node: int
    cause: str
    location: SourceLocation

    def failure(self, nodes: Sequence[Node], results: Sequence[Number]) -> ArgumentError:
        leaves = [number for number in reachable(nodes, [self.node]) if nodes[number].name == "parameter"]
        found = ", ".join(f"{nodes[number].detail[2]} is {results[number]}" for number in leaves)
        return ArgumentError(f"{self.cause} ({found})" if found else self.cause, self.location)


class RootAxis(NamedTuple):
    """One axis of a root nest."""

    extent: int | None
    """Its node, or None if the extent is not known at launch."""
    size: int
    automatic: int | None
    """Which of a plan's tile sizes replaces `size`."""


class Conditions(NamedTuple):
    """What a trace asks of a launch. An export stores it, with the names of `OPERATIONS`."""

    nodes: tuple[Node, ...]
    guards: tuple[tuple[int, Number], ...]
    """Nodes, each with the value that the trace relied on."""
    checks: tuple[Check, ...]
    scratch: tuple[tuple[int, ...], ...]
    """For each scratch array, the nodes of its extents."""
    roots: tuple[tuple[RootAxis, ...], ...]

    def accepts(self, values: Values) -> bool:
        return self.broken_guard(values) is None

    def broken_guard(self, values: Values) -> tuple[int, Number] | None:
        results = self._evaluate(values)
        for node, value in self.guards:
            # Floats go by their text, which tells the zeros apart and equates the NaNs.
            if repr(results[node]) != repr(value) if type(value) is float else results[node] != value:
                return node, value
        return None

    def guard_text(self, node: int, value: Number) -> str:
        text = expression(self.nodes, node)
        return text if value is True else f"not {text}" if value is False else f"{text} == {value!r}"

    def check(self, values: Values) -> None:
        results = self._evaluate(values) if self.checks else []
        for check in self.checks:
            if not results[check.node]:
                raise check.failure(self.nodes, results)

    def scratch_shapes(self, values: Values) -> list[tuple[int, ...]]:
        results = self._evaluate(values) if self.scratch else []
        return [tuple(int(results[node]) for node in shape) for shape in self.scratch]

    def root_counts(self, values: Values, tile_sizes: Sequence[int] | None) -> list[list[int | None]]:
        results = self._evaluate(values)

        def count(axis: RootAxis) -> int | None:
            size = axis.size if axis.automatic is None else tile_sizes[axis.automatic] if tile_sizes else None
            return None if axis.extent is None or size is None else max(0, -(-int(results[axis.extent]) // size))

        return [list(map(count, root)) for root in self.roots]

    def _evaluate(self, values: Values) -> list[Number]:
        results: list[Number] = []
        for name, operands, detail in self.nodes:
            if name == "parameter":
                results.append(values[detail[0]] if detail[1] is None else values[detail[0]][detail[1]])
            elif name == "constant":
                results.append(detail)
            else:
                results.append(compute(name, [results[operand] for operand in operands]))
        return results
