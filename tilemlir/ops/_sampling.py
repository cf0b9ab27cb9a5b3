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
from tilemlir.language.promotion import summing_dtype
from tilemlir.ops._calling import Setting, Shape, floats, integers, is_number, number, op, widened
from tilemlir.ops._ordering import produce_indices
from tilemlir.runtime import allocation
from tilemlir.runtime.array import refusal

# A `top_k` up to the first is found by selection. In an array, those up to the second are.
_MOST_SELECTED, _SELECTED_FOR_ARRAYS = 1024, 64
_PIECE, _LONGEST_STEP = 1024, 8192
_COLDEST = 1e-30
_STEP = 2.0**-24
"""Between the values of `tm.rand`."""


def _of_row(setting: Any, row: Any) -> Any:
    return setting if not hasattr(setting, "size") else setting[row if setting.ndim else ()]


def _logits_at(logits: Any, row: Any, tokens: Any) -> Any:
    values = widened(logits[row, tokens])
    return tm.where(tm.isnan(values), -math.inf, values)


def _weights(values: Any, top: Any, temperature: Any) -> Any:
    """With 1 for the likeliest."""
    factor = tm.where(temperature >= _COLDEST, 1 / temperature, math.inf).astype(values.dtype)
    weights = tm.exp((values - top) * factor)
    return tm.where(values == top, 1, tm.where(weights > 0, weights, 0))


def _race(logits: Any, row: Any, tokens: Any, weights: Any, settings: Any) -> Any:
    seed, temperature, _, _, min_p = (_of_row(each, row) for each in settings)
    place = 0
    for index, extent in zip(row, logits.shape, strict=False) if not getattr(settings[0], "ndim", 0) else ():
        place = place * extent + index
    # One more number gives the noise 48 bits, without which a rare token would never win.
    first = place * (logits.shape[-1] + 1)
    uniform = tm.rand(seed, first + 1 + tokens) + (1 - tm.rand(seed, first)) * _STEP
    race = weights / tm.where(temperature >= _COLDEST, -tm.log1p(-tm.minimum(uniform, 1 - _STEP)), 1)
    return race if min_p is None else tm.where((weights < min_p) & (weights < 1), 0, race)


def _mass_allowed(top_p: Any, total: Any) -> Any:
    """The mass ahead of a kept token is less than this."""
    return math.inf if top_p is None else tm.where(top_p < 1, top_p * total, math.inf)


@tm.kernel
def _likeliest(logits: Any, out: Any) -> None:
    for row in tm.parallel(logits.shape[:-1]):
        out[row] = tm.argmax(_logits_at(logits, row, slice(None)), 0)


@tm.kernel
def _among_few(logits: Any, out: Any, settings: Any, few: int) -> None:
    """Right for the rows whose `top_k` is from 1 to `few`."""
    for row in tm.parallel(logits.shape[:-1]):
        values, tokens = tm.topk(_logits_at(logits, row, slice(None)), int(few))
        temperature, top_k, top_p = (_of_row(each, row) for each in settings[1:4])
        places = tm.arange(int(few))
        weights = tm.where(places < top_k, _weights(values, values[0], temperature), 0)
        if top_p is not None:
            masses = tm.cumsum(weights)
            weights = tm.where(tm.gather(masses, places - 1) < _mass_allowed(top_p, masses[-1]), weights, 0)
        out[row] = tokens[tm.argmax(_race(logits, row, tokens, weights, settings), 0)]


