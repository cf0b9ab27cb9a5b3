"""Finds all the Python state that some code can reach, and makes a guard for each piece.

It reads the code and runs none, so it finds too much rather than too little. `cfg.scale` guards the global `cfg` and
that one attribute. An object that is used as a whole *escapes*: then each attribute counts that reached code names.
"""

import array
import builtins
import functools
import inspect
import sys
import zlib
from collections import deque
from collections.abc import Collection, Iterable
from enum import EnumMeta
from types import (
    BuiltinMethodType,
    CellType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
)
from typing import Any

from tilemlir.language.state.bytecode import Path, uses_of
from tilemlir.language.state.guards import ABSENT, Guard, Read, State
from tilemlir.language.state.libraries import Behaviour, behaviour, is_library, module_of

# Past these, tracing again is quicker than guarding.
_MOST_GUARDS = 20_000
_MOST_GUARDED_BYTES = 1 << 20

_IMMUTABLE = (bool, int, float, complex, str, bytes, range, type(None), type(...))
_METADATA = frozenset(("shape", "ndim", "dtype", "size", "itemsize"))
_ANY_ATTRIBUTE = frozenset(
    ("getattr", "setattr", "hasattr", "vars", "__dict__", "__getattr__", "attrgetter", "asdict", "astuple", "replace")
)
_CONSTRUCTORS = ("__init__", "__new__", "__post_init__")


