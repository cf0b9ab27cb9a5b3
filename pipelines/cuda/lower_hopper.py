"""Turns XIR's TMA copies, mbarriers and warpgroup products into Hopper's instructions."""

from mlir import ir

from tilemlir.dialects import build, xir
from tilemlir.errors import TargetError
from tilemlir.passes.base import error_at
from tilemlir.passes.replace import Rule
from tilemlir.pipelines.common import values
from tilemlir.pipelines.cuda import ptx
from tilemlir.pipelines.cuda.addresses import Addresses

HOPPER = 90
_STEP_BYTES = 32
_PANEL_ROW_BYTES = 128
# The upper half of a matrix descriptor: groups of eight rows are 1024 bytes apart, and the swizzle is of 128 bytes.
_SWIZZLED = (1024 >> 4 | 1 << 30) << 32


def hopper_rules(addresses: Addresses, capability: int) -> dict[str, Rule]:
    def place(base: ir.Value, offset: ir.Value) -> ir.Value:
        return addresses.pointer(base, offset, build.integer(8))

    def init(operation: ir.Operation) -> list[ir.Value]:
        count = xir.MbarrierInitOp(operation).count
        return ptx.assemble(f"mbarrier.init.shared::cta.b64 [$0], {count};", [place(*operation.operands)])

    def arrive(operation: ir.Operation) -> list[ir.Value]:
        size, (base, offset, *block) = xir.MbarrierArriveOp(operation).size, operation.operands
        if block:
            text = "mapa.shared::cluster.u32 far, $0, $1; mbarrier.arrive.shared::cluster.b64 _, [far];"
            return ptx.assemble(f"{{ .reg .b32 far; {text} }}", [place(base, offset), addresses.low_word(block[0])])
        kind, extra = (".expect_tx", f", {size}") if size else ("", "")
        return ptx.assemble(f"mbarrier.arrive{kind}.shared::cta.b64 _, [$0]{extra};", [place(base, offset)])

    def wait(operation: ir.Operation) -> list[ir.Value]:
        base, offset, parity = operation.operands
        text = "{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [$0], $1; @!done bra again; }"
        return ptx.assemble(text, [place(base, offset), addresses.low_word(parity)])

    def tma_load(operation: ir.Operation) -> list[ir.Value]:
        target, target_offset, mbarrier, mbarrier_offset, tensor_map, *corner = operation.operands
        names = ", ".join(f"${3 + number}" for number in range(len(corner)))
        text = f"cp.async.bulk.tensor.{len(corner)}d.shared::cluster.global.mbarrier::complete_tx::bytes"
        places = [place(target, target_offset), place(mbarrier, mbarrier_offset), tensor_map]
        kind, blocks = (".multicast::cluster", ", 3") if xir.TmaLoadOp(operation).is_multicast else ("", "")
        text = f"{text}{kind} [$0], [$2, {{{names}}}], [$1]{blocks};"
        return ptx.assemble(text, [*places, *map(addresses.low_word, corner)])

    def set_registers(operation: ir.Operation) -> list[ir.Value]:
        op = xir.SetRegistersOp(operation)
        return ptx.assemble(f"setmaxnreg.{'inc' if op.grows else 'dec'}.sync.aligned.u32 {op.count};", [])

    def wgmma(operation: ir.Operation) -> list[ir.Value]:
        op, (c, b, b_offset, *a) = xir.WgmmaOp(operation), operation.operands
        inputs = [_descriptor(place(b, b_offset), *op.panels("b"))]
        inputs += [_descriptor(place(*a), *op.panels("a"))] if len(a) == 2 else values.elements(a[0])
        count = c.type.shape[0]
        seeds = [] if op.is_fresh else values.elements(c)
        text = _products(op, count, len(a) == 2)
        return [build.vector_of(ptx.assemble(text, inputs, [c.type.element_type] * count, seeds))]

    def await_wgmma(operation: ir.Operation) -> list[ir.Value]:
        """The fragments are operands, so that their registers hold nothing else until the unit has read them."""
        totals, *fragments = map(values.elements, operation.operands)
        text = f"wgmma.wait_group.sync.aligned {xir.AwaitWgmmaOp(operation).running};"
        words = [word for each in fragments for word in each]
        return [build.vector_of(ptx.assemble(text, words, [each.type for each in totals], totals))]

    def refuse(operation: ir.Operation) -> list[ir.Value]:
        raise error_at(operation, f"'{operation.name}' needs sm_{HOPPER}, and the GPU is sm_{capability}", TargetError)

    rules: dict[str, Rule] = {
        xir.MbarrierArriveOp.name: arrive,
        xir.MbarrierWaitOp.name: wait,
        xir.TmaLoadOp.name: tma_load,
        xir.ProxyFenceOp.name: lambda _: ptx.assemble("fence.proxy.async.shared::cta;", []),
        xir.WgmmaOp.name: wgmma,
        xir.AwaitWgmmaOp.name: await_wgmma,
        # It only counts an event for profilers, but ptxas moves no arithmetic past it, as it does past a wait.
        xir.SettleOp.name: lambda operation: ptx.assemble("pmevent 0;", values.elements(operation.operands[0])),
        xir.MbarrierInitOp.name: init,
        xir.ClusterBarrierOp.name: lambda _: ptx.assemble("barrier.cluster.arrive; barrier.cluster.wait;", []),
        xir.SetRegistersOp.name: set_registers,
    }
    return rules if capability == HOPPER else dict.fromkeys(rules, refuse)


