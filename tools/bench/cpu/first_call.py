"""A script that makes one call in a new process, and prints its seconds and how far it raised the peak memory.

It is run by its path, so that nothing of tilemlir is imported before it chooses. Its arguments are the target and
the modules to import before the clock starts. Standard input has two pickles: the arrays, and then the function.
"""

import importlib
import json
import pickle
import resource
import sys
import time
from pathlib import Path


def main(target: str, *imports: str) -> None:
    arrays = pickle.load(sys.stdin.buffer)
    for name in imports:
        importlib.import_module(name)
    start = time.perf_counter()
    import tilemlir as tm

    function = pickle.load(sys.stdin.buffer)
    before = _peak_bytes()
    with tm.target(target):
        function(*arrays)
    print(json.dumps([time.perf_counter() - start, _peak_bytes() - before]))


def _peak_bytes() -> int:
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # There, getrusage's figure starts from the parent's.
    return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])


if __name__ == "__main__":
    main(*sys.argv[1:])
