"""Real windows on a real X server: the screen's pixels are read, and input comes from outside the process."""

import contextlib
import dataclasses
import gc
import subprocess
import sys
import textwrap
import threading
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import gpu
from tests.interop.helpers import latched
from tests.support import leaks, standin

ROOT = Path(__file__).parents[2]
PICTURE = np.random.default_rng(0).integers(1, 256, (6, 8, 3), "u1")

# NVIDIA's driver cannot present on Xvfb, so these run on lavapipe: on the cpu route, and on the stand-in's stream.
pytestmark = [pytest.mark.routes("cpu", "stream"), pytest.mark.filterwarnings("error::UserWarning")]


def zoomed(picture, zoom, top=0, left=0):
    return np.pad(picture.repeat(zoom, 0).repeat(zoom, 1), [(top, top), (left, left), (0, 0)])


@pytest.fixture
def open_window(desktop, device):
    if gpu.cuda.devices() and not standin.active():
        pytest.skip("needs a device that presents on Xvfb")
    return lambda *bridge, **options: gpu.Window(*bridge, backend="glfw", validate=True, **options)


@pytest.fixture
def window(open_window, bridge):
    with open_window(size=(160, 120)) as window:
        yield window


def test_each_kind_of_data_reaches_the_screen(window, bridge, desktop, monkeypatch):
    pictures = [np.roll(PICTURE, shift, 1) for shift in range(5)]
    given = [bridge.array((pictures[0] / 255).astype("f4").transpose(2, 0, 1)), bridge.image(pictures[1]), pictures[2]]
    if bridge.context:
        given.append(bridge.context.empty(PICTURE.shape, "u1"))
        given[-1].write(pictures[3])
    monkeypatch.setattr(gpu.Image, "_read_into", None)
    for data, picture in zip(given, pictures, strict=False):
        window.show(data)
        desktop.expect(window, zoomed(picture, 20))
    assert not window.reads_back and repr(window) == "<Window 'vkcuda' 160×120>"


def test_three_lines_need_no_bridge_and_size_the_window(open_window, desktop):
    with open_window(title="été $HOME") as window:
        window.show(PICTURE)
        window.canvas.set_title("vkcuda")
        desktop.until(lambda: window.open and np.array_equal(desktop.pixels(), zoomed(PICTURE, 64)))
        assert window.size == (512, 384)


def test_a_resized_window_keeps_the_proportions_with_no_new_frame(window, bridge, desktop):
    window.show(bridge.array(PICTURE))
    for size, expected in [((200, 60), zoomed(PICTURE, 10, left=60)), ((240, 300), zoomed(PICTURE, 30, top=60))]:
        desktop.do("windowsize", desktop.find(), *size)
        desktop.expect(window, expected)


def test_frames_go_on_while_the_window_is_dragged_to_other_sizes(window, bridge, desktop):
    data, handle = bridge.array(PICTURE), desktop.find()
    steps = [word for side in range(60, 240, 9) for word in ("windowsize", handle, side, 300 - side, "sleep", 0.01)]
    (dragging := threading.Thread(target=desktop.do, args=[*steps, "windowsize", handle, 80, 60])).start()
    while dragging.is_alive():
        window.show(data)
    desktop.expect(window, zoomed(PICTURE, 10))


def test_a_minimized_window_comes_back_with_the_latest_frame(window, bridge, desktop):
    window.show(bridge.array(PICTURE))
    desktop.do("windowminimize", handle := desktop.find())
    desktop.until(lambda: window.open and not window.canvas.is_visible)
    window.show(bridge.array(PICTURE[::-1]))
    desktop.do("windowactivate", handle)
    desktop.expect(window, zoomed(PICTURE[::-1], 20))


def test_show_does_not_wait_for_the_frames_in_flight(window, bridge, desktop):
    data = bridge.array(PICTURE)
    window.show(data)
    chain = window._output._surface._chain
    # Lavapipe presents on the calling thread, so it would wait by itself. A GPU's driver only enqueues.
    presents = []
    chain_core = bridge.device._core
    real, chain_core.fn.vkQueuePresentKHR = chain_core.fn.vkQueuePresentKHR, lambda *call: presents.append(call) or 0
    try:
        with latched(bridge, data):
            window.show(data)
            window.show(data)
            assert len(presents) == 2
            assert not any(timeline.has_reached(value) for (timeline, value), _ in chain.in_flight)
    finally:
        chain_core.fn.vkQueuePresentKHR = real
    for call in presents:
        real(*call)
    window.show(PICTURE[::-1])
    desktop.expect(window, zoomed(PICTURE[::-1], 20))


