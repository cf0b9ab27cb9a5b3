"""Says what a CPU schedule does for speed, and which fast paths it misses."""

from math import prod

from tilemlir.passes.analysis.nodes import Mma, Parallel
from tilemlir.passes.base import remark
from tilemlir.passes.cpu.schedule.forms import Method, Product, Sweep
from tilemlir.passes.cpu.schedule.kernel import Schedule
from tilemlir.passes.cpu.schedule.sweeps import Context, reads_of

_FEWEST_ELEMENTS = 64


def make_remarks(schedule: Schedule) -> None:
    for root in schedule.graph.roots:
        context = schedule.contexts[root]
        _of_root(schedule, root, context)
        for node in schedule.graph.inside(root):
            if (step := schedule.steps.get(node)) is None:
                continue
            if isinstance(node, Mma) and step.product:
                _of_product(node, step.product)
            for sweep in filter(None, (step.sweep, step.reduction.sweep if step.reduction else None)):
                _of_sweep(context, sweep)
            if step.reduction and step.reduction.method is Method.SEQUENTIAL and step.reduction.sweep.lane_axis is None:
                message = (
                    "the reduction takes one element at a time, since its policy is a fold: a tree policy uses vectors"
                )
                remark(
                    node.operation, message, context.width > 1 and prod(node.shape) >= _FEWEST_ELEMENTS, context.width
                )
    for node in schedule.graph.body.nodes:
        if node in schedule.steps and prod(node.shape) >= 1024 * _FEWEST_ELEMENTS:
            remark(
                node.operation,
                "one thread does this, since it is in no tm.parallel nest",
                True,
                schedule.hardware.threads,
            )


def _of_root(schedule: Schedule, root: Parallel, context: Context) -> None:
    threads, width = schedule.hardware.threads, schedule.hardware.packet_width
    programs = prod(max(1.0, schedule.typical.of(count)) for count in root.counts)
    if context.lanes.width < width:
        cause = "its programs have only scalars, and differ in their branches or trips, or print"
        remark(
            root.operation,
            f"the nest uses no vectors, since {cause}: work on tiles, with tm.tiles and tm.where",
            True,
            width / 2,
        )
    if programs < threads / 2:
        message = f"about {programs:.0f} programs keep few of {threads} threads busy: add an axis to tm.parallel"
        remark(root.operation, message, True, threads / programs)


def _of_product(node: Mma, product: Product) -> None:
    if product.width == 1:
        return
    columns = product.columns * (1 if product.along_k else product.width)
    remark(node.operation, f"the product keeps {product.rows} x {columns} outputs in vector registers")
    if node.a.element == "i8" and product.dot is None and node.a.shape[-1] >= _FEWEST_ELEMENTS:
        cause = "this CPU has no dot product of bytes" if node.result.element == "i32" else "its accumulator is no i32"
        remark(
            node.operation, f"the product widens each term to {8 * node.result.itemsize} bits, since {cause}", True, 2
        )


def _of_sweep(context: Context, sweep: Sweep) -> None:
    axis = sweep.lane_axis
    if axis is None or context.width == 1 or prod(sweep.shape) < _FEWEST_ELEMENTS:
        return
    for access in (*sweep.expression.reads, *sweep.expression.writes):
        node = access.node
        if node and context.step(access, axis) is None and access not in reads_of(sweep.expression, sweep.transposed):
            cause = "its indices are computed" if not access.exact else "its neighbours are not neighbours in memory"
            message = f"this access moves one element at a time, since {cause}: keep a range on the contiguous axis"
            remark(node.operation, message, True, 2)
