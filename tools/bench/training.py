"""Forward and backward together, through PyTorch's autograd on both sides. Each figure is the peer's time over ours."""

import copy
import functools
import itertools
import math
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

import tilemlir as tm
from tilemlir import ops
from tilemlir.examples.add_rmsnorm import add_rmsnorm
from tilemlir.examples.cross_entropy import cross_entropy
from tilemlir.examples.group_norm import group_norm
from tilemlir.examples.softcap_attention import softcap_attention
from tilemlir.tools.bench import BenchError
from tilemlir.tools.bench.calls import calling
from tilemlir.tools.bench.cases import Function, Shape, as_tuple
from tilemlir.tools.bench.device import Choices
from tilemlir.tools.bench.method import Contender, Entrant, race
from tilemlir.tools.bench.results import OURS, Figure
from tilemlir.tools.bench.table import duration
from tilemlir.torch import custom_op, patch

_CAP, _WINDOW, _WORDS = 3.0, 512, 128_000


@dataclass(frozen=True)
class Place:
    choices: Choices
    device: Any
    dtype: Any
    wait: Callable[[], None] = lambda: None
    pause: Callable[[], None] = lambda: None
    replaying: Callable[..., Contender] | None = None
    """Where there is one, single ops are timed as a graph's replays, since the host would set their pace."""

    def pick(self, on_a_cpu: Any, on_a_gpu: Any) -> Any:
        return on_a_cpu if self.device == "cpu" else on_a_gpu


class Step(NamedTuple):
    name: str
    shapes: Sequence[Shape]
    ours: Function
    eager: Function
    compiled: Function | None = None
    """What Inductor gets."""


@tm.kernel
def _gated_norm(x: Any, gate: Any, weight: Any, bias: Any, out: Any) -> None:
    for r in tm.parallel(x.shape[0]):
        v, z = x[r, :].astype(tm.f32), gate[r, :].astype(tm.f32)
        v = v - tm.mean(v)
        out[r, :] = (v * tm.rsqrt(tm.mean(v * v) + 1e-5) * weight[:] + bias[:]) * z * tm.sigmoid(z)


@tm.kernel
def _capped_softmax(x: Any, out: Any) -> None:
    for r in tm.parallel(x.shape[0]):
        v = _CAP * tm.tanh(x[r, :] * (1 / _CAP))
        e = tm.exp(v - tm.max(v))
        out[r, :] = e / tm.sum(e)


