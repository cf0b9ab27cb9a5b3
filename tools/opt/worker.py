"""Parses, rewrites and prints one input in a child process.

MLIR is built with assertions, and its parser and passes abort on some odd IR. The death of a child is one more
diagnostic, and the other pieces of a split file still run.
"""

import argparse
import faulthandler
import gc
import io
import multiprocessing
import resource
import signal
import sys
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import NamedTuple

from mlir import ir

from tilemlir.errors import Error, SourceLocation
from tilemlir.pipelines import Pipeline, create_context, parse_module
from tilemlir.pipelines._diagnostics import Diagnostic, of_error, of_mlir
from tilemlir.pipelines._observers import Observer, Printer, Timer, Verifier
from tilemlir.pipelines._pipeline import execute
from tilemlir.remarks import collected


class Piece(NamedTuple):
    source: str | bytes
    """Bytecode, or text with as many empty lines in front as keep its line numbers right."""
    start: SourceLocation


class Outcome(NamedTuple):
    output: bytes | None
    """None after a failure."""
    diagnostics: list[Diagnostic]
    remarks: list[Diagnostic]
    """Those of our passes."""


@dataclass
class _Progress(Observer):
    """Tells the parent what to blame if the child dies."""

    parent: Connection

    def before(self, name: str, module: ir.Operation) -> None:
        self.parent.send(f"running the pass '{name}'")


def process(piece: Piece, pipeline: Pipeline, options: argparse.Namespace) -> Outcome:
    receiver, sender = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=_serve, args=(piece, pipeline, options, sender))
    child.start()
    sender.close()
    activity = "parsing the input"
    try:
        while not isinstance(message := receiver.recv(), Outcome):
            activity = message
        return message
    except EOFError:
        child.join()
        status = child.exitcode or 0
        how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        return Outcome(None, [Diagnostic("error", f"MLIR crashed while {activity} ({how})", piece.start)], [])
    finally:
        receiver.close()
        child.kill()
        child.join()


def _serve(piece: Piece, pipeline: Pipeline, options: argparse.Namespace, parent: Connection) -> None:
    gc.freeze()  # A collection would touch every object of the parent's, and so copy its page.
    faulthandler.disable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # Python's own handlers would wait for MLIR to return, and then print a traceback.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    diagnostics: list[Diagnostic] = []

    def collect(diagnostic: ir.Diagnostic) -> bool:
        diagnostics.extend(of_mlir(diagnostic))
        return True

    output, made = None, []
    try:
        with create_context() as context, context.attach_diagnostic_handler(collect), collected() as found:
            context.allow_unregistered_dialects = options.allow_unregistered_dialect
            output = _transform(piece, pipeline, options, parent)
            made = [Diagnostic("remark", "missed: " * each.missed + each.message, each.location) for each in found]
    except Error as error:
        diagnostics += of_error(error)
    except Exception as error:
        diagnostics.append(Diagnostic("error", f"internal error: {type(error).__name__}: {error}", piece.start))
    parent.send(Outcome(output, diagnostics, made))


def _transform(piece: Piece, pipeline: Pipeline, options: argparse.Namespace, parent: Connection) -> bytes:
    module = parse_module(piece.source, name=piece.start.file)
    parent.send("verifying the input")
    flags = {
        "enable_debug_info": options.mlir_print_debuginfo,
        "print_generic_op_form": options.mlir_print_op_generic,
        "use_local_scope": options.mlir_print_local_scope,
    }
    timer = Timer()
    printer = Printer(sys.stderr, options.mlir_print_ir_before_all, options.mlir_print_ir_after_all, flags)
    observers = [_Progress(parent), *([Verifier()] if options.verify_each else []), printer, timer]
    execute(pipeline, module.operation, observers, verify_input=True)
    if options.mlir_timing:
        print(timer.report(), file=sys.stderr, flush=True)
    parent.send("writing the output")
    if options.emit_bytecode:
        module.operation.write_bytecode(buffer := io.BytesIO())
        return buffer.getvalue()
    return bytes(module.operation.get_asm(binary=True, **flags)).rstrip(b"\n") + b"\n"
