"""Matrix multiplication of tiles."""

from tilemlir import dtypes
from tilemlir.dtypes import DType
from tilemlir.errors import TraceError
from tilemlir.language.conversion import as_tile, convert
from tilemlir.language.primitives import emit
from tilemlir.language.promotion import common_dtype, computing_dtype, promote
from tilemlir.language.session import current
from tilemlir.language.shapes import broadcast_axes, broadcast_to, mismatch
from tilemlir.language.values import Operand, Tile

# No product takes these as they are. Each value is exact in the other dtype.
_WIDER = {dtypes.u4: dtypes.u8, dtypes.i4: dtypes.i8, dtypes.f4e2m1: dtypes.f16, dtypes.f8e8m0: dtypes.f32}


def mma(a: Tile, b: Tile, acc: Operand = 0, strict: bool = False, precision: str | None = None) -> Tile:
    """`acc + a @ b`, batched over the leading axes, which broadcast.

    Floats accumulate in at least f32, and integers in at least 32 bits. `strict` asks for one fused multiply-add a
    term, in ascending k. `precision="tf32"` lets a target round f32 operands to TF32.
    """
    session = current()
    left, right, seed = as_tile(a), as_tile(b), as_tile(acc)
    _check_operands(left, right)
    if precision not in (None, "tf32"):
        raise TraceError(f'precision is None or "tf32", not {precision!r}')
    if precision and (strict or left.storage is not dtypes.f32):
        raise TraceError('precision="tf32" needs f32 operands, and cannot be strict')
    if wider := _WIDER.get(left.storage):
        left, right = convert(left, wider), convert(right, wider)
    session.precise |= bool(strict)
    (rows, terms), columns = left.axes[-2:], right.axes[-1]
    session.affects_rounding(terms)
    batch = broadcast_axes(left.axes[:-2], right.axes[:-2], seed.axes[:-2])
    dtype = _accumulator(left, seed)
    if dtype.kind == "float" and left.storage.kind != "float":
        left, right = convert(left, dtype), convert(right, dtype)
    operands = [
        broadcast_to(left, (*batch, rows, terms)),
        broadcast_to(right, (*batch, terms, columns)),
        broadcast_to(convert(seed, dtype), (*batch, rows, columns), "the accumulator"),
    ]
    order = "strict" if strict else _order(session.reproducible, left.storage, dtype)
    return emit("mma", operands, dtype, operands[2].axes, order, bool(precision) and not order)


def _order(mode: bool | str, operands: DType, sums: DType) -> str | None:
    """That in which reproducible mode adds the terms. Sums of integers are the same in any."""
    if not mode or sums.kind != "float":
        return None
    return mode if isinstance(mode, str) and operands.itemsize <= 2 and sums is dtypes.f32 else "strict"


def _check_operands(left: Tile, right: Tile) -> None:
    if left.ndim < 2 or right.ndim < 2:
        raise TraceError(
            f"mma takes tiles with at least two axes, not the shapes {left.axes} and {right.axes}: "
            "make a vector a row with v[None, :], or a column with v[:, None]"
        )
    if left.storage is not right.storage:
        common = promote(left.storage, right.storage)
        raise TraceError(
            f"the operands of mma must share a dtype, and these are {left.storage} and {right.storage}: "
            f"convert with .astype({common!r})"
        )
    if left.storage is dtypes.bool:
        raise TraceError("mma does not take bool tiles: convert them with .astype(tm.i8)")
    if left.axes[-1] != right.axes[-2]:
        cause = f"mma contracts the last axis of {left.axes} with the last but one of {right.axes}, and they differ"
        raise mismatch(cause, left.axes[-1], right.axes[-2])


def _accumulator(operand: Tile, seed: Tile) -> DType:
    dtype = computing_dtype(common_dtype([operand, seed]))
    return dtypes.i32 if dtype.itemsize < 4 else dtype
