"""Loads machine code into this process and runs it on the host's cores."""
