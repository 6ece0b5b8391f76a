import contextlib
import ctypes
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import gpu
from tests.support import layer

from .owner import DOUBLE, EVERY_USE, START, WORDS, add, address

HANDLES = ("instance", "physical_device", "device", "queue")
FORMS = {
    "cffi": lambda raw: raw,
    "integer": address,
    "c_void_p": lambda raw: ctypes.c_void_p(address(raw)),
    "c_uint64": lambda raw: ctypes.c_uint64(address(raw)),
    "POINTER": lambda raw: ctypes.cast(address(raw), ctypes.POINTER(ctypes.c_char)),
}


def adopt(owner, **changes):
    return gpu.vk.Device.from_handles(**owner.device.handles | changes)


def without(owner, extension):
    return adopt(owner, extensions=[name for name in owner.device.extensions if name != extension])


@pytest.mark.parametrize("form", FORMS)
def test_handles_of_every_form(owner, route, form):
    raw = owner.device.handles
    given = {name: FORMS[form](raw[name]) for name in HANDLES}
    assert gpu.vk.requirements(given["physical_device"]).extensions == tuple(owner.device.extensions)
    with adopt(owner, **given) as device, gpu.Bridge(device, route=route) as bridge:
        found = device.instance_handle, device.physical_handle, device.handle, device.queue.handle
        assert found == tuple(address(raw[name]) for name in HANDLES)
        x = bridge.array(START)
        add(bridge, x, 5)
        np.testing.assert_array_equal(x.numpy(), START + 5)


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"features": ["bufferDeviceAddress"]}, gpu.UnavailableError, "timelineSemaphore"),
        ({"features": []}, gpu.UnavailableError, "timelineSemaphore and bufferDeviceAddress"),
        ({"extensions": "VK_KHR_swapchain"}, gpu.ArgumentError, "list of names"),
        ({"device": 0}, gpu.ArgumentError, "VkDevice is null"),
        ({"queue": "main"}, gpu.ArgumentError, "VkQueue must be"),
        ({"family": 99}, gpu.ArgumentError, "family 99"),
        ({"lock": True}, gpu.ArgumentError, "lock must"),
    ],
)
def test_what_is_wrong_is_named(owner, changes, error, words):
    with pytest.raises(error, match=words):
        adopt(owner, **changes)


@pytest.mark.routes("nv", "nvx", "stream")
def test_a_missing_extension_is_named(owner, route):
    launch = {"nv": ["VK_NV_cuda_kernel_launch"], "nvx": ["VK_NVX_binary_import"]}.get(route, [])
    for extension in ("VK_KHR_external_memory_fd", "VK_KHR_external_semaphore_fd", *launch):
        with without(owner, extension) as device, pytest.raises(gpu.UnavailableError, match=extension):
            gpu.Bridge(device, route=route)


def test_only_the_features_that_were_given_are_used(owner, route):
    stage = "#version 450\nvoid main() {}"
    doubles = "#version 450\nlayout(binding = 0) buffer B { double x; };\nvoid main() { x *= 3; }"
    with adopt(owner, features=None) as device, gpu.Bridge(device, route=route) as bridge:
        with pytest.raises(gpu.UnavailableError, match=r"dynamicRendering.*not enabled on the adopted device"):
            bridge.pipeline(vertex_source=stage, fragment_source=stage)
        with pytest.raises(gpu.Error, match="shaderFloat64"):
            bridge.shader(source=doubles)


def test_each_submit_is_on_the_given_queue_under_its_lock(owner, route):
    control, submits_while_held = layer.Control(), []

    class Lock:
        def __enter__(self):
            self.before = len(control.log("submit"))

        def __exit__(self, *_):
            submits_while_held.append(len(control.log("submit")) - self.before)

    with adopt(owner, lock=Lock()) as device, gpu.Bridge(device, route=route) as bridge:
        x, image = bridge.array(START), bridge.image(width=4, height=4, format="r32i")
        add(bridge, x, 1)
        image.write(x.reshape(image.shape))
        bridge.signal(bridge.semaphore(), image, value=1)
        np.testing.assert_array_equal(image.numpy().ravel(), START + 1)
    submits = control.log("submit")
    assert len(submits) > 3 and submits_while_held == [1] * len(submits)
    assert {submit["family"] for submit in submits} == {owner.device.family}


