import ml_dtypes
import numpy as np
import pytest
from PIL import Image

import gpu
from gpu.testing import CheckError, assert_close

RECORD = np.dtype([("id", "u1"), ("position", "f4", 3), ("mass", ml_dtypes.bfloat16)], align=True)


def report(*arguments, **options):
    with pytest.raises(CheckError) as caught:
        assert_close(*arguments, **options)
    return str(caught.value)


def test_the_report_counts_and_names_the_worst(bridge):
    expected = np.ones((4, 5), "f4")
    data = expected.copy()
    data[1, 2], data[3, 0], data[3, 4] = 1.25, 3, np.nan
    text = report(bridge.array(data, label="y"), bridge.array(expected))
    assert "Buffer 'y'" in text and "3 of 20 elements differ (15.00%), the first at [1, 2]" in text
    assert "worst at [3, 0]: 3.0, expected 1.0 (off by 2, relative 2, 12,582,912 ULPs" in text
    assert "1 with NaN or infinity, the first at [3, 4]" in text


def test_absolute_and_relative_tolerances():
    assert_close(np.float32([1 + 1e-6]), [1])
    assert "1 of 1" in report(np.float32([1 + 1e-6]), [1], atol=0)
    assert_close([1.5, 101], [1, 100], atol=0.5, rtol=0.005)
    assert "worst at [0]" in report([1.5, 101], [1, 100], rtol=0.02)
    assert "worst at [1]" in report([1.5, 101], [1, 100], atol=0.5)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn])
def test_ulps_are_steps_of_the_result_type(dtype):
    expected = np.array([1, -2, 0], dtype)
    bits = f"u{expected.itemsize}"
    actual = (expected.view(bits) + np.array([2, 1, 2], bits)).view(dtype)
    assert_close(actual, expected, ulps=2)
    assert "2 of 3" in report(actual, expected, ulps=1)
    assert "4 ULPs" in report(actual[2:], -actual[2:], ulps=3)
    assert_close(np.array([0.1, -0.0], dtype), [0.1, 0], ulps=0)


def test_nan_and_infinity():
    assert "equal_nan=True" in report([np.nan], [np.nan])
    assert_close([np.nan, np.inf], [np.nan, np.inf], equal_nan=True)
    for actual, expected in [(np.inf, -np.inf), (np.nan, 1), (1, np.nan), (1, np.inf), (np.inf, 1e308)]:
        assert "NaN or infinity" in report([actual], [expected], equal_nan=True, rtol=1, ulps=9)


def test_integers_are_exact_at_any_size():
    assert "off by 1," in report(np.uint64([2**64 - 1]), np.uint64([2**64 - 2]))
    assert "off by 1.84e+19" in report(np.int64([-(2**63)]), np.int64([2**63 - 1]), atol=1)
    assert "off by 255" in report(np.uint8([0]), np.uint8([255]), atol=1)
    assert_close(np.uint8([3, 5]), 4, ulps=1)
    assert "1 of 2" in report([True, False], True)


def test_records_and_complex_numbers_go_by_part():
    expected = np.zeros(3, RECORD)
    actual = expected.copy()
    actual.view("u1")[1] = 9
    assert_close(actual, expected)
    actual["position"][2, 1] = 1
    assert "position: worst at [2, 1]" in report(actual, expected)
    assert "imag: worst" in report(np.complex64([1 + 1j]), [1])


def test_shapes_must_agree():
    assert "has shape (2, 3), expected (3,)" in report(np.zeros((2, 3)), np.zeros(3))
    assert_close(np.zeros((0, 3)), np.zeros((0, 3)))
    assert_close(np.arange(6, dtype=">f4").reshape(2, 3).T, [[0, 3], [1, 4], [2, 5]], ulps=0)
    assert "1 of 1" in report(1.0, 2.0)


@pytest.mark.parametrize(
    ("expected", "options", "words"),
    [
        (0, {"atol": -1}, "atol must"),
        (0, {"rtol": np.nan}, "rtol must"),
        (0, {"ulps": 0.5}, "ulps must"),
        (0, {"update": True}, "must be a path"),
        (0, {"diff": "x.png"}, "height × width"),
        (None, {}, "only numbers"),
        (np.zeros(2, RECORD), {}, "fields differ"),
        ("x.png", {}, "use .npy"),
    ],
)
def test_bad_arguments(expected, options, words):
    with pytest.raises(gpu.ArgumentError, match=words):
        assert_close(np.zeros(2), expected, **options)


