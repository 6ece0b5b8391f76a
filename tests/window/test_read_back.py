"""Canvases that take bitmaps. The offscreen one also shows what each kind of data looks like, on any machine."""

import base64
import io
import os
import subprocess
import sys
import warnings
from pathlib import Path

import ml_dtypes
import numpy as np
import PIL.Image
import pytest

import gpu
from gpu.vk.queues._timeline import wait_for
from gpu.window import _frames
from tests.interop.helpers import latched

ROOT = Path(__file__).parents[2]
PICTURE = np.random.default_rng(0).integers(0, 256, (6, 7, 3), "u1")

pytestmark = pytest.mark.needs("rendercanvas")


@pytest.fixture
def look(bridge):
    """Shows something, and gives the picture without its bars."""
    with gpu.Window(bridge, backend="offscreen", vsync=False, size=(7, 6)) as window:

        def look(data, **options):
            window.show(data, **options)
            window.canvas.set_physical_size(*window._output.frame.shape[1::-1])
            pixels = window.canvas.draw()
            assert pixels[..., 3].min() == 255
            return pixels[..., :3]

        yield look


@pytest.fixture(params=["host", "buffer"])
def place(request, bridge):
    def unaligned(array):
        return bridge.array(np.concatenate([array.flat[:1], array.ravel()]))[1:].reshape(array.shape)

    return np.asarray if request.param == "host" else unaligned


def test_every_shape(look, place):
    grey, with_alpha = PICTURE[..., :1], np.dstack([PICTURE, PICTURE[..., 0]])
    for data, expected in [(PICTURE, PICTURE), (with_alpha, PICTURE), (grey, grey.repeat(3, 2))]:
        for given in (data, data.transpose(2, 0, 1), data.transpose(2, 0, 1)[None]):
            np.testing.assert_array_equal(look(place(given)), expected)
    np.testing.assert_array_equal(look(place(grey[..., 0])), grey.repeat(3, 2))
    cube = PICTURE[:3, :5]
    np.testing.assert_array_equal(look(place(cube), layout="hwc"), cube)
    np.testing.assert_array_equal(look(place(cube), layout="chw"), cube.transpose(1, 2, 0))


def test_a_batch_is_a_grid(look, place):
    batch = np.stack([PICTURE, PICTURE[::-1], 255 - PICTURE])
    expected = np.vstack([np.hstack(batch[:2]), np.hstack([batch[2], 0 * PICTURE])])
    np.testing.assert_array_equal(look(place(batch.transpose(0, 3, 1, 2))), expected)


def test_every_type(look, place):
    floats = [-1, 0, 0.2, 1, 9, np.nan, np.inf, -np.inf, 1e-7]
    cases = [
        (np.array(floats, each), None, [0, 0, 51, 255, 255, 0, 255, 0, 0])
        for each in ("f2", "f4", "f8", ml_dtypes.bfloat16)
    ]
    cases += [
        (np.array([-100, -60, -20, 100], each), (-100, 100), [0, 51, 102, 255])
        for each in ("i1", "i2", "i4", "i8", "f4")
    ]
    cases += [(np.array([0, 20, 200], each), (100, 0), [255, 204, 0]) for each in ("u1", "u2", "u4", "u8")]
    cases += [
        (np.array([False, True]), None, [0, 255]),
        (np.uint16([0, 257 * 9, 65535]), None, [0, 9, 255]),
        (np.float64([1e300, -1e300, 1e-300]), None, [255, 0, 0]),
        (np.int64([-(5 << 40), -(3 << 40), 5 << 40]), (-(5 << 40), 5 << 40), [0, 51, 255]),
    ]
    for values, limits, expected in cases:
        assert look(place(values[None]), limits=limits)[0, :, 1].tolist() == expected, values.dtype


