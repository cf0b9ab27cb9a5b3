"""Turns each launch into a task for the thread pool."""

from collections.abc import Iterator, Sequence

from mlir import ir

from tilemlir.dialects import build, xir
from tilemlir.passes.replace import find
from tilemlir.pipelines.cpu import convention, llvm_ops

# For each value from outside a launch, the operands inside that read it, as an op and a position.
_Captures = dict[ir.Value, list[tuple[ir.Operation, int]]]


def outline_launches(entry: ir.Operation) -> list[ir.Operation]:
    """Move the body of each xir.launch into a task that loops over a range of blocks, and return the tasks.

    A task makes its own copy of each constant. It gets the other values from outside through a context, which lies in
    the entry's frame.
    """
    launches = find(entry, xir.LaunchOp.name)
    tasks = []
    for launch, captures in _captures(entry, launches).items() if launches else ():
        with launch.location:
            tasks.append(_outline(xir.LaunchOp(launch), captures, entry))
    return tasks


def _captures(function: ir.Operation, launches: Sequence[ir.Operation]) -> dict[ir.Operation, _Captures]:
    """Found from the uses of the entry's values, which are far fewer than the operands in the launches."""
    captures: dict[ir.Operation, _Captures] = {launch: {} for launch in launches}
    enclosing: dict[ir.Operation, ir.Operation | None] = {function: None} | {launch: launch for launch in launches}

    def launch_of(parent: ir.Operation) -> ir.Operation | None:
        if parent not in enclosing:
            enclosing[parent] = launch_of(parent.parent)
        return enclosing[parent]

    for value in _values_outside_launches(function):
        for use in value.uses:
            user = use.owner.operation
            if (launch := launch_of(user.parent)) is not None:
                captures[launch].setdefault(value, []).append((user, use.operand_number))
    return captures


def _values_outside_launches(operation: ir.Operation) -> Iterator[ir.Value]:
    for region in operation.regions:
        for block in region.blocks:
            yield from block.arguments
            for view in block.operations:
                yield from view.results
                if view.operation.name != xir.LaunchOp.name:
                    yield from _values_outside_launches(view.operation)


def _outline(launch: xir.LaunchOp, captures: _Captures, entry: ir.Operation) -> ir.Operation:
    offsets, size = {}, 0
    for value in captures:
        if (owner := build.defining_op(value)) is None or owner.name != "arith.constant":
            offsets[value] = size
            size += llvm_ops.size_of(value.type) + -llvm_ops.size_of(value.type) % convention.WORD

    task = _create_task(entry)
    context, begin, end, _ = task.regions[0].blocks[0].arguments
    with ir.InsertionPoint(task.regions[0].blocks[0]):
        for value, uses in captures.items():
            if value in offsets:
                copy = llvm_ops.load(value.type, llvm_ops.field(context, offsets[value]), convention.WORD)
            else:
                copy = value.owner.operation.clone().result
            for user, position in uses:
                user.operands[position] = copy
        _loop_over_blocks(launch, begin, end)
        build.effect("func.return")

    with ir.InsertionPoint(launch.operation):
        context = llvm_ops.stack_memory(entry, size, convention.WORD)
        for value, offset in offsets.items():
            llvm_ops.store(value, llvm_ops.field(context, offset), convention.WORD)
        parallel_for = convention.runtime_field(entry, "parallel_for")
        llvm_ops.call(parallel_for, convention.runtime_of(entry), _address_of(task), context, *launch.operands)
    launch.operation.erase()
    return task


def _create_task(entry: ir.Operation) -> ir.Operation:
    name = convention.unused_symbol(entry.parent, entry.attributes["sym_name"].value + ".task")
    arguments = [build.pointer(), build.integer(64), build.integer(64), build.pointer()]
    with ir.InsertionPoint(entry):
        task = convention.create_internal_function(name, arguments)
    convention.promise(task, ("noalias", "readonly"), (), (), ("noalias",))
    return task


def _loop_over_blocks(launch: xir.LaunchOp, begin: ir.Value, end: ir.Value) -> None:
    """Build a loop whose body is the launch's block, moved whole."""
    loop = ir.Operation.create("scf.for", [], [begin, end, build.index(1)], None, None, 1)
    body = launch.body
    body.operations[len(body.operations) - 1].erase()
    body.append_to(loop.regions[0])
    with ir.InsertionPoint(body):
        build.effect("scf.yield")


def _address_of(task: ir.Operation) -> ir.Value:
    symbol = ir.FlatSymbolRefAttr.get(task.attributes["sym_name"].value)
    function = build.op("func.constant", type=task.attributes["function_type"].value, value=symbol)
    # The conversion to the llvm dialect makes the function a pointer, and this cast then cancels.
    return build.op("builtin.unrealized_conversion_cast", function, type=build.pointer())