@pytest.mark.parametrize(
    ("format", "suffix"), [("rgba8", "png"), ("bgra8", "png"), ("r8", "png"), ("rg8", "png"), ("rgba16f", "npy")]
)
def test_an_images_golden_file(bridge, tmp_path, format, suffix):
    image, golden = bridge.image(width=5, height=3, format=format), tmp_path / "new" / "é frame"
    pixels = np.arange(np.prod(image.shape)).reshape(image.shape).astype(image.dtype)
    image.write(pixels)
    assert "--gpu-update-golden" in report(image, golden)
    assert_close(image, golden, update=True)
    assert_close(image, golden)
    if format in ("rgba8", "bgra8"):
        assert (
            np.asarray(Image.open(f"{golden}.png"))[0, 0].tolist() == {"r": [0, 1, 2, 3], "b": [2, 1, 0, 3]}[format[0]]
        )

    pixels[1, 4, 0] += 2
    image.write(pixels)
    assert f"{golden}.diff.png" in report(image, golden, atol=1)
    picture = np.asarray(Image.open(f"{golden}.diff.png"))
    assert picture.shape == (3, 5, 3) and np.argwhere(picture[..., 0] == 255).tolist() == [[1, 4]]
    assert_close(image, f"{golden}.actual.{suffix}", atol=0)
    assert_close(image, golden, update=True)
    assert [path.name for path in golden.parent.iterdir()] == [f"é frame.{suffix}"]


@pytest.mark.parametrize("dtype", ["i2", ml_dtypes.bfloat16, ml_dtypes.float8_e5m2, RECORD], ids=str)
def test_the_environment_updates_only_what_differs(tmp_path, monkeypatch, dtype):
    path = tmp_path / "data.npy"
    path.write_bytes(b"damaged")
    monkeypatch.setenv("VKCUDA_UPDATE_GOLDEN", "1")
    assert_close(np.ones(3, dtype), path)
    assert_close(np.zeros(3, dtype), path, atol=1)
    assert_close(np.ones(3, dtype), path, update=False)
    assert "3 of 3" in report(np.zeros(3, dtype), path, update=False)


def test_unwritten_data_never_becomes_golden(checked, tmp_path):
    assert "never written" in report(checked.empty(4, "f4"), tmp_path / "x", update=True)
    assert not list(tmp_path.iterdir())


def test_golden_files_that_cannot_serve(tmp_path):
    np.save(tmp_path / "pickle.npy", np.array([{}]), allow_pickle=True)
    (tmp_path / "text.png").write_text("no picture")
    Image.new("RGB", (2, 2), "red").save(tmp_path / "colour.png")
    for name, words in [("pickle.npy", "allow_pickle"), ("text.png", "cannot be read"), ("colour.png", "do not fit")]:
        with pytest.raises(gpu.ArgumentError, match=words):
            assert_close(np.zeros((2, 2), "u1"), tmp_path / name)
    with pytest.raises(gpu.ArgumentError, match=r"cannot write .*Not a directory"):
        assert_close([1], tmp_path / "text.png" / "x.npy", update=True)
    assert_close(np.full((2, 2, 4), (255, 0, 0, 255), "u1"), tmp_path / "colour.png")


def test_a_picture_of_layers_against_an_array(tmp_path):
    actual = np.zeros((2, 3, 4, 1), "f4")
    actual[1, 0, 2] = np.inf
    report(actual, 0, diff=tmp_path / "diff.png")
    assert np.argwhere(np.asarray(Image.open(tmp_path / "diff.png"))[..., 0]).tolist() == [[3, 2]]


@pytest.mark.needs("cuda", "torch", "cupy")
def test_cuda_tensors_are_copied_to_the_host():
    import cupy
    import torch

    assert_close(torch.arange(4.0, device="cuda").bfloat16(), cupy.arange(4))
    assert "3 of 4" in report(cupy.arange(4), torch.zeros(4, device="cuda"))
