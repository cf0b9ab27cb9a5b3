"""Ops under `tm.reproducible(mma="native")`. The peer of each is the same op by default."""

import dataclasses
import functools

import tilemlir as tm
from tilemlir.tools.bench.cases import engine, library
from tilemlir.tools.bench.cases.case import Case, Op, Ops
from tilemlir.tools.bench.shapes import REPRODUCIBLE

OPS = Ops()
MODE = tm.reproducible(mma="native")
"""A decorator."""


def _add(op: Op) -> None:
    @functools.wraps(op.build)
    def build(*shape: int) -> Case:
        case = op.build(*shape)
        return dataclasses.replace(case, ours=MODE(case.ours), default=case.ours)

    OPS[f"native_{op.name}"] = Op(f"native_{op.name}", "reproducible", build, "default")


for _name in REPRODUCIBLE:
    _add((library.OPS | engine.OPS)[_name])
