"""What each kind of hardware gives the runtime. `targets` picks one for a call."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from tilemlir.language.trace import Interface
from tilemlir.runtime.artifact import Artifact
from tilemlir.runtime.call import Call
from tilemlir.runtime.variant import ArgumentProperties


class Machine(Protocol):
    """What code is compiled for: a frozen dataclass, such as `Cpu` or `Gpu`."""

    @property
    def name(self) -> str: ...

    def __hash__(self) -> int: ...


class Executable(Protocol):
    """Compiled code and the properties that it relies on. Making one needs no device."""

    artifact: Artifact
    properties: Sequence[ArgumentProperties]


class Links(NamedTuple):
    """Where the native launcher finds what differs from call to call. A leaf is the number of a flattened argument."""

    values: Mapping[int, tuple[int, int]]
    """For the index of an array or a float in the call: a leaf, and what to add to its address or bits."""
    written_tensors: Sequence[int]
    """The leaves whose version counters move on."""


# Takes neighbouring launches of a graph, and gives what runs them all. It must keep them alive.
Recorder = Callable[[Sequence[Any]], Callable[[], None]]


class Step(Protocol):
    """A checked call."""

    @property
    def call(self) -> Call: ...

    @property
    def trace(self) -> Interface: ...

    def run(self) -> None: ...

    def recorder(self) -> Recorder | None:
        """Equal for steps that a graph can record together. With none, it calls `run`."""


class Launch(Step, Protocol):
    """A checked call of an executable."""

    @property
    def executable(self) -> Executable: ...

    def native_record(self, links: Links) -> tuple[bytes, object] | None:
        """A record by which the native launcher can repeat this, and what must live as long. None if it cannot."""


class Trial(Protocol):
    """Times launches with copies in place of a call's outputs."""

    call: Call
    """With the copies."""

    def time(self, launch: Any) -> float:
        """The seconds of one run. Each starts from the user's values, since even loop bounds may depend on them."""


class Target(Protocol):
    """A `device` is that of a call's arrays: "cpu", or the target's own name and a number."""

    name: str
    """Also that of its folder in `pipelines`."""
    alignment: int
    """The alignment in bytes that its code gains from, beyond that of an element. 0 if there is none."""

    def machine(self, hardware: str | None, device: str) -> Machine:
        """The hardware of that name, or else that which would run the call."""

    def has_f64(self, machine: Any) -> bool: ...

    def require_runnable(self, machine: Any, device: str) -> None: ...

    def executable(self, artifact: Artifact, properties: Sequence[ArgumentProperties]) -> Executable: ...

    def launch(
        self, executable: Any, trace: Interface, call: Call, scratch_shapes: Sequence[tuple[int, ...]]
    ) -> Launch: ...

    def trial(
        self, call: Call, properties: Sequence[ArgumentProperties], written: Collection[int]
    ) -> AbstractContextManager[Trial]: ...
