"""The part of LLVM 14's IR that kernels need. Its pointers have a pointee, which later versions cannot express."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias


class Type(NamedTuple):
    kind: str
    """One of "void", "integer", "half", "bfloat", "float", "vector", "array", "pointer" and "function"."""
    size: int = 0
    """An integer's bits, the number of elements, or a pointer's address space."""
    parts: tuple["Type", ...] = ()
    """The element, the pointee, or a function's result and then its parameters."""


VOID = Type("void")
I8, I32 = Type("integer", 8), Type("integer", 32)


def pointer_to(pointee: Type, space: int = 0) -> Type:
    return Type("pointer", space, (pointee,))


@dataclass(frozen=True)
class Constant:
    type: Type
    value: int | tuple[int, ...] | None
    """A scalar's bits, an array's elements, 0 for a vector of zeros, or None for `undef`."""


@dataclass(eq=False)
class Parameter:
    type: Type
    attributes: tuple[str, ...] = ()


@dataclass(eq=False)
class Variable:
    """A global that is internal and uninitialised."""

    name: str
    type: Type
    """That of its address."""
    alignment: int

    @property
    def initial(self) -> Constant:
        return Constant(self.type.parts[0], None)


@dataclass(eq=False)
class Instruction:
    opcode: str
    type: Type
    operands: list["Value"] = field(default_factory=list)
    """In the order of LLVM's text. A call starts with its function."""
    blocks: list[int] = field(default_factory=list)
    """Where a branch goes, or where each operand of a phi comes from."""
    predicate: str = ""
    alignment: int = 0


@dataclass(eq=False)
class Function:
    name: str
    result: Type
    parameters: Sequence[Parameter]
    attributes: tuple[str, ...]
    """LLVM's own by name, and others in quotes."""
    blocks: list[list[Instruction]] = field(default_factory=list)
    """Each comes after those that dominate it. A declaration has none."""

    @property
    def signature(self) -> Type:
        return Type("function", 0, (self.result, *(each.type for each in self.parameters)))

    @property
    def type(self) -> Type:
        return pointer_to(self.signature)


Value: TypeAlias = Constant | Parameter | Variable | Instruction | Function
Node: TypeAlias = tuple["str | Constant | Function | Node", ...]


@dataclass
class Module:
    triple: str
    layout: str
    variables: Sequence[Variable]
    functions: Sequence[Function]
    """The kernel, and then the intrinsics that it calls."""
    metadata: Mapping[str, Sequence[Node]]

    def nodes(self) -> list[Node]:
        """Each distinct node of the metadata, after those that it holds."""
        found: dict[Node, None] = {}

        def visit(node: Node) -> None:
            for each in node:
                if isinstance(each, tuple):
                    visit(each)
            found[node] = None

        for nodes in self.metadata.values():
            for node in nodes:
                visit(node)
        return list(found)


# With their numbers in bitcode, where an operation on floats shares that of one on integers.
BINARY = {
    name: code
    for code, name in enumerate(
        ["add", "sub", "mul", "udiv", "sdiv", "urem", "srem", "shl", "lshr", "ashr", "and", "or", "xor"]
    )
}
BINARY |= {"fadd": 0, "fsub": 1, "fmul": 2, "fdiv": 4}
CASTS = {"trunc": 0, "zext": 1, "sext": 2, "fptrunc": 7, "fpext": 8, "bitcast": 11}


def signed(constant: Constant) -> int:
    assert isinstance(constant.value, int)
    bits = constant.type.size
    return constant.value - (constant.value >> (bits - 1) << bits)
