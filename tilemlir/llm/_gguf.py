"""Reads a model from a GGUF file, or from the files that one was split into."""

import functools
import itertools
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from tilemlir import dtypes, quant
from tilemlir.errors import ArgumentError
from tilemlir.llm._checkpoint import CheckpointError, Settings, read, splits
from tilemlir.llm._configuration import Config, Experts, read_chosen, read_heads
from tilemlir.llm._rope import Rope, Yarn
from tilemlir.llm._source import Move, Shape, Source, joined

_FAMILIES = {"llama": "llama", "qwen2": "qwen2", "qwen3": "qwen3", "qwen3moe": "qwen3_moe", "gemma3": "gemma3_text"}
"""By `general.architecture`. Mistral's files say llama."""
_FLOATS = {"F32": dtypes.f32, "F16": dtypes.f16, "BF16": dtypes.bf16}
_KEYS = (
    *("vocab_size", "context_length", "embedding_length", "block_count", "feed_forward_length"),
    *(f"attention.{key}" for key in ("head_count", "head_count_kv", "key_length", "layer_norm_rms_epsilon")),
    *(f"rope.{key}" for key in ("freq_base", "scaling.type", "scaling.factor", "scaling.finetuned")),
    "rope.scaling.original_context_length",
)
_FAMILY_KEYS = {
    "qwen3_moe": ("expert_count", "expert_used_count", "expert_feed_forward_length"),
    "gemma3_text": (
        *("attention.sliding_window", "attention.sliding_window_pattern"),
        *("rope.freq_base_swa", "final_logit_softcapping"),
    ),
}
_NEUTRAL = {
    "attention.causal": (True,),
    "rope.scaling.yarn_beta_fast": (32,),
    "rope.scaling.yarn_beta_slow": (1,),
    "expert_count": (0,),
    "expert_used_count": (0,),
    "expert_shared_feed_forward_length": (0,),
}
"""Any other key of the architecture is refused."""
_LAYERS_OF_GEMMA_27B = 62


