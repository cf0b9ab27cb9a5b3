"""Replays a trace into Tile IR."""

import re
from collections.abc import Sequence

from mlir import ir

from tilemlir import remarks
from tilemlir.dialects import build
from tilemlir.dialects.tile import attributes
from tilemlir.language.trace import Parameter, Trace
from tilemlir.replay.builder import element_type
from tilemlir.replay.operations import Replayer, mlir_location, printable
from tilemlir.runtime.variant import ArgumentProperties

__all__ = ["replay"]

_SYMBOL_LENGTH = 100


def replay(trace: Trace, properties: Sequence[ArgumentProperties]) -> ir.Module:
    """The kernel as a module in the current context. `properties` has one entry for each of the trace's parameters."""
    pairs = list(zip(trace.parameters, properties, strict=True))
    with mlir_location(trace.location):
        module = ir.Module.create()
        module.operation.attributes[attributes.VERSION] = build.integer_attr(attributes.CURRENT_VERSION)
        types = [_argument_type(*pair) for pair in pairs]
        named = {
            "sym_name": ir.StringAttr.get(_symbol(trace.name)),
            "function_type": ir.TypeAttr.get(ir.FunctionType.get(types, [])),
            attributes.NAME: ir.StringAttr.get(printable(trace.name)),
        }
        if pairs:
            named["arg_attrs"] = ir.ArrayAttr.get(
                [_argument_attributes(*pair, trace.written_out is not None) for pair in pairs]
            )
        flags = {attributes.PRECISE: trace.precise, attributes.REPRODUCIBLE: trace.reproducible}
        named |= {name: ir.UnitAttr.get() for name, wanted in flags.items() if wanted}
        with ir.InsertionPoint(module.body):
            function = ir.Operation.create("func.func", [], [], named, None, 1)
        block = build.append_block(function.regions[0], types)
        with ir.InsertionPoint(block):
            if trace.written_out is None:
                Replayer(trace, list(block.arguments)).run()
            else:
                _adopt(block, *trace.written_out)
            build.effect("func.return")
    return module


def _adopt(block: ir.Block, text: str, order: Sequence[int], made: Sequence[remarks.Remark]) -> None:
    """Moves the body of a module's kernel into a block, whose arguments' types say more."""
    module = ir.Module.parse(text)
    source = build.functions(module.operation)[0].regions[0].blocks[0]
    for view in list(source.operations)[:-1]:
        block.append(view.operation)
    for old, new in zip(order, block.arguments, strict=True):
        source.arguments[old].replace_all_uses_with(new)
    for each in made:
        remarks.emit(each)


def _symbol(name: str) -> str:
    symbol = re.sub(r"[^A-Za-z0-9_]", "_", name)[:_SYMBOL_LENGTH]
    return symbol if re.match(r"[A-Za-z_]", symbol) else f"_{symbol}"


def _argument_type(parameter: Parameter, properties: ArgumentProperties) -> ir.Type:
    element = element_type(parameter.dtype)
    if parameter.kind in ("int", "float"):
        return element
    shape = [ir.ShapedType.get_dynamic_size() if extent is None else extent for extent in parameter.shape]
    strides = [1 if unit else ir.ShapedType.get_dynamic_stride_or_offset() for unit in properties.unit_strides]
    return ir.MemRefType.get(shape, element, ir.StridedLayoutAttr.get(0, strides))


def _argument_attributes(parameter: Parameter, properties: ArgumentProperties, is_derived: bool) -> ir.Attribute:
    named = {attributes.NAME: ir.StringAttr.get(printable(parameter.name))}
    if parameter.kind in ("array", "scratch"):
        named[attributes.ALIAS_GROUP] = build.integer_attr(properties.alias_group)
        named[attributes.ALIGN] = build.integer_attr(properties.align)
    if parameter.kind == "scratch" and is_derived:
        named[attributes.INTERNAL] = ir.UnitAttr.get()
    if properties.typical:
        named[attributes.TYPICAL] = build.integers_attr(properties.typical)
    return ir.DictAttr.get(named)
