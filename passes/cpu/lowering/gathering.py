"""What a task gathers the atomic updates of an array in, with plain loads and stores."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial

from mlir import ir

from tilemlir.dialects import xir
from tilemlir.passes.analysis.nodes import Atomic, Value
from tilemlir.passes.cpu.lowering import memory
from tilemlir.passes.cpu.lowering.evaluator import Evaluator
from tilemlir.passes.lowering import atomics
from tilemlir.passes.lowering.addressing import Mask, direction, linear
from tilemlir.passes.lowering.combiners import of_all_lanes
from tilemlir.passes.lowering.emitter import ONE, TRUE, ZERO, Packet, index


def begin(ev: Evaluator, nodes: Sequence[Atomic]) -> list["Gathering"]:
    """For the rest of the emitter's scope, give each of these atomics a place to go."""
    found: dict[Atomic | Value, Gathering] = {}
    for node in nodes:
        is_fixed = all(each.constant is not None for each in node.indices) and max(node.subscript.axes, default=-1) < 0
        key = node if is_fixed else node.array
        if key not in found:
            found[key] = _Total(ev, node) if is_fixed else _Copy(ev, node)
        ev.emit.remember((Gathering, node), found[key])
    return list(found.values())


class Gathering(ABC):
    fits = TRUE
    """If not, the array gets its updates directly."""

    def __init__(self, ev: Evaluator, node: Atomic) -> None:
        self.emit, self.node, self.array, self.element = ev.emit, node, ev.arrays[node.array], node.array.element
        self.combiner = atomics.combiner(node.kind, self.element)
        self.identity = ev.emit.number(atomics.identity(node.kind, self.element), self.element)

    @staticmethod
    def of(ev: Evaluator, node: Atomic) -> "Gathering | None":
        found: Gathering | None = ev.emit.recall((Gathering, node))
        return found

    @abstractmethod
    def update(self, coordinates: Sequence[Packet], packet: Packet, mask: Mask, wide: bool) -> None:
        """Each lane counts if `wide`, and otherwise one."""

    @abstractmethod
    def flush(self) -> None: ...

    def _combine(self, base: ir.Value, offset: Packet, packet: Packet, mask: Mask) -> None:
        old = memory.read(self.emit, base, offset, self.element, mask)
        memory.write(self.emit, base, offset, self.emit.apply(self.combiner, old, packet), mask)

    def _of_all_lanes(self, packet: Packet) -> Packet:
        return of_all_lanes(self.emit, [packet], lambda own, other: [self.emit.apply(self.combiner, *own, *other)])[0]

    def _hand_in(self, total: Packet, coordinates: Callable[[], Sequence[Packet]]) -> list[Packet]:
        """An element that got no update is not touched, and need not exist."""
        emit = self.emit

        def bits(packet: Packet) -> Packet:
            is_float = self.element[0] == "f"
            return emit.apply("arith.bitcast", packet, element=f"i{self.element[1:]}") if is_float else packet

        def update() -> list[Packet]:
            offset = linear(emit, coordinates(), self.array.strides)
            atomics.update(emit, self.node, self.array.base, offset, total, TRUE, False)
            return []

        return emit.branch(emit.compare("ne", bits(total), bits(self.identity)), update)


class _Total(Gathering):
    """For an atomic whose element is a constant: a packet, which LLVM keeps in a register."""

    def __init__(self, ev: Evaluator, node: Atomic) -> None:
        super().__init__(ev, node)
        self.base = xir.SnapshotOp.create(self.emit.width * node.array.itemsize).result
        self.lanes, self.coordinates = self.emit.lanes(ZERO, self.emit.width), [*map(ev.scalar, node.indices)]
        memory.write(self.emit, self.base, self.lanes, self.identity, Mask())

    def update(self, coordinates: Sequence[Packet], packet: Packet, mask: Mask, wide: bool) -> None:
        emit = self.emit
        counted = emit.both(mask.lanes(emit), TRUE if wide else emit.first_lanes(ONE, emit.width))
        self._combine(self.base, self.lanes, emit.select(counted, packet, self.identity), Mask())

    def flush(self) -> None:
        total = self._of_all_lanes(memory.read(self.emit, self.base, self.lanes, self.element, Mask()))
        self._hand_in(total, lambda: self.coordinates)


class _Copy(Gathering):
    """Of the whole array. It is row-major, and a spare element follows it, for the lanes that make no update."""

    def __init__(self, ev: Evaluator, node: Atomic) -> None:
        super().__init__(ev, node)
        emit = self.emit
        assert node.gathered
        self.spare = index(node.gathered)
        self.base = xir.SnapshotOp.create((node.gathered + emit.width) * node.array.itemsize).result
        self.strides, size = list[Packet](), ONE
        for extent in reversed(self.array.extents):
            self.strides.insert(0, size)
            size = emit.multiply(size, extent)
        self.fits = emit.compare("ule", size, self.spare)
        self.size = emit.select(self.fits, size, ZERO)

        def fill(first: Packet, _: list[Packet]) -> list[Packet]:
            memory.write(emit, self.base, emit.lanes(first, emit.width), self.identity, Mask())
            return []

        emit.loop(ZERO, self.size, emit.width, (), fill)
        memory.write(emit, self.base, self.spare, self.identity, Mask())

    def update(self, coordinates: Sequence[Packet], packet: Packet, mask: Mask, wide: bool) -> None:
        emit, offset = self.emit, linear(self.emit, coordinates, self.strides)
        if direction(offset):
            self._combine(self.base, offset, packet, mask)
        elif offset.varies:
            places = emit.select(mask.lanes(emit), offset, self.spare)
            for lane in range(emit.width):
                self._combine(self.base, emit.extract(places, lane), emit.extract(packet, lane), Mask())
        else:
            terms = emit.select(mask.lanes(emit), packet, self.identity)
            total = self._of_all_lanes(terms) if wide else terms
            self._combine(self.base, emit.select(mask.guard, offset, self.spare), total, Mask())

    def flush(self) -> None:
        def coordinates(place: Packet) -> list[Packet]:
            found = []
            for stride in self.strides:
                coordinate, place = self.emit.divide(place, stride)
                found.append(coordinate)
            return found

        def visit(place: Packet, _: list[Packet]) -> list[Packet]:
            total = memory.read(self.emit, self.base, place, self.element, Mask())
            return self._hand_in(total, partial(coordinates, place))

        self.emit.loop(ZERO, self.size, 1, (), visit)
