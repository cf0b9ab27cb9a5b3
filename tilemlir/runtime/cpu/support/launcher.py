"""The built-in function that a kernel call enters, which repeats a known launch without running any Python.

It writes everything about the arguments that could change the launch into a key, and looks that up in a dict of launch
records. Only addresses and floats are left out of the key, and patched into the record's words. Whatever is new or
unusual goes to Python, which checks the arguments, launches, and files a record under the key. Where the
trace depends on a float, Python uses a second key, which has the floats' values at its end.

A *leaf* is an argument, or an item of one, that is no tuple. Leaves are numbered in the order of the call.
"""

from enum import IntEnum

from llvmlite import ir

from tilemlir.language.state.guards import Read
from tilemlir.runtime.cpu.layout import (
    MAX_ALLOCATIONS,
    NUMPY_WRITEABLE,
    Config,
    CPython,
    Described,
    Entry,
    NumPy,
    Record,
)
from tilemlir.runtime.cpu.support import pool, run
from tilemlir.runtime.cpu.support.builder import INT, VOID, Code, Word

_DECLINED = 1
_MAX_LEAVES = 64
_MAX_KEY_WORDS = 1024
# A leaf adds at most this much: NumPy has up to 64 axes, and it may meet every other leaf.
_MAX_LEAF_WORDS = 7 + 2 * 64 + _MAX_LEAVES
_KEPT_KEY_BITS = 8
_GOLDEN_RATIO = -0x61C8864680B583EB
_DLPACK_CPU = 1
_DEVICE_ALIGNMENT = 16


class _Tag(IntEnum):
    """The first word of an argument in the key. One that is told by its identity has its address there instead."""

    NDARRAY = 1
    DEVICE_ARRAY = 2
    FLOAT = 3
    INT = 4
    TUPLE = 5


class _Leaf(IntEnum):
    OBJECT = 0
    VALUE = 1
    """An array's address or a float's bits."""
    LOW = 2
    HIGH = 3
    """With LOW, the span of an array's bytes."""


class _Reader(IntEnum):
    KEY_END = 0
    KEY_LIMIT = 1
    LEAVES = 2
    LEAF_COUNT = 3
    FLOATS = 4
    FLOAT_COUNT = 5


class _DLTensor(IntEnum):
    DATA = 0
    DEVICE = 1
    RANK_AND_DTYPE = 2
    SHAPE = 3
    STRIDES = 4
    BYTE_OFFSET = 5


