"""How contenders are raced: in turns, in changing order, and checked after every visit."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tilemlir.tools.bench.results import Times


@dataclass(frozen=True)
class Method:
    samples: int = 7
    warm_up_seconds: float = 0.1
    batch_seconds: float = 0.03


QUICK = Method(samples=3, warm_up_seconds=0.02, batch_seconds=0.015)
QUICK_ON_A_GPU = Method(samples=3, warm_up_seconds=0.005, batch_seconds=0.005)


@dataclass(frozen=True)
class Contender:
    repeat: Callable[[int], tuple[float, Any]]
    """Runs that many times. Gives the seconds that this took, and the last result."""
    guarded: Callable[[], Any] | None = None
    """Runs once into outputs that have guard zones, and gives them, where `repeat` allocates its own."""
    plan: str | None = None


@dataclass(frozen=True)
class Entrant:
    name: str
    is_peer: bool
    prepare: Callable[[], Contender]
    """Does what is done once, such as compiling."""


def race(
    entrants: Sequence[Entrant], method: Method, pause: Callable[[], None], check: Callable[[Any], None]
) -> dict[str, Times]:
    """A contender that raises, or fails `check`, is recorded as failed, and the others go on."""
    times = {entrant.name: Times(entrant.is_peer) for entrant in entrants}
    contenders: dict[str, Contender] = {}
    for entrant in entrants:
        try:
            contenders[entrant.name] = entrant.prepare()
            times[entrant.name].plan = contenders[entrant.name].plan
        except Exception as error:
            times[entrant.name].error = summarise(error)
    for order in itertools.islice(orders(list(contenders)), method.samples):
        for name in order:
            if not times[name].error:
                pause()
                try:
                    times[name].samples.append(_visit(contenders[name], method, check))
                except Exception as error:
                    times[name].error = summarise(error)
    return times


def orders(names: list[str]) -> Iterator[list[str]]:
    """Every permutation, again and again. Those that are rotations come together, so that few samples are fair too."""
    while True:
        for rest in itertools.permutations(names[1:]):
            ring = [*names[:1], *rest]
            for start in range(max(1, len(ring))):
                yield ring[start:] + ring[:start]


def summarise(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"


def _visit(contender: Contender, method: Method, check: Callable[[Any], None]) -> float:
    if contender.guarded:
        check(contender.guarded())
    count, spent = 1, 0.0
    while spent < method.warm_up_seconds:
        seconds = contender.repeat(count)[0]
        spent += seconds
        count = max(1, round(count * method.batch_seconds / max(seconds, 1e-7)))
    seconds, result = contender.repeat(count)
    check(result)
    return seconds / count
