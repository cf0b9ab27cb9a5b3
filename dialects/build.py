"""Small builders for upstream ops. They insert at MLIR's current insertion point and location."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from mlir import ir

from tilemlir.errors import SourceLocation

INTEGER_PREDICATES = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")
FLOAT_PREDICATES = (
    *("false", "oeq", "ogt", "oge", "olt", "ole", "one", "ord"),
    *("ueq", "ugt", "uge", "ult", "ule", "une", "uno", "true"),
)


def integer(bits: int) -> ir.Type:
    return ir.IntegerType.get_signless(bits)


def pointer() -> ir.Type:
    return ir.Type.parse("!llvm.ptr")


def element_of(type: ir.Type) -> ir.Type:
    return type.element_type if isinstance(type, ir.ShapedType) else type


def shape_of(type: ir.Type) -> tuple[int | None, ...]:
    """The extents of a type, None where one is dynamic. A scalar has none."""
    if not isinstance(type, ir.ShapedType):
        return ()
    return tuple(None if extent < 0 else extent for extent in type.shape)


def tile_type(shape: Sequence[int | None], element: ir.Type) -> ir.Type:
    """The tensor type of that shape, or `element` itself for no axes."""
    if not shape:
        return element
    dynamic = ir.ShapedType.get_dynamic_size()
    return ir.RankedTensorType.get([dynamic if extent is None else extent for extent in shape], element)


def with_element(type: ir.Type, element: ir.Type) -> ir.Type:
    if isinstance(type, ir.VectorType):
        return ir.VectorType.get(type.shape, element)
    return tile_type(shape_of(type), element)


def integer_attr(value: int) -> ir.Attribute:
    return ir.IntegerAttr.get(integer(64), value)


def integers_attr(values: Sequence[int]) -> ir.Attribute:
    return ir.DenseI64ArrayAttr.get(list(values))


def number_attr(value: float, element: ir.Type) -> ir.Attribute:
    """`value` as a constant of a scalar type. Integers wrap."""
    if isinstance(element, ir.FloatType):
        return ir.FloatAttr.get(element, float(value))
    half = 1 << (element.width - 1)
    return ir.IntegerAttr.get(element, (int(value) + half) % (2 * half) - half)


def op(name: str, *operands: ir.Value, type: ir.Type | None = None, **attributes: ir.Attribute) -> ir.Value:
    """An op with one result, which by default has the type of the last operand."""
    result = operands[-1].type if type is None else type
    return ir.Operation.create(name, [result], list(operands), attributes or None).result


def effect(name: str, *operands: ir.Value, **attributes: ir.Attribute) -> ir.Operation:
    """An op with no result."""
    return ir.Operation.create(name, [], list(operands), attributes or None)


def constant(value: float, type: ir.Type) -> ir.Value:
    """A scalar constant, or a splat of a vector type."""
    attribute = number_attr(value, element_of(type))
    if isinstance(type, ir.ShapedType):
        attribute = ir.DenseElementsAttr.get_splat(type, attribute)
    return op("arith.constant", type=type, value=attribute)


def index(value: int) -> ir.Value:
    return constant(value, integer(64))


def compare(predicate: str, left: ir.Value, right: ir.Value) -> ir.Value:
    is_float = isinstance(element_of(left.type), ir.FloatType)
    name, predicates = ("arith.cmpf", FLOAT_PREDICATES) if is_float else ("arith.cmpi", INTEGER_PREDICATES)
    type = with_element(left.type, integer(1))
    return op(name, left, right, type=type, predicate=integer_attr(predicates.index(predicate)))


def extract(vector: ir.Value, position: int) -> ir.Value:
    return op("vector.extract", vector, type=vector.type.element_type, static_position=integers_attr([position]))


def vector_of(elements: Sequence[ir.Value]) -> ir.Value:
    return op("vector.from_elements", *elements, type=ir.VectorType.get([len(elements)], elements[0].type))


def loop(
    start: ir.Value,
    stop: ir.Value,
    step: ir.Value,
    initial: Sequence[ir.Value],
    body: Callable[[ir.Value, list[ir.Value]], Sequence[ir.Value]],
    attributes: Mapping[str, ir.Attribute] | None = None,
) -> list[ir.Value]:
    """An `scf.for`. `body` maps the induction variable and the carries to the next carries."""
    types = [value.type for value in initial]
    operation = ir.Operation.create("scf.for", types, [start, stop, step, *initial], attributes, None, 1)
    block = append_block(operation.regions[0], [start.type, *types])
    with ir.InsertionPoint(block):
        induction, *carries = block.arguments
        effect("scf.yield", *body(induction, carries))
    return list(operation.results)


def branch(
    condition: ir.Value,
    types: Sequence[ir.Type],
    then: Callable[[], Sequence[ir.Value]],
    otherwise: Callable[[], Sequence[ir.Value]] | None = None,
) -> list[ir.Value]:
    """An `scf.if` with results of `types`."""
    operation = ir.Operation.create("scf.if", list(types), [condition], None, None, 2)
    for region, body in zip(operation.regions, (then, otherwise), strict=True):
        if body is not None:
            with ir.InsertionPoint(append_block(region, [])):
                effect("scf.yield", *body())
    return list(operation.results)


def append_block(region: ir.Region, types: Sequence[ir.Type]) -> ir.Block:
    return ir.Block.create_at_start(region, list(types), [region.owner.location] * len(types))


def walk(root: ir.Operation | ir.OpView) -> Iterator[ir.Operation]:
    """Every op nested in `root`, in program order. The caller may erase an op that has no regions."""
    for region in root.regions:
        for block in region.blocks:
            for view in list(block.operations):
                operation = view.operation
                nests = len(operation.regions)
                yield operation
                if nests:
                    yield from walk(operation)


def functions(module: ir.Operation) -> list[ir.Operation]:
    """The functions of a module that have a body."""
    operations = (view.operation for view in module.regions[0].blocks[0].operations)
    return [each for each in operations if each.name == "func.func" and len(each.regions[0].blocks)]


def enclosing(operation: ir.Operation, name: str) -> ir.Operation | None:
    """The innermost op of that name around `operation`."""
    ancestor = operation.parent
    while ancestor is not None and ancestor.name != name:
        ancestor = ancestor.parent
    return ancestor


def function_of(operation: ir.Operation) -> ir.Operation:
    return enclosing(operation, "func.func") or operation


def defining_op(value: ir.Value) -> ir.Operation | None:
    owner = value.owner
    return None if isinstance(owner, ir.Block) else owner.operation


def constant_of(value: ir.Value) -> int | float | None:
    """The number that a scalar `arith.constant` holds, or None for any other value."""
    owner = defining_op(value)
    if owner is None or owner.name != "arith.constant" or isinstance(value.type, ir.ShapedType):
        return None
    number: int | float = owner.attributes["value"].value
    return number


def splat_of(value: ir.Value) -> int | float | None:
    """The number that a scalar constant holds, or every element of a vector."""
    owner = defining_op(value)
    if owner is not None and owner.name == "vector.broadcast":
        return splat_of(owner.operands[0])
    if owner is None or owner.name != "arith.constant" or not isinstance(value.type, ir.ShapedType):
        return constant_of(value)
    elements = owner.attributes["value"]
    return elements.get_splat_value().value if elements.is_splat else None


def source_location(location: ir.Location) -> SourceLocation | None:
    """The file position inside an MLIR location, if it has one."""
    if location.is_a_file():
        return SourceLocation(location.filename, location.start_line, location.start_col)
    if location.is_a_name():
        return source_location(location.child_loc)
    if location.is_a_callsite():
        return source_location(location.callee)
    if location.is_a_fused():
        return next(filter(None, map(source_location, location.locations)), None)
    return None
