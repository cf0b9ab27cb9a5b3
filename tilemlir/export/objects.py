"""Writes a CPU kernel as an object file, with its C header beside it."""

import dataclasses
import hashlib
import os

from tilemlir.errors import ExportError
from tilemlir.export import c_header, envelope
from tilemlir.export.contents import Contents
from tilemlir.language.trace import Trace
from tilemlir.plan import Plan
from tilemlir.program import Variant
from tilemlir.runtime.caller import caller_location


def write(path: str, contents: Contents, variant: Variant, requested: Plan) -> None:
    """`requested` is the plan that the variant was compiled with."""
    trace, stem = variant.trace, path.removesuffix(".o")
    if variant.target.name != "cpu":
        cause = f"only CPU kernels export as object files, and {trace.name} was compiled for {variant.target.name}"
        raise ExportError(f'{cause}: give the path another ending than ".o"', caller_location())
    if (printing := trace.first("print")) is not None:
        cause = f"kernel {trace.name} prints, which takes Python: remove tm.print to export it as an object file"
        raise ExportError(cause, printing.location)
    if not (name := c_header.identifier(os.path.basename(stem))):
        raise envelope.unusable(path, "has no ASCII letter or digit in its name, after which the function is named")
    renamed = dataclasses.replace(variant, trace=_renamed(trace, name, contents))
    contents = dataclasses.replace(contents, executable=renamed.executable(requested))
    envelope.write(path, contents.executable.artifact.code)
    envelope.write(f"{stem}.h", c_header.header(f"tm_{name}", contents).encode("ascii"))


def _renamed(trace: Trace, name: str, contents: Contents) -> Trace:
    """With a symbol of its own, variants of one kernel link together, and a header links with no other's object."""
    executable, conditions = contents.executable, trace.conditions
    identity = ascii((name, executable.facts, executable.artifact, conditions.nodes, conditions.guards))
    symbol = f"{name[:40]}_{hashlib.sha256(identity.encode()).hexdigest()[:16]}"
    return dataclasses.replace(trace, name=symbol, digest=f"{trace.digest} {symbol}")