def call(c: Code, bound: Word, arguments: Word, count: Word, names: Word) -> Word:
    """A METH_FASTCALL | METH_KEYWORDS function, bound to the tuple `(records, miss)`.

    `records` maps keys to tuples as `layout.Entry` describes them. Any other value counts as none. The fallback is
    `miss(values, keyword names, key, key with floats)`; the names, and the keys together, may be None.
    """
    items = pool.config(c)[Config.TUPLE_ITEMS]
    records, miss = bound[items], bound[items + 1]
    key, reader = c.stack(_MAX_KEY_WORDS + _MAX_LEAF_WORDS + _MAX_LEAVES), c.stack(len(_Reader))
    leaves = c.stack((_MAX_LEAVES + MAX_ALLOCATIONS) * len(_Leaf))
    initial: tuple[Word | int, ...] = (key, key.at(_MAX_KEY_WORDS), leaves, 0, c.stack(_MAX_LEAVES), 0)
    for field, value in zip(_Reader, initial, strict=True):
        reader[field] = value
    keywords = c.variable(0)
    with c.when(names.differs(0)):
        keywords.set(names[CPython.SIZE])
    total = count + keywords
    with c.when(total > _MAX_LEAVES):
        c.leave(c.call(_miss, miss, arguments, total, names, 0, 0, 0))

    # Settings are interned, so the address stays theirs.
    settings = c.variable(0)
    c.leave_if(c.call("PyContextVar_Get", pool.config(c)[Config.SETTINGS], 0, settings.address, returns=INT) < 0)
    _release(c, settings)
    # The type of tensors is there because a key that was made before it was known means something else.
    _append(reader, settings, pool.config(c)[Config.TENSOR], (count << 32) | keywords)
    with c.count(keywords) as index:
        _append(reader, names[items + index])
    with c.count(total) as index, c.when(c.call(_read, reader, arguments[index]).equals(0)):
        c.call("PyErr_Clear", returns=VOID)
        c.leave(c.call(_miss, miss, arguments, total, names, 0, 0, 0))

    key_bytes = reader[_Reader.KEY_END] - key
    entry = c.variable(c.call(_find, records, key, key_bytes))
    with c.when(entry.equals(0) & reader[_Reader.FLOAT_COUNT].differs(0)):
        with c.count(reader[_Reader.FLOAT_COUNT]) as index:
            _append(reader, reader[_Reader.FLOATS][index])
        entry.set(c.call(_find, records, key, reader[_Reader.KEY_END] - key))
    with c.when(entry.differs(0)):
        # The reference keeps the record and its code alive while the GIL is released.
        c.call("Py_IncRef", entry, returns=VOID)
        fields = entry.at(items)
        holds, result = c.call(_holds, fields[Entry.GUARDS]), c.variable(0)
        with c.when(holds.differs(0)):
            result.set(c.call(_repeat, fields, leaves, reader[_Reader.LEAF_COUNT]))
        _release(c, entry)
        with c.when(holds.differs(0)):
            c.leave_if(result.differs(_DECLINED), result)
            c.leave(c.call(_miss, miss, arguments, total, names, 0, 0, 0))
        with c.when(reader[_Reader.KEY_END].equals(key + key_bytes)), c.count(reader[_Reader.FLOAT_COUNT]) as index:
            _append(reader, reader[_Reader.FLOATS][index])
    return c.call(_miss, miss, arguments, total, names, key, key_bytes, reader[_Reader.KEY_END] - key)


def _release(c: Code, reference: Word) -> None:
    c.call("Py_DecRef", reference, returns=VOID)


def _none(c: Code) -> Word:
    return c.symbol("_Py_NoneStruct")


def _append(reader: Word, *words: Word | int) -> None:
    end = reader[_Reader.KEY_END]
    for index, word in enumerate(words):
        end[index] = word
    reader[_Reader.KEY_END] = end.at(len(words))


def _find(c: Code, records: Word, key: Word, size: Word) -> Word:
    """Recent keys are kept as bytes objects, which saves making and hashing one."""
    mixed = c.variable(0)
    with c.count(size >> 3) as index:
        mixed.set(mixed * 33 + key[index])
    slot = c.static("tilemlir_keys", 1 << _KEPT_KEY_BITS).at((mixed * _GOLDEN_RATIO) >> (64 - _KEPT_KEY_BITS))
    is_kept = c.variable(0)
    with c.when(slot[0].differs(0)), c.when(slot[0][CPython.SIZE].equals(size)):
        is_kept.set(c.select(c.call("memcmp", slot[0].at(CPython.BYTES_DATA), key, size, returns=INT).equals(0), 1, 0))
    with c.when(is_kept.equals(0)):
        text = c.call("PyBytes_FromStringAndSize", key, size)
        with c.when(text.equals(0)):
            c.call("PyErr_Clear", returns=VOID)
            c.leave(0)
        _release(c, slot[0])
        slot[0] = text
    entry = c.call("PyDict_GetItemWithError", records, slot[0])
    c.leave_if(entry.equals(0))
    return c.select(entry[CPython.TYPE].equals(c.symbol("PyTuple_Type")), entry, 0)


def _holds(c: Code, guards: Word) -> int:
    """Whether all the Python state that a trace read is as it was."""
    found = c.variable(0)
    with c.count(guards[CPython.SIZE] >> 5) as index:
        read, owner, key, expected = (guards.at(CPython.BYTES_DATA).at(index * 4)[field] for field in range(4))
        with c.when(read.equals(Read.ENTRY)):
            found.set(c.call("PyDict_GetItemWithError", owner, key))
        with c.when(read.differs(Read.ENTRY)):
            found.set(c.call(_present, read, owner, key))
        with c.when(found.differs(expected)):
            c.call("PyErr_Clear", returns=VOID)
            c.leave(0)
    return 1


