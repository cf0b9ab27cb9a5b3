"""All that running a compiled kernel takes."""

from collections.abc import Sequence
from dataclasses import dataclass

from tilemlir.export.signature import Form
from tilemlir.language.trace import Interface
from tilemlir.plan import Plan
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
    is_reproducible: bool
