"""Reads a module from text or bytecode."""

import codecs
import contextlib
import re

from mlir import ir

from tilemlir.dialects import build, create_context
from tilemlir.dialects.tile import DimOp
from tilemlir.dialects.tile.verify_kernel import verify_version
from tilemlir.errors import CompileError, LimitError, SourceLocation
from tilemlir.pipelines._diagnostics import Diagnostic, error_from, is_readable

BYTECODE_MAGIC = b"ML\xefR"
# MLIR's parser recurses with no limit of its own, and overflows the stack a few thousand levels down.
MAX_BRACKET_DEPTH = 512
_UNNAMED = "-"  # What the bindings call every source that is not a file.
_BRACKETS = re.compile(r'"(?:[^"\\\n]|\\.)*"|//.*|->|[<>]=|(?P<open>[(\[{<])|(?P<close>[)\]}>])')
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def parse_module(source: str | bytes, context: ir.Context | None = None, *, name: str = "<string>") -> ir.Module:
    """The module in `source`, which is MLIR text or bytecode. Locations in text refer to the file `name`.

    `context` must come from `create_context`. It defaults to the current context, or else to a new one. This checks
    the format's version and what MLIR itself checks; `Pipeline.run` checks the rules of Tile and XIR.
    """
    if not isinstance(source, str | bytes):
        raise CompileError(f"expected MLIR text or bytecode, found {type(source).__name__}")
    context = context or ir.Context.current or create_context()
    if not context.is_registered_operation(DimOp.name):
        raise CompileError("the context lacks the Tile and XIR dialects: use tilemlir.pipelines.create_context()")
    name = str(name).encode(errors="backslashreplace").decode()
    if not (isinstance(source, bytes) and source.startswith(BYTECODE_MAGIC)):
        text = decode(source, name)
        _check_depth(text, name)
        source = text.encode(errors="backslashreplace")

    def rename(diagnostic: Diagnostic) -> Diagnostic:
        if diagnostic.location is None or diagnostic.location.file != _UNNAMED:
            return diagnostic
        return diagnostic._replace(location=diagnostic.location._replace(file=name))

    with context:
        try:
            module = ir.Module.parse(source)
        except ir.MLIRError as failure:
            _check_version_of_unreadable(source, name)
            raise error_from(failure, "the input is not valid MLIR", rename) from None
        _name_locations(module.operation, name)
    verify_version(module.operation)
    return module


def decode(source: str | bytes, name: str) -> str:
    """Text as the parser wants it: with no byte order mark, and with every line ended by a line feed."""
    if isinstance(source, bytes):
        encoding = next((each for mark, each in _BYTE_ORDER_MARKS.items() if source.startswith(mark)), "utf-8")
        try:
            source = source.decode(encoding)
        except UnicodeDecodeError as error:
            before = error.object[: error.start].decode(encoding, errors="replace")
            cause = (
                f"expected {encoding.upper()} text or MLIR bytecode, found the byte {error.object[error.start]:#04x}"
            )
            raise CompileError(cause, _position(before, len(before), name)) from None
    text = re.sub(r"\r\n?", "\n", source.removeprefix("\ufeff"))
    if "\0" in text:
        cause = "expected UTF-8 text or MLIR bytecode, found a NUL byte"
        raise CompileError(cause, _position(text, text.index("\0"), name))
    return text


def _position(text: str, offset: int, name: str) -> SourceLocation:
    return SourceLocation(name, text.count("\n", 0, offset) + 1, offset - text.rfind("\n", 0, offset))


def _check_depth(text: str, name: str) -> None:
    depth = 0
    for match in _BRACKETS.finditer(text):
        depth += (match.lastgroup == "open") - (match.lastgroup == "close")
        if depth > MAX_BRACKET_DEPTH:
            raise LimitError(f"brackets nest more than {MAX_BRACKET_DEPTH} deep", _position(text, match.start(), name))


def _check_version_of_unreadable(source: str | bytes, name: str) -> None:
    """A newer format may hold ops that we do not know. Its version is then the better thing to report."""
    with ir.Context() as context, contextlib.suppress(ir.MLIRError):
        context.enable_multithreading(False)
        context.allow_unregistered_dialects = True
        module = ir.Module.parse(source)
        module.operation.location = _named(module.operation.location, name)
        verify_version(module.operation)


def _name_locations(module: ir.Operation, name: str) -> None:
    """`Module.parse` takes no file name, so put it into the locations afterwards."""
    for operation in (module, *build.walk(module)):
        operation.location = _named(operation.location, name)
        for region in operation.regions:
            for block in region.blocks:
                for argument in block.arguments:
                    argument.set_location(_named(argument.location, name))


def _named(location: ir.Location, name: str) -> ir.Location:
    if not is_readable(location):
        raise CompileError(f"expected UTF-8 names in a location, found {location}")
    if location.is_a_file() and location.filename == _UNNAMED:
        return ir.Location.file(name, location.start_line, location.start_col)
    return location
