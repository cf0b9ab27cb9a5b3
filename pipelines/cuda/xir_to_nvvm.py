"""Takes device kernels out of XIR."""

from dataclasses import dataclass

from mlir import ir

from tilemlir.dialects import build, xir
from tilemlir.errors import LimitError, TargetError
from tilemlir.passes.base import Pass, error_at
from tilemlir.passes.gpu.xir.memory_layout import SWIZZLE_ALIGNMENT
from tilemlir.passes.gpu.xir.split_kernel import manifests
from tilemlir.passes.replace import replace_all
from tilemlir.passes.xir.expand_transpose import ExpandTranspose
from tilemlir.pipelines.common import llvm_ops, values
from tilemlir.pipelines.common.gpu_kernels import device_kernels
from tilemlir.pipelines.cuda import ptx
from tilemlir.pipelines.cuda.addresses import Addresses
from tilemlir.pipelines.cuda.expand_conversions import CudaExpandConversions
from tilemlir.pipelines.cuda.lower_accesses import access_rules
from tilemlir.pipelines.cuda.lower_atomics import atomic_rules
from tilemlir.pipelines.cuda.lower_collectives import collective_rules
from tilemlir.pipelines.cuda.lower_hopper import hopper_rules
from tilemlir.pipelines.cuda.lower_prints import append_to_log
from tilemlir.runtime.gpu.manifest import DeviceKernel, Manifest

SHARED_SYMBOL = "shared_memory"
# The parameters of a kernel have 4 KiB.
_MAX_PARAMETERS = 512
_TENSOR_MAP = "{llvm.byval = !llvm.array<128 x i8>, llvm.align = 64 : i64}"
_WORDS_OF_A_MAP = 16 + 7


@dataclass(frozen=True)
class XirToNvvm(Pass):
    """Turn the device kernels of gpu-split-kernel into CUDA kernels, in upstream dialects only.

    Arrays and workspaces are in the global address space, and shared snapshots in one dynamic array, whose offsets
    have 32 bits. It expands what is left of xir.transpose, widen and narrow. `capability` is the GPU's, and
    `shared_bytes` the most that one of its blocks can have.
    """

    name = "xir-to-nvvm"
    capability: int = 80
    shared_bytes: int = 48 << 10

    def run(self, module: ir.Operation) -> None:
        for function, kernel, manifest in device_kernels(module):
            with function.location:
                self._check(function, kernel)
                self._lower(function, kernel, manifest)
        if any(kernel.shared_bytes for manifest in manifests(module) for kernel in manifest.kernels):
            _declare_shared_memory(module)

    def _check(self, function: ir.Operation, kernel: DeviceKernel) -> None:
        if kernel.lanes % ptx.WARP_LANES:
            cause = f"a block is made of warps of {ptx.WARP_LANES} lanes on CUDA, so it cannot have {kernel.lanes}"
            raise error_at(function, cause, TargetError)
        if kernel.shared_bytes > self.shared_bytes:
            cause = f"a block needs {kernel.shared_bytes} bytes of shared memory, and this GPU has {self.shared_bytes}"
            raise error_at(function, cause, LimitError)
        if (
            count := sum(_WORDS_OF_A_MAP if each.kind == "tensor_map" else 1 for each in kernel.parameters)
        ) > _MAX_PARAMETERS:
            cause = f"a launch reads {count} addresses and numbers from the host, and CUDA passes {_MAX_PARAMETERS}"
            raise error_at(function, cause, LimitError)

    def _lower(self, function: ir.Operation, kernel: DeviceKernel, manifest: Manifest) -> None:
        arguments = _make_entry(function, kernel)
        addresses = Addresses()

        def snapshot(operation: ir.Operation) -> list[ir.Value]:
            offset = operation.attributes["offset"].value
            if xir.SnapshotOp(operation).is_shared:
                return [llvm_ops.field(_shared_memory(kernel), offset)]
            if "per_call" in operation.attributes:
                return [llvm_ops.field(arguments["workspace"], offset)]
            start = build.op("arith.muli", _register("ctaid"), build.index(kernel.block_bytes))
            own = llvm_ops.address(arguments["workspace"], start, build.integer(8))
            return [llvm_ops.field(own, manifest.call_bytes + offset)]

        replace_all(function, {xir.SnapshotOp.name: snapshot})
        replace_all(
            function,
            {
                **access_rules(addresses),
                **atomic_rules(addresses, self.capability),
                **collective_rules(addresses, kernel.lanes),
                **hopper_rules(addresses, self.capability),
                xir.PrintOp.name: lambda operation: append_to_log(xir.PrintOp(operation), arguments["log"], manifest),
            },
        )
        replace_all(
            function,
            {
                xir.GridOp.name: lambda _: [_register("ctaid"), _register("nctaid")],
                xir.LaneOp.name: lambda _: [_register("tid", kernel.lanes)],
            },
        )
        ExpandTranspose().run_on_kernel(function)
        CudaExpandConversions(capability=self.capability).run_on_kernel(function)


