"""Vulkan's peer is tilemlir's own CUDA target, where both drive the same GPU."""

import functools
from typing import Any

import torch

import tilemlir as tm
from tilemlir.runtime import targets
from tilemlir.runtime.array import HOST
from tilemlir.tools.bench.cuda import contenders, environment, timing
from tilemlir.tools.bench.cuda.data import Data
from tilemlir.tools.bench.method import Entrant
from tilemlir.tools.bench.queue.device import Rivals


def _torch_device() -> Any:
    name = targets.gpu_target("vulkan").device(HOST).gpu.name
    if not torch.cuda.is_available() or torch.cuda.get_device_name() != name:
        return torch.device("cpu")
    environment.release_memory()
    return environment.device()


def _peers(op: str, data: Data) -> list[Entrant]:
    prepare = functools.partial(contenders.ours, data, timing.replaying, lambda call: tm.Plan())
    return [Entrant("tilemlir on CUDA", True, prepare)] if data.inputs[0][0].is_cuda else []


RIVALS = Rivals(_torch_device, _peers)
