"""Pictures as people have them, into and out of images."""

import io
from pathlib import Path

import numpy as np
import PIL.Image
import pytest

import gpu

from .helpers import recorded, run

PACKAGE = Path(gpu.__file__).parent


def noise(shape, dtype="u1"):
    values = np.random.default_rng(1).random(shape)
    return (values if np.dtype(dtype).kind == "f" else values * 120).astype(dtype)


def with_alpha(colours, one):
    return np.concatenate([colours, np.full_like(colours[..., :1], one)], -1)


@pytest.fixture(params=["host", "buffer", "unaligned buffer", pytest.param("cuda", marks=pytest.mark.needs("driver"))])
def place(request, bridge):
    """Puts an array where a user may have it."""

    def put(array):
        if request.param == "cuda":
            memory = bridge.context.empty(array.shape, array.dtype)
            memory.write(np.ascontiguousarray(array))
            request.addfinalizer(memory.close)
            return memory
        if request.param == "unaligned buffer":
            return bridge.array(np.concatenate([array.flat[:1], array.ravel()]))[1:].reshape(array.shape)
        return array if request.param == "host" else bridge.array(array)

    return put


def test_writes_take_three_channels_and_channels_first(bridge, place):
    for format, one in [("rgba8", 255), ("rgba8_snorm", 127), ("rgba16f", 1), ("rgba32f", 1), ("rgba16ui", 1)]:
        image = bridge.image(width=7, height=5, format=format)
        colours, full = noise((5, 7, 3), image.dtype), noise((5, 7, 4), image.dtype)
        for given, expected in [
            (colours, with_alpha(colours, one)),
            (full.transpose(2, 0, 1), full),
            (colours.transpose(2, 0, 1)[None], with_alpha(colours, one)),
        ]:
            image.write(place(given))
            np.testing.assert_array_equal(image.numpy(), expected)


def test_a_batch_with_channels_first_fills_layers(bridge, place):
    image, batch = bridge.image(width=7, height=5, layers=2, format="rg8"), noise((2, 2, 5, 7))
    image.write(place(batch))
    np.testing.assert_array_equal(image.numpy(), batch.transpose(0, 2, 3, 1))


def test_a_layout_settles_an_ambiguous_write(bridge):
    image, cube = bridge.image(width=3, height=3), noise((3, 3, 3))
    with pytest.raises(gpu.ArgumentError, match="layout='chw'"):
        image.write(cube)
    image.write(cube, layout="chw")
    np.testing.assert_array_equal(image.numpy()[..., :3], cube.transpose(1, 2, 0))
    image, cube = bridge.image(width=4, height=4), noise((4, 4, 4))
    for layout, expected in [(None, cube), ("hwc", cube), ("chw", cube.transpose(1, 2, 0))]:
        image.write(cube, layout=layout)
        np.testing.assert_array_equal(image.numpy(), expected)


@pytest.mark.needs("torch")
def test_a_strided_tensor_is_written(bridge, route):
    import torch

    device = "cuda" if route != "cpu" and torch.cuda.is_available() else "cpu"
    tensor = torch.rand(3, 10, 14, device=device, requires_grad=True)[:, ::2, ::2]
    image = bridge.image(tensor)
    assert image.format == "rgba32f"
    np.testing.assert_array_equal(image.numpy(), with_alpha(tensor.detach().permute(1, 2, 0).cpu().numpy(), 1))


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1)], ids=["hwc", "chw"])
def test_blits_take_and_give_three_channels(bridge, order):
    colours, image = noise((5, 7, 3)), bridge.image(width=14, height=10)
    floats = bridge.array((colours / 255).astype("f4").transpose(order))
    padded = bridge.array(np.full(colours.size + 2, 200, "u1"))
    with bridge.record() as work:
        work.blit(src=floats, dst=image, filter="nearest")
        work.blit(src=image, dst=padded[1:-1].reshape(floats.shape), filter="nearest")
    work.submit()
    np.testing.assert_array_equal(image.numpy(), with_alpha(colours, 255).repeat(2, 0).repeat(2, 1))
    np.testing.assert_array_equal(padded.numpy(), [200, *colours.transpose(order).flat, 200])


def test_a_blit_turns_layers_into_a_networks_batch(bridge):
    pixels, batch = noise((3, 5, 7, 4)), bridge.empty((3, 3, 5, 7), "f2")
    run(bridge, "blit", src=bridge.image(pixels), dst=batch)
    np.testing.assert_allclose(batch.numpy(), pixels[..., :3].transpose(0, 3, 1, 2) / 255, atol=1e-3)


def test_a_blit_is_told_a_layout_that_could_be_either(bridge):
    values, image = noise((3, 5, 4)), bridge.image(width=5, height=3)
    with pytest.raises(gpu.ArgumentError, match="give layout='chw' or layout='hwc'"):
        run(bridge, "blit", src=bridge.array(values), dst=image)
    run(bridge, "blit", src=bridge.array(values), dst=image, layout="hwc")
    np.testing.assert_array_equal(image.numpy(), values)
    image = bridge.image(width=4, height=5)
    run(bridge, "blit", src=bridge.array(values), dst=image, layout="chw")
    np.testing.assert_array_equal(image.numpy()[..., :3], values.transpose(1, 2, 0))


def test_a_refused_blit_leaves_no_step(bridge):
    with bridge.record() as work, pytest.raises(gpu.ArgumentError, match="filter"):
        work.blit(src=bridge.zeros((3, 5, 7), "u1"), dst=bridge.image(width=7, height=5), filter="cubic")
    assert "0 steps" in repr(work)