class Search:
    def __init__(self, ignored: Iterable[CellType] = ()) -> None:
        """`ignored` has the variables that are allowed to change."""
        self.guards: list[tuple[str, Guard]] = []
        """Each with the name through which it was first reached."""
        self.advancing: list[tuple[str, Any]] = []
        self.is_volatile = False
        self.tests_identity = False
        """Whether a helper has syntax that means something else on tiles unless it is rewritten."""
        self._name = ""
        self._seen: dict[object, Any] = {(id(cell), "cell_contents"): cell for cell in ignored}
        self._pending: list[tuple[str, Any]] = []
        self._escaped: list[tuple[str, Any, set[str]]] = []
        self._attributes: set[str] = set()
        self._written: set[str] = set()

    def add(self, name: str, value: Any, attributes: Path = ()) -> None:
        """Search from a value, or from what some attributes of it lead to."""
        self._name = name
        self._follow(value, attributes)

    def add_global(self, namespace: dict[str, Any], path: Path) -> None:
        self._name = path[0]
        self._global(namespace, path)

    def add_code(self, function: FunctionType) -> None:
        """Search from the names in a kernel's own body."""
        if not is_library(module_of(function)):
            self._code(function)

    def note_attributes(self, named: Collection[str], written: Collection[str] = ()) -> None:
        self._attributes.update(named)
        self._written.update(written)

    def finish(self) -> State:
        while len(self.guards) <= _MOST_GUARDS and (self._pending or self._open_escaped()):
            if self._pending:
                self._name, value = self._pending.pop()
                self._escape(value)
        is_volatile = self.is_volatile or bool(self.advancing) or len(self.guards) > _MOST_GUARDS
        return State([guard for _, guard in self.guards], is_volatile)

    def _guard(self, read: Read, owner: Any, key: Any = None) -> Any:
        guard = Guard.now(read, owner, key)
        if (id(owner), key) not in self._seen:
            self._seen[id(owner), key] = owner
            self.guards.append((self._name, guard))
        return guard.expected

    def _global(self, namespace: dict[str, Any], path: Path) -> None:
        value = self._guard(Read.ENTRY, namespace, path[0])
        self._attributes.update(_ANY_ATTRIBUTE.intersection(path))
        self._follow(getattr(builtins, path[0], None) if value is ABSENT else value, path[1:])

    def _follow(self, value: Any, attributes: Path = ()) -> None:
        for name in attributes:
            value = self._attribute(value, name)
        if type(value) not in _IMMUTABLE and value is not ABSENT and id(value) not in self._seen:
            self._seen[id(value)] = value
            self._pending.append((self._name, value))

    def _attribute(self, owner: Any, name: str) -> Any:
        """The attribute's value. Where reading it would run code, that code and the owner escape instead."""
        kind = type(owner)
        if (
            kind in _IMMUTABLE
            or owner is ABSENT
            or _is_ours(kind)
            or (name in _METADATA and hasattr(kind, "__array__"))
        ):
            return None
        if issubclass(kind, ModuleType):
            if is_library(owner.__name__):
                return getattr(owner, name, None)
            return self._guard(Read.ENTRY, vars(owner), name)
        if issubclass(kind, EnumMeta) and name in owner.__members__:
            return owner[name]
        is_class = issubclass(kind, type)
        classes = (owner if is_class else kind).__mro__
        if is_class and is_library(owner.__module__):
            return getattr(owner, name, None)
        found = inspect.getattr_static(owner, name, ABSENT)
        is_own = not is_class and name in getattr(owner, "__dict__", ())
        if is_own or type(found) is MemberDescriptorType or not (found is ABSENT or hasattr(type(found), "__get__")):
            value = self._guard(Read.ATTRIBUTE, owner, name)
            if value is getattr(owner, name, ABSENT):
                return value
            self.guards.pop()  # A field of a native object, which is boxed anew at each read.
        for each in classes:
            if not is_library(each.__module__) and name in vars(each):
                self._guard(Read.ITEM, vars(each), name)
        if (found is ABSENT or type(found) is FunctionType) and type(getattr(owner, "__dict__", None)) is dict:
            self._guard(Read.ENTRY, vars(owner), name)
        self._follow(owner)
        self._follow(found)
        return None

    def _escape(self, value: Any) -> None:
        kind = type(value)
        if _is_ours(kind):
            self._follow(value.format.decode if kind.__module__ == "tilemlir.quant._weight" else None)
        elif kind is FunctionType and not is_library(module_of(value)):
            self._function(value)
        elif (parts := _parts(value)) is not None:
            for part in parts:
                self._follow(part)
        elif issubclass(kind, type | ModuleType):
            self._escaped.append((self._name, value, set()))
        elif inspect.isroutine(value) or kind.__name__ == "ufunc":
            self._library(value, module_of(value), getattr(value, "__name__", ""))
            self._follow(getattr(value, "__wrapped__", None))
        else:
            self._instance(value)

    def _function(self, function: FunctionType) -> None:
        self._guard(Read.ATTRIBUTE, function, "__code__")
        for name in ("__defaults__", "__kwdefaults__"):
            if getattr(function, name):
                self._follow(self._guard(Read.ATTRIBUTE, function, name))
        self.tests_identity |= uses_of(function.__code__).tests_identity
        self._escaped.append((self._name, function, set()))
        self._code(function)

    def _code(self, function: FunctionType) -> None:
        uses = uses_of(function.__code__)
        self.note_attributes(uses.attributes, uses.written)
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        for path in uses.globals:
            if path[0].isidentifier():  # pytest's asserts word their failures through others, which reach all of a run.
                self._global(function.__globals__, path)
        for name, *attributes in uses.cells:
            self._follow(self._guard(Read.ATTRIBUTE, cells[name], "cell_contents"), tuple(attributes))
        for module in uses.imports:
            # One that the body is about to import for the first time is searched at the next call.
            self._follow(self._guard(Read.ENTRY, sys.modules, module))

    def _instance(self, value: Any) -> None:
        kind = type(value)
        if isinstance(value, tuple | frozenset):
            for item in value:
                self._follow(item)
        elif isinstance(value, list | deque | dict):
            is_dict = isinstance(value, dict)
            keys = list(value) if is_dict else range(len(value))
            self._guard(Read.LENGTH, value, ABSENT)
            for key in keys[: _MOST_GUARDS + 1]:
                self._follow(key)
                self._follow(self._guard(Read.ENTRY if is_dict else Read.ITEM, value, key))
        elif isinstance(value, set):
            self._guard(Read.CALL, functools.partial(set.__eq__, value, frozenset(value)))
        elif isinstance(value, bytearray | array.array | memoryview) or hasattr(kind, "__array_interface__"):
            self._buffer(value)
        elif hasattr(kind, "data_ptr"):  # A tensor. Not every write moves its version on.
            self.is_volatile = True
            self._follow(None if value.is_inference() else self._guard(Read.ATTRIBUTE, value, "_version"))
            return
        elif is_library(kind.__module__) or not hasattr(value, "__dict__"):
            base = next(each for each in kind.__mro__ if is_library(each.__module__))
            self._library(value, base.__module__, base.__name__)
        self._escaped.append((self._name, value, set()))

    def _buffer(self, value: Any) -> None:
        if getattr(value, "ndim", 1) or hasattr(value, "__setitem__"):  # NumPy's scalars cannot change.
            self.is_volatile |= getattr(value, "nbytes", 0) > _MOST_GUARDED_BYTES
            self._guard(Read.CALL, functools.partial(_has_checksum, value, _checksum(value)))

    def _library(self, value: Any, module: str, name: str) -> None:
        found = behaviour(value, module, name)
        self.is_volatile |= found is Behaviour.VOLATILE
        if found is Behaviour.ADVANCES:
            self.advancing.append((self._name, value))

    def _open_escaped(self) -> bool:
        """Follow the attributes of escaped objects that the code reached so far names. Says whether any was new."""
        takes_any, before = not _ANY_ATTRIBUTE.isdisjoint(self._attributes), len(self.guards)
        for self._name, value, done in self._escaped:  # noqa: B020
            if len(self.guards) > _MOST_GUARDS:
                break
            for name in _attribute_names(value, self._attributes, self._written, takes_any) - done:
                done.add(name)
                self._follow(self._attribute(value, name))
            if takes_any and type(getattr(value, "__dict__", None)) is dict and not is_library(module_of(value)):
                self._guard(Read.LENGTH, vars(value), ABSENT)
        return bool(self._pending) or len(self.guards) > before


