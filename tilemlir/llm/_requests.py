"""Checks what a user asks a model for."""

import hashlib
import operator
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tilemlir.llm._decoder import Sampling
from tilemlir.llm._generation import Generation
from tilemlir.ops._calling import is_number, number
from tilemlir.ops._sampling import checked_settings
from tilemlir.runtime.array import refusal

_CUTS = {"top_k": 0, "top_p": 1.0, "min_p": 0.0}
"""With the values at which they keep every token."""
_HOTTEST = 1e30
"""Further out the odds no longer change."""


def listed(value: Any) -> Any:
    """An array of any library, a tuple or a range, as a list."""
    return value.tolist() if hasattr(value, "tolist") else list(value) if isinstance(value, tuple | range) else value


def whole(value: Any, name: str, least: int | None = None) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or (least is not None and value < least):
        raise refusal(name, f"must be an integer{'' if least is None else f' from {least} up'}, not {value!r}")
    return operator.index(value)


def as_batch(prompts: Any) -> tuple[list[Any], bool]:
    """The prompts, and whether there was only one, in no list."""
    prompts = listed(prompts)
    if not isinstance(prompts, str | list):
        raise refusal("prompts", f"must be text, ids, messages or a list of those, not a {type(prompts).__name__}")
    is_one = isinstance(prompts, str) or any(isinstance(listed(each), int | float | Mapping) for each in prompts[:1])
    return [prompts] if is_one else list(map(listed, prompts)), is_one


def checked_ids(ids: Any, name: str, words: int) -> list[int]:
    if not isinstance(ids := listed(ids), list):
        raise refusal(name, f"has a {type(ids).__name__} in place of a list")
    if set(map(type, ids)) - {int}:
        ids = [whole(listed(each), f"{name}[...]") for each in ids]
    if ids and not 0 <= min(ids) <= max(ids) < words:
        wrong = min(ids) if min(ids) < 0 else max(ids)
        raise refusal(name, f"has the token {wrong}, and the model's are from 0 to {words - 1}")
    return list(ids)


def checked_stops(stop: Any, generation: Generation, words: int) -> tuple[frozenset[int], list[str]]:
    """The tokens and the strings that end an answer."""
    stops = [] if stop is None else list(stop) if isinstance(stop, set | frozenset) else listed(stop)
    stops = stops if isinstance(stops, list) else [stops]
    strings = [each for each in stops if isinstance(each, str)]
    if "" in strings:
        raise refusal("stop", "has an empty string")
    ids = checked_ids([each for each in stops if not isinstance(each, str)], "stop", words)
    return generation.end_tokens if stop is None or (strings and not ids) else frozenset(ids), strings


def samplings(given: Mapping[str, Any], generation: Generation, count: int) -> list[Sampling]:
    """One for each prompt. What is not given is the checkpoint's."""
    if unknown := sorted(given.keys() - set(Sampling._fields)):
        raise refusal(unknown[0], f"is not known: the settings are {', '.join(Sampling._fields)}")
    columns: dict[str, Any] = {"temperature": 0.0, "repetition_penalty": generation.repetition_penalty} | _CUTS
    given = {name: listed(value) for name, value in given.items() if value is not None}
    if given.get("temperature", given.keys() & _CUTS.keys()):
        columns |= {"temperature": 1.0} | generation.cuts()
    for name, value in (columns | given).items():
        columns[name] = value if isinstance(value, list) else [value] * count
        if len(columns[name]) != count or not all(map(is_number, columns[name])) or None in columns[name]:
            raise refusal(name, f"must be a number, or have one for each of the {count} prompts, not {value!r}")
    return [_sampling(**dict(zip(columns, row, strict=True))) for row in zip(*columns.values(), strict=True)]


def _sampling(temperature: Any, top_k: Any, top_p: Any, min_p: Any, repetition_penalty: Any) -> Sampling:
    if not 1e-30 <= (penalty := number(repetition_penalty, "repetition_penalty")) <= 1e30:
        raise refusal("repetition_penalty", f"must be a positive, finite number, not {penalty}")
    _, *checked = checked_settings(None, 0, min(number(temperature, "temperature"), _HOTTEST), top_k, top_p, min_p)
    return Sampling._make([*checked, penalty])


def streams(prompts: Sequence[Sequence[int]], seed: Any) -> Iterator[int]:
    """A number of 62 bits for each prompt, which picks its random numbers.

    Equal prompts with equal seeds get different ones, and otherwise a prompt's does not depend on the others.
    """
    seeds = seed if isinstance(seed := listed(seed), list) else [seed] * len(prompts)
    if len(seeds) != len(prompts):
        raise refusal("seed", f"must be an integer, or have one for each of the {len(prompts)} prompts")
    copies = Counter[bytes]()
    for prompt, each in zip(prompts, seeds, strict=True):
        key = b"%x " % whole(each, "seed") + np.array(prompt, "<i4").tobytes()
        copies[key] += 1
        yield int.from_bytes(hashlib.sha256(b"%d " % copies[key] + key).digest()[:8]) >> 2
