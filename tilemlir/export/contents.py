"""All that running a compiled kernel takes."""

from collections.abc import Sequence
from dataclasses import dataclass

from tilemlir.export.signature import Form
from tilemlir.language.trace import Interface
from tilemlir.plan import Plan
from tilemlir.runtime.array import HOST
from tilemlir.runtime.target import Executable, Machine, Target


@dataclass(frozen=True)
class Contents:
    interface: Interface
    parameters: Sequence[Form]
    """As `signature.describe` gives them."""
    example: str
    """The arguments that it was compiled for, for messages."""
    target: Target
    machine: Machine
    executable: Executable
    pinned: Plan
    """The user's own choices."""
    is_reproducible: bool | str

    def require_runnable(self) -> None:
        """Raises a `TargetError` if this machine cannot run the code."""
        self.target.require_runnable(self.machine, HOST)
        if self.target.name == "cuda":
            from tilemlir.runtime.cuda.devices import device_for
            from tilemlir.runtime.gpu.manifest import Manifest

            device_for(HOST).require_shared_memory(Manifest.from_json(self.executable.artifact.manifest))
