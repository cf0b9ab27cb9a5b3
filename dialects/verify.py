"""What the verifiers of both dialects share. Every rule may assume that MLIR's own verifier has passed."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from mlir import ir

from tilemlir import dtypes
from tilemlir.dialects import build
from tilemlir.errors import CompileError, LimitError

MAX_RANK = 8
MAX_NESTING = 100
MAX_TILE_ELEMENTS = 2**31
ATOMIC_KINDS = ("add", "max", "min", "umax", "umin")
INTEGER_TYPES = ("i1", "i8", "i16", "i32", "i64")
# The signless type that holds each dtype of the language.
STORAGE_OF_DTYPE = {each.name: dtypes.in_ir(each) for each in dtypes.ALL}
NARROW_FLOATS = {name: each for each, name in dtypes.IR_FLOATS.items() if each.bits < 32}
"""Those that XIR holds as their bits."""


def invalid(operation: ir.Operation, expected: str, found: object) -> CompileError:
    location = build.source_location(operation.location)
    return CompileError(f"'{operation.name}' expects {expected}, found {found}", location)


def alternatives(choices: Sequence[object]) -> str:
    *first, last = map(str, choices)
    return f"{', '.join(first)} or {last}" if first else last


def _type_list(types: Sequence[ir.Type]) -> str:
    return f"({', '.join(map(str, types))})"


def expect_count(operation: ir.Operation, what: str, found: int, expected: int) -> None:
    if found != expected:
        raise invalid(operation, f"{what} ({expected})", found)


def expect_element(operation: ir.Operation, what: str, value: ir.Value, *elements: object) -> None:
    if str(build.element_of(value.type)) not in map(str, elements):
        raise invalid(operation, f"{what} to have the element type {alternatives(elements)}", value.type)


def expect_positive(operation: ir.Operation, what: str, value: ir.Value) -> None:
    """Only a constant can be checked."""
    number = build.constant_of(value)
    if number is not None and number < 1:
        raise invalid(operation, f"a positive {what}", number)


class Attributes:
    """Reads attributes, and refuses one of the wrong kind. Each method gives None for one that is absent."""

    def __init__(self, operation: ir.Operation, attributes: ir.DictAttr | None = None) -> None:
        self._operation = operation
        self._attributes = operation.attributes if attributes is None else attributes

    def of_kind(self, name: str, kind: type, noun: str) -> Any:
        if name not in self._attributes:
            return None
        attribute = self._attributes[name]
        if not isinstance(attribute, kind):
            raise self.invalid(name, noun)
        return attribute

    def invalid(self, name: str, expected: str) -> CompileError:
        return invalid(self._operation, f"'{name}' to be {expected}", self._attributes[name])

    def unit(self, name: str) -> bool:
        return self.of_kind(name, ir.UnitAttr, "a unit attribute") is not None

    def record(self, name: str) -> None:
        """A dictionary of plain data. The bindings abort on reading a wider integer, or a key that is not UTF-8."""
        dictionary = self.of_kind(name, ir.DictAttr, "a dictionary")
        if dictionary is None:
            return
        if "\\" in str(dictionary) or not all(_is_plain(entry.attr) for entry in dictionary):
            raise self.invalid(name, "made of integers, booleans, ASCII names and arrays of those")

    def integer(self, name: str, least: int, most: int | None = None) -> int | None:
        attribute = self.of_kind(name, ir.IntegerAttr, "an i64")
        if attribute is None:
            return None
        if str(attribute.type) != "i64":
            raise self.invalid(name, "an i64")
        if attribute.value < least or (most is not None and attribute.value > most):
            raise self.invalid(name, f"at least {least}" if most is None else f"from {least} to {most}")
        return int(attribute.value)

    def integers(
        self, name: str, count: int | None = None, within: range | None = None, ascending: bool = False
    ) -> tuple[int, ...] | None:
        attribute = self.of_kind(name, ir.DenseI64ArrayAttr, "an array<i64>")
        if attribute is None:
            return None
        numbers = tuple(attribute)
        if count is not None and len(numbers) != count:
            raise self.invalid(name, f"of length {count}")
        if within is not None and not all(number in within for number in numbers):
            raise self.invalid(name, f"made of numbers from {within[0]} to {within[-1]}" if within else "empty")
        if ascending and list(numbers) != sorted(set(numbers)):
            raise self.invalid(name, "strictly ascending")
        return numbers

    def string(self, name: str, choices: Sequence[str] = ()) -> str | None:
        attribute = self.of_kind(name, ir.StringAttr, "a string")
        if attribute is None:
            return None
        try:
            text: str = attribute.value_bytes.decode()
        except UnicodeDecodeError:
            raise self.invalid(name, "valid UTF-8") from None
        if choices and text not in choices:
            raise self.invalid(name, alternatives([f'"{each}"' for each in choices]))
        return text


def _is_plain(attribute: ir.Attribute) -> bool:
    if isinstance(attribute, ir.DictAttr):
        return all(_is_plain(entry.attr) for entry in attribute)
    if isinstance(attribute, ir.ArrayAttr):
        return all(map(_is_plain, attribute))
    is_integer = isinstance(attribute, ir.IntegerAttr) and str(attribute.type) in INTEGER_TYPES
    return is_integer or isinstance(attribute, ir.BoolAttr | ir.StringAttr | ir.DenseI64ArrayAttr)


def kernel_block(function: ir.Operation) -> ir.Block:
    """The one block of a function that has the outline of a kernel."""
    blocks = function.regions[0].blocks
    if len(blocks) != 1:
        raise invalid(function, "a kernel to have one block", len(blocks))
    if results := function.attributes["function_type"].value.results:
        raise invalid(function, "a kernel to have no results", _type_list(results))
    Attributes(function).string("sym_name")
    _expect_terminator(function, blocks[0], "func.return")
    return blocks[0]


def _expect_terminator(operation: ir.Operation, block: ir.Block, name: str) -> ir.Operation:
    operations = list(block.operations)
    last = operations[-1].operation if operations else None
    if last is None or last.name != name:
        raise invalid(operation, f"its body to end in '{name}'", "no op" if last is None else f"'{last.name}'")
    return last


def verify_body(operation: ir.Operation, arguments: Sequence[ir.Type], yielded: Sequence[ir.Type]) -> None:
    """The one region of a Tile or XIR op takes and gives these types."""
    block = operation.regions[0].blocks[0]
    if (found := [argument.type for argument in block.arguments]) != list(arguments):
        raise invalid(operation, f"its body to take {_type_list(arguments)}", _type_list(found))
    terminator = _expect_terminator(operation, block, "vector.yield")
    if (found := [operand.type for operand in terminator.operands]) != list(yielded):
        raise invalid(operation, f"its body to yield {_type_list(yielded)}", _type_list(found))


def nested_operations(operation: ir.Operation, depth: int) -> Iterator[ir.Operation]:
    """The ops directly inside `operation`, which stands `depth` ops deep in its kernel."""
    if depth > MAX_NESTING:
        raise LimitError(f"ops nest more than {MAX_NESTING} deep", build.source_location(operation.location))
    return (view.operation for region in operation.regions for block in region.blocks for view in block.operations)


def is_inside(operation: ir.Operation, name: str) -> bool:
    """Whether an op of that name encloses `operation`."""
    return build.enclosing(operation, name) is not None


def verify_until(loop: ir.Operation, name: str) -> None:
    """The attribute of that name, if the loop has it, numbers a carry that is an `i1`."""
    attributes, types = Attributes(loop), [str(each.type) for each in loop.results]
    number = attributes.integer(name, 0)
    if number is not None and types[number : number + 1] != ["i1"]:
        raise attributes.invalid(name, "the number of a carry that is an i1")


def verify_atomic_kind(operation: ir.Operation, is_float: bool) -> None:
    kind = Attributes(operation).string("kind", ATOMIC_KINDS)
    if is_float and kind in ("umax", "umin"):
        raise invalid(operation, f'integers for the kind "{kind}"', "floats")


def verify_gather(atomic: ir.Operation, name: str, has_halves: bool) -> None:
    attributes = Attributes(atomic)
    if attributes.integer(name, 1, MAX_TILE_ELEMENTS) is not None and (len(atomic.results) or has_halves):
        raise attributes.invalid(name, "absent with a result, and with 16-bit floats")


def printed_values(operation: ir.Operation) -> list[dict[str, Any]]:
    """The entries of a print's `pieces` that stand for values. Each has a known dtype."""
    attributes = Attributes(operation)
    try:
        pieces = json.loads(attributes.string("pieces") or "")
    except (ValueError, RecursionError):
        pieces = None
    if not isinstance(pieces, list):
        raise attributes.invalid("pieces", "a JSON array")
    values = [piece for piece in pieces if not isinstance(piece, str)]
    for piece in values:
        if not isinstance(piece, dict) or piece.get("dtype") not in list(STORAGE_OF_DTYPE):
            raise invalid(operation, 'each piece to be a string or an object with a known "dtype"', json.dumps(piece))
    return values
