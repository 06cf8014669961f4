"""The code in the README and the docs runs, and prints what the pages say that it does."""

import os
import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from matplotlib import pyplot

ROOT = Path(__file__).parent.parent
PAGES = [
    page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if "```python" in page.read_text("utf-8")
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_runs(page, run, capfd, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["", "walk.csv"])
    runpy.run_path(str(ROOT / "examples/simulate_walk.py"))
    names, printed = {}, ""
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE):
        if language == "python" and (file := re.match(r"# (\w+\.py)\n", code)):
            Path(file[1]).write_text(code)
        elif language == "python":
            exec(code, names)
            printed = capfd.readouterr().out
        elif language == "sh" and code.startswith("priorly "):
            printed = run("", *shlex.split(code.replace("\\\n", ""))[1:]).out
        elif language == "text":
            assert code.split() == printed.split(), printed
    pyplot.close("all")
    for picture in Path().glob("*.png"):
        kept = ROOT / "docs/pictures" / picture.name
        assert kept.name in page.read_text("utf-8")
        if os.environ.get("REWRITE_DOCS"):
            shutil.copy(picture, kept)
        assert kept.exists()
