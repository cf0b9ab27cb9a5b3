"""The rules for a Tile kernel as a whole: its module, its signature and the upstream ops in it."""

from math import prod

from mlir import ir

from tilemlir.dialects import build
from tilemlir.dialects.definition import MEMREF
from tilemlir.dialects.tile import attributes as names
from tilemlir.dialects.tile.ops import TILE, WorkspaceOp
from tilemlir.dialects.tile.verify_ops import RULES
from tilemlir.dialects.tile.verify_shapes import ELEMENT_TYPES, Shapes, verify_value_type
from tilemlir.dialects.verify import (
    MAX_RANK,
    Attributes,
    alternatives,
    invalid,
    kernel_block,
    nested_operations,
    verify_until,
)
from tilemlir.errors import CompileError

_TERMINATORS = ("func.return", "scf.yield", "vector.yield")
_LARGEST_WORKSPACE = 2**32
_LARGEST_TABLE = 1024  # The lowering writes out every element of a constant that is not a splat.


def verify_version(module: ir.Operation) -> None:
    version = Attributes(module).integer(names.VERSION, 1)
    if version is not None and version > names.CURRENT_VERSION:
        raise CompileError(
            f"this module is Tile IR version {version}, but this tilemlir reads versions up to "
            f"{names.CURRENT_VERSION}: upgrade tilemlir",
            build.source_location(module.location),
        )


def verify_module_attributes(module: ir.Operation) -> None:
    verify_version(module)
    Attributes(module).record(names.TARGET)


def verify_kernel(function: ir.Operation) -> None:
    block = kernel_block(function)
    attributes = Attributes(function)
    attributes.string(names.NAME)
    attributes.unit(names.PRECISE)
    attributes.unit(names.REPRODUCIBLE)
    attributes.record(names.PLAN)
    for argument in block.arguments:
        _argument_type(function, argument.type)
    if "arg_attrs" in function.attributes:
        for argument, dictionary in zip(block.arguments, function.attributes["arg_attrs"], strict=True):
            _argument_attributes(Attributes(function, dictionary), argument.type)
    _nested(function, Shapes(), 0)


def _argument_type(function: ir.Operation, type: ir.Type) -> None:
    if not isinstance(type, ir.MemRefType):
        if str(type) not in ("i64", "f64"):
            raise invalid(function, "each argument of a Tile kernel to be i64, f64 or a ranked memref", type)
    elif str(type.element_type) not in ELEMENT_TYPES:
        raise invalid(function, f"an array of {alternatives(ELEMENT_TYPES)}", type)
    elif type.rank > MAX_RANK:
        raise invalid(function, f"an array of rank {MAX_RANK} at most", type)
    elif type.memory_space is not None:
        raise invalid(function, "an array in the default memory space", type)
    elif not _has_array_layout(type):
        raise invalid(function, "a strided array with offset 0 whose strides are 1 or ?", type)


def _has_array_layout(type: ir.MemRefType) -> bool:
    is_identity = type == ir.MemRefType.get(type.shape, type.element_type)
    if not (is_identity or isinstance(type.layout, ir.StridedLayoutAttr)):
        return False
    strides, offset = type.get_strides_and_offset()
    return offset == 0 and set(strides) <= {1, ir.ShapedType.get_dynamic_stride_or_offset()}


def _argument_attributes(attributes: Attributes, type: ir.Type) -> None:
    attributes.string(names.NAME)
    attributes.unit(names.INTERNAL)
    group, align = attributes.integer(names.ALIAS_GROUP, 0), attributes.integer(names.ALIGN, 1)
    if align is not None and align.bit_count() != 1:
        raise attributes.invalid(names.ALIGN, "a power of two")
    if isinstance(type, ir.MemRefType):
        if min(attributes.integers(names.TYPICAL, type.rank) or [0]) < 0:
            raise attributes.invalid(names.TYPICAL, "made of extents of 0 or more")
        return
    attributes.integers(names.TYPICAL, int(str(type) == "i64"))
    for name, value in ((names.ALIAS_GROUP, group), (names.ALIGN, align)):
        if value is not None:
            raise attributes.invalid(name, "absent on a scalar argument")


def _nested(parent: ir.Operation, shapes: Shapes, depth: int) -> None:
    for operation in nested_operations(parent, depth):
        name = operation.name
        is_elementwise = name.startswith(("arith.", "math."))
        if not (is_elementwise or name in TILE.ops or name in ("scf.for", "scf.if", *_TERMINATORS)):
            expected = "to stand outside any Tile kernel, which holds only 'tile', 'arith' and 'math' ops"
            raise invalid(operation, f"{expected}, 'scf.for' and 'scf.if'", "it in one")
        _types(operation)
        Attributes(operation).string(names.FUSE, ("inline", "join"))
        if is_elementwise:
            _elementwise(operation, shapes)
        elif name == "scf.for":
            _for(operation, shapes, depth + 1)
        elif name == "scf.if":
            _if(operation, shapes, depth + 1)
        elif cls := TILE.ops.get(name):
            if cls in RULES:
                RULES[cls](cls(operation), shapes)
            if cls.region_names:
                _nested(operation, shapes, depth + 1)


