"""The file that keeps the plans which `Kernel.tune` found. Unlike the cache, it is the user's data."""

import fcntl
import functools
import json
import os
import warnings
from typing import Any

from tilemlir.errors import PlanError
from tilemlir.plan import Plan
from tilemlir.runtime.caller import caller_location
from tilemlir.runtime.files import replace_file

VERSION = 1


def path() -> str:
    name = os.environ.get("TILEMLIR_TUNING_FILE")
    if not name:
        import platformdirs

        name = os.path.join(platformdirs.user_data_dir("tilemlir"), "tuning.json")
    return os.path.realpath(os.path.expanduser(name))


def tuned_plans(kernel: str) -> dict[str, Plan]:
    """The plans of the kernels of that name, by key. A file that cannot be used gives none, and one warning."""
    name = path()
    try:
        status = os.stat(name)
    except OSError:
        return {}
    plans = {}
    for key, record in _read_or_warn(name, status.st_ino, status.st_mtime_ns, status.st_size).get(kernel, {}).items():
        try:
            plans[key] = Plan(**record["plan"])
        except (TypeError, KeyError, PlanError):
            continue  # Another version wrote it, with other fields. It stays in the file for that one.
    return plans


def check_usable() -> None:
    """Raises what `save` would for the file's content, before time is spent on tuning."""
    _read(path())


def save(kernel: str, key: str, plan: Plan, notes: dict[str, Any]) -> None:
    """Adds one record to those that are in the file by now. `notes` are for people who read it."""
    name = path()
    try:
        os.makedirs(os.path.dirname(name), exist_ok=True)
        with open(f"{name}.lock", "ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            try:
                document = _read(name)
                document["kernels"].setdefault(kernel, {})[key] = {**notes, "plan": plan._pinned()}
                replace_file(name, json.dumps(document, indent=1, default=sorted).encode() + b"\n", durable=True)
            finally:
                fcntl.flock(lock, fcntl.LOCK_UN)  # Closing is not enough if a fork has copied the descriptor.
    except OSError as error:
        raise _unusable(name, f"cannot be written ({error.strerror}), so {plan} is not saved") from None


def _read(name: str) -> dict[str, Any]:
    try:
        with open(name, "rb") as file:
            text = file.read()
    except FileNotFoundError:
        text = b""
    except OSError as error:
        raise _unusable(name, f"cannot be read ({error.strerror})") from None
    if not text:
        return {"version": VERSION, "kernels": {}}
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise _unusable(name, f"is damaged ({error})") from None
    version, kernels = (document.get("version"), document.get("kernels")) if type(document) is dict else (None, None)
    if type(version) is int and version > VERSION:
        raise _unusable(name, f"has version {version}, from a newer tilemlir than this one, which reads {VERSION}")
    if version != VERSION or type(kernels) is not dict or any(type(each) is not dict for each in kernels.values()):
        raise _unusable(name, "is damaged, or is not a file of tuning records")
    return dict(document)


@functools.lru_cache(4)
def _read_or_warn(name: str, *identity: int) -> dict[str, Any]:
    try:
        return dict(_read(name)["kernels"])
    except PlanError as error:
        warnings.warn(f"{error.cause}. Automatic plans are used meanwhile", stacklevel=1)
        return {}


def _unusable(name: str, problem: str) -> PlanError:
    advice = "move it away, or name another file in TILEMLIR_TUNING_FILE"
    return PlanError(f"the tuning file {name} {problem}: {advice}", caller_location())
