"""Products of 8-bit matrices that have a scale for the whole, for each row or column, or for each block."""

import math
from typing import Any

import tilemlir as tm
from tilemlir.ops._calling import op, produce
from tilemlir.quant._blocks import block_shape, even_block
from tilemlir.runtime.array import refusal
from tilemlir.runtime.arrays import describe

_VALUES = (tm.f8e4m3, tm.f8e5m2, tm.i8)
_LONGEST_STEP, _SHORTEST_STEP = 128, 16
# More products of bytes could overflow i32.
_MOST_TERMS_OF_BYTES = (1 << 17) - 1


def _part(position: Any, size: int | None) -> Any:
    return 0 if size is None else position // size


def _step(*blocks: int | None) -> int | None:
    """The longest tile that never crosses the edge of a block, unless the planner may choose."""
    common = math.gcd(*(each or 0 for each in blocks))
    return max(size for size in range(1, _LONGEST_STEP + 1) if common % size == 0) if common else None


@tm.kernel
def _scaled_matmul(a: Any, b: Any, a_scale: Any, b_scale: Any, out: Any, blocks: Any, is_deep: bool) -> None:
    rows, a_terms, b_terms, columns = (None if each is None else int(each) for each in blocks)
    step, width = _step(a_terms, b_terms, _LONGEST_STEP * is_deep), _step(columns)
    # In the loop, a tile within one block of columns saves a multiplication for each output.
    width = width if step and width and width >= _LONGEST_STEP // 2 else None

    def left(m: Any, term: Any) -> Any:
        return a_scale[_part(m.index[:, None], rows), _part(term, a_terms)].astype(tm.f32)

    def right(term: Any, n: Any) -> Any:
        return b_scale[_part(term, b_terms), _part(n.start if width else n.index[None, :], columns)].astype(tm.f32)

    for m, n in tm.parallel(tm.tiles(out.shape[0]), tm.tiles(out.shape[1], width)):
        total = tm.zeros((m, n), tm.i32 if step is None and a.dtype == b.dtype == tm.i8 else tm.f32)
        for k in tm.pipeline(tm.tiles(a.shape[1], step if step and step >= _SHORTEST_STEP else None)):
            if step is None:
                total = tm.mma(*_alike(a[m, k], b[k, n]), total)
            elif step >= _SHORTEST_STEP:
                scales = left(m, k.start) * right(k.start, n)
                total += tm.mma(*_alike(a[m, k], b[k, n])).astype(tm.f32) * scales
            else:
                total = tm.mma(a[m, k] * left(m, k.index[None, :]), b[k, n] * right(k.index[:, None], n), total)
        out[m, n] = total if step else total.astype(tm.f32) * (left(m, 0) * right(0, n))


def _alike(a: Any, b: Any) -> tuple[Any, Any]:
    """f16 holds every value of each."""
    return (a, b) if a.dtype == b.dtype else (a.astype(tm.f16), b.astype(tm.f16))


@op
def scaled_matmul(
    a: Any, b: Any, a_scale: Any, b_scale: Any, *, a_block: Any = None, b_block: Any = None, out: Any = None
) -> Any:
    """`(a * a_scale) @ (b * b_scale)` in bf16, for fp8 or int8 matrices. A scale covers one block of its matrix."""
    left, right = _matrix(a, "a"), _matrix(b, "b")
    if left[1] != right[0]:
        raise refusal("b", f"has the shape {right}, which does not multiply the shape {left} of `a`")
    blocks = (*_block("a", left, a_scale, a_block), *_block("b", right, b_scale, b_block))
    is_deep = left[1] > _MOST_TERMS_OF_BYTES and describe(a, "a").dtype == tm.i8

    def run(out: Any) -> None:
        _scaled_matmul(a, b, a_scale, b_scale, out, blocks, is_deep)

    return produce(run, out, (left[0], right[1]), tm.bf16, (), [a, b, a_scale, b_scale])


def _matrix(array: Any, name: str) -> tuple[int, ...]:
    _, dtype, shape = describe(array, name)
    if dtype not in _VALUES:
        raise refusal(name, f"must hold float8_e4m3fn, float8_e5m2 or int8, not {dtype.numpy_name}: see ops.matmul")
    if len(shape) != 2:
        raise refusal(name, f"must have 2 axes, and has the shape {shape}")
    return shape


def _block(name: str, shape: tuple[int, ...], scale: Any, block: Any) -> list[int | None]:
    """The rows and the columns that share a scale. None is the whole axis."""
    _, dtype, counts = describe(scale, f"{name}_scale")
    if dtype.kind != "float" or len(counts) != 2:
        raise refusal(f"{name}_scale", f"must hold floats and have 2 axes, not {dtype.name} and the shape {counts}")
    if block is None:
        axes = zip(shape, counts, ("rows", "columns"), strict=True)
        block = [even_block(extent, count, f"{name}_scale", axis, f"{name}_block") for extent, count, axis in axes]
    else:
        block = block_shape(block, f"{name}_block")
        if (wanted := tuple(map(tm.cdiv, shape, block))) != counts:
            cause = f"for blocks of {block} in the shape {shape} of `{name}`"
            raise refusal(f"{name}_scale", f"must have the shape {wanted} {cause}, not {counts}")
    return [size if count > 1 and size else None for size, count in zip(block, counts, strict=True)]
