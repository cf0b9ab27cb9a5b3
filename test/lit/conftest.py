"""Makes each lit test a pytest item, so that one command runs everything."""

import functools
import json
import subprocess
import sys
from pathlib import Path

import pytest


def pytest_collect_file(file_path, parent):
    if file_path.suffix == (".py" if file_path.parent.name == "schedules" else ".mlir"):
        return LitFile.from_parent(parent, path=file_path)
    return None


def pytest_pycollect_makemodule(module_path, parent):
    """pytest would also import a script that is named on its command line."""
    return NoTests.from_parent(parent, path=module_path)


@functools.cache
def host():
    """It ends with its input."""
    script = Path(__file__).parents[1] / "harness" / "lit_host.py"
    return subprocess.Popen([sys.executable, script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


class NoTests(pytest.File):
    def collect(self):
        return []


class LitFile(pytest.File):
    def collect(self):
        yield LitItem.from_parent(self, name="lit")


class LitItem(pytest.Item):
    def runtest(self):
        print(json.dumps(str(self.path)), file=host().stdin, flush=True)
        status, output = json.loads(host().stdout.readline())
        if status:
            pytest.fail(output, pytrace=False)
        if "UNSUPPORTED: tilemlir" in output:
            pytest.skip("lit reports it as unsupported")

    def reportinfo(self):
        return self.path, 0, self.nodeid
