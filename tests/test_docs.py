"""Runs the `python` blocks of the README and the docs: each page's in order, in one namespace and an empty folder."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "samples/README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.S | re.M)


def case(page):
    found = re.search(r"<!-- needs: (.*?) -->", page.read_text())
    needs = ["driver" if each == "cuda" else each for each in found[1].split()] if found else []
    return pytest.param(page, id=page.name, marks=[pytest.mark.needs(*needs), pytest.mark.gpu])


@pytest.mark.parametrize("page", [case(page) for page in PAGES if blocks(page)])
def test_examples_run(page, tmp_path):
    (tmp_path / "page.py").write_text(f"import sys; sys.path.insert(0, {str(ROOT)!r})\n" + "\n".join(blocks(page)))
    result = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True, timeout=110)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.S | re.M)
    targets = [link.partition("#")[0] for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose)]
    assert [target for target in targets if target and not (page.parent / target).exists()] == []
