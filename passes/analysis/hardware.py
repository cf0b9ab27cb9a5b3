"""The facts about a target that passes may ask for. They travel with the module, so printed IR compiles alike."""

from dataclasses import asdict, dataclass

from mlir import ir

from tilemlir.dialects import build
from tilemlir.dialects.tile import attributes
from tilemlir.errors import TargetError

_OF_GPUS = ("block_lanes", "shared_bytes", "async_copies", "matrix_lanes", "matrix_side", "matrix_bf16", "matrix_f32")


@dataclass(frozen=True, kw_only=True)
class Hardware:
    packet_width: int = 8
    """Lanes in a packet: a power of two up to 64."""
    registers: int = 16
    """Packets of 32-bit elements that fit in registers."""
    cheap_masks: bool = False
    """Whether a masked access costs about as much as a whole one."""
    dot_pairs: bool = False
    """Whether `xir.dot_pairs` takes as long as one multiply-add."""
    threads: int = 2
    l1_bytes: int = 32 << 10
    l2_bytes: int = 512 << 10
    l3_bytes: int = 8 << 20
    line_bytes: int = 64
    block_lanes: int = 0
    """On a GPU, where each lane is a thread: the most lanes of a block. `threads` then counts its multiprocessors."""
    shared_bytes: int = 0
    """The memory on the chip that a GPU's block can have."""
    async_copies: bool = False
    """Whether it has `xir.copy` and `xir.load_matrices`."""
    matrix_lanes: int = 0
    """The most lanes that share one instruction on matrices of f16: 0, 32 or 128."""
    matrix_side: int = 16
    """With 16, a packet's instruction is `xir.mma`. With 8 it is `xir.square_mma`."""
    matrix_bf16: bool = False
    matrix_f32: bool = False

    def __post_init__(self) -> None:
        if self.packet_width not in (1, 2, 4, 8, 16, 32, 64):
            raise TargetError(f"a packet's width is a power of two up to 64, not {self.packet_width}")
        for name in ("registers", "threads", "l1_bytes", "l2_bytes", "l3_bytes", "line_bytes"):
            if getattr(self, name) < 1:
                raise TargetError(f"a target's {name} is positive, not {getattr(self, name)}")
        if self.block_lanes < 0 or self.block_lanes % self.packet_width or self.shared_bytes < 0:
            raise TargetError("a target's block_lanes is a multiple of its packet width, and shared_bytes not negative")
        if self.matrix_lanes not in ((0, 32, 128) if self.packet_width == 32 else (0,)):
            raise TargetError(f"matrix_lanes is 0, or with packets of 32 also 32 or 128, not {self.matrix_lanes}")
        if self.matrix_side not in (8, 16) or (self.matrix_f32 and self.matrix_side != 8):
            raise TargetError(f"matrix_side is 8, or without matrix_f32 also 16, not {self.matrix_side}")
        if (self.matrix_lanes == 128 or self.matrix_side == 8) and self.async_copies != (self.matrix_side == 16):
            raise TargetError("a target with matrix_lanes of 128 has async_copies, and one with a matrix_side of 8 not")

    def attach(self, module: ir.Operation) -> None:
        given = {name: value for name, value in asdict(self).items() if self.block_lanes or name not in _OF_GPUS}
        if not self.dot_pairs:
            del given["dot_pairs"]
        facts = {name: build.integer_attr(int(value)) for name, value in given.items()}
        module.attributes[attributes.TARGET] = ir.DictAttr.get(facts)

    @classmethod
    def of(cls, function: ir.Operation) -> "Hardware":
        """The facts on the function's module. Those that it leaves out have their defaults."""
        found = function.parent.attributes
        if attributes.TARGET not in found:
            return cls()
        kinds = {name: type(default) for name, default in asdict(cls()).items()}
        facts = {}
        for entry in found[attributes.TARGET]:
            if entry.name not in kinds or not isinstance(entry.attr, ir.IntegerAttr | ir.BoolAttr):
                cause = f"expected {attributes.TARGET} to hold integers out of {', '.join(kinds)}, found {entry.name!r}"
                raise TargetError(cause, build.source_location(function.location))
            facts[entry.name] = kinds[entry.name](entry.attr.value)
        return cls(**facts)
