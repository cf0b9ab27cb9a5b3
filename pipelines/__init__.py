"""Parses, builds and runs pass pipelines on an `mlir.ir.Module`. `tile-opt` is a shell over this package."""

from tilemlir.dialects import create_context
from tilemlir.passes.base import KernelPass, Pass
from tilemlir.pipelines._parse import parse_module
from tilemlir.pipelines._pipeline import Pipeline

__all__ = ["KernelPass", "Pass", "Pipeline", "create_context", "parse_module"]