def test_images_of_any_format(look, bridge):
    for format in ("rgba8", "rgba8_srgb", "rgba16f"):
        np.testing.assert_array_equal(look(bridge.image(PICTURE, format=format)), PICTURE)
    np.testing.assert_array_equal(look(bridge.image(PICTURE[..., ::-1], format="bgra8")), PICTURE)
    depth = bridge.image((PICTURE[..., 0] / 255).astype("f4"), format="depth32f")
    np.testing.assert_array_equal(look(depth), PICTURE[..., :1].repeat(3, 2))


def test_a_picture_too_large_for_one_row_of_groups(look, bridge, monkeypatch):
    monkeypatch.setattr("gpu.interop.recording._repacking._ROW", 3)
    large = np.tile(PICTURE, (9, 7, 1))
    np.testing.assert_array_equal(look(bridge.array(large)), large)


@pytest.mark.needs("torch")
def test_a_tensor_may_be_overwritten_at_once(bridge, route):
    import torch

    device = "cuda" if route != "cpu" and torch.cuda.is_available() else "cpu"
    tensor = torch.zeros(PICTURE.shape, device=device).permute(2, 0, 1).requires_grad_()
    with gpu.Window(bridge, backend="offscreen", size=(7, 6), vsync=False) as window:
        for picture in (PICTURE[::-1], PICTURE):  # the second comes too soon to be read back at once
            tensor.data.copy_(torch.from_numpy(picture / 255).permute(2, 0, 1))
            window.show(tensor)
            tensor.data.zero_()
        np.testing.assert_array_equal(window.canvas.draw()[..., :3], PICTURE)


@pytest.mark.needs("cuda")
@pytest.mark.parametrize("library", ["torch", "cupy", "jax.numpy"])
def test_three_lines_show_a_cuda_tensor(library):
    module = pytest.importorskip(library)
    with gpu.Window(backend="offscreen", size=(7, 6), validate=True) as window:
        for picture in (PICTURE[::-1].copy(), PICTURE):
            tensor = module.asarray(picture, **{"device": "cuda"} if library == "torch" else {})
            window.show(tensor.swapaxes(0, 2).swapaxes(1, 2) / 255)
            np.testing.assert_array_equal(window.canvas.draw()[..., :3], picture)
        assert window.reads_back


def test_frames_that_nobody_sees_do_not_pile_up(bridge, monkeypatch):
    data = bridge.array(PICTURE)
    with gpu.Window(backend="offscreen", vsync=False) as window:
        monkeypatch.setattr(window._output, "_take_turn", lambda: False)
        window.show(data)
        bridge.synchronize()
        monkeypatch.setattr(_frames, "wait_for", lambda points, _: wait_for(points, 0))
        with latched(bridge, data):
            window.show(data)
            window.show(data)
            with pytest.raises(gpu.WaitTimeoutError):
                window.show(data)


def test_bars_keep_the_proportions_and_nothing_is_warned_of(bridge):
    with gpu.Window(backend="offscreen", size=(130, 60)) as window, warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        window.show(PICTURE)
        assert not warned and not window.reads_back
        for _ in range(2):
            window.show(bridge.array(PICTURE))
        assert not warned and window.reads_back
        np.testing.assert_array_equal(window.canvas.draw()[..., :3], np.pad(PICTURE, [(0, 0), (3, 3), (0, 0)]))


def test_what_is_refused_leaves_the_window_working(look, bridge):
    for words, data, options in [
        ("give layout=", bridge.array(PICTURE[:3]), {}),
        ("give layout=", PICTURE[:4], {}),
        ("1, 3 or 4 channels", PICTURE[..., :2], {}),
        ("is H×W or C×H×W", PICTURE, {"layout": "chw"}),
        ("does not fit", PICTURE[:0], {}),
        ("does not fit", "picture.png", {}),
        ("limits=", bridge.zeros((6, 7), "i4"), {}),
        ("two different", PICTURE, {"limits": (0, np.inf)}),
        ("not complex64", np.zeros((6, 7), "c8"), {}),
        ("no contents", bridge.image(PICTURE).texture(), {}),
        ("above this device", bridge.zeros((1, 1 << 17), "u1"), {}),
    ]:
        with pytest.raises(gpu.ArgumentError, match=words):
            look(data, **options)
    np.testing.assert_array_equal(look(bridge.array(PICTURE)), PICTURE)
    for words, options in {
        "see show": {"bridge": PICTURE},
        "the width": {"size": (0, 1)},
        "no backend": {"backend": "base_"},
    }.items():
        with pytest.raises(gpu.ArgumentError, match=words):
            gpu.Window(**options)


