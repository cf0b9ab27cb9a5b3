"""tile-bench: times tilemlir's kernels beside PyTorch, Inductor and BLAS."""

import argparse
import sys
from collections.abc import Sequence

from tilemlir.errors import Error
from tilemlir.tools.bench import BenchError, calibrate, cliffs, llm, regret, run, show

# Each is a module with `add_arguments(parser)` and `main(options) -> int`, whose docstring is its help.
COMMANDS = {"run": run, "show": show, "cliffs": cliffs, "llm": llm, "regret": regret, "calibrate": calibrate}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="tile-bench", description=__doc__, epilog="The default command is run.")
    commands = parser.add_subparsers(required=True, metavar="command")
    for name, module in COMMANDS.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(main=module.main)
    words = list(sys.argv[1:] if arguments is None else arguments)
    if not words or words[0] not in (*COMMANDS, "-h", "--help"):
        words.insert(0, "run")
    options = parser.parse_args(words)
    options.words = words
    try:
        return int(options.main(options))
    except (BenchError, Error, OSError) as error:
        print(f"tile-bench: error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except ModuleNotFoundError as error:
        if error.name not in ("torch", "matplotlib", "threadpoolctl"):
            raise
        print(f"tile-bench: error: this needs {error.name}: pip install 'tilemlir[bench]'", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
