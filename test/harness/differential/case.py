"""A program with all that it is run on, and its text: a script that reproduces the comparison."""

import re
from dataclasses import dataclass
from pathlib import Path

import tilemlir as tm
from differential.memory import View

_SCRIPT = """\
import sys

sys.path.insert(0, {folder!r})

import tilemlir as tm
from differential.compare import compare
from differential.memory import Buffer, View


@tm.kernel
def program({parameters}):
{body}


buffers = {{
{buffers}}}
arguments = {{
{arguments}}}
plan = tm.{case.plan}
plan_was_legal = compare(
    program, buffers, arguments, target={case.target!r}, plan=plan, threads={case.threads},
    tiny_caches={case.tiny_caches}, tiny_limits={case.tiny_limits},
    reproducible={case.reproducible!r}, exact={case.exact},
)
"""
_MAKES_PRECISE = 'tm.sum(0.0, policy="fold_left")  # Makes the kernel precise, whatever else it holds.'


@dataclass(frozen=True)
class Case:
    lines: tuple
    """The body, one statement a line. Leaving any out keeps the result defined, if the rest still traces."""
    buffers: dict
    arguments: dict
    target: str
    plan: tm.Plan
    threads: int = 1
    tiny_caches: bool = False
    tiny_limits: bool = False
    precise: bool = False
    reproducible: bool | str = False
    """If not False, the mode of its products."""
    exact: bool = True

    def script(self):
        lines = [_MAKES_PRECISE, *self.lines] if self.precise else list(self.lines) or ["pass"]
        words = set(re.findall(r"\w+", "\n".join(lines)))
        arguments = {name: value for name, value in self.arguments.items() if name in words}
        used = {each.buffer for each in arguments.values() if isinstance(each, View)}
        return _SCRIPT.format(
            folder=str(Path(__file__).parent.parent),
            parameters=", ".join(arguments),
            body="\n".join(f"    {line}" for line in lines),
            buffers="".join(f"    {name!r}: {each},\n" for name, each in self.buffers.items() if name in used),
            arguments="".join(f"    {name!r}: {each!r},\n" for name, each in arguments.items()),
            case=self,
        )
