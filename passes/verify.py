"""Checks the rules of Tile and XIR. IRDL cannot state them, so they run as a pass."""

from dataclasses import dataclass

from mlir import ir

from tilemlir.dialects import OPS
from tilemlir.dialects.tile import TILE, attributes
from tilemlir.dialects.tile import verify_kernel as tile_rules
from tilemlir.dialects.verify import invalid
from tilemlir.dialects.xir import XIR
from tilemlir.dialects.xir import verify as xir_rules
from tilemlir.passes.base import Pass

_VERIFIERS = {TILE.name: tile_rules.verify_kernel, XIR.name: xir_rules.verify_kernel}


@dataclass(frozen=True)
class Verify(Pass):
    """Checks the rules of Tile and XIR, and reports the first that is broken.

    A function is a kernel of the dialect whose ops it holds. One that holds neither's is left alone, unless a
    `tile.name` marks it as a Tile kernel.
    """

    name = "tile-verify"

    def run(self, module: ir.Operation) -> None:
        tile_rules.verify_module_attributes(module)
        for view in module.regions[0].blocks[0].operations:
            operation = view.operation
            match list(_first_of_each_dialect(operation).items()):
                case [(_, first), *_] if operation.name != "func.func":
                    raise invalid(first, "to stand in a function of the top-level module", "it outside any")
                case [(_, first), (_, second)]:
                    raise invalid(second, "no op of the other dialect in its function", f"'{first.name}'")
                case [(dialect, _)]:
                    with operation.location:
                        _VERIFIERS[dialect](operation)
                case [] if _is_named_kernel(operation):
                    with operation.location:
                        tile_rules.verify_kernel(operation)


def _is_named_kernel(operation: ir.Operation) -> bool:
    is_definition = operation.name == "func.func" and len(operation.regions[0].blocks) > 0
    return is_definition and attributes.NAME in operation.attributes


def _first_of_each_dialect(root: ir.Operation) -> dict[str, ir.Operation]:
    found: dict[str, ir.Operation] = {}

    def visit(operation: ir.Operation) -> ir.WalkResult:
        if operation.name in OPS:
            found.setdefault(operation.name.partition(".")[0], operation)
        return ir.WalkResult.ADVANCE

    root.walk(visit, ir.WalkOrder.PRE_ORDER)
    return found
