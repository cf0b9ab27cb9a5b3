"""A Vulkan device as a `gpu.queue.Queue`."""

import ctypes
import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tilemlir.errors import LaunchError, TargetError
from tilemlir.runtime.caller import caller_location
from tilemlir.runtime.gpu.derived import derived_words
from tilemlir.runtime.gpu.manifest import DeviceKernel, Manifest
from tilemlir.runtime.vulkan import api, code, structs
from tilemlir.runtime.vulkan.batches import Batches, Recording
from tilemlir.runtime.vulkan.device import Buffer, Device
from tilemlir.runtime.vulkan.heap import Heap
from tilemlir.runtime.vulkan.physical import COMPUTE_STAGE
from tilemlir.runtime.vulkan.pipelines import Pipelines

STAGING_BYTES = 16 << 20
KEPT_BYTES = 1 << 30
"""The most memory that stays allocated with nothing in it."""
_COMPUTE = 1
_TIMESTAMPS, _AFTER_ALL, _LONG_AND_AWAITED = 2, 0x2000, 0x1 | 0x2


class Function(NamedTuple):
    pipeline: int
    pushed: int


class VulkanQueue:
    def __init__(self, device: Device) -> None:
        self.device, self._vk, self.gpu = device, device.vk, device.physical.gpu()
        self._batches, self._heap = Batches(device), Heap(self._new_buffer)
        self._pipelines = Pipelines(device, self.gpu.push_bytes)
        self._functions: dict[bytes, list[Function]] = {}
        # The last word is for the page's `CUT_SHORT`.
        self._staging = device.buffer(STAGING_BYTES + 4, on_host=True)
        self._staged = 0
        self._queries = device.create("QueryPool", structs.QueryPoolCreateInfo(queryType=_TIMESTAMPS, queryCount=2))
        self._is_timing = self._may_be_cut = False
        self._page = self.allocate(code.PAGE_BYTES)
        self.zero(self._page, code.PAGE_BYTES)

    def allocate(self, size: int) -> int:
        return self._heap.allocate(max(1, size))

    def free(self, address: int) -> None:
        self._heap.free(address)

    def upload(self, target: int, source: int, size: int) -> None:
        for done in range(0, size, STAGING_BYTES):
            part = min(STAGING_BYTES, size - done)
            offset = self._stage(part)
            ctypes.memmove(self._staging.address + offset, source + done, part)
            self._copy(self._heap.locate(target + done), (self._staging.handle, offset), part)

    def download(self, target: int, source: int, size: int) -> None:
        for done in range(0, size, STAGING_BYTES):
            part = min(STAGING_BYTES, size - done)
            offset = self._stage(part)
            self._copy((self._staging.handle, offset), self._heap.locate(source + done), part)
            self._batches.show_host()
            self.synchronize()
            ctypes.memmove(target + done, self._staging.address + offset, part)

    def copy(self, target: int, source: int, size: int) -> None:
        if size:
            self._copy(self._heap.locate(target), self._heap.locate(source), size)

    def zero(self, address: int, size: int) -> None:
        if size:
            self._vk.CmdFillBuffer(self._batches.ordered(), *self._heap.locate(address), size + -size % 4, 0)

    def functions(self, packed: bytes, manifest: Manifest) -> list[Function]:
        if packed not in self._functions:
            self._functions[packed] = [self.function(shader) for shader in code.unpack(packed)]
        return self._functions[packed]

    def function(self, shader: code.Shader) -> Function:
        return Function(self._pipelines.compile(shader.spirv), shader.pushed)

    def launch(self, function: Function, kernel: DeviceKernel, blocks: int, words: Sequence[int]) -> None:
        self.dispatch(function, blocks, [*words, *derived_words(kernel.derived, words)] if kernel.derived else words)

    def dispatch(self, function: Function, blocks: int, words: Sequence[int]) -> None:
        packed, pushed = struct.pack(f"{1 + len(words)}Q", self._page, *words), 8 + 8 * function.pushed
        if overflow := packed[pushed:]:
            place = self._heap.locate(self._page + code.OVERFLOW)
            self._vk.CmdUpdateBuffer(self._batches.ordered(), *place, len(overflow), overflow)
        commands = self._batches.ordered()
        self._vk.CmdBindPipeline(commands, _COMPUTE, function.pipeline)
        self._vk.CmdPushConstants(commands, self._pipelines.layout, COMPUTE_STAGE, 0, pushed, packed)
        self._vk.CmdDispatch(commands, blocks, 1, 1)
        self._may_be_cut = self.gpu.cuts_loops

    def record(self, enqueue: Callable[["VulkanQueue"], None]) -> Recording:
        return self._batches.record(lambda: enqueue(self))

    def replay(self, recording: Recording) -> None:
        self._batches.replay(recording)
        self._may_be_cut = self.gpu.cuts_loops

    def submit(self) -> None:
        if not self._is_timing:
            self._batches.submit()
        self.device.instance.check()

    def synchronize(self) -> None:
        may_be_cut, self._may_be_cut = self._may_be_cut, False
        if may_be_cut:
            self._copy((self._staging.handle, STAGING_BYTES), self._heap.locate(self._page + code.CUT_SHORT), 4)
            self._batches.show_host()
        self._batches.wait()
        self._staged = 0
        self._release(KEPT_BYTES)
        self.device.instance.check()
        if may_be_cut and ctypes.c_uint32.from_address(self._staging.address + STAGING_BYTES).value:
            self.zero(self._page + code.CUT_SHORT, 4)
            cause = (
                f"the vulkan target cannot run more than 65,535 trips of a program's loops on {self.gpu.name}: "
                "the driver has cut a kernel short, so the arrays are left as they were"
            )
            raise TargetError(cause, caller_location())

    def time(self, enqueue: Callable[[], None]) -> float:
        """The work is submitted as one, so that the time that Python takes to queue it does not count."""
        physical = self.device.physical
        if not physical.timestamp_bits:
            raise TargetError(f"the vulkan target cannot time kernels on {self.gpu.name}", caller_location())
        self._vk.CmdResetQueryPool(self._batches.current(), self._queries, 0, 2)
        self._vk.CmdWriteTimestamp(self._batches.ordered(), _AFTER_ALL, self._queries, 0)
        self._is_timing = True
        try:
            enqueue()
        finally:
            self._is_timing = False
        self._vk.CmdWriteTimestamp(self._batches.current(), _AFTER_ALL, self._queries, 1)
        self.synchronize()
        ticks = structs.array("u64", 0, 0)
        self._vk.GetQueryPoolResults(self.device.handle, self._queries, 0, 2, 16, ticks, 8, _LONG_AND_AWAITED)
        return float(
            (ticks[1] - ticks[0]) % 2**physical.timestamp_bits * physical.properties.limits.timestampPeriod / 1e9
        )

    def _stage(self, size: int) -> int:
        """An offset in the staging buffer that no queued work uses."""
        if self._staged + size > STAGING_BYTES:
            self.synchronize()
        offset, self._staged = self._staged, self._staged + size + -size % 16
        return offset

    def _copy(self, target: tuple[int, int], source: tuple[int, int], size: int) -> None:
        region = structs.array("u64", source[1], target[1], size)
        self._vk.CmdCopyBuffer(self._batches.ordered(), source[0], target[0], 1, region)

    def _new_buffer(self, size: int) -> Buffer:
        if size > (most := self.device.physical.largest_buffer):
            cause = f"{size:,} bytes cannot be allocated on {self.gpu.name}, whose buffers have at most {most:,}"
            raise LaunchError(cause, caller_location())
        self._release(KEPT_BYTES)
        for is_last in (False, True):
            try:
                return self.device.buffer(size)
            except api.DriverError as error:
                if error.result not in (api.NO_DEVICE_MEMORY, api.NO_HOST_MEMORY):
                    raise
                if not is_last:
                    self._release(0)
        raise LaunchError(
            f"{size:,} bytes cannot be allocated on {self.gpu.name}: it is out of memory", caller_location()
        )

    def _release(self, kept_bytes: int) -> None:
        """Gives the driver back the empty buffers that do not fit in `kept_bytes`."""
        for buffer in sorted(self._heap.unused(), key=lambda each: each.size):
            kept_bytes -= buffer.size
            if kept_bytes < 0:
                self._batches.wait()
                self._heap.forget(buffer)
                self.device.destroy(buffer)
