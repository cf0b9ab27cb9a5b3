"""The interpreter for kernels that exist only as Tile IR. It shares the arithmetic and the race check of the other."""

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from mlir import ir

from tilemlir import dtypes
from tilemlir.dialects import build, create_context
from tilemlir.language import arithmetic
from tilemlir.language.arithmetic import FUNCTIONS, Data
from tilemlir.language.interpreter import access, hopper, races, scratch_arrays
from tilemlir.language.interpreter.evaluator import AUTOMATIC_TILE_SIZE, reduced
from tilemlir.language.trace import Trace
from tilemlir.passes.analysis import nodes
from tilemlir.passes.analysis.graph import Graph
from tilemlir.passes.analysis.nodes import Block, Node, Value
from tilemlir.replay import replay
from tilemlir.runtime.variant import ArgumentProperties

_DTYPES = {dtypes.in_ir(each): each for each in dtypes.ALL if each.kind != "uint" and each not in dtypes.FIELDS}
_PRIMITIVES = {"maximumf": "max", "minimumf": "min", "maxsi": "max", "minsi": "min", "maxui": "max", "minui": "min"}
_PRIMITIVES |= {"shrsi": "shr", "shrui": "shr", "divui": "floordiv", "remui": "mod", "roundeven": "round"}
_OTHERS: dict[str, Callable[..., Data]] = {
    "copysign": np.copysign,
    "remsi": np.fmod,
    "divsi": lambda x, y: (x - np.fmod(x, y)) // y,
}
_CASTS = ("extf", "truncf", "extsi", "extui", "trunci", "sitofp", "uitofp", "fptosi", "fptoui")


def evaluate(trace: Trace, values: Sequence[Any]) -> None:
    values = [*values, *scratch_arrays(trace, values)]
    with create_context(), ir.Location.unknown(), np.errstate(all="ignore"):
        module = replay(trace, [ArgumentProperties((False,) * each.rank) for each in trace.parameters])
        _Evaluator(Graph(build.functions(module.operation)[0]), trace, values)


def _as(value: Any, kind: str) -> Data:
    """Integers with or without a sign."""
    data = np.asarray(value)
    return data.view(f"{kind}{data.itemsize}") if data.dtype.kind in "iu" else data


def _compare(predicate: str, x: Data, y: Data) -> Data:
    x, y = arithmetic.native(x), arithmetic.native(y)
    if x.dtype.kind != "f":
        return getattr(operator, predicate[-2:])(*(_as(each, "u" if predicate[0] == "u" else "i") for each in (x, y)))
    unordered = np.isnan(x) | np.isnan(y)
    if predicate in ("ord", "uno"):
        return unordered == (predicate == "uno")
    return np.where(unordered, predicate[0] == "u", getattr(operator, predicate[1:])(x, y))


