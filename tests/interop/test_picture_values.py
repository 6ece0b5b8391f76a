"""A picture's values arrive whole, or are refused."""

import io
import struct
import zlib

import numpy as np
import PIL.Image
import png
import pytest

import gpu

DEEP = np.random.default_rng(2).integers(0, 1 << 16, (5, 7, 4), "u2")


def write_png(path, pixels, **options):
    height, width, channels = pixels.shape
    writer = png.Writer(width, height, greyscale=channels < 3, alpha=channels % 2 == 0, bitdepth=16, **options)
    with open(path, "wb") as file:
        writer.write(file, pixels.reshape(height, -1).tolist())
    return path


def as_rgba(pixels):
    channels = pixels.shape[-1]
    alpha = np.full_like(pixels[..., 0], 65535) if channels % 2 else pixels[..., -1]
    return np.dstack([pixels[..., [0, 0, 0] if channels < 3 else [0, 1, 2]], alpha])


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_a_png_keeps_its_16_bits(bridge, tmp_path, channels):
    pixels = DEEP[..., :channels]
    path, rgba = write_png(tmp_path / "in.png", pixels, interlace=channels == 3), as_rgba(pixels)
    np.testing.assert_array_equal(bridge.image(path).numpy(), pixels if channels == 1 else rgba)
    for format in ("rgba16", "rgba16ui"):
        np.testing.assert_array_equal(bridge.image(path, format=format).numpy(), rgba)
    np.testing.assert_allclose(bridge.image(path, format="rgba32f").numpy(), rgba / 65535, atol=1e-6)
    for format in ("rgba8", "rgba8_srgb"):
        np.testing.assert_array_equal(bridge.image(path, format=format).numpy(), rgba >> 8)
    grey = bridge.image(path, format="r16").numpy()[..., 0]
    np.testing.assert_allclose(grey, rgba[..., :3] @ [0.299, 0.587, 0.114], atol=0.51)


def test_one_written_byte_by_byte_with_a_clear_colour_and_a_turn(bridge, tmp_path):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    (turned := PIL.Image.Exif())[0x112] = 8
    (path := tmp_path / "in.png").write_bytes(
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR", struct.pack(">IIBBBBB", 2, 1, 16, 2, 0, 0, 0))
        + chunk(b"tRNS", struct.pack(">3H", 1, 200, 3))
        + chunk(b"eXIf", turned.tobytes().removeprefix(b"Exif\0\0"))
        + chunk(b"IDAT", zlib.compress(b"\0" + struct.pack(">6H", 40000, 200, 65535, 1, 200, 3)))
        + chunk(b"IEND", b"")
    )
    assert bridge.image(path).numpy().tolist() == [[[1, 200, 3, 0]], [[40000, 200, 65535, 65535]]]
    path.write_bytes(path.read_bytes()[:-24])
    with pytest.raises(gpu.ArgumentError, match="as a picture"):
        bridge.image(path)


@pytest.mark.parametrize("suffix", ["png", "pgm", "tif"])
def test_grey_of_16_bits_goes_out_and_comes_back(bridge, tmp_path, suffix):
    bridge.image(DEEP[..., 0]).save(path := tmp_path / f"grey.{suffix}")
    np.testing.assert_array_equal(PIL.Image.open(path), DEEP[..., 0])
    assert bridge.image(path).format == "r16"
    np.testing.assert_array_equal(bridge.image(path).numpy(), DEEP[..., :1])
    np.testing.assert_array_equal(bridge.image(path, format="rgba8_srgb").numpy(), as_rgba(DEEP[..., :1]) >> 8)


def test_saving_keeps_16_bits_of_colour(bridge, tmp_path):
    image = bridge.image(DEEP)
    for alpha in (True, False):
        image.save(path := tmp_path / "out.png", alpha=alpha)
        np.testing.assert_array_equal(
            list(png.Reader(bytes=path.read_bytes()).read()[2]), DEEP[..., : 3 + alpha].reshape(5, -1)
        )
    image.save(path := tmp_path / "out.bmp", alpha=False)
    np.testing.assert_array_equal(PIL.Image.open(path), np.rint(DEEP[..., :3] / 257))
    assert PIL.Image.open(io.BytesIO(image._repr_png_())).mode == "RGB"
    with pytest.raises(gpu.ArgumentError, match=r"only as \.png"):
        image.save(tmp_path / "out.tif")


