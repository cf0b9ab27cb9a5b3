"""Notices other processes that ran beside the benchmark."""

import os
import time
from pathlib import Path


class LoadMeter:
    def __init__(self) -> None:
        self._start, self._outside = time.monotonic(), _outside_seconds()

    def share(self) -> float | None:
        """Of the time of this process's CPUs since the meter was made. None where the system does not say."""
        outside = _outside_seconds()
        if outside is None or self._outside is None:
            return None
        return max(0.0, outside - self._outside) / (time.monotonic() - self._start) / len(os.sched_getaffinity(0))


def _outside_seconds() -> float | None:
    """The time that our CPUs have been busy or stolen by a hypervisor, less ours and our children's."""
    try:
        lines = [line.split() for line in Path("/proc/stat").read_text().splitlines()]
    except OSError:
        return None
    ours = {f"cpu{index}" for index in os.sched_getaffinity(0)}
    user, nice, system, steal = 1, 2, 3, 8
    ticks = sum(int(line[column]) for line in lines if line[0] in ours for column in (user, nice, system, steal))
    return ticks / os.sysconf("SC_CLK_TCK") - sum(os.times()[:4])
