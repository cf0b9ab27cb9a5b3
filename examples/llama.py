"""A Llama-family model with a KV cache, on any target. This file only allocates arrays and calls kernels."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import tilemlir as tm
from tilemlir.examples import llama_kernels as kernels
from tilemlir.examples.checkpoint import CheckpointError, Tensors, read_settings

_FAMILIES = ("llama", "mistral", "qwen2")
_SCALING = ("factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings")


class Linear(NamedTuple):
    weight: Any
    bias: Any


class Layer(NamedTuple):
    attention_norm: Any
    qkv: Linear
    output: Linear
    mlp_norm: Any
    gate_and_up: Linear
    down: Linear


class Model:
    def __init__(self, folder: Path, target: str = "cpu") -> None:
        self.target = target
        try:
            self._configure(read_settings(folder / "config.json"))
        except (KeyError, TypeError, ValueError, ZeroDivisionError) as error:
            raise CheckpointError(f"the config.json in {folder} does not describe a Llama: {error!r}") from None
        self._tensors, width = Tensors(folder), self.width
        self.embeddings = self.place(self._stacked({"model.embed_tokens.weight": (self.words, width)}))
        self.layers = [self._layer(f"model.layers.{number}.") for number in range(self.depth)]
        self.norm = self.place(self._stacked({"model.norm.weight": (width,)}))
        is_tied = self._is_tied and "lm_head.weight" not in self._tensors
        self.head = Linear(self.embeddings, None) if is_tied else self._linear(width, {"lm_head": self.words})

    def place(self, array: Any) -> Any:
        """A copy where the kernels run."""
        if self.target.partition(":")[0] not in ("cpu", "interpret"):
            return tm.to_device(array, self.target)
        aligned = tm.empty(array.shape, array.dtype)
        aligned[...] = array
        return aligned

    def _configure(self, config: dict[str, Any]) -> None:
        rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
        kind = rope.get("rope_type", rope.get("type", "default"))
        for name, value, known in (
            ("model_type", config["model_type"], _FAMILIES),
            ("hidden_act", config.get("hidden_act", "silu"), ("silu",)),
            ("rope_type", kind, ("default", "llama3")),
        ):
            if value not in known:
                raise CheckpointError(f"the model's {name} is {value!r}, and this example runs {', '.join(known)}")
        self.width, self.hidden = int(config["hidden_size"]), int(config["intermediate_size"])
        self.words, self.depth = int(config["vocab_size"]), int(config["num_hidden_layers"])
        self.heads = int(config["num_attention_heads"])
        self.shared_heads = int(config.get("num_key_value_heads") or self.heads)
        self.head_size = int(config.get("head_dim") or self.width // self.heads)
        self.eps = float(config.get("rms_norm_eps", 1e-6))
        self.theta = float(rope.get("rope_theta") or config.get("rope_theta", 10000))
        self.scaling = tuple(float(rope[name]) for name in _SCALING) if kind == "llama3" else None
        window = config.get("use_sliding_window", True) and config.get("sliding_window")
        self.longest = int(min(config["max_position_embeddings"], window or np.inf))
        """Within a sliding window, attention is the plain kind."""
        self._is_tied = bool(config.get("tie_word_embeddings"))

    def _layer(self, prefix: str) -> Layer:
        def linear(inputs: int, **outputs: int) -> Linear:
            block = "mlp" if {"up", "down"} & outputs.keys() else "self_attn"
            return self._linear(inputs, {f"{prefix}{block}.{name}_proj": count for name, count in outputs.items()})

        def norm(name: str) -> Any:
            return self.place(self._stacked({f"{prefix}{name}_layernorm.weight": (self.width,)}))

        queries, keys = self.heads * self.head_size, self.shared_heads * self.head_size
        return Layer(
            norm("input"),
            linear(self.width, q=queries, k=keys, v=keys),
            linear(queries, o=self.width),
            norm("post_attention"),
            linear(self.width, gate=self.hidden, up=self.hidden),
            linear(self.hidden, down=self.width),
        )

    def _linear(self, inputs: int, outputs: dict[str, int]) -> Linear:
        """Projections of the same input become one."""
        weight = self._stacked({f"{name}.weight": (count, inputs) for name, count in outputs.items()})
        biases = {f"{name}.bias": (count,) for name, count in outputs.items()}
        has_bias = any(name in self._tensors for name in biases)
        return Linear(self.place(weight), self.place(self._stacked(biases)) if has_bias else None)

    def _stacked(self, shapes: Mapping[str, tuple[int, ...]]) -> Any:
        for name, shape in shapes.items():
            if (found := self._tensors[name].shape) != shape:
                raise CheckpointError(f"{name} has the shape {found}, and config.json says {shape}")
        return np.concatenate([self._tensors.pop(name) for name in shapes])


class Batch:
    """Sequences that grow together. `logits` holds what each expects next."""

    def __init__(self, model: Model, prompts: Sequence[Sequence[int]], room: int) -> None:
        """Reads the prompts, and leaves room for that many more tokens."""
        self._model, self._size = model, len(prompts)
        lengths = np.array([len(each) for each in prompts])
        count = int(lengths.max())
        if not lengths.min() or max(map(max, prompts)) >= model.words:
            raise CheckpointError(f"a prompt is empty, or has a token that is not among the model's {model.words}")
        if count + room > model.longest:
            raise CheckpointError(f"{count} + {room} tokens are more than the model's {model.longest}")
        self._cos, self._sin = (self._empty(count + room, model.head_size // 2) for _ in range(2))
        kernels.rotations(self._cos, self._sin, model.theta, model.scaling)
        shape = (self._size, model.shared_heads, count + room, model.head_size)
        self._cache = [(self._empty(*shape), self._empty(*shape)) for _ in model.layers]
        self._starts, self._ones = (model.place(np.full(self._size, each)) for each in (0, 1))
        self._tokens = model.place(np.zeros(self._size, np.int64))
        self.logits = self._empty(self._size, model.words)

        # What a shorter prompt's padding puts into the cache is overwritten before any query sees it.
        padded = np.array([[*each, *[0] * (count - len(each))] for each in prompts])
        x = self._layers(model.place(padded.ravel()), self._activations(count))
        self._step = self._activations(1)
        kernels.look_up(x, model.place(np.arange(self._size) * count + lengths - 1), self._step.x)
        self._predict(model.place(lengths))

    def choose(self, temperature: float = 0.0, seed: int = 0) -> list[int]:
        """A token for each sequence."""
        kernels.choose(self.logits, self._starts, self._tokens, not temperature, temperature, seed)
        return [int(each) for each in on_host(self._tokens)]

    def extend(self) -> None:
        """Reads the tokens that were chosen last."""
        self._layers(self._tokens, self._step)
        self._predict(self._ones)

    def _empty(self, *shape: int) -> Any:
        return tm.empty(shape, tm.f32, like=self._model.norm)

    def _activations(self, count: int) -> "_Activations":
        model, rows = self._model, self._size * count
        queries, keys = model.heads * model.head_size, model.shared_heads * model.head_size
        widths = (model.width, model.width, queries + 2 * keys, queries, 2 * model.hidden, model.hidden)
        x, normalised, qkv, attended, both, gated = (self._empty(rows, width) for width in widths)
        heads, results = (each.reshape(self._size, count, -1, model.head_size) for each in (qkv, attended))
        return _Activations(x, normalised, qkv, attended, both, gated, heads, heads[:, :, : model.heads], results)

    def _layers(self, tokens: Any, now: "_Activations") -> Any:
        model, starts = self._model, self._starts
        kernels.look_up(model.embeddings, tokens, now.x)
        for layer, (keys, values) in zip(model.layers, self._cache, strict=True):
            kernels.normalise(now.x, layer.attention_norm, now.normalised, model.eps)
            kernels.project(now.normalised, *layer.qkv, now.qkv, False)
            kernels.rotate_and_cache(now.heads, self._cos, self._sin, starts, keys, values)
            kernels.attend(now.queries, keys, values, starts, now.attended_heads)
            kernels.project(now.attended, *layer.output, now.x, True)
            kernels.normalise(now.x, layer.mlp_norm, now.normalised, model.eps)
            kernels.project(now.normalised, *layer.gate_and_up, now.both, False)
            kernels.gate(now.both, now.gated)
            kernels.project(now.gated, *layer.down, now.x, True)
        return now.x

    def _predict(self, counts: Any) -> None:
        kernels.normalise(self._step.x, self._model.norm, self._step.normalised, self._model.eps)
        kernels.project(self._step.normalised, *self._model.head, self.logits, False)
        kernels.advance(self._starts, counts)


class _Activations(NamedTuple):
    """Matrices with a row a token, and then views of `qkv` and `attended` by sequence, token and head."""

    x: Any
    normalised: Any
    qkv: Any
    attended: Any
    both: Any
    gated: Any
    heads: Any
    queries: Any
    attended_heads: Any


def on_host(array: Any) -> Any:
    return array.numpy() if isinstance(array, tm.DeviceArray) else array
