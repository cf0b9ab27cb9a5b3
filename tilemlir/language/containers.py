"""Notices a nest or a run-time branch that changes an outer Python container.

The body is traced once however often it runs, so such a change would not happen as it reads.
"""

import sys
from collections import deque
from types import FunctionType, SimpleNamespace
from typing import Any

from tilemlir.language.variables import UNBOUND, Variables

_DEPTH = 4
_LIBRARIES = frozenset((*sys.stdlib_module_names, "tilemlir", "numpy", "torch"))


class Watch:
    """The contents of every container that a statement can reach through the names in it."""

    def __init__(self, variables: Variables) -> None:
        self._variables = variables
        self._snapshots: list[tuple[str, Any, list[Any]]] = []
        self._seen: set[int] = set()
        self._globals = {name: variables.get(name) for name in variables.site.assigned if name not in variables.cells}
        for name in variables.site.mentioned:
            self._visit(name, variables.get(name), _DEPTH)

    def check(self, statement: str) -> None:
        for name, before in self._globals.items():
            if self._variables.get(name) is not before:
                raise self._variables.error(
                    name, f"the global `{name}` is assigned in {statement}: use a local variable"
                )
        for name, container, before in self._snapshots:
            after = _contents(container) or []
            if len(after) != len(before) or any(old is not new for old, new in zip(before, after, strict=True)):
                raise self._variables.error(
                    name,
                    f"an outer Python {type(container).__name__} is changed through `{name}` in {statement}, whose "
                    "body is traced only once. Assign a new tuple to a variable instead, or store to an array",
                )

    def _visit(self, name: str, value: Any, depth: int) -> None:
        if not depth or value is UNBOUND or id(value) in self._seen:
            return
        if isinstance(value, FunctionType):
            inside = _closure(getattr(value, "__wrapped__", value))
        elif (contents := _contents(value)) is not None:
            inside = contents
            self._snapshots.append((name, value, contents))
        else:
            return
        self._seen.add(id(value))
        for each in inside:
            self._visit(name, each, depth - 1)


def _contents(value: Any) -> list[Any] | None:
    if isinstance(value, list | tuple | set | deque):
        return list(value)
    if isinstance(value, dict):
        return [*value, *value.values()]
    if isinstance(value, SimpleNamespace) or type(value).__module__.partition(".")[0] not in _LIBRARIES:
        # An attribute that the class defines as well is a cached property, which may appear at any time.
        attributes = getattr(value, "__dict__", {})
        return [each for name, each in attributes.items() if not hasattr(getattr(type(value), name, None), "__get__")]
    return None


def _closure(function: Any) -> list[Any]:
    contents = []
    for cell in getattr(function, "__closure__", None) or ():
        try:
            contents.append(cell.cell_contents)
        except ValueError:
            continue
    return contents
