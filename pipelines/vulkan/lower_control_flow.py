"""Turns `scf` into SPIR-V's structured control flow."""

from collections.abc import Sequence
from dataclasses import dataclass

from mlir import ir

from tilemlir.dialects import build
from tilemlir.dialects.definition import segments
from tilemlir.passes.base import KernelPass
from tilemlir.passes.replace import replace_all
from tilemlir.pipelines.vulkan import spirv
from tilemlir.pipelines.vulkan.base import require_lowered


@dataclass(frozen=True)
class LowerControlFlow(KernelPass):
    """Turn scf.for, scf.while and scf.if into spirv.mlir.loop and spirv.mlir.selection.

    Carries and results pass through variables, which drivers put in registers. A loop of no trips gives its first
    carries.
    """

    name = "vulkan-lower-control-flow"

    def run_on_kernel(self, function: ir.Operation) -> None:
        require_lowered(function)
        lowering = _Lowering(function)
        replace_all(function, {"scf.for": lowering.counted, "scf.while": lowering.repeated, "scf.if": lowering.branch})


class _Variables:
    def __init__(self, function: ir.Operation, like: Sequence[ir.Value]) -> None:
        self._types, storage = [each.type for each in like], spirv.enum("storage_class", "Function")
        with ir.InsertionPoint.at_block_begin(function.regions[0].blocks[0]):
            self._pointers = [
                build.op("spirv.Variable", type=spirv.pointer(type, "Function"), storage_class=storage)
                for type in self._types
            ]

    def read(self) -> list[ir.Value]:
        return [build.op("spirv.Load", each, type=type) for each, type in zip(self._pointers, self._types, strict=True)]

    def write(self, values: Sequence[ir.Value]) -> None:
        for pointer, value in zip(self._pointers, values, strict=True):
            build.effect("spirv.Store", pointer, value)


class _Lowering:
    def __init__(self, function: ir.Operation) -> None:
        self._function = function

    def branch(self, operation: ir.Operation) -> list[ir.Value]:
        results = _Variables(self._function, list(operation.results))
        arms = [block for region in operation.regions for block in region.blocks]
        header, *own, merge = _construct("selection", 2 + len(arms))
        with ir.InsertionPoint(header):
            _fork(operation.operands[0], *[*own, merge][:2])
        for arm, block in zip(arms, own, strict=True):
            with ir.InsertionPoint(block):
                results.write(_inline(arm, [], block))
                _jump(merge)
        return results.read()

    def counted(self, operation: ir.Operation) -> list[ir.Value]:
        start, stop, step, *initial = operation.operands
        counter, carries = _Variables(self._function, [start]), _Variables(self._function, initial)
        counter.write([start])
        carries.write(initial)
        entry, header, body, latch, merge = _construct("loop", 5)
        with ir.InsertionPoint(entry):
            _jump(header)
        with ir.InsertionPoint(header):
            (count,) = counter.read()
            _fork(build.compare("ult" if "unsignedCmp" in operation.attributes else "slt", count, stop), body, merge)
        with ir.InsertionPoint(body):
            carries.write(_inline(operation.regions[0].blocks[0], [count, *carries.read()], body))
            _jump(latch)
        with ir.InsertionPoint(latch):
            counter.write([build.op("arith.addi", count, step)])
            _jump(header)
        return carries.read()

    def repeated(self, operation: ir.Operation) -> list[ir.Value]:
        """The test has a block of its own, since a loop's header may hold no other construct."""
        carries, results = (_Variables(self._function, list(each)) for each in (operation.operands, operation.results))
        carries.write(list(operation.operands))
        entry, header, test, body, latch, merge = _construct("loop", 6)
        for block, following in ((entry, header), (header, test), (latch, header)):
            with ir.InsertionPoint(block):
                _jump(following)
        with ir.InsertionPoint(test):
            goes_on, *passed = _inline(operation.regions[0].blocks[0], carries.read(), test)
            results.write(passed)
            _fork(goes_on, body, merge)
        with ir.InsertionPoint(body):
            carries.write(_inline(operation.regions[1].blocks[0], passed, body))
            _jump(latch)
        return results.read()


def _construct(kind: str, count: int) -> list[ir.Block]:
    """The blocks of a new loop or selection. The last is where its paths merge."""
    control = {f"{kind}_control": spirv.enum(f"{kind}_control", "None")}
    region = ir.Operation.create(f"spirv.mlir.{kind}", [], [], control, None, 1).regions[0]
    blocks = [build.append_block(region, []) for _ in range(count)][::-1]
    with ir.InsertionPoint(blocks[-1]):
        build.effect("spirv.mlir.merge")
    return blocks


def _inline(source: ir.Block, arguments: Sequence[ir.Value], target: ir.Block) -> list[ir.Value]:
    """Moves a block's ops to the end of another, and gives what it yields."""
    for argument, value in zip(source.arguments, arguments, strict=True):
        argument.replace_all_uses_with(value)
    *operations, terminator = source.operations
    for view in operations:
        target.append(view.operation)
    return list(terminator.operands)


def _jump(target: ir.Block) -> None:
    ir.Operation.create("spirv.Branch", [], [], None, [target])


def _fork(condition: ir.Value, then: ir.Block, otherwise: ir.Block) -> None:
    ir.Operation.create(
        "spirv.BranchConditional", [], [condition], {"operandSegmentSizes": segments(1, 0, 0)}, [then, otherwise]
    )
