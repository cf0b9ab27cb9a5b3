"""Reads the weights of a checkpoint, from one safetensors file or from shards."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePath
from typing import Any

import ml_dtypes
import numpy as np
import safetensors
from numpy.typing import NDArray

from tilemlir import quant
from tilemlir.errors import ArgumentError
from tilemlir.llm._checkpoint import CheckpointError, Settings, is_present, read, read_settings
from tilemlir.llm._configuration import Experts
from tilemlir.llm._source import Move, Shape, Source, joined

_FLOATS = ("BF16", "F16", "F32", "F64")
_DERIVED = "rotary_emb.inv_freq"
"""Older checkpoints store this table, which follows from config.json. transformers ignores it too."""
_VISION = ("vision_tower.", "multi_modal_projector.")
"""The parts of a Gemma that only images pass through."""
_METHODS: dict[str, dict[str, tuple[Any, ...]]] = {
    "gptq": {"bits": (4,), "checkpoint_format": ("gptq",), "format": ("gptq",), "is_marlin_format": (False,)},
    "awq": {"bits": (4,), "version": ("gemm", "GEMM"), "format": ("gemm",), "zero_point": (True,)},
    "fp8": {"fmt": ("e4m3",), "activation_scheme": ("dynamic",)},
}
"""For each `quant_method`, the keys that change what its tensors mean, with the values that are understood."""


class Tensors(Source):
    gain_offset = 1.0

    def __init__(self, folder: Path) -> None:
        index, config = folder / "model.safetensors.index.json", read_settings(folder / "config.json")
        if is_present(folder / "adapter_config.json"):
            raise CheckpointError(f"{folder} has an adapter_config.json: merge the adapter into the weights first")
        self._quantisation = config.section("quantization_config")
        self._method = None if config.get("quantization_config") is None else _method(self._quantisation)
        self._fp8: dict[Path, dict[str, Any]] = {}
        files = _indexed(index) if is_present(index) else _unindexed(folder)
        self._own_names: dict[str, str] = {}
        if config.get("model_type") == "gemma3":
            files = {name: file for name, file in files.items() if not name.removeprefix("model.").startswith(_VISION)}
            self._own_names = {name.replace("language_model.", "", 1): name for name in files}
        super().__init__(folder, files)

    def take(self, name: str, shape: Shape | None = None, dtypes: tuple[str, ...] = _FLOATS) -> NDArray[Any]:
        name = self._own_name(name)

        def load(path: Path) -> NDArray[Any]:
            with safetensors.safe_open(path, framework="np") as file:
                stored = file.get_slice(name)
                dtype, found = stored.get_dtype(), tuple(stored.get_shape())
                if dtype not in dtypes:
                    raise CheckpointError(f"{path}: {name} is {dtype}, and must be one of {', '.join(dtypes)}")
                if shape is not None and found != shape:
                    raise CheckpointError(f"{path}: {name} has the shape {found}, and config.json says {shape}")
                tensor = self._take_fp8(path, name).reshape(found) if dtype == "F8_E4M3" else file.get_tensor(name)
                return tensor.astype(np.float32) if dtype == "F64" else tensor

        return read(self._pop(name), load)

    def matrices(self, shapes: Mapping[str, Shape], move: Move) -> list[Any]:
        parts = [self._matrix(name, shape, move) for name, shape in shapes.items()]
        return [joined(parts)] if all(isinstance(each, np.ndarray) for each in parts) else parts

    def experts(self, prefix: str, experts: Experts, width: int, move: Move) -> tuple[Any, Any]:
        total, inner = experts.total, experts.hidden
        if f"{prefix}.gate_up_proj" in self:
            gate_up = self.take(f"{prefix}.gate_up_proj", (total, 2 * inner, width))
            return gate_up, self.take(f"{prefix}.down_proj", (total, width, inner))
        if self._method in ("gptq", "awq"):
            raise self._quantisation.error("quant_method", "which is not supported for experts")

        def stack(names: tuple[str, ...], shape: Shape) -> Any:
            layers = (f"{prefix}.{n}.{name}_proj" for n in range(total) for name in names)
            if self._method is None:
                return joined([self.take(f"{each}.weight", shape) for each in layers]).reshape(total, -1, shape[1])
            with self._fitting(prefix):
                parts = zip(*(self._scaled(each, shape) for each in layers), strict=True)
                values, scales = (joined(each).reshape(total, -1, each[0].shape[1]) for each in parts)
                return self._from_scaled(values, scales, move)

        return stack(("gate", "up"), (inner, width)), stack(("down",), (width, inner))

    def refuse_rest(self, prefixes: tuple[str, ...] = ("",)) -> None:
        """AutoGPTQ stores a bias of zeros for a layer that has none."""
        for name in [name for name in self._left if name.endswith("_proj.bias") and self._method == "gptq"]:
            path = self._left[name]
            if self.take(name).any():
                self._left[name] = path
        super().refuse_rest(prefixes)

    def _own_name(self, name: str) -> str:
        return self._own_names.get(name, name)

    def _matrix(self, name: str, shape: Shape, move: Move) -> Any:
        """Which layers are quantised shows in their tensors."""
        with self._fitting(name):
            if self._method == "fp8" and f"{name}.weight_scale_inv" in self:
                return self._from_scaled(*self._scaled(name, shape), move)
            if self._method not in ("gptq", "awq") or f"{name}.qweight" not in self:
                return self.take(f"{name}.weight", shape)
            words, zeros = (self.take(f"{name}.{part}", None, ("I32",)) for part in ("qweight", "qzeros"))
            parts = move(words), zeros, self.take(f"{name}.scales")
            weight = (
                quant.from_awq(*parts) if self._method == "awq" else quant.from_gptq(*parts, self._groups(name, shape))
            )
        if weight.shape != shape:
            raise CheckpointError(f"{self.path}: {name} has the shape {weight.shape}, and config.json says {shape}")
        return weight

    def _groups(self, name: str, shape: Shape) -> NDArray[Any]:
        if f"{name}.g_idx" in self or self._quantisation.get("desc_act"):
            return self.take(f"{name}.g_idx", None, ("I32", "I64"))
        is_whole_row = self._quantisation.get("group_size") == -1
        return np.arange(shape[1]) // (shape[1] if is_whole_row else self._quantisation.integer("group_size", 128))

    def _scaled(self, name: str, shape: Shape) -> tuple[NDArray[Any], NDArray[Any]]:
        """fp8 values, and the scales of each row's blocks."""
        values, (rows, columns) = self.take(f"{name}.weight", shape, ("F8_E4M3",)), self._block()
        scales = self.take(f"{name}.weight_scale_inv", (-(-shape[0] // rows), -(-shape[1] // columns)))
        return values, scales[np.arange(shape[0]) // rows]

    def _from_scaled(self, values: NDArray[Any], scales: NDArray[Any], move: Move) -> quant.Weight:
        return quant.from_scaled(move(values), scales, (1, self._block()[1]))

    def _block(self) -> list[int]:
        block = self._quantisation.sequence("weight_block_size")
        if len(block) != 2 or not all(type(each) is int and 0 < each < 2**31 for each in block):
            raise self._quantisation.error("weight_block_size", "and must be two positive integers")
        return block

    @contextlib.contextmanager
    def _fitting(self, name: str) -> Iterator[None]:
        try:
            yield
        except ArgumentError as error:
            raise CheckpointError(f"{self.path}: the tensors of {name} do not fit together: {error.cause}") from None

    def _take_fp8(self, path: Path, name: str) -> NDArray[Any]:
        """The library gives NumPy no fp8, so these come as bytes, a file at a time."""
        if path not in self._fp8:
            found = safetensors.deserialize(path.read_bytes())  # type: ignore[no-untyped-call]
            self._fp8[path] = {key: each["data"] for key, each in found if each["dtype"] == "F8_E4M3"}
        return np.frombuffer(self._fp8[path].pop(name), ml_dtypes.float8_e4m3fn)


def _method(quantisation: Settings) -> str:
    method = quantisation.choice("quant_method", list(_METHODS))
    quantisation.refuse(_METHODS[method])
    return method


def _names(path: Path) -> set[str]:
    def names(path: Path) -> set[str]:
        with safetensors.safe_open(path, framework="np") as file:
            return set(file.keys())

    return {name for name in read(path, names) if not name.endswith(_DERIVED)}


def _indexed(path: Path) -> dict[str, Path]:
    """Each tensor's file, as the index says. Other files, and other copies of a tensor, are left over from before."""
    settings = read_settings(path)
    index = settings.section("weight_map")
    if not index:
        raise settings.error("weight_map", "and must name each tensor's file")
    for name, file in index.items():
        # Links are followed, since the hub's cache is made of them.
        if not isinstance(file, str) or PurePath(file).is_absolute() or ".." in PurePath(file).parts:
            raise index.error(name, "and must be a file inside the checkpoint's folder")
    held = {file: _names(path.parent / file) for file in dict.fromkeys(index.values())}
    for file, names in held.items():
        if unlisted := names - index.keys():
            raise index.error(min(unlisted), f"but {file} has that tensor")
    files = {name: file for name, file in index.items() if not name.endswith(_DERIVED)}
    for name, file in files.items():
        if name not in held[file]:
            raise index.error(name, "which has no such tensor")
    return {name: path.parent / file for name, file in files.items()}


def _unindexed(folder: Path) -> dict[str, Path]:
    """Each tensor's file: model.safetensors if there is one, and otherwise the only file that has the tensor."""
    whole, files = folder / "model.safetensors", dict[str, Path]()
    for path in [whole] if is_present(whole) else sorted(folder.glob("[!.]*.safetensors")) or [whole]:
        for name in sorted(_names(path)):
            if (other := files.setdefault(name, path)) != path:
                raise CheckpointError(f"{folder} has {name} in both {other.name} and {path.name}, and no index")
    return files
