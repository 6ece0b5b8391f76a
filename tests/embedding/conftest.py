"""Here `device`, and so `bridge`, are adopted from a renderer. All these tests share one instance of the renderer's."""

import contextlib
import functools

import pytest

import gpu
from samples.renderer.device import Instance
from tests.support import layer, leaks, standin

from .owner import Owner, open_device


@pytest.fixture(scope="session")
def _renderer_devices():
    with contextlib.ExitStack() as stack:
        instance = stack.enter_context(Instance())
        if gpu.cuda.devices() and not standin.active():
            stack.enter_context(gpu.cuda.Context())  # keeps the primary context from being rebuilt for each test
        yield functools.cache(lambda route: stack.enter_context(open_device(instance, route)))


@pytest.fixture
def owner(_renderer_devices, route):
    """The renderer. Its validation messenger must stay silent."""
    device = _renderer_devices(route)
    device.instance.messages.clear()
    with layer.Control().advertise(nv=route == "nv"), leaks.checked(), Owner(device) as owner:
        yield owner
        device.wait()
    assert not device.instance.messages


@pytest.fixture
def device(owner):
    with gpu.vk.Device.from_handles(**owner.device.handles) as device:
        yield device
