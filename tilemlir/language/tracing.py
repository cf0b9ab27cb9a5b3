"""Runs a kernel's body on the recorder, and makes a `Trace` of what it recorded."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from tilemlir.errors import SourceLocation, TraceError
from tilemlir.language.backend import ELEMENTWISE, WRITES
from tilemlir.language.conditions import RootAxis
from tilemlir.language.conversion import STORAGE
from tilemlir.language.execution import definition_location, execute
from tilemlir.language.launch import LaunchTable
from tilemlir.language.races.accesses import Accesses
from tilemlir.language.races.overlaps import overlaps
from tilemlir.language.races.probe import Probe
from tilemlir.language.races.scatters import with_atomic_updates
from tilemlir.language.record import NESTS, REPRODUCIBLE_TILE_SIZE, Automatic, Operation, Size, walk
from tilemlir.language.recorder import Recorder
from tilemlir.language.session import Session
from tilemlir.language.state.guards import State
from tilemlir.language.state.search import Search
from tilemlir.language.syntax.marking import unwrap
from tilemlir.language.trace import Parameter, Trace

_EFFECTS = frozenset((*WRITES, *NESTS, "if", "print", "assume"))


def trace(
    function: Callable[..., object], arguments: Mapping[str, object], reproducible: bool | str, has_f64: bool = True
) -> Trace:
    """Trace `function`. Each argument is an ArraySpec, an int, a float, a compile-time value or a tuple of these."""
    return record(function, arguments, reproducible, has_f64).trace


class Recording(NamedTuple):
    trace: Trace
    state: State
    """The Python state that the body could read, as it was before."""
    session: Session
    """Its notes let the interpreter give every value the type that it has in the trace."""


def record(
    function: Callable[..., object],
    arguments: Mapping[str, object],
    reproducible: bool | str,
    has_f64: bool = True,
    is_rehearsal: bool = False,
) -> Recording:
    """A rehearsal comes before a run on real values, so the text of a value need not be right."""
    search = Search()
    search.add_code(unwrap(function))
    for name, value in arguments.items():
        search.add(name, value)
    state = search.finish()
    launch = LaunchTable()
    recorder = Recorder(launch)
    session = Session(recorder, launch, reproducible, None, has_f64)
    session.rewrites_helpers, session.is_rehearsal = search.tests_identity, is_rehearsal
    execute(function, arguments, session)

    known = launch.known()
    used: set[int] = set()
    body = _prune(recorder.blocks[0], used)
    prologue = _prologue(recorder, known, used)
    head = _prune([*recorder.constants.values(), *prologue], used)
    accesses = Accesses([*head, *body], recorder.types)
    if (updated := with_atomic_updates(body, accesses, session.assigned, reproducible)) is not body:
        body = _prune(updated, set())
        accesses = Accesses([*head, *body], recorder.types)
    operations = head + body
    if reproducible:
        _refuse_old_values(operations)
    defined = [value for operation in walk(operations) for value in _defined_by(operation)]
    types = {value: recorder.types[value] for value in defined}
    parameters = _parameters(session, known, operations)
    automatic = _automatic_sizes(session, operations)
    name, location = str(getattr(function, "__name__", "kernel")), definition_location(function)
    text = repr((name, location, parameters, operations, types, automatic, session.precise, reproducible))
    probe = Probe(accesses, [parameter.name for parameter in parameters], automatic)
    names = {operation.name for operation in walk(recorder.blocks[0])}
    found = Trace(
        name=name,
        location=location,
        parameters=parameters,
        conditions=launch.conditions(_roots(recorder, body, automatic)),
        overlaps=overlaps(accesses),
        sized=_sized(operations, launch, known),
        digest=hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest(),
        operations=operations,
        types=types,
        automatic=automatic,
        precise=session.precise,
        reproducible=reproducible,
        probe=probe if probe.pairs else None,
        kinds=session.kinds,
        has_effect="load" not in names or not names.isdisjoint((*WRITES, "print")),
    )
    return Recording(found, state, session)


def _refuse_old_values(operations: Sequence[Operation]) -> None:
    for operation in walk(operations):
        if operation.name in WRITES and operation.results:
            cause = (
                "what an atomic returns depends on the order of the programs, which tm.reproducible() does not allow"
            )
            raise TraceError(f"{cause}: compute the places with tm.cumsum", operation.location)


def _defined_by(operation: Operation) -> list[int]:
    return [*operation.results, *(value for region in operation.regions for value in region.arguments)]


def _prune(operations: Sequence[Operation], used: set[int]) -> list[Operation]:
    """Drop the operations whose results are never read. Adds what the others read to `used`."""
    kept = []
    for operation in reversed(operations):
        if operation.name in _EFFECTS or not used.isdisjoint(operation.results):
            if operation.name in WRITES and used.isdisjoint(operation.results):
                operation = operation._replace(results=())
            used.update(operation.operands, *(region.results for region in operation.regions))
            regions = tuple(region._replace(operations=_prune(region.operations, used)) for region in operation.regions)
            kept.append(operation._replace(regions=regions) if regions else operation)
    return kept[::-1]


def _prologue(recorder: Recorder, known: set[int], used: set[int]) -> list[Operation]:
    """Compute the launch-time values, and state what is assumed about them. Specialised ones are constants."""
    launch = recorder.launch
    assumed = {node: location for node, location in launch.assumed.items() if node not in known}
    wanted = assumed | {node: location for node, (value, location) in recorder.launch_values.items() if value in used}
    for number in reversed(range(len(launch.nodes))):
        if number in wanted and number not in known and launch.nodes[number].name != "scratch":
            for operand in launch.nodes[number].operands:
                wanted.setdefault(operand, wanted[number])
    values = {node: value for node, (value, _) in recorder.launch_values.items()}
    operations = []
    for number, location in sorted(wanted.items()):
        name, operands, detail = launch.nodes[number]
        if number not in values:
            values[number] = recorder.new_value(STORAGE[type(launch.values[number])])
        if number in known:
            operations.append(Operation("constant", (), (values[number],), (launch.values[number],), location))
        elif name in ("parameter", "scratch"):
            operations.append(Operation("parameter", (), (values[number],), detail[:2], location))
        else:
            primitive = "cast" if name in ("to_int", "to_float") else name
            inputs = tuple(values[operand] for operand in operands)
            operations.append(Operation(primitive, inputs, (values[number],), (), location))
    return operations + [Operation("assume", (values[node],), (), (), location) for node, location in assumed.items()]


def _parameters(session: Session, known: set[int], operations: Sequence[Operation]) -> tuple[Parameter, ...]:
    written: dict[int, SourceLocation] = {}
    read, atomic = set(), set()
    for operation in walk(operations):
        if operation.name in WRITES:
            written.setdefault(operation.attributes[0], operation.location)
        if operation.name == "load":
            read.add(operation.attributes[0])
        if operation.name in WRITES - {"store"}:
            atomic.add(operation.attributes[0])
    return tuple(
        parameter._replace(
            shape=tuple(int(session.launch.values[node]) if node in known else None for node in extents),
            written=written.get(index),
            read=index in read or index in atomic,
            atomic=index in atomic,
        )
        for index, (parameter, extents) in enumerate(zip(session.parameters, session.extents, strict=True))
    )


def _automatic_sizes(session: Session, operations: Sequence[Operation]) -> tuple[Automatic, ...]:
    sizes = {size for operation in walk(operations) if operation.name in NESTS for size in operation.attributes}
    if session.reproducible:
        sizes -= session.rounding_sizes
    return tuple(size for _, size in sorted(session.sizes.items()) if size in sizes)


def _roots(recorder: Recorder, body: Sequence[Operation], automatic: Sequence[Automatic]) -> list[list[RootAxis]]:
    nodes = {value: node for node, (value, _) in recorder.launch_values.items()}
    constants = {operation.results[0]: operation.attributes[0] for operation in recorder.constants.values()}

    def root_axis(extent: int, size: Size | None) -> RootAxis:
        node = recorder.launch.constant(constants[extent]) if extent in constants else nodes.get(extent)
        if isinstance(size, Automatic):
            return RootAxis(node, REPRODUCIBLE_TILE_SIZE, automatic.index(size) if size in automatic else None)
        return RootAxis(node, size or 1, None)

    def find(operations: Sequence[Operation]) -> Iterator[list[RootAxis]]:
        for operation in operations:
            if operation.name == "parallel":
                yield list(map(root_axis, operation.operands, operation.attributes))
            else:
                for region in operation.regions:
                    yield from find(region.operations)

    return list(find(body))


def _sized(operations: Sequence[Operation], launch: LaunchTable, known: set[int]) -> frozenset[tuple[int, int | None]]:
    """Follow the extents of the nests back through scalar work, to the parameters."""
    sources: dict[int, Sequence[int]] = {}
    parameters = {}
    pending: list[int] = []
    for operation in walk(operations):
        if operation.name in NESTS:
            pending += operation.operands[: len(operation.attributes)]
        if operation.name == "parameter":
            parameters[operation.results[0]] = operation.attributes
        elif operation.name in ELEMENTWISE or operation.name == "expect":
            sources[operation.results[0]] = operation.operands[operation.name in ("select", "expect") :]
        elif operation.name == "if" or operation.name in NESTS:
            count = len(operation.results)
            for place, result in enumerate(operation.results):
                sources[result] = [region.results[place] for region in operation.regions]
                if operation.name in NESTS:
                    sources[result] = [*sources[result], operation.operands[place - count]]
                    sources[operation.regions[0].arguments[place - count]] = [result]
    seen = set()
    while pending:
        if (value := pending.pop()) not in seen:
            seen.add(value)
            pending += sources.get(value, ())
    sized = {parameters[value] for value in seen if value in parameters} | _reached_by_loads(operations, seen)
    # The size of an array decides whether its atomics are gathered.
    atomics = (each for each in walk(operations) if each.name in WRITES and each.name != "store")
    sized |= {(each.attributes[0], axis) for each in atomics for axis in range(len(each.attributes[1]))}
    # The extents of a scratch array follow from those of the arguments.
    nodes = {number for number, node in enumerate(launch.nodes) if node.name == "scratch" and node.detail in sized}
    for number in reversed(range(len(launch.nodes))):
        if number in nodes and number not in known:
            nodes.update(launch.nodes[number].operands)
            if launch.nodes[number].name == "parameter":
                sized.add(launch.nodes[number].detail[:2])
    return frozenset(sized)


def _reached_by_loads(operations: Sequence[Operation], extents: set[int]) -> set[tuple[int, int]]:
    """The planner guesses a loaded extent from the array that holds it, and from the axes that it indexes."""
    moved: set[int] = set()
    axes = set()
    for operation in walk(operations):
        is_extent = operation.name == "load" and operation.results[0] in extents
        if operation.name == "load" or operation.name in WRITES:
            indices = operation.operands[1 if operation.name == "load" else 2 :]
            axes |= {(operation.attributes[0], axis) for axis, each in enumerate(indices) if is_extent or each in moved}
        if is_extent or (operation.name != "load" and not moved.isdisjoint(operation.operands)):
            moved.update(_defined_by(operation))
    return axes
