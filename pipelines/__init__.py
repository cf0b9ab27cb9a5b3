"""Parses, builds and runs pass pipelines on an `mlir.ir.Module`. `tile-opt` is a shell over this package."""

from tilemlir.dialects import create_context
from tilemlir.passes.analysis.hardware import Hardware
from tilemlir.passes.base import KernelPass, Pass
from tilemlir.passes.plan import ChoosePlan
from tilemlir.passes.planner.report import Report
from tilemlir.passes.planner.target import TargetInfo, reference_policy
from tilemlir.passes.planner.work import Work
from tilemlir.pipelines._parse import parse_module
from tilemlir.pipelines._pipeline import Pipeline
from tilemlir.pipelines._planning import cpu_target, explain, xir_pipeline

__all__ = [
    "ChoosePlan",
    "Hardware",
    "KernelPass",
    "Pass",
    "Pipeline",
    "Report",
    "TargetInfo",
    "Work",
    "cpu_target",
    "create_context",
    "explain",
    "parse_module",
    "reference_policy",
    "xir_pipeline",
]
