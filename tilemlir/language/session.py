"""The state of one run of a kernel's body. Each thread has its own."""

from __future__ import annotations

from collections.abc import Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar

from tilemlir.errors import LimitError, TraceError
from tilemlir.language import limits
from tilemlir.language.launch import LaunchTable
from tilemlir.language.locations import here, user_frame
from tilemlir.language.record import Automatic
from tilemlir.language.syntax.source import is_only_shown

if TYPE_CHECKING:
    from tilemlir.language.backend import Backend, Handle
    from tilemlir.language.trace import Parameter
    from tilemlir.language.values import Range

NoteT = TypeVar("NoteT")


class Scope:
    """The kernel, the body of a nest, one side of a branch, or a combiner. Its values end with it.

    Tracing leaves a note in `notes` for each nest and branch in the scope, with the types that it settled on. The
    interpreter, which may skip a body, reads those notes instead of working the types out again.
    """

    __slots__ = (
        "condition",
        "guessed",
        "guessing",
        "has_trips",
        "kind",
        "may_stop",
        "notes",
        "owner",
        "ranges",
        "unread",
    )

    def __init__(self, kind: str, notes: list[Any] | None = None, condition: int | None = None) -> None:
        self.kind = kind
        self.notes = [] if notes is None else notes
        self.unread: Iterator[Any] = iter(self.notes)
        self.condition = condition
        """The launch-time condition under which the scope runs, if it has one."""
        self.has_trips: list[int] = []
        """For a nest, launch-time conditions that hold if its body runs at all."""
        self.may_stop = False
        """Whether it is a loop that may end early."""
        self.owner: Session | None = None
        self.ranges = 0
        """How many ranges were open around it."""
        self.guessing = False
        """Whether it is a loop with a carry that is a scalar so far, and may yet turn out to be a tile."""
        self.guessed = False


class Session:
    def __init__(
        self,
        backend: Backend,
        launch: LaunchTable,
        reproducible: bool | str,
        notes: list[Any] | None,
        has_f64: bool = True,
    ) -> None:
        self.has_f64 = has_f64
        """Whether the target has. If not, loose floats are plain f32."""
        self.shows_names = False
        """Whether the text of a value that is being traced is its description, as in the message of an assert."""
        self.rewrites_helpers = False
        """Whether helpers that are not marked are rewritten too, since one has `is` or `type`."""
        self.is_rehearsal = False
        self.kinds: dict[int, type | None] = {}
        """The classes of the array arguments that the body has asked for."""
        self.assigned: set[Handle] = set()
        """While tracing, the values that were stored through brackets."""
        self.backend = backend
        self.launch = launch
        self.reproducible = reproducible
        self.precise = bool(reproducible)
        self.tracing = notes is None
        self.parameters: list[Parameter] = []
        self.extents: list[tuple[int, ...]] = []
        """The nodes of each parameter's extents."""
        self.scopes: list[Scope] = []
        self.ranges: list[Range] = []
        self.combiner: Scope | None = None
        self.sizes: dict[int, Automatic] = {}
        """The automatic sizes, by the serial number of their domain."""
        self.rounding_sizes: set[Automatic] = set()
        self.lost: dict[str, str] = {}
        """Why a variable was unbound at the end of a nest or a branch."""
        self.root = self.enter(Scope("kernel", notes))

    def enter(self, scope: Scope) -> Scope:
        if len(self.scopes) > limits.NESTING:
            raise LimitError(f"nests and run-time branches are nested more than {limits.NESTING} deep")
        scope.owner, scope.ranges = self, len(self.ranges)
        self.scopes.append(scope)
        return scope

    def leave(self, scope: Scope) -> None:
        if self.scopes.pop() is not scope:
            raise TraceError("an exception was caught after it left a nest or a run-time branch: catch it inside")
        scope.owner = None
        del self.ranges[scope.ranges :]

    def check_visible(self, scope: Scope) -> None:
        if scope.owner is not self:
            raise TraceError(
                f"a value is used after the {scope.kind} that made it has ended. To get it out, assign it to a "
                "variable that is set beforehand, or store it to an array"
            )

    def next_note(self, kind: type[NoteT]) -> NoteT:
        note = next(self.scopes[-1].unread, None)
        if not isinstance(note, kind):
            raise TraceError("the kernel's body took another path than when it was traced: it must not keep state")
        return note

    def trace_again(self) -> bool:
        """Ask for a loop's body to be traced again, if a carry that began as a number may still change its type.

        What looks like a mistake may then be none, and one that is will be met again.
        """
        loops = [scope for scope in self.scopes if scope.guessing]
        for scope in loops:
            scope.guessed = True
        return bool(loops)

    def require(self, condition: int, cause: str, if_reached: bool = False) -> None:
        """Refuse the launches that take the launch-time branches around here, and in which a condition is false.

        With `if_reached`, those in which a nest around here has no trips are let through too.
        """
        launch = self.launch
        for scope in self.scopes:
            for premise in (scope.condition, *(scope.has_trips if if_reached else ())):
                if premise is not None:
                    condition = launch.apply("or", launch.apply("not", premise), condition)
        launch.require(condition, cause, here(), assumes=not if_reached)

    def is_guarded(self) -> bool:
        """Whether a branch on a run-time value lies around here, or a loop that may end early."""
        return any(scope.may_stop or (scope.kind == "branch" and scope.condition is None) for scope in self.scopes)

    def refuse_text(self, what: str) -> None:
        """The text of a run-time value is not known while tracing, so it may only be shown to a person."""
        if not self.is_rehearsal and not is_only_shown(user_frame()):
            raise TraceError(
                f"{what} has no text while the kernel is traced: pass it to tm.print as an argument of its own"
            )

    def affects_rounding(self, axis: int | Range) -> None:
        """Note that the bits of a result may depend on the size of this axis."""
        if not isinstance(axis, int) and isinstance(axis.capacity, Automatic):
            self.rounding_sizes.add(axis.capacity)

    def refuse_in_combiner(self, what: str) -> None:
        if self.combiner is not None:
            raise TraceError(f"a combiner works elementwise on its arguments and on scalars: it cannot use {what}")


ACTIVE: ContextVar[Session] = ContextVar("tilemlir.session")


def current() -> Session:
    session = ACTIVE.get(None)
    if session is None:
        cause = "this works only inside a kernel: mark the function with @tm.kernel, or call it from one"
        raise TraceError(cause, here())
    return session
