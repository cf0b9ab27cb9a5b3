"""The processes that use the GPU."""

import functools
import gc
import os
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import platformdirs
import torch

from tilemlir.tools.bench import BenchError
from tilemlir.tools.bench.workers import Worker, in_parallel

T = TypeVar("T")

_MOST_WORKERS = 16
# Of the GPU's memory, for a context and a case's arrays.
_BYTES_A_WORKER = 4 << 30

SPOILT: list[Exception] = []
"""What has left this process unfit for another task."""


def device() -> Any:
    if not torch.cuda.is_available():
        raise BenchError(f"PyTorch {torch.__version__} finds no CUDA device")
    return torch.device("cuda", torch.cuda.current_device())


def synchronize() -> None:
    torch.cuda.synchronize()


def release_memory() -> None:
    """A graph that is gone keeps its memory until this is done, and a capture cannot take it back."""
    gc.collect()
    gc.freeze()  # Or every collection would go through all of PyTorch's modules.
    torch.cuda.empty_cache()


def hardware() -> dict[str, Any]:
    found = torch.cuda.get_device_properties(device())
    return {
        "name": found.name,
        "architecture": f"sm_{found.major}{found.minor}",
        "multiprocessors": found.multi_processor_count,
        "memory_bytes": found.total_memory,
        "cache_bytes": [found.L2_cache_size],
    }


def worker(**variables: str) -> Worker:
    """One that sets those environment variables before its first task."""
    return Worker(functools.partial(_set_up, variables), _is_sound)


def on_all_cores(tasks: Sequence[Callable[[], T]], memory_bytes: int, seconds: float) -> list[T | BenchError]:
    count = max(1, min(len(os.sched_getaffinity(0)), _MOST_WORKERS, memory_bytes // _BYTES_A_WORKER))
    return in_parallel(tasks, [worker() for _ in range(count)], seconds)


def _set_up(variables: dict[str, str]) -> None:
    os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", os.path.join(platformdirs.user_cache_dir("tile-bench"), "cuda"))
    # A worker can have no workers. And the user's tuning records would take the automatic plans' place.
    os.environ.update(variables, TORCHINDUCTOR_COMPILE_THREADS="1", TILEMLIR_TUNING_FILE=os.devnull)
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)


def _is_sound() -> bool:
    """After a kernel has faulted, every CUDA call of its process fails. So do some after a capture has failed."""
    try:
        if torch.cuda.is_initialized():
            synchronize()
    except Exception:
        return False
    return not SPOILT
