"""The structs of Vulkan's C API that the runtime uses, under their own names less the `Vk`."""

import ctypes
from typing import Any

SCALARS: dict[str, Any] = {
    "char": ctypes.c_char,
    "u8": ctypes.c_uint8,
    "u32": ctypes.c_uint32,
    "u64": ctypes.c_uint64,
    "f32": ctypes.c_float,
    "ptr": ctypes.c_void_p,
    "text": ctypes.c_char_p,
}
STRUCTS: dict[str, Any] = {}


class _Struct(ctypes.Structure):
    """A pointer may be given as the ctypes object that it points at, which then lives as long as the struct."""

    def __init__(self, **members: Any) -> None:
        self._kept = list(members.values())
        for name, value in members.items():
            if self._pointers.get(name) and isinstance(value, ctypes.Structure | ctypes.Array):
                value = ctypes.addressof(value)
            getattr(type(self), name).__set__(self, value)
        if self._number is not None:
            self.sType = self._number


def _struct(name: str, number: int | None, members: str) -> Any:
    """`members` are groups such as "u32 x y[3]", between commas. A name that starts with `_` stands for unused ones."""
    fields = []
    for kind, *names in map(str.split, (members if number is None else f"u32 sType, ptr pNext, {members}").split(",")):
        type_ = SCALARS.get(kind) or STRUCTS[kind]
        for member, _, count in (each.rstrip("]").partition("[") for each in names):
            fields.append((member, type_ * int(count) if count else type_))
    pointers = {member: type_ is ctypes.c_void_p for member, type_ in fields}
    STRUCTS[name] = type(name, (_Struct,), {"_fields_": fields, "_number": number, "_pointers": pointers})
    return STRUCTS[name]


def array(kind: str, *values: Any) -> Any:
    return (SCALARS[kind] * len(values))(*values)


def chain(first: Any, *others: Any) -> Any:
    """Links structs through their `pNext`."""
    for each, following in zip((first, *others), others, strict=False):
        each.pNext = ctypes.addressof(following)
    first._kept += others
    return first


ApplicationInfo = _struct(
    "ApplicationInfo",
    0,
    "text pApplicationName, u32 applicationVersion, text pEngineName, u32 engineVersion apiVersion",
)
_NAME_LISTS = "u32 enabledLayerCount, ptr ppEnabledLayerNames, u32 enabledExtensionCount, ptr ppEnabledExtensionNames"
InstanceCreateInfo = _struct("InstanceCreateInfo", 1, f"u32 flags, ptr pApplicationInfo, {_NAME_LISTS}")
ExtensionProperties = _struct("ExtensionProperties", None, "char extensionName[256], u32 specVersion")
ValidationFeatures = _struct(
    "ValidationFeaturesEXT",
    1000247000,
    "u32 enabledValidationFeatureCount, ptr pEnabledValidationFeatures, u32 _count, ptr _disabled",
)
MessengerCreateInfo = _struct(
    "DebugUtilsMessengerCreateInfoEXT",
    1000128004,
    "u32 flags messageSeverity messageType, ptr pfnUserCallback pUserData",
)
MessengerData = _struct(
    "DebugUtilsMessengerCallbackDataEXT",
    1000128003,
    "u32 flags, text pMessageIdName, u32 messageIdNumber, text pMessage, u64 _labels[6]",
)

_struct(
    "PhysicalDeviceLimits",
    None,
    "u32 _a[8] maxPushConstantsSize _b[2], u64 _c[2], u32 _d[38] maxComputeSharedMemorySize "
    "maxComputeWorkGroupCount[3] maxComputeWorkGroupInvocations maxComputeWorkGroupSize[3] _e[44], "
    "f32 timestampPeriod, u32 _f[13], u64 _g[3]",
)
_struct(
    "PhysicalDeviceProperties",
    None,
    "u32 apiVersion driverVersion vendorID deviceID deviceType, char deviceName[256], u8 pipelineCacheUUID[16], "
    "PhysicalDeviceLimits limits, u32 _sparse[5]",
)
Properties = _struct("PhysicalDeviceProperties2", 1000059001, "PhysicalDeviceProperties properties")
Properties11 = _struct(
    "PhysicalDeviceVulkan11Properties",
    50,
    "u32 _a[12] subgroupSize subgroupSupportedStages subgroupSupportedOperations _b[6], u64 maxMemoryAllocationSize",
)
_FLOAT_CONTROLS = " ".join(
    f"shader{mode}Float{width}"
    for mode in ("SignedZeroInfNanPreserve", "DenormPreserve", "DenormFlushToZero", "RoundingModeRTE")
    for width in (16, 32, 64)
)
Properties12 = _struct(
    "PhysicalDeviceVulkan12Properties",
    52,
    "u32 driverID, char driverName[256] driverInfo[256], "
    f"u32 _version denormBehaviorIndependence roundingModeIndependence {_FLOAT_CONTROLS} _a[32], u64 _b[2]",
)
Properties13 = _struct(
    "PhysicalDeviceVulkan13Properties",
    54,
    "u32 minSubgroupSize maxSubgroupSize maxComputeWorkgroupSubgroups requiredSubgroupSizeStages _a[44], "
    "u64 maxBufferSize",
)
NvidiaCores = _struct("PhysicalDeviceShaderSMBuiltinsPropertiesNV", 1000154001, "u32 shaderSMCount shaderWarpsPerSM")
AmdCores = _struct(
    "PhysicalDeviceShaderCoreProperties2AMD", 1000227000, "u32 shaderCoreFeatures activeComputeUnitCount"
)
MatrixProperties = _struct(
    "CooperativeMatrixPropertiesKHR",
    1000506001,
    "u32 MSize NSize KSize AType BType CType ResultType saturatingAccumulation scope",
)
QueueFamily = _struct("QueueFamilyProperties", None, "u32 queueFlags queueCount timestampValidBits _granularity[3]")
_struct("MemoryType", None, "u32 propertyFlags heapIndex")
_struct("MemoryHeap", None, "u64 size, u32 flags")
MemoryProperties = _struct(
    "PhysicalDeviceMemoryProperties",
    None,
    "u32 memoryTypeCount, MemoryType memoryTypes[32], u32 memoryHeapCount, MemoryHeap memoryHeaps[16]",
)

