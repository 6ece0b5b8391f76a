import numpy as np
import pytest
from PIL import Image

import gpu
from gpu._cli import _demo

CURVE = "now[i] - before[i] + stiffness[i] * curvature"


@pytest.fixture
def edit(monkeypatch, tmp_path):
    def replace(name, old, new):
        original = getattr(_demo, name)
        assert old in original.read_text()
        (tmp_path / original.name).write_text(original.read_text().replace(old, new))
        monkeypatch.setattr(_demo, name, tmp_path / original.name)

    return replace


def test_the_demo_agrees_with_numpy_and_draws_the_wave(on_route, route):
    result = on_route("demo --frames 6 --json", ["-o", "été 1.PNG"])
    report = result.json
    assert result.status == 0 and report["ok"] and report["route"] == route and report["seconds_per_frame"] > 0
    with Image.open("été 1.PNG") as picture:
        pixels = np.asarray(picture)
    assert pixels.shape == (480, 960, 3)
    assert pixels[250, 450].min() > 200 > 40 > pixels[5, 955].max()  # the lamp, and a corner that is still dark


def test_without_a_gpu_the_demo_says_so(vkcuda, tmp_path):
    if gpu.cuda.devices():
        pytest.skip("needs a machine without a GPU")
    result = vkcuda("demo --frames 1")
    assert result.status == 0 and "taking the cpu route" in result.err
    assert "not on a GPU" in result.out and "a frame" in result.out and "agrees with NumPy" in result.out
    assert (tmp_path / "vkcuda-demo.png").is_file()
    assert vkcuda("demo --route stream").status == 3


@pytest.mark.needs("cuda")
def test_the_whole_demo_takes_the_gpu(vkcuda):
    result = vkcuda("demo --json")
    assert result.status == 0 and "cpu route" not in result.err
    assert result.json["route"] != "cpu" and result.json["device"] in {each.name for each in gpu.vk.devices()}


def test_fused_arithmetic_passes(vkcuda, edit):
    edit("KERNEL", CURVE, "fmaf(stiffness[i], curvature, now[i] - before[i])")
    assert vkcuda("demo --frames 6").status == 0


@pytest.mark.parametrize(
    ("name", "old", "new", "wrong"),
    [
        ("KERNEL", CURVE, CURVE + " * 1.001f", "wave"),
        ("KERNEL", "drive : 0.0f", "drive / 0.0f : 0.0f", "wave"),
        ("SHADER", "exposure[i] * fade + ", "", "exposure"),
    ],
    ids=["slightly fast", "not a number", "only the last frame"],
)
def test_a_wrong_result_fails(vkcuda, edit, name, old, new, wrong):
    edit(name, old, new)
    result = vkcuda("demo --frames 4 --json")
    assert result.status == 1 and result.json["errors"][wrong] > result.json["tolerance"]