def test_closing_takes_away_all_of_ours_and_none_of_theirs(owner, route):
    theirs, _ = owner.buffer(4 * WORDS)
    semaphore, commands = owner.timeline(), owner.begin()
    before = layer.Control().live()
    with adopt(owner) as device, gpu.Bridge(device, route=route) as bridge:
        x, image = bridge.array(START), bridge.image(width=8, height=8, levels=2)
        wrapped = bridge.wrap_buffer(theirs, WORDS, "i4", usage=EVERY_USE)
        image.view_handle()
        add(bridge, x, 1)
        with bridge.on_vulkan(x, wrapped) as handoff:
            handoff.acquire(commands)
            with handoff.record(commands) as work:
                work.dispatch(bridge.shader(source=DOUBLE), WORDS, x)
                work.copy(src=x, dst=wrapped)
            handoff.release(commands)
            owner.submit(commands, handoff.waits, handoff.signals)
            handoff.submitted()
        with device.wrap_semaphore(semaphore, timeline=True) as borrowed:
            bridge.signal(borrowed, wrapped, value=1)
        assert layer.Control().live() != before
    assert layer.Control().live() == before

    owner.wait_for(semaphore, 1)
    with owner.commands() as commands:
        seen = owner.snapshot(commands, theirs)
    owner.device.wait()
    np.testing.assert_array_equal(seen, 2 * (START + 1))


@contextlib.contextmanager
def a_tensor(owner, bridge, x):
    with bridge.on_cuda(x):
        capsule = x.__dlpack__()
    yield r"exported tensor of Buffer 'x' \([\d,]+ bytes, made at \S+test_adoption.py:\d+\)"
    del capsule


@contextlib.contextmanager
def an_open_handoff(owner, bridge, x):
    with bridge.on_vulkan(x):
        yield "open hand-off"


@contextlib.contextmanager
def a_frame_in_flight(owner, bridge, x):
    with owner.gate() as gate:
        with owner.frame(bridge, x, waits=gate):
            pass
        yield "hand-off"


@pytest.mark.parametrize("obstacle", [a_tensor, an_open_handoff, a_frame_in_flight])
def test_a_close_that_cannot_finish_changes_nothing(owner, bridge, obstacle):
    x = bridge.array(START, label="x")
    bridge.synchronize()
    with obstacle(owner, bridge, x) as words, pytest.raises(gpu.Error, match=words):
        bridge.close(timeout=0.2)
    assert not bridge.closed and not x.closed
    add(bridge, x, 2)
    np.testing.assert_array_equal(x.numpy(), START + 2)


LEAVE_OPEN = """
import atexit, sys
from tests.support import layer

atexit.register(lambda: print("calls at exit:", dict(layer.Control().calls())))  # runs after the library's hook

import gpu
from samples.renderer.device import Instance
from tests.embedding.owner import START, add, open_device

theirs = open_device(Instance(), sys.argv[1])
with layer.Control().advertise(nv=sys.argv[1] == "nv"):
    bridge = gpu.Bridge(gpu.vk.Device.from_handles(**theirs.handles), route=sys.argv[1])
x = bridge.array(START)
add(bridge, x, 1)
y = bridge.array(x)
theirs.wait()
layer.Control().clear()
"""


@pytest.mark.routes("cpu", "stream")
def test_the_exit_hook_leaves_an_adopted_device_alone(route):
    root = Path(__file__).parents[2]
    command = [sys.executable, "-c", LEAVE_OPEN, route]
    result = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stdout.strip()) == (0, "calls at exit: {}"), result.stderr
