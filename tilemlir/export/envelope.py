"""The bytes around an export's description and code. Every version keeps this layout."""

import hashlib
import struct

from tilemlir.errors import ExportError
from tilemlir.runtime.caller import caller_location
from tilemlir.runtime.files import replace_file

VERSION = 1
_MAGIC = b"TILEMLIR"
# The magic, the version, and the lengths of the description and of the code.
_HEADER = struct.Struct("<8sIQQ")
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def pack(description: bytes, code: bytes) -> bytes:
    content = _HEADER.pack(_MAGIC, VERSION, len(description), len(code)) + description + code
    return content + hashlib.sha256(content).digest()


def read(path: str) -> tuple[bytes, bytes]:
    """The description and the code of a file that is whole."""
    try:
        with open(path, "rb") as file:
            content = file.read(len(_MAGIC))
            if content == _MAGIC:
                content += file.read()
    except (OSError, ValueError) as error:
        raise unusable(path, f"cannot be read ({_reason(error)})") from None
    if not content or not _MAGIC.startswith(content[: len(_MAGIC)]):
        raise unusable(path, "is not an exported kernel" if content else "is empty")
    if len(content) < _HEADER.size + _CHECKSUM_BYTES:
        raise unusable(path, f"is damaged: it ends after {len(content)} bytes")
    _, version, description_bytes, code_bytes = _HEADER.unpack_from(content)
    is_whole = hashlib.sha256(content[:-_CHECKSUM_BYTES]).digest() == content[-_CHECKSUM_BYTES:]
    if version > VERSION:
        newer = f"has version {version}, from a newer tilemlir than this one, which reads up to version {VERSION}"
        raise unusable(path, f"{newer}: upgrade tilemlir" if is_whole else f"is damaged, or {newer}")
    split = _HEADER.size + description_bytes
    if len(content) != (size := split + code_bytes + _CHECKSUM_BYTES):
        raise unusable(path, f"is damaged: it has {len(content):,} bytes, and its header says {size:,}")
    if not is_whole or version < 1:
        raise unusable(path, "is damaged: its checksum does not match" if version else "is damaged: its version is 0")
    return content[_HEADER.size : split], content[split:-_CHECKSUM_BYTES]


def write(path: str, content: bytes) -> None:
    try:
        replace_file(path, content, durable=True)
    except (OSError, ValueError) as error:
        raise unusable(path, f"cannot be written ({_reason(error)})") from None


def unusable(path: str, problem: str) -> ExportError:
    return ExportError(f"the file {path!r} {problem}", caller_location())


def _reason(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)
