"""The conversions of narrow floats for NVIDIA GPUs, which convert two at once."""

from collections.abc import Callable
from dataclasses import dataclass

from mlir import ir

from tilemlir.dialects import build
from tilemlir.passes.xir.expand_conversions import E5M2, ExpandConversions
from tilemlir.passes.xir.lanes import Lanes, shuffle
from tilemlir.pipelines.common import llvm_ops, values
from tilemlir.pipelines.cuda.ptx import FP8_NAMES

CONVERTS_FP8 = 89
"""The least capability that has instructions for it."""


@dataclass(frozen=True)
class CudaExpandConversions(ExpandConversions):
    """As xir-expand-conversions, but pairs of bf16 stay packed: a shift and a mask widen one, and a CVT narrows one.

    From a `capability` of 89 a CVT converts a pair of fp8. Before that, a pair is widened within one register.
    """

    name = "cuda-expand-conversions"
    capability: int = 80

    def widen_fp8(self, bits: Lanes, format: str) -> Lanes:
        def pair(first: ir.Value, second: ir.Value) -> ir.Value:
            both, halves = build.vector_of([first, second]), ir.VectorType.get([2], ir.F16Type.get())
            if self.capability >= CONVERTS_FP8:
                name = f"llvm.nvvm.{FP8_NAMES[format]}x2.to.f16x2.rn"
                return llvm_ops.intrinsic(name, [_recast(both, build.integer(16))], [halves])[0]
            spread = shuffle(bits.constants.get(0, both.type), both, (0, 2, 1, 3))
            word = bits.wrap(_recast(spread, build.integer(32)))
            if format == E5M2:
                return _recast(word.value, halves)
            size = word >> 1 & 0x3F803F80  # Only a NaN's carries into the top bit of the exponent.
            word = word & 0x80008000 | size | size + 0x800080 & 0x40004000
            return (bits.wrap(_recast(word.value, halves)) * 256.0).value

        return bits.wrap(_by_pairs(bits.value, pair)).convert("arith.extf", ir.F32Type.get())

    def narrow_fp8(self, x: Lanes, format: str) -> Lanes:
        def pair(first: ir.Value, second: ir.Value) -> ir.Value:
            name = f"llvm.nvvm.ff.to.{FP8_NAMES[format]}x2.rn"
            (both,) = llvm_ops.intrinsic(name, [second, first], [build.integer(16)])
            return _recast(both, ir.VectorType.get([2], build.integer(8)))

        return x.wrap(_by_pairs(x.value, pair)) if self.capability >= CONVERTS_FP8 else super().narrow_fp8(x, format)

    def widen_bf16(self, bits: Lanes) -> Lanes:
        type = bits.value.type
        if not isinstance(type, ir.VectorType) or type.shape[0] % 2 or _is_gathered(bits.value):
            return super().widen_bf16(bits)
        count = type.shape[0] // 2
        pairs = bits.wrap(build.op("vector.bitcast", bits.value, type=ir.VectorType.get([count], build.integer(32))))
        positions = [pair + half for pair in range(count) for half in (0, count)]
        return bits.wrap(shuffle((pairs << 16).value, (pairs & 0xFFFF0000).value, positions)).as_float()

    def narrow_bf16(self, x: Lanes) -> Lanes:
        return x.convert("arith.truncf", ir.BF16Type.get()).bits()


def _is_gathered(vector: ir.Value) -> bool:
    """Whether each element came to a register of its own."""
    source = build.defining_op(vector)
    while source is not None and source.name == "arith.select":
        source = build.defining_op(source.operands[1])
    first = (
        build.defining_op(source.operands[0]) if source is not None and source.name == "vector.from_elements" else None
    )
    return first is not None and first.name != "vector.extract"


def _by_pairs(value: ir.Value, convert: Callable[[ir.Value, ir.Value], ir.Value]) -> ir.Value:
    """`convert` makes a vector of two from two scalars. An odd last element is its own partner."""
    given = values.elements(value)
    pairs = zip(given[::2], [*given[1::2], given[-1]], strict=False)
    results = [each for pair in pairs for each in values.elements(convert(*pair))][: len(given)]
    return build.vector_of(results) if isinstance(value.type, ir.VectorType) else results[0]


def _recast(value: ir.Value, type: ir.Type) -> ir.Value:
    """From a vector to an integer of the same bits, or back."""
    if isinstance(type, ir.VectorType):
        return build.op("vector.bitcast", build.vector_of([value]), type=type)
    return build.extract(build.op("vector.bitcast", value, type=ir.VectorType.get([1], type)), 0)
