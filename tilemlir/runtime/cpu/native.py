"""Loads the native support code, and tells it about this process."""

import ctypes
import functools
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from tilemlir.hardware.cpu import host_cpu
from tilemlir.runtime import cache, ndarrays, printing, settings
from tilemlir.runtime.cpu import threads
from tilemlir.runtime.cpu.layout import Config, CPython
from tilemlir.runtime.cpu.loader import LoadedObject, keep_for_ever
from tilemlir.runtime.gpu.device_array import DeviceArray
from tilemlir.runtime.lock import compiling, without_collection

_EXPORTS = tuple(f"tilemlir_{name}" for name in ("call", "run", "run_all", "run_in_python", "forget_workers", "config"))
_METH_FASTCALL_AND_KEYWORDS = 0x80 | 0x02


class _MethodDefinition(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


class Native:
    """There is one a process, which lives for ever."""

    def __init__(self) -> None:
        self._object = LoadedObject(_object_file(), _EXPORTS, allowed=None)
        call, run, run_all, self.run_in_python, forget_workers, config = (
            self._object.addresses[name] for name in _EXPORTS
        )
        self.run: Callable[[bytes, Any], int] = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_char_p, ctypes.c_void_p)(run)
        """Takes a record's bytes and a buffer of its words, and says whether there was the memory to run them."""
        self.run_all: Callable[[Any, int], int] = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64)(
            run_all
        )
        self.config = (ctypes.c_uint64 * len(Config)).from_address(config)
        self._definition = _MethodDefinition(b"launch", call, _METH_FASTCALL_AND_KEYWORDS, None)
        self.reads_arguments = ndarrays.LAYOUT_IS_KNOWN and _cpython_layout_is_known()
        """Whether the launcher can be used. Otherwise every call goes through Python."""

        threads.count()
        self.config[Config.THREADS] = ctypes.addressof(threads.COUNT)
        self.config[Config.PRINT] = ctypes.cast(printing.CALLBACK, ctypes.c_void_p).value or 0
        self.config[Config.TUPLE_ITEMS] = tuple.__basicsize__ // 8
        self._note_process()
        self.lend(Config.SETTINGS, settings.CURRENT)
        self.lend(Config.NDARRAY, np.ndarray)
        self.lend(Config.NUMPY_FLOAT, np.floating)
        self.lend(Config.NUMPY_INTEGER, np.integer)
        self.lend(Config.DEVICE_ARRAY, DeviceArray)
        self.lend(Config.DESCRIPTION, sys.intern("_description"))
        keep_for_ever((self, threads.COUNT, printing.CALLBACK))
        os.register_at_fork(after_in_child=self._note_process)
        os.register_at_fork(after_in_child=ctypes.PYFUNCTYPE(ctypes.c_int64)(forget_workers))

    def _note_process(self) -> None:
        self.config[Config.PROCESS], self.config[Config.MAIN_THREAD] = os.getpid(), threading.main_thread().ident or 0

    def lend(self, field: Config, value: object) -> None:
        keep_for_ever(value)
        self.config[field] = id(value)

    def launcher(self, records: dict[bytes, Any], miss: Callable[..., Any]) -> Callable[..., Any]:
        """The built-in function that `support.launcher` describes."""
        create = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
        function: Callable[..., Any] = create(("PyCFunction_NewEx", ctypes.pythonapi))(
            ctypes.addressof(self._definition), (records, miss), None
        )
        return function


@functools.cache
def native() -> Native:
    with compiling(), without_collection():
        return _load_once()


_load_once = functools.cache(Native)


def is_loaded() -> bool:
    return bool(native.cache_info().currsize)


def _object_file() -> bytes:
    triple = host_cpu().triple
    key = cache.make_key("support", triple)
    code = cache.read(key)
    if code is None:
        from tilemlir.runtime.cpu.support import compile_support

        code = compile_support(triple)
        cache.write(key, code)
    return code


def _cpython_layout_is_known() -> bool:
    if sys.implementation.name != "cpython" or sys.byteorder != "little":
        return False
    pair, text = (object(), object()), bytes(range(8))
    items = tuple.__basicsize__ // 8
    words = (ctypes.c_uint64 * (items + 2)).from_address(id(pair))
    return (
        (words[CPython.TYPE], words[CPython.SIZE]) == (id(tuple), 2)
        and words[items:] == [id(item) for item in pair]
        and ctypes.string_at(id(text) + 8 * CPython.BYTES_DATA, 8) == text
    )