class _Evaluator:
    def __init__(self, graph: Graph, trace: Trace, values: Sequence[Any]) -> None:
        self._races = races.RaceDetector(trace.parameters, values)
        self._numbers = {each: number for number, each in enumerate(graph.body.arguments)}
        self._values: dict[Value, Any] = {}
        self._block(graph.body, [_as(each, "i") for each in values])

    def _block(self, block: Block, arguments: Sequence[Any]) -> list[Any]:
        self._values.update(zip(block.arguments, arguments, strict=True))
        for node in block.nodes[:-1]:
            results = self._node(node, [self._values[each] for each in node.operands])
            self._values.update(zip(node.results, results, strict=True))
        return [self._values[each] for each in block.yields]

    def _node(self, node: Node, data: list[Any]) -> Sequence[Any]:
        match node:
            case nodes.Elementwise():
                return [self._elementwise(node, data)]
            case nodes.Constant():
                dtype, number = _DTYPES[node.result.element], node.result.constant
                return [
                    arithmetic.cast(np.float64(number), dtype) if dtype.kind == "float" else dtype.numpy.type(number)
                ]
            case nodes.ArrayAccess() | nodes.View() | nodes.Iota():
                return self._tile(node, data, tuple(int(self._values[each]) for each in node.lengths if each))
            case nodes.Loop():
                return self._loop(node, data)
            case nodes.If():
                return self._block(node.blocks[not data[0]], ()) if data[0] or node.blocks[1:] else []
            case nodes.Reduce():
                count = len(node.results)
                body = node.blocks[0]
                return reduced(
                    data[:count], data[count : 2 * count], node.axes, node.policy, lambda a, b: self._block(body, a + b)
                )
            case nodes.Mma():
                a, b = (_as(each, "u" if node.is_unsigned else "i") for each in data[:2])
                return [
                    hopper.mma(a, b, data[2])
                    if node.order == "hopper"
                    else arithmetic.mma(a, b, data[2], node.order is not None)
                ]
            case nodes.Sort():
                return [np.sort(data[0], axis=-1)]
            case nodes.Dim():
                return [np.int64(data[0].shape[node.axis])]
            case nodes.Size():
                return [np.int64(AUTOMATIC_TILE_SIZE)]
            case nodes.Count():
                return [np.int64(max(0, -(-data[0] // data[1])))]
            case nodes.Range():
                return [start := data[2] * data[1], np.int64(max(0, min(data[1], data[0] - start)))]
            case nodes.Assume():
                assert data[0], "the launch has checked it"
        return data[: len(node.results)]

    def _elementwise(self, node: Node, data: list[Any]) -> Data:
        name, dtype = node.name.partition(".")[2], _DTYPES[node.result.element]
        data = [_as(each, "u" if "ui" in name and name != "fptoui" else "i") for each in data]
        if name in ("cmpf", "cmpi"):
            names = build.FLOAT_PREDICATES if name == "cmpf" else build.INTEGER_PREDICATES
            return _compare(names[node.attribute("predicate").value], *data)
        if name == "bitcast":
            return data[0].view(dtype.numpy)
        if name in _CASTS:
            return _as(arithmetic.cast(data[0], dtypes.from_name(f"u{dtype.bits}") if name == "fptoui" else dtype), "i")
        function = _OTHERS.get(name) or FUNCTIONS.get(_PRIMITIVES.get(name, name)) or FUNCTIONS[name[:-1]]
        return _as(function(*data), "i")

    def _tile(self, node: Node, data: list[Any], shape: tuple[int, ...]) -> list[Any]:
        if isinstance(node, nodes.Iota | nodes.Reshape):
            return [np.arange(shape[0]) if isinstance(node, nodes.Iota) else np.reshape(data[0], shape)]
        assert node.subscript
        walks: Any = node.subscript.axes, node.subscript.steps
        if isinstance(node, nodes.Reindex):
            return [access.reindex(data[0], shape, *walks, node.subscript.indices)]  # type: ignore[call-arg]
        indices = [self._values[each] for each in node.subscript.indices]  # type: ignore[index]
        places = access.locate(
            data[0].shape, shape, indices, *walks, data[2] if isinstance(node, nodes.Write) else True
        )  # type: ignore[call-arg]
        if isinstance(node, nodes.Gather):
            return [access.read(data[0], places, 0)]
        kind = {"tile.load": races.READ, "tile.store": races.WRITE}.get(node.name, races.ATOMIC)
        if self._races.watches(number := self._numbers[node.operands[0]]) and places.present.any():
            self._races.note(kind, number, places.positions)
        if isinstance(node, nodes.Load):
            return [access.read(data[0], places, data[1])]
        name = node.kind if isinstance(node, nodes.Atomic) else "store"
        array, value = (_as(each, "u" if name[0] == "u" else "i") for each in data[:2])
        access.write(name.removeprefix("u"), array, places, value)
        return []

    def _loop(self, node: nodes.Loop, data: list[Any]) -> list[Any]:
        if isinstance(node, nodes.For):
            carries = data[3:]
            for index in range(data[1]):
                if node.until is not None and carries[node.until]:
                    break
                carries = self._block(node.body, [np.int64(index), *carries])
            return carries
        self._races.logs.append(log := races.Log())
        for point in itertools.product(*map(range, data)):
            log.programs.append(point)
            self._block(node.body, list(map(np.int64, point)))
        self._races.check(self._races.logs.pop())
        return []
