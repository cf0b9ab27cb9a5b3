"""Builders for what the CUDA passes share: address spaces and inline PTX."""

from collections.abc import Sequence

from mlir import ir

from tilemlir.dialects import build
from tilemlir.dialects.xir.gpu_ops import MMA_FORMATS
from tilemlir.pipelines.common import llvm_ops

WARP_LANES = 32
GLOBAL, SHARED = 1, 3
FP8_NAMES = {"f8E4M3FN": "e4m3", "f8E5M2": "e5m2"}
_REGISTERS = {"i1": "b", "i16": "h", "i32": "r", "i64": "l", "f32": "f", "f64": "d"}
_REGISTERS |= {"!llvm.ptr": "l", f"!llvm.ptr<{GLOBAL}>": "l", f"!llvm.ptr<{SHARED}>": "r"}


def pointer(space: int) -> ir.Type:
    return ir.Type.parse(f"!llvm.ptr<{space}>")


def space_of(address: ir.Value) -> str:
    """As PTX spells it."""
    return "shared" if address.type == pointer(SHARED) else "global"


def reinterpret(value: ir.Value, type: ir.Type) -> ir.Value:
    return value if value.type == type else build.op("llvm.bitcast", value, type=type)


def unpack(struct: ir.Value, types: Sequence[ir.Type]) -> list[ir.Value]:
    return [llvm_ops.member(struct, position, type) for position, type in enumerate(types)]


def struct_of(types: Sequence[ir.Type]) -> ir.Type:
    return ir.Type.parse(f"!llvm.struct<({', '.join(map(str, types))})>")


def assemble(
    text: str, operands: Sequence[ir.Value], results: Sequence[ir.Type] = (), initial: Sequence[ir.Value] = ()
) -> list[ir.Value]:
    """Inline PTX, which LLVM neither moves nor removes. `$0`, `$1`... name the results and then the operands.

    The results' registers start with the values in `initial`, if there are any.
    """
    outputs = [f"={_REGISTERS[str(type)]}" for type in results]
    inputs = [*(_REGISTERS[str(operand.type)] for operand in operands), *map(str, range(len(initial)))]
    attributes = {
        "asm_string": ir.StringAttr.get(text),
        "constraints": ir.StringAttr.get(",".join([*outputs, *inputs])),
        "has_side_effects": ir.UnitAttr.get(),
    }
    types = [struct_of(results)] if len(results) > 1 else list(results)
    operation = ir.Operation.create("llvm.inline_asm", types, [*operands, *initial], attributes)
    return unpack(operation.result, results) if len(results) > 1 else list(operation.results)


def registers(first: int, count: int) -> str:
    """Operands of inline PTX, as a vector if there are several."""
    names = ", ".join(f"${number}" for number in range(first, first + count))
    return f"{{{names}}}" if count > 1 else names


def guarded(text: str, operands: Sequence[ir.Value], mask: ir.Value | None) -> None:
    """One instruction without results, under a predicate if there is a mask."""
    if mask is None:
        assemble(text, operands)
    else:
        assemble(f"@${len(operands)} {text}", [*operands, mask])


def mma_types(format: str) -> tuple[int, str, str]:
    """The terms of one matrix instruction, and the names of its accumulator's and its operands' types."""
    size, accumulator = MMA_FORMATS[format]
    return 32 // size, accumulator.replace("i", "s"), FP8_NAMES.get(format, format.replace("i", "s"))
