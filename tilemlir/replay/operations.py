"""Builds the Tile IR for each recorded operation."""

from collections.abc import Callable, Sequence

from mlir import ir

from tilemlir.dialects import build, tile
from tilemlir.errors import SourceLocation
from tilemlir.language.backend import ELEMENTWISE, WRITES
from tilemlir.language.record import NESTS, REPRODUCIBLE_TILE_SIZE, Operation, Region, Size
from tilemlir.language.trace import Trace
from tilemlir.replay import arithmetic, casts
from tilemlir.replay.builder import Builder, element_type

Values = list[ir.Value]


def printable(text: str) -> str:
    """MLIR takes only valid UTF-8, and a file name or a user's string may not be."""
    return text.encode(errors="backslashreplace").decode()


def mlir_location(location: SourceLocation) -> ir.Location:
    return ir.Location.file(printable(location.file), location.line, location.column)


class Replayer:
    def __init__(self, trace: Trace, arguments: Values) -> None:
        self._trace = trace
        self._arguments = arguments
        self._values: dict[int, ir.Value] = {}
        self._entry = ir.InsertionPoint.current.block
        self._indices: dict[int, ir.Value] = {}
        self._sizes: dict[Size, ir.Value] = {}

    def run(self) -> None:
        for number, size in enumerate(self._trace.automatic):
            self._sizes[size] = tile.SizeOp.create(number).result
        self._region(Region((), self._trace.operations, ()), [])

    def _region(self, region: Region, arguments: Values) -> Values:
        self._values.update(zip(region.arguments, arguments, strict=True))
        for operation in region.operations:
            with mlir_location(operation.location):
                results = _RULES[operation.name](self, operation, [self._values[each] for each in operation.operands])
            self._values.update(zip(operation.results, results, strict=True))
        return [self._values[each] for each in region.results]

    def _index(self, number: int) -> ir.Value:
        """An i64 constant. All of its uses share one, at the start of the kernel."""
        if number not in self._indices:
            with ir.InsertionPoint.at_block_begin(self._entry):
                self._indices[number] = build.index(number)
        return self._indices[number]

    def _static(self, size: Size) -> int | None:
        return size if isinstance(size, int) else None if size in self._sizes else REPRODUCIBLE_TILE_SIZE

    def _size(self, size: Size) -> ir.Value:
        static = self._static(size)
        return self._sizes[size] if static is None else self._index(static)

    def _shape(self, value: int) -> list[int | None]:
        return [axis if isinstance(axis, int) else self._static(axis.size) for axis in self._trace.types[value].axes]

    def _lengths(self, value: int) -> Values:
        axes = self._trace.types[value].axes
        return [self._index(axis) if isinstance(axis, int) else self._values[axis.length] for axis in axes]

    def _type(self, value: int) -> ir.Type:
        return build.tile_type(self._shape(value), element_type(self._trace.types[value].dtype))

    def _constant(self, operation: Operation, _: Values) -> Values:
        (result,), (number,) = operation.results, operation.attributes
        return [build.constant(casts.held(number, self._trace.types[result].dtype), self._type(result))]

    def _parameter(self, operation: Operation, _: Values) -> Values:
        index, axis = operation.attributes
        return [self._arguments[index] if axis is None else tile.DimOp.create(self._arguments[index], axis).result]

    def _assume(self, _: Operation, operands: Values) -> Values:
        tile.AssumeOp.create(operands[0])
        return []

    def _elementwise(self, operation: Operation, operands: Values) -> Values:
        (result,) = operation.results
        builder = Builder(self._shape(result), self._lengths(result))
        source = self._trace.types[operation.operands[-1]].dtype
        if operation.name in ("cast", "bitcast"):
            convert = casts.cast if operation.name == "cast" else casts.bitcast
            return [convert(builder, operands[0], source, self._trace.types[result].dtype)]
        return [builder.splat(arithmetic.elementwise(builder, operation.name, source, operands))]

    def _iota(self, operation: Operation, _: Values) -> Values:
        (result,) = operation.results
        return [tile.IotaOp.create(self._shape(result)[0], self._lengths(result)[0]).result]

    def _reindex(self, operation: Operation, operands: Values) -> Values:
        (result,) = operation.results
        return [
            tile.ReindexOp.create(operands[0], self._shape(result), self._lengths(result), *operation.attributes).result
        ]

    def _reshape(self, operation: Operation, operands: Values) -> Values:
        (result,) = operation.results
        return [tile.ReshapeOp.create(operands[0], self._shape(result), self._lengths(result)).result]

    def _expect(self, _: Operation, operands: Values) -> Values:
        return [tile.ExpectOp.create(operands[0], operands[1]).result]

    def _sort(self, operation: Operation, operands: Values) -> Values:
        return [tile.SortOp.create(operands[0], self._lengths(operation.results[0])).result]

    def _gather(self, operation: Operation, operands: Values) -> Values:
        (result,), (source, *indices) = operation.results, operands
        subscript = tile.Subscript(indices, self._lengths(result), *operation.attributes)
        return [
            tile.GatherOp.create(source, self._lengths(operation.operands[0]), subscript, self._shape(result)).result
        ]

    def _load(self, operation: Operation, operands: Values) -> Values:
        (result,), (array, *walk), (fill, *indices) = operation.results, operation.attributes, operands
        subscript = tile.Subscript(indices, self._lengths(result), *walk)
        return [tile.LoadOp.create(self._arguments[array], fill, subscript, self._shape(result)).result]

    def _write(self, operation: Operation, operands: Values) -> Values:
        (array, *walk), (value, mask, *indices) = operation.attributes, operands
        subscript = tile.Subscript(indices, self._lengths(operation.operands[0]), *walk)
        if operation.name == "store":
            tile.StoreOp.create(self._arguments[array], value, mask, subscript)
            return []
        kind = operation.name.removeprefix("atomic_")
        kind = "u" * (kind != "add" and self._trace.parameters[array].dtype.kind == "uint") + kind
        fetches = bool(operation.results)
        if not fetches or subscript.lengths:
            return list(
                tile.AtomicOp.create(kind, self._arguments[array], value, mask, subscript, fetches).operation.results
            )
        # Only the update of a tile has a result.
        one = [self._index(1)]
        value = tile.ReindexOp.create(value, [1], one).result
        old = tile.AtomicOp.create(kind, self._arguments[array], value, mask, subscript._replace(lengths=one), True)
        return [tile.ReindexOp.create(old.result, [], [], [-1]).result]

    def _reduce(self, operation: Operation, operands: Values) -> Values:
        count, (axes, policy, identity) = len(operation.results), operation.attributes
        lengths = self._lengths(operation.operands[0])

        def combine(left: Values, right: Values) -> Values:
            return self._region(operation.regions[0], left + right)

        return tile.ReduceOp.create(
            operands[:count], operands[count:], lengths, axes, policy, combine, identity
        ).results

    def _mma(self, operation: Operation, operands: Values) -> Values:
        (order, tf32), (a, b, acc) = operation.attributes, operands
        lengths = [*self._lengths(operation.results[0]), self._lengths(operation.operands[0])[-1]]
        unsigned = self._trace.types[operation.operands[0]].dtype.kind == "uint"
        flags = {"unsigned": unsigned, "tf32": tf32} | ({order: True} if order else {})
        return [tile.MmaOp.create(a, b, acc, lengths, **flags).result]

    def _print(self, operation: Operation, operands: Values) -> Values:
        lengths = [length for value in operation.operands for length in self._lengths(value)]
        tile.PrintOp.create(operation.attributes[0], operands, lengths)
        return []

    def _if(self, operation: Operation, operands: Values) -> Values:
        then, otherwise = operation.regions
        types = [self._type(result) for result in operation.results]
        second = (lambda: self._region(otherwise, [])) if types or otherwise.operations else None
        return build.branch(operands[0], types, lambda: self._region(then, []), second)

    def _nest(self, operation: Operation, operands: Values) -> Values:
        sizes = [None if size is None else self._size(size) for size in operation.attributes]
        extents, initial = operands[: len(sizes)], operands[len(sizes) :]
        dimensions = list(zip(extents, sizes, strict=True))
        counts = [extent if size is None else tile.CountOp.create(extent, size).result for extent, size in dimensions]

        def body(indices: Values, carries: Values) -> Values:
            places: Values = []
            for (extent, size), index in zip(dimensions, indices, strict=False):
                places += [index] if size is None else tile.RangeOp.create(extent, size, index).operation.results
            return self._region(operation.regions[0], places + carries)

        def program(indices: Values) -> None:
            body(indices, [])

        if operation.name == "parallel":
            tile.ParallelOp.create(counts or [self._index(1)], program)
            return []

        def loops(indices: Values, carries: Values) -> Values:
            if len(indices) == len(counts):
                return body(indices, carries)
            overlaps = operation.name == "pipeline" and len(indices) == len(counts) - 1
            marks: dict[str, ir.Attribute] | None = {tile.attributes.PIPELINE: ir.UnitAttr.get()} if overlaps else None
            if operation.name == "until":
                marks = {tile.attributes.UNTIL: build.integer_attr(0)}
            bounds = self._index(0), counts[len(indices)], self._index(1)
            return build.loop(*bounds, carries, lambda index, carried: loops([*indices, index], carried), marks)

        return loops([], initial)


_RULES: dict[str, Callable[[Replayer, Operation, Values], Sequence[ir.Value]]] = {
    **dict.fromkeys(ELEMENTWISE, Replayer._elementwise),
    **dict.fromkeys(WRITES, Replayer._write),
    **dict.fromkeys(NESTS, Replayer._nest),
    "constant": Replayer._constant,
    "parameter": Replayer._parameter,
    "assume": Replayer._assume,
    "expect": Replayer._expect,
    "iota": Replayer._iota,
    "reindex": Replayer._reindex,
    "reshape": Replayer._reshape,
    "sort": Replayer._sort,
    "gather": Replayer._gather,
    "load": Replayer._load,
    "reduce": Replayer._reduce,
    "mma": Replayer._mma,
    "print": Replayer._print,
    "if": Replayer._if,
}
