"""Runs a range of seeds' programs against the interpreter, and goes on past failures. From test/harness:

    python -m differential 0 20000 --jobs 16 --target cuda --seconds 500 --out failures

A seed and a target always give the same program, so ranges can be shared among machines. Each failure is printed with
its seed, and saved as a script.
"""

import argparse
import os
import sys
import time
from pathlib import Path

from differential.campaign import Campaign

if __name__ == "__main__":
    parser = argparse.ArgumentParser("differential", description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("first", type=int)
    parser.add_argument("end", type=int, help="the first seed that is not run")
    parser.add_argument(
        "--target", default="cpu", help='such as "cpu,cpu:haswell", which take turns, or "cuda-emulated"'
    )
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--seconds", type=float, default=float("inf"), help="after which no more are started")
    parser.add_argument("--lines", type=float, default=float("inf"), help="longer programs are left out, for time")
    parser.add_argument("--shrink", action="store_true", help="cut each failure down, which takes many runs")
    parser.add_argument("--out", type=Path, default=Path("failures"))
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    campaign = Campaign(options.target.split(","), options.out, options.shrink, options.lines)
    seeds, deadline = range(options.first, options.end), time.monotonic() + options.seconds
    campaign.run(seeds, options.jobs, deadline)
    print(f"seeds {options.first} to {options.first + campaign.counts['seeds']}: {campaign}")
    sys.exit(bool(campaign.failures))
