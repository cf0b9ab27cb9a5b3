"""Declares a dialect's ops as Python classes, and registers them with MLIR through IRDL."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self, TypeVar

from mlir import ir
from mlir.dialects import irdl


@dataclass(frozen=True)
class Constraint:
    """What an operand, result or attribute may be. `base` is the name of a type or attribute class."""

    base: str | None = None
    exactly: str | None = None
    variadicity: str = "single"

    @property
    def many(self) -> Self:
        return replace(self, variadicity="variadic")

    @property
    def optional(self) -> Self:
        return replace(self, variadicity="optional")

    def slots(self, name: str, count: int) -> dict[str, Self]:
        """Room for up to `count` values that may differ in type. IRDL gives all values of a variadic one type."""
        return {f"{name}{number}": self.optional for number in range(count)}

    def declare(self) -> ir.Value:
        if self.exactly:
            return irdl.is_(ir.TypeAttr.get(ir.Type.parse(self.exactly)))
        return irdl.base(base_name=self.base) if self.base else irdl.any()


ANY = Constraint()
I1 = Constraint(exactly="i1")
I64 = Constraint(exactly="i64")
MEMREF = Constraint("!builtin.memref")
TENSOR = Constraint("!builtin.tensor")
VECTOR = Constraint("!builtin.vector")
POINTER = Constraint("!llvm.ptr")
INTEGER_ATTR = Constraint("#builtin.integer")
INTEGERS_ATTR = Constraint("#builtin.dense_array")
STRING_ATTR = Constraint("#builtin.string")


class Op:
    """A typed view of one operation. Subclasses declare its signature and name its parts."""

    name: ClassVar[str]
    operand_spec: ClassVar[Mapping[str, Constraint]] = {}
    result_spec: ClassVar[Mapping[str, Constraint]] = {}
    attribute_spec: ClassVar[Mapping[str, Constraint]] = {}
    region_names: ClassVar[Sequence[str]] = ()
    # IRDL has no traits, so our own passes read this one. A pure op neither reads nor writes memory.
    pure: ClassVar[bool] = False

    def __init__(self, operation: ir.Operation | ir.OpView) -> None:
        self.operation: ir.Operation = operation.operation

    @classmethod
    def _create(
        cls,
        operands: Sequence[ir.Value],
        results: Sequence[ir.Type] = (),
        attributes: Mapping[str, ir.Attribute] | None = None,
    ) -> Self:
        return cls(
            ir.Operation.create(cls.name, list(results), list(operands), attributes, None, len(cls.region_names))
        )

    @property
    def operands(self) -> list[ir.Value]:
        return list(self.operation.operands)

    @property
    def result(self) -> ir.Value:
        return self.operation.result

    @property
    def body(self) -> ir.Block:
        return self.operation.regions[0].blocks[0]

    def _has(self, name: str) -> bool:
        return name in self.operation.attributes

    def _integer(self, name: str) -> int:
        return int(self.operation.attributes[name].value)

    def _integers(self, name: str) -> tuple[int, ...]:
        return tuple(self.operation.attributes[name])

    def _string(self, name: str) -> str:
        return str(self.operation.attributes[name].value)


def segments(*sizes: int) -> ir.Attribute:
    """How many values each declared operand or result has. An op with several of variable length must say."""
    return ir.DenseI32ArrayAttr.get(list(sizes))


def filled(count: int, slots: int) -> list[int]:
    """The segment sizes of `slots` slots that hold `count` values."""
    return [1] * count + [0] * (slots - count)


OpT = TypeVar("OpT", bound=Op)


class Dialect:
    def __init__(self, name: str) -> None:
        self.name = name
        self.ops: dict[str, type[Op]] = {}

    def op(self, mnemonic: str) -> Callable[[type[OpT]], type[OpT]]:
        def register(cls: type[OpT]) -> type[OpT]:
            cls.name = f"{self.name}.{mnemonic}"
            self.ops[cls.name] = cls
            return cls

        return register

    def declare(self) -> None:
        """Build this dialect's IRDL definition at the insertion point."""
        with ir.InsertionPoint(irdl.dialect(self.name).body):
            for name, cls in self.ops.items():
                with ir.InsertionPoint(irdl.operation_(name.partition(".")[2]).body):
                    _declare_signature(cls)


def _declare_signature(cls: type[Op]) -> None:
    for declare, spec in ((irdl.operands_, cls.operand_spec), (irdl.results_, cls.result_spec)):
        if spec:
            variadicity = [getattr(irdl.Variadicity, each.variadicity) for each in spec.values()]
            declare([each.declare() for each in spec.values()], list(spec), variadicity)
    if cls.attribute_spec:
        irdl.attributes_([each.declare() for each in cls.attribute_spec.values()], list(cls.attribute_spec))
    if cls.region_names:
        irdl.regions_([irdl.region([], number_of_blocks=1) for _ in cls.region_names], list(cls.region_names))
