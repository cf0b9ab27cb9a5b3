"""The figures of tilemlir inside a PyTorch program: sharing its threads, and running a model's layers."""

import copy
import functools
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from tilemlir import ops
from tilemlir.tools.bench import BenchError, training
from tilemlir.tools.bench.cpu import environment
from tilemlir.tools.bench.cpu.figures import versus
from tilemlir.tools.bench.device import Choices
from tilemlir.tools.bench.results import Figure
from tilemlir.tools.bench.table import duration

_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_PROMPT_LENGTHS = (32, 512)
_DECODED = 16
_PAIRS = 4


def _alternating(theirs: Callable[[Any], Any], other: Callable[[Any], Any], x: Any) -> Any:
    for _ in range(_PAIRS):
        x = other(theirs(x))
    return x


def _threads(choices: Choices) -> list[Figure]:
    """PyTorch's own kernels for these are nearly as quick as ours, so a fight for the cores cannot hide."""
    figures = []
    for rows, width in ((17, 1025), (128, 1024), (1024, 1024)):
        x, square = torch.randn(rows, width), torch.randn(width, width) / width**0.5
        weight, bias = torch.randn(2, width)
        ours = functools.partial(ops.layernorm, weight=weight, bias=bias)
        eager = functools.partial(functional.layer_norm, normalized_shape=(width,), weight=weight, bias=bias)
        for name, theirs in (
            ("gelu", functional.gelu),
            ("linear", functools.partial(functional.linear, weight=square)),
        ):
            mixed, pure = (functools.partial(_alternating, theirs, each, x) for each in (ours, eager))
            torch.testing.assert_close(mixed(), pure(), atol=1e-2, rtol=1e-3)
            title = f"PyTorch's {name} and our layernorm in turns, over all PyTorch's: {rows}x{width}"
            figures.append(versus(title, mixed, pure, choices))
    return figures


def _patch(choices: Choices) -> list[Figure]:
    from tilemlir.torch import patch

    try:
        from transformers import AutoModelForCausalLM

        exact = AutoModelForCausalLM.from_pretrained(_MODEL, dtype=torch.float32)
    except (ImportError, OSError) as error:
        raise BenchError(f"this figure needs transformers and {_MODEL}: {error}") from None
    figures = []
    for name, dtype in (("f32", torch.float32), ("bf16", torch.bfloat16)):
        plain = exact if name == "f32" else AutoModelForCausalLM.from_pretrained(_MODEL, dtype=dtype)
        models = patch(copy.deepcopy(plain)), plain
        for length in _PROMPT_LENGTHS:
            tokens = torch.randint(plain.config.vocab_size, (1, length + _DECODED), generator=torch.manual_seed(0))
            expected = _generate(exact, tokens)[0]
            ours, theirs = (float((_generate(each, tokens)[0] - expected).square().mean().sqrt()) for each in models)
            if not ours <= 1.5 * theirs + 1e-3:
                raise BenchError(f"the patched model's logits are off by {ours:.2g}, and PyTorch's by {theirs:.2g}")
            samples: tuple[list[Any], ...] = ([], [])
            for turn in range(2 * choices.method.samples):
                environment.pause()
                which = (turn + turn // 2) % 2
                samples[which].append(_generate(models[which], tokens)[1:])
            for part, title in enumerate((f"prefill of {length} tokens", f"decoding a token after {length}")):
                above, below = (statistics.median(seconds[part] for seconds in each) for each in samples)
                detail = f"{duration(above)} over {duration(below)}; RMS error of logits {ours:.1g} and {theirs:.1g}"
                figures.append(Figure(f"patched over unpatched, {name}: {title}", above / below, "", detail))
    return figures


def _generate(model: Any, tokens: Any) -> tuple[Any, float, float]:
    """The logits, the time of the prompt, and that of each later token. Those are given, so models do equal work."""
    start = time.perf_counter()
    step = model(tokens[:, :-_DECODED], use_cache=True, logits_to_keep=1)
    middle, logits = time.perf_counter(), [step.logits]
    name = "cache" if "cache" in step else "past_key_values"  # The second in earlier versions of transformers.
    for token in tokens[:, -_DECODED:].split(1, dim=1):
        logits.append(model(token, use_cache=True, **{name: step[name]}).logits)
    end = time.perf_counter()
    return torch.cat(logits).float(), middle - start, (end - middle) / _DECODED


def _training(name: str, choices: Choices) -> list[Figure]:
    return training.FIGURES[name](training.Place(choices, "cpu", torch.float32, pause=environment.pause))


FIGURES: dict[str, Callable[[Choices], list[Figure]]] = {"threads": _threads, "patch": _patch}
FIGURES |= {name: functools.partial(_training, name) for name in training.FIGURES}
