"""Negative literals in subscripts, which count from the end where a computed index does not."""

import ast
from itertools import islice
from typing import Any

from tilemlir.errors import TraceError
from tilemlir.language.locations import user_frame
from tilemlir.language.syntax.source import parse, read_source

REWRITTEN = "@tilemlir"
"""The name through which rewritten code reaches its hooks. No Python source can spell it."""


class FromEnd(int):
    """A negative literal. To tuples, lists and dictionaries it is the plain number."""

    __slots__ = ()


def negative_literal(node: ast.AST | None) -> int | None:
    match node:
        case ast.UnaryOp(ast.USub(), ast.Constant(int(value))) if value:
            return -value
    return None


def mark_literals(index: Any) -> Any:
    """Do for a subscript in an unmarked helper what rewriting does elsewhere, by looking at its source."""
    if not _has_negative(index):
        return index
    frame = user_frame()
    code = frame.f_code
    if REWRITTEN in code.co_freevars:
        return index
    position = next(islice(code.co_positions(), frame.f_lasti // 2, None))
    for node in ast.walk(parse(read_source(code, frame.f_globals))):
        if isinstance(node, ast.Subscript) and position == (
            node.lineno,
            node.end_lineno,
            node.col_offset,
            node.end_col_offset,
        ):
            return _mark(node.slice, index)
    raise TraceError("cannot tell whether this negative index is a literal: mark the function with @tm.function")


def _has_negative(index: Any) -> bool:
    if isinstance(index, tuple):
        return any(map(_has_negative, index))
    if isinstance(index, slice):
        return _has_negative(index.start) or _has_negative(index.stop)
    return type(index) is int and index < 0


def _mark(node: ast.expr | None, value: Any) -> Any:
    if isinstance(node, ast.Slice):
        return slice(_mark(node.lower, value.start), _mark(node.upper, value.stop), value.step)
    if isinstance(node, ast.Tuple):
        # A starred part has an unknown length, so match the parts before the first and after the last.
        parts = list(value)
        for places in (range(len(node.elts)), range(-1, -len(node.elts) - 1, -1)):
            for place in places:
                if isinstance(node.elts[place], ast.Starred):
                    break
                parts[place] = _mark(node.elts[place], value[place])
        return tuple(parts)
    return value if negative_literal(node) is None else FromEnd(value)