def _types(operation: ir.Operation) -> None:
    """Arrays are only ever arguments or workspaces, and only ever the first operand of the ops that take one."""
    cls = TILE.ops.get(operation.name)
    if cls is WorkspaceOp:
        _workspace(operation)
        return
    takes_array = cls is not None and MEMREF in cls.operand_spec.values()
    for operand in list(operation.operands)[takes_array:]:
        if isinstance(operand.type, ir.MemRefType):
            raise invalid(operation, "a scalar or a tile as an operand", operand.type)
    for result in operation.results:
        verify_value_type(operation, result.type)


def _workspace(operation: ir.Operation) -> None:
    type = operation.result.type
    if operation.parent.name != "func.func":
        raise invalid(operation, "to stand in the kernel's own block", "it in another")
    is_plain = type.has_static_shape and type == ir.MemRefType.get(type.shape, type.element_type)
    if not is_plain or not 0 < type.rank <= MAX_RANK or prod(type.shape) > _LARGEST_WORKSPACE:
        raise invalid(
            operation, f"a row-major array with 1 to {MAX_RANK} fixed extents and at most 2^32 elements", type
        )
    if str(type.element_type) not in ELEMENT_TYPES:
        raise invalid(operation, f"an array of {alternatives(ELEMENT_TYPES)}", type)


def _elementwise(operation: ir.Operation, shapes: Shapes) -> None:
    operands = list(operation.operands)
    if not operands:
        value = operation.attributes["value"]
        is_splat = isinstance(value, ir.DenseElementsAttr) and (value.is_splat or len(value) == 0)
        is_table = isinstance(value, ir.DenseElementsAttr) and len(value) <= _LARGEST_TABLE
        if isinstance(operation.result.type, ir.ShapedType) and not (is_splat or is_table):
            expected = f"a tile constant to be a dense splat, or to have at most {_LARGEST_TABLE} dense elements"
            raise invalid(operation, expected, "other elements")
        return
    if operation.name == "arith.select" and not shapes.of(operands[0]):  # Upstream folds an `scf.if` to this.
        del operands[0]
    shape = shapes.of(operands[0])
    for operand in operands:
        shapes.expect(operation, "every operand", operand, shape)
    for result in operation.results:
        shapes.define(operation, result, shape)


def _for(loop: ir.Operation, shapes: Shapes, depth: int) -> None:
    start, _, step, *initial = loop.operands
    if str(start.type) != "i64":
        raise invalid(loop, "i64 bounds", start.type)
    for what, value, wanted in (("lower bound", start, 0), ("step", step, 1)):
        if (number := build.constant_of(value)) != wanted:
            raise invalid(loop, f"the constant {what} {wanted}", "a run-time value" if number is None else number)
    if "unsignedCmp" in loop.attributes:
        raise invalid(loop, "signed bounds", "unsigned ones")
    verify_until(loop, names.UNTIL)
    Attributes(loop).unit(names.PROGRAMS)
    if Attributes(loop).unit(names.PIPELINE) and names.UNTIL in loop.attributes:
        raise invalid(loop, f"at most one of '{names.PIPELINE}' and '{names.UNTIL}'", "both")
    block = loop.regions[0].blocks[0]
    for value, carry, result in zip(initial, list(block.arguments)[1:], loop.results, strict=True):
        shapes.define(loop, carry, shapes.of(value))
        shapes.define(loop, result, shapes.of(value))
    _nested(loop, shapes, depth)
    for value, yielded in zip(initial, _yielded(block), strict=True):
        shapes.expect(loop, "the next value of a carry", yielded, shapes.of(value))


def _if(branch: ir.Operation, shapes: Shapes, depth: int) -> None:
    _nested(branch, shapes, depth)
    if len(branch.results):
        then, otherwise = (_yielded(region.blocks[0]) for region in branch.regions)
        for first, second, result in zip(then, otherwise, branch.results, strict=True):
            shapes.expect(branch, "what the 'else' branch yields", second, shapes.of(first))
            shapes.define(branch, result, shapes.of(first))


def _yielded(block: ir.Block) -> list[ir.Value]:
    return list(block.operations[len(block.operations) - 1].operands)
