"""The disk cache of compiled code. It only saves time: every failure to read or write it counts as a miss."""

import contextlib
import functools
import hashlib
import json
import os
import re
from collections.abc import Iterator
from importlib.machinery import PathFinder

from tilemlir.plan import Plan
from tilemlir.runtime.artifact import Artifact
from tilemlir.runtime.files import replace_file

MAX_BYTES = 512 << 20
# Each folder, named by the first digit of its keys, is trimmed on its own, so that a write lists few files.
_FOLDERS = 16
_BLOCK_BYTES = 4096
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_OUR_FILE = re.compile(r"[0-9a-f]{64}\.tmc(\.[0-9a-f]{16}\.tmp)?")


def make_key(*parts: str) -> str:
    """The key of what these inputs and this version of the compiler give."""
    return hashlib.sha256(json.dumps([_compiler_version(), *parts]).encode()).hexdigest()


def read(key: str) -> bytes | None:
    path = _path(key)
    try:
        with open(path, "rb") as file:
            checksum, content = file.read(_CHECKSUM_BYTES), file.read()
    except OSError:
        return None
    if checksum != _checksum(key, content):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    return content


def write(key: str, content: bytes) -> None:
    path = _path(key)
    with contextlib.suppress(OSError):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        replace_file(path, _checksum(key, content) + content)
        _trim(os.path.dirname(path))


def read_artifact(key: str) -> Artifact | None:
    content = read(key)
    if content is None:
        return None
    header, _, code = content.partition(b"\n")
    entry, launch_bytes, worker_bytes, plan, manifest = json.loads(header)
    return Artifact(code, entry, launch_bytes, worker_bytes, Plan(**plan), manifest)


def write_artifact(key: str, artifact: Artifact) -> None:
    header = [artifact.entry, artifact.launch_bytes, artifact.worker_bytes, artifact.plan._pinned(), artifact.manifest]
    write(key, json.dumps(header, default=sorted).encode() + b"\n" + artifact.code)


def _path(key: str) -> str:
    folder = os.environ.get("TILEMLIR_CACHE_DIR")
    if not folder:
        import platformdirs

        folder = platformdirs.user_cache_dir("tilemlir")
    return os.path.join(os.path.expanduser(folder), key[0], f"{key}.tmc")


def _checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


def _trim(folder: str) -> None:
    """Deletes the entries that were used longest ago, until the rest fit."""
    entries = []
    for name in filter(_OUR_FILE.fullmatch, os.listdir(folder)):
        with contextlib.suppress(OSError):
            status = os.stat(path := os.path.join(folder, name))
            entries.append((status.st_mtime_ns, -(-status.st_size // _BLOCK_BYTES) * _BLOCK_BYTES, path))
    room = MAX_BYTES // _FOLDERS
    for _, size, path in sorted(entries, reverse=True):
        room -= size
        if room < 0:
            with contextlib.suppress(OSError):
                os.unlink(path)


@functools.cache
def _compiler_version() -> str:
    """A hash of this package's files and of the builds of LLVM and MLIR, found without importing them."""
    digest = hashlib.sha256()
    for path in _sources(os.path.dirname(os.path.dirname(__file__))):
        with contextlib.suppress(OSError), open(path, "rb") as file:
            digest.update(file.read())
    for package, libraries in (("llvmlite", "binding"), ("mlir", "_mlir_libs")):
        spec = PathFinder.find_spec(package)
        for folder in (spec and spec.submodule_search_locations) or ():
            with contextlib.suppress(OSError):
                digest.update(repr(_build(folder, libraries)).encode())
    return digest.hexdigest()


def _sources(folder: str) -> Iterator[str]:
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.endswith((".py", ".pyc", ".json")):
            yield entry.path
        elif entry.name != "__pycache__" and entry.is_dir():
            yield from _sources(entry.path)


def _build(package: str, libraries: str) -> list[str]:
    """The installed versions that a package's folder lies among, and the sizes of its shared libraries."""
    versions = [name for name in os.listdir(os.path.dirname(package)) if re.search("(llvm|mlir).*-info$", name)]
    files = [entry for entry in os.scandir(os.path.join(package, libraries)) if entry.name.startswith("lib")]
    return sorted(versions + [f"{entry.name} {entry.stat().st_size}" for entry in files])
