"""Ctrl-C stops a compilation or a launch, and leaves the process usable."""

import os
import subprocess
import sys

import pytest

PROGRAM = """
import os, signal, sys, threading
import numpy as np
import tilemlir as tm

@tm.kernel
def spin(done, trips):
    for i in tm.parallel(done.shape[0]):
        value = 0.5
        for _ in tm.serial(trips):
            value = tm.sin(value)
        done[i] = 1 + value

class InterruptOnImport:
    def find_spec(self, name, path, target=None):
        if name == sys.argv[1]:
            sys.meta_path.remove(self)
            os.kill(os.getpid(), signal.SIGINT)

def interrupt_once_begun():
    while not done.any():
        pass
    os.kill(os.getpid(), signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job starts with it ignored.
done, trips = np.zeros(8192, np.float32), 1
if sys.argv[1].isdigit():
    tm.set_num_threads(int(sys.argv[1]))
    threading.Thread(target=interrupt_once_begun).start()
    trips = 200_000
elif sys.argv[1] == "graph":
    with tm.Graph() as step:
        for place in range(2000):
            spin(done[place : place + 1], 200_000)
    threading.Thread(target=interrupt_once_begun).start()
else:
    sys.meta_path.insert(0, InterruptOnImport())
try:
    step() if sys.argv[1] == "graph" else spin.using(tm.Plan(blocks_per_task=1))(done, trips)
except KeyboardInterrupt:
    assert not done[: 2000 if sys.argv[1] == "graph" else None].all()
    spin(done, 0)
    print((done == 1.5).all())
"""


@pytest.mark.parametrize(
    "when", ["mlir._mlir_libs._mlirRegisterEverything", "llvmlite.binding.module", "1", "2", "graph"]
)
def test_the_next_call_works(tmp_path, when):
    """`when` is a module that is being imported, or the number of threads of a launch."""
    (script := tmp_path / "interrupted.py").write_text(PROGRAM)
    environment = os.environ | {"TILEMLIR_CACHE_DIR": str(tmp_path)}
    result = subprocess.run(
        [sys.executable, script, when], capture_output=True, text=True, env=environment, timeout=120
    )
    assert (result.returncode, result.stdout) == (0, "True\n"), result.stderr
