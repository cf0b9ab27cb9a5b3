"""A compiled kernel's parameters as data, by which a call can be checked without the kernel's source.

A *form* describes one argument, as a dict with a "kind". `docs/export.md` lists the kinds.
"""

import inspect
import numbers
from collections.abc import Sequence
from enum import Enum
from typing import Any

import numpy as np

from tilemlir import dtypes
from tilemlir.errors import ArgumentError
from tilemlir.runtime.array import Array, refusal
from tilemlir.runtime.call import Call, Constant, Parameters

Form = dict[str, Any]

_PASSING: dict[str, Any] = {
    "position": inspect.Parameter.POSITIONAL_ONLY,
    "either": inspect.Parameter.POSITIONAL_OR_KEYWORD,
    "rest": inspect.Parameter.VAR_POSITIONAL,
    "keyword": inspect.Parameter.KEYWORD_ONLY,
}


class _Missing:
    """Stands for a default that the file could not hold."""

    def __repr__(self) -> str:
        return "left out (its default could not be stored)"


_MISSING = _Missing()


def describe(parameters: Parameters, call: Call) -> list[Form]:
    """Each parameter, with the form of its argument in the call. Nothing in it keeps an argument alive."""
    arguments, passing = call.arguments(lambda array: array), {kind: name for name, kind in _PASSING.items()}
    described = []
    for name, parameter in parameters.signature.parameters.items():
        entry = {"name": name, "passing": passing[parameter.kind], "argument": _form(arguments[name])}
        if parameter.default is not parameter.empty:
            entry["default"] = _default_form(parameter.default, arguments[name])
        described.append(entry)
    return described


def restore(name: str, described: Sequence[Form]) -> Parameters:
    parameters = [
        inspect.Parameter(
            each["name"],
            _PASSING[each["passing"]],
            default=_value(each["default"]) if "default" in each else inspect.Parameter.empty,
        )
        for each in described
    ]
    restored = Parameters(name, inspect.Signature(parameters))
    restored.takes_enums = False
    return restored


def leaves(described: Sequence[Form]) -> list[tuple[str, Form]]:
    """The forms that are no tuples, depth-first, with names such as "x[0]"."""

    def walk(name: str, form: Form) -> list[tuple[str, Form]]:
        if form["kind"] != "tuple":
            return [(name, form)]
        return [leaf for index, item in enumerate(form["items"]) for leaf in walk(f"{name}[{index}]", item)]

    return [leaf for each in described for leaf in walk(each["name"], each["argument"])]


def check(described: Sequence[Form], call: Call) -> None:
    """Refuses a call whose dtypes, ranks or compile-time values are not those that were described."""
    arguments = call.arguments(lambda array: array)
    for each in described:
        _check(each["name"], each["argument"], arguments[each["name"]])


def in_words(form: Form) -> str:
    match form["kind"]:
        case "array":
            return f"an array of {form['dtype']} with {form['rank']} {'axis' if form['rank'] == 1 else 'axes'}"
        case "int":
            return "an int"
        case "float":
            return "a float"
        case "tuple":
            fields = f" ({', '.join(form['fields'])})" if "fields" in form else ""
            return f"a tuple of {len(form['items'])}{fields}"
        case "constant":
            return repr(form["value"])
        case "dtype":
            return f"the dtype {form['dtype']}"
        case "object":
            return str(form["text"])
    raise ValueError(f"no argument is of the kind {form['kind']!r}")


def _check(name: str, wanted: Form, value: Any) -> None:
    found = _form(value)
    if wanted["kind"] == found["kind"] == "tuple":
        fields = found.get("fields", wanted.get("fields"))
        if len(value) == len(wanted["items"]) and fields == wanted.get("fields", fields):
            for index, (form, item) in enumerate(zip(wanted["items"], value, strict=True)):
                _check(f"{name}[{index}]", form, item)
            return
    elif value is Ellipsis and wanted["kind"] in ("constant", "dtype", "object"):
        return
    elif wanted["kind"] == "object":
        # Two functions of one name may differ, so no object is taken for the one that was compiled.
        problem = f"was compiled in as {wanted['text']}, which a loaded kernel cannot compare with another object"
        raise refusal(name, f"{problem}: pass `...` in its place")
    elif found == wanted:
        return
    shown = repr(value) if value is _MISSING else in_words(found)
    raise refusal(name, f"is {shown}, and the kernel was exported for {in_words(wanted)}")


def _form(value: Any) -> Form:
    if isinstance(value, Array):
        return {"kind": "array", "dtype": value.dtype.name, "rank": len(value.shape)}
    if isinstance(value, tuple):
        fields = {"fields": list(map(str, names))} if (names := getattr(value, "_fields", ())) else {}
        return {"kind": "tuple", "items": list(map(_form, value)), **fields}
    if type(value) in (int, float):
        return {"kind": type(value).__name__}
    if type(value) in (bool, str, type(None)):
        return {"kind": "constant", "value": value}
    if isinstance(value, Constant):
        return {"kind": "constant", "value": repr(value)}
    if (dtype := _as_dtype(value)) is not None:
        return {"kind": "dtype", "dtype": dtype.name}
    name = getattr(value, "__qualname__", None)
    return {"kind": "object", "text": name if isinstance(name, str) else f"a {type(value).__qualname__}"}


def _as_dtype(value: Any) -> dtypes.DType | None:
    is_torchs = (type(value).__module__, type(value).__name__) == ("torch", "dtype")
    is_numpys = isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic))
    try:
        return dtypes.resolve(value) if is_torchs or is_numpys or isinstance(value, dtypes.DType) else None
    except ArgumentError:
        return None


def _default_form(default: Any, argument: Any) -> Form:
    """`argument` is what stood in its place when the kernel was compiled."""
    if isinstance(default, tuple):
        partners = argument if isinstance(argument, tuple) and len(argument) == len(default) else [None] * len(default)
        return {"kind": "tuple", "items": list(map(_default_form, default, partners))}
    if isinstance(default, bool | np.bool_):
        return _form(bool(default))
    if isinstance(default, Enum):
        return _form(default) if default is argument else {"kind": "missing"}
    if isinstance(default, numbers.Integral):
        return {"kind": "int", "value": int(default)}
    if isinstance(default, float | np.floating):
        return {"kind": "float", "value": repr(float(default))}
    form = _form(default)
    return {"kind": "missing"} if form["kind"] == "object" and default is not argument else form


def _value(form: Form) -> Any:
    match form["kind"]:
        case "tuple":
            return tuple(map(_value, form["items"]))
        case "constant" | "int":
            return form["value"]
        case "float":
            return float(form["value"])
        case "dtype":
            return dtypes.from_name(form["dtype"])
        case "object":
            return Ellipsis
        case "missing":
            return _MISSING
    raise ValueError(f"no default is of the kind {form['kind']!r}")
