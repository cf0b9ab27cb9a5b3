"""`tm.vjp`: the kernel of another kernel's gradients. The work is done by `passes/vjp/`."""

from tilemlir.errors import ArgumentError
from tilemlir.gradients.program import GradientProgram
from tilemlir.kernel import Kernel
from tilemlir.plan import Plan, Stages
from tilemlir.runtime.caller import caller_location

__all__ = ["vjp"]


def vjp(kernel: Kernel, *, accumulate: bool = True) -> Kernel:
    """The kernel of a kernel's gradients. It takes the same arguments, as they are after that kernel has run.

    The keyword `grad_<output>` passes the gradient of an array that the kernel writes. The gradient of an array that
    it only reads is added to `grad_<input>`, if that is given; with `accumulate=False` it is stored there.
    """
    if not isinstance(kernel, Kernel):
        cause = f"tm.vjp takes a function with @tm.kernel, not a {type(kernel).__name__}"
        raise ArgumentError(cause, caller_location())
    if not isinstance(accumulate, bool):
        raise ArgumentError(f"accumulate must be True or False, not {accumulate!r}", caller_location())
    made: dict[bool, Kernel] = vars(kernel).setdefault("_gradients", {})
    if accumulate not in made:
        program = GradientProgram(kernel._program, kernel._stages.tile, accumulate)
        program.recipe = _made, (kernel, accumulate)
        found = Kernel.__new__(Kernel)
        found._initialise(program, Plan(), found, Stages())
        found.__name__, found.__qualname__ = program.name, f"{kernel.__qualname__}_vjp"
        made.setdefault(accumulate, found)
    return made[accumulate]


def _made(kernel: Kernel, accumulate: bool) -> Kernel:
    return vjp(kernel, accumulate=accumulate)
