"""Metal's peer is eager PyTorch on MPS. The inputs and the f64 reference are made on the CPU, since MPS has no f64."""

import functools
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tilemlir.tools.bench import BenchError
from tilemlir.tools.bench.cases import Shape, as_tuple
from tilemlir.tools.bench.cuda.data import Data
from tilemlir.tools.bench.method import Contender, Entrant
from tilemlir.tools.bench.queue.device import Rivals

# They fit in 16 GB beside their references.
_ROWS = [(128, 1024), (1024, 4097), (8192, 4096)]
_SHAPES: dict[str, Sequence[Shape]] = {
    "rows": _ROWS,
    "scan": _ROWS,
    "matmul": [(1024,) * 3, (4096,) * 3, (16, 14336, 4096), (2000, 3000, 1000)],
    "transposed": [(2000, 3000, 1000)],
    "attention": [(1, 32, 8, 1024, 1024, 64), (1, 16, 16, 2048, 2048, 128), (1, 32, 8, 1, 8192, 128)],
    "linear": [(1, 14336, 4096), (16, 14336, 4096)],
    "matmul_bias_gelu": [(2000, 3000, 1000)],
    "add_rmsnorm": [(8192, 4096)],
    "cross_entropy": [(1024, 50_000)],
    "column_sum": [(4096, 4096)],
    "transpose": [(4096, 4096)],
}
_DEVICE = "mps"
# Results that the GPU has not yet finished hold their memory.
_MOST_CALLS = 200


def _gpu_seconds(calls: Callable[[], object]) -> float:
    """Between two events. Unlike our own figure, it includes any time in which the GPU waits for the host."""
    start, end = (torch.mps.Event(enable_timing=True) for _ in range(2))
    start.record()
    calls()
    end.record()
    torch.mps.synchronize()
    return float(start.elapsed_time(end)) / 1e3


def _host_seconds(calls: Callable[[], object]) -> float:
    start = time.perf_counter()
    calls()
    torch.mps.synchronize()
    return time.perf_counter() - start


def _eager(data: Data, clock: Callable[[Callable[[], object]], float]) -> Contender:
    if not torch.backends.mps.is_available():
        raise BenchError("this PyTorch cannot use MPS")
    inputs, result = [each.to(_DEVICE) for each in data.inputs[0]], ()

    def calls(count: int) -> None:
        nonlocal result
        for _ in range(count):
            result = data.case.pytorch(*inputs)

    def repeat(count: int) -> tuple[float, Any]:
        made = min(count, _MOST_CALLS)
        torch.mps.synchronize()
        seconds = clock(lambda: calls(made))
        return seconds * count / made, lambda: tuple(each.cpu() for each in as_tuple(result))

    repeat(1)
    return Contender(repeat)


def _peers(clock: Callable[[Callable[[], object]], float], op: str, data: Data) -> list[Entrant]:
    return [Entrant("MPS", True, functools.partial(_eager, data, clock))]


def _torch_device() -> Any:
    return torch.device("cpu")


RIVALS = Rivals(
    _torch_device, functools.partial(_peers, _gpu_seconds), functools.partial(_peers, _host_seconds), _SHAPES
)