def _make_entry(function: ir.Operation, kernel: DeviceKernel) -> dict[str, ir.Value]:
    """Returns an argument of each kind."""
    arguments = list(function.regions[0].blocks[0].arguments)
    is_map = [parameter.kind == "tensor_map" for parameter in kernel.parameters]
    for argument, by_value in zip(arguments, is_map, strict=True):
        if argument.type == build.pointer() and not by_value:
            argument.set_type(ptx.pointer(ptx.GLOBAL))
    attributes = function.attributes
    if any(is_map):
        attributes["arg_attrs"] = ir.ArrayAttr.get(
            [ir.Attribute.parse(_TENSOR_MAP if each else "{}") for each in is_map]
        )
    attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get([each.type for each in arguments], []))
    attributes["nvvm.reqntid"] = ir.DenseI32ArrayAttr.get([kernel.lanes])
    del attributes[xir.BLOCK_LANES]
    if xir.PAIRED in attributes:
        attributes["nvvm.cluster_dim"] = ir.DenseI32ArrayAttr.get([2, 1, 1])
        del attributes[xir.PAIRED]
    if xir.RESIDENT_BLOCKS in attributes:
        attributes["nvvm.minctasm"] = values.word_attr(attributes[xir.RESIDENT_BLOCKS].value)
        del attributes[xir.RESIDENT_BLOCKS]
    return {parameter.kind: argument for parameter, argument in zip(kernel.parameters, arguments, strict=True)}


def _register(name: str, bound: int | None = None) -> ir.Value:
    known = {} if bound is None else {"range": ir.Attribute.parse(f"#llvm.constant_range<i32, 0, {bound}>")}
    return values.resize(build.op(f"nvvm.read.ptx.sreg.{name}.x", type=build.integer(32), **known), 64)


def _shared_memory(kernel: DeviceKernel) -> ir.Value:
    if not kernel.shared_bytes:
        return build.op("llvm.mlir.zero", type=ptx.pointer(ptx.SHARED))
    symbol = ir.FlatSymbolRefAttr.get(SHARED_SYMBOL)
    return build.op("llvm.mlir.addressof", type=ptx.pointer(ptx.SHARED), global_name=symbol)


def _declare_shared_memory(module: ir.Operation) -> None:
    attributes = {
        "sym_name": ir.StringAttr.get(SHARED_SYMBOL),
        "global_type": ir.TypeAttr.get(ir.Type.parse("!llvm.array<0 x i8>")),
        "linkage": ir.Attribute.parse("#llvm.linkage<external>"),
        "addr_space": values.word_attr(ptx.SHARED),
        "alignment": build.integer_attr(SWIZZLE_ALIGNMENT),
    }
    start = ir.InsertionPoint.at_block_begin(module.regions[0].blocks[0])
    ir.Operation.create("llvm.mlir.global", [], [], attributes, None, 1, ip=start)
