"""The memory in which Python describes a job to `support.run`. Every offset counts 64-bit words."""

from enum import IntEnum

DLPACK_CUDA = 2
LEGACY_STREAM = 1
MAP_WORDS = 16
MAX_MAP_AXES = 5
CONFIGURATION_WORDS, CONFIGURATION_STREAM = 7, 4


class Header(IntEnum):
    """A launch record's ENTRY is the address of this. The grids follow it, and then the maps."""

    ORDINAL = 0
    CONTEXT = 1
    POOL = 2
    FAIL = 3
    """A Python function that raises the error for a status."""
    CURRENT_STREAM = 4
    """The `current_work_stream` of PyTorch's DLPack exchange table, or 0 for the legacy stream."""
    GRIDS = 5
    MAPS = 6
    cuCtxGetCurrent = 7
    cuCtxPushCurrent = 8
    cuCtxPopCurrent = 9
    cuLaunchKernelEx = 10
    cuMemAllocFromPoolAsync = 11
    cuMemFreeAsync = 12
    cuMemsetD8Async = 13
    cuTensorMapEncodeTiled = 14


class GridField(IntEnum):
    FUNCTION = 0
    FIRST_WORD = 1
    CONFIGURATION = 2
    """A `CUlaunchConfig`, but for its stream."""
    SIZE = CONFIGURATION + CONFIGURATION_WORDS


class MapField(IntEnum):
    WORD = 0
    """The index of the record's word that has the array's address."""
    ADDRESS = 1
    """That for which ENCODED was made, or 0."""
    TYPE = 2
    RANK = 3
    SWIZZLE = 4
    EXTENTS = 5
    STRIDES = EXTENTS + MAX_MAP_AXES
    BOX = STRIDES + MAX_MAP_AXES
    """32-bit numbers, as STEPS has."""
    STEPS = BOX + 3
    ENCODED = STEPS + 3
    SIZE = ENCODED + MAP_WORDS
