"""Tells when `xir.dot_pairs` is exact. It may flush subnormals, so it is used only on terms that can make none."""

from collections.abc import Callable, Sequence

from tilemlir.dialects import build
from tilemlir.passes.lowering.combiners import of_all_lanes
from tilemlir.passes.lowering.emitter import ZERO, Emitter, Packet, index

# A product of normal bf16 values is a multiple of 2 ** (their biased exponents' sum - 268). So is every rounded sum of
# such products, which from this sum on is therefore 0 or normal.
_LEAST_EXPONENTS = 142


def words_of(emit: Emitter, read: Callable[[Packet], Packet], first: Packet) -> Packet:
    """Two packets of bf16 terms from `first`, as one of words. `read` takes their positions."""
    with emit.vectors_of(2 * emit.width):
        bits = emit.vector(read(emit.lanes(first, emit.width)))
    return Packet("i32", build.op("vector.bitcast", bits, type=emit.type("i32", True)), 0, True)


def halves_of(emit: Emitter, words: Packet) -> list[Packet]:
    """The first and the second bf16 of each word, as f32."""
    halves = emit.apply("arith.shli", words, emit.number(16, "i32")), emit.both(words, emit.number(-1 << 16, "i32"))
    return [emit.apply("arith.bitcast", half, element="f32") for half in halves]


def least_exponent(emit: Emitter, reads: Sequence[Callable[[Packet], Packet]], stop: Packet) -> Packet:
    """No more than the biased exponent of any term before `stop` that is not 0. Each of `reads` gives a row."""
    top = emit.number(-1, "i16")

    def step(first: Packet, leasts: list[Packet]) -> list[Packet]:
        # Doubling drops the sign, and one less takes a zero to the top.
        keys = (emit.add(emit.add(bits, bits), top) for bits in (read(emit.lanes(first, emit.width)) for read in reads))
        return [emit.apply("arith.minui", least, key) for least, key in zip(leasts, keys, strict=True)]

    with emit.vectors_of(2 * emit.width):
        least, *others = emit.loop(ZERO, stop, emit.width, [top] * len(reads), step, True)
        for other in others:
            least = emit.apply("arith.minui", least, other)
        (least,) = of_all_lanes(emit, [least], lambda own, other: [emit.apply("arith.minui", *own, *other)])
        key = emit.apply("arith.extui", least, element="i64")
    return emit.apply("arith.shrui", key, index(8))


def makes_no_subnormals(emit: Emitter, left: Packet, right: Packet) -> Packet:
    """Of a dot product whose operands have these least exponents."""
    are_normal = emit.compare("sgt", emit.minimum(left, right), ZERO)
    return emit.both(are_normal, emit.compare("sge", emit.add(left, right), index(_LEAST_EXPONENTS)))
