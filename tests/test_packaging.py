"""The wheel holds everything, and works away from the checkout, under another name too."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
USE = """
import vendored as gpu
with gpu.Bridge(route="cpu") as bridge:
    x = bridge.array([1, 2], "i4")
    with bridge.record() as work:
        work.launch(bridge.module(source="__global__ void k(int *x) { x[threadIdx.x] *= 3; }").function(), 1, 2, x)
    work.submit()
    print(x.numpy().tolist(), "gpu" in __import__("sys").modules)
"""


@pytest.mark.needs("build", "hatchling")
def test_the_wheel_is_complete_and_can_be_vendored(tmp_path):
    subprocess.run([sys.executable, "-m", "build", "-wn", "-o", tmp_path, ROOT], check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path)
        packed = {name for name in wheel.namelist() if name.startswith("gpu/")}
    files = (path for path in (ROOT / "gpu").rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    assert packed == {path.relative_to(ROOT).as_posix() for path in files}
    (tmp_path / "gpu").rename(tmp_path / "vendored")
    environment = {**os.environ, "PYTHONPATH": str(tmp_path)}
    result = subprocess.run([sys.executable, "-c", USE], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.stdout == "[3, 6] False\n", result.stderr


def test_a_bridge_imports_no_package_that_it_may_never_need():
    script = "import sys; before = {*sys.modules}; from gpu import Bridge; print(*sys.modules.keys() - before)"
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True).split()
    assert {name.split(".")[0] for name in loaded} - sys.stdlib_module_names <= {"gpu", "numpy", "safetensors"}
