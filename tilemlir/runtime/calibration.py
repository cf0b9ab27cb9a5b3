"""The file that keeps the cost weights which `tile-bench calibrate` fitted, for each CPU by name."""

import json
import math
import os
import warnings
from collections.abc import Mapping
from typing import Any

from tilemlir.errors import PlanError
from tilemlir.runtime.files import replace_file

VERSION = 1


def path() -> str:
    name = os.environ.get("TILEMLIR_CALIBRATION_FILE")
    if not name:
        import platformdirs

        name = os.path.join(platformdirs.user_data_dir("tilemlir"), "calibration.json")
    return os.path.realpath(os.path.expanduser(name))


def fitted_weights(cpu: str) -> dict[str, float]:
    """Empty for a CPU that was never calibrated. A file that cannot be used gives none, and a warning."""
    try:
        weights: dict[str, float] = read()["cpus"].get(cpu, {})
    except PlanError as error:
        warnings.warn(f"{error.cause}; the planner uses its shipped weights", stacklevel=1)
        return {}
    return weights


def save(cpu: str, weights: Mapping[str, float]) -> None:
    document = read()
    document["cpus"][cpu] = dict(weights)
    os.makedirs(os.path.dirname(path()), exist_ok=True)
    replace_file(path(), json.dumps(document, indent=1).encode() + b"\n", durable=True)


def read() -> dict[str, Any]:
    name = path()
    try:
        with open(name, "rb") as file:
            document: dict[str, Any] = json.load(file)
        version = document["version"]
        if version == VERSION:
            numbers = [weight for weights in document["cpus"].values() for weight in weights.values()]
            if not all(math.isfinite(weight) and weight >= 0 for weight in numbers):
                raise ValueError("a weight is negative or not finite")
    except (FileNotFoundError, NotADirectoryError):
        return {"version": VERSION, "cpus": {}}
    except (OSError, ValueError, OverflowError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise PlanError(f"the calibration file {name} cannot be read ({error}): repair or remove it") from None
    if version != VERSION:
        raise PlanError(f"the calibration file {name} has version {version!r}, and this tilemlir reads {VERSION}")
    return document
