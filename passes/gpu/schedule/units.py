"""Chooses the unit that an `mma` runs on, and with it the layout of its outputs."""

from math import ceil, isqrt

from tilemlir.dialects.xir.verify_hopper import PANEL_BYTES
from tilemlir.passes.analysis.atoms import (
    atoms_for,
    contiguous_tile_axis,
    is_computed_operand,
    operand_format,
    transposed_source,
)
from tilemlir.passes.analysis.nodes import Load, Mma, Reduce
from tilemlir.passes.analysis.sizes import round_up
from tilemlir.passes.gpu.schedule.context import Context
from tilemlir.passes.gpu.schedule.forms import PANEL, WARPGROUP_LANES, Unit
from tilemlir.passes.gpu.schedule.layout import Layout, blocked, for_atoms
from tilemlir.plan import Plan

FMA_RUN = 4
"""The terms of one step of the k loop on FMAs, and the neighbouring outputs of a lane."""
_MOST_OUTPUTS_ON_FMAS = 64
_MOST_OUTPUTS_ON_ATOMS = 256
_MOST_OUTPUTS_ON_WARPGROUPS = 128
_MOST_TERMS = 512
_FEWEST_SHARED_TERMS = 384
_REGISTER_FILE = 65536
_WARPGROUP_ROWS = 64
_MOST_WARPGROUPS = 4  # More leave a lane 64 registers, in which ptxas cannot place a wgmma.
_UNWANTED = "the plan has mma_atoms=False"


def choose_unit(context: Context, node: Mma, plan: Plan) -> Unit:
    found = _on_matrix_unit(context, node) if plan.mma_atoms is not False else _UNWANTED
    if isinstance(found, Unit) and found.atom:
        context.homes.notes.did(node, f"the product runs on the matrix units, by {found.atom.name}")
        return found
    is_narrow = node.a.itemsize < 4 or node.allows_tf32
    message = f"the product does not use the matrix units, since {found}"
    context.homes.notes.missed(node, message, 8 if is_narrow and context.hardware.atoms else 1)
    return Unit(None, _fma_layout(context, node.shape))


def order_refusal(context: Context) -> str | None:
    """FMAs would give a product that asks for the matrix instruction's order other bits."""
    for node, unit in context.units.items():
        if unit.atom is None and node.order not in (None, "strict"):
            found = _on_matrix_unit(context, node)
            return f'mma="{node.order}" needs the matrix units, but {found if isinstance(found, str) else _UNWANTED}'
    return None


def _fma_layout(context: Context, shape: tuple[int, ...]) -> Layout:
    """Each lane gets a block that is about square, so that it reads the least for its multiplications."""
    *_, m, n = shape
    along = 1 << max(0, isqrt(context.lanes * n // max(1, m)).bit_length() - 1)
    along = max(along, context.lanes >> max(0, m - 1).bit_length())
    return blocked(shape, context.lanes, len(shape) - 1, FMA_RUN, _MOST_OUTPUTS_ON_FMAS, (), along)


def _on_matrix_unit(context: Context, node: Mma) -> Unit | str:
    """Or why there is none."""
    a, hardware = node.a, context.hardware
    if node.is_strict:
        return "strict products take one FMA a term"
    if not (atoms := atoms_for(node, hardware)):
        return f"this target has none for {operand_format(node)} into {node.result.element}"
    if len(node.shape) != 2 or 0 in (*node.shape, *a.shape) or a.shape[-1] * a.itemsize > 2 * _MOST_TERMS:
        return f"it has batch axes, or more than {2 * _MOST_TERMS // a.itemsize} terms: loop over them"
    if context.lanes < context.hardware.packet_width:
        return "one thread runs each program"
    (m, n), granule = node.shape, PANEL_BYTES // a.itemsize if hardware.async_copies else 16
    outer, terms = round_up(m, min(granule, 64)) + round_up(n, min(granule, 64)), round_up(a.shape[-1], granule)
    if a.itemsize * outer * terms * context.programs > hardware.shared_bytes:
        return "its operands do not fit in shared memory: use smaller tiles"
    by_rows, is_only = _is_worked_by_rows(context, node), bool(node.order and atoms[0].longest_run)
    if atoms[0].reads_shared_memory and context.root and (layout := _on_warpgroups(context, node, by_rows, is_only)):
        return Unit(atoms[0], layout)
    if is_only:
        return "only a warpgroup's instruction sums fp8 in the order asked for, and this tile does not suit one"
    down, across = 1, 1
    while down * across * context.hardware.packet_width < context.lanes and max(m / down, n / across) > 16:
        if m / down > 16 and (by_rows or m / down >= n / across):
            down *= 2
        else:
            across *= 2
    layout = for_atoms(m, n, down, across)
    if layout.elements > _MOST_OUTPUTS_ON_ATOMS:
        return "its outputs do not fit in registers: use smaller tiles"
    return Unit(atoms[-1], layout)


def _on_warpgroups(context: Context, node: Mma, by_rows: bool, is_only: bool) -> Layout | None:
    """Warpgroups share the rows. Those that are left over share the columns, or else all compute the same."""
    (m, n), warpgroups = node.shape, context.lanes // WARPGROUP_LANES
    if not 0 < warpgroups <= _MOST_WARPGROUPS or (m <= _WARPGROUP_ROWS // 2 and not is_only):
        return None
    down = min(warpgroups, 1 << (ceil(m / _WARPGROUP_ROWS) - 1).bit_length())
    most = min(_MOST_OUTPUTS_ON_WARPGROUPS, _REGISTER_FILE // context.lanes // 2)
    whole, across = for_atoms(m, n, 4 * down, 1), warpgroups // down
    if warpgroups == across == 2 and (whole.elements > most // 2 or not by_rows) and n > PANEL * across // 2:
        whole = for_atoms(m, n, 4 * down, across, round_up(ceil(n / across), PANEL))
    elif warpgroups == across == 2 and n % 32 == 0 and _is_costly_to_repeat(node):
        whole = for_atoms(m, n, 4 * down, across, n // 2)
    return whole if whole.elements <= most and (across == 1 or warpgroups == 2) else None


def _is_costly_to_repeat(node: Mma) -> bool:
    """Whether its block has many terms for such outputs, and each B is loaded a column at a time."""
    alike = [each for each in node.block.nodes if isinstance(each, Mma) and each.shape == node.shape]
    sources = (transposed_source(each.operands[1]) for each in alike)
    return sum(each.a.shape[-1] for each in alike) >= _FEWEST_SHARED_TERMS and all(
        isinstance(tile.node, Load) and contiguous_tile_axis(tile.node) == is_transposed
        for tile, is_transposed in sources
    )


def _is_worked_by_rows(context: Context, node: Mma) -> bool:
    """Whether whole rows had better stay in one packet: for a reduction, a later `mma`, or an A that is computed."""
    others = [each for each in node.block.nodes if isinstance(each, Mma) and each is not node]
    is_chained = any(is_computed_operand(each.a) for each in others)
    is_computed = context.hardware.async_copies and is_computed_operand(node.a)
    return is_chained or is_computed or any(isinstance(each, Reduce) for each in node.block.nodes)
