"""Writes the nodes of a kernel's conditions in C, with the meaning that `conditions.compute` gives them."""

import struct
from collections.abc import Callable, Iterable, Iterator, Sequence

from tilemlir.language.conditions import Node, Number, reachable

_C_TYPES = {bool: "bool", int: "int64_t", float: "double"}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_ON_ANY = {
    **{name: f"{{0}} {symbol} {{1}}" for name, symbol in _COMPARISONS.items()},
    "div": "(double){0} / (double){1}",
    "select": "{0} ? {1} : {2}",
    "to_int": "(int64_t){0}",
    "to_float": "(double){0}",
    "scratch": "{0}",
}
_ON_FLOATS = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "neg": "-{0}",
    "abs": "fabs({0})",
    "floordiv": "tilemlir1_float_floordiv({0}, {1})",
    "mod": "tilemlir1_float_mod({0}, {1})",
    "pow": "pow({0}, {1})",
    "max": "tilemlir1_float_max({0}, {1})",
    "min": "-tilemlir1_float_max(-{0}, -{1})",
}
_ON_INTEGERS = {
    "add": "(int64_t)((uint64_t){0} + (uint64_t){1})",
    "sub": "(int64_t)((uint64_t){0} - (uint64_t){1})",
    "mul": "(int64_t)((uint64_t){0} * (uint64_t){1})",
    "neg": "(int64_t)(0 - (uint64_t){0})",
    "abs": "(int64_t){0} < 0 ? (int64_t)(0 - (uint64_t){0}) : {0}",
    "floordiv": "tilemlir1_floordiv({0}, {1})",
    "mod": "tilemlir1_mod({0}, {1})",
    "pow": "tilemlir1_pow({0}, {1})",
    "max": "{0} > {1} ? {0} : {1}",
    "min": "{0} < {1} ? {0} : {1}",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
    "not": "~{0}",
    "shl": "(uint64_t){1} < 64 ? (int64_t)((uint64_t){0} << ({1} & 63)) : 0",
    "shr": "{0} >> ((uint64_t){1} < 64 ? {1} & 63 : 63)",
}
_KEEP_BOOLS = ("and", "or", "xor", "not", "max", "min", "select")


def declarations(
    nodes: Sequence[Node], roots: Iterable[int], read: Callable[[int, int | None], tuple[type, str]]
) -> Iterator[str]:
    """Declares n0, n1 and so on, as far as the roots need them. `read` gives a parameter's type and expression."""
    types: dict[int, type] = {}
    for number in reachable(nodes, roots):
        name, operands, detail = nodes[number]
        if name == "constant":
            types[number], text = type(detail), literal(detail)
        elif name == "parameter":
            types[number], text = read(*detail[:2])
        else:
            types[number], pattern = _operation(name, {types[each] for each in operands[name == "select" :]})
            text = pattern.format(*(f"n{each}" for each in operands))
        yield f"const {_C_TYPES[types[number]]} n{number} = {text};"


def literal(number: Number) -> str:
    if isinstance(number, float):
        return f"tilemlir1_double({literal(struct.unpack('q', struct.pack('d', number))[0])})"
    return "INT64_MIN" if number == -(2**63) else str(number).lower()


def differs(node: int, number: Number) -> str:
    """As for a guard, the two zeros differ and all NaNs are equal."""
    if number != number:
        return f"n{node} == n{node}"
    if isinstance(number, float):
        return f"tilemlir1_bits(n{node}) != tilemlir1_bits({literal(number)})"
    return f"n{node} != {literal(number)}"


def _operation(name: str, operands: set[type]) -> tuple[type, str]:
    if operands == {bool} and name == "not":
        return bool, "!{0}"
    pattern = _ON_ANY.get(name) or (_ON_FLOATS if float in operands else _ON_INTEGERS)[name]
    if name in _COMPARISONS or (operands == {bool} and name in _KEEP_BOOLS):
        return bool, pattern
    return float if name in ("div", "to_float") or (float in operands and name != "to_int") else int, pattern
