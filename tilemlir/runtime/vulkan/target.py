"""Vulkan devices as a `Target`."""

import atexit
import contextlib
import os
from collections.abc import Sequence

from tilemlir.errors import Error, TargetError
from tilemlir.hardware.vulkan import DEFAULT_GPU, VulkanGpu, find_gpu
from tilemlir.language.trace import Interface
from tilemlir.runtime.call import Call
from tilemlir.runtime.gpu.launch import Executable, Launch
from tilemlir.runtime.gpu.target import QueueTarget
from tilemlir.runtime.vulkan import physical, probes
from tilemlir.runtime.vulkan.device import Device
from tilemlir.runtime.vulkan.instance import Instance
from tilemlir.runtime.vulkan.launch import UndoneLaunch
from tilemlir.runtime.vulkan.queue import VulkanQueue

_LIMITS = ("block_lanes", "shared_bytes", "max_blocks", "push_bytes")
_ABILITIES = (
    *("floats", "keeps_specials", "keeps_subnormals", "rounds_to_even", "fuses"),
    *("divides_exactly", "orders_zeros", "long_atomics", "float_atomics", "reconverges", "aliases_shared"),
)
_FAULTS = ("folds_zeros", "cuts_loops")
_USERS: set[int] = set()
"""The process that has opened a device. Its children inherit the driver's state, but not its threads."""


def open_queue() -> VulkanQueue:
    if _USERS - {os.getpid()}:
        raise TargetError(
            'Vulkan cannot be used in the child of a fork whose parent has used it: start it with "spawn"'
        )
    instance = Instance()
    try:
        chosen = physical.choose(instance)
    except TargetError:
        instance.close()
        raise
    _USERS.add(os.getpid())
    try:
        queue = VulkanQueue(Device(instance, chosen))
        queue.gpu = probes.probed(queue)
    except Error as error:
        raise TargetError(f"{chosen.name} could not be opened: {error.cause}") from None
    atexit.register(_finish, queue, os.getpid())
    return queue


def _finish(queue: VulkanQueue, process: int) -> None:
    """A driver that is unloaded while it works can crash the process."""
    if os.getpid() == process:
        with contextlib.suppress(Error):
            queue.device.vk.DeviceWaitIdle(queue.device.handle)


def why_not_runnable(compiled: VulkanGpu, present: VulkanGpu) -> str | None:
    wanted, has = vars(compiled), vars(present)
    differences = [
        *["subgroup_size"] * (compiled.subgroup_size != present.subgroup_size),
        *(name for name in _LIMITS if wanted[name] > has[name]),
        *(name for name in _ABILITIES if wanted[name] & ~int(has[name])),
        *(name for name in _FAULTS if has[name] and not wanted[name]),
        *(name for name in ("matrix_f16", "matrix_bf16") if wanted[name] not in ("", has[name])),
    ]
    if not differences:
        return None
    listing = ", ".join(f"{name}={has[name]!r} for {wanted[name]!r}" for name in differences)
    return (
        f'code for {compiled.name} cannot run on {present.name}, which has {listing}: compile for the target "vulkan"'
    )


class _VulkanTarget(QueueTarget):
    def launch(
        self, executable: Executable, trace: Interface, call: Call, scratch_shapes: Sequence[tuple[int, ...]]
    ) -> Launch:
        device = self.device(call.device)
        return (UndoneLaunch if device.gpu.cuts_loops else Launch)(device, executable, trace, call, scratch_shapes)


TARGET = _VulkanTarget("vulkan", open_queue, find_gpu, lambda: DEFAULT_GPU, why_not_runnable)
