"""Writes AIR as the bitcode of LLVM 14. The numbers are those of its `LLVMBitCodes.h`."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from tilemlir.pipelines.metal.air import model
from tilemlir.pipelines.metal.air.bitstream import Bitstream
from tilemlir.pipelines.metal.air.model import Constant, Function, Instruction, Module, Type, Value

_T = TypeVar("_T")

_MAGIC = b"BC\xc0\xde"
_MODULE, _ATTRIBUTE_LISTS, _ATTRIBUTE_GROUPS, _CONSTANTS, _FUNCTION, _IDENTIFICATION = range(8, 14)
_METADATA, _TYPES, _STRINGS = 15, 17, 23
_TYPE_CODES = {"void": 2, "float": 3, "integer": 7, "pointer": 8, "half": 10, "array": 11, "vector": 12}
_TYPE_CODES |= {"function": 21, "bfloat": 23}
_ATTRIBUTES = {"nocapture": 11, "nounwind": 18, "readnone": 20, "readonly": 21, "convergent": 43, "willreturn": 61}
_ATTRIBUTES |= {"nofree": 62, "nosync": 63, "mustprogress": 70}
_PREDICATES = {
    "fcmp": {name: code for code, name in enumerate(["false", "oeq", "ogt", "oge", "olt", "ole", "one", "ord"])}
    | {name: code for code, name in enumerate(["uno", "ueq", "ugt", "uge", "ult", "ule", "une", "true"], 8)},
    "icmp": {
        name: code for code, name in enumerate(["eq", "ne", "ugt", "uge", "ult", "ule", "sgt", "sge", "slt", "sle"], 32)
    },
}
_OF_THE_FUNCTION = 0xFFFFFFFF
_INTERNAL_LINKAGE = 3
_UNNAMED, _LOCALLY_UNNAMED = 1, 2

# What attributes belong to, and the attributes.
_Group = tuple[int, tuple[str, ...]]
_CONVERGENT_CALL: tuple[_Group, ...] = ((_OF_THE_FUNCTION, ("convergent",)),)


def module_bitcode(module: Module) -> bytes:
    return _Writer(module).write()


def _numbered(items: Iterable[_T], first: int = 0) -> dict[_T, int]:
    return {item: number for number, item in enumerate(dict.fromkeys(items), first)}


def _with_sign(number: int) -> int:
    """The sign is the lowest bit. The least i64 is written as -0."""
    return (abs(number) << 1 | (number < 0)) % 2**64


def _attribute(text: str) -> Sequence[int]:
    """One of LLVM's own, a `"key"`, or a `"key"="value"`."""
    strings = text.split('"')[1::2]
    return (2 + len(strings), *"".join(f"{each}\0" for each in strings).encode()) if strings else (0, _ATTRIBUTES[text])


def _groups(function: Function) -> tuple[_Group, ...]:
    parameters = enumerate((each.attributes for each in function.parameters), 1)
    return tuple(group for group in [(_OF_THE_FUNCTION, function.attributes), *parameters] if group[1])


