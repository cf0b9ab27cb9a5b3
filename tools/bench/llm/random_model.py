"""A bf16 model of Llama-3.2-1B's shape with random weights, which needs no file."""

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

CONFIG = {
    **{"model_type": "llama", "vocab_size": 128256, "hidden_size": 2048, "intermediate_size": 8192},
    **{"num_hidden_layers": 16, "num_attention_heads": 32, "num_key_value_heads": 8, "rope_theta": 5e5},
    **{"max_position_embeddings": 131072, "tie_word_embeddings": True},
}
PROMPT, WRITTEN = 2048, 128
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


def figures(target: str, roofline: Roofline, samples: int) -> list[Figure]:
    source = _Random()
    network = Network(Weights(config_of(Settings(CONFIG, source.path)), source, target, None), None)
    model = llm.Model(str(source.path), network, None, lambda: None, Generation.of(Settings({}, source.path)))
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