def _present(c: Code, read: Word, owner: Word, key: Word) -> Word:
    """A length, or the address of an object that is only to be compared, or 0 for none."""
    found = c.variable(0)
    with c.when(read.equals(Read.LENGTH)):
        c.leave(c.call("PyObject_Size", owner))
    for kind, function in ((Read.ATTRIBUTE, "PyObject_GetAttr"), (Read.ITEM, "PyObject_GetItem")):
        with c.when(read.equals(kind)):
            found.set(c.call(function, owner, key))
    with c.when(read.equals(Read.CALL)):
        found.set(c.call("PyObject_CallNoArgs", owner))
    with c.when(found.equals(0)):
        c.call("PyErr_Clear", returns=VOID)
    _release(c, found)
    return found


def _miss(c: Code, miss: Word, arguments: Word, total: Word, names: Word, key: Word, short: Word, long: Word) -> Word:
    values = c.call("PyTuple_New", total)
    c.leave_if(values.equals(0))
    with c.count(total) as index:
        c.call("Py_IncRef", arguments[index], returns=VOID)
        c.call("PyTuple_SetItem", values, index, arguments[index], returns=INT)
    passed = c.stack(4)
    passed[0] = values
    passed[1] = c.select(names.equals(0), _none(c), names)
    keys = [c.call("PyBytes_FromStringAndSize", key, size) for size in (short, long)]
    has_keys = key.differs(0) & keys[0].differs(0) & keys[1].differs(0)
    passed[2], passed[3] = (c.select(has_keys, each, _none(c)) for each in keys)
    c.call("PyErr_Clear", returns=VOID)
    result = c.call("PyObject_Vectorcall", miss, passed, 4, 0)
    for reference in (values, *keys):
        _release(c, reference)
    return result


def _read(c: Code, reader: Word, argument: Word) -> int:
    """Adds an argument to the key. It gives 0, perhaps with an exception set, for one that Python has to read."""
    settings, kind, index = pool.config(c), argument[CPython.TYPE], reader[_Reader.LEAF_COUNT]
    c.leave_if((reader[_Reader.KEY_END] >= reader[_Reader.KEY_LIMIT]) | (index >= _MAX_LEAVES))
    leaf = reader[_Reader.LEAVES].at(index * len(_Leaf))
    leaf[_Leaf.OBJECT] = argument
    leaf[_Leaf.LOW] = leaf[_Leaf.HIGH] = 0
    reader[_Reader.LEAF_COUNT] = index + 1

    def is_a(base: Word) -> Word:
        return c.call("PyType_IsSubtype", kind, base, returns=INT).differs(0)

    # Exact types come first, since they are quicker to test.
    with c.when(kind.equals(settings[Config.NDARRAY])):
        c.leave(c.call(_read_ndarray, reader, leaf, argument))
    with c.when(kind.equals(settings[Config.TENSOR]) | kind.equals(settings[Config.PARAMETER])):
        c.leave(c.call(_read_tensor, reader, leaf, argument))
    with c.when(kind.equals(c.symbol("PyFloat_Type"))):
        c.leave(c.call(_read_float, reader, leaf, argument))
    with c.when(kind.equals(c.symbol("PyLong_Type"))):
        c.leave(c.call(_read_integer, reader, argument))
    with c.when(argument.equals(_none(c)) | kind.equals(c.symbol("PyBool_Type"))):
        _append(reader, argument)
        c.leave(1)
    with c.when(is_a(settings[Config.NDARRAY])):
        _append(reader, kind)
        c.leave(c.call(_read_ndarray, reader, leaf, argument))
    with c.when(is_a(settings[Config.NUMPY_FLOAT])):
        c.leave(c.call(_read_float, reader, leaf, argument))
    with c.when(is_a(settings[Config.NUMPY_INTEGER])):
        c.leave(c.call(_read_integer, reader, argument))
    with c.when(is_a(settings[Config.DEVICE_ARRAY])):
        c.leave(c.call(_read_device_array, reader, leaf, argument))
    with c.when(is_a(c.symbol("PyTuple_Type"))):
        reader[_Reader.LEAF_COUNT] = index
        _append(reader, _Tag.TUPLE, kind, argument[CPython.SIZE])
        with c.count(argument[CPython.SIZE]) as item:
            c.leave_if(c.call(_read, reader, argument[settings[Config.TUPLE_ITEMS] + item]).equals(0))
        c.leave(1)
    _append(reader, argument)
    return 1