@custom_op("tile_bench::add_rmsnorm", add_rmsnorm, backward="auto")
def _add_rmsnorm(x: Tensor, residual: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    return torch.empty_like(x), torch.empty_like(x)


@custom_op("tile_bench::gated_norm", _gated_norm, backward="auto")
def _gated(x: Tensor, gate: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return torch.empty_like(x)


@custom_op("tile_bench::capped_softmax", _capped_softmax, backward="auto")
def _capped(x: Tensor) -> Tensor:
    return torch.empty_like(x)


@custom_op("tile_bench::group_norm", group_norm, backward="auto")
def _group_norm(x: Tensor, weight: Tensor, bias: Tensor, groups: int) -> Tensor:
    return torch.empty_like(x)


@custom_op("tile_bench::cross_entropy", cross_entropy, backward="auto")
def _cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return logits.new_empty(len(logits))


@custom_op("tile_bench::softcap_attention", softcap_attention, backward="auto")
def _softcap_attention(q: Tensor, k: Tensor, v: Tensor, window: int, cap: float) -> Tensor:
    return torch.empty_like(q)


def _losses(place: Place, ours: Function) -> Step:
    rows, words = place.pick((256, 50_000), (4096, 50_000))
    labels = torch.randint(words, (rows,), device=place.device)
    eager = functools.partial(functional.cross_entropy, target=labels, reduction="none")
    return Step("cross_entropy", [(rows, words)], lambda x: ours(x, labels).to(x.dtype), eager, eager)


def _rows(place: Place) -> Iterator[Step]:
    for shape in place.pick([(128, 1024), (1024, 4097)], [(1024, 4097), (8192, 4096)]):
        row, half = shape[1:], (shape[0], shape[1] // 2)
        cos, sin = torch.randn(2, *half, device=place.device, dtype=place.dtype)

        def rope(x: Any, cos: Any = cos, sin: Any = sin) -> Any:
            a, b = x.chunk(2, -1)
            return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)

        steps: list[tuple[str, list[Shape], Function]] = [
            ("rmsnorm", [shape, row], lambda x, weight: functional.rms_norm(x, weight.shape, weight, 1e-5)),
            ("layernorm", [shape, row, row], lambda x, w, bias: functional.layer_norm(x, w.shape, w, bias)),
            ("softmax", [shape], lambda x: x.softmax(-1)),
            ("swiglu", [shape, shape], lambda gate, up: functional.silu(gate) * up),
            ("gelu_residual", [shape, shape], lambda x, residual: functional.gelu(x, approximate="tanh") + residual),
        ]
        yield from (Step(name, shapes, getattr(ops, name), eager, eager) for name, shapes, eager in steps)
        yield Step("rope", [(half[0], 2 * half[1])], functools.partial(ops.rope, cos=cos, sin=sin), rope, rope)
    yield _losses(place, ops.cross_entropy)


def _users(place: Place) -> Iterator[Step]:
    def added(x: Any, residual: Any, weight: Any) -> Any:
        return x + residual, functional.rms_norm(x + residual, weight.shape, weight, 1e-5)

    def gated(x: Any, gate: Any, weight: Any, bias: Any) -> Any:
        return functional.layer_norm(x, weight.shape, weight, bias) * functional.silu(gate)

    def capped(x: Any) -> Any:
        return (_CAP * torch.tanh(x / _CAP)).softmax(-1)

    def grouped(x: Any, weight: Any, bias: Any) -> Any:
        return functional.silu(functional.group_norm(x, 32, weight, bias))

    shape, images = place.pick((1024, 4097), (8192, 4096)), place.pick((2, 320, 4096), (16, 320, 4096))
    yield Step("add_rmsnorm", [shape, shape, shape[1:]], _add_rmsnorm, added, added)
    yield Step("gated_norm", [shape, shape, shape[1:], shape[1:]], _gated, gated, gated)
    yield Step("capped_softmax", [shape], _capped, capped, capped)
    yield Step("group_norm", [images, (320,), (320,)], lambda *each: _group_norm(*each, 32), grouped, grouped)
    yield _losses(place, _cross_entropy)


def _attention(place: Place) -> Iterator[Step]:
    ours = functools.partial(ops.attention, causal=True)
    eager = functools.partial(functional.scaled_dot_product_attention, is_causal=True, enable_gqa=True)
    on_a_cpu, on_a_gpu = [(1, 8, 8, 1024, 64), (1, 8, 2, 2048, 128)], [(8, 32, 8, 1024, 64), (4, 32, 32, 4096, 128)]
    for batch, heads, shared, *rest in place.pick(on_a_cpu, on_a_gpu):
        yield Step("attention", [(batch, count, *rest) for count in (heads, shared, shared)], ours, eager)


def _variant(place: Place) -> Iterator[Step]:
    """FlexAttention has no backward on a CPU."""
    shape = *_, length, size = place.pick((1, 4, 2048, 64), (4, 16, 4096, 128))
    kept = torch.ones(length, length, dtype=torch.bool, device=place.device).tril().triu(1 - _WINDOW)

    def eager(q: Any, k: Any, v: Any) -> Any:
        return torch.where(kept, _CAP * torch.tanh(q @ k.mT * size**-0.5 / _CAP), -math.inf).softmax(-1) @ v

    flex = None
    if place.device != "cpu":
        from torch.nn.attention.flex_attention import create_block_mask, flex_attention

        blocks = create_block_mask(lambda b, h, i, j: (j <= i) & (i - j < _WINDOW), None, None, length, length)
        flex = functools.partial(flex_attention, score_mod=lambda s, *_: _CAP * torch.tanh(s / _CAP), block_mask=blocks)
    yield Step("softcap_attention", [shape] * 3, lambda *qkv: _softcap_attention(*qkv, _WINDOW, _CAP), eager, flex)


def _race(place: Place, title: str, sides: Mapping[str, Callable[[], Any]], tolerance: float) -> Figure:
    """Every side's gradients must be near those of the first peer."""
    expected = [each.float() for each in list(sides.values())[1]()]

    def check(found: Any) -> None:
        for each, wanted in zip(found, expected, strict=True):
            if not (error := float((each - wanted).norm() / wanted.norm())) <= tolerance:
                raise BenchError(f"a gradient is off by {error:.2g} of its norm")

    timed = place.replaying or functools.partial(calling, wait=place.wait)
    entrants = [Entrant(name, name != OURS, functools.partial(timed, each, [()])) for name, each in sides.items()]
    times = race(entrants, place.choices.method, place.pause, check)
    detail = "; ".join(f"{name} {duration(each.median) if each.median else each.error}" for name, each in times.items())
    ours, *peers = (each.median for each in times.values())
    return Figure(title, min(filter(None, peers)) / ours if ours and any(peers) else None, "", detail)


def _differentiated(function: Function, inputs: Sequence[Any], grads: Sequence[Any], kept: Sequence[bool]) -> Any:
    return tuple(itertools.compress(torch.autograd.grad(as_tuple(function(*inputs)), inputs, grads), kept))


def _figures(steps: Callable[[Place], Iterator[Step]], place: Place) -> list[Figure]:
    figures = []
    for step in steps(place):
        torch.manual_seed(0)
        torch.compiler.reset()
        inputs = [torch.randn(each, device=place.device, dtype=place.dtype, requires_grad=True) for each in step.shapes]
        sides = {OURS: step.ours, "eager": step.eager}
        if step.compiled is not None and place.choices.inductor:
            sides["Inductor"] = torch.compile(step.compiled, dynamic=False, fullgraph=True)
        with torch.enable_grad():
            grads = [torch.randn_like(each) for each in as_tuple(step.eager(*inputs))]
            # A replay blanks its results first, so none may be a given gradient that was only passed on.
            given = {each.data_ptr() for each in grads}
            kept = [each.data_ptr() not in given for each in torch.autograd.grad(step.eager(*inputs), inputs, grads)]
            calls = {
                name: functools.partial(_differentiated, each, inputs, grads, kept) for name, each in sides.items()
            }
            title = f"forward and backward: {step.name} {'x'.join(map(str, step.shapes[0]))}"
            figures.append(_race(place, title, calls, 1e-4 if place.dtype.itemsize > 2 else 3e-2))
    if len(values := [each.value for each in figures if each.value]) == len(figures) > 2:
        figures.append(
            Figure("their geometric mean", statistics.geometric_mean(values), "", f"worst {min(values):.2f}")
        )
    return figures


def _peak_bytes(place: Place, step: Callable[[], Any]) -> int:
    """The most that PyTorch's allocator holds for a step, its gradients included."""
    if place.device != "cpu":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        step()
        return int(torch.cuda.max_memory_allocated() - before)
    with torch.profiler.profile(profile_memory=True) as profile:
        step()
    events = sorted(profile.profiler.kineto_results.events(), key=lambda each: each.start_ns())
    return int(max(itertools.accumulate(each.nbytes() for each in events if each.name() == "[memory]")))


def _training(place: Place) -> list[Figure]:
    try:
        import transformers
    except ImportError as error:
        raise BenchError(f"this figure needs transformers: {error}") from None
    width, layers, shape = place.pick((256, 4, (2, 512)), (2048, 16, (4, 2048)))
    heads = {"num_attention_heads": width // 64, "num_key_value_heads": width // 256, "num_hidden_layers": layers}
    config = transformers.LlamaConfig(vocab_size=_WORDS, hidden_size=width, intermediate_size=4 * width, **heads)
    torch.manual_seed(0)
    with torch.device(place.device):
        plain, tokens = transformers.LlamaForCausalLM(config).to(place.dtype).train(), torch.randint(_WORDS, shape)

    def step(model: Any) -> Any:
        found = torch.autograd.grad(model(tokens, labels=tokens, use_cache=False).loss, list(model.parameters()))
        return found[1:4]

    models = {OURS: patch(copy.deepcopy(plain)), "unpatched": plain}
    title = f"a Llama of width {width}, {layers} layers and {_WORDS:,} words, on {shape[0]}x{shape[1]} tokens"
    with torch.enable_grad():
        sides = {name: functools.partial(step, each) for name, each in models.items()}
        speed = _race(
            replace(place, replaying=None), f"training step: {title}", sides, 1e-3 if place.dtype.itemsize > 2 else 0.1
        )
        ours, theirs = (_peak_bytes(place, each) for each in sides.values())
    detail = f"{theirs >> 20} MiB over {ours >> 20} MiB"
    return [speed, Figure("its peak memory, beside the parameters", theirs / ours, "", detail)]


FIGURES: dict[str, Callable[[Place], list[Figure]]] = {
    "row_gradients": functools.partial(_figures, _rows),
    "user_gradients": functools.partial(_figures, _users),
    "attention_gradients": functools.partial(_figures, _attention),
    "variant_gradients": functools.partial(_figures, _variant),
    "training": _training,
}
