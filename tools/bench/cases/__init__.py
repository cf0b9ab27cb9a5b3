"""The computations that are timed, each as tilemlir's user and as PyTorch's user writes it."""

from tilemlir.tools.bench.cases import engine, extremes, library, models, reproducible, rewritten, scaled, serving, user
from tilemlir.tools.bench.cases.case import Case, Function, Op, Shape, as_tuple, blank_value

__all__ = ["OPS", "Case", "Function", "Op", "Shape", "as_tuple", "blank_value"]


class _AllOps(dict[str, Op]):
    def __missing__(self, name: str) -> Op:
        """Rewritten kernels are too many to list."""
        if "+" not in name:
            raise KeyError(name)
        return rewritten.op_named(name)


_MODULES = library, user, models, serving, scaled, engine, extremes, reproducible
OPS = _AllOps(item for module in _MODULES for item in module.OPS.items())
