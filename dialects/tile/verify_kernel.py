"""The rules for a Tile kernel as a whole."""

from mlir import ir

from tilemlir.dialects import build
from tilemlir.dialects.tile import attributes
from tilemlir.errors import CompileError


def verify_version(module: ir.Operation) -> None:
    if attributes.VERSION in module.attributes:
        version = module.attributes[attributes.VERSION].value
        if version > attributes.CURRENT_VERSION:
            raise CompileError(f"Tile IR version {version} is too new", build.source_location(module.location))
