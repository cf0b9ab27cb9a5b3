"""Rewrites the Python syntax that cannot be overloaded: `for`, `if`, `and`, `or`, `not`, `assert` and the like."""
