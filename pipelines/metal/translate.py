"""Translates a kernel of the llvm dialect into AIR. It refuses every op that Apple's compiler is not known to emit."""

import struct

from mlir import ir

from tilemlir.errors import Error
from tilemlir.passes.base import error_at
from tilemlir.pipelines.metal import entry, intrinsics
from tilemlir.pipelines.metal.air import model
from tilemlir.pipelines.metal.air.metadata import LAYOUT, Argument, describe
from tilemlir.pipelines.metal.air.model import Constant, Function, Instruction, Parameter, Type, Value, pointer_to
from tilemlir.pipelines.metal.air.versions import Versions

_I64 = Type("integer", 64)
_SCALARS = {f"i{bits}": Type("integer", bits) for bits in (1, 8, 16, 32, 64)}
_SCALARS |= {"f16": Type("half"), "bf16": Type("bfloat"), "f32": Type("float")}
# Their operands are in the same order in MLIR and in LLVM.
_PLAIN = {*model.BINARY, *model.CASTS, "fneg", "select", "extractelement", "insertelement"}
_PREDICATES = {
    "icmp": ["eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge"],
    "fcmp": [
        "false",
        "oeq",
        "ogt",
        "oge",
        "olt",
        "ole",
        "one",
        "ord",
        "ueq",
        "ugt",
        "uge",
        "ult",
        "ule",
        "une",
        "uno",
        "true",
    ],
}
_ARGUMENTS = {"i32": model.I32, "vector<3xi32>": Type("vector", 3, (model.I32,))}
_ARGUMENTS |= {f"!llvm.ptr<{entry.CONSTANT}>": pointer_to(_I64, entry.CONSTANT)}
_ARGUMENTS |= {f"!llvm.ptr<{entry.DEVICE}>": pointer_to(model.I8, entry.DEVICE)}
_OF_BUFFERS = {
    entry.WRITTEN: ("nocapture",),
    entry.READ: ("nocapture", "readonly"),
    entry.INVARIANT: ("nocapture", "readonly", '"air-buffer-no-alias"'),
}


def translate(function: ir.Operation, versions: Versions) -> model.Module:
    if entry.LANES not in function.attributes:
        raise error_at(function, "expected one of the kernels that xir-to-air makes")
    lanes = function.attributes[entry.LANES].value
    roles = [each[entry.ROLE].value for each in function.attributes["arg_attrs"]]
    parameters = [
        Parameter(_ARGUMENTS[str(argument.type)], _OF_BUFFERS.get(role, ()))
        for argument, role in zip(function.regions[0].blocks[0].arguments, roles, strict=True)
    ]
    attributes = ("convergent", "nounwind", f'"max-work-group-size"="{lanes}"', '"no-builtins"')
    kernel = Function(function.attributes["sym_name"].value, model.VOID, parameters, attributes)
    translator = _Translator(function, kernel)
    arguments = [
        Argument(each.type, entry.READ if role == entry.INVARIANT else role)
        for each, role in zip(parameters, roles, strict=True)
    ]
    functions = [kernel, *translator.intrinsics.values()]
    metadata = describe(kernel, arguments, lanes, versions)
    return model.Module(versions.triple, LAYOUT, list(translator.variables.values()), functions, metadata)


def _refusal(operation: ir.Operation, what: object = None) -> Error:
    about = "" if what is None else f" on {what}"
    return error_at(operation, f"the Metal back end cannot translate '{operation.name}'{about} to AIR")