def _read_float(c: Code, reader: Word, leaf: Word, number: Word) -> int:
    bits = c.call("PyFloat_AsDouble", number, returns=ir.DoubleType())
    c.leave_if(c.call("PyErr_Occurred").differs(0))
    count = reader[_Reader.FLOAT_COUNT]
    leaf[_Leaf.VALUE] = reader[_Reader.FLOATS][count] = bits
    reader[_Reader.FLOAT_COUNT] = count + 1
    _append(reader, _Tag.FLOAT)
    return 1


def _read_integer(c: Code, reader: Word, number: Word) -> Word:
    _append(reader, _Tag.INT, c.call("PyLong_AsLongLong", number))
    return c.select(c.call("PyErr_Occurred").equals(0), 1, 0)


def _read_ndarray(c: Code, reader: Word, leaf: Word, array: Word) -> Word:
    dtype = array[NumPy.DTYPE]
    _append(reader, (array[NumPy.FLAGS] & NUMPY_WRITEABLE) | _Tag.NDARRAY, dtype[NumPy.DTYPE_IDENTITY])
    leaf[_Leaf.VALUE] = array[NumPy.DATA]
    rank, itemsize = array[NumPy.RANK] & 0xFFFF_FFFF, dtype[NumPy.DTYPE_ITEMSIZE]
    return c.call(_read_geometry, reader, leaf, rank, array[NumPy.SHAPE], array[NumPy.STRIDES], 1, itemsize)


def _described(c: Code, array: Word) -> Word:
    """The words of a `tm.DeviceArray`, which keeps them. 0 with an exception set if Python has to read it."""
    text = c.call("PyObject_GetAttr", array, pool.config(c)[Config.DESCRIPTION])
    _release(c, text)
    return c.select(text.equals(0), 0, text.at(CPython.BYTES_DATA))


def _read_device_array(c: Code, reader: Word, leaf: Word, array: Word) -> Word:
    words = c.call(_described, array)
    c.leave_if(words.equals(0))
    c.leave_if(words[Described.PROCESS].differs(pool.config(c)[Config.PROCESS]))
    rank, itemsize, shape = words[Described.RANK], words[Described.ITEMSIZE], words.at(len(Described))
    _append(reader, _Tag.DEVICE_ARRAY, words[Described.DEVICE], words[Described.TYPE])
    leaf[_Leaf.VALUE] = words[Described.ADDRESS]
    return c.call(_read_geometry, reader, leaf, rank, shape, shape.at(rank), itemsize, itemsize)


