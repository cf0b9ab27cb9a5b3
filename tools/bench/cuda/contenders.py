"""Who runs in a case on a GPU: tilemlir, and PyTorch's eager ops, libraries and compiler."""

import dataclasses
import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

import tilemlir as tm
from tilemlir.runtime.cuda.launch import Launch
from tilemlir.tools.bench.cases import OPS, Case, Function
from tilemlir.tools.bench.cuda.data import Data
from tilemlir.tools.bench.kernels import KernelCall, Planner, kernel_calls, planned
from tilemlir.tools.bench.method import Contender, Entrant

Timer = Callable[[Function, Sequence[tuple[Any, ...]]], Contender]

INDUCTOR_GROUPS = ("rows", "scan", "user")
_CUBLAS_GROUPS = ("matmul", "transposed", "linear")
_ATTENTION_BACKENDS = {
    "cuDNN": SDPBackend.CUDNN_ATTENTION,
    "flash": SDPBackend.FLASH_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
}


def ours(data: Data, timer: Timer, planner: Planner) -> Contender:
    function, first = data.case.ours, data.inputs[0]
    plans = [(each, planner(each)) for each in kernel_calls(function, *first)]
    with planned(plans):
        repeat = timer(function, data.inputs).repeat
    guarded = planned(plans)(lambda: function(*first, out=data.blank_outputs()))
    return Contender(planned(plans)(repeat), guarded, "; ".join(repr(each.completed(plan)) for each, plan in plans))


def load(call: KernelCall, plan: tm.Plan) -> None:
    """Fills tilemlir's disk cache and the driver's, and runs nothing."""
    launch = call.launch(plan)
    if isinstance(launch, Launch):
        _ = launch.job  # This is what has the driver compile the PTX.


def eager_peers(op: str, data: Data, timer: Timer) -> list[Entrant]:
    """For attention, these are the backends that take the case."""
    group, function = OPS[op].peers, data.case.pytorch

    def restricted(backend: Any) -> Contender:
        with sdpa_kernel(backend):
            contender = timer(function, data.inputs)
        return dataclasses.replace(contender, repeat=sdpa_kernel(backend)(contender.repeat))

    if group == "cliffs":
        return []
    if default := data.case.default:
        return [Entrant("default", True, lambda: timer(default, data.inputs))]
    if group == "attention":
        backends = {name: backend for name, backend in _ATTENTION_BACKENDS.items() if _takes(backend, data)}
        if backends:
            return [Entrant(name, True, functools.partial(restricted, each)) for name, each in backends.items()]
    return [Entrant("cuBLAS" if group in _CUBLAS_GROUPS else "eager", True, lambda: timer(function, data.inputs))]


def inductor_peers(data: Data, timer: Timer) -> list[Entrant]:
    torch.compiler.reset()  # Each call would try the guards of earlier cases first.

    def prepare(name: str) -> Contender:
        return timer(compiled(data.case, name), data.inputs)

    return [Entrant(name, True, functools.partial(prepare, name)) for name in ("Inductor", *data.case.compiled)]


def compiled(case: Case, name: str) -> Function:
    function: Function = case.pytorch if name == "Inductor" else case.compiled[name]()
    function = torch.compile(function, dynamic=False, fullgraph=True)
    return function


def _takes(backend: Any, data: Data) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"), sdpa_kernel(backend):
            data.case.pytorch(*data.inputs[0])
    except RuntimeError:
        return False
    return True
