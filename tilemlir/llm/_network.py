"""A transformer's layers over a paged cache. This only allocates arrays, and calls ops and kernels."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

import tilemlir as tm
from tilemlir import ops, quant
from tilemlir.llm import _kernels as kernels
from tilemlir.llm._memory import Slabs, is_on_host, placed
from tilemlir.llm._pages import PAGE_SIZE
from tilemlir.llm._weights import Layer, Mixture, Projection, Weights
from tilemlir.runtime import settings
from tilemlir.runtime.arrays import describe


class Tokens(NamedTuple):
    """The tokens that a pass reads, sequence after sequence. The last three are as `ops.paged_attention` takes them."""

    ids: Any
    positions: Any
    slots: Any
    table: Any
    lengths: Any
    offsets: Any


class Network:
    def __init__(self, weights: Weights, activations: str | None) -> None:
        self.weights, self.config, self.target = weights, weights.config, weights.target
        self._quantised = None if activations == "f32" else activations
        first = weights.layers[0].qkv[0].weight
        stored = tm.bf16 if isinstance(first, quant.Weight) else describe(first, "weight").dtype
        self._narrow = tm.f32 if activations == "f32" else stored
        self.dtype = self.wanted_dtype()
        """Of the cache, and of the operands of products."""
        ropes = self.config.rope, self.config.sliding_rope
        self._frequencies = placed(np.stack([each.frequencies(self.config.head_size) for each in ropes]), self.target)
        self._caches: list[list[Any]] = [[None, None] for _ in weights.layers]

    def wanted_dtype(self) -> tm.DType:
        """Where bits must be equal on all targets, they all round where CUDA does, or none does."""
        mode = settings.CURRENT.get().reproducible
        return self._narrow if mode == "hopper" or (self.target.startswith("cuda") and mode is not True) else tm.f32

    def empty(self, *shape: int, dtype: tm.DType = tm.f32) -> Any:
        return tm.empty(shape, dtype, like=self._frequencies)

    def resize(self, pages: int) -> None:
        """Grows or converts the cache, and keeps what it holds. In a page, a head's keys are neighbours."""
        shape = pages, self.config.shared_heads, PAGE_SIZE, self.config.head_size
        slabs = Slabs() if is_on_host(self.target) else None
        for cache in self._caches:
            for which, old in enumerate(cache):
                if old is None or old.shape[0] < pages or old.dtype != self.dtype:
                    new = slabs.empty(shape, self.dtype.numpy) if slabs else self.empty(*shape, dtype=self.dtype)
                    new = new.swapaxes(1, 2)
                    if old is not None:
                        kernels.copy_pages(old, new)
                    cache[which] = new

    def run(self, tokens: Tokens, only_caches: bool = False) -> Any:
        """Adds the tokens to the cache. Unless that is all, it gives the rows that `predict` takes."""
        config, now = self.config, _Activations(self, tokens.ids.shape[0])
        kernels.embed(self.weights.embeddings, tokens.ids, now.x, config.width**0.5 if config.is_gemma else 1.0)
        kernels.rotations(tokens.positions, self._frequencies, now.all_turns)
        update: tuple[Any, Any] = None, None
        for layer, (keys, values) in zip(self.weights.layers, self._caches, strict=True):
            kernels.add_and_normalise(now.x, *update, layer.attention_gain, now.normalised, config.eps)
            self._project(now.normalised, layer.qkv, now.qkv)
            turns = now.turns[layer.slides]
            kernels.rotate_and_cache(
                now.heads, layer.head_gains, turns, tokens.slots, (keys, values), now.q, config.eps
            )
            if only_caches and layer is self.weights.layers[-1]:
                return None
            window, rope = (config.window, config.sliding_rope) if layer.slides else (None, config.rope)
            scale = config.scale * rope.score_factor
            ops.paged_attention(now.q, keys, values, *tokens[3:], scale, window=window, out=now.attended_heads)
            self._project(now.attended, layer.output, now.update)
            kernels.add_and_normalise(now.x, now.update, layer.output_gain, layer.mlp_gain, now.normalised, config.eps)
            self._mlp(layer, now)
            update = now.update, layer.down_gain
        kernels.add_and_normalise(now.x, *update, self.weights.gain, now.normalised, config.eps)
        return now.normalised

    def predict(self, rows: Any) -> Any:
        """Their logits."""
        self._project(rows, self.weights.head, logits := self.empty(rows.shape[0], self.config.words))
        if self.config.softcap is not None:
            kernels.cap(logits, self.config.softcap)
        return logits

    def _mlp(self, layer: Layer, now: "_Activations") -> None:
        mlp = layer.mlp
        if isinstance(mlp, Mixture):
            assert self.config.experts is not None
            self._project(now.normalised, mlp.router, now.scores)
            kernels.route(now.scores, now.experts, now.shares, self.config.experts.is_normalised)
            stacks, activations = (mlp.gate_up, mlp.down), self._activations(mlp.gate_up, mlp.down)
            ops.moe(now.normalised, *stacks, now.experts, now.shares, activations=activations, out=now.update)
        else:
            self._gate(mlp.gate_up, now)
            self._project(now.gated, mlp.down, now.update)

    def _gate(self, projection: Projection, now: "_Activations") -> None:
        """On a GPU, one launch saves a trip through memory, or for few rows the time to start another."""
        (weight, bias, _), hidden, is_gelu = projection[0], self.config.hidden, self.config.is_gemma
        is_plain = len(projection) == 1 and bias is None and not isinstance(weight, quant.Weight)
        if is_plain and not is_on_host(self.target) and weight.dtype == self.dtype:
            kernels.project_and_gate(now.normalised, weight[:hidden], weight[hidden:], now.gated, is_gelu)
        else:
            both, *halves = now.ungated
            self._project(now.normalised, projection, both)
            kernels.gate(*halves, now.gated, is_gelu)

    def _project(self, x: Any, projection: Projection, out: Any) -> None:
        for weight, bias, outputs in projection:
            part = out if len(projection) == 1 else out[:, outputs]
            ops.linear(x, weight, bias, activations=self._activations(weight), out=part)

    def _activations(self, *weights: Any) -> str | None:
        return self._quantised if any(isinstance(each, quant.Weight) for each in weights) else None


