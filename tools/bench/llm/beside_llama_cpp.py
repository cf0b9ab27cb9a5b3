"""A GGUF file in `tilemlir.llm`, and in llama.cpp through llama-cpp-python."""

import functools
import math
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tilemlir as tm
from tilemlir import llm
from tilemlir.tools.bench import BenchError
from tilemlir.tools.bench.cpu import environment
from tilemlir.tools.bench.llm import timing
from tilemlir.tools.bench.results import Figure

_READ, _WRITTEN = 512, 64
_WINDOWS = 4
# English that every Python has.
_TOPICS = ("execmodel", "objects", "exceptions", "truth", "sequence-types")


def speed(samples: int, path: Path) -> list[Figure]:
    """Both quantise the activations of quantised weights. llama.cpp has the better of its two kinds of attention."""
    peers = [_peer(path, flash_attn=each) for each in (False, True)]
    model = _ours(path)
    timing.check_decoding(model, _READ)
    figures = []
    for title, count, ours, step in (("reads", _READ, timing.reading, _READ), ("writes", _WRITTEN, timing.writing, 1)):
        runs: list[Callable[[], float]] = [functools.partial(ours, model, count)]
        runs += [functools.partial(_evaluating, peer, count, step) for peer in peers]
        seconds: list[list[float]] = [[] for _ in runs]
        for turn in range(1 + samples):
            for which in np.roll(range(len(runs)), turn):
                environment.pause()
                seconds[which].append(runs[which]())
        own, *others = (statistics.median(each[1:]) for each in seconds)
        detail = f"{count / own:.1f} tokens a second, and llama.cpp {count / min(others):.1f}"
        figures.append(
            Figure(f"{path.stem} {title} {count}: llama.cpp's time over ours", min(others) / own, "", detail)
        )
    return figures


def perplexity(path: Path) -> list[Figure]:
    """As llama.cpp's own tool has it, only the second half of each window counts."""
    peer, model, text = _peer(path, logits_all=True), _ours(path), "\n".join(topics[name] for name in _TOPICS)
    if (tokens := model.encode(text)) != peer.tokenize(text.encode(), special=True):
        raise BenchError("llama.cpp splits the text into other tokens")
    losses: tuple[list[float], ...] = ([], [])
    for window in np.reshape(tokens[: _WINDOWS * _READ], (_WINDOWS, _READ)).tolist():
        peer.reset()
        peer.eval(window)
        for found, logits in zip(losses, (model.logits(window), peer.scores), strict=True):
            found.append(_loss(logits[_READ // 2 : _READ - 1], window[_READ // 2 + 1 :]))
    ours, theirs = (math.exp(statistics.mean(each)) for each in losses)
    detail = f"{ours:.4f} and {theirs:.4f}, on {_WINDOWS} windows of {_READ} tokens of Python's reference"
    return [Figure(f"{path.stem}: perplexity above llama.cpp's", 100 * (ours / theirs - 1), "%", detail)]


def _loss(logits: NDArray[np.float32], tokens: list[int]) -> float:
    shifted = logits.astype(float) - logits.max(1, keepdims=True)
    return float(np.mean(np.log(np.exp(shifted).sum(1)) - shifted[range(len(tokens)), tokens]))


@functools.lru_cache(1)
def _ours(path: Path) -> llm.Model:
    try:
        return llm.load(path, "cpu", activations="int8")
    except tm.ArgumentError:  # Its weights are floats.
        return llm.load(path, "cpu")


def _peer(path: Path, **options: bool) -> Any:
    try:
        from llama_cpp import Llama
    except ImportError:
        raise BenchError("this needs llama-cpp-python, which pip builds for this CPU") from None
    if not path.is_file():
        raise BenchError(f"{path} is not a file")
    threads = dict.fromkeys(("n_threads", "n_threads_batch"), tm.get_num_threads())
    return Llama(str(path), n_ctx=2 * _READ, n_batch=_READ, verbose=False, **threads, **options)


def _evaluating(peer: Any, count: int, step: int) -> float:
    """It is given its tokens, and chooses none."""
    tokens = timing.fresh_prompt(peer.n_vocab(), count)
    peer.reset()
    start = time.perf_counter()
    for first in range(0, count, step):
        peer.eval(tokens[first : first + step])
    return time.perf_counter() - start
