"""A dict that cannot grow without bound."""

import itertools
from typing import TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")


class Table(dict[Key, Value]):
    """Any thread may add to it. Reading leaves no mark, so that native code can do it with a plain dict look-up."""

    def __init__(self, capacity: int) -> None:
        super().__init__()
        self._capacity = capacity

    def add(self, key: Key, value: Value) -> Value:
        """When it is full, the older half goes first."""
        if len(self) >= self._capacity:
            for old in itertools.islice(list(self), (self._capacity + 1) // 2):
                self.pop(old, None)
        self[key] = value
        return value