def _descriptor(address: ir.Value, stride: int, is_across: bool) -> ir.Value:
    start = build.op("arith.andi", build.op("llvm.ptrtoint", address, type=build.integer(32)), values.word(0x3FFFF))
    low = build.op(
        "arith.ori",
        build.op("arith.shrui", start, values.word(4)),
        values.word((stride >> 4 if is_across else 1) << 16),
    )
    return build.op("arith.ori", values.resize(low, 64), build.index(_SWIZZLED))


def _products(op: xir.WgmmaOp, count: int, is_a_shared: bool) -> str:
    """One piece of text from the fence to the wait, so that nothing can touch the registers while the unit has them."""
    lines = ["{", ".reg .b64 a, b;", "wgmma.fence.sync.aligned;"]
    terms, total, operand = ptx.mma_types(op.format)
    name = f"wgmma.mma_async.sync.aligned.m64n{2 * count}k{terms}.{total}.{operand}.{operand}"
    for step in range(op.terms // terms):
        lines.append(f"add.s64 b, ${count}, {_advance(step, *op.panels('b'))};")
        a, across = ptx.registers(count + 1 + 4 * step, 4), [op.panels("b")[1]]
        if is_a_shared:
            lines.append(f"add.s64 a, ${count + 1}, {_advance(step, *op.panels('a'))};")
            a, across = "a", [op.panels("a")[1], *across]
        # Only floats take signs for A and B, and only those of 16 bits can be transposed.
        given = (step > 0 or not op.is_fresh, *[1, 1] * (total == "f32"), *across * (terms == 16))
        flags = ", ".join(str(int(each)) for each in given)
        lines.append(f"{name} {ptx.registers(0, count)}, {a}, b, {flags};")
    wait = [] if op.is_running else ["wgmma.wait_group.sync.aligned 0;"]
    return "\n\t".join([*lines, "wgmma.commit_group.sync.aligned;", *wait, "}"])


def _advance(step: int, stride: int, is_across: bool) -> int:
    """From a descriptor to that of a later step along k, in its unit of 16 bytes."""
    panel, inside = divmod(_STEP_BYTES * step, _PANEL_ROW_BYTES)
    return (_STEP_BYTES // 2 * step * _PANEL_ROW_BYTES if is_across else panel * stride + inside) >> 4
