"""Fixtures that all behaviour tests share."""

import os

import pytest

import tilemlir as tm

TARGETS = ("interpret", "cpu")


@pytest.fixture(scope="session", autouse=True)
def private_files(tmp_path_factory):
    """Keeps the tests away from the user's cache, tuning records and calibration, and from their own earlier runs."""
    folder = tmp_path_factory.mktemp("private")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TILEMLIR_CACHE_DIR", os.fspath(folder / "cache"))
        patch.setenv("TILEMLIR_TUNING_FILE", os.fspath(folder / "tuning.json"))
        patch.setenv("TILEMLIR_CALIBRATION_FILE", os.fspath(folder / "calibration.json"))
        yield


@pytest.fixture(params=TARGETS)
def target(request):
    """Runs a test once on each target."""
    with tm.target(request.param):
        yield request.param


@pytest.fixture
def interpreter():
    with tm.target("interpret"):
        yield
