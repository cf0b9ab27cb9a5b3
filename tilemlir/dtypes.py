"""The element types of arrays and tiles."""

import builtins
from typing import TYPE_CHECKING, Any, Literal

from tilemlir.errors import ArgumentError

if TYPE_CHECKING:
    import numpy as np

Kind = Literal["float", "int", "uint", "bool"]


class Spelling(str):
    """A dtype's name or kind. In a kernel it also equals NumPy's, so that `x.dtype.kind == "f"` holds."""

    in_numpy: str


def _spelt(ours: str, in_numpy: str) -> Any:
    spelling = Spelling(ours)
    spelling.in_numpy = in_numpy
    return spelling


class DType:
    """An element type. There is one object for each, which also equals NumPy's and PyTorch's spellings of it."""

    __slots__ = ("_numpy", "bits", "itemsize", "kind", "name", "numpy_name")

    def __init__(self, name: str, numpy_name: str, kind: Kind, bits: int) -> None:
        self.name: str = _spelt(name, numpy_name)
        self.numpy_name = numpy_name
        self.kind: Kind = _spelt(kind, kind[0])
        self.bits = bits
        self.itemsize = -(-bits // 8)
        self._numpy: np.dtype[Any] | None = None

    def __repr__(self) -> str:
        return f"tm.{self.name}"

    def __str__(self) -> str:
        return str.__str__(self.name)

    def __eq__(self, other: object) -> builtins.bool:
        if type(other) is DType or other is None:
            return self is other
        try:
            # To NumPy, `float` is f64.
            return self is (f64 if other is float else resolve(other))
        except ArgumentError:
            return False

    __hash__ = object.__hash__

    def __reduce__(self) -> tuple[Any, ...]:
        return from_name, (str(self),)

    @property
    def dtype(self) -> "np.dtype[Any]":
        """By this, NumPy takes one of ours wherever it takes its own."""
        return self.numpy

    @property
    def numpy(self) -> "np.dtype[Any]":
        """NumPy's dtype for this one. Only those that it lacks import ml_dtypes, which is slow to load."""
        if self._numpy is None:
            import numpy as np

            if self is bf16 or self in FIELDS or is_tiny_float(self):
                import ml_dtypes

                self._numpy = np.dtype(getattr(ml_dtypes, self.numpy_name))
            else:
                self._numpy = np.dtype(self.numpy_name)
        return self._numpy


f64 = DType("f64", "float64", "float", 64)
f32 = DType("f32", "float32", "float", 32)
f16 = DType("f16", "float16", "float", 16)
bf16 = DType("bf16", "bfloat16", "float", 16)
f8e4m3 = DType("f8e4m3", "float8_e4m3fn", "float", 8)
f8e5m2 = DType("f8e5m2", "float8_e5m2", "float", 8)
f8e8m0 = DType("f8e8m0", "float8_e8m0fnu", "float", 8)
f4e2m1 = DType("f4e2m1", "float4_e2m1fn", "float", 4)
i64 = DType("i64", "int64", "int", 64)
i32 = DType("i32", "int32", "int", 32)
i16 = DType("i16", "int16", "int", 16)
i8 = DType("i8", "int8", "int", 8)
i4 = DType("i4", "int4", "int", 4)
u4 = DType("u4", "uint4", "uint", 4)
u8 = DType("u8", "uint8", "uint", 8)
u16 = DType("u16", "uint16", "uint", 16)
u32 = DType("u32", "uint32", "uint", 32)
u64 = DType("u64", "uint64", "uint", 64)
bool = DType("bool", "bool", "bool", 1)

ALL = (f64, f32, f16, bf16, f8e4m3, f8e5m2, f8e8m0, i64, i32, i16, i8, u8, u16, u32, u64, bool)
"""Those that an array can have."""
FIELDS = frozenset((u4, i4, f4e2m1))
"""Those that only a tile can have."""
_BY_NAME = {name: dtype for dtype in (*ALL, *FIELDS) for name in (dtype.name, dtype.numpy_name)}

SATURATION = {f8e4m3: 448.0, f8e5m2: 57344.0, f4e2m1: 6.0}
"""The greatest value of each float whose casts saturate."""
LEAST_SCALE = 2.0**-127
"""What zero bits mean in f8e8m0, which has no 0."""
IR_FLOATS = {
    f8e4m3: "f8E4M3FN",
    f8e5m2: "f8E5M2",
    f8e8m0: "f8E8M0FNU",
    f16: "f16",
    bf16: "bf16",
    f32: "f32",
    f64: "f64",
}
"""The floats of Tile IR, as MLIR spells them."""


def from_name(name: str) -> DType:
    """The dtype that has this name here ("f32") or in NumPy and PyTorch ("float32")."""
    if name not in _BY_NAME:
        raise ArgumentError(f"the dtype {name} is not supported: use one of {', '.join(map(str, ALL))}")
    return _BY_NAME[name]


def from_numpy(dtype: "np.dtype[Any]") -> DType:
    if not dtype.isnative:
        raise ArgumentError(f"the dtype {dtype} is not in this machine's byte order: convert the array with astype")
    return from_name(dtype.name)


def resolve(dtype: object) -> DType:
    """The dtype that a user means by one of ours, of NumPy's or of PyTorch's, a name or a Python number type."""
    if isinstance(dtype, DType):
        return dtype
    if isinstance(dtype, type):
        return {float: f32, int: i64, builtins.bool: bool}.get(dtype) or from_name(dtype.__name__)
    if isinstance(dtype, str) and dtype in ("i4", "u4") and type(dtype) is not Spelling:
        raise ArgumentError(f"{dtype!r} means 32 bits to NumPy: write tm.{dtype[0]}32, or tm.{dtype} for four bits")
    return from_name(str(dtype).removeprefix("torch."))


def of_array(dtype: object) -> DType:
    """As `resolve`, for an array that is to be made."""
    if (found := resolve(dtype)) in FIELDS:
        raise ArgumentError(f"{found!r} is for tiles only: keep it in an array of integers, with tm.pack and tm.unpack")
    return found


def in_ir(dtype: DType) -> str:
    """The element type of Tile IR that holds it. A field takes a byte: an integer its value, and a float its bits."""
    return IR_FLOATS.get(dtype) or f"i{8 if dtype in FIELDS else dtype.bits}"


def is_tiny_float(dtype: DType) -> builtins.bool:
    return dtype.kind == "float" and dtype.bits <= 8


def integer_range(dtype: DType) -> tuple[int, int]:
    """The least and the greatest value of an integer or bool dtype."""
    least = -(1 << (dtype.bits - 1)) if dtype.kind == "int" else 0
    return least, least + (1 << dtype.bits) - 1


def wrap(value: int, dtype: DType) -> int:
    """`value` modulo the width of an integer dtype."""
    least, _ = integer_range(dtype)
    return (value - least) % (1 << dtype.bits) + least