@pytest.mark.parametrize(
    "place", ["host", "buffer", pytest.param("cuda", marks=pytest.mark.needs("cuda"))], indirect=True
)
def test_an_image_from_an_array(bridge, place):
    for array, format in [(noise((5, 7)), "r8"), (noise((5, 7, 2), "f2"), "rg16f"), (noise((5, 7), "i4"), "r32i")]:
        image = bridge.image(place(array))
        assert image.format == format
        np.testing.assert_array_equal(image.numpy().squeeze(), array)
    colours = noise((8, 6, 3))
    image = bridge.image(place((colours / 255).astype("f4").transpose(2, 0, 1)), format="rgba8", levels=2)
    np.testing.assert_array_equal(image.numpy(), with_alpha(colours, 255))
    np.testing.assert_allclose(image.level(1).numpy()[..., :3], colours.reshape(4, 2, 3, 2, 3).mean((1, 3)), atol=1)


@pytest.mark.parametrize("format", [None, "bgra8", "rgba8_srgb", "rgba16f"])
def test_a_file_comes_back_as_it_went_in(bridge, format, tmp_path):
    pixels = noise((3, 7, 4))
    PIL.Image.fromarray(pixels).save(tmp_path / "in.png")
    bridge.image(tmp_path / "in.png", format=format).save(tmp_path / "été.PNG")
    np.testing.assert_array_equal(PIL.Image.open(tmp_path / "été.PNG"), pixels)


def test_files_of_other_kinds(bridge, tmp_path):
    deep, colours, turned = noise((5, 7), "u2") * 500, noise((5, 7, 3)), PIL.Image.Exif()
    PIL.Image.fromarray(deep).save(tmp_path / "deep.png")
    np.testing.assert_array_equal(bridge.image(str(tmp_path / "deep.png")).numpy()[..., 0], deep)
    turned[0x0112] = 6
    PIL.Image.fromarray(colours).save(tmp_path / "turned.png", exif=turned)
    np.testing.assert_array_equal(bridge.image(tmp_path / "turned.png").numpy()[..., :3], np.rot90(colours, -1))
    palette = PIL.Image.fromarray(colours).quantize()
    np.testing.assert_array_equal(bridge.image(palette).numpy(), palette.convert("RGBA"))
    np.testing.assert_array_equal(bridge.image(palette, format="r8").numpy()[..., 0], palette.convert("L"))


def test_saving_scales_numbers_and_lays_out_layers(bridge, tmp_path):
    def saved(image, name="out.png", **options):
        image.save(tmp_path / name, **options)
        return np.asarray(PIL.Image.open(tmp_path / name)).tolist()

    assert saved(bridge.image(np.float32([[-1, 0.2, 7, np.nan, np.inf]]))) == [[0, 51, 255, 0, 255]]
    assert saved(bridge.image(np.int32([[10, 12, 20]])), limits=(20, 10)) == [[255, 204, 0]]
    assert saved(bridge.image(np.uint8([1, 2, 3]).reshape(3, 1, 1, 1))) == [[1, 2], [3, 0]]
    clear = bridge.image(np.uint8([[[90, 90, 90, 0]]]), layout="hwc")
    assert saved(clear) == [[[90, 90, 90, 0]]]
    assert saved(clear, alpha=False) == saved(clear, "out.jpg") == [[[90, 90, 90]]]


def test_a_notebook_gets_a_picture_or_else_the_repr(bridge):
    pixels = noise((5, 7, 4))
    image = bridge.image(pixels)
    np.testing.assert_array_equal(PIL.Image.open(io.BytesIO(image._repr_png_())), pixels[..., :3])
    image.close()
    assert image._repr_png_() is None
    assert bridge.image(width=2, height=2, format="r32ui")._repr_png_() is None


def test_what_is_refused(bridge, tmp_path):
    image = bridge.image(width=7, height=5)
    (text := tmp_path / "text.png").write_text("no picture")
    for words, misuse in {
        "No such file": lambda: bridge.image(tmp_path / "none.png"),
        "text.png' as a picture": lambda: bridge.image(text),
        "needs width= and height=": lambda: bridge.image(width=4),
        "to scale it, blit": lambda: bridge.image(noise((5, 7)), width=9),
        "1, 2, 3 or 4 channels": lambda: bridge.image(noise((5, 7, 9))),
        "first or last": lambda: bridge.image(noise((3, 7, 4))),
        "convert the data to uint8": lambda: bridge.image(np.ones((5, 7), bool)),
        "takes 3 or 4 channels": lambda: bridge.image(noise((5, 7), "f4"), format="rgba8"),
        "layout must be": lambda: image.write(noise((5, 7, 3)), layout="CHW"),
        "as layout='chw' says": lambda: image.write(noise((5, 7, 4)), layout="chw"),
        "holds uint8, not float32": lambda: image.write(noise((3, 5, 7), "f4")),
        "give layout=": lambda: recorded(bridge, "blit", src=bridge.zeros((3, 5, 3), "u1"), dst=image),
        "suffix": lambda: image.save(tmp_path / "frame"),
        "cannot write": lambda: image.save(tmp_path / "nowhere/frame.png"),
        "limits=": lambda: bridge.image(noise((5, 7), "u4")).save(text),
        "two different": lambda: image.save(text, limits=(1, 1)),
    }.items():
        with pytest.raises(gpu.ArgumentError, match=words):
            misuse()
    assert text.read_text() == "no picture"


def test_the_shader_that_repacks_was_built_from_its_source():
    source = PACKAGE / "interop/recording/repack.comp"
    assert source.read_bytes() in source.with_suffix(".spv").read_bytes()
