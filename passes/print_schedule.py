"""Shows what the lowering would do."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from mlir import ir

from tilemlir.passes.base import TilePass
from tilemlir.passes.cpu.schedule.kernel import Schedule as CpuSchedule
from tilemlir.passes.cpu.schedule.printing import CpuPrinter
from tilemlir.passes.gpu.schedule.printing import GpuPrinter
from tilemlir.passes.tile_to_xir import TileToXir


@dataclass(frozen=True)
class PrintSchedule(TilePass):
    """Print the layouts, buffers, pipelines and atoms of each planned kernel to standard output, and change nothing.

    It follows a planning pipeline:

        tile-opt kernel.mlir --cuda-plan --tile-print-schedule -o /dev/null
    """

    name = "tile-print-schedule"
    write: Callable[[str], object] = field(default=partial(print, flush=True), metadata={"python_only": True})

    def run_on_kernel(self, function: ir.Operation) -> None:
        schedule = TileToXir().schedule(function)
        self.write((CpuPrinter(schedule) if isinstance(schedule, CpuSchedule) else GpuPrinter(schedule)).text())
