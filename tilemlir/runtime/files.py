"""Writes files that other processes may be reading."""

import contextlib
import os


def replace_file(path: str, content: bytes, durable: bool = False) -> None:
    """Readers see the old content or the new, never a part. If `durable`, that also holds after a power cut."""
    temporary = f"{path}.{os.urandom(8).hex()}.tmp"
    try:
        with open(temporary, "xb") as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(temporary, path)
    finally:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
