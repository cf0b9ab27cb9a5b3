"""Times a model's reading and writing, through its public methods."""

import time

import numpy as np

from tilemlir import llm
from tilemlir.tools.bench import BenchError

_RANDOM = np.random.default_rng(0)


def fresh_prompt(words: int, length: int) -> list[int]:
    """No cache has its start."""
    return list(map(int, _RANDOM.integers(0, words, length)))


def reading(model: llm.Model, length: int) -> float:
    """The seconds until the first token that follows a prompt."""
    prompt, start = fresh_prompt(model.words, length), time.perf_counter()
    model.generate(prompt, 1, stop=())
    return time.perf_counter() - start


def writing(model: llm.Model, count: int) -> float:
    """The seconds for that many tokens after a prompt of one."""
    prompt, start = fresh_prompt(model.words, 1), time.perf_counter()
    model.generate(prompt, count, stop=())
    return time.perf_counter() - start


def check_decoding(model: llm.Model, length: int) -> None:
    """Each token of a few steps must be among the likeliest to one pass over the whole text, whose kernels differ."""
    prompt = fresh_prompt(model.words, length)
    tokens = model.generate(prompt[:-7], 8, stop=())
    logits = model.logits(prompt[:-7] + tokens[:-1], last=8)
    if not (logits.max(1) - logits[range(8), tokens] <= 0.25 * logits.std(1)).all():
        raise BenchError("the tokens of decoding are not those that one pass over the text finds likeliest")
