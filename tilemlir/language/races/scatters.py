"""Makes `counts[x[i]] += 1` in a parallel nest an atomic update, which is what it means in Python.

Whether two programs meet there depends on the data, so no check before the launch could tell.
"""

from collections.abc import Callable, Collection, Sequence

from tilemlir.dtypes import DType, is_tiny_float
from tilemlir.errors import TraceError
from tilemlir.language.backend import WRITES
from tilemlir.language.races.accesses import Access, Accesses
from tilemlir.language.record import Operation, ValueType, walk

ATOMICS = {"add": "atomic_add", "sub": "atomic_add", "max": "atomic_max", "min": "atomic_min"}


def with_atomic_updates(
    body: Sequence[Operation], found: Accesses, assigned: Collection[int], reproducible: bool | str
) -> Sequence[Operation]:
    """`assigned` has the values that were stored through brackets. `tm.store` is left as it is."""
    candidates = {
        id(access.operation)
        for root in found.roots
        for access in root
        if access.operation.name == "store" and access.operation.operands[0] in assigned and _may_meet(access, found)
    }

    def block(operations: Sequence[Operation]) -> list[Operation]:
        result: list[Operation] = []
        for operation in operations:
            update = _update(operation, result, found, reproducible) if id(operation) in candidates else None
            regions = tuple(region._replace(operations=block(region.operations)) for region in operation.regions)
            result += update or [operation._replace(regions=regions)]
        return result

    return block(body) if candidates else body


def _may_meet(access: Access, found: Accesses) -> bool:
    """Whether programs differ in a loaded index, and in nothing that keeps them apart."""
    shared = {axis for axis, parts in found.owned(access).items() if not parts}
    indices = (found.of([part.start]) for part in access.parts)
    return any(each.arrays and shared & (each.axes - each.direct) for each in indices)


def _update(
    store: Operation, earlier: list[Operation], found: Accesses, reproducible: bool | str
) -> list[Operation] | None:
    stored, mask, *indices = store.operands
    dtype = found.types[stored].dtype
    combine = _producer(stored, dtype, found)
    if combine is None or combine.name not in ATOMICS or dtype.kind == "bool":
        return None
    for place in range(1 if combine.name == "sub" else 2):
        load = _producer(combine.operands[place], dtype, found)
        if load is None or load.name != "load" or load.attributes != store.attributes:
            continue
        if [*map(found.canonical, load.operands[1:])] != [*map(found.canonical, indices)] or not _is_fresh(
            load, earlier
        ):
            continue
        if (reproducible and dtype.kind == "float") or is_tiny_float(dtype):
            objector = f"an array of {dtype}" if is_tiny_float(dtype) else "tm.reproducible()"
            cause = f"programs may update one element here, in any order, which {objector} does not allow"
            raise TraceError(f"{cause}. If no two share an index, write the store with tm.store", store.location)
        operations: list[Operation] = []
        step = _stepper(operations, found, store)
        term = combine.operands[1 - place]
        if found.types[term].dtype is not dtype:
            if combine.name in ("max", "min") and dtype.kind != "float":
                return None
            term = step("cast", term, found.types[term]._replace(dtype=dtype))
        if combine.name == "sub":
            if dtype.kind == "float" and dtype.itemsize == 2:
                return None
            term = step("neg", term, found.types[term])
        if found.types[term] != found.types[stored]:
            term = step("reindex", term, found.types[stored], (), (), ())
        return [*operations, store._replace(name=ATOMICS[combine.name], operands=(term, mask, *indices))]
    return None


def _producer(value: int, dtype: DType, found: Accesses) -> Operation | None:
    """The operation that makes a value, looking through a cast within the kind of `dtype`."""
    operation = found.definitions.get(value)
    if operation is not None and operation.name == "cast":
        kinds = {found.types[each].dtype.kind == "float" for each in (value, operation.operands[0])}
        return found.definitions.get(operation.operands[0]) if kinds == {dtype.kind == "float"} else None
    return operation


def _is_fresh(load: Operation, earlier: list[Operation]) -> bool:
    """Whether the load is in this block, with no write after it."""
    for operation in reversed(earlier):
        if operation.results == load.results:
            return True
        if any(each.name in WRITES for each in walk([operation])):
            return False
    return False


def _stepper(operations: list[Operation], found: Accesses, store: Operation) -> Callable[..., int]:
    def step(name: str, operand: int, type: ValueType, *attributes: object) -> int:
        found.types[result := len(found.types)] = type
        operations.append(Operation(name, (operand,), (result,), attributes, store.location))
        return result

    return step
