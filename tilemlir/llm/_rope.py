"""The frequencies of rotary embeddings, and the keys of config.json that give them."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilemlir.llm._checkpoint import Settings

FULL, SLIDING = "full_attention", "sliding_attention"
_LENGTH = "original_max_position_embeddings"
_KEYS = {
    "default": (),
    "linear": ("factor",),
    "llama3": ("factor", "low_freq_factor", "high_freq_factor", _LENGTH),
    "yarn": ("factor", "beta_fast", "beta_slow", "truncate", "attention_factor", "finetuned", _LENGTH),
}
_NEUTRAL = {"partial_rotary_factor": (1,)}


class Llama3(NamedTuple):
    factor: float
    low: float
    high: float
    length: int

    def kept(self, frequencies: NDArray[np.float64], theta: float) -> NDArray[np.float64]:
        """The share of each frequency that is not divided by the factor. It follows the turns in the trained length."""
        return np.clip((self.length * frequencies / (2 * math.pi) - self.low) / (self.high - self.low), 0, 1)


class Yarn(NamedTuple):
    factor: float
    length: int
    fast: float = 32.0
    slow: float = 1.0
    truncates: bool = True
    magnitude: float | None = None
    """Of the rotations, unless it follows from the factor."""

    def kept(self, frequencies: NDArray[np.float64], theta: float) -> NDArray[np.float64]:
        """As Llama 3's, but it falls evenly from the pair that makes `fast` turns to the one that makes `slow`."""
        pairs = len(frequencies)
        first, last = (pairs * math.log(self.length / (2 * math.pi * n), theta) for n in (self.fast, self.slow))
        first, last = (math.floor(first), math.ceil(last)) if self.truncates else (first, last)
        first, last = max(first, 0), min(last, 2 * pairs - 1)
        return np.clip(1 - (np.arange(pairs, dtype=float) - first) / (last - first or 1e-3), 0, 1)


class Rope(NamedTuple):
    theta: float
    divisors: float | tuple[float, ...] = 1.0
    """Of all the frequencies, or of each."""
    scaling: Llama3 | Yarn | None = None

    def frequencies(self, head_size: int) -> NDArray[np.float32]:
        found = self.theta ** -(np.arange(0, head_size, 2) / head_size) / self.divisors
        if self.scaling is not None:
            kept = self.scaling.kept(found, self.theta)
            found = kept * found + (1 - kept) * found / self.scaling.factor
        return np.asarray(found, np.float32)

    @property
    def score_factor(self) -> float:
        """YaRN lengthens the queries and the keys alike."""
        if not isinstance(yarn := self.scaling, Yarn):
            return 1.0
        return (yarn.magnitude or 1 + math.log(max(1, yarn.factor)) / 10) ** 2

    def positions(self, stated: int) -> int:
        """People add YaRN to a model's settings to make it longer, and leave the length that those state."""
        return max(stated, int(self.scaling.factor * self.scaling.length)) if isinstance(self.scaling, Yarn) else stated


def read_rope(config: Settings) -> Rope:
    # Of two spellings, transformers prefers the older one.
    return _rope(config, config.section("rope_scaling") or config.section("rope_parameters"))


def read_gemma_ropes(config: Settings) -> list[Rope]:
    """Of the full layers, which alone are scaled, and of the sliding ones."""
    ropes = config.section("rope_parameters")
    ropes.refuse({key: () for key in ropes if key not in (FULL, SLIDING)})
    full, scaling = ropes.section(FULL), config.section("rope_scaling")
    if scaling:
        scaling.update(full | scaling)
    sliding = _rope(config, ropes.section(SLIDING), "rope_local_base_freq")
    return [_rope(config, scaling or full, usual_theta=1e6), sliding]


def _rope(config: Settings, rope: Settings, theta_key: str = "rope_theta", usual_theta: float = 1e4) -> Rope:
    kind = rope.choice("rope_type" if "rope_type" in rope else "type", list(_KEYS), "default")
    known = ("rope_type", "type", "rope_theta", *_KEYS[kind])
    rope.refuse({key: _NEUTRAL.get(key, ()) for key in rope if key not in known})
    holder, key = (rope, "rope_theta") if "rope_theta" in rope else (config, theta_key)
    theta = holder.number(key, usual_theta, least=2 if kind == "yarn" else 1e-30)
    if kind in ("default", "linear"):
        return Rope(theta, rope.number("factor") if kind == "linear" else 1.0)
    factor, given = rope.number("factor"), rope.without_nulls()
    length = (config if _LENGTH in config else rope).integer(_LENGTH, config.integer("max_position_embeddings"))
    if kind == "yarn":
        turns = given.number("beta_fast", 32), given.number("beta_slow", 1)
        magnitude = given.number("attention_factor") if "attention_factor" in given else None
        return Rope(theta, scaling=Yarn(factor, length, *turns, rope.flag("truncate", True), magnitude))
    low, high = rope.number("low_freq_factor"), rope.number("high_freq_factor")
    if high <= low:
        raise rope.error("high_freq_factor", f"and must be above low_freq_factor, {low}")
    return Rope(theta, scaling=Llama3(factor, low, high, length))