def run_headless(script, **variables):
    unset = ("DISPLAY", "WAYLAND_DISPLAY", "XDG_RUNTIME_DIR", "RENDERCANVAS_BACKEND", "SSH_CLIENT", "SSH_TTY")
    environment = {name: value for name, value in os.environ.items() if name not in unset} | variables
    return subprocess.run([sys.executable, "-c", script], cwd=ROOT, env=environment, capture_output=True, text=True)


@pytest.mark.needs("glfw")
def test_with_no_display_the_error_has_advice_that_works():
    script = "import gpu; gpu.Window().show([[0.5]])"
    last = run_headless(script).stderr.splitlines()[-1]
    assert "UnavailableError: there is no display" in last and "RENDERCANVAS_BACKEND=offscreen" in last
    result = run_headless(script, RENDERCANVAS_BACKEND="offscreen")
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("package", ["rendercanvas", "glfw"])
def test_without_the_extra_the_error_names_it(package):
    last = run_headless(f"import sys, gpu; sys.modules[{package!r}] = None; gpu.Window()").stderr.splitlines()[-1]
    assert "UnavailableError: a window needs the `window`" in last and "pip install rendercanvas glfw" in last


CELL = """
import numpy as np, gpu
bridge = gpu.Bridge(allow_cpu=True)
window = gpu.Window()
for shade in (0.2, 0.4, 0.8):
    window.show(bridge.array(np.full((3, 24, 48), shade, "f4")))
bridge.image(np.full((5, 6), 7, "u1"))
"""


@pytest.mark.gpu
@pytest.mark.needs("ipykernel", "anywidget", "simplejpeg")
def test_in_a_notebook(tmp_path):
    """A real kernel, with this test in the browser's place."""
    from jupyter_client.manager import KernelManager

    manager = KernelManager(transport="ipc", ip=str(tmp_path / "k"), connection_file=str(tmp_path / "kernel.json"))
    manager.kernel_spec.argv[0] = sys.executable
    manager.start_kernel(cwd=ROOT, env={**os.environ, "IPYTHONDIR": str(tmp_path), "SSH_CLIENT": "", "SSH_TTY": ""})
    client = manager.blocking_client()

    def execute(code):
        messages = []
        reply = client.execute_interactive(code, output_hook=messages.append, timeout=90)["content"]
        assert reply["status"] == "ok", reply
        return messages, next(each["content"]["data"] for each in messages if each["msg_type"] == "execute_result")

    try:
        client.start_channels()
        client.wait_for_ready(60)
        messages, result = execute(CELL)
        assert np.asarray(PIL.Image.open(io.BytesIO(base64.b64decode(result["image/png"])))).tolist() == [[7] * 6] * 5
        frames = [each for each in messages if each["msg_type"] == "comm_msg" and each["buffers"]]
        pictures = [np.asarray(PIL.Image.open(io.BytesIO(each["buffers"][0]))) for each in frames]
        assert [each.shape for each in pictures] == [(24, 48, 3)] * 3
        np.testing.assert_allclose([each.mean() for each in pictures], [51, 102, 204], atol=2)
        widget = frames[0]["content"]["comm_id"]
        assert widget in str([each["content"] for each in messages if each["msg_type"] == "display_data"])
        assert "read back" not in str([each["content"] for each in messages if each["msg_type"] == "stream"])

        key = {"type": "key_down", "key": "W", "modifiers": [], "timestamp": 0}
        event = {"comm_id": widget, "data": {"method": "custom", "content": key}}
        client.shell_channel.send(client.session.msg("comm_msg", event))
        assert execute("window.poll().pressed")[1]["text/plain"] == "('w',)"
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
