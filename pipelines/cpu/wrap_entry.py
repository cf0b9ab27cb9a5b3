"""Gives a kernel the signature that the runtime calls."""

import re

from mlir import ir

from tilemlir.dialects import build, xir
from tilemlir.passes.base import error_at
from tilemlir.passes.replace import replace_all
from tilemlir.pipelines.cpu import convention, llvm_ops


def wrap_entry(kernel: ir.Operation) -> ir.Operation:
    """Replace a kernel by an entry point, which reads its arguments from an array of words and is handed the runtime.

    xir.workers and xir.print become a read of the runtime and a call into it. The symbol is the kernel's name as a C
    identifier, after a prefix that keeps it apart from the names of LLVM and the C library.
    """
    _check(kernel)
    stem = "tilemlir_" + re.sub(r"[^A-Za-z0-9]", "_", kernel.attributes["sym_name"].value)
    name = convention.unused_symbol(kernel.parent, stem)
    with ir.InsertionPoint(kernel):
        entry = convention.create_function(name, [build.pointer()] * 2)
    convention.promise(entry, ("noalias", "readonly"), ())
    entry.attributes[convention.ENTRY] = ir.UnitAttr.get()
    for size in (convention.LAUNCH_BYTES, convention.WORKER_BYTES):
        entry.attributes[size] = kernel.attributes[size]
    _move_body(kernel, entry)
    kernel.erase()

    rules = {
        xir.WorkersOp.name: lambda _: [convention.runtime_field(entry, "threads")],
        xir.PrintOp.name: lambda operation: _print(xir.PrintOp(operation), entry),
    }
    replace_all(entry, rules)
    return entry


def _check(function: ir.Operation) -> None:
    signature = function.attributes["function_type"].value
    words = (build.pointer(), build.integer(64), ir.F64Type.get())
    if signature.results or any(type not in words for type in signature.inputs):
        raise error_at(function, f"expected a kernel that takes !llvm.ptr, i64 and f64 only, found {signature}")
    if (count := len(function.regions[0].blocks)) != 1:
        raise error_at(function, f"expected a kernel of one block, found {count}")


def _move_body(function: ir.Operation, entry: ir.Operation) -> None:
    source, target = function.regions[0].blocks[0], entry.regions[0].blocks[0]
    with ir.InsertionPoint(target):
        for number, argument in enumerate(source.arguments):
            word = llvm_ops.field(target.arguments[0], number * convention.WORD)
            argument.replace_all_uses_with(llvm_ops.load(argument.type, word, convention.WORD))
    for operation in list(source.operations):
        target.append(operation)


def _print(op: xir.PrintOp, entry: ir.Operation) -> list[ir.Value]:
    text = op.pieces.encode() + b"\0"
    name = convention.unused_symbol(entry.parent, entry.attributes["sym_name"].value + ".pieces")
    attributes = {
        "sym_name": ir.StringAttr.get(name),
        "global_type": ir.TypeAttr.get(ir.Type.parse(f"!llvm.array<{len(text)} x i8>")),
        "linkage": ir.Attribute.parse("#llvm.linkage<private>"),
        "constant": ir.UnitAttr.get(),
        "value": ir.StringAttr.get(text),
    }
    ir.Operation.create("llvm.mlir.global", [], [], attributes, None, 1, ip=ir.InsertionPoint(entry))
    pieces = build.op("llvm.mlir.addressof", type=build.pointer(), global_name=ir.FlatSymbolRefAttr.get(name))
    llvm_ops.call(convention.runtime_field(entry, "print"), pieces, *op.operands)
    return []
