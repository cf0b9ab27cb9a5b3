"""The memory that Python and the native support code share. Every offset counts 64-bit words."""

from enum import IntEnum

MAX_THREADS = 1024
MAX_ALLOCATIONS = 16


class Config(IntEnum):
    """The support code's one table of settings. Python objects are borrowed: whoever stores one keeps it alive."""

    THREADS = 0
    """The address of the number of threads."""
    PRINT = 1
    SETTINGS = 2
    """The context variable that holds the current `Settings`."""
    NDARRAY = 3
    NUMPY_FLOAT = 4
    NUMPY_INTEGER = 5
    TENSOR = 6
    PARAMETER = 7
    DESCRIBE_TENSOR = 8
    """The `dltensor_from_py_object_no_sync` of PyTorch's DLPack exchange table."""
    DISPATCH_KEYS = 9
    """The word of a `TensorImpl` that has them. They tell, among much else, whether it is negated lazily."""
    REQUIRES_GRAD = 10
    IS_GRAD_ENABLED = 11
    INCREMENT_VERSION = 12
    OPENMP_PARALLEL = 13
    OPENMP_THREAD = 14
    OPENMP_THREADS = 15
    TUPLE_ITEMS = 16
    """Where a tuple's items start, which depends on the version of Python."""
    MAIN_THREAD = 17
    """The `pthread_t` of the thread that handles signals."""
    TENSOR_IMPL = 18
    STORAGE = 19
    STORAGE_DATA = 20
    STORAGE_BYTES = 21
    """The words that lead from a tensor to its storage, and hold that one's address and size."""
    AUTOGRAD = 22
    """The word of a `TensorImpl` that is null if it has never required a gradient."""
    DEVICE_ARRAY = 23
    DESCRIPTION = 24
    """The name of its attribute that `Described` lays out."""
    PROCESS = 25


class Described(IntEnum):
    """The bytes by which the launcher reads a `tm.DeviceArray`. The extents follow, and then the strides."""

    ADDRESS = 0
    DEVICE = 1
    """The address of the object, which the records of its launches keep alive."""
    TYPE = 2
    """Tells the dtype, and all else that a launch depends on."""
    ITEMSIZE = 3
    PROCESS = 4
    RANK = 5


class Record(IntEnum):
    """The header of a launch record. The four lists that it counts follow it, in this order."""

    ENTRY = 0
    LAUNCH_BYTES = 1
    WORKER_BYTES = 2
    SCRATCH_BYTES = 3
    OPENMP = 4
    """Whether tasks should run on PyTorch's threads."""
    RUN = 5
    """0, or another target's function to call in place of `support.run`. It has its own use for the fields above."""
    WORDS = 6
    """The kernel's arguments, as `Artifact` describes them."""
    SCRATCH = 7
    """The indices of the words that hold an offset into the scratch memory."""
    PATCHES = 8
    """For each address or float that differs from call to call: its word's index times 2**32, plus its leaf's.
    The leaf's value is added to the word."""
    WRITTEN_TENSORS = 9
    """The leaves that are tensors which the kernel writes."""


class Entry(IntEnum):
    """The items of the tuple that the launcher finds under a key. More may follow, to keep things alive."""

    GUARDS = 0
    """Bytes with the four fields of each `Guard`, objects by their addresses. What must be absent is 0."""
    ALLOCATIONS = 1
    """Pairs of a function and its arguments. Each gives an array, which becomes the next leaf."""
    RECORDS = 2
    """The bytes of each launch record."""
    RESULT = 3
    """None, or the leaf to return, or a tuple of leaves."""


class CPython(IntEnum):
    """Fields of CPython's objects."""

    TYPE = 1
    SIZE = 2
    BYTES_DATA = 4


class NumPy(IntEnum):
    """Fields of NumPy 2's arrays, and then of its dtypes."""

    DATA = 2
    RANK = 3
    SHAPE = 4
    STRIDES = 5
    DTYPE = 7
    FLAGS = 8
    DTYPE_IDENTITY = 3
    """A dtype's kind, character, byte order and number."""
    DTYPE_ITEMSIZE = 5


NUMPY_WRITEABLE = 0x400