_struct("PhysicalDeviceFeatures", None, "u32 _a[39] shaderFloat64 shaderInt64 shaderInt16 _b[13]")
Features = _struct("PhysicalDeviceFeatures2", 1000059000, "PhysicalDeviceFeatures features")
Features11 = _struct("PhysicalDeviceVulkan11Features", 49, "u32 storageBuffer16BitAccess _a[11]")
Features12 = _struct(
    "PhysicalDeviceVulkan12Features",
    51,
    "u32 _a[2] storageBuffer8BitAccess _b[2] shaderBufferInt64Atomics _c shaderFloat16 shaderInt8 _d[29] "
    "bufferDeviceAddress _e[2] vulkanMemoryModel vulkanMemoryModelDeviceScope _f[4]",
)
Features13 = _struct("PhysicalDeviceVulkan13Features", 53, "u32 _a[7] subgroupSizeControl computeFullSubgroups _b[6]")
FloatAtomicFeatures = _struct(
    "PhysicalDeviceShaderAtomicFloatFeaturesEXT",
    1000260000,
    "u32 shaderBufferFloat32Atomics shaderBufferFloat32AtomicAdd _a[10]",
)
ReconvergenceFeatures = _struct(
    "PhysicalDeviceShaderSubgroupUniformControlFlowFeaturesKHR", 1000323000, "u32 shaderSubgroupUniformControlFlow"
)
AliasFeatures = _struct(
    "PhysicalDeviceWorkgroupMemoryExplicitLayoutFeaturesKHR",
    1000336000,
    "u32 workgroupMemoryExplicitLayout _scalar workgroupMemoryExplicitLayout8BitAccess "
    "workgroupMemoryExplicitLayout16BitAccess",
)
MatrixFeatures = _struct("PhysicalDeviceCooperativeMatrixFeaturesKHR", 1000506000, "u32 cooperativeMatrix _robust")
BfloatFeatures = _struct(
    "PhysicalDeviceShaderBfloat16FeaturesKHR", 1000141000, "u32 shaderBFloat16Type _dot shaderBFloat16CooperativeMatrix"
)

QueueCreateInfo = _struct("DeviceQueueCreateInfo", 2, "u32 flags queueFamilyIndex queueCount, ptr pQueuePriorities")
DeviceCreateInfo = _struct(
    "DeviceCreateInfo", 3, f"u32 flags queueCreateInfoCount, ptr pQueueCreateInfos, {_NAME_LISTS}, ptr pEnabledFeatures"
)

BufferCreateInfo = _struct("BufferCreateInfo", 12, "u32 flags, u64 size, u32 usage sharingMode _count, ptr _families")
MemoryRequirements = _struct("MemoryRequirements", None, "u64 size alignment, u32 memoryTypeBits")
MemoryAllocateInfo = _struct("MemoryAllocateInfo", 5, "u64 allocationSize, u32 memoryTypeIndex")
MemoryAllocateFlagsInfo = _struct("MemoryAllocateFlagsInfo", 1000060000, "u32 flags deviceMask")
BufferAddressInfo = _struct("BufferDeviceAddressInfo", 1000244001, "u64 buffer")

ShaderModuleCreateInfo = _struct("ShaderModuleCreateInfo", 16, "u32 flags, u64 codeSize, text pCode")
PipelineCacheCreateInfo = _struct("PipelineCacheCreateInfo", 17, "u32 flags, u64 initialDataSize, text pInitialData")
PushConstantRange = _struct("PushConstantRange", None, "u32 stageFlags offset size")
PipelineLayoutCreateInfo = _struct(
    "PipelineLayoutCreateInfo", 30, "u32 flags _count, ptr _sets, u32 pushConstantRangeCount, ptr pPushConstantRanges"
)
RequiredSubgroupSize = _struct(
    "PipelineShaderStageRequiredSubgroupSizeCreateInfo", 1000225001, "u32 requiredSubgroupSize"
)
StageCreateInfo = _struct(
    "PipelineShaderStageCreateInfo", 18, "u32 flags stage, u64 module, text pName, ptr pSpecializationInfo"
)
PipelineCreateInfo = _struct(
    "ComputePipelineCreateInfo", 29, "u32 flags, PipelineShaderStageCreateInfo stage, u64 layout _base, u32 _index"
)

CommandPoolCreateInfo = _struct("CommandPoolCreateInfo", 39, "u32 flags queueFamilyIndex")
CommandBufferAllocateInfo = _struct("CommandBufferAllocateInfo", 40, "u64 commandPool, u32 level commandBufferCount")
CommandBufferBeginInfo = _struct("CommandBufferBeginInfo", 42, "u32 flags, ptr pInheritanceInfo")
MemoryBarrier = _struct("MemoryBarrier", 46, "u32 srcAccessMask dstAccessMask")
FenceCreateInfo = _struct("FenceCreateInfo", 8, "u32 flags")
QueryPoolCreateInfo = _struct("QueryPoolCreateInfo", 11, "u32 flags queryType queryCount pipelineStatistics")
SubmitInfo = _struct("SubmitInfo", 4, "u64 _waits[3], u32 commandBufferCount, ptr pCommandBuffers, u64 _signals[2]")
