"""Turns the ops by which lanes work together into the spirv dialect's."""

from collections.abc import Sequence

from mlir import ir

from tilemlir.dialects import build, xir
from tilemlir.passes.replace import Rule
from tilemlir.pipelines import values
from tilemlir.pipelines.offsets import LowWords
from tilemlir.pipelines.vulkan import spirv
from tilemlir.pipelines.vulkan.base import refusal
from tilemlir.vulkan_gpus import VulkanGpu

_SHAPES = (("16x16", "MatrixA"), ("16x8", "MatrixB"), ("16x8", "MatrixAcc"))


def collective_rules(
    gpu: VulkanGpu, block_lanes: int, words: LowWords, fenced: Sequence[ir.Operation]
) -> dict[str, Rule]:
    """`fenced` are the barriers that must also order global memory, which is slow."""
    matrices: dict[ir.Value, ir.Value] = {}

    def barrier(operation: ir.Operation) -> list[ir.Value]:
        lanes = xir.BarrierOp(operation).lanes
        if lanes != block_lanes and lanes > gpu.subgroup_size:
            raise refusal(operation, f"wait for {lanes} lanes out of a block of {block_lanes}")
        scope = spirv.enum("scope", "Subgroup" if lanes <= gpu.subgroup_size else "Workgroup")
        orders = "AcquireRelease|MakeAvailable|MakeVisible|WorkgroupMemory" + "|UniformMemory" * (operation in fenced)
        semantics = spirv.enum("memory_semantics", orders)
        build.effect("spirv.ControlBarrier", execution_scope=scope, memory_scope=scope, memory_semantics=semantics)
        return []

    def shuffle(operation: ir.Operation) -> list[ir.Value]:
        value, lane = operation.operands
        lane = build.op("arith.andi", words.low_word(lane), values.word(gpu.subgroup_size - 1))
        subgroup = spirv.enum("scope", "Subgroup")

        def exchange(word: ir.Value) -> ir.Value:
            return build.op("spirv.GroupNonUniformShuffle", word, lane, execution_scope=subgroup)

        bits = value.type.width
        if bits < 32:
            return [values.resize(exchange(values.resize(value, 32)), bits)]
        halves = spirv.recast(value, ir.VectorType.get([bits // 32], build.integer(32)))
        return [spirv.recast(values.each_element(halves, exchange), value.type)]

    def mma(operation: ir.Operation) -> list[ir.Value]:
        format = xir.MmaOp(operation).format
        if not (orders := (gpu.matrix_f16 if format == "f16" else gpu.matrix_bf16).split()):
            raise refusal(operation, f"multiply cooperative matrices of {format} on {gpu.name}")
        operands = [
            matrices[operand]
            if use == "MatrixAcc" and operand in matrices
            else _matrix(operand, f"{shape}x{element}", use, order)
            for operand, element, (shape, use), order in zip(
                operation.operands, (format, format, "f32"), _SHAPES, orders, strict=True
            )
        ]
        product = build.op("spirv.KHR.CooperativeMatrixMulAdd", *operands)
        result = build.vector_of(
            [spirv.member(product, orders[2].index(str(each)), ir.F32Type.get()) for each in range(4)]
        )
        matrices[result] = product
        return [result]

    return {xir.BarrierOp.name: barrier, xir.ShuffleOp.name: shuffle, xir.MmaOp.name: mma}


def _matrix(fragment: ir.Value, shape: str, use: str, order: str) -> ir.Value:
    elements = values.elements(fragment)
    if use != "MatrixAcc":
        half = ir.Type.parse(shape.rpartition("x")[2])
        pairs = [build.op("spirv.Bitcast", word, type=ir.VectorType.get([2], half)) for word in elements]
        elements = [each for pair in pairs for each in values.elements(pair)]
    first, *others = (elements[int(digit)] for digit in order)
    matrix = build.op(
        "spirv.CompositeConstruct", first, type=ir.Type.parse(f"!spirv.coopmatrix<{shape}, Subgroup, {use}>")
    )
    for number, element in enumerate(others, 1):
        matrix = build.op(
            "spirv.CompositeInsert", element, matrix, indices=ir.ArrayAttr.get([values.word_attr(number)])
        )
    return matrix