class _Activations:
    """The arrays that all layers of a pass share, and their views."""

    def __init__(self, network: Network, count: int) -> None:
        config = network.config
        heads, shared, size = config.heads, config.shared_heads, config.head_size
        hidden = config.hidden * any(not isinstance(layer.mlp, Mixture) for layer in network.weights.layers)
        self.x, self.update = network.empty(count, config.width), network.empty(count, config.width)
        widths = config.width, (heads + 2 * shared) * size, heads * size, heads * size, hidden
        self.normalised, self.qkv, q, self.attended, self.gated = (
            network.empty(count, width, dtype=network.dtype) for width in widths
        )
        qkv, self.q, self.attended_heads = (each.reshape(count, -1, size) for each in (self.qkv, q, self.attended))
        self.heads = qkv[:, :heads], qkv[:, heads:-shared], qkv[:, -shared:]
        self.all_turns = network.empty(count, 2, 2, size // 2)
        self.turns = self.all_turns[:, 0], self.all_turns[:, 1]
        if (experts := config.experts) is not None:
            self.scores, self.shares = network.empty(count, experts.total), network.empty(count, experts.chosen)
            self.experts = network.empty(count, experts.chosen, dtype=tm.i32)

    @cached_property
    def ungated(self) -> tuple[Any, Any, Any]:
        """The gates beside the ups, and a view of each."""
        count, hidden = self.gated.shape
        both = tm.empty((count, 2 * hidden), like=self.gated)
        return both, both[:, :hidden], both[:, hidden:]
