"""What a pipeline can do around each of its passes."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TextIO

from mlir import ir

from tilemlir.errors import Error
from tilemlir.passes.verify import Verify
from tilemlir.pipelines._diagnostics import DiagnosedError, Diagnostic, error_from, of_error


class Observer:
    def before(self, name: str, module: ir.Operation) -> None:
        """Called before the pass `name` runs."""

    def after(self, name: str, module: ir.Operation) -> None:
        """Called once it has succeeded."""


def verify(module: ir.Operation) -> None:
    """MLIR's checks, and then ours, which rely on them."""
    try:
        module.verify()
    except ir.MLIRError as failure:
        raise error_from(failure, "the module is invalid") from None
    Verify().run(module)


class Verifier(Observer):
    def after(self, name: str, module: ir.Operation) -> None:
        try:
            verify(module)
        except Error as error:
            first, *more = of_error(error)
            blame = Diagnostic("note", f"the pass '{name}' made this invalid IR")
            raise DiagnosedError(first.message, first.location, [*more, blame]) from None


@dataclass
class Printer(Observer):
    log: TextIO
    before_all: bool
    after_all: bool
    flags: Mapping[str, bool]
    """Keyword arguments of `get_asm`."""

    def before(self, name: str, module: ir.Operation) -> None:
        if self.before_all:
            self._dump(f"Before {name}", module)

    def after(self, name: str, module: ir.Operation) -> None:
        if self.after_all:
            self._dump(f"After {name}", module)

    def _dump(self, title: str, module: ir.Operation) -> None:
        print(f"// -----// IR Dump {title} //----- //\n{module.get_asm(**self.flags)}", file=self.log, flush=True)


@dataclass
class Timer(Observer):
    seconds: list[tuple[str, float]] = field(default_factory=list)
    started: float = 0.0

    def before(self, name: str, module: ir.Operation) -> None:
        self.started = time.perf_counter()

    def after(self, name: str, module: ir.Operation) -> None:
        self.seconds.append((name, time.perf_counter() - self.started))

    def report(self) -> str:
        total = sum(seconds for _, seconds in self.seconds)
        rows = [
            f"  {seconds:8.4f} ({seconds / total if total else 1:6.1%})  {name}"
            for name, seconds in [*self.seconds, ("Total", total)]
        ]
        return "\n".join(["===- Execution time report -===", "  ----Wall Time----  ----Name----", *rows])