class _Translator:
    """Each pointer keeps the pointee that it was made with, and is cast where it is used with another."""

    def __init__(self, function: ir.Operation, kernel: Function) -> None:
        self.variables: dict[str, model.Variable] = {}
        self.intrinsics: dict[str, Function] = {}
        self._symbols = ir.SymbolTable(function.parent)
        self._types: dict[ir.Type, Type] = {}
        blocks = list(function.regions[0].blocks)
        self._numbers = {block: number for number, block in enumerate(blocks)}
        self._blocks = kernel.blocks
        self._values: dict[ir.Value, Value] = dict(zip(blocks[0].arguments, kernel.parameters, strict=True))
        for number, block in enumerate(blocks):
            phis = [Instruction("phi", self._type(function, each.type)) for each in block.arguments] if number else []
            self._values.update(zip(block.arguments, phis, strict=False))
            self._blocks.append(phis)
        for self._current, block in enumerate(blocks):
            for view in block.operations:
                operation = view.operation
                try:
                    operands = [self._values[each] for each in operation.operands]
                except KeyError:
                    raise _refusal(operation, "a value from a later block") from None
                if (value := self._translate(operation, operands)).type != model.VOID:
                    self._values[operation.result] = value

    def _type(self, operation: ir.Operation, type: ir.Type) -> Type:
        if type not in self._types:
            if isinstance(type, ir.VectorType) and list(type.shape) in ([2], [3], [4], [64]):
                self._types[type] = Type("vector", type.shape[0], (self._type(operation, type.element_type),))
            elif (name := str(type)) in _SCALARS:
                self._types[type] = _SCALARS[name]
            else:
                raise _refusal(operation, type)
        return self._types[type]

    def _add(self, instruction: Instruction) -> Instruction:
        self._blocks[self._current].append(instruction)
        return instruction

    def _pointing_to(self, pointee: Type, pointer: Value) -> Value:
        wanted = pointer_to(pointee, pointer.type.size)
        return pointer if pointer.type == wanted else self._add(Instruction("bitcast", wanted, [pointer]))

    def _translate(self, operation: ir.Operation, operands: list[Value]) -> Value:
        opcode, attributes = operation.name.removeprefix("llvm."), operation.attributes
        if opcode in _PLAIN or opcode in _PREDICATES:
            predicate = _PREDICATES[opcode][attributes["predicate"].value] if opcode in _PREDICATES else ""
            type = self._type(operation, operation.result.type)
            return self._add(Instruction(opcode, type, operands, predicate=predicate))
        match opcode:
            case "mlir.constant":
                return _constant(operation, self._type(operation, operation.result.type))
            case "mlir.undef" | "mlir.poison":
                return Constant(self._type(operation, operation.result.type), None)
            case "mlir.addressof":
                return self._variable(attributes["global_name"].value)
            case "getelementptr" if len(attributes["rawConstantIndices"]) == 1:
                return self._step(operation, operands)
            case "load" | "store" if "alignment" in attributes and not attributes["ordering"].value:
                type = operands[0].type if opcode == "store" else self._type(operation, operation.result.type)
                operands[-1] = self._pointing_to(type, operands[-1])
                result = model.VOID if opcode == "store" else type
                return self._add(Instruction(opcode, result, operands, alignment=attributes["alignment"].value))
            case "alloca" if "alignment" in attributes:
                type = pointer_to(self._type(operation, attributes["elem_type"].value))
                return self._add(Instruction(opcode, type, operands, alignment=attributes["alignment"].value))
            case "call" if "callee" in attributes and attributes["callee"].value in intrinsics.ATTRIBUTES:
                return self._call(operation, operands)
            case "br" | "cond_br":
                return self._branch(operation, operands)
            case "return":
                return self._add(Instruction("ret", model.VOID))
        raise _refusal(operation)

    def _variable(self, name: str) -> model.Variable:
        if name not in self.variables:
            attributes = self._symbols[name].attributes
            size = int(str(attributes["global_type"].value).removeprefix("!llvm.array<").removesuffix(" x i8>"))
            type = pointer_to(Type("array", size, (model.I8,)), entry.THREADGROUP)
            self.variables[name] = model.Variable(name, type, attributes["alignment"].value)
        return self.variables[name]

    def _step(self, operation: ir.Operation, operands: list[Value]) -> Value:
        element, base = self._type(operation, operation.attributes["elem_type"].value), operands[0]
        indices = operands[1:] or [Constant(_I64, operation.attributes["rawConstantIndices"][0] % 2**64)]
        if base.type.parts[0].kind == "array" and base.type.parts[0].parts == (element,):
            indices.insert(0, Constant(indices[0].type, 0))
        else:
            base = self._pointing_to(element, base)
        return self._add(Instruction("getelementptr", pointer_to(element, base.type.size), [base, *indices]))

    def _call(self, operation: ir.Operation, operands: list[Value]) -> Value:
        """Only atomics take pointers, which point to what they return."""
        name = operation.attributes["callee"].value
        type = self._type(operation, operation.result.type) if len(operation.results) else model.VOID
        operands = [self._pointing_to(type, each) if each.type.kind == "pointer" else each for each in operands]
        if name not in self.intrinsics:
            parameters = [Parameter(each.type, ("nocapture",) * (each.type.kind == "pointer")) for each in operands]
            self.intrinsics[name] = Function(name, type, parameters, intrinsics.ATTRIBUTES[name])
        return self._add(Instruction("call", type, [self.intrinsics[name], *operands]))

    def _branch(self, operation: ir.Operation, operands: list[Value]) -> Value:
        """A block's arguments are its phis."""
        successors = list(operation.successors)
        targets, conditions = [self._numbers[each] for each in successors], len(successors) - 1
        if len(set(targets)) < len(targets):
            raise _refusal(operation, "two edges to one block")
        passed = iter(operands[conditions:])
        for successor, target in zip(successors, targets, strict=True):
            for phi in self._blocks[target][: len(successor.arguments)]:
                phi.operands.append(next(passed))
                phi.blocks.append(self._current)
        return self._add(Instruction("br", model.VOID, operands[:conditions], targets))


def _constant(operation: ir.Operation, type: Type) -> Constant:
    if type.kind == "vector":
        raise _refusal(operation, operation.result.type)
    attribute = operation.attributes["value"]
    if type.kind == "integer":
        return Constant(type, int(attribute.value) % (1 << type.size))
    if attribute.value != attribute.value:  # MLIR prints a NaN as its bits, which a Python float might not keep.
        return Constant(type, int(str(attribute).partition(" ")[0], 16))
    bits = int.from_bytes(struct.pack("<e" if type.kind == "half" else "<f", attribute.value), "little")
    return Constant(type, bits >> 16 if type.kind == "bfloat" else bits)
