"""The CPU's standard cases, and who runs in each."""

import contextlib
import dataclasses
import functools
import os
import platform
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import threadpoolctl
import torch

import tilemlir as tm
from tilemlir.hardware.cpu import host_cpu
from tilemlir.runtime import settings
from tilemlir.tools.bench.calls import calling
from tilemlir.tools.bench.cases import OPS, Case, Shape
from tilemlir.tools.bench.cases.reproducible import MODE
from tilemlir.tools.bench.cpu import beside_pytorch, environment, figures, inductor, ours, quantised, roofline
from tilemlir.tools.bench.cpu.data import Data
from tilemlir.tools.bench.device import Choices, Device
from tilemlir.tools.bench.kernels import planners
from tilemlir.tools.bench.method import Contender, Entrant, race
from tilemlir.tools.bench.results import Figure, Roofline, Row, Timing
from tilemlir.tools.bench.shapes import CPU_SHAPES

_INDUCTOR_GROUPS = ("rows", "scan", "user")


@contextlib.contextmanager
def open_cpu(choices: Choices) -> Iterator[Device]:
    environment.keep_freed_memory()
    inductor.configure()
    # The user's tuning records would take the automatic plans' place.
    before = dict(os.environ)
    os.environ["TILEMLIR_TUNING_FILE"] = os.devnull
    try:
        with tm.target(choices.target), torch.no_grad():
            yield _Cpu(choices)
    finally:
        del os.environ["TILEMLIR_TUNING_FILE"]
        os.environ.update(before)


class _Cpu:
    shapes: Mapping[str, Sequence[Shape]] = CPU_SHAPES

    def __init__(self, choices: Choices) -> None:
        self._choices = choices
        self._cpu = settings.target_cpu(choices.target)
        self.threads = tm.get_num_threads()
        self.figures: Mapping[str, Callable[[], list[Figure]]] = {
            name: functools.partial(self._figure, measure)
            for name, measure in (figures.FIGURES | quantised.FIGURES | beside_pytorch.FIGURES).items()
        }

    def timings(self, group: str) -> Sequence[Timing]:
        return ("call", "native") if group == "rows" and self._choices.inductor else ("call",)

    def prepare(self, rows: Sequence[Row]) -> None:
        """Each case compiles its own."""

    def hardware(self) -> dict[str, Any]:
        host = host_cpu()
        return {
            "name": f"{_model_name() or host.name}, {self.threads} CPUs, code for {self._cpu.name}",
            "system": platform.platform(),
            "target": self._choices.target,
            "vector_bytes": self._cpu.vector_bytes,
            "cache_bytes": [host.l1_bytes, host.l2_bytes, host.l3_bytes],
        }

    def versions(self) -> dict[str, str]:
        found = {"ATen": torch.backends.cpu.get_cpu_capability()}
        for name, pattern in (("MKL", r"Math Kernel Library Version (\S+)"), ("oneDNN", r"(?:MKL-DNN|oneDNN) v(\S+)")):
            if match := re.search(pattern, torch.__config__.show()):
                found[name] = match[1]
        for library in threadpoolctl.threadpool_info():
            if library["internal_api"] == "openblas":
                found["OpenBLAS"] = f"{library['version']} ({library['architecture']})"
        return found

    def roofline(self, threads: int) -> Roofline:
        environment.pause()
        return roofline.measure(self._cpu, threads)

    def measure(self, row: Row) -> None:
        case = OPS[row.op].build(*row.shape)
        data = Data(case)
        row.flops, row.read_bytes, row.written_bytes = case.flops, data.read_bytes, data.written_bytes
        with _using_threads(row.threads):
            entrants = self._entrants(row, case, data)
            row.times = race(entrants, self._choices.method, environment.pause, data.check)

    def _figure(self, measure: Callable[[Choices], list[Figure]]) -> list[Figure]:
        with _using_threads(self.threads):
            return measure(self._choices)

    def _entrants(self, row: Row, case: Case, data: Data) -> list[Entrant]:
        if case.default is None:
            return [*self._ours(row, case, data), *self._peers(row, case, data)]
        ours = list(self._ours(row, dataclasses.replace(case, ours=case.default), data))
        return [*map(_reproducible, ours), Entrant("default", True, ours[0].prepare)]

    def _ours(self, row: Row, case: Case, data: Data) -> Iterator[Entrant]:
        choices = self._choices
        prepare = ours.native if row.timing == "native" else ours.call
        for name, planner in planners(choices).items():
            yield Entrant(name, False, functools.partial(prepare, case, data, choices.arrays, planner))

    def _peers(self, row: Row, case: Case, data: Data) -> list[Entrant]:
        tensors, group = data.inputs("torch"), OPS[row.op].peers
        peers: dict[str, Callable[[], Any]] = {}
        if row.timing == "call" and group == "matmul":
            peers["OpenBLAS" if "OpenBLAS" in self.versions() else "NumPy"] = lambda: calling(
                np.matmul, data.inputs("numpy")
            )
            peers["MKL" if torch.backends.mkl.is_available() else "eager"] = lambda: calling(case.pytorch, tensors)
            if torch.backends.mkldnn.is_available():
                peers["oneDNN"] = lambda: calling(_onednn_matmul, tensors)
        elif row.timing == "call":
            peers["eager"] = lambda: calling(case.pytorch, tensors)
        if self._choices.inductor and group in _INDUCTOR_GROUPS:
            inductor.forget()
            if row.timing == "call":
                peers["Inductor"] = lambda: inductor.call(case.pytorch, tensors)
                for name, build in case.compiled.items():
                    peers[name] = functools.partial(lambda build: inductor.call(build(), tensors), build)
            elif group == "rows":  # Elsewhere its wrapper may leave the work to ATen.
                peers["Inductor"] = lambda: inductor.native(case.pytorch, tensors)
        return [Entrant(name, True, prepare) for name, prepare in peers.items()]


def _reproducible(entrant: Entrant) -> Entrant:
    """It enters the mode once for many calls, as users do: that takes longer than a small op."""

    def prepare() -> Contender:
        plain = MODE(entrant.prepare)()
        return Contender(MODE(plain.repeat), plain.guarded and MODE(plain.guarded), plain.plan)

    return dataclasses.replace(entrant, prepare=prepare)


@contextlib.contextmanager
def _using_threads(count: int) -> Iterator[None]:
    tm.set_num_threads(count)
    torch.set_num_threads(count)
    with threadpoolctl.threadpool_limits(count, "blas"):
        yield


def _onednn_matmul(a: Any, b: Any) -> Any:
    """`torch.mm` gives f32 to MKL. This is how PyTorch reaches oneDNN with plain tensors."""
    return torch.ops.mkldnn._linear_pointwise.default(a, b.T, None, "none", [], "")


def _model_name() -> str | None:
    with contextlib.suppress(OSError):
        if match := re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()):
            return match[1]
    return None
