"""Runs the Python examples of the README and of each page in docs/."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tilemlir.tools import manual

ROOT = Path(__file__).parent.parent.parent
BLOCK = re.compile(r"^```python[ \t]*\n(.*?)^```[ \t]*$", re.MULTILINE | re.DOTALL)
PAGES = [
    page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if BLOCK.search(page.read_text("utf-8"))
]


def script_of(page):
    """The page's Python blocks, each at the line where the page has it, so that tracebacks point into the page."""
    script = ""
    for block in BLOCK.finditer(page):
        script += "\n" * (page.count("\n", 0, block.start(1)) - script.count("\n")) + block[1]
    return script


def test_only_python_blocks_run():
    assert script_of("a\n```python\nx = 1\n```\n```sh\nls\n```\n```python\ny\n```\n") == "\n\nx = 1\n\n\n\n\n\ny\n"


def test_the_readme_gives_the_test_command_that_ci_runs():
    (command,) = re.findall(r"^pip install (.*) && pytest$", (ROOT / "README.md").read_text("utf-8"), re.MULTILINE)
    assert {f"pip install --quiet {command}", "pytest"} <= set((ROOT / ".ci/run").read_text().splitlines())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    # A file, since kernels need their source. Its name must shadow no module.
    script = tmp_path / f"{page.name}.py"
    script.write_text(script_of(page.read_text("utf-8")), "utf-8")
    environment = os.environ | {"TILEMLIR_CACHE_DIR": str(tmp_path / "cache")}
    result = subprocess.run([sys.executable, script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_reference_pages_are_current():
    stale = [name for name, text in manual.pages().items() if (ROOT / "docs" / name).read_text("utf-8") != text]
    assert not stale, "run: python -m tilemlir.tools.manual docs"


def test_links_lead_somewhere():
    def anchors(page):
        titles = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
        return {"", *(re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles)}

    broken = []
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert not broken
