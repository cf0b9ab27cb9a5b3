"""What all forms of attention share around their softmax: their keywords, and which keys a query keeps."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tilemlir as tm
from tilemlir.language.promotion import summing_dtype
from tilemlir.ops._calling import Result, Shape, flag, floats, number, produce, produce_both, require_shape
from tilemlir.runtime import settings
from tilemlir.runtime.array import refusal
from tilemlir.runtime.arrays import describe

FEW_QUERIES = 256
"""Up to this many, the heads that share keys are rows of one tile, and share each pass over the keys too."""
_LONGEST_WINDOW = 1 << 60
_REPRODUCIBLE_TILE = 128


class Scoring(NamedTuple):
    """How a query weighs its keys."""

    causal: bool
    scale: float
    window: int | None
    softcap: float | None
    sinks: Any
    is_aligned: bool
    """Whether a window's tiles start where those of all the keys would, so that other queries change no bit."""
    is_native: bool
    """Whether keys are summed in fixed splits, and weights for 16 bits have a rounded exponent."""
    is_scale_late: bool
    """Whether the scale then joins that exponential's own factor, which a precise kernel would not do by itself."""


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
    is_aligned, is_native = window is not None and bool(mode), isinstance(mode, str)
    is_scale_late = is_native and softcap is None and 2**-32 < scale < 2**32
    return Scoring(causal, scale, window, softcap, sinks, is_aligned, is_native, is_scale_late)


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
def key_bounds(first: Any, end: Any, keys: Any, scoring: Scoring) -> tuple[Any, Any]:
    oldest = 0 if scoring.window is None else max(0, first + 1 - scoring.window)
    start = oldest - oldest % _REPRODUCIBLE_TILE if scoring.is_aligned else oldest
    return start, min(keys, end) if scoring.causal else keys


def key_range(first: Any, end: Any, keys: Any, scoring: Scoring) -> Any:
    """The tiles of the keys that some queries may keep, whose own keys are those from `first` to `end`."""
    start, stop = key_bounds(first, end, keys, scoring)
    return tm.tiles(stop, start=start)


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
    return masked(scores if added is None else scores + added.astype(scores.dtype), kept)


def masked(scores: Any, kept: Any) -> Any:
    return scores if kept is None else tm.where(kept, scores, -math.inf)


def only_kept(rows: Any, kept: Any) -> Any:
    """Zeros for the keys or values that no query keeps. A weight of 0 would not stop a NaN there."""
    return tm.where(tm.max(kept, axis=0)[:, None], rows, 0)
