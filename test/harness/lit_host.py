"""Runs lit on each path that it reads, and answers with a line of JSON. pytest keeps one for all its lit tests.

Importing tile-opt takes far longer than most of its runs. So it is imported once, and lit forks it for each.
"""

import contextlib
import gc
import io
import json
import multiprocessing
import os
import subprocess
import sys

import lit.main

from tilemlir.pipelines._catalog import catalog
from tilemlir.tools import tile_opt


class Popen(subprocess.Popen):
    def __init__(self, args, *, env, **options):
        def run():
            os.closerange(3, os.sysconf("SC_OPEN_MAX"))  # Popen returns once one of these is closed.
            sys.stdout, multiprocessing.current_process().daemon = sys.__stdout__, False
            os._exit(tile_opt.main(args[3:]))

        is_ours = args[1:3] == ["-m", tile_opt.__name__] and env.get("PYTHONPATH") == os.environ.get("PYTHONPATH")
        super().__init__(args, env=env, preexec_fn=run if is_ours else None, **options)


def main():
    catalog()
    gc.freeze()
    multiprocessing.set_start_method("fork")
    subprocess.Popen = Popen
    for line in sys.stdin:
        sys.argv, status = ["lit", "--verbose", "-j1", json.loads(line)], 0
        with contextlib.redirect_stdout(output := io.TextIOWrapper(io.BytesIO(), "utf-8")):
            try:
                lit.main.main()
            except SystemExit as exit:
                status = exit.code
        output.seek(0)
        print(json.dumps([status, output.read()]), flush=True)


if __name__ == "__main__":
    main()
