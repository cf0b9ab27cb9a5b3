"""Reads how a checkpoint wants its tokens chosen, and refuses what is not done here."""

from pathlib import Path
from typing import Any, NamedTuple

from tilemlir.llm._checkpoint import Settings, is_present, read_settings

_UNSUPPORTED: dict[str, tuple[Any, ...]] = {
    "num_beams": (1,),
    "num_return_sequences": (1,),
    "penalty_alpha": (0,),
    "dola_layers": (),
    "guidance_scale": (1,),
    "min_length": (0, 1),
    "min_new_tokens": (0,),
    "max_time": (),
    "stop_strings": ([],),
    "no_repeat_ngram_size": (0,),
    "encoder_no_repeat_ngram_size": (0,),
    "encoder_repetition_penalty": (1,),
    "exponential_decay_length_penalty": (),
    "bad_words_ids": ([],),
    "suppress_tokens": ([],),
    "begin_suppress_tokens": ([],),
    "sequence_bias": ([], {}),
    "constraints": (),
    "force_words_ids": (),
    "forced_bos_token_id": (),
    "forced_eos_token_id": (),
    "force_bos_token_to_be_generated": (False,),
    "token_healing": (False,),
    "watermarking_config": (),
    "cache_implementation": ("dynamic", "static", "offloaded", "offloaded_static", "sliding_window", "hybrid"),
}
"""Keys that change even greedy tokens, with the values at which they do not."""

_UNSUPPORTED_IN_SAMPLING = {"typical_p": (1,), "epsilon_cutoff": (0,), "eta_cutoff": (0,), "top_h": ()}


class Generation(NamedTuple):
    """The temperature and the length are the caller's, and not the checkpoint's."""

    end_tokens: frozenset[int]
    repetition_penalty: float
    settings: Settings

    @classmethod
    def of(cls, settings: Settings) -> "Generation":
        settings.refuse(_UNSUPPORTED)
        ends = settings.get("eos_token_id", [])
        ends = ends if isinstance(ends, list) else [ends]
        if any(type(token) is not int for token in ends):
            raise settings.error("eos_token_id", "and must be a token's number, or a list of them")
        return cls(frozenset(ends), settings.number("repetition_penalty", 1), settings)

    def cuts(self) -> dict[str, Any]:
        """The settings of `ops.sample` that it has. They are checked only now, since greedy tokens ignore them."""
        settings = self.settings
        settings.refuse(_UNSUPPORTED_IN_SAMPLING)
        return {
            "top_k": settings.integer("top_k", 0, least=0),
            "top_p": settings.number("top_p", 1, least=0, most=1),
            "min_p": settings.number("min_p", 0, least=0, most=1),
        }


def read_generation(folder: Path) -> Generation:
    """As in transformers, config.json counts only where there is no generation_config.json."""
    path = folder / "generation_config.json"
    return Generation.of(read_settings(path if is_present(path) else folder / "config.json").without_nulls())
