"""Writes the few straight lines of SPIR-V that a probe needs, since opening a device must not load the compiler."""

import struct
from collections.abc import Sequence

from tilemlir.runtime.vulkan.code import ENTRY, Shader

_OPCODES = {
    **{"Extension": 10, "ExtInstImport": 11, "ExtInst": 12, "MemoryModel": 14, "EntryPoint": 15, "ExecutionMode": 16},
    **{"Capability": 17, "TypeVoid": 19, "TypeInt": 21, "TypeFloat": 22, "TypeRuntimeArray": 29, "TypeStruct": 30},
    **{"TypePointer": 32, "TypeFunction": 33, "Constant": 43, "Function": 54, "FunctionEnd": 56, "Variable": 59},
    **{"Load": 61, "Store": 62, "AccessChain": 65, "Decorate": 71, "MemberDecorate": 72, "CompositeExtract": 81},
    **{"UConvert": 113, "ConvertUToPtr": 120, "Bitcast": 124, "IAdd": 128, "FAdd": 129, "IMul": 132, "FMul": 133},
    **{"Label": 248, "Return": 253},
    **{"TypeCooperativeMatrix": 4456, "CooperativeMatrixLoad": 4457, "CooperativeMatrixLength": 4460},
}
_MAGIC, _VERSION = 0x07230203, 0x10500
# Shader, Int64, GroupNonUniform, VulkanMemoryModel and PhysicalStorageBufferAddresses.
_CAPABILITIES = (1, 11, 61, 5345, 5347)
_BY_ADDRESS, _VULKAN_MODEL, _COMPUTE, _LOCAL_SIZE = 5348, 3, 5, 17
_INPUT, _PUSH_CONSTANT, _PHYSICAL = 1, 9, 5349
_BLOCK, _ARRAY_STRIDE, _BUILT_IN, _OFFSET, _NO_CONTRACTION = 2, 6, 11, 35, 42
_LANE_IN_SUBGROUP = 41
ALIGNED = 2


def _encode(name: str, *operands: int | str) -> list[int]:
    words: list[int] = []
    for each in operands:
        text = each.encode() + bytes(4 - len(each) % 4) if isinstance(each, str) else struct.pack("<I", each)
        words += struct.unpack(f"<{len(text) // 4}I", text)
    return [len(words) + 1 << 16 | _OPCODES[name], *words]


