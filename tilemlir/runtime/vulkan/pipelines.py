"""Has the driver compile SPIR-V, and keeps what it made in the disk cache."""

import ctypes
import hashlib

from tilemlir.runtime import cache
from tilemlir.runtime.vulkan import api, structs
from tilemlir.runtime.vulkan.code import ENTRY
from tilemlir.runtime.vulkan.device import Device
from tilemlir.runtime.vulkan.physical import COMPUTE_STAGE

_FULL_SUBGROUPS = 0x2
# All that a pipeline cache holds where the driver saves nothing.
_CACHE_HEADER_BYTES = 32


class Pipelines:
    def __init__(self, device: Device, push_bytes: int) -> None:
        self._device, self._vk = device, device.vk
        pushed = structs.PushConstantRange(stageFlags=COMPUTE_STAGE, size=push_bytes)
        info = structs.PipelineLayoutCreateInfo(pushConstantRangeCount=1, pPushConstantRanges=pushed)
        self.layout = device.create("PipelineLayout", info)

    def compile(self, spirv: bytes) -> int:
        """Each has a pipeline cache of its own, so processes never merge theirs, and old ones are trimmed like code."""
        device = self._device
        key = cache.make_key("vulkan pipeline", device.physical.identity, hashlib.sha256(spirv).hexdigest())
        saved = cache.read(key)
        info = structs.PipelineCacheCreateInfo(initialDataSize=len(saved or b""), pInitialData=saved)
        kept = device.create("PipelineCache", info)
        try:
            pipeline = self._create(spirv, kept)
            if saved is None and len(content := self._content(kept)) > _CACHE_HEADER_BYTES:
                cache.write(key, content)
        finally:
            self._vk.DestroyPipelineCache(device.handle, kept, None)
        device.instance.check()
        return pipeline

    def _create(self, spirv: bytes, kept: int) -> int:
        device = self._device
        module = device.create("ShaderModule", structs.ShaderModuleCreateInfo(codeSize=len(spirv), pCode=spirv))
        try:
            device.instance.check()
            size = structs.RequiredSubgroupSize(requiredSubgroupSize=device.physical.subgroup_size)
            stage = structs.StageCreateInfo(
                pNext=size if device.physical.pins_subgroups else None,
                flags=_FULL_SUBGROUPS,
                stage=COMPUTE_STAGE,
                module=module,
                pName=ENTRY.encode(),
            )
            info = structs.PipelineCreateInfo(stage=stage, layout=self.layout)
            return api.received(self._vk.CreateComputePipelines, device.handle, kept, 1, ctypes.byref(info), None)
        finally:
            self._vk.DestroyShaderModule(device.handle, module, None)

    def _content(self, kept: int) -> bytes:
        size = ctypes.c_size_t(
            api.received(lambda size: self._vk.GetPipelineCacheData(self._device.handle, kept, size, None))
        )
        content = ctypes.create_string_buffer(size.value)
        self._vk.GetPipelineCacheData(self._device.handle, kept, ctypes.byref(size), content)
        return content.raw[: size.value]
