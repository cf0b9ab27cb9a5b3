"""What all forms of attention share: their keywords, and a softmax that sees each tile of keys once."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tilemlir as tm
from tilemlir.language.promotion import summing_dtype
from tilemlir.ops._calling import Result, Shape, flag, floats, number, produce, produce_both, require_shape
from tilemlir.ops._matmul import multiply
from tilemlir.runtime import settings
from tilemlir.runtime.array import refusal
from tilemlir.runtime.arrays import describe

FEW_QUERIES = 256
"""Up to this many, the heads that share keys are rows of one tile, and share each pass over the keys too."""
_LONGEST_WINDOW = 1 << 60
_REPRODUCIBLE_TILE = 128
_LOG2E = 1 / math.log(2)
# A sum with this is an integer, whose low bits are the exponent field of 2 to the other term.
_SHIFTER = 1.5 * 2**23 + 127


class Scoring(NamedTuple):
    """How a query weighs its keys."""

    causal: bool
    scale: float
    window: int | None
    softcap: float | None
    sinks: Any
    is_aligned: bool
    """Whether a window's tiles start where those of all the keys would, so that other queries change no bit."""
    is_brief: bool
    """Whether weights that are rounded to 16 bits come from `_brief_exp`, since the hardware's is not portable."""


def default_scale(size: int) -> float:
    return float(max(1, size) ** -0.5)


def checked_scoring(causal: Any, scale: Any, window: Any, softcap: Any, sinks: Any, heads: int, size: int) -> Scoring:
    causal = flag(causal, "causal", ": a mask is passed as mask=")
    scale = default_scale(size) if scale is None else number(scale, "scale")
    if window is not None:
        if isinstance(window, bool) or not hasattr(window, "__index__") or operator.index(window) < 1:
            raise refusal("window", f"must be None or an integer from 1 up, not {window!r}")
        causal, window = True, min(operator.index(window), _LONGEST_WINDOW)
    if softcap is not None and not 0 < (softcap := number(softcap, "softcap")) < math.inf:
        raise refusal("softcap", f"must be None or a finite number above 0, not {softcap!r}")
    if sinks is not None:
        floats(sinks, "sinks")
        require_shape(sinks, "sinks", (heads,))
    mode = settings.CURRENT.get().reproducible
    return Scoring(causal, scale, window, softcap, sinks, window is not None and bool(mode), isinstance(mode, str))


def row_tile(rows: int) -> int | None:
    """A tile for all the rows, if they are few and reproducible mode would otherwise pad them to its fixed size."""
    fitting = (size for size in (16, 32, 64) if rows <= size and settings.CURRENT.get().reproducible)
    return next(fitting, None)


