"""A tile-kernel compiler: write a tensor kernel once, in plain Python."""

import importlib
from typing import TYPE_CHECKING

from tilemlir.compiled import load_kernel
from tilemlir.dtypes import (
    DType,
    bf16,
    bool,
    f4e2m1,
    f8e4m3,
    f8e5m2,
    f8e8m0,
    f16,
    f32,
    f64,
    i4,
    i8,
    i16,
    i32,
    i64,
    u4,
    u8,
    u16,
    u32,
    u64,
)
from tilemlir.errors import (
    ArgumentError,
    CompileError,
    Error,
    ExportError,
    LaunchError,
    LimitError,
    PlanError,
    RaceError,
    TargetError,
    TraceError,
)
from tilemlir.gradients import vjp

# Importing the module binds `kernel` to it, and this statement then binds it to the decorator.
from tilemlir.kernel import Kernel, kernel
from tilemlir.language.arrays import atomic_add, atomic_max, atomic_min, load, scratch, store
from tilemlir.language.contraction import mma
from tilemlir.language.elementwise import where
from tilemlir.language.expectations import expect
from tilemlir.language.functions import (
    abs,
    cdiv,
    ceil,
    cos,
    erf,
    exp,
    exp2,
    floor,
    fma,
    isnan,
    log,
    log2,
    maximum,
    minimum,
    pow,
    round,
    rsqrt,
    sigmoid,
    sin,
    sqrt,
    tanh,
)
from tilemlir.language.library.joining import concatenate, flip, stack
from tilemlir.language.library.numpy_like import clip, expm1, log1p, mean
from tilemlir.language.library.ordering import argmax, argmin, sort, topk
from tilemlir.language.library.packing import bitcast, pack, unpack
from tilemlir.language.library.random import rand, randn
from tilemlir.language.library.scans import cumsum, scan
from tilemlir.language.nests import parallel, pipeline, serial, tiles
from tilemlir.language.output import print
from tilemlir.language.reductions import max, min, prod, reduce, sum
from tilemlir.language.shapes import arange, full, zeros
from tilemlir.language.subscripts import gather
from tilemlir.language.syntax.marking import function
from tilemlir.language.values import Tile
from tilemlir.launches import KernelCall, kernel_calls, pinned
from tilemlir.plan import Plan
from tilemlir.remarks import PerformanceWarning
from tilemlir.runtime.allocation import empty
from tilemlir.runtime.gpu.device_array import DeviceArray
from tilemlir.runtime.graph import Graph
from tilemlir.runtime.lock import uninterrupted as _uninterrupted
from tilemlir.runtime.settings import get_num_threads, reproducible, set_num_threads, varying_sizes
from tilemlir.runtime.targets import target
from tilemlir.runtime.to_device import to_device

__all__ = [
    "ArgumentError",
    "CompileError",
    "DType",
    "DeviceArray",
    "Error",
    "ExportError",
    "Graph",
    "Kernel",
    "KernelCall",
    "LaunchError",
    "LimitError",
    "PerformanceWarning",
    "Plan",
    "PlanError",
    "RaceError",
    "TargetError",
    "Tile",
    "TraceError",
    "abs",
    "arange",
    "argmax",
    "argmin",
    "atomic_add",
    "atomic_max",
    "atomic_min",
    "bf16",
    "bitcast",
    "bool",
    "cdiv",
    "ceil",
    "clip",
    "concatenate",
    "cos",
    "cumsum",
    "empty",
    "erf",
    "exp",
    "exp2",
    "expect",
    "expm1",
    "f4e2m1",
    "f8e4m3",
    "f8e5m2",
    "f8e8m0",
    "f16",
    "f32",
    "f64",
    "flip",
    "floor",
    "fma",
    "full",
    "function",
    "gather",
    "get_num_threads",
    "i4",
    "i8",
    "i16",
    "i32",
    "i64",
    "isnan",
    "kernel",
    "kernel_calls",
    "load",
    "load_kernel",
    "log",
    "log1p",
    "log2",
    "max",
    "maximum",
    "mean",
    "min",
    "minimum",
    "mma",
    "pack",
    "parallel",
    "pinned",
    "pipeline",
    "pow",
    "print",
    "prod",
    "rand",
    "randn",
    "reduce",
    "reproducible",
    "round",
    "rsqrt",
    "scan",
    "scratch",
    "serial",
    "set_num_threads",
    "sigmoid",
    "sin",
    "sort",
    "sqrt",
    "stack",
    "store",
    "sum",
    "tanh",
    "target",
    "tiles",
    "to_device",
    "topk",
    "u4",
    "u8",
    "u16",
    "u32",
    "u64",
    "unpack",
    "varying_sizes",
    "vjp",
    "where",
    "zeros",
]

if TYPE_CHECKING:
    from tilemlir import llm as llm
    from tilemlir import ops as ops
    from tilemlir import pipelines as pipelines
    from tilemlir import quant as quant
else:

    def __getattr__(name: str) -> object:
        """Load `ops`, `quant`, `llm` and `pipelines` when they are first used. The last imports MLIR."""
        if name in ("ops", "quant", "llm", "pipelines"):
            with _uninterrupted():
                return importlib.import_module(f"{__name__}.{name}")
        advice = importlib.import_module(f"{__name__}.language.hints").advice_for(name, is_method=False)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}" + (f": write {advice}" if advice else ""))
