"""Fixtures that all behaviour tests share."""

import os

import pytest

import tilemlir as tm

TARGETS = ("interpret", "cpu")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps the tests away from the user's cache, and from each other's earlier runs."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TILEMLIR_CACHE_DIR", os.fspath(tmp_path_factory.mktemp("cache")))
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