def test_other_threads_go_on_while_the_driver_waits_for_the_display(window, bridge, monkeypatch):
    data, other = bridge.array(PICTURE), bridge.zeros(4, "i4")
    window.show(data)
    core = bridge.device._core
    present, went_on = core.fn.vkQueuePresentKHR, []
    has_spare_queue = window._output._surface._presenter.queue.raw != window._output._surface._lane.queue.raw
    assert has_spare_queue == standin.active()  # which has the queues of an H100, where lavapipe has just one

    def meanwhile():
        if has_spare_queue:
            other.write([1, 2, 3, 4])
            return other.numpy().tolist() == [1, 2, 3, 4]
        with core.lock:
            return True

    with ThreadPoolExecutor(1) as thread:
        monkeypatch.setattr(
            core.fn,
            "vkQueuePresentKHR",
            lambda *call: went_on.append(thread.submit(meanwhile).result(20)) or present(*call),
        )
        window.show(data)
    assert went_on and all(went_on)


@pytest.mark.parametrize("interrupt", [KeyboardInterrupt, SystemExit])
def test_an_interrupt_during_a_resize_reaches_the_program(window, desktop, monkeypatch, interrupt):
    def cut_short():
        monkeypatch.setattr(window.canvas, "_determine_size", determine_size)
        raise interrupt

    window.show(PICTURE)
    hook, determine_size = sys.unraisablehook, window.canvas._determine_size
    monkeypatch.setattr(window.canvas, "_determine_size", cut_short)  # which GLFW's callback for a resize calls
    desktop.do("windowsize", desktop.find(), 200, 60)
    with pytest.raises(interrupt):
        desktop.until(lambda: not window.open)
    assert sys.unraisablehook is hook
    desktop.do("windowsize", desktop.find(), 80, 60)
    desktop.expect(window, zoomed(PICTURE, 10))


def test_the_mouse_and_the_keys(window, desktop):
    window.show(PICTURE[:4], layout="hwc")  # 160 × 80, between bars of 20
    handle, seen = desktop.find(), []

    def after(*words, until):
        seen.clear()
        desktop.do(*words)
        desktop.until(lambda: seen.append(window.poll()) or until(seen[-1]))
        return tuple(name for each in seen for name in each.pressed)

    desktop.do("windowactivate", "--sync", handle)
    after("mousemove", "--window", handle, 50, 50, until=lambda now: now.mouse == (2.5, 1.5))
    assert after("click", 4, "click", 4, "click", 5, "mousedown", 1, until=lambda now: now.held == {"left"}) == (
        "left",
    )
    assert sum(each.wheel for each in seen) == 1
    after("mousemove_relative", "--", 30, -45, "mouseup", 1, until=lambda now: not now.held)
    assert np.sum([each.drag for each in seen], 0).tolist() == [30, -45] and seen[-1].mouse is None
    keys = ("key", "Escape", "keydown", "shift", "keydown", "w", "keyup", "shift", "key", "Up")
    assert after(*keys, until=lambda now: now.held == {"w"} and any("ArrowUp" in each.pressed for each in seen)) == (
        "Escape", "Shift", "w", "ArrowUp",
    )  # fmt: skip
    after("keyup", "w", until=lambda now: not now.held)
    assert (window.poll().pressed, window.poll().drag, window.poll().wheel) == ((), (0, 0), 0)


def test_the_user_closes_it(window, bridge, desktop):
    data = bridge.array(PICTURE)
    window.show(data)
    desktop.do("windowactivate", "--sync", desktop.find(), "key", "alt+F4")
    desktop.until(lambda: window.show(data) or not window.open)
    assert not [each for each in gpu.live_objects() if each.kind in ("VkSurfaceKHR", "VkSwapchainKHR")]
    window.show(data)
    window.close()
    with pytest.raises(gpu.ClosedError):
        window.show(data)


def test_a_gpu_that_cannot_present_reads_back_and_says_so_once(window, bridge, desktop, monkeypatch):
    monkeypatch.setattr(bridge.device._core.fn, "vkCreateSwapchainKHR", lambda *_: -3, raising=False)
    with pytest.warns(UserWarning, match="cannot show this window.*INITIALIZATION_FAILED.*read back") as warned:
        for picture in (PICTURE, PICTURE[::-1]):
            window.show(bridge.array(picture))
            desktop.expect(window, zoomed(picture, 20))
    assert [each.filename for each in warned] == [__file__] and window.reads_back


@pytest.mark.parametrize(("extension", "asked"), [(b"GLX", True), (b"NO-SUCH-EXTENSION", False)])
def test_nvidias_driver_is_not_asked_about_a_server_without_glx(window, bridge, monkeypatch, extension, asked):
    physical = bridge.device._core.physical
    monkeypatch.setattr(physical, "info", dataclasses.replace(physical.info, driver="NVIDIA 580"))
    monkeypatch.setattr("gpu.window._swapchain._GLX", extension)
    with contextlib.nullcontext() if asked else pytest.warns(UserWarning, match="needs the GLX extension"):
        window.show(bridge.array(PICTURE))
    assert window.reads_back != asked


