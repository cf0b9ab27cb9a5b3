"""The facts about a target that passes may ask for. They travel with the module, so printed IR compiles alike."""

from dataclasses import asdict, dataclass

from mlir import ir

from tilemlir.dialects import build
from tilemlir.dialects.tile import attributes
from tilemlir.errors import TargetError


@dataclass(frozen=True, kw_only=True)
class Hardware:
    packet_width: int = 8
    """Lanes in a packet: a power of two up to 64."""
    registers: int = 16
    """Packets of 32-bit elements that fit in registers."""
    cheap_masks: bool = False
    """Whether a masked access costs about as much as a whole one."""
    threads: int = 2
    l1_bytes: int = 32 << 10
    l2_bytes: int = 512 << 10
    l3_bytes: int = 8 << 20
    line_bytes: int = 64

    def __post_init__(self) -> None:
        if self.packet_width not in (1, 2, 4, 8, 16, 32, 64):
            raise TargetError(f"a packet's width is a power of two up to 64, not {self.packet_width}")
        for name in ("registers", "threads", "l1_bytes", "l2_bytes", "l3_bytes", "line_bytes"):
            if getattr(self, name) < 1:
                raise TargetError(f"a target's {name} is positive, not {getattr(self, name)}")

    def attach(self, module: ir.Operation) -> None:
        facts = {name: build.integer_attr(int(value)) for name, value in asdict(self).items()}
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
