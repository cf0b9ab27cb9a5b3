"""Writes the reference pages of docs/ from the docstrings. In a checkout: `python -m tilemlir.tools.manual docs`."""

import functools
import importlib
import inspect
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from tilemlir.compiled import CompiledKernel, LoadedKernel
from tilemlir.dialects import tile, xir
from tilemlir.dialects.definition import Constraint, Dialect
from tilemlir.dtypes import DType
from tilemlir.pipelines._catalog import catalog
from tilemlir.pipelines._options import Option, format_value, options_of

_NOTICE = "<!-- Written from the docstrings by `python -m tilemlir.tools.manual docs`. -->"
_MODULES = {
    "tilemlir": "[The kernel language](language.md) and [Running kernels](runtime.md) give the rules.",
    "tilemlir.ops": "[Ops](ops.md) has their shapes and dtypes.",
    "tilemlir.quant": "[Quantised weights](quant.md) has the formats and examples.",
    "tilemlir.llm": "[Language models](llm.md) has examples.",
    "tilemlir.torch": "[PyTorch](pytorch.md) has examples.",
    "tilemlir.pipelines": "[tile-opt](tile-opt.md) and [The planner](planner.md) have examples.",
}
# Other members of these classes are the compiler's own.
_MEMBERS = {"Tile": ("astype", "reshape", "transpose"), "Hardware": (), "Work": (), "TargetInfo": ()}


def pages() -> dict[str, str]:
    made = {"api.md": _api(), "dialects.md": _dialects(), "passes.md": _passes()}
    return {name: "\n\n".join(filter(None, [_NOTICE, *parts])) + "\n" for name, parts in made.items()}


def _api() -> Iterator[str]:
    yield "# API reference"
    yield "These names stay as they are from release to release. What the manual does not name is private."
    for name, pointer in _MODULES.items():
        module = importlib.import_module(name)
        members = {each: getattr(module, each) for each in sorted(module.__all__, key=str.lower)}
        if name == "tilemlir":  # Users get these from calls, and never name them.
            members |= {"CompiledKernel": CompiledKernel, "LoadedKernel": LoadedKernel}
        dtypes = [f"`{each}`" for each, value in members.items() if isinstance(value, DType)]
        yield from (f"## `{name}`", pointer, f"The dtypes are {', '.join(dtypes)}." * bool(dtypes))
        for each, value in members.items():
            if isinstance(value, ModuleType):
                yield from (f"### `{each}`", _text(value).partition("\n\n")[0], "\n".join(_functions(value)))
            elif not isinstance(value, DType):
                yield from (f"### `{each}{_signature(value)}`", _text(value), "\n".join(_members(value)))


def _signature(value: Any, skipped: int = 0) -> str:
    """Without annotations. A class shows one only if it is made of keywords."""
    if inspect.isclass(value) and not hasattr(value, "__dataclass_params__"):
        return ""
    parameters = [
        each.replace(annotation=each.empty, default=_shown(each.default))
        for each in list(inspect.signature(value).parameters.values())[skipped:]
    ]
    is_made = not inspect.isclass(value) or all(each.kind == each.KEYWORD_ONLY for each in parameters)
    return str(inspect.Signature(parameters)).replace("Ellipsis", "...") if is_made else ""


def _shown(default: object) -> object:
    is_plain = default is inspect.Parameter.empty or isinstance(default, int | float | str | tuple | DType | None)
    return default if is_plain else ...


def _members(value: Any) -> Iterator[str]:
    bases = [each for each in getattr(value, "__mro__", ()) if each is value or each.__name__.startswith("_")]
    for name, member in (entry for each in bases for entry in vars(each).items()):
        if name.startswith("_") or name not in _MEMBERS.get(value.__name__, (name,)):
            continue
        function = getattr(member, "__func__", member)
        if inspect.isfunction(function):
            yield f"- `.{name}{_signature(function, 1)}` {' '.join(_text(function).split())}".rstrip()
        elif isinstance(member, property | functools.cached_property):
            yield f"- `.{name}` {' '.join(_text(member).split())}".rstrip()


