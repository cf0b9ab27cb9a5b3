"""Reads a model's config.json as transformers does, and refuses what the network does not compute."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from tilemlir.llm._checkpoint import Settings, read_settings
from tilemlir.llm._rope import FULL, SLIDING, Rope, read_gemma_ropes, read_rope

_LLAMA: dict[str, Any] = {
    "vocab_size": 32000,
    "hidden_size": 4096,
    "intermediate_size": 11008,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "max_position_embeddings": 2048,
}
_QWEN = _LLAMA | {
    **{"vocab_size": 151936, "intermediate_size": 22016, "num_key_value_heads": 32, "max_position_embeddings": 32768},
    **{"sliding_window": 4096, "max_window_layers": 28},
}
_DEFAULTS = {
    "llama": _LLAMA,
    "mistral": _LLAMA
    | {"intermediate_size": 14336, "num_key_value_heads": 8, "max_position_embeddings": 131072, "sliding_window": 4096},
    "qwen2": _QWEN,
    "qwen3": _QWEN | {"head_dim": 128},
    "qwen3_moe": _QWEN
    | {"hidden_size": 2048, "intermediate_size": 6144, "num_hidden_layers": 24, "num_key_value_heads": 4},
    "gemma3_text": {
        **{"vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26},
        **{"num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 131072},
        **{"sliding_window": 4096, "tie_word_embeddings": True},
    },
}
"""What a missing key means in each family."""

_UNSUPPORTED: dict[str, tuple[Any, ...]] = {
    "attn_logit_softcapping": (),
    "use_bidirectional_attention": (False,),
    "quantization": (),
    "compression_config": (),
    "is_causal": (True,),
    "rope_interleaved": (False,),
    "partial_rotary_factor": (1,),
    "use_mrope": (False,),
    "attention_chunk_size": (),
    "per_layer_config": ({},),
    "kv_sharing_modes": (),
    "num_kv_shared_layers": (0,),
    "transformers_weights": ("model.safetensors", "model.safetensors.index.json"),
    "configuration_files": (),
}
"""Keys that change the model, with the values at which they do not. Checkpoints also carry notes from the tools that
saved them, so other keys are passed over, as they are by transformers."""


class Experts(NamedTuple):
    total: int
    chosen: int
    hidden: int
    is_normalised: bool
    """Whether the weights of the chosen ones add up to 1."""
    are_in: Callable[[int], bool]
    """Takes a layer's number."""


class Config(NamedTuple):
    family: str
    """As config.json's model_type."""
    words: int
    width: int
    hidden: int
    depth: int
    heads: int
    shared_heads: int
    head_size: int
    eps: float
    scale: float
    """Of attention's scores."""
    softcap: float | None
    """Of the logits."""
    rope: Rope
    sliding_rope: Rope
    positions: int
    window: int | None
    """How many keys a query sees in a layer that slides."""
    slides: Callable[[int], bool]
    """Takes a layer's number."""
    is_tied: bool
    biased: frozenset[str]
    """Which of q, k, v, o, gate, up and down have a bias."""
    experts: Experts | None

    @property
    def is_gemma(self) -> bool:
        """Then embeddings are scaled, gates are GELU, and norms also follow attention and the MLP."""
        return self.family == "gemma3_text"

    @property
    def normalises_heads(self) -> bool:
        return self.is_gemma or self.family.startswith("qwen3")


def read_config(folder: Path) -> Config:
    stored = read_settings(folder / "config.json")
    if stored.get("model_type") != "gemma3" or not (text := stored.section("text_config")):
        return config_of(stored)
    # The larger Gemmas come with a vision tower, and then transformers caps no logits.
    stored.refuse(_UNSUPPORTED)
    text.refuse({"final_logit_softcapping": ()})
    text["model_type"] = text.choice("model_type", ["gemma3_text"], "gemma3_text")
    return config_of(text)._replace(is_tied=stored.without_nulls().flag("tie_word_embeddings", True))


