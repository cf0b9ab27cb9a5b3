"""The syntax of pipeline text, which is `mlir-opt`'s: `builtin.module(a,func.func(b),c{n=1 list=1,2})`."""

import re
from typing import NamedTuple

from tilemlir.errors import CompileError

_MAX_DEPTH = 32
_NAME = re.compile(r"\s*([^\s,(){}]*)\s*")
_QUOTES = "\"'"
_CLOSERS = {"{": "}", "(": ")", "[": "]"}


class Element(NamedTuple):
    """A pass or a named pipeline with the text of its options, or an op's name with the pipeline to run on it."""

    name: str
    options: str = ""
    children: "tuple[Element, ...] | None" = None


def parse_pipeline(text: str) -> tuple[Element, ...]:
    elements, end = _elements(text, 0, 0)
    if end < len(text):
        raise _expected("',' or the end", text, end)
    return elements


def parse_options(text: str) -> dict[str, str | None]:
    """Options that spaces separate. One with no `=` has the value None."""
    options: dict[str, str | None] = {}
    for option in filter(None, _split(text, " \t\r\n")):
        key, equals, value = option.partition("=")
        key = key.replace("_", "-")
        if key in options:
            raise CompileError(f"the option '{key}' is given twice in '{text}'")
        options[key] = _unwrap(value) if equals else None
    return options


def parse_list(text: str) -> list[str]:
    return [_unwrap(each.strip()) for each in _split(text, ",")] if text else []


def quote(value: str) -> str:
    """`value` as it is written in an option."""
    if re.fullmatch(r"[^\s,\"'(){}\[\]]+", value):
        return value
    return f"'{value}'" if '"' in value else f'"{value}"'


def _elements(text: str, start: int, depth: int) -> tuple[tuple[Element, ...], int]:
    if depth > _MAX_DEPTH:
        raise CompileError(f"the pipeline nests more than {_MAX_DEPTH} deep")
    position = _skip_spaces(text, start)
    if text[position : position + 1] in ("", ")"):
        return (), position
    elements = []
    while True:
        element, position = _element(text, position, depth)
        elements.append(element)
        position = _skip_spaces(text, position)
        if not text.startswith(",", position):
            return tuple(elements), position
        position += 1


def _element(text: str, start: int, depth: int) -> tuple[Element, int]:
    match = _NAME.match(text, start)
    if match is None or not match[1]:
        raise _expected("the name of a pass", text, start)
    name, position = match[1], match.end()
    if text.startswith("{", position):
        end = _group_end(text, position)
        return Element(name, text[position + 1 : end - 1].strip()), end
    if text.startswith("(", position):
        children, end = _elements(text, position + 1, depth + 1)
        if not text.startswith(")", end):
            raise _expected("',' or ')'", text, end)
        return Element(name, children=children), end + 1
    return Element(name), position


def _skip_spaces(text: str, position: int) -> int:
    return len(text) - len(text[position:].lstrip())


def _group_end(text: str, start: int) -> int:
    """The position after the quote or bracket that closes the one at `start`."""
    awaited: list[str] = []
    for position in range(start, len(text)):
        character = text[position]
        if awaited and character == awaited[-1]:
            awaited.pop()
            if not awaited:
                return position + 1
        elif not awaited or awaited[-1] not in _QUOTES:
            if character in _QUOTES or character in _CLOSERS:
                awaited.append(_CLOSERS.get(character, character))
            elif character in _CLOSERS.values():
                raise _expected(repr(awaited[-1]), text, position)
    raise _expected(repr(awaited[-1]), text, len(text))


def _split(text: str, separators: str) -> list[str]:
    """Split at the separators that stand outside all quotes and brackets."""
    parts, start, position = [], 0, 0
    while position < len(text):
        if text[position] in _QUOTES or text[position] in _CLOSERS:
            position = _group_end(text, position)
            continue
        if text[position] in separators:
            parts.append(text[start:position])
            start = position + 1
        position += 1
    return [*parts, text[start:]]


def _unwrap(value: str) -> str:
    wrapped = value.startswith(("{", *_QUOTES)) and _group_end(value, 0) == len(value)
    return value[1:-1] if wrapped else value


def _expected(what: str, text: str, position: int) -> CompileError:
    found = repr(text[position]) if position < len(text) else "the end"
    return CompileError(f"expected {what} at column {position + 1} of the pipeline '{text}', found {found}")
