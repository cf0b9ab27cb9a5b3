"""Turns pipeline text into a flat list of stages: our `Pass` objects, and the text of single upstream passes."""

import functools
import re
import traceback
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from mlir import ir
from mlir.passmanager import PassManager

from tilemlir.errors import CompileError, Error
from tilemlir.passes.base import KernelPass, Pass
from tilemlir.pipelines import _syntax

Stage = Pass | str
MODULE = "builtin.module"
# The bindings cannot list upstream's passes. These are only for suggestions.
_COMMON_UPSTREAM = ("canonicalize", "cse", "sccp", "symbol-dce", "loop-invariant-code-motion", "strip-debuginfo")

T = TypeVar("T")


class UnknownPassError(CompileError):
    """Neither we nor upstream have a pass of that name."""


def resolve(stages: Iterable[Stage], anchors: tuple[str, ...] = ()) -> Iterator[Stage]:
    """The stages one by one. `anchors` are the names of the ops, inside the module, that they are nested under."""
    for stage in stages:
        if isinstance(stage, Pass):
            yield _nested(stage, anchors)
        elif isinstance(stage, str):
            elements = _syntax.parse_pipeline(stage)
            if len(elements) == 1 and elements[0].name == MODULE and elements[0].children is not None:
                elements = elements[0].children
            yield from _resolve_elements(elements, anchors)
        elif isinstance(stage, type) and issubclass(stage, Pass):
            raise CompileError(f"expected an instance of a pass, found the class: write {stage.__name__}()")
        else:
            raise CompileError(f"expected a Pass or pipeline text as a stage, found {type(stage).__name__}")


def _resolve_elements(elements: Iterable[_syntax.Element], anchors: tuple[str, ...]) -> Iterator[Stage]:
    for element in elements:
        if element.children is not None:
            if "." not in element.name and element.name != "any":
                hint = f"options go in braces, as in {element.name}{{...}}"
                raise CompileError(f"expected the name of an op before '(', found '{element.name}': {hint}")
            yield from _resolve_elements(element.children, (*anchors, element.name))
        elif upstream := _upstream(element, anchors):
            yield upstream
        else:
            yield from _ours(element, anchors)


def _nested(instance: Pass, anchors: tuple[str, ...]) -> Pass:
    """A `KernelPass` visits each function by itself, so nesting it under `func.func` changes nothing."""
    if not isinstance(getattr(instance, "name", None), str):
        raise CompileError(f"the pass {type(instance).__name__} needs a class attribute `name`")
    if anchors and not (anchors == ("func.func",) and isinstance(instance, KernelPass)):
        places = "the top-level module" + (" or its functions" if isinstance(instance, KernelPass) else "")
        raise CompileError(f"'{instance.name}' runs on {places}, and cannot be nested under '{anchors[-1]}'")
    return instance


@functools.lru_cache(maxsize=1024)
def _upstream(element: _syntax.Element, anchors: tuple[str, ...]) -> str | None:
    """The text of an upstream pass, checked by MLIR; None if it has none of that name."""
    if "does not refer to a registered pass" in _refusal(element.name):
        return None
    text = f"{element.name}{{{element.options}}}" if element.options else element.name
    for anchor in reversed(anchors):
        text = f"{anchor}({text})"
    if not (refusal := _refusal(text)):
        return text
    if not anchors and (restricted := re.search(r"restricted to '([\w.]+)'", refusal)):
        return _upstream(element, (restricted[1],))
    raise CompileError(f"cannot add the pass '{text}': {refusal.removeprefix('<Pass-Options-Parser>: ')}")


def _refusal(text: str) -> str:
    """Why MLIR cannot parse this pipeline, or nothing if it can."""
    try:
        PassManager(MODULE, _bare_context()).add(text)
    except TypeError:
        raise CompileError(f"the pipeline {text!r} is not valid Unicode") from None
    except ValueError as error:
        return str(error).strip().partition("\n")[0] or "MLIR gave no reason"
    return ""


@functools.cache
def _bare_context() -> ir.Context:
    context = ir.Context(load_on_create_dialects=[])
    context.enable_multithreading(False)
    return context


def _ours(element: _syntax.Element, anchors: tuple[str, ...]) -> Iterator[Stage]:
    # Imported here: a compilation names only upstream passes in text, and should not pay for these.
    from tilemlir.pipelines._catalog import catalog
    from tilemlir.pipelines._options import keywords_for, suggestion

    def instantiate(factory: Callable[..., T]) -> T:
        try:
            return factory(**keywords_for(element.name, factory, element.options))
        except Error:
            raise
        except Exception as error:
            raise internal_error(element.name, error) from error

    found = catalog()
    if element.name in found.passes:
        yield _nested(instantiate(found.passes[element.name]), anchors)
    elif element.name in found.pipelines:
        yield from resolve(instantiate(found.pipelines[element.name]), anchors)
    else:
        hint = suggestion(element.name, [*found.passes, *found.pipelines, *_COMMON_UPSTREAM])
        missing = "".join(f" ({name} failed to import: {error!r})" for name, error in found.unavailable.items())
        raise UnknownPassError(f"unknown pass or pipeline '{element.name}'{hint}{missing}")


def internal_error(name: str, error: Exception) -> CompileError:
    """Says where the exception came from, since `tile-opt` prints no traceback."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    cause = f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}: {error}"
    return CompileError(f"internal error in the pass '{name}': {cause}")
