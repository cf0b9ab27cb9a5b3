"""Draws tokens with no sort.

Each token's weight is divided by exponential noise, and the largest quotient among the kept tokens wins. The kept ones
are the first in the order of their logits. So where the winner of a race is not kept, the race is run again among
those ahead of it, with the same noise. The noise follows from the seed and the token, so every way to the winner
finds the same one.
"""

import math
import operator
from typing import Any

import tilemlir as tm
from tilemlir.ops._calling import Setting, Shape, floats, integers, is_number, number, op, require_shape, widened
from tilemlir.ops._ordering import produce_indices
from tilemlir.runtime import allocation
from tilemlir.runtime.array import refusal

# A `top_k` up to the first is found by selection. In an array, those up to the second are.
_MOST_SELECTED, _SELECTED_FOR_ARRAYS = 1024, 64
_COLDEST = 1e-30
_STEP = 2.0**-24
"""Between the values of `tm.rand`."""


def _of_row(setting: Any, row: Any) -> Any:
    return setting if not hasattr(setting, "size") else setting[row if setting.ndim else ()]


def _logits_of(logits: Any, row: Any) -> Any:
    values = widened(logits[row, :])
    return tm.where(tm.isnan(values), -math.inf, values)


def _entrants(logits: Any, row: Any, values: Any, tokens: Any, settings: Any) -> Any:
    """Each token's weight, with 1 for the likeliest, and its result in the race."""
    seed, temperature, _, _, min_p = (_of_row(each, row) for each in settings)
    top, is_warm = tm.max(values), temperature >= _COLDEST
    weights = tm.exp((values - top) * tm.where(is_warm, 1 / temperature, math.inf).astype(values.dtype))
    weights = tm.where(values == top, 1, tm.where(weights > 0, weights, 0))
    place = 0
    for index, extent in zip(row, logits.shape, strict=False) if not getattr(settings[0], "ndim", 0) else ():
        place = place * extent + index
    # One more number gives the noise 48 bits, without which a rare token would never win.
    first = place * (logits.shape[-1] + 1)
    uniform = tm.rand(seed, first + 1 + tokens) + (1 - tm.rand(seed, first)) * _STEP
    race = weights / tm.where(is_warm, -tm.log1p(-tm.minimum(uniform, 1 - _STEP)), 1)
    return weights, race if min_p is None else tm.where((weights < min_p) & (weights < 1), 0, race)


def _ahead(values: Any, place: Any, value: Any) -> Any:
    return (values > value) | ((values == value) & (tm.arange(values.shape[0], dtype=tm.i32) < place.astype(tm.i32)))


def _mass_allowed(top_p: Any, total: Any) -> Any:
    """The mass ahead of a kept token is less than this."""
    return math.inf if top_p is None else tm.where(top_p < 1, top_p * total, math.inf)


@tm.function
def _mass_of_top(weights: Any, k: Any) -> Any:
    """Of the first `k` tokens. Weights are ordered as their bits are, so the last one's is found bit by bit."""
    bits, cut = tm.bitcast(weights.astype(tm.f32), tm.i32), tm.zeros((), tm.i32)
    for step in tm.serial(30):
        trial = cut | (1 << (29 - step)).astype(tm.i32)
        cut = tm.where(tm.sum(bits >= trial) >= k, trial, cut)
    return tm.sum(tm.where(bits > cut, weights, 0)) + (k - tm.sum(bits > cut)) * tm.bitcast(cut, tm.f32)


@tm.kernel
def _likeliest(logits: Any, out: Any) -> None:
    for row in tm.parallel(logits.shape[:-1]):
        out[row] = tm.argmax(_logits_of(logits, row), 0)


@tm.kernel
def _among_few(logits: Any, out: Any, settings: Any, few: int) -> None:
    """Right for the rows whose `top_k` is at most `few`."""
    for row in tm.parallel(logits.shape[:-1]):
        values, tokens = tm.topk(_logits_of(logits, row), int(few))
        weights, race = _entrants(logits, row, values, tokens, settings)
        top_k, top_p = (_of_row(each, row) for each in settings[2:4])
        places = tm.arange(int(few))
        is_kept = places < top_k
        if top_p is not None:
            masses = tm.cumsum(weights := tm.where(is_kept, weights, 0))
            is_kept &= tm.gather(masses, places - 1) < _mass_allowed(top_p, masses[-1])
        out[row] = tokens[tm.argmax(tm.where(is_kept, race, 0), 0)]


@tm.kernel
def _first_race(logits: Any, out: Any, is_open: Any, settings: Any) -> None:
    """For no `top_k`. Most first winners are kept, and with no loop here a few rows can use the whole machine."""
    for row in tm.parallel(logits.shape[:-1]):
        values = _logits_of(logits, row)
        weights, race = _entrants(logits, row, values, tm.arange(values.shape[0]), settings)
        winner = tm.argmax(race, 0)
        out[row] = winner
        if is_open is not None:
            mass = tm.sum(tm.where(_ahead(values, winner, widened(logits[row, winner])), weights, 0))
            is_open[row] = ~(mass < _mass_allowed(_of_row(settings[3], row), tm.sum(weights)))


