"""The options that pick which tests run, and where."""

import gc
import os
import zlib

import pytest

_MARKERS = {
    "behaviour": "also runs on what --target names",
    "cuda_behaviour": "also runs with a --target of CUDA's",
    "cpu_only": "a behaviour test that means nothing on a GPU",
    "gpu_only": "a behaviour test that means nothing on a CPU",
    "heavy": "too slow for an emulator, and left out of every sample",
}


def pytest_addoption(parser):
    parser.addoption(
        "--target",
        choices=("cpu", "cuda", "cuda-emulated", "hopper-emulated", "vulkan", "metal", "metal-emulated"),
        default="cpu",
        help="cpu runs every test; the others run the behaviour and differential tests on that target",
    )
    parser.addoption(
        "--one-in",
        type=int,
        default=1,
        metavar="N",
        help="for slow tools such as compute-sanitizer: run one test in N, and all random programs",
    )


def pytest_configure(config):
    if config.getoption("target") == "hopper-emulated":  # The tests' own processes inherit the variable.
        config.option.target, os.environ["EMULATED_GPU"] = "cuda-emulated", "sm_90"
    for name, meaning in _MARKERS.items():
        config.addinivalue_line("markers", f"{name}: {meaning}")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    target, one_in = config.getoption("target"), config.getoption("one_in")

    def is_wanted(item):
        has = item.get_closest_marker
        if target != "cpu" and not (has("behaviour") or (has("cuda_behaviour") and target.startswith("cuda"))):
            return False
        if has("gpu_only" if target == "cpu" else "cpu_only"):
            return False
        if has("heavy") and (target.endswith("-emulated") or one_in > 1):
            return False
        return item.name.startswith("test_random_programs") or zlib.crc32(item.nodeid.encode()) % one_in == 0

    wanted = set(filter(is_wanted, items))
    config.hook.pytest_deselected(items=[item for item in items if item not in wanted])
    items[:] = [item for item in items if item in wanted]


def pytest_collection_finish():
    """Or every full collection would go through all of PyTorch's modules, and all the tests."""
    gc.freeze()
