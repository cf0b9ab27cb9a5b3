"""Runs RMSNorm and the SwiGLU MLP of a Llama-family model's first layer, on the embeddings of a text.

It checks the result against f64, and prints its time beside PyTorch eager's. Both compute in f32, on all cores.
It needs the `examples` extra.
"""

import argparse
import functools
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional

import tilemlir as tm
from tilemlir import ops
from tilemlir.examples.generate import MODEL
from tilemlir.llm import CheckpointError
from tilemlir.llm import _checkpoint as checkpoint
from tilemlir.llm import _configuration as configuration
from tilemlir.llm._tensors import Tensors
from tilemlir.llm._tokenizer import read_tokenizer

TOKENS = 256
TOLERANCE = 1e-5
TEXT = """\
A kitchen and a processor have the same problem. The work itself is quick, and most of the time goes on fetching
things. A good cook therefore carries a whole tray from the pantry, sets it beside the board, and uses everything on
it before walking back. A good program does likewise: it brings a tile of numbers from memory, keeps it close, and
finishes every sum that needs it before asking for the next. How large should the tray be? If it is too small, the
cook spends the evening in the corridor. If it is too large, it does not fit on the table, and things fall off the far
side. The answer depends on the kitchen, and so a recipe should not have to give it. A recipe says what is made, which
dishes can be prepared side by side, and which steps must come in order. Whoever runs the kitchen decides the rest:
how many cooks to call, who takes which dish, and what to fetch while the water comes to the boil. On a quiet Tuesday
one cook does it all. On a Saturday, with two hundred guests and sixteen burners, the same recipes are split quite
differently, and yet every plate that leaves the pass should taste the same. When the restaurant moves to a new
building, with a longer corridor and a wider table, nobody rewrites the recipes. They measure the room, try a few
arrangements, and keep the best one.
"""


class Weights(NamedTuple):
    norm: Any
    gate: Any
    up: Any
    down: Any


WEIGHT_NAMES = [
    f"model.layers.0.{name}.weight"
    for name in ("post_attention_layernorm", "mlp.gate_proj", "mlp.up_proj", "mlp.down_proj")
]


def with_tilemlir(x: Any, weights: Weights, eps: float) -> Any:
    h = ops.rmsnorm(x, weights.norm, eps)
    return ops.linear(ops.swiglu(ops.linear(h, weights.gate), ops.linear(h, weights.up)), weights.down)


def with_pytorch(x: Any, weights: Weights, eps: float) -> Any:
    h = functional.rms_norm(x, weights.norm.shape, weights.norm, eps)
    hidden = functional.silu(functional.linear(h, weights.gate)) * functional.linear(h, weights.up)
    return functional.linear(hidden, weights.down)


def in_f64(x: Any, weights: Weights, eps: float) -> Any:
    x, norm, gate, up, down = (tensor.numpy().astype(np.float64) for tensor in (x, *weights))
    h = x / np.sqrt((x * x).mean(axis=1, keepdims=True) + eps) * norm
    g = h @ gate.T
    return (g / (1 + np.exp(-g)) * (h @ up.T)) @ down.T


def load(folder: Path) -> tuple[Any, Weights, float]:
    """The text's embeddings, the layer's weights, and the norm's epsilon."""
    config = checkpoint.read_settings(folder / "config.json")
    config.choice("model_type", ("llama", "mistral", "qwen2", "qwen3"), "llama")
    config.refuse({"quantization_config": ()})
    configuration.check_supported(config)
    tokens, names = read_tokenizer(folder).encode(TEXT), ["model.embed_tokens.weight", *WEIGHT_NAMES]
    tensors = Tensors(folder)
    embeddings, *weights = (torch.tensor(tensors.take(name).astype(np.float32)) for name in names)
    tensors.refuse_rest(tuple(name.removesuffix("weight") for name in names))
    if not tokens or max(tokens) >= len(embeddings):
        raise CheckpointError(f"the tokenizer in {folder} does not suit its {len(embeddings)} embeddings")
    # A tokenizer that needs fewer tokens for the text goes round again.
    return embeddings[np.resize(tokens, TOKENS)], Weights(*weights), configuration.norm_epsilon(config)


def median_seconds(functions: list[Callable[[], Any]]) -> list[float]:
    """They take turns, so that a slow spell of the machine falls on all of them."""
    samples: list[list[float]] = [[] for _ in functions]
    for _ in range(7):
        for function, times in zip(functions, samples, strict=True):
            for _ in range(5):
                start = time.perf_counter()
                function()
                times.append(time.perf_counter() - start)
    return [statistics.median(times) for times in samples]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=MODEL, help="a checkpoint folder, or a model on Hugging Face's hub")
    model = parser.parse_args().model
    torch.set_num_threads(tm.get_num_threads())
    try:
        x, weights, eps = arguments = load(checkpoint.find(model))
        result = with_tilemlir(*arguments).numpy()
    except tm.Error as failure:
        sys.exit(f"error: {failure.cause}")
    seconds = median_seconds([functools.partial(each, x, weights, eps) for each in (with_tilemlir, with_pytorch)])
    expected = in_f64(*arguments)
    error = np.abs(result - expected).max() / np.abs(expected).max()

    print(f"{model}, layer 0: {len(x)} tokens, width {x.shape[1]}, hidden width {len(weights.gate)}")
    print(f"error against f64: {error:.1e} of the largest element")
    print(f"threads:       {tm.get_num_threads()}")
    print(f"tilemlir:      {seconds[0] * 1e3:.2f} ms")
    print(f"PyTorch eager: {seconds[1] * 1e3:.2f} ms ({seconds[1] / seconds[0]:.2f} times as long)")
    if not error <= TOLERANCE:
        sys.exit(f"error: the result is further than {TOLERANCE} from the f64 reference")


if __name__ == "__main__":
    main()