def _read_tensor(c: Code, reader: Word, leaf: Word, tensor: Word) -> int:
    """The key also says if its gradient is being recorded, and if it reaches past its storage."""
    settings = pool.config(c)
    impl = tensor[settings[Config.TENSOR_IMPL]]
    view = c.stack(len(_DLTensor))
    c.leave_if(c.call(settings[Config.DESCRIBE_TENSOR], tensor, view, returns=INT).differs(0))
    packed, strides = view[_DLTensor.RANK_AND_DTYPE], view[_DLTensor.STRIDES]
    rank, itemsize = packed & 0xFFFF_FFFF, (packed >> 43) & 0x1F
    c.leave_if((rank > 64) | (strides.equals(0) & rank.differs(0)))
    address, device = view[_DLTensor.DATA] + view[_DLTensor.BYTE_OFFSET], view[_DLTensor.DEVICE]
    # Off the host, variants also differ in whether an address suits the widest access.
    is_unaligned = (device & 0xFFFF_FFFF).differs(_DLPACK_CPU) & (address & (_DEVICE_ALIGNMENT - 1)).differs(0)
    is_recorded = c.variable(0)
    with c.when(impl[settings[Config.AUTOGRAD]].differs(0)):
        requires_grad = c.call("PyObject_GetAttr", tensor, settings[Config.REQUIRES_GRAD])
        c.leave_if(requires_grad.equals(0))
        with c.when(c.call(_is_false, requires_grad).equals(0)):
            is_enabled = c.call("PyObject_CallNoArgs", settings[Config.IS_GRAD_ENABLED])
            c.leave_if(is_enabled.equals(0))
            is_recorded.set(c.select(c.call(_is_false, is_enabled).equals(0), 2, 0))
    flags = reader[_Reader.KEY_END].at(1)
    _append(reader, tensor[CPython.TYPE], c.select(is_unaligned, 1, 0) | is_recorded, device, packed)
    _append(reader, impl[settings[Config.DISPATCH_KEYS]])
    leaf[_Leaf.VALUE] = address
    c.call(_read_geometry, reader, leaf, rank, view[_DLTensor.SHAPE], strides, itemsize, itemsize)
    storage = impl[settings[Config.STORAGE]]
    c.leave_if(storage.equals(0))
    end = storage[settings[Config.STORAGE_DATA]] + storage[settings[Config.STORAGE_BYTES]]
    flags[0] = flags[0] | c.select(leaf[_Leaf.HIGH] > end, 4, 0)
    return 1


def _read_geometry(
    c: Code, reader: Word, leaf: Word, rank: Word, shape: Word, strides: Word, stride_bytes: Word, itemsize: Word
) -> int:
    """Adds an array's rank, alignment, extents and strides, and its distance from each earlier leaf that it meets."""
    address, end = leaf[_Leaf.VALUE], reader[_Reader.KEY_END]
    end[0] = (rank << 32) | (address & (itemsize - 1) & 0xFF) | c.select(address.equals(0), 0x100, 0)
    low, high = c.variable(address), c.variable(address + itemsize)
    with c.count(rank) as axis:
        extent, stride, pair = shape[axis], strides[axis], end.at(axis * 2)
        pair[2], pair[3] = extent, stride
        reach = (extent - 1) * stride * stride_bytes
        low.set(low + c.minimum(reach, 0))
        high.set(high + c.maximum(reach, 0))
    leaf[_Leaf.LOW], leaf[_Leaf.HIGH] = low, high
    meets = c.variable(0)
    reader[_Reader.KEY_END] = end.at(rank * 2 + 2)
    with c.count(reader[_Reader.LEAF_COUNT] - 1) as index:
        other = reader[_Reader.LEAVES].at(index * len(_Leaf))
        meets.set(meets << 1)
        with c.when((other[_Leaf.LOW] < high) & (low < other[_Leaf.HIGH])):
            meets.set(meets | 1)
            _append(reader, address - other[_Leaf.VALUE])
    end[1] = meets
    return 1


def _is_false(c: Code, reference: Word) -> Word:
    """Takes the reference, which is null after an exception."""
    _release(c, reference)
    return c.select(reference.equals(c.symbol("_Py_FalseStruct")), 1, 0)


def _repeat(c: Code, entry: Word, leaves: Word, count: Word) -> Word:
    """Gives the call's result, null with an exception set, or _DECLINED before anything is written."""
    items = pool.config(c)[Config.TUPLE_ITEMS]
    allocations, records, wanted = (entry[each] for each in (Entry.ALLOCATIONS, Entry.RECORDS, Entry.RESULT))
    made, status, result = c.variable(0), c.variable(1), c.variable(0)
    with c.loop(lambda: (made < allocations[CPython.SIZE]) & (status > 0)):
        status.set(c.call(_allocate, allocations[items + made], leaves.at((count + made) * len(_Leaf))))
        made.set(made + 1)
    with c.count(records[CPython.SIZE]) as index, c.when(status > 0):
        status.set(c.call(_launch, records[items + index].at(CPython.BYTES_DATA), leaves))
        with c.when(status.equals(0) & index.differs(0)):
            status.set(c.call("PyErr_NoMemory") - 1)
    with c.when(status > 0):
        result.set(c.call(_result, wanted, leaves))
    with c.count(made) as index:
        _release(c, leaves.at((count + index) * len(_Leaf))[_Leaf.OBJECT])
    return c.select(status.equals(0), _DECLINED, result)