class GgufFile(Source):
    def __init__(self, path: Path) -> None:
        self.metadata, tensors = read(path, _opened)
        for other in _other_splits(path, self.metadata):
            tensors += read(other, _opened)[1]
        super().__init__(path, {each.name: each for each in tensors})
        architecture = self.metadata.choice("general.architecture", list(_FAMILIES))
        self.metadata.choice("general.type", ["model"], "model")
        prefix = f"{architecture}."
        own = {key.removeprefix(prefix): value for key, value in self.metadata.items() if key.startswith(prefix)}
        settings = Settings(own, path, prefix)
        number = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
        self._names = gguf.get_tensor_name_map(number, min(settings.integer("block_count"), len(tensors)))
        self.config = self._config(settings, _FAMILIES[architecture])

    def take(self, name: str, shape: Shape) -> NDArray[Any]:
        kind, values = self._stored(name, shape)
        if kind not in _FLOATS:
            raise CheckpointError(f"{self.path}: {self._own_name(name)} is {kind}, and must hold floats")
        return values

    def matrices(self, shapes: Mapping[str, Shape], move: Move) -> list[Any]:
        stored = [(name, *self._stored(f"{name}.weight", shape)) for name, shape in shapes.items()]
        runs = [list(run) for _, run in itertools.groupby(stored, lambda each: each[1])]
        return [self._matrix(*run[0][:2], joined([values for *_, values in run]), move) for run in runs]

    def experts(self, prefix: str, experts: Experts, width: int, move: Move) -> tuple[Any, Any]:
        total, inner = experts.total, experts.hidden
        gate, up, down = (f"{prefix}.{name}_proj" for name in ("gate", "up", "down"))
        (kind, first), (other, second) = (self._stored(f"{name}.weight", (total, inner, width)) for name in (gate, up))
        if kind != other:
            raise CheckpointError(f"{self.path}: {self._own_name(up)} is {other}, and must be {kind}, as its gate is")
        last = self._stored(f"{down}.weight", (total, width, inner))
        return self._matrix(gate, kind, joined([first, second], 1), move), self._matrix(down, *last, move)

    def _own_name(self, name: str) -> str:
        return self._names.get_name(name, try_suffixes=(".weight", ".bias")) or name

    def _stored(self, name: str, shape: Shape) -> tuple[str, NDArray[Any]]:
        """The name of its type, and its floats or its bytes."""
        tensor = self._pop(name)
        kind, values = tensor.tensor_type.name, np.asarray(tensor.data)
        if (found := tuple(tensor.shape[::-1].tolist())) != shape:
            raise CheckpointError(f"{self.path}: {tensor.name} has the shape {found}, and the metadata says {shape}")
        # Llama's files have the two halves of each head interleaved.
        if re.search(r"attn_[qk]\.", tensor.name) and self.config.family == "llama":
            pairs = values.reshape(-1, self.config.head_size // 2, 2, *values.shape[1:])
            values = pairs.swapaxes(1, 2).reshape(values.shape)
        return kind, values.view(_FLOATS[kind].numpy) if kind in _FLOATS else values

    def _matrix(self, name: str, kind: str, values: NDArray[Any], move: Move) -> Any:
        try:
            return values if kind in _FLOATS else quant.from_gguf(move(values), kind)
        except ArgumentError as error:
            raise CheckpointError(f"{self.path}: {self._own_name(name)} is {kind}: its {error.cause}") from None

    def _config(self, settings: Settings, family: str) -> Config:
        width, depth, is_gemma = (
            settings.integer("embedding_length"),
            settings.integer("block_count"),
            family == "gemma3_text",
        )
        keys = (f"attention.{key}" for key in ("head_count", "head_count_kv", "key_length"))
        heads, shared_heads, head_size = read_heads(settings, width, *keys)
        known = (*_KEYS, *_FAMILY_KEYS.get(family, ()))
        neutral = _NEUTRAL | dict.fromkeys(("attention.value_length", "rope.dimension_count"), (head_size,))
        settings.refuse({key: neutral.get(key, ()) for key in settings if key not in known})

        rope = self._rope(settings, head_size)
        window = settings.integer("attention.sliding_window", 0, least=0)
        table = self._left.get("token_embd.weight")
        experts = None
        if family == "qwen3_moe":
            total, hidden = settings.integer("expert_count"), settings.integer("expert_feed_forward_length")
            experts = Experts(total, read_chosen(settings, "expert_used_count", total), hidden, True, lambda _: True)
        biases = {"q": "attn_q", "k": "attn_k", "v": "attn_v", "o": "attn_output"}
        biases |= {name: f"ffn_{name}" for name in ("gate", "up", "down")}
        return Config(
            family=family,
            words=settings.integer("vocab_size", 1) if table is None else int(table.shape[-1]),
            width=width,
            hidden=settings.integer("feed_forward_length", experts and experts.hidden),
            depth=depth,
            heads=heads,
            shared_heads=shared_heads,
            head_size=head_size,
            eps=settings.number("attention.layer_norm_rms_epsilon", least=0),
            # No key has it, so llama.cpp too tells the one Gemma that differs by its depth.
            scale=(width // heads if is_gemma and depth == _LAYERS_OF_GEMMA_27B else head_size) ** -0.5,
            softcap=settings.number("final_logit_softcapping", 0, least=0) or None,
            rope=rope,
            sliding_rope=Rope(settings.number("rope.freq_base_swa", 1e4)),
            positions=rope.positions(settings.integer("context_length")),
            window=window or None,
            slides=_slides(settings, depth) if window else lambda _: False,
            is_tied=True,
            biased=frozenset(name for name, stored in biases.items() if f"blk.0.{stored}.bias" in self._left),
            experts=experts,
        )

    def _rope(self, settings: Settings, head_size: int) -> Rope:
        kind = settings.choice("rope.scaling.type", ("none", "linear", "yarn"), "linear")
        factor = settings.number("rope.scaling.factor", 1, least=0) or 1.0
        rope = Rope(settings.number("rope.freq_base", 1e4, least=2), divisor := factor if kind == "linear" else 1.0)
        if "rope_freqs.weight" in self:
            stored = self.take("rope_freqs.weight", (head_size // 2,))
            rope = rope._replace(divisors=tuple(divisor * stored.astype(float)))
        if kind != "yarn":
            return rope
        length = settings.integer("rope.scaling.original_context_length", settings.integer("context_length"))
        return rope._replace(scaling=Yarn(factor, length))


def _slides(settings: Settings, depth: int) -> Callable[[int], bool]:
    key = "attention.sliding_window_pattern"
    if isinstance(pattern := settings.get(key), list) and len(pattern) == depth:
        return lambda layer: bool(pattern[layer])
    period = settings.integer(key, 6)
    return lambda layer: (layer + 1) % period != 0


class _Reader(gguf.GGUFReader):
    """The library slices its `memmap` for each number and string, which takes many seconds for a large vocabulary."""

    def _get(self, offset: int, dtype: Any, count: int = 1, override_order: Any = None) -> NDArray[Any]:
        ordered = _in_order(dtype, override_order or self.byte_order)
        return np.ndarray(int(count), ordered, self.data.data, int(offset))


@functools.cache
def _in_order(dtype: Any, order: Any) -> np.dtype[Any]:
    found: np.dtype[Any] = np.dtype(dtype).newbyteorder(order)
    return found


def _opened(path: Path) -> tuple[Settings, list[Any]]:
    reader = _Reader(path)
    if reader.byte_order != "I":
        raise CheckpointError(f"{path} is not in this machine's byte order")
    return Settings({key: field.contents() for key, field in reader.fields.items()}, path), reader.tensors


def _other_splits(path: Path, metadata: Settings) -> list[Path]:
    count = metadata.integer("split.count", 0, least=0)
    if count > 1 and len(splits(path.name)) != count:
        raise metadata.error("split.count", f"so load the file whose name ends in -00001-of-{count:05}.gguf")
    return [path.with_name(name) for name in splits(path.name)[1:count]]