def test_deep_colour_that_cannot_be_read_whole_is_refused(bridge, tmp_path):
    samples = DEEP[..., :3].astype("<u2").tobytes()
    tags = [(256, 1, 7), (257, 1, 5), (258, 3, 8), (262, 1, 2), (273, 1, 14), (277, 1, 3), (279, 1, len(samples))]
    directory = struct.pack("<H", len(tags)) + b"".join(struct.pack("<HHII", tag, 3, *rest) for tag, *rest in tags)
    files = {
        "in.tif": b"II*\0" + struct.pack("<I3H", 14 + len(samples), 16, 16, 16) + samples + directory + bytes(4),
        "in.ppm": b"P6 7 5 65535\n" + DEEP[..., :3].astype(">u2").tobytes(),
    }
    for name, content in files.items():
        (path := tmp_path / name).write_bytes(content)
        with pytest.raises(gpu.ArgumentError, match="format='rgba8'"):
            bridge.image(path)
        np.testing.assert_allclose(bridge.image(path, format="rgba8").numpy()[..., :3], DEEP[..., :3] / 257, atol=1)


@pytest.mark.parametrize("suffix", ["pbm", "pgm", "ppm", "tif", "sgi", "gif", "bmp", "png"])
def test_files_of_8_bits_or_fewer_are_not_taken_for_deep_ones(bridge, tmp_path, suffix):
    picture = PIL.Image.fromarray(DEEP[..., :3].astype("u1")).convert({"pbm": "1", "pgm": "L"}.get(suffix, "RGB"))
    picture.save(path := tmp_path / f"in.{suffix}")
    np.testing.assert_array_equal(bridge.image(path).numpy(), PIL.Image.open(path).convert("RGBA"))


@pytest.mark.parametrize("on_gpu", [False, True])
@pytest.mark.parametrize(
    ("dtype", "format", "fitting", "stored", "unfit"),
    [
        ("i4", "r16i", -32768, -32768, 70000),
        ("u2", "r8ui", 255, 255, 256),
        ("f4", "r16f", 65504, 65504, 1e6),
        ("f4", "r8", 1.001, 255, 200),
        ("f2", "r16", 1, 65535, -0.5),
        ("f4", "r8", 0.2, 51, np.nan),
        ("i1", "r8", 127, 255, -5),
    ],
)
def test_a_value_that_the_format_cannot_hold_is_refused(bridge, on_gpu, dtype, format, fitting, stored, unfit):
    place = bridge.array if on_gpu else np.asarray
    assert bridge.image(place(np.array([[0, fitting]], dtype)), format=format).numpy()[0, 1] == stored
    with pytest.raises(gpu.ArgumentError, match="clip them"):
        bridge.image(place(np.array([[0, unfit]], dtype)), format=format)


def test_host_numbers_are_converted_as_for_a_buffer(bridge):
    assert bridge.image([[1, -2]], format="r16i").numpy().ravel().tolist() == [1, -2]
    assert bridge.image(np.array([[1, 258]], ">u2")).numpy().ravel().tolist() == [1, 258]
    for data, format in [([[1e300, 0]], None), ([[1.5, 0]], "r32i"), ([[-1, 0]], "r32ui")]:
        with pytest.raises(gpu.ArgumentError, match="cannot hold"):
            bridge.image(data, format=format)


def test_large_integers_are_saved_with_their_low_bits(bridge, tmp_path):
    bridge.image(np.int32([[0, 1, 5]]) + 10**9).save(path := tmp_path / "out.png", limits=(1e9, 1e9 + 5))
    assert np.asarray(PIL.Image.open(path)).tolist() == [[0, 51, 255]]
