"""What passes may ask of a target. It travels with the module, so printed IR compiles alike."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from mlir import ir

from tilemlir.dialects import build, xir
from tilemlir.dialects.tile import attributes
from tilemlir.errors import TargetError
from tilemlir.hardware.atoms import Atom
from tilemlir.hardware.cuda import MMA_SYNC, WGMMA
from tilemlir.hardware.metal import SIMDGROUP_MATRICES

_OF_GPUS = ("block_lanes", "shared_bytes", "async_copies", "atoms")


@dataclass(frozen=True, kw_only=True)
class Hardware:
    """All that the shared passes know of a target. A module carries it as `tile.target`."""

    packet_width: int = 8
    """Lanes in a packet: a power of two up to 64."""
    registers: int = 16
    """Packets of 32-bit elements that fit in registers."""
    cheap_masks: bool = False
    """Whether a masked access costs about as much as a whole one."""
    dot_pairs: bool = False
    """Whether `xir.dot_pairs` takes as long as one multiply-add."""
    integer_dots: tuple[str, ...] = ()
    """The formats of `xir.dot_integers` that are instructions, the quickest first."""
    threads: int = 2
    l1_bytes: int = 32 << 10
    l2_bytes: int = 512 << 10
    l3_bytes: int = 8 << 20
    line_bytes: int = 64
    block_lanes: int = 0
    """On a GPU, where each lane is a thread: the most lanes of a block. `threads` then counts its multiprocessors."""
    shared_bytes: int = 0
    """The memory on the chip that a GPU's block can have."""
    splits_packets: bool = False
    """Whether some lanes of a GPU's packet can shuffle and wait on their own, so that several programs can share it."""
    async_copies: bool = False
    """Whether it has `xir.copy` and `xir.load_matrices`."""
    atoms: tuple[Atom, ...] = ()
    """Its matrix instructions, the best first. With one that reads shared memory it has TMA and clusters too."""

    def __post_init__(self) -> None:
        if self.packet_width not in (1, 2, 4, 8, 16, 32, 64):
            raise TargetError(f"a packet's width is a power of two up to 64, not {self.packet_width}")
        for name in ("registers", "threads", "l1_bytes", "l2_bytes", "l3_bytes", "line_bytes"):
            if getattr(self, name) < 1:
                raise TargetError(f"a target's {name} is positive, not {getattr(self, name)}")
        if not set(self.integer_dots) <= set(formats := xir.DotIntegersOp.FORMATS):
            raise TargetError(f"a target's integer_dots are out of {', '.join(formats)}, not {self.integer_dots}")
        if self.block_lanes < 0 or self.block_lanes % self.packet_width or self.shared_bytes < 0:
            raise TargetError("a target's block_lanes is a multiple of its packet width, and shared_bytes not negative")
        if not all(isinstance(atom, Atom) for atom in self.atoms) or (self.atoms and self.packet_width != 32):
            raise TargetError("a target's atoms are a tuple of Atom, and need packets of 32 lanes")
        if (self.has_tma and not self.async_copies) or (self.async_copies and any(a.shape[0] == 8 for a in self.atoms)):
            raise TargetError("a target with xir.group_mma has async_copies, and one with xir.square_mma not")

    @property
    def is_gpu(self) -> bool:
        return self.block_lanes > 0

    @cached_property
    def has_tma(self) -> bool:
        return any(atom.reads_shared_memory for atom in self.atoms)

    def attach(self, module: ir.Operation) -> None:
        given = {name: value for name, value in asdict(self).items() if self.is_gpu or name not in _OF_GPUS}
        for name in ("dot_pairs", "integer_dots", "splits_packets"):
            if not given[name]:
                del given[name]
        module.attributes[attributes.TARGET] = _attribute(given)

    @classmethod
    def of(cls, function: ir.Operation) -> "Hardware":
        """What the function's module says. Fields that it leaves out have their defaults."""
        found = function.parent.attributes
        try:
            return _read(found[attributes.TARGET]) if attributes.TARGET in found else cls()
        except TargetError as error:
            raise TargetError(error.cause, build.source_location(function.location)) from None


def _attribute(value: Any) -> ir.Attribute:
    if isinstance(value, dict):
        return ir.DictAttr.get({name: _attribute(each) for name, each in value.items()})
    if isinstance(value, tuple):
        return ir.ArrayAttr.get(list(map(_attribute, value)))
    return ir.StringAttr.get(value) if isinstance(value, str) else build.integer_attr(int(value))


def _read(target: ir.Attribute) -> Hardware:
    kinds = {name: type(default) for name, default in asdict(Hardware()).items() if default != ()}
    fields: dict[str, Any] = {}
    for entry in target:
        if entry.name == "atoms":
            fields["atoms"] = _read_atoms(entry.attr)
        elif entry.name == "integer_dots" and isinstance(entry.attr, ir.ArrayAttr):
            fields[entry.name] = tuple(str(each).strip('"') for each in entry.attr)
        elif entry.name in (*kinds, *_SHORTHAND) and isinstance(entry.attr, ir.IntegerAttr | ir.BoolAttr):
            fields[entry.name] = kinds.get(entry.name, int)(entry.attr.value)
        else:
            names = ", ".join(kinds)
            raise TargetError(f"expected {attributes.TARGET} to hold integers out of {names}, found {entry.name!r}")
    atoms = _stored_atoms(*(fields.pop(name, default) for name, default in _SHORTHAND.items()))
    return Hardware(**{"atoms": atoms, **fields})


def _read_atoms(rows: ir.Attribute) -> tuple[Atom, ...]:
    def value(entry: ir.NamedAttribute) -> Any:
        return tuple(each.value for each in entry.attr) if entry.name == "shape" else entry.attr.value

    try:
        return tuple(Atom(**{entry.name: value(entry) for entry in row}) for row in rows)
    except (TypeError, AttributeError):
        raise TargetError("expected 'atoms' to be an array of dictionaries with the fields of Atom") from None


_SHORTHAND = {"matrix_lanes": 0, "matrix_side": 16, "matrix_bf16": 0, "matrix_f32": 0}


def _stored_atoms(lanes: int, side: int, has_bf16: int, has_f32: int) -> tuple[Atom, ...]:
    """Stored Tile IR may describe the matrix unit by the four numbers of `_SHORTHAND`."""
    if lanes not in (0, 32, 128) or side not in (8, 16):
        raise TargetError(f"matrix_lanes is 0, 32 or 128, and matrix_side 8 or 16, not {lanes} and {side}")
    table = SIMDGROUP_MATRICES if side == 8 else WGMMA + MMA_SYNC
    wanted = {"f16": 1, "bf16": has_bf16, "f32": has_f32}
    return tuple(atom for atom in table if atom.lanes <= lanes and wanted.get(atom.operand))
