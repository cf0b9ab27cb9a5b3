"""Matrix instructions as data. Each kind of GPU has a table of them."""

from dataclasses import dataclass

from tilemlir.errors import TargetError

FP8 = ("f8E4M3FN", "f8E5M2")
BITS = {**dict.fromkeys(FP8, 8), "i8": 8, "u8": 8, "f16": 16, "bf16": 16, "tf32": 32, "f32": 32, "i32": 32}
# For each op of XIR: the lanes that run it together, and its rows.
_OPS = {"xir.square_mma": (32, 8), "xir.mma": (32, 16), "xir.group_mma": (128, 64)}


@dataclass(frozen=True, kw_only=True)
class Atom:
    """One instruction that adds the product of an m x k and a k x n matrix to an accumulator."""

    name: str
    """The vendor's, for reports."""
    op: str
    """The op of XIR that it implements. That defines which elements each lane holds."""
    operand: str
    """What A and B hold. "tf32" is f32 of which the instruction reads ten bits of the significand."""
    accumulator: str
    shape: tuple[int, int, int]
    """m, n and k. One that reads shared memory takes any multiple of 8 up to this n."""
    rate: int
    """Multiply-adds a cycle of one multiprocessor."""

    def __post_init__(self) -> None:
        if self.op not in _OPS or not {self.operand, self.accumulator} <= BITS.keys():
            raise TargetError(f"an atom has an op out of {', '.join(_OPS)}, and types out of {', '.join(BITS)}")
        terms = 8 if self.op == "xir.square_mma" else 256 // self.bits
        columns = 256 if self.reads_shared_memory else 8
        if self.shape != (wanted := (_OPS[self.op][1], columns, terms)) or self.rate < 1:
            raise TargetError(f"{self.op} on {self.operand} has the shape {wanted}, and a positive rate")

    @property
    def lanes(self) -> int:
        return _OPS[self.op][0]

    @property
    def bits(self) -> int:
        """Of an element of A or B."""
        return BITS[self.operand]

    @property
    def terms(self) -> int:
        return self.shape[2]

    @property
    def reads_shared_memory(self) -> bool:
        """Whether it takes B, and A too if need be, from shared memory. Otherwise both are in registers."""
        return self.op == "xir.group_mma"

    @property
    def longest_run(self) -> int | None:
        """The most terms that it may sum by itself, if its sums keep fewer bits than f32: 13 for wgmma on fp8."""
        return 128 if self.reads_shared_memory and self.operand in FP8 else None