class _Writer:
    def __init__(self, module: Module) -> None:
        self._module, self._stream = module, Bitstream(_MAGIC)
        self._kernel = module.functions[0]
        self._instructions = [each for block in self._kernel.blocks for each in block]
        self._nodes = module.nodes()
        described = [each for node in self._nodes for each in node if isinstance(each, Constant)]
        self._constants = list(dict.fromkeys([*(each.initial for each in module.variables), *described]))
        used = (each for instruction in self._instructions for each in instruction.operands)
        own = dict.fromkeys(each for each in used if isinstance(each, Constant) and each not in self._constants)
        self._own_constants = sorted(own, key=lambda each: each.type)
        values: list[Value] = [*module.variables, *module.functions, *self._constants]
        values += [*self._kernel.parameters, *self._own_constants]
        self._first_result = len(values)
        values += [each for each in self._instructions if each.type != model.VOID]
        self._values = _numbered(values)
        self._types: dict[Type, int] = {}
        for value in values:
            self._add_type(value.type)
        self._lists = _numbered([*map(_groups, module.functions), _CONVERGENT_CALL], 1)

    def write(self) -> bytes:
        stream, module = self._stream, self._module
        with stream.block(_IDENTIFICATION):
            stream.record(1, b"LLVM14.0.0")
            stream.record(2, [0])  # The epoch.
        with stream.block(_MODULE):
            stream.record(1, [2])  # The version, in which operands are relative and names are in the string table.
            self._write_types()
            self._write_attributes()
            stream.record(2, module.triple.encode())
            stream.record(3, module.layout.encode())
            stream.record(16, self._kernel.name.encode())  # The source's name.
            names = self._write_globals()
            self._write_constants(self._constants)
            self._write_metadata()
            self._write_kernel()
        with stream.block(_STRINGS):
            stream.blob_record(1, [], names)
        return stream.finish()

    def _add_type(self, type: Type) -> None:
        if type not in self._types:
            for part in type.parts:
                self._add_type(part)
            self._types[type] = len(self._types)

    def _write_types(self) -> None:
        with self._stream.block(_TYPES):
            self._stream.record(1, [len(self._types)])
            for type in self._types:
                numbers = [self._types[each] for each in type.parts]
                if type.kind == "pointer":
                    numbers.append(type.size)
                elif type.size or numbers:
                    numbers.insert(0, type.size)  # A function's 0 says that it is not variadic.
                self._stream.record(_TYPE_CODES[type.kind], numbers)

    def _write_attributes(self) -> None:
        groups = _numbered((group for each in self._lists for group in each), 1)
        with self._stream.block(_ATTRIBUTE_GROUPS):
            for (owner, names), number in groups.items():
                self._stream.record(3, [number, owner, *(each for name in names for each in _attribute(name))])
        with self._stream.block(_ATTRIBUTE_LISTS):
            for each in self._lists:
                self._stream.record(2, [groups[group] for group in each])

    def _write_globals(self) -> bytes:
        """Returns the string table."""
        names = bytearray()

        def named(name: str) -> tuple[int, int]:
            names.extend(name.encode())
            return len(names) - len(name), len(name)

        for variable in self._module.variables:
            # The 2 says that the type is the content's, and the zeros are a section, a visibility and thread locality.
            content = (self._types[variable.initial.type], variable.type.size << 2 | 2)
            facts = (self._values[variable.initial] + 1, _INTERNAL_LINKAGE, variable.alignment.bit_length())
            self._stream.record(7, [*named(variable.name), *content, *facts, 0, 0, 0, _UNNAMED])
        for function in self._module.functions:
            # The zeros are C's calling convention, external linkage, and then that it has nothing else.
            facts = (self._types[function.signature], 0, not function.blocks)
            rest = (0, self._lists[_groups(function)], 0, 0, 0, 0, _LOCALLY_UNNAMED, *[0] * 7)
            self._stream.record(8, [*named(function.name), *facts, *rest])
        return bytes(names)

    def _write_constants(self, constants: Sequence[Constant]) -> None:
        record, type = self._stream.record, None
        with self._stream.block(_CONSTANTS):
            for constant in constants:
                if constant.type != type:
                    record(1, [self._types[type := constant.type]])
                if not constant.value:
                    record(3 if constant.value is None else 2)
                elif isinstance(constant.value, tuple):
                    record(22, constant.value)
                elif constant.type.kind == "integer":
                    record(4, [_with_sign(model.signed(constant))])
                else:
                    record(6, [constant.value])

    def _write_metadata(self) -> None:
        stream = self._stream
        operands = dict.fromkeys(each for node in self._nodes for each in node)
        strings = [each for each in operands if isinstance(each, str)]
        values = [each for each in operands if isinstance(each, Constant | Function)]
        numbers: dict[object, int] = _numbered([*strings, *values, *self._nodes])
        lengths = Bitstream()
        lengths.variable(map(len, strings), 6)
        table = lengths.finish()
        with stream.block(_METADATA):
            stream.blob_record(35, [len(strings), len(table)], table + "".join(strings).encode())
            for value in values:
                stream.record(2, [self._types[value.type], self._values[value]])
            for node in self._nodes:
                stream.record(3, [numbers[each] + 1 for each in node])
            for name, nodes in self._module.metadata.items():
                stream.record(4, name.encode())
                stream.record(10, [numbers[each] for each in nodes])

    def _write_kernel(self) -> None:
        with self._stream.block(_FUNCTION):
            self._stream.record(1, [len(self._kernel.blocks)])
            if self._own_constants:
                self._write_constants(self._own_constants)
            position = self._first_result
            for instruction in self._instructions:
                distances = [position - self._values[each] for each in instruction.operands]
                self._stream.record(*self._encode(instruction, distances))
                position += instruction.type != model.VOID

    def _encode(self, instruction: Instruction, distances: list[int]) -> tuple[int, Sequence[int]]:
        """An operand is how many values back it is. Only those of a phi lie ahead, so no other needs its type."""
        opcode, operands, types = instruction.opcode, instruction.operands, self._types
        alignment = instruction.alignment.bit_length()
        if opcode in model.BINARY:
            return 2, [*distances, model.BINARY[opcode]]
        if opcode in model.CASTS:
            return 3, [*distances, types[instruction.type], model.CASTS[opcode]]
        match opcode:
            case "icmp" | "fcmp":
                return 28, [*distances, _PREDICATES[opcode][instruction.predicate]]
            case "select":
                return 29, [*distances[1:], distances[0]]
            case "br":
                return 11, [*instruction.blocks, *distances]
            case "phi":
                pairs = zip(map(_with_sign, distances), instruction.blocks, strict=True)
                return 16, [types[instruction.type], *(each for pair in pairs for each in pair)]
            case "alloca":  # Its count is absolute, and bit 6 says that the type is the content's.
                count = (types[operands[0].type], self._values[operands[0]])
                return 19, [types[instruction.type.parts[0]], *count, alignment | 1 << 6]
            case "load":
                return 20, [*distances, types[instruction.type], alignment, 0]
            case "store":
                return 44, [*reversed(distances), alignment, 0]
            case "getelementptr":
                return 43, [0, types[operands[0].type.parts[0]], *distances]
            case "call":  # Bit 15 says that the signature follows.
                assert isinstance(operands[0], Function)
                marks = self._lists[_CONVERGENT_CALL] if "convergent" in operands[0].attributes else 0
                return 34, [marks, 1 << 15, types[operands[0].signature], *distances]
            case "fneg":
                return 56, [*distances, 0]
        return {"extractelement": 6, "insertelement": 7, "ret": 10}[opcode], distances
