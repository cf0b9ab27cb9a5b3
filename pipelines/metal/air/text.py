"""Prints AIR in the syntax of LLVM 14."""

import functools
import struct

from tilemlir.pipelines.metal.air import model
from tilemlir.pipelines.metal.air.model import Constant, Function, Instruction, Module, Node, Type, Value


def module_text(module: Module) -> str:
    lines = [f'source_filename = "{module.functions[0].name}"']
    lines += [f'target datalayout = "{module.layout}"', f'target triple = "{module.triple}"', ""]
    for each in module.variables:
        place = f"internal unnamed_addr addrspace({each.type.size}) global"
        lines += [f"@{each.name} = {place} {type_text(each.initial.type)} undef, align {each.alignment}", ""]
    for function in module.functions:
        lines += [*_Printer(function).lines(), ""]
    numbers = {node: number for number, node in enumerate(module.nodes())}

    def operand(each: "str | Constant | Function | Node") -> str:
        if isinstance(each, str):
            return f'!"{each}"'
        if isinstance(each, tuple):
            return f"!{numbers[each]}"
        return f"{type_text(each.type)} {_constant(each) if isinstance(each, Constant) else '@' + each.name}"

    for name, node in [*module.metadata.items(), *((str(number), node) for node, number in numbers.items())]:
        lines.append(f"!{name} = !{{{', '.join(map(operand, node))}}}")
    return "\n".join([*lines, ""])


@functools.cache
def type_text(type: Type) -> str:
    parts = [type_text(each) for each in type.parts]
    match type.kind:
        case "integer":
            return f"i{type.size}"
        case "vector":
            return f"<{type.size} x {parts[0]}>"
        case "array":
            return f"[{type.size} x {parts[0]}]"
        case "pointer":
            return f"{parts[0]} addrspace({type.size})*" if type.size else f"{parts[0]}*"
        case "function":
            return f"{parts[0]} ({', '.join(parts[1:])})"
    return type.kind


def _constant(constant: Constant) -> str:
    type, value = constant.type, constant.value
    if value is None:
        return "undef"
    if isinstance(value, tuple):
        return f"[{', '.join(f'{type_text(type.parts[0])} {each}' for each in value)}]"
    match type.kind:
        case "integer":
            return str(model.signed(constant)) if type.size > 1 else ("false", "true")[value]
        case "half" | "bfloat":
            return f"0x{'H' if type.kind == 'half' else 'R'}{value:04X}"
        case "float" if value >> 23 & 0xFF == 0xFF:  # A conversion would quieten a NaN.
            return f"0x{value >> 31 << 63 | 0x7FF << 52 | value % 2**23 << 29:016X}"
        case "float":
            return "0x" + struct.pack(">d", *struct.unpack(">f", value.to_bytes(4))).hex().upper()
    return "zeroinitializer"


class _Printer:
    def __init__(self, function: Function) -> None:
        self._function = function
        results = (each for block in function.blocks for each in block if each.type != model.VOID)
        self._names: dict[Value, str] = {each: f"%p{number}" for number, each in enumerate(function.parameters)}
        self._names |= {each: f"%v{number}" for number, each in enumerate(results)}

    def lines(self) -> list[str]:
        function = self._function
        parameters = ", ".join(
            " ".join([type_text(each.type), *each.attributes, *[self._names[each]] * bool(function.blocks)])
            for each in function.parameters
        )
        head = f"{type_text(function.result)} @{function.name}({parameters}) local_unnamed_addr"
        head = " ".join([head, *function.attributes])
        if not function.blocks:
            return [f"declare {head}"]
        lines = [f"define {head} {{"]
        for number, block in enumerate(function.blocks):
            lines.append(f"b{number}:")
            lines += [
                f"  {self._names[each] + ' = ' if each in self._names else ''}{self._body(each)}" for each in block
            ]
        return [*lines, "}"]

    def _name(self, value: Value) -> str:
        if isinstance(value, Constant):
            return _constant(value)
        return f"@{value.name}" if isinstance(value, model.Variable | Function) else self._names[value]

    def _body(self, instruction: Instruction) -> str:
        opcode, type, operands = instruction.opcode, type_text(instruction.type), instruction.operands
        typed = [f"{type_text(each.type)} {self._name(each)}" for each in operands]
        if opcode in model.BINARY or instruction.predicate:
            return " ".join(filter(None, [opcode, instruction.predicate, f"{typed[0]}, {self._name(operands[1])}"]))
        if opcode in model.CASTS:
            return f"{opcode} {typed[0]} to {type}"
        match opcode:
            case "ret":
                return "ret void"
            case "call":
                assert isinstance(operands[0], Function)
                marks = " convergent" * ("convergent" in operands[0].attributes)
                return f"call {type} {self._name(operands[0])}({', '.join(typed[1:])}){marks}"
            case "phi":
                pairs = zip(operands, instruction.blocks, strict=True)
                return f"phi {type} " + ", ".join(f"[ {self._name(value)}, %b{block} ]" for value, block in pairs)
            case "br":
                typed += [f"label %b{each}" for each in instruction.blocks]
            case "alloca":
                typed.insert(0, type_text(instruction.type.parts[0]))
            case "load" | "getelementptr":
                typed.insert(0, type_text(operands[0].type.parts[0]))
        return f"{opcode} {', '.join(typed)}" + (f", align {instruction.alignment}" if instruction.alignment else "")
