"""Finds a checkpoint's chat template, and renders it with what transformers gives a template."""

import datetime
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import jinja2.ext
import jinja2.nodes
import jinja2.parser
import jinja2.sandbox
import jinja2.utils

from tilemlir.llm._checkpoint import CheckpointError, is_present, read, read_settings


class Template(NamedTuple):
    source: str
    path: Path

    def render(self, messages: Sequence[Mapping[str, Any]], variables: Mapping[str, Any]) -> str:
        """The conversation, up to where the assistant's next answer starts."""
        environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, jinja2.ext.loopcontrols]
        )
        environment.filters["tojson"] = _to_json
        environment.globals.update(raise_exception=_raise, strftime_now=_now, dict=_Dict(), namespace=_Namespace)
        try:
            text = environment.from_string(self.source).render(
                {"tools": None, "documents": None, "add_generation_prompt": True, **variables}, messages=messages
            )
        except Exception as error:  # A template is a program, and can raise anything.
            raise CheckpointError(f"the chat template in {self.path} failed: {error}") from None
        if not text:
            raise CheckpointError(f"the chat template in {self.path} gives an empty prompt")
        return text


def read_template(folder: Path) -> Template | None:
    """The default template, or None if the checkpoint has none at all. Template files come before JSON's keys."""
    path = folder / "chat_template.jinja"
    files = {"default": path} if is_present(path) else {}
    files |= {each.stem: each for each in sorted(folder.glob("additional_chat_templates/*.jinja"))}
    if files:
        path = _default(files, folder)
        return Template(read(path, lambda each: each.read_text("utf-8-sig")), path)
    for name in ("tokenizer_config.json", "chat_template.json"):
        settings = read_settings(folder / name, True)
        if (source := settings.get("chat_template")) is None:
            continue
        if isinstance(source, list) and all(isinstance(each, dict) for each in source):
            source = {str(each.get("name")): each.get("template") for each in source}
        if isinstance(source, dict):
            source = _default(source, settings.path)
        if not isinstance(source, str):
            raise settings.error("chat_template", "and must be text, or a list of objects with a name and a template")
        return Template(source, settings.path)
    return None


def _default(templates: Mapping[str, Any], place: Path) -> Any:
    if "default" not in templates:
        raise CheckpointError(f"{place} has no chat template named default, only {sorted(templates)}")
    return templates["default"]


class _Generation(jinja2.ext.Extension):
    """`{% generation %}` marks the assistant's words for training. Here it is only a scope."""

    tags = {"generation"}

    def parse(self, parser: jinja2.parser.Parser) -> jinja2.nodes.Node:
        line = next(parser.stream).lineno
        return jinja2.nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)


def _to_json(
    value: Any, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    """Jinja's own filter sorts keys, and escapes for HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


def _raise(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _now(format: str) -> str:
    return datetime.datetime.now().strftime(format)


class _Dict:
    """Stands for `dict`. Templates are strangers' code, and the class itself would lead them around the sandbox."""

    fromkeys = staticmethod(dict.fromkeys)

    def __call__(self, /, *values: Any, **named: Any) -> dict[Any, Any]:
        return dict(*values, **named)


class _Namespace(jinja2.utils.Namespace):
    """Holds no name with a leading underscore, through which a template could pose as one of Python's protocols."""

    def __init__(self, /, *values: Any, **named: Any) -> None:
        jinja2.utils.Namespace.__init__(self)
        for name, value in dict(*values, **named).items():
            self[name] = value

    def __setitem__(self, name: str, value: Any) -> None:
        if str(name).startswith("_"):
            raise jinja2.TemplateError(f"a namespace cannot hold {name}")
        jinja2.utils.Namespace.__setitem__(self, name, value)
