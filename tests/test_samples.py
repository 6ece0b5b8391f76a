"""Every sample runs as a user would run it. Each checks its own answer, and says so last."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import PIL.Image
import pytest

from tests.support import standin

ROOT = Path(__file__).parent.parent
PICTURES = {
    "one_buffer": 0,
    "one_buffer_torch": 0,
    "one_buffer_vulkan": 0,
    "wave_mesh": 3,
    "image_filter": 1,
    "two_processes": 1,
    "training": 1,
    "neural_texture": 1,
    "renderer": 1,
    "splats": 1,
    "policy": 1,
    "triton_attention": 0,
    "slangpy_denoiser": 1,
    "onnx_upscaler": 1,
    "warp_cloth": 1,
    "radiance_cache": 1,
}
WITH_PACKAGE = {"PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))}
ON_A_GPU = pytest.mark.needs("cuda")
SAMPLES = pytest.mark.skipif(standin.active(), reason="the stand-in driver has no textures")
# SlangPy prints this for each extension of its own device that is newer than the validation layer.
NEWER_THAN_THE_LAYER = re.compile(r".*driver: warning: .*\nValidation Warning: .* not supported by this layer\..*\n\n")


def run(name, out, *options, prefix=()):
    command = [*prefix, sys.executable, "-m", f"samples.{name}", "--out", out, *options]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=180)
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-4000:]
    assert "Traceback" not in result.stderr and "ResourceWarning" not in result.stderr, result.stderr
    assert "Validation Error" not in result.stdout, result.stdout
    pictures = list(out.glob("*.png"))
    assert len(pictures) == PICTURES[name]
    for path in pictures:
        with PIL.Image.open(path) as picture:
            assert np.asarray(picture).std() > 5, f"{path.name} is blank"
    return NEWER_THAN_THE_LAYER.sub("", result.stdout).splitlines()


def assert_checked(lines, route=""):
    assert f", route {route}" in lines[0] and lines[0].endswith("validation on"), lines
    assert lines[-1].startswith("Checked: "), lines


# Only the test layer offers the nv route, and it must be told to from inside the process.
@pytest.mark.routes("nvx", "stream", "cpu")
@pytest.mark.parametrize(
    "name",
    ["one_buffer", "wave_mesh", "two_processes", "renderer", "splats", pytest.param("image_filter", marks=SAMPLES)],
)
def test_on_each_route(name, route, tmp_path):
    assert_checked(run(name, tmp_path, "--route", route), route)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("one_buffer_vulkan", marks=ON_A_GPU),
        pytest.param("one_buffer_torch", marks=pytest.mark.needs("torch")),
        pytest.param("training", marks=pytest.mark.needs("torch")),
        pytest.param("neural_texture", marks=pytest.mark.needs("torch")),
        pytest.param("policy", marks=pytest.mark.needs("torch")),
        pytest.param("radiance_cache", marks=pytest.mark.needs("torch")),
        pytest.param("warp_cloth", marks=pytest.mark.needs("warp")),
        pytest.param("triton_attention", marks=pytest.mark.needs("cuda", "torch", "triton")),
        pytest.param("slangpy_denoiser", marks=pytest.mark.needs("cuda", "torch", "triton", "slangpy")),
    ],
)
def test_on_the_best_route(name, tmp_path, request):
    lines = run(name, tmp_path)
    assert_checked(lines)
    if request.config.getoption("--require-gpu"):
        assert ", route nv" in lines[0]


@pytest.mark.needs("torch", "triton", "onnx")
@pytest.mark.routes("cpu", "nvx")
def test_the_upscaler_and_the_engine_that_ships_it(route, tmp_path):
    assert_checked(run("onnx_upscaler", tmp_path, "--route", route), route)
    settings = [f"-DPYTHON={sys.executable}", f"-DMODEL={tmp_path / 'upscaler.onnx'}"]
    for words in (["-S", ROOT / "samples/engine", "-B", tmp_path, *settings], ["--build", tmp_path]):
        result = subprocess.run(["cmake", *words], capture_output=True, text=True, env=os.environ | WITH_PACKAGE)
        assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-3000:]
    result = subprocess.run(["./engine", "upscaler.bin", "engine.ppm"], cwd=tmp_path, capture_output=True, text=True)
    if route == "cpu":
        assert result.returncode == 1 and "it needs to be NVIDIA's" in result.stderr
    else:
        assert result.stdout.splitlines()[-1].startswith("Checked: "), result.stdout + result.stderr
        assert PIL.Image.open(tmp_path / "engine.ppm").size == (1280, 720)


@pytest.mark.routes("cpu")
@pytest.mark.parametrize("name", ["one_buffer_vulkan", "triton_attention"])
def test_those_that_need_a_gpu_say_so(name, route, tmp_path):
    assert run(name, tmp_path, "--route", route)[-1].startswith("Stopping here: this needs an NVIDIA GPU")


@pytest.mark.needs("glfw", "rendercanvas")
@pytest.mark.routes("cpu")
@pytest.mark.skipif(not shutil.which("xvfb-run"), reason="needs Xvfb")
@pytest.mark.parametrize(
    ("name", "frames"),
    [("renderer", "10"), ("splats", "2"), pytest.param("onnx_upscaler", "3", marks=pytest.mark.needs("torch", "onnx"))],
)
def test_in_a_window(name, frames, route, tmp_path):
    prefix = ["xvfb-run", "-a", "env", "PYTHONWARNINGS=error:llvmpipe"]  # which would say that frames are read back
    lines = run(name, tmp_path, "--route", route, "--window", "--frames", frames, prefix=prefix)
    assert_checked(lines, route)


@pytest.mark.needs("cuda", "torch", "triton")
@pytest.mark.parametrize("way", ["ours", "eager", "default"])
def test_the_benchmark_of_the_policy_step_checks_its_results(way):
    script = f"from benchmarks.cases import rovers; assert next(rovers.step({way!r})) > 0"
    result = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True, timeout=180)
    assert result.returncode == 0, result.stderr[-4000:]


def test_every_sample_is_run_and_listed():
    folder = ROOT / "samples"
    found = {path.stem for path in folder.glob("*.py") if '__name__ == "__main__"' in path.read_text()}
    found |= {path.parent.name for path in folder.glob("*/__main__.py")}
    assert found == set(PICTURES)
    assert all(f"[`{name}`]" in (folder / "README.md").read_text() for name in found)
