"""A Vulkan device that has been opened, and its buffers."""

import ctypes
from typing import Any, NamedTuple

from tilemlir.runtime.vulkan import api, structs
from tilemlir.runtime.vulkan.instance import Instance
from tilemlir.runtime.vulkan.physical import PhysicalDevice

_TRANSFERS = 0x1 | 0x2
_STORAGE_BY_ADDRESS = 0x20 | 0x20000
_HAS_ADDRESS = 0x2
_DEVICE_LOCAL, _VISIBLE_AND_COHERENT, _CACHED = 0x1, 0x2 | 0x4, 0x8


class Buffer(NamedTuple):
    handle: int
    memory: int
    address: int
    """On the device, or for a buffer of the host's, in this process."""
    size: int


class Device:
    def __init__(self, instance: Instance, physical: PhysicalDevice) -> None:
        self.instance, self.physical, self.vk = instance, physical, instance.vk
        queue = structs.QueueCreateInfo(
            queueFamilyIndex=physical.family, queueCount=1, pQueuePriorities=structs.array("f32", 1)
        )
        info = structs.DeviceCreateInfo(
            pNext=physical.features,
            queueCreateInfoCount=1,
            pQueueCreateInfos=queue,
            enabledExtensionCount=len(physical.extensions),
            ppEnabledExtensionNames=structs.array("text", *map(str.encode, physical.extensions)),
        )
        self.handle = api.created(self.vk.CreateDevice, physical.handle, info)
        self._memory = structs.MemoryProperties()
        self.vk.GetPhysicalDeviceMemoryProperties(physical.handle, ctypes.byref(self._memory))

    def create(self, kind: str, info: Any) -> int:
        return api.created(getattr(self.vk, f"Create{kind}"), self.handle, info)

    def buffer(self, size: int, on_host: bool = False) -> Buffer:
        usage = _TRANSFERS | (0 if on_host else _STORAGE_BY_ADDRESS)
        handle = self.create("Buffer", structs.BufferCreateInfo(size=size, usage=usage))
        try:
            memory = self._memory_for(handle, on_host)
        except api.DriverError:
            self.vk.DestroyBuffer(self.handle, handle, None)
            raise
        self.vk.BindBufferMemory(self.handle, handle, memory, 0)
        if on_host:
            return Buffer(handle, memory, api.received(self.vk.MapMemory, self.handle, memory, 0, size, 0), size)
        info = structs.BufferAddressInfo(buffer=handle)
        return Buffer(handle, memory, self.vk.GetBufferDeviceAddress(self.handle, ctypes.byref(info)), size)

    def destroy(self, buffer: Buffer) -> None:
        self.vk.DestroyBuffer(self.handle, buffer.handle, None)
        self.vk.FreeMemory(self.handle, buffer.memory, None)

    def _memory_for(self, buffer: int, on_host: bool) -> int:
        """Vulkan lists the plainest types first, and promises one of each sort that is asked for here."""
        needs = structs.MemoryRequirements()
        self.vk.GetBufferMemoryRequirements(self.handle, buffer, ctypes.byref(needs))
        types = self._memory.memoryTypes[: self._memory.memoryTypeCount]
        number = next(
            number
            for flags in ((_VISIBLE_AND_COHERENT | _CACHED, _VISIBLE_AND_COHERENT) if on_host else (_DEVICE_LOCAL,))
            for number, each in enumerate(types)
            if needs.memoryTypeBits >> number & 1 and not flags & ~each.propertyFlags
        )
        if needs.size > self._memory.memoryHeaps[types[number].heapIndex].size:
            raise api.DriverError("AllocateMemory", api.NO_DEVICE_MEMORY)
        addressed = structs.MemoryAllocateFlagsInfo(flags=0 if on_host else _HAS_ADDRESS)
        info = structs.MemoryAllocateInfo(pNext=addressed, allocationSize=needs.size, memoryTypeIndex=number)
        return api.created(self.vk.AllocateMemory, self.handle, info)
