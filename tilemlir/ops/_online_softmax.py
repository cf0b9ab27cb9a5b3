"""A softmax that sees each tile of keys once, for all forms of attention."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import tilemlir as tm
from tilemlir.ops._calling import runs_on_a_gpu
from tilemlir.ops._matmul import multiply
from tilemlir.ops._scoring import Scoring, kept_keys, key_bounds, masked, only_kept, scaled
from tilemlir.runtime import allocation
from tilemlir.runtime.arrays import describe

_SPLIT = 1024
_MERGED_AT_ONCE = 4
_FEW_PROGRAMS, _MOST_SPLIT_SUMS = 48, 1 << 24
_LOG2E = 1 / math.log(2)
# A sum with this is rounded to a multiple of 2**-10.
_SHIFTER = 1.5 * 2**13


class Queries(NamedTuple):
    """A tile of them, in a kernel."""

    rows: Any
    head: Any
    place: Any
    """Their subscript in the result, without its last axis."""
    own: Any
    """The key of the first row's query, of each row's, and one more than the last's."""
    read: Any
    """Gives their products with a range of keys, and those keys' values."""
    mask: Any = None
    """Gives the mask's part for a range of keys."""


@tm.function
def attend(queries: Queries, keys: Any, width: int, dtypes: Any, scoring: Any, splits: Any, finish: Any) -> None:
    """Calls `finish` with the results and the log-sum-exps. `dtypes` are of the weights and their sums.

    `splits` come from `in_splits`, whose first launch only stores each split's sums, and whose second merges them.
    With None a program takes the splits in turn, and with False there is only one.
    """
    scoring, (first, _, end) = Scoring(*scoring), queries.own
    start, stop = key_bounds(first, end, keys, scoring)

    def summed(split: Any) -> Any:
        low = split * _SPLIT if scoring.window is None else tm.maximum(start, split * _SPLIT)
        return _sums(queries, low, tm.minimum(stop, (split + 1) * _SPLIT), width, dtypes, scoring)

    def stored(split: Any) -> Any:
        parts = zip(splits, (-math.inf, 0, 0), strict=False)
        return [tm.where(split * _SPLIT < stop, each[split, *queries.place, ...], nothing) for each, nothing in parts]

    if not scoring.is_native or splits is False:
        sums = _sums(queries, start, stop, width, dtypes, scoring)
        finish(*_finished(sums, queries.head, scoring))
    elif splits is None or splits[-1]:
        of_split, at_once = (summed, 1) if splits is None else (stored, _MERGED_AT_ONCE)
        sums = _merged(
            _nothing(queries.rows, width, dtypes[1]), of_split, start // _SPLIT, tm.cdiv(stop, _SPLIT), at_once
        )
        finish(*_finished(sums, queries.head, scoring))
    else:
        for split in tm.parallel(splits[0].shape[0]):
            if start // _SPLIT <= split < tm.cdiv(stop, _SPLIT):
                for array, part in zip(splits, summed(split), strict=False):
                    array[split, *queries.place, ...] = part


def in_splits(
    launch: Callable[[Any], None], out: Any, programs: float, keys: int, scoring: Scoring, dtype: Any
) -> None:
    """Launches a kernel that calls `attend`. Where a GPU would be short of programs, each split of keys gets one."""
    shape = (tm.cdiv(keys, _SPLIT), *describe(out, "out").shape)
    is_few = programs <= _FEW_PROGRAMS and shape[0] > 1 and math.prod(shape) <= _MOST_SPLIT_SUMS
    if not (scoring.is_native and is_few and runs_on_a_gpu(out)):
        launch(None if scoring.is_native and shape[0] > 1 else False)
        return
    sums = [allocation.allocate(out, each, dtype) for each in (shape[:-1], shape[:-1], shape)]
    for merges in (False, True):
        launch((*sums, merges))


def rows_of_a_program(tile: Any, splits: Any) -> int | None:
    """The size of a kernel's tiles of queries. A merge has no product, so each row can have a program."""
    return 1 if splits and splits[-1] else None if tile is None else int(tile)


@tm.function
def _sums(queries: Queries, start: Any, stop: Any, width: int, dtypes: Any, scoring: Scoring) -> Any:
    """Over some keys: the greatest scores, the sums of the weights from there, and those of the weighted values."""
    (rows, _, _, own, read, mask), (narrow, dtype) = queries, dtypes
    held = tm.f16 if narrow.itemsize == 1 else narrow
    is_brief = scoring.is_native and narrow.itemsize <= 2 and dtype == tm.f32
    late = scoring.scale if is_brief and scoring.is_scale_late else None
    top, total, result = _nothing(rows, width, dtype)
    for n in tm.pipeline(tm.tiles(stop, start=start)):
        scores, values = read(n)
        kept, added = kept_keys(n, own[1], scoring, mask)
        if mask is not None or scoring.is_aligned:
            values = only_kept(values, kept)
        scores = scaled(scores, kept, added, scoring) if late is None else masked(scores, kept)
        previous, top = top, tm.maximum(top, tm.max(scores, axis=1))
        base = _finite(top)
        gaps = scores - base[:, None]
        weights = _brief_exp(gaps, late).astype(held) if is_brief else tm.exp(gaps)
        fading = tm.exp(_times(previous - base, late))
        total = total * fading + tm.sum(weights.astype(dtype), axis=1)
        result = multiply(weights.astype(held), values, result * fading[:, None])
    return _times(top, late), total, result


def _nothing(rows: Any, width: int, dtype: tm.DType) -> tuple[Any, Any, Any]:
    return tm.full((rows,), -math.inf, dtype), tm.zeros((rows,), dtype), tm.zeros((rows, width), dtype)


@tm.function
def _merged(nothing: Any, of_split: Any, first: Any, end: Any, at_once: int) -> Any:
    """A trip asks for several splits `at_once`, so that their loads overlap. One past the end changes no bit."""
    top, total, result = nothing
    for step in tm.serial(tm.cdiv(end - first, at_once)):
        for own_top, own_total, own_result in [of_split(first + step * at_once + each) for each in range(at_once)]:
            previous, top = top, tm.maximum(top, own_top)
            fading, share = tm.exp(previous - _finite(top)), tm.exp(own_top - _finite(top))
            total = tm.fma(own_total, share, total * fading)
            result = tm.fma(own_result, share[:, None], result * fading[:, None])
    return top, total, result


def _finished(sums: Any, head: Any, scoring: Scoring) -> tuple[Any, Any]:
    (top, total, result), sinks = sums, scoring.sinks
    # A split with no kept key adds 0, which must not be what makes a -0 positive.
    result = result + 0.0 if scoring.is_native else result
    if sinks is None:
        return result * tm.where(total == 0, 0, 1 / total)[:, None], top + tm.log(total)
    sink = sinks[head].astype(top.dtype)
    base = _finite(tm.maximum(top, sink))
    fading = tm.exp(top - base)
    total = total * fading + tm.exp(sink - base)
    return result * tm.where(total == 0, 0, fading / total)[:, None], base + tm.log(total)


def _brief_exp(x: Any, scale: Any) -> Any:
    """`exp(x * scale)` within 2**-11.5, and 0 below 2**-126. Rounded to 16 bits, it is what a GPU's exp2 gives too."""
    power = tm.fma(x, _times(_LOG2E, scale), _SHIFTER) - _SHIFTER
    return tm.where(power < -126, 0, tm.exp2(power))


def _times(x: Any, scale: Any) -> Any:
    return x if scale is None else x * scale


def _finite(top: Any) -> Any:
    return tm.where(top == -math.inf, 0, top)
