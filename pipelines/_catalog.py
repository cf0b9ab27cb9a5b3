"""Finds our passes and named pipelines by importing the modules that may hold them."""

import functools
import importlib
import inspect
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, field
from types import ModuleType

from tilemlir.passes.base import Pass


@dataclass
class Catalog:
    passes: dict[str, type[Pass]] = field(default_factory=dict)
    pipelines: dict[str, Callable[..., list[Pass | str]]] = field(default_factory=dict)
    unavailable: dict[str, Exception] = field(default_factory=dict)
    """The modules that failed to import. A target that lacks a library must not take the others down."""

    def _scan(self, package: ModuleType) -> None:
        for found in pkgutil.iter_modules(package.__path__):
            if found.name.startswith("_"):
                continue
            name = f"{package.__name__}.{found.name}"
            try:
                module = importlib.import_module(name)
            except Exception as error:
                self.unavailable[name] = error
                continue
            self._collect(module)
            if found.ispkg:
                self._scan(module)

    def _collect(self, module: ModuleType) -> None:
        self.pipelines |= vars(module).get("PIPELINES", {})
        for _, cls in inspect.getmembers(module, inspect.isclass):
            if issubclass(cls, Pass) and "name" in vars(cls) and not inspect.isabstract(cls):
                self.passes[cls.name] = cls


@functools.cache
def catalog() -> Catalog:
    found = Catalog()
    for package in ("tilemlir.passes", "tilemlir.pipelines"):
        found._scan(importlib.import_module(package))
    return found