def _functions(module: ModuleType) -> Iterator[str]:
    """A dialect's ops are on a page of their own."""
    for name, member in vars(module).items():
        if inspect.isfunction(member) and member.__module__ == module.__name__ and not name.startswith("_"):
            yield f"- `{name}{_signature(member)}` {' '.join(_text(member).split())}".rstrip()


def _text(value: object) -> str:
    """A dataclass that has no docstring has its signature as one."""
    text = inspect.cleandoc(value.__doc__ or "")
    return "" if text.startswith(f"{getattr(value, '__name__', '')}(") else text


def _dialects() -> Iterator[str]:
    yield "# The Tile and XIR dialects"
    yield "Ops print in MLIR's generic form. [Architecture](architecture.md) shows both dialects on one kernel."
    yield from _dialect("Tile", tile, tile.TILE, [tile.attributes])
    yield from _dialect("XIR", xir, xir.XIR, [xir.gpu_ops])


def _dialect(title: str, package: ModuleType, dialect: Dialect, with_attributes: list[ModuleType]) -> Iterator[str]:
    yield from (f"## {title}", _text(package).partition("\n\n")[2])
    source = "".join(map(inspect.getsource, with_attributes))
    found = re.findall(rf'((?:^# .*\n)+)\w+ = "({dialect.name}\.\w+)"', source, re.MULTILINE)
    rows = (f"| `{name}` | {' '.join(line[2:] for line in comment.splitlines())} |" for comment, name in found)
    yield "\n".join(["| Attribute | Is |", "|---|---|", *rows])
    home = ""
    for name, op in sorted(dialect.ops.items(), key=lambda entry: ("_ops" in entry[1].__module__, entry[1].__module__)):
        if op.__module__ != home and op.__module__.endswith("_ops"):
            yield from ("---", _text(sys.modules[op.__module__]))
        home = op.__module__
        parts = {"Operands": op.operand_spec, "Results": op.result_spec, "Attributes": op.attribute_spec}
        lines = [f"- {kind}: {_parts(spec)}" for kind, spec in parts.items() if spec]
        lines += [f"- Regions: {', '.join(f'`{each}`' for each in op.region_names)}"] * bool(op.region_names)
        yield from (f"### `{name}`", _text(op), "\n".join(lines))


def _parts(spec: Mapping[str, Constraint]) -> str:
    """Numbered slots are shown as one list."""
    shown = {}
    for name, each in spec.items():
        kind = each.exactly or (each.base or "").rpartition(".")[2].replace("dense_array", "integers")
        count = "any number" if name[-1].isdigit() or each.variadicity == "variadic" else each.variadicity
        notes = ", ".join(note for note in (kind, count) if note not in ("", "single"))
        shown[name.rstrip("0123456789")] = f" ({notes})" * bool(notes)
    return ", ".join(f"`{name}`{notes}" for name, notes in shown.items())


def _passes() -> Iterator[str]:
    yield "# Passes and named pipelines"
    yield "Each is a flag of [`tile-opt`](tile-opt.md), and a name in pipeline text."
    found = catalog()
    groups: dict[str, Mapping[str, Callable[..., object]]] = {
        "Named pipelines": found.pipelines,
        "Passes": found.passes,
    }
    for title, factories in groups.items():
        yield f"## {title}"
        for name, factory in sorted(factories.items()):
            options = ", ".join(map(_option, options_of(factory)))
            yield from (f"### `{name}`", _text(factory), f"Options: {options}." * bool(options))


def _option(option: Option) -> str:
    has_default = not option.required and option.default not in (None, (), "")
    kind = f"<{option.scalar.__name__}{',...' * option.is_list}>"
    return f"`{option.name}={format_value(option.default) if has_default else kind}`"


if __name__ == "__main__":
    for file, text in pages().items():
        (Path(sys.argv[1]) / file).write_text(text, "utf-8")
