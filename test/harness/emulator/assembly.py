"""Turns the PTX of one inline assembly statement into the tables that statements.c runs, as constants of LLVM IR."""

import re
from typing import NamedTuple

from emulator.instructions import implementation

_LINE = re.compile(
    r"[\s{}]*(?:(?P<label>[\w$]+):(?!:))?[\s{}]*(?:@(?P<guard>\S+))?\s*(?P<opcode>[^\s{]*)(?P<operands>.*)"
)
_OPERAND = re.compile(r"([^\s,{}\[\]|+]+)(?:\s*\+\s*(-?\w+))?")
# What a register holds that nothing has written.
_GARBAGE = 2**64 - 1


class _Step(NamedTuple):
    function: str | None
    registers: list
    qualifiers: tuple = ()
    guard: int = -1
    wanted: int = 1


class Statement:
    """Its registers are those of `$0`, `$1`..., and then its own for names and numbers."""

    def __init__(self, text, count, inputs, pending):
        """Of the `count` registers `$n`, the caller stores `inputs`. Those in `pending` may hold a wgmma's tokens."""
        self.register_count = count
        self._presets = {number: _GARBAGE for number in range(count) if number not in inputs}
        self._named, self._labels, self._steps = {}, {}, []
        self._pending, self._predicates = list(pending), set()
        self._land()
        for line in re.sub(r"//.*|\$\{:uid\}", "", text).replace("\n", " ").split(";"):
            self._add(**_LINE.fullmatch(line).groupdict())

    @property
    def functions(self):
        return {step.function for step in self._steps if step.function}

    def constants(self, name):
        lines, steps = [], []
        for number, step in enumerate(self._steps):
            qualifiers = step.qualifiers if step.function else [self._labels[step.qualifiers[0]]]
            numbers = [len(step.registers), *step.registers, *qualifiers]
            lines.append(f"{name}.{number} = private constant {_array('i32', numbers)}")
            at, after = (f"ptr getelementptr (i32, ptr {name}.{number}, i32 {n})" for n in (1, 1 + numbers[0]))
            function = f"@emu_{step.function}" if step.function else "null"
            steps.append(f"{{ptr {function}, {at}, {after}, i32 {step.guard}, i32 {step.wanted}}}")
        presets = [each for pair in self._presets.items() for each in pair]
        fields = f"i32 {len(steps)}, i32 {len(self._presets)}, ptr {name}.steps, ptr {name}.presets"
        return [
            *lines,
            f"{name}.steps = private constant {_array('{ptr, ptr, ptr, i32, i32}', steps)}",
            f"{name}.presets = private constant {_array('i64', presets)}",
            f"{name} = private constant {{i32, i32, ptr, ptr}} {{{fields}}}",
        ]

    def _add(self, label, guard, opcode, operands):
        if label:
            self._labels[label] = len(self._steps)
        if opcode == ".reg" and ".pred" in operands:
            self._predicates.update(operands.replace(",", " ").split())
        if opcode in ("", ".reg", ".pragma"):
            return
        condition = (self._register(guard.lstrip("!")), int(guard[0] != "!")) if guard else ()
        if opcode in ("bra", "bra.uni"):
            self._steps.append(_Step(None, [], (operands.strip(),), *condition))
            return
        if opcode.startswith("mov.") and "{" in operands:
            opcode = opcode.replace("mov", "unpack" if operands.lstrip().startswith("{") else "pack")
        function, qualifiers = implementation(opcode)
        if function == "copy" and operands.split()[-1] in self._predicates:
            function = "copy_unless"
        # A masked load starts by clearing its results, and is among the commonest statements.
        cleared = re.fullmatch(r" \$(\d+), 0", operands) if function == "move" else None
        if cleared and int(cleared[1]) in self._presets and not (guard or self._steps or self._labels):
            self._presets[int(cleared[1])] = 0
            return
        registers = [self._address(*each) for each in _OPERAND.findall(operands)]
        accumulator = registers[: qualifiers[0] // 2] if function == "wgmma" else []
        if read := [each for each in registers[len(accumulator) :] if each in self._pending]:
            self._steps.append(_Step("expect_values", read, (), *condition))
        self._steps.append(_Step(function, registers, qualifiers, *condition))
        self._pending = list(dict.fromkeys(self._pending + accumulator))
        if function == "wgmma_wait":
            self._land()

    def _land(self):
        if self._pending:
            self._steps.append(_Step("land_values", self._pending))

    def _new(self, value=_GARBAGE):
        self._presets[self.register_count] = value % 2**64
        self.register_count += 1
        return self.register_count - 1

    def _address(self, operand, offset):
        if not offset:
            return self._register(operand)
        total = self._new()
        function, qualifiers = implementation("add.u64")
        self._steps.append(_Step(function, [total, self._register(operand), self._register(offset)], qualifiers))
        return total

    def _register(self, operand):
        if re.fullmatch(r"\$\d+", operand):
            return int(operand[1:])
        if operand[0] == "!":
            inverse = self._new()
            self._steps.append(_Step("invert", [inverse, self._register(operand[1:])]))
            return inverse
        if operand not in self._named:
            is_number = re.match(r"-?\d", operand)
            self._named[operand] = self._new(_number(operand) if is_number else _GARBAGE)
        if operand[0] == "%":
            function, qualifiers = implementation(operand)
            self._steps.append(_Step(function, [self._named[operand]], qualifiers))
        return self._named[operand]


def _number(text):
    if re.match("0[fFdD]", text):
        return int(text[2:], 16)
    return int(text.rstrip("U"), 0)


def _array(type, elements):
    return f"[{len(elements)} x {type}] [{', '.join(f'{type} {each}' for each in elements)}]"