@tm.kernel
def _all_races(logits: Any, out: Any, is_open: Any, settings: Any, few: int) -> None:
    """For the rows that are open, or else for those whose `top_k` is not from 1 to `few`."""
    words = int(logits.shape[-1])
    for row in tm.parallel(logits.shape[:-1]):
        top_k, top_p = (_of_row(each, row) for each in settings[2:4])
        most = words if top_k is None else tm.where((top_k > 0) & (top_k < words), top_k, words).astype(tm.i64)
        if most > few if is_open is None else is_open[row]:
            values = _logits_of(logits, row)
            weights, race = _entrants(logits, row, values, tm.arange(words), settings)
            total = tm.sum(weights)
            if top_p is not None and top_k is not None and top_p < 1 and most < words:
                total = _mass_of_top(weights, most)
            allowed, winner = _mass_allowed(top_p, total), tm.argmax(race, 0)
            while True:
                is_ahead = _ahead(values, winner, values[winner])
                count = tm.sum(is_ahead)
                if count == 0 or (count < most and tm.sum(tm.where(is_ahead, weights, 0)) < allowed):
                    break
                winner = tm.argmax(tm.where(is_ahead, race, -1), 0)
            out[row] = winner


@op
def sample(
    logits: Any,
    seed: Setting,
    temperature: Setting = 1.0,
    top_k: Setting = None,
    top_p: Setting = None,
    min_p: Setting = None,
    *,
    out: Any = None,
) -> Any:
    """An `i64` token for each row, drawn from `softmax(logits / temperature)` after the cuts, in their order.

    Each setting is a number, or an array with one for each row. A temperature of 0 gives the likeliest token.
    """
    *leading, words = shape = floats(logits, "logits").shape
    if not words:
        raise refusal("logits", f"has the shape {shape}, and an empty axis has no token to draw")
    rows = tuple(leading)
    seed, temperature, top_k, top_p, min_p = checked_settings(rows, seed, temperature, top_k, top_p, min_p)
    top_k = None if is_number(top_k) and not 0 < top_k < words else top_k
    top_p = None if is_number(top_p) and top_p == 1 else top_p
    settings = seed, temperature, top_k, top_p, min_p

    def run(out: Any) -> None:
        if is_number(temperature) and temperature < _COLDEST:
            _likeliest(logits, out)
        elif top_k is None:
            is_open = None if top_p is None else allocation.allocate(logits, rows, tm.bool)
            _first_race(logits, out, is_open, settings)
            if top_p is not None:
                _all_races(logits, out, is_open, settings, 0)
        elif not is_number(top_k):
            _among_few(logits, out, settings, few := min(words, _SELECTED_FOR_ARRAYS))
            _all_races(logits, out, None, settings, few * (few < words))
        elif top_k <= _MOST_SELECTED:
            _among_few(logits, out, settings, min(words, 1 << (top_k - 1).bit_length()))
        else:
            _all_races(logits, out, None, settings, 0)

    return produce_indices(run, out, rows, logits, -1, [each for each in settings if not is_number(each)])


def checked_settings(rows: Shape | None, seed: Any, temperature: Any, top_k: Any, top_p: Any, min_p: Any) -> Any:
    """With no `rows`, only the numbers are checked."""

    def checked(value: Any, name: str, kind: Any, low: float, high: float, wanted: str) -> Any:
        if value is None and name not in ("seed", "temperature"):
            return None
        if not is_number(value):
            if rows is not None and kind(value, name, 0).shape:
                require_shape(value, name, rows)
            return value
        is_whole = not isinstance(value, bool | float) and (type(value) is int or hasattr(value, "__index__"))
        if (kind is integers and not is_whole) or not low <= (value if is_whole else number(value, name)) <= high:
            raise refusal(name, f"must be {wanted}, or an array with one for each row, not {value!r}")
        return number(value, name) if kind is floats else value if type(value) is int else operator.index(value)

    seed = checked(seed, "seed", integers, -(2**63), 2**64 - 1, "an integer of at most 64 bits")
    return (
        seed - 2**64 if is_number(seed) and seed >= 2**63 else seed,
        checked(temperature, "temperature", floats, 0, 1e38, "a finite number from 0 up"),
        checked(top_k, "top_k", integers, 0, 2**63 - 1, "an integer from 0 up"),
        checked(top_p, "top_p", floats, 0, 1, "a number from 0 to 1"),
        checked(min_p, "min_p", floats, 0, 1, "a number from 0 to 1"),
    )
