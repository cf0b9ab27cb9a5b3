"""The options of our passes and named pipelines, to and from text."""

import dataclasses
import difflib
import inspect
import types
import typing
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from tilemlir.errors import CompileError
from tilemlir.passes.base import Pass
from tilemlir.pipelines import _syntax

_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
_NOUNS = {int: "an integer", bool: "true or false", str: "a string"}


class Option(NamedTuple):
    keyword: str
    """The name of the field or the parameter."""
    scalar: type
    is_list: bool
    default: object
    """`inspect.Parameter.empty` for an option that must be given."""

    @property
    def name(self) -> str:
        return self.keyword.replace("_", "-")

    @property
    def required(self) -> bool:
        return self.default is inspect.Parameter.empty


def options_of(factory: Callable[..., object]) -> list[Option]:
    """The options of a pass's class, or of the function behind a named pipeline."""
    if not (isinstance(factory, type) and issubclass(factory, Pass)):
        parameters = inspect.signature(factory).parameters.values()
        return [Option(each.name, str, False, each.default) for each in parameters if each.kind != each.VAR_KEYWORD]
    hints = typing.get_type_hints(factory)
    return [
        _field_option(field, hints[field.name])
        for field in dataclasses.fields(factory)
        if field.init and not field.metadata.get("python_only")
    ]


def _field_option(field: "dataclasses.Field[Any]", hint: Any) -> Option:
    if typing.get_origin(hint) in (types.UnionType, typing.Union):
        hint = next(each for each in typing.get_args(hint) if each is not types.NoneType)
    is_list = typing.get_origin(hint) is tuple
    default: object = inspect.Parameter.empty
    if field.default is not dataclasses.MISSING:
        default = field.default
    elif field.default_factory is not dataclasses.MISSING:
        default = field.default_factory()
    return Option(field.name, typing.get_args(hint)[0] if is_list else hint, is_list, default)


def keywords_for(name: str, factory: Callable[..., object], text: str) -> dict[str, object]:
    """The keyword arguments that the option text stands for."""
    given = _syntax.parse_options(text)
    known = {option.name: option for option in options_of(factory)}
    if any(each.kind == each.VAR_KEYWORD for each in inspect.signature(factory).parameters.values()):
        known = {key: Option(key.replace("-", "_"), str, False, None) for key in given} | known
    _check_names(name, given, known)
    return {known[key].keyword: _convert(name, known[key], value) for key, value in given.items()}


def _check_names(name: str, given: Mapping[str, object], known: Mapping[str, Option]) -> None:
    for key in given:
        if key not in known:
            listing = f"; its options are {', '.join(known)}" if known else "; it takes none"
            raise CompileError(f"'{name}' has no option '{key}'{suggestion(key, known) or listing}")
    for key, option in known.items():
        if option.required and key not in given:
            raise CompileError(f"'{name}' needs the option '{key}'")


def suggestion(word: str, known: Iterable[str]) -> str:
    return "".join(f"; did you mean '{each}'?" for each in difflib.get_close_matches(word, list(known), 1))


def _convert(name: str, option: Option, text: str | None) -> object:
    def scalar(item: str) -> object:
        try:
            return _BOOLEANS[item.lower()] if option.scalar is bool else option.scalar(item)
        except (KeyError, ValueError):
            noun = _NOUNS.get(option.scalar, option.scalar.__name__)
            raise CompileError(f"expected {noun} for the option '{option.name}' of '{name}', found '{item}'") from None

    if text is None:
        if option.scalar is not bool:
            raise CompileError(f"the option '{option.name}' of '{name}' needs a value: write {option.name}=...")
        return True
    return tuple(map(scalar, _syntax.parse_list(text))) if option.is_list else scalar(text)


def format_value(value: object) -> str:
    if isinstance(value, tuple):
        items = ",".join(map(format_value, value))
        # Reading takes one layer of quotes off, which must not be those of a lone item.
        return f"{{{items}}}" if items.startswith(("'", '"')) else items
    return str(value).lower() if isinstance(value, bool) else _syntax.quote(str(value))


def format_pass(instance: Pass) -> str:
    """The pass as pipeline text, with the options that differ from their defaults."""
    values = ((option, getattr(instance, option.keyword)) for option in options_of(type(instance)))
    options = " ".join(f"{option.name}={format_value(value)}" for option, value in values if value != option.default)
    return f"{instance.name}{{{options}}}" if options else instance.name
