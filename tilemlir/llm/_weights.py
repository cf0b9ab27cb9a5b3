"""Takes a model's tensors from their file to where its kernels run."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from tqdm.auto import tqdm

import tilemlir as tm
from tilemlir import quant
from tilemlir.llm._checkpoint import CheckpointError
from tilemlir.llm._configuration import Config
from tilemlir.llm._memory import Slabs, is_on_host, placed
from tilemlir.llm._source import Source, joined


class Part(NamedTuple):
    """Some of the outputs of a projection. Those of different formats cannot share one matrix."""

    weight: Any
    bias: Any
    outputs: slice


Projection = tuple[Part, ...]


class Mlp(NamedTuple):
    gate_up: Projection
    down: Projection


class Mixture(NamedTuple):
    router: Projection
    gate_up: Any
    down: Any


class Layer(NamedTuple):
    slides: bool
    attention_gain: Any
    qkv: Projection
    head_gains: tuple[Any, Any]
    output: Projection
    output_gain: Any
    mlp_gain: Any
    mlp: Mlp | Mixture
    down_gain: Any


class Weights:
    def __init__(self, config: Config, source: Source, target: str, quantize: str | None) -> None:
        """`quantize` applies to the layers' matrices, but not to their routers."""
        self.config, self._source, self.target, self._quantize = config, source, target, quantize
        self.is_quantised, self._slabs = False, Slabs()
        shape, table, head = (config.words, config.width), "model.embed_tokens", "lm_head"
        # Tied weights may be stored under either name. Where both are stored, each is used, as by transformers.
        has_head = any(f"{head}.{name}" in source for name in ("weight", "qweight"))
        if config.is_tied and has_head and f"{table}.weight" not in source:
            table, has_head = head, False
        self.head = self._projection({table: shape})
        self.embeddings = self.head[0].weight
        numbers = tqdm(range(config.depth), "loading", unit="layer", delay=1, leave=False, disable=None)
        self.layers = [self._layer(number) for number in numbers]
        self.gain = self._gain("model.norm", config.width)
        if has_head or not config.is_tied:
            self.head = self._projection({head: shape})
        source.refuse_rest()
        del self._source

    def _layer(self, number: int) -> Layer:
        config, prefix = self.config, f"model.layers.{number}."

        def projection(block: str, inputs: int, **outputs: int) -> Projection:
            shapes = {f"{prefix}{block}.{name}_proj": (count, inputs) for name, count in outputs.items()}
            return self._projection(shapes, not config.biased.isdisjoint(outputs), self._quantize)

        def gain(name: str, is_there: bool = True, size: int = config.width) -> Any:
            return self._gain(prefix + name, size) if is_there else None

        def head_gain(name: str) -> Any:
            return gain(f"self_attn.{name}_norm", config.normalises_heads, config.head_size)

        def mlp() -> Mlp | Mixture:
            if (experts := config.experts) is None or not experts.are_in(number):
                gate_up = projection("mlp", config.width, gate=config.hidden, up=config.hidden)
                return Mlp(gate_up, projection("mlp", config.hidden, down=config.width))
            router = self._projection({f"{prefix}mlp.gate": (experts.total, config.width)})
            stacks = self._source.experts(name := f"{prefix}mlp.experts", experts, config.width, self._move)
            return Mixture(router, *(self._matrix(name, each, self._quantize) for each in stacks))

        queries, keys = config.heads * config.head_size, config.shared_heads * config.head_size
        return Layer(
            attention_gain=gain("input_layernorm"),
            qkv=projection("self_attn", config.width, q=queries, k=keys, v=keys),
            head_gains=(head_gain("q"), head_gain("k")),
            output=projection("self_attn", queries, o=config.width),
            output_gain=gain("post_attention_layernorm", config.is_gemma),
            mlp_gain=gain("pre_feedforward_layernorm" if config.is_gemma else "post_attention_layernorm"),
            mlp=mlp(),
            down_gain=gain("post_feedforward_layernorm", config.is_gemma),
            slides=config.slides(number),
        )

    def _gain(self, name: str, size: int) -> Any:
        gain = self._source.take(f"{name}.weight", (size,)).astype(np.float32)
        return self._kept(gain + self._source.gain_offset if self.config.is_gemma else gain)

    def _projection(self, shapes: dict[str, Any], is_biased: bool = False, format: str | None = None) -> Projection:
        source, parts, start = self._source, [], 0
        matrices = source.matrices(shapes, self._move)
        bias = joined([source.take(f"{name}.bias", shape[:1]) for name, shape in shapes.items()]) if is_biased else None
        for matrix in matrices:
            outputs = slice(start, start := start + matrix.shape[0])
            own = None if bias is None else self._kept(bias[outputs].astype(np.float32))
            parts.append(Part(self._matrix(next(iter(shapes)), matrix, format), own, outputs))
        return tuple(parts)

    def _matrix(self, name: str, matrix: Any, format: str | None) -> Any:
        if format is not None and isinstance(matrix, quant.Weight):
            raise CheckpointError(f"{self._source.path}: {name} is quantised already, so leave out `quantize`")
        try:
            matrix = matrix if format is None else quant.quantize(self._move(matrix), format)
        except tm.ArgumentError as error:
            raise CheckpointError(f"{self._source.path}: {name} cannot be quantised: its {error.cause}") from None
        if not isinstance(matrix, quant.Weight):
            return self._kept(matrix)
        self.is_quantised = True
        return matrix._make(self._kept(each) if isinstance(each, np.ndarray) else each for each in matrix)

    def _kept(self, array: NDArray[Any]) -> Any:
        return self._slabs.copy(array) if is_on_host(self.target) else self._move(array)

    def _move(self, array: NDArray[Any]) -> Any:
        return placed(array, self.target)
