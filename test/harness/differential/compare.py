"""Runs one program in the interpreter and on a target, each on its own copy of the memory, and compares all of it."""

from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from unittest import mock

from support import flushes_subnormals
from target_harness import available
from vulkan_harness import refusing_huge_shaders

import tilemlir as tm
from differential.memory import Allocation, View, differences
from tilemlir.passes.cpu.schedule import reductions, thin_products
from tilemlir.passes.tile import cut_programs, shape_products, split_rows
from tilemlir.plan import FUSIONS
from tilemlir.runtime import checks, settings


class Mismatch(AssertionError):
    pass


class InvalidProgram(Exception):
    """The interpreter refused the program, so it says nothing about the compiler."""


def compare(kernel, buffers, arguments, *, target, **options):
    """Returns whether the plan was legal. If it was not, the program has run with the automatic one.

    A program that is not `exact` rounds as the plan likes, so it is held to itself, with all fusions and with none.
    """
    with (
        available(target) as name,
        refusing_huge_shaders() if target == "vulkan" else nullcontext(),
        # The launch refuses overlaps that it cannot prove harmless. The interpreter shows that these are.
        mock.patch.object(checks, "check_overlaps"),
    ):
        return _compare(kernel, buffers, arguments, target=name, **options)


def _compare(kernel, buffers, arguments, *, target, plan, threads, tiny_caches, tiny_limits, reproducible, exact):
    mode = partial(tm.reproducible, bool(reproducible), mma=reproducible or "strict")

    def run(function, where):
        memory, values = allocate(buffers, arguments, not flushes_subnormals(target))
        with tm.target(where), mode():
            function(**values)
        return memory

    def check(pinned):
        if exact:
            return assert_same(buffers, arguments, interpreted, run(pinned, target))
        with mode():
            chosen = pinned.compile(target=target, **allocate(buffers, arguments)[1]).plan
        # The search may leave a short last group of programs, which a pin may not.
        whole = replace(chosen, root_axis_tiles=plan.root_axis_tiles or _ones(chosen.root_axis_tiles))
        off, on = (run(kernel.using(replace(whole, fusion=fusion)), target) for fusion in ((), FUSIONS))
        return assert_same(buffers, arguments, off, on)

    try:
        interpreted = run(kernel, "interpret")
    except (tm.Error, NameError) as error:
        raise InvalidProgram(str(error)) from error
    tm.set_num_threads(threads)
    try:
        with (
            _tiny_caches() if tiny_caches else nullcontext(),
            _tiny_limits(reproducible) if tiny_limits else nullcontext(),
        ):
            check(kernel.using(plan))
    except tm.PlanError:
        if plan == tm.Plan():
            raise
        plan = tm.Plan()
        check(kernel)
        return False
    return True


def _tiny_caches():
    """Describe the CPU with caches so small that small arrays get the blocking and streaming of large ones."""
    describe = settings.target_cpu
    sizes = {"l1_bytes": 1024, "l2_bytes": 2048, "l3_bytes": 4096, "cores": 1}
    return mock.patch.object(settings, "target_cpu", lambda name: replace(describe(name), **sizes))


@contextmanager
def _tiny_limits(reproducible):
    """Have small tiles cut as oversized ones are, shallow products as deep ones, and short rows as long ones."""
    trip = 128 if reproducible else 32  # Hopper's sums of fp8 start afresh in each, so a shorter one rounds otherwise.
    with (
        mock.patch.multiple(cut_programs, _LIMITS_OF_A_GPU=(96, 48), _LIMITS_OF_A_CPU=(96, 48), _ATOM_ROWS=8),
        mock.patch.multiple(shape_products, _DEEPEST_BYTES=trip + 8, _TRIP_BYTES=trip),
        mock.patch.multiple(reductions, _MOST_LEAVES_WRITTEN=16),
        mock.patch.multiple(thin_products, _LEAST_SLICED_BYTES=32),
        mock.patch.multiple(split_rows, _SHORTEST_PIECE=8, _piece_for=lambda *_: 8, _passes=lambda _: 0),
    ):
        yield


def _ones(factors):
    return factors and (1,) * len(factors)


def allocate(buffers, arguments, subnormals=True):
    memory = {name: Allocation(buffer, subnormals) for name, buffer in buffers.items()}
    values = {
        name: memory[each.buffer].view(each) if isinstance(each, View) else each for name, each in arguments.items()
    }
    return memory, values


def assert_same(buffers, arguments, expected, found):
    for name, buffer in buffers.items():
        users = ", ".join(key for key, each in arguments.items() if isinstance(each, View) and each.buffer == name)
        if not found[name].guards_intact():
            raise Mismatch(f"the guard zone of {name} ({users}) was written")
        wanted, got = expected[name].elements, found[name].elements
        wrong = differences(wanted, got, buffer.ulps)
        if wrong.size:
            first = wrong[:8]
            raise Mismatch(
                f"{wrong.size} of the {buffer.count} elements of {name} ({users}) differ, first at {first.tolist()}:\n"
                f"expected {wanted[first].tolist()}\nfound    {got[first].tolist()}"
            )
