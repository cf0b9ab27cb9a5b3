"""`python -m tilemlir`."""

import sys

from tilemlir.tools.selftest import main

if __name__ == "__main__":
    sys.exit(main())