def group_size(heads: int, shared: int, name: str) -> int:
    """How many consecutive heads of `q` use each head of the argument `name`."""
    group = max(1, heads // max(1, shared))
    if group * shared != heads:
        raise refusal(name, f"has {shared} heads, which must divide the {heads} heads of `q`")
    return group


def produce_attention(
    run: Callable[[Any, Any], None],
    out: Any,
    return_lse: Any,
    shape: Shape,
    in_place: Sequence[Any],
    apart: Sequence[Any],
) -> Any:
    """`run` takes the array of the result, and that of the log-sum-exps or None. The first input is `q`."""
    dtype = describe((in_place or apart)[0], "q").dtype
    if not flag(return_lse, "return_lse"):
        return produce(lambda out: run(out, None), out, shape, dtype, in_place, apart)
    results = Result("result", shape, dtype, in_place), Result("log-sum-exp", shape[:-1], summing_dtype(dtype))
    return produce_both(run, out, results, [*in_place, *apart])


def stacked_heads(rows: Any, first: Any, stacked: int) -> tuple[Any, Any]:
    """The head and the query of each row, where a query has `stacked` rows."""
    return (first, rows) if stacked == 1 else (first * stacked + rows.index % stacked, rows.index // stacked)


@tm.function
def key_range(first: Any, end: Any, keys: Any, scoring: Scoring) -> Any:
    """The tiles of the keys that some queries may keep, whose own keys are those from `first` to `end`."""
    oldest = 0 if scoring.window is None else max(0, first + 1 - scoring.window)
    start = oldest - oldest % _REPRODUCIBLE_TILE if scoring.is_aligned else oldest
    return tm.tiles(min(keys, end) if scoring.causal else keys, start=start)


def kept_keys(n: Any, each: Any, scoring: Scoring, mask: Any) -> tuple[Any, Any]:
    """Which of a range's keys each query keeps, and what its mask adds to their scores. Either may be None."""
    kept, added = n.index <= each[:, None] if scoring.causal else None, None
    if scoring.window is not None:
        kept = kept & (n.index > (each - scoring.window)[:, None])
    if mask is not None:
        if (allowed := mask(n)).dtype != tm.bool:
            added, allowed = allowed, allowed != -math.inf
        kept = allowed if kept is None else allowed & kept
    return kept, added


def scaled(products: Any, kept: Any, added: Any, scoring: Scoring) -> Any:
    scale, softcap = scoring.scale, scoring.softcap
    scores = products * scale if softcap is None else tm.tanh(products * (scale / softcap)) * softcap
    scores = scores if added is None else scores + added.astype(scores.dtype)
    return scores if kept is None else tm.where(kept, scores, -math.inf)


@tm.function
def attend(
    read: Any, rows: Any, head: Any, own: Any, keys: Any, width: int, dtypes: Any, scoring: Any, mask: Any = None
) -> Any:
    """The results and the log-sum-exps of a tile of queries.

    `read` gives the products with a range of keys, and their values, and `mask` that part of the mask. `own` is the key
    of the first row's query, of each row's, and one more than the last's. `dtypes` are of the weights and their sums.
    """
    scoring, (first, each, end), (narrow, dtype) = Scoring(*scoring), own, dtypes
    top, total = tm.full((rows,), -math.inf, dtype), tm.zeros((rows,), dtype)
    result, sinks = tm.zeros((rows, width), dtype), scoring.sinks
    exp = _brief_exp if scoring.is_brief and narrow.itemsize <= 2 and dtype == tm.f32 else tm.exp
    for n in tm.pipeline(key_range(first, end, keys, scoring)):
        scores, values = read(n)
        kept, added = kept_keys(n, each, scoring, mask)
        if mask is not None or scoring.is_aligned:
            values = only_kept(values, kept)
        scores = scaled(scores, kept, added, scoring)
        previous, top = top, tm.maximum(top, tm.max(scores, axis=1))
        base = finite(top)
        weights, fading = exp(scores - base[:, None]), tm.exp(previous - base)
        total = total * fading + tm.sum(weights, axis=1)
        result = multiply(weights.astype(tm.f16 if narrow.itemsize == 1 else narrow), values, result * fading[:, None])
    if sinks is None:
        return result * tm.where(total == 0, 0, 1 / total)[:, None], top + tm.log(total)
    sink = sinks[head].astype(dtype)
    base = finite(tm.maximum(top, sink))
    fading = tm.exp(top - base)
    total = total * fading + tm.exp(sink - base)
    return result * tm.where(total == 0, 0, fading / total)[:, None], base + tm.log(total)


def _brief_exp(x: Any) -> Any:
    """For f32 up to 0, within 2**-13, in half the instructions of `tm.exp`. It is 1 at 0, and 0 below -87.7."""
    x = tm.maximum(x, -88.0)
    biased = tm.fma(x, _LOG2E, _SHIFTER)
    rest = tm.fma(x, _LOG2E, _SHIFTER - biased)
    significand = tm.fma(tm.fma(tm.fma(0.05500895, rest, 0.24221101), rest, 0.6932829), rest, 1.0)
    return significand * tm.bitcast(tm.bitcast(biased, tm.i32) << 23, tm.f32)


def finite(top: Any) -> Any:
    return tm.where(top == -math.inf, 0, top)


def only_kept(rows: Any, kept: Any) -> Any:
    """Zeros for the keys or values that no query keeps. A weight of 0 would not stop a NaN there."""
    return tm.where(tm.max(kept, axis=0)[:, None], rows, 0)
