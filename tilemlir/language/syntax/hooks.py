"""What rewritten code calls. On Python values each hook does what the original syntax does."""

import operator
from collections.abc import Callable, Iterable
from typing import Any

from tilemlir.errors import TraceError
from tilemlir.language import branches, scalars
from tilemlir.language.loops import run_nest
from tilemlir.language.nests import Nest
from tilemlir.language.syntax.analysis import Site
from tilemlir.language.syntax.literals import FromEnd
from tilemlir.language.variables import Variables

_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "Eq": scalars.equal,
    "NotEq": scalars.unequal,
    "Lt": operator.lt,
    "LtE": operator.le,
    "Gt": operator.gt,
    "GtE": operator.ge,
    "Is": operator.is_,
    "IsNot": operator.is_not,
    "In": scalars.contained,
    "NotIn": lambda value, container: scalars.negate(scalars.contained(value, container)),
}


class _PythonIf:
    def __init__(self, outcome: bool) -> None:
        self._outcome = outcome

    def enter(self, side: bool) -> bool:
        return side == self._outcome

    def finish(self) -> None:
        """Python has already left the variables as they should be."""


class Hooks:
    """The hooks of one rewritten function, with the sites that its statements name by number."""

    choose = staticmethod(branches.choose)
    both = staticmethod(branches.both)
    either = staticmethod(branches.either)
    require = staticmethod(branches.require)
    negate = staticmethod(scalars.negate)
    substitute = staticmethod(scalars.substitute)
    from_end = FromEnd

    def __init__(self, sites: list[Site]) -> None:
        self._sites = sites

    def loop(self, iterable: Iterable[Any], site: int, capture: Callable[[], object]) -> Iterable[Any]:
        return run_nest(iterable, Variables(self._sites[site], capture)) if isinstance(iterable, Nest) else iterable

    def branch(self, test: object, site: int, capture: Callable[[], object]) -> branches.IfStatement | _PythonIf:
        if (condition := branches.run_time_condition(test)) is None:
            return _PythonIf(bool(test))
        return branches.IfStatement(condition, Variables(self._sites[site], capture))

    def repeat(self, test: object) -> object:
        if branches.run_time_condition(test) is not None:
            raise TraceError(
                "`while` cannot test a run-time value. Loop with tm.serial up to a bound, with an `if` inside, or "
                "specialise a launch-time value with int(...)"
            )
        return test

    def compare(self, left: Any, name: str, right: Any, *rest: tuple[str, Callable[[], Any]]) -> Any:
        """A comparison. In a chain, `rest` has each further operator with a function that evaluates its operand."""
        outcome = _COMPARISONS[name](left, right)
        if not rest:
            return outcome
        return branches.both(outcome, lambda: self.compare(right, rest[0][0], rest[0][1](), *rest[1:]))
