"""What users read and what their type checker sees. tests/test_docs.py runs the reference's examples."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent

PROGRAM = """
import gpu

bridge = gpu.Bridge(route="auto")
gpu.Brigde  # wrong
gpu.Bridge(route="strem")  # wrong
gpu.Bridge(route=bridge.route)
gpu.testing.mesure  # wrong
x = bridge.empty(4, "f4", memory="hots")  # wrong
x.address("vulcan")  # wrong

def scale(work: gpu.Recording | gpu.InlineRecording, kernel: gpu.Function, gain: gpu.Param, route: gpu.Route) -> None:
    work.launch(kernel, 1, 4, x, gain, route=route)
    work.launch(kernel, 1, 4, x, gain, route="auto")  # wrong
"""


@pytest.fixture(scope="module")
def reference():
    pytest.importorskip("griffe")
    from tools import reference

    return reference


def test_the_reference_is_current_and_names_only_public_types(reference, caplog):
    made = reference.Reference()
    page = made.page()
    assert not made.unexported, "export these, or keep them out of public signatures"
    assert not caplog.messages
    assert page == reference.PAGE.read_text(encoding="utf-8"), "run python -m tools.reference"


def test_a_private_type_and_a_misspelt_argument_are_noticed(reference, tmp_path, caplog):
    (tmp_path / "gpu").mkdir()
    source = (
        '"""Doc."""\n__all__ = ["f"]\nclass Hidden: ...\ndef f(x: Hidden):\n  """Doc.\n\n  Args:\n    y: Odd.\n  """'
    )
    (tmp_path / "gpu/__init__.py").write_text(source)
    made = reference.Reference(tmp_path, ["gpu"])
    made.page()
    assert made.unexported == {"gpu.Hidden"}
    assert any("'y'" in message for message in caplog.messages)


def test_the_references_own_links_have_headings():
    page = (ROOT / "docs/reference.md").read_text(encoding="utf-8")
    headings = {name.replace(".", "").lower() for name in re.findall(r"^#+ (\S+)$", page, re.M)}
    assert set(re.findall(r"\]\(#(\w+)\)", page)) - headings == set()


@pytest.mark.needs("mypy")
def test_mypy_finds_misspelt_names_and_choices_and_nothing_else(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", tmp_path / "program.py"]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    wrong = {number for number, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")}
    assert set(map(int, re.findall(r"program.py:(\d+): error", output))) == wrong, output
