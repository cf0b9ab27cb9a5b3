"""Makes what the native launcher files under the key of a call."""

import array
from collections.abc import Sequence
from typing import Any

import numpy as np

from tilemlir.language.state.guards import ABSENT, Guard, Read
from tilemlir.runtime import tensors
from tilemlir.runtime.cpu import pytorch
from tilemlir.runtime.gpu.device_array import DeviceArray
from tilemlir.runtime.target import Launch, Links


def is_read_natively(value: object) -> bool:
    if tensors.is_tensor(value):
        return type(value) in pytorch.connect()
    return isinstance(value, np.ndarray) or (isinstance(value, DeviceArray) and hasattr(value, "_description"))


def make_entry(
    launches: Sequence[tuple[Launch, Links]],
    guards: Sequence[Guard],
    kept: object,
    allocations: tuple[Any, ...] = (),
    result: object = None,
) -> tuple[Any, ...] | None:
    """As `layout.Entry` describes it, or None if the launcher cannot repeat this. `kept` lives as long."""
    if any(each.kind == "torch" for launch, _ in launches for each in launch.call.arrays.values()):
        if not all(guard.holds() for guard in tensors.quiet()):
            return None
        guards = (*guards, *tensors.quiet())
    records = [record for launch, links in launches if (record := launch.native_record(links)) is not None]
    if len(records) < len(launches):
        return None
    words = array.array("Q")
    for read, owner, key, expected in guards:
        words.extend(
            (read, id(owner), id(key), expected if read is Read.LENGTH else id(expected) * (expected is not ABSENT))
        )
    return words.tobytes(), allocations, tuple(record for record, _ in records), result, guards, records, kept