@tm.kernel
def _among_all(logits: Any, out: Any, races: Any, notes: Any, settings: Any, few: int) -> None:
    """For the other rows. `notes` are each piece's largest logit, mass, best result and the token that has it."""
    rows, words, (tops, masses, bests, winners) = logits.shape[:-1], int(logits.shape[-1]), notes
    piece = min(words, _PIECE)

    def most_kept(row: Any) -> Any:
        top_k = _of_row(settings[2], row)
        return words if top_k is None else tm.where((top_k > 0) & (top_k < words), top_k, words).astype(tm.i64)

    for *place, n in tm.parallel((*rows, tm.tiles(words, piece))):
        if most_kept(row := tuple(place)) > few:
            tops[row, n.start // piece] = tm.max(_logits_at(logits, row, n))
    for *place, n in tm.parallel((*rows, tm.tiles(words, piece))):
        if most_kept(row := tuple(place)) > few:
            weights = _weights(_logits_at(logits, row, n), tm.max(tops[row, :]), _of_row(settings[1], row))
            race, at = _race(logits, row, n.index, weights, settings), (*row, n.start // piece)
            masses[at], bests[at], winners[at] = tm.sum(weights), tm.max(race), n.start + tm.argmax(race, 0)
            if races is not None:
                races[row, n] = race
    for row in tm.parallel(rows):
        if (most := most_kept(row)) > few:
            winner = winners[row, tm.argmax(bests[row, :], 0)]
            if races is not None:
                winner = _kept_winner(
                    logits, row, races, winner, tm.max(tops[row, :]), tm.sum(masses[row, :]), most, settings
                )
            out[row] = winner


@tm.function
def _kept_winner(logits: Any, row: Any, races: Any, winner: Any, top: Any, total: Any, most: Any, settings: Any) -> Any:
    words, (temperature, top_k, top_p) = int(logits.shape[-1]), (_of_row(each, row) for each in settings[1:4])
    if top_k is not None and top_p is not None and top_p < 1 and most < words:
        last = _kth_largest(logits, row, most)
        count, total = _count_and_mass(logits, row, last, 0, top, temperature)
        total += (most - count) * _weights(last, top, temperature)
    allowed = _mass_allowed(top_p, total)
    while most < words or allowed < math.inf:
        value = _logits_at(logits, row, winner)
        count, mass = _count_and_mass(logits, row, value, winner, top, temperature)
        if count == 0 or (count < most and mass < allowed):
            break
        best, loser = tm.full((), -1, races.dtype), winner
        for n in tm.serial(_steps(logits)):
            race = tm.where(_is_ahead(_logits_at(logits, row, n), n, value, loser), races[row, n], -1)
            if (found := tm.max(race)) > best:
                best, winner = found, n.start + tm.argmax(race, 0)
    return winner


def _steps(logits: Any) -> Any:
    """Of one program through a row. Each ends in reductions, so they are long."""
    return tm.tiles(logits.shape[-1], min(int(logits.shape[-1]), _LONGEST_STEP))


def _is_ahead(values: Any, tokens: Any, value: Any, token: Any) -> Any:
    return (values > value) | ((values == value) & (tokens.index < token))


@tm.function
def _count_and_mass(logits: Any, row: Any, value: Any, token: Any, top: Any, temperature: Any) -> Any:
    """Of the tokens that are ahead of one."""
    count, mass = tm.zeros((), tm.i64), tm.zeros((), top.dtype)
    for n in tm.serial(_steps(logits)):
        is_ahead = _is_ahead(values := _logits_at(logits, row, n), n, value, token)
        count += tm.sum(is_ahead)
        mass += tm.sum(tm.where(is_ahead, _weights(values, top, temperature), 0))
    return count, mass


@tm.function
def _kth_largest(logits: Any, row: Any, k: Any) -> Any:
    """Or a value between it and the next. Floats are ordered as these keys are, so it is found bit by bit."""
    wide = widened(logits[row, 0]).dtype
    bits, kind = (64, tm.i64) if wide == tm.f64 else (32, tm.i32)

    def value_of(key: Any) -> Any:
        return tm.bitcast(tm.where(key < 0, key ^ (2 ** (bits - 1) - 1), key), wide)

    key, step = tm.full((), -(2 ** (bits - 1)), kind), tm.full((), bits - 1, kind)
    while step >= 0:
        trial, count = key ^ (1 << step), tm.zeros((), tm.i64)
        for n in tm.serial(_steps(logits)):
            count += tm.sum(~(_logits_at(logits, row, n) < value_of(trial)))
        # The keys past those of the infinities are NaNs'.
        key = tm.where((count >= k) & ((trial < 0) | ~tm.isnan(value_of(trial))), trial, key)
        step = tm.where(count == k, -1, step - 1)
    return value_of(key)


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
    _, dtype, shape = floats(logits, "logits")
    rows, words = shape[:-1], shape[-1]
    if not words:
        raise refusal("logits", f"has the shape {shape}, and an empty axis has no token to draw")
    seed, temperature, top_k, top_p, min_p = checked_settings(rows, seed, temperature, top_k, top_p, min_p)
    top_k = None if is_number(top_k) and not 0 < top_k < words else top_k
    top_p = None if is_number(top_p) and top_p == 1 else top_p
    settings = seed, temperature, top_k, top_p, min_p

    def run(out: Any) -> None:
        if is_number(temperature) and temperature < _COLDEST:
            _likeliest(logits, out)
            return
        few = 0
        if top_k is not None and not is_number(top_k):
            few = min(words - 1, _SELECTED_FOR_ARRAYS)
        elif top_k is not None and top_k <= _MOST_SELECTED:
            few = min(words, 1 << (top_k - 1).bit_length())
        if few:
            _among_few(logits, out, settings, few)
        if not few or not is_number(top_k):
            wide, pieces = summing_dtype(dtype), (*rows, tm.cdiv(words, _PIECE))
            notes = tuple(allocation.allocate(logits, pieces, each) for each in (wide, wide, wide, tm.i64))
            races = None if top_k is None and top_p is None else allocation.allocate(logits, shape, wide)
            _among_all(logits, out, races, notes, settings, few)

    return produce_indices(run, out, rows, logits, -1, [each for each in settings if not is_number(each)])


def checked_settings(rows: Shape | None, seed: Any, temperature: Any, top_k: Any, top_p: Any, min_p: Any) -> Any:
    """With no `rows`, only the numbers are checked."""

    def checked(value: Any, name: str, kind: Any, low: float, high: float, wanted: str) -> Any:
        if value is None and name not in ("seed", "temperature"):
            return None
        if not is_number(value):
            if rows is None or (shape := kind(value, name, 0).shape) in ((), rows):
                return value
            if shape != (1,):
                raise refusal(
                    name, f"must have the shape {rows}, with one for each row, or be one for all, not {shape}"
                )
            return allocation.indexable(value).reshape(())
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