def _is_ours(kind: type) -> bool:
    return kind.__module__.startswith("tilemlir.") and is_library(kind.__module__)


def _parts(value: Any) -> Iterable[Any] | None:
    """What a wrapper of functions holds."""
    kind = type(value)
    if kind is MethodType:
        return value.__self__, value.__func__
    if kind in (BuiltinMethodType, MethodWrapperType) and not isinstance(value.__self__, ModuleType | type | None):
        return (value.__self__,)
    if kind in (functools.partial, functools.partialmethod):
        return value.func, *value.args, *value.keywords.values()
    if kind is slice:
        return value.start, value.stop, value.step
    if kind in (staticmethod, classmethod):
        return (value.__func__,)
    if kind is functools.cached_property:
        return (value.func,)
    return (value.fget, value.fset) if kind is property else None


def _attribute_names(value: Any, named: set[str], written: set[str], takes_any: bool) -> set[str]:
    """Those of an escaped object that code may use. Operators and calls use the special methods unnamed."""
    if isinstance(value, ModuleType):
        own = {name for name in vars(value) if not name.startswith("__")}
        return own if takes_any and not is_library(value.__name__) else own & named
    is_class = isinstance(value, type)
    classes = [each for each in (value if is_class else type(value)).__mro__ if not is_library(each.__module__)]
    members = {name: member for each in reversed(classes) for name, member in vars(each).items()}
    special = {name for name, member in members.items() if name.startswith("__") and type(member) is FunctionType}
    if not is_class:
        special.difference_update(_CONSTRUCTORS)
    has_own = not is_class and type(getattr(value, "__dict__", None)) is dict
    present = {name for name in (*members, *(vars(value) if has_own else ())) if not name.startswith("__")}
    uses_any = takes_any or "__getattr__" in special
    return special | (present if uses_any else present & named) | (written if has_own else set())


def _checksum(buffer: Any) -> tuple[object, int]:
    return getattr(buffer, "shape", None), zlib.crc32(buffer.tobytes() if hasattr(buffer, "tobytes") else buffer)


def _has_checksum(buffer: Any, expected: tuple[object, int]) -> bool:
    return _checksum(buffer) == expected