def test_with_no_device_that_can_present_the_error_says_what_to_install(window, monkeypatch):
    monkeypatch.setattr("gpu.window._swapchain._native", lambda _: ("Metal", {}))
    with pytest.raises(gpu.UnavailableError, match="mesa-vulkan-drivers"):
        window.show(PICTURE)


def test_closing_in_any_order(open_window, device, route, desktop):
    with open_window(size=(80, 60)) as window:
        for picture in (PICTURE, PICTURE[::-1]):  # the window outlives each bridge
            with gpu.Bridge(device, route=route) as bridge, bridge.array(picture) as data:
                window.show(data)
                data.close()
                desktop.expect(window, zoomed(picture, 10))
            assert window.open
    with gpu.Bridge(device, route=route) as bridge:
        window = open_window(bridge)
        window.show(PICTURE)
    assert window.closed and not window.open


def test_two_windows_and_a_dropped_one(open_window, bridge, desktop):
    with open_window(bridge, size=(80, 60)) as window:
        dropped = open_window(title="dropped", size=(80, 60), vsync=False)
        desktop.do("windowmove", desktop.find("dropped"), 0, 0)
        window.show(bridge.array(PICTURE))
        dropped.show(bridge.array(PICTURE[::-1]))
        desktop.expect(dropped, zoomed(PICTURE[::-1], 10))
        del dropped
        gc.collect()
        leaks.settle()
        assert [each.kind for each in gpu.live_objects()].count("VkSurfaceKHR") == 1
        desktop.until(lambda: not desktop.do("search", "--name", "dropped"))
        desktop.expect(window, zoomed(PICTURE, 10))


def test_glfw_serves_where_rendercanvas_would_take_qt(open_window, desktop, monkeypatch):
    from rendercanvas.base import WrapperRenderCanvas

    qt = types.SimpleNamespace(RenderCanvas=type("QRenderCanvas", (WrapperRenderCanvas,), {}))
    monkeypatch.setitem(sys.modules, "rendercanvas.qt", qt)
    monkeypatch.setitem(sys.modules, "rendercanvas.auto", types.SimpleNamespace(module=qt, **vars(qt)))
    with gpu.Window(size=(80, 60)) as window:
        window.show(PICTURE)
        desktop.expect(window, zoomed(PICTURE, 10))
    with pytest.raises(gpu.ArgumentError, match="use 'glfw'"):
        gpu.Window(backend="qt")


def test_another_thread_is_refused(window):
    with ThreadPoolExecutor(1) as other, pytest.raises(gpu.ArgumentError, match="thread that made it"):
        other.submit(window.show, PICTURE).result()


@pytest.mark.routes("cpu")
def test_a_program_may_end_by_ctrl_c_with_its_window_open(open_window, desktop):
    script = """
        import signal, numpy as np, gpu
        window, picture = gpu.Window(validate=True), np.zeros((8, 8))
        window.show(picture)
        fired = []
        signal.signal(signal.SIGALRM, lambda *call: fired.append(1) or signal.default_int_handler(*call))
        for count, delay in enumerate(np.linspace(0.0002, 0.01, 50)):
            try:
                signal.setitimer(signal.ITIMER_REAL, delay)
                while window.open and len(fired) == count:
                    window.show(picture)
            except KeyboardInterrupt:
                pass
        window.show(picture)
        print("still open" * window.open)
        raise KeyboardInterrupt
    """
    command = [sys.executable, "-X", "faulthandler", "-c", textwrap.dedent(script)]
    result = subprocess.run(command, cwd=ROOT, env=desktop.environment, capture_output=True, text=True, timeout=100)
    assert (result.returncode, result.stdout) == (-2, "still open\n"), result.stderr
    assert result.stderr.endswith("KeyboardInterrupt\n"), result.stderr


@pytest.mark.routes("cpu")
def test_the_demo_plays_until_escape(open_window, desktop, tmp_path):
    command = [sys.executable, "-m", "gpu", "demo", "--window", "--frames=1", "--validate", "-o", tmp_path / "demo.png"]
    with subprocess.Popen(command, cwd=ROOT, env=desktop.environment, stdout=subprocess.PIPE, text=True) as demo:
        try:
            # One frame's light does not get this far from the lamp.
            desktop.until(lambda: desktop.pixels("vkcuda demo")[200:300, 490:500].mean() > 60)
            desktop.do("windowactivate", "--sync", desktop.find("vkcuda demo"), "key", "Escape")
            assert "agrees with NumPy" in demo.communicate(timeout=60)[0] and demo.returncode == 0
        finally:
            demo.kill()