class Assembler:
    """A shader for one subgroup, whose parameter is the address of its data. Numbers stand for types and values."""

    def __init__(self, lanes: int) -> None:
        self.capabilities, self.extensions = set(_CAPABILITIES), set[str]()
        self.modes: list[tuple[int, int]] = []
        self._lanes, self._bound = lanes, 1
        self._decorations: list[int] = []
        self._declarations: list[int] = []
        self._body: list[int] = []
        self._known: dict[tuple[object, ...], int] = {}
        self._library, self._main = self._fresh(), self._fresh()
        self.word, self.long = self.type("Int", 32, 0), self.type("Int", 64, 0)
        words = self.type("Struct", self.long, self.long)
        self._decorate(words, _BLOCK)
        for member in range(2):
            self._decorations += _encode("MemberDecorate", words, member, _OFFSET, 8 * member)
        self._variables = [self._variable(_PUSH_CONSTANT, words), self._variable(_INPUT, self.word)]
        self._decorate(self._variables[1], _BUILT_IN, _LANE_IN_SUBGROUP)
        parameter = self.op(
            "AccessChain", self.type("Pointer", _PUSH_CONSTANT, self.long), self._variables[0], self.constant(1)
        )
        self._data = self.op("Load", self.long, parameter)
        self._lane = self.op("Load", self.word, self._variables[1])

    def type(self, name: str, *operands: int) -> int:
        if (key := (name, *operands)) not in self._known:
            self._known[key] = self._fresh()
            self._declarations += _encode(f"Type{name}", self._known[key], *operands)
        return self._known[key]

    def constant(self, bits: int, type: int | None = None) -> int:
        """Of 32 bits, by default an integer."""
        if (key := (bits, type)) not in self._known:
            self._known[key] = self._fresh()
            self._declarations += _encode("Constant", type or self.word, self._known[key], bits)
        return self._known[key]

    def op(self, name: str, type: int, *operands: int) -> int:
        result = self._fresh()
        self._body += _encode(name, type, result, *operands)
        return result

    def arithmetic(self, function: int | str, type: int, operands: Sequence[int]) -> int:
        """An instruction, or by its number a function of GLSL.std.450, marked as compiled kernels mark theirs."""
        if isinstance(function, str):
            result = self.op(function, type, *operands)
        else:
            result = self.op("ExtInst", type, self._library, function, *operands)
        self._decorate(result, _NO_CONTRACTION)
        return result

    def pointer(self, type: int, offset: int, lane_stride: int = 0) -> int:
        """Into the data. Both numbers count bytes."""
        own = self.op("IMul", self.word, self._lane, self.constant(lane_stride)) if lane_stride else self.constant(0)
        place = self.op("UConvert", self.long, self.op("IAdd", self.word, own, self.constant(offset)))
        return self.op(
            "ConvertUToPtr", self.type("Pointer", _PHYSICAL, type), self.op("IAdd", self.long, self._data, place)
        )

    def elements(self, type: int, size: int, offset: int) -> int:
        """A pointer to the first element of an array in the data, which is what a cooperative matrix is loaded from."""
        is_new = ("RuntimeArray", type) not in self._known
        array = self.type("RuntimeArray", type)
        block = self.type("Struct", array)
        if is_new:
            self._decorate(array, _ARRAY_STRIDE, size)
            self._decorate(block, _BLOCK)
            self._decorations += _encode("MemberDecorate", block, 0, _OFFSET, 0)
        first = self.constant(0)
        return self.op("AccessChain", self.type("Pointer", _PHYSICAL, type), self.pointer(block, offset), first, first)

    def load(self, type: int, size: int, offset: int) -> int:
        return self.op("Load", type, self.pointer(type, offset), ALIGNED, size)

    def store(self, value: int, type: int, size: int, offset: int, lane_stride: int) -> None:
        pointer = self.pointer(type, offset, lane_stride)
        self._body += _encode("Store", pointer, value, ALIGNED, size)

    def shader(self) -> Shader:
        void = self.type("Void")
        signature, label = self.type("Function", void), self._fresh()
        sections = [
            [_MAGIC, _VERSION, 0, self._bound, 0],
            *(_encode("Capability", each) for each in sorted(self.capabilities)),
            *(_encode("Extension", each) for each in sorted(self.extensions)),
            _encode("ExtInstImport", self._library, "GLSL.std.450"),
            _encode("MemoryModel", _BY_ADDRESS, _VULKAN_MODEL),
            _encode("EntryPoint", _COMPUTE, self._main, ENTRY, *self._variables),
            _encode("ExecutionMode", self._main, _LOCAL_SIZE, self._lanes, 1, 1),
            *(_encode("ExecutionMode", self._main, *each) for each in self.modes),
            self._decorations,
            self._declarations,
            _encode("Function", void, self._main, 0, signature) + _encode("Label", label),
            self._body,
            _encode("Return") + _encode("FunctionEnd"),
        ]
        return Shader(b"".join(struct.pack(f"<{len(each)}I", *each) for each in sections), 1)

    def _fresh(self) -> int:
        self._bound += 1
        return self._bound - 1

    def _decorate(self, target: int, *operands: int) -> None:
        self._decorations += _encode("Decorate", target, *operands)

    def _variable(self, storage: int, type: int) -> int:
        pointer, variable = self.type("Pointer", storage, type), self._fresh()
        self._declarations += _encode("Variable", pointer, variable, storage)
        return variable
