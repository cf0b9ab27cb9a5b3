"""What the network asks of a file format."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilemlir.llm._checkpoint import CheckpointError
from tilemlir.llm._configuration import Experts

Shape = tuple[int, ...]
# Takes a host array to where a `quant.Weight` that is made of it should be.
Move = Callable[[NDArray[Any]], Any]


class Source(ABC):
    """The tensors that have not been taken yet, by transformers' names. Each is read when it is taken.

    A *matrix* is a host array, or a `quant.Weight` where the file's is quantised.
    """

    gain_offset = 0.0
    """What Gemma adds to the stored weights of its norms."""

    def __init__(self, path: Path, left: dict[str, Any]) -> None:
        self.path, self._left = path, left

    def __contains__(self, name: str) -> bool:
        return self._own_name(name) in self._left

    @abstractmethod
    def take(self, name: str, shape: Shape) -> NDArray[Any]:
        """In bf16, f16 or f32."""

    @abstractmethod
    def matrices(self, shapes: Mapping[str, Shape], move: Move) -> list[Any]:
        """Those of these layers, in order. Neighbours may be joined along their outputs."""

    @abstractmethod
    def experts(self, prefix: str, experts: Experts, width: int, move: Move) -> tuple[Any, Any]:
        """The two stacks of matrices that `ops.moe` takes."""

    def refuse_rest(self, prefixes: tuple[str, ...] = ("",)) -> None:
        """A tensor that nothing took, such as a scale or a bias, would have changed the result."""
        if rest := sorted(name for name in self._left if name.startswith(prefixes)):
            listed = ", ".join(rest[:3]) + f" and {len(rest) - 3} more" * (len(rest) > 3)
            raise CheckpointError(f"{self.path} has tensors that the model does not use: {listed}")

    def _own_name(self, name: str) -> str:
        return name

    def _pop(self, name: str) -> Any:
        if name not in self:
            raise CheckpointError(
                f"{self.path} has no tensor {self._own_name(name)}: it must hold a Llama-family model"
            )
        return self._left.pop(self._own_name(name))


def joined(parts: Sequence[NDArray[Any]], axis: int = 0) -> NDArray[Any]:
    """Mixed dtypes become f32, which holds them all."""
    is_mixed = len({part.dtype for part in parts}) > 1
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis, dtype=np.float32 if is_mixed else None)
