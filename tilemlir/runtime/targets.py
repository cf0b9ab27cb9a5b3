"""Picks the target of a call, from where its arrays are and from `tm.target`."""

import functools
import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, cast

from tilemlir.errors import TargetError
from tilemlir.runtime import settings
from tilemlir.runtime.array import HOST, refusal
from tilemlir.runtime.call import Call
from tilemlir.runtime.caller import caller_location
from tilemlir.runtime.target import Machine, Target

if TYPE_CHECKING:
    from tilemlir.runtime.gpu.target import GpuTarget

# Each is a folder of this package, whose module `target` has a `TARGET`.
NAMES = ("cpu", "cuda", "vulkan", "metal")
WHERE_ARRAYS_ARE = "kernels take arrays on the CPU or on a CUDA GPU, and those of tm.to_device"


@contextmanager
def target(name: str) -> Iterator[None]:
    """Runs the kernels that this thread or task calls with host arrays on a target.

    It is "cpu", "cuda", "vulkan", "metal" or "interpret". All but the last may name their hardware: "cuda:sm_80".
    """
    if not isinstance(name, str) or name != settings.INTERPRET:
        found, machine = named(name, HOST)
        found.require_runnable(machine, HOST)
    with settings.changed(target=name):
        yield


def named(name: object, device: str) -> tuple[Target, Machine]:
    """The target of that name, and the hardware that it compiles for when the arrays are on `device`."""
    if not isinstance(name, str):
        raise TargetError(f"a target's name is a string, not a {type(name).__name__}", caller_location())
    if name == settings.INTERPRET:
        raise TargetError('the "interpret" target compiles nothing: use "cpu" for this', caller_location())
    family, colon, hardware = name.partition(":")
    if family not in NAMES:
        known = "".join(f'"{each}", ' for each in NAMES)
        cause = f'there is no target {name!r}; the targets are {known}each also as "<target>:<name>", and "interpret"'
        raise TargetError(cause, caller_location())
    found = load(family)
    return found, found.machine(hardware if colon else None, device if _family(device) == family else HOST)


def of_call(call: Call) -> tuple[Target, Machine]:
    """Arrays on a device decide the target. For them, `tm.target` can only name its hardware."""
    name = settings.CURRENT.get().target
    if call.device != HOST:
        family = _family(call.device)
        if family not in NAMES:
            raise_misplaced(call, WHERE_ARRAYS_ARE)
        if name is None or _family(name) != family:
            name = family
    return named("cpu" if name in (None, settings.INTERPRET) else name, call.device)


def require_reachable(found: Target, call: Call) -> None:
    if call.device != HOST and _family(call.device) != found.name:
        raise_misplaced(call, f"the code was compiled for the {found.name} target")


def raise_misplaced(call: Call, reason: str) -> None:
    raise refusal(call.names[min(call.arrays)], f"is on {call.device}, and {reason}")


def gpu_target(name: str) -> "GpuTarget":
    return cast("GpuTarget", load(name))


def _family(name: str) -> str:
    return name.partition(":")[0]


@functools.cache
def load(name: str) -> Target:
    found: Target = importlib.import_module(f"{__package__}.{name}.target").TARGET
    return found
