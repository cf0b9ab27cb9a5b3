"""A bf16 model of a known one's shape with random weights, which needs no file."""

import functools
import math
import statistics
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tilemlir as tm
from tilemlir import llm
from tilemlir.llm._checkpoint import Settings
from tilemlir.llm._configuration import Experts, config_of
from tilemlir.llm._generation import Generation
from tilemlir.llm._network import Network
from tilemlir.llm._source import Move, Shape, Source, joined
from tilemlir.llm._weights import Weights
from tilemlir.tools.bench.llm import timing
from tilemlir.tools.bench.results import Figure, Roofline
from tilemlir.tools.bench.table import duration

CONFIG = {
    **{"model_type": "llama", "vocab_size": 128256, "hidden_size": 2048, "intermediate_size": 8192},
    **{"num_hidden_layers": 16, "num_attention_heads": 32, "num_key_value_heads": 8, "rope_theta": 5e5},
    **{"max_position_embeddings": 131072, "tie_word_embeddings": True},
}
"""Llama-3.2-1B's."""
SMALL_CONFIG = CONFIG | {
    **{"vocab_size": 49152, "hidden_size": 576, "intermediate_size": 1536},
    **{"num_hidden_layers": 30, "num_attention_heads": 9, "num_key_value_heads": 3},
}
"""SmolLM2-135M's."""
PROMPT, WRITTEN = 2048, 128
SMALL_PROMPT, SMALL_WRITTEN = 512, 64
# It is a prime, so that no two rows start alike.
_DISTINCT_WEIGHTS = 1_000_003


class _Random(Source):
    def __init__(self) -> None:
        super().__init__(Path("random weights"), {})
        self._values = np.random.default_rng(0).normal(0, 0.02, _DISTINCT_WEIGHTS).astype(tm.bf16.numpy)
        self.taken_bytes = 0

    def take(self, name: str, shape: Shape) -> NDArray[Any]:
        start, self.taken_bytes = self.taken_bytes, self.taken_bytes + 2 * math.prod(shape)
        return np.resize(np.roll(self._values, start), shape) if len(shape) > 1 else np.ones(shape, np.float32)

    def matrices(self, shapes: Mapping[str, Shape], move: Move) -> list[Any]:
        return [joined([self.take(name, shape) for name, shape in shapes.items()])]

    def experts(self, prefix: str, experts: Experts, width: int, move: Move) -> tuple[Any, Any]:
        raise AssertionError("this shape has none")


def _model(config: Mapping[str, Any], source: _Random, target: str) -> llm.Model:
    network = Network(Weights(config_of(Settings(dict(config), source.path)), source, target, None), None)
    return llm.Model(str(source.path), network, None, lambda: None, Generation.of(Settings({}, source.path)))


def figures(target: str, roofline: Roofline, samples: int) -> list[Figure]:
    model = _model(CONFIG, source := _Random(), target)
    timing.check_decoding(model, PROMPT)
    runs = functools.partial(timing.reading, model, PROMPT), functools.partial(timing.writing, model, WRITTEN)
    # The first two calls compile, record and fill the launcher's tables.
    prompt, answer = (statistics.median([run() for _ in range(2 + samples)][2:]) for run in runs)
    token = answer / WRITTEN
    detail = f"{token * 1e3:.3g} ms a token over {WRITTEN}, {source.taken_bytes / 1e9:.3g} GB of weights"
    return [
        Figure("writing: share of the copy bandwidth", 100 * source.taken_bytes / token / roofline.copy, "%", detail),
        Figure(f"reading a prompt of {PROMPT}, to its first token", prompt * 1e3, "ms"),
    ]


def reproducible_figures(target: str, samples: int) -> list[Figure]:
    """One model takes turns in the two modes. A CPU gets the small one."""
    config, prompt, written = (
        (SMALL_CONFIG, SMALL_PROMPT, SMALL_WRITTEN) if target.startswith("cpu") else (CONFIG, PROMPT, WRITTEN)
    )
    model, modes = _model(config, _Random(), target), (tm.reproducible(False), tm.reproducible(mma="native"))
    for mode in modes:
        mode(timing.check_decoding)(model, prompt)
    found = []
    for name, run, count in (("reading", timing.reading, prompt), ("writing", timing.writing, written)):
        turns = [[mode(run)(model, count) for mode in modes] for _ in range(2 + samples)][2:]
        default, reproducible = map(statistics.median, zip(*turns, strict=True))
        detail = f"{duration(reproducible)}, and {duration(default)} by default"
        found.append(Figure(f"reproducible over default speed: {name} {count}", default / reproducible, "", detail))
    return found