def config_of(stored: Settings) -> Config:
    family = stored.choice("model_type", list(_DEFAULTS))
    config, is_gemma = stored.with_defaults(_DEFAULTS[family]), family == "gemma3_text"
    check_supported(config)
    width = config.integer("hidden_size")
    heads, shared_heads, head_size = read_heads(config, width, "num_attention_heads", "num_key_value_heads", "head_dim")
    rope, sliding_rope = read_gemma_ropes(config) if is_gemma else [read_rope(config)] * 2
    positions, (window, slides) = rope.positions(config.integer("max_position_embeddings")), _window(config, family)
    if family == "llama" and window is not None:  # transformers has it slide only while it decodes.
        positions, window = min(positions, window), None
    has_cap = is_gemma and config.get("final_logit_softcapping") is not None
    return Config(
        family=family,
        words=config.integer("vocab_size"),
        width=width,
        hidden=config.integer("intermediate_size"),
        depth=config.integer("num_hidden_layers"),
        heads=heads,
        shared_heads=shared_heads,
        head_size=head_size,
        eps=norm_epsilon(config),
        scale=(config.number("query_pre_attn_scalar", 256) if is_gemma else head_size) ** -0.5,
        softcap=config.number("final_logit_softcapping") if has_cap else None,
        rope=rope,
        sliding_rope=sliding_rope,
        positions=positions,
        window=window,
        slides=slides,
        is_tied=config.flag("tie_word_embeddings"),
        biased=_biased(config, family),
        experts=_experts(config) if family == "qwen3_moe" else None,
    )


def read_heads(config: Settings, width: int, count: str, shared: str, size: str) -> tuple[int, int, int]:
    """The heads, the shared heads and their size, from those keys."""
    heads = config.integer(count)
    shared_heads = config.without_nulls().integer(shared, heads)
    if heads % shared_heads:
        raise config.error(count, f"and must be a multiple of {shared}, {shared_heads}")
    head_size = config.without_nulls().integer(size, width // heads)
    if head_size % 2:
        raise config.error(size, f"so a head has {head_size} elements, and rotations need an even number")
    return heads, shared_heads, head_size


def read_chosen(config: Settings, key: str, total: int, default: int | None = None) -> int:
    if (chosen := config.integer(key, default)) > total:
        raise config.error(key, f"and there are only {total} experts")
    return chosen


def check_supported(config: Settings) -> None:
    """Refuses other arithmetic than the family's. It needs none of the model's sizes."""
    if config.choice("model_type", list(_DEFAULTS), "llama") == "gemma3_text":
        config.choice("hidden_activation", ("gelu_pytorch_tanh",), "gelu_pytorch_tanh")
    else:
        config.choice("hidden_act", ("silu", "swish"), "silu")
    config.refuse(_UNSUPPORTED)
    if {"AutoModel", "AutoModelForCausalLM"} & config.section("auto_map").keys():
        raise config.error("auto_map", "and a model that brings its own code is not supported")


def norm_epsilon(config: Settings) -> float:
    return config.number("rms_norm_eps", 1e-6, least=0)


def _window(config: Settings, family: str) -> tuple[int | None, Callable[[int], bool]]:
    depth, kinds = config.integer("num_hidden_layers"), config.sequence("layer_types")
    is_qwen = family.startswith("qwen")
    is_enabled = config.get("sliding_window") is not None and (not is_qwen or config.flag("use_sliding_window"))
    window = config.integer("sliding_window") if is_enabled or family == "gemma3_text" else None
    if config.get("layer_types") is None:
        if family == "gemma3_text":
            period = config.integer("sliding_window_pattern", 6)
            return window, lambda layer: (layer + 1) % period != 0
        first = config.integer("max_window_layers", least=0) if is_enabled and family in ("qwen2", "qwen3") else 0
        return window, lambda layer: is_enabled and layer >= first
    if len(kinds) != depth or any(kind not in (FULL, SLIDING) for kind in kinds):
        raise config.error("layer_types", f"and must be {FULL} or {SLIDING} for each of {depth} layers")
    if SLIDING in kinds and not is_enabled:
        raise config.error("layer_types", "but no sliding_window is in use")
    if FULL in kinds and is_enabled and family == "qwen3_moe":
        raise config.error("layer_types", "and all the layers of this family slide, or none")
    return window if SLIDING in kinds else None, lambda layer: bool(kinds[layer] == SLIDING)


def _biased(config: Settings, family: str) -> frozenset[str]:
    if family in ("mistral", "qwen2"):
        return frozenset(("q", "k", "v") if family == "qwen2" else ())
    in_mlp = family == "llama" and config.flag("mlp_bias")
    return frozenset(("q", "k", "v", "o") * config.flag("attention_bias") + ("gate", "up", "down") * in_mlp)


def _experts(config: Settings) -> Experts | None:
    total = config.integer("num_local_experts" if "num_local_experts" in config else "num_experts", 128, least=0)
    step, dense = config.integer("decoder_sparse_step", 1), config.sequence("mlp_only_layers")
    if not total:
        return None
    return Experts(
        total,
        read_chosen(config, "num_experts_per_tok", total, 8),
        config.integer("moe_intermediate_size", 768),
        config.flag("norm_topk_prob"),
        lambda layer: layer not in dense and (layer + 1) % step == 0,
    )
