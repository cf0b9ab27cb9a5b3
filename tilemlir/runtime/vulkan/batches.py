"""Gathers commands into command buffers, and submits those in order."""

import ctypes
import weakref
from collections import deque
from collections.abc import Callable

from tilemlir.runtime.vulkan import api, structs
from tilemlir.runtime.vulkan.device import Device

_MOST_IN_FLIGHT = 64
_RESET_ONE_BY_ONE = 0x2
_COMPUTE_AND_TRANSFER, _HOST = 0x800 | 0x1000, 0x4000
_WRITES, _READS, _HOST_READS = 0x40 | 0x1000, 0x20 | 0x800, 0x2000
_FOREVER = 2**64 - 1
_BEGIN = ctypes.byref(structs.CommandBufferBeginInfo(flags=1))
# It may be submitted again while it runs.
_BEGIN_FOR_REPLAYS = ctypes.byref(structs.CommandBufferBeginInfo(flags=4))
_BETWEEN_COMMANDS = ctypes.byref(structs.MemoryBarrier(srcAccessMask=_WRITES, dstAccessMask=_WRITES | _READS))
_BEFORE_THE_HOST = ctypes.byref(structs.MemoryBarrier(srcAccessMask=_WRITES, dstAccessMask=_HOST_READS))


class _Batch:
    def __init__(self, device: Device, pool: int) -> None:
        info = structs.CommandBufferAllocateInfo(commandPool=pool, commandBufferCount=1)
        self.commands = api.received(device.vk.AllocateCommandBuffers, device.handle, ctypes.byref(info))
        self.fence = structs.array("u64", device.create("Fence", structs.FenceCreateInfo()))
        listing = structs.array("ptr", self.commands)
        self.submission = ctypes.byref(structs.SubmitInfo(commandBufferCount=1, pCommandBuffers=listing))
        self.replayed: list[Recording] = []
        """Those that may be running until the fence is signalled."""


class Recording:
    def __init__(self, batch: _Batch) -> None:
        self.batch = batch


class Batches:
    def __init__(self, device: Device) -> None:
        self._device, self._vk, family = device, device.vk, device.physical.family
        self._queue = api.received(self._vk.GetDeviceQueue, device.handle, family, 0)
        info = structs.CommandPoolCreateInfo(flags=_RESET_ONE_BY_ONE, queueFamilyIndex=family)
        self._pool = device.create("CommandPool", info)
        self._open: _Batch | None = None
        self._in_flight: deque[_Batch] = deque()
        self._idle: list[_Batch] = []

    def current(self) -> int:
        """The command buffer that is being recorded."""
        if self._open is None:
            if len(self._in_flight) == _MOST_IN_FLIGHT:
                self._retire()
            self._open = self._begun(_BEGIN)
        return self._open.commands

    def record(self, enqueue: Callable[[], None]) -> Recording:
        """Keeps the commands that `enqueue` adds, and does not submit them."""
        self.submit()
        batch = self._open = self._begun(_BEGIN_FOR_REPLAYS)
        weakref.finalize(recording := Recording(batch), self._idle.append, batch).atexit = False
        try:
            enqueue()
        finally:
            self._open = None
            self._vk.EndCommandBuffer(batch.commands)
        return recording

    def replay(self, recording: Recording) -> None:
        """The fence of the next batch stands for it, since a fence waits for all earlier submissions."""
        self.submit()
        self.current()
        assert self._open is not None
        self._open.replayed.append(recording)
        self._vk.QueueSubmit(self._queue, 1, recording.batch.submission, 0)

    def ordered(self) -> int:
        """The same, for a command that must wait for all earlier ones."""
        commands, stages = self.current(), _COMPUTE_AND_TRANSFER
        self._vk.CmdPipelineBarrier(commands, stages, stages, 0, 1, _BETWEEN_COMMANDS, 0, None, 0, None)
        return commands

    def show_host(self) -> None:
        """Lets the host see what has been written so far, once it has waited."""
        self._vk.CmdPipelineBarrier(
            self.current(), _COMPUTE_AND_TRANSFER, _HOST, 0, 1, _BEFORE_THE_HOST, 0, None, 0, None
        )

    def submit(self) -> None:
        if (batch := self._open) is not None:
            self._open = None
            self._vk.EndCommandBuffer(batch.commands)
            self._vk.QueueSubmit(self._queue, 1, batch.submission, batch.fence[0])
            self._in_flight.append(batch)

    def wait(self) -> None:
        self.submit()
        while self._in_flight:
            self._retire()

    def _begun(self, info: object) -> _Batch:
        batch = self._idle.pop() if self._idle else _Batch(self._device, self._pool)
        self._vk.BeginCommandBuffer(batch.commands, info)
        return batch

    def _retire(self) -> None:
        self._vk.WaitForFences(self._device.handle, 1, self._in_flight[0].fence, True, _FOREVER)
        batch = self._in_flight.popleft()
        self._vk.ResetFences(self._device.handle, 1, batch.fence)
        batch.replayed.clear()
        self._idle.append(batch)