def _allocate(c: Code, allocation: Word, leaf: Word) -> int:
    """Like `_launch`, gives 1, or 0 to have Python try, or -1 with an exception set."""
    settings = pool.config(c)
    items = settings[Config.TUPLE_ITEMS]
    leaf[_Leaf.OBJECT] = array = c.call("PyObject_Call", allocation[items], allocation[items + 1], 0)
    c.leave_if(array.equals(0), -1)
    with c.when(array[CPython.TYPE].equals(settings[Config.NDARRAY])):
        leaf[_Leaf.VALUE] = array[NumPy.DATA]
        c.leave(1)
    with c.when(array[CPython.TYPE].differs(settings[Config.TENSOR])):
        c.leave_if(
            c.call("PyType_IsSubtype", array[CPython.TYPE], settings[Config.DEVICE_ARRAY], returns=INT).equals(0)
        )
        words = c.call(_described, array)
        c.leave_if(words.equals(0), -1)
        leaf[_Leaf.VALUE] = words[Described.ADDRESS]
        c.leave(1)
    view = c.stack(len(_DLTensor))
    c.leave_if(c.call(settings[Config.DESCRIBE_TENSOR], array, view, returns=INT).differs(0), -1)
    leaf[_Leaf.VALUE] = view[_DLTensor.DATA] + view[_DLTensor.BYTE_OFFSET]
    return 1


def _result(c: Code, wanted: Word, leaves: Word) -> Word:
    with c.when(wanted[CPython.TYPE].equals(c.symbol("PyTuple_Type"))):
        results = c.call("PyTuple_New", wanted[CPython.SIZE])
        c.leave_if(results.equals(0))
        with c.count(wanted[CPython.SIZE]) as index:
            item = c.call(_result, wanted[pool.config(c)[Config.TUPLE_ITEMS] + index], leaves)
            c.call("PyTuple_SetItem", results, index, item, returns=INT)
        c.leave(results)
    result = c.variable(wanted)
    with c.when(wanted.differs(_none(c))):
        result.set(leaves.at(c.call("PyLong_AsLongLong", wanted) * len(_Leaf))[_Leaf.OBJECT])
    c.call("Py_IncRef", result, returns=VOID)
    return result


def _launch(c: Code, record: Word, leaves: Word) -> Word:
    settings = pool.config(c)
    template = record.at(len(Record))
    patches = template.at(record[Record.WORDS] + record[Record.SCRATCH])
    written = patches.at(record[Record.PATCHES])

    def leaf(index: Word) -> Word:
        return leaves.at(index * len(_Leaf))

    with c.count(record[Record.WRITTEN_TENSORS]) as index:
        tensor = leaf(written[index])[_Leaf.OBJECT]
        tensors = c.call("PyTuple_New", 1)
        c.leave_if(tensors.equals(0), -1)
        c.call("Py_IncRef", tensor, returns=VOID)
        c.call("PyTuple_SetItem", tensors, 0, tensor, returns=INT)
        result = c.call("PyObject_CallOneArg", settings[Config.INCREMENT_VERSION], tensors)
        _release(c, tensors)
        c.leave_if(result.equals(0), -1)
        _release(c, result)

    words = c.stack(record[Record.WORDS])
    c.call("memcpy", words, template, record[Record.WORDS] * 8)
    with c.count(record[Record.PATCHES]) as index:
        patch = patches[index]
        words[patch >> 32] += leaf(patch & 0xFFFF_FFFF)[_Leaf.VALUE]
    return c.call(c.select(record[Record.RUN].equals(0), c.address(run.run), record[Record.RUN]), record, words)
