"""Lets a kernel's function travel: by its name with pickle, and with its source where cloudpickle sends it whole."""

import functools
import hashlib
import linecache
import types
from typing import Any

from tilemlir.language.syntax.source import read_source

_SOURCE = "_tilemlir_source"


def find(module: object, name: str) -> Any:
    """What a qualified name means in a module, or None."""
    return functools.reduce(lambda parent, part: getattr(parent, part, None), name.split("."), module)


def renamed(function: Any, name: str) -> types.FunctionType:
    """A copy of the function, under another qualified name."""
    copy = types.FunctionType(
        function.__code__, function.__globals__, function.__name__, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    copy.__doc__, copy.__module__, copy.__qualname__ = function.__doc__, function.__module__, name
    copy.__dict__.update(function.__dict__)
    return copy


def attach_source(function: Any) -> None:
    """Tracing needs the source. As an attribute it travels only where the code does."""
    setattr(function, _SOURCE, (function.__code__.co_filename, read_source(function.__code__, function.__globals__)))


def restore_source(function: Any) -> None:
    """Gives a function that has arrived without its file a stand-in for that."""
    file, source = getattr(function, _SOURCE, ("", ""))
    if source and source != read_source(function.__code__, function.__globals__):
        name = f"<{file} {hashlib.sha256(source.encode()).hexdigest()[:8]}>"
        linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
        function.__code__ = function.__code__.replace(co_filename=name)
