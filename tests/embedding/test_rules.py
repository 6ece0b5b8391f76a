"""What a renderer can get wrong, and the library can see."""

import threading

import pytest

import gpu
from gpu.vk.queues import _lane
from tests.interop.helpers import latched
from tests.networks.test_saved import assert_right, buffers, path  # noqa: F401

from .owner import START, WORDS, add


def test_a_submission_without_submitted_is_reported_once(owner, bridge):
    x, commands = bridge.array(START), owner.begin()
    with bridge.on_vulkan(x) as handoff:
        handoff.acquire(commands)
        handoff.release(commands)
        owner.submit(commands, handoff.waits, handoff.signals)
    owner.device.wait()
    with pytest.raises(gpu.ArgumentError, match=r"without a call to its submitted\(\)"), bridge.on_vulkan(x):
        pass
    with owner.frame(bridge, x) as (_, commands):
        owner.fill(commands, x, 3)
    assert x.numpy().tolist() == [3] * WORDS


def test_a_call_under_the_renderers_lock_ends(owner, route, monkeypatch):
    lock = threading.Lock()
    handles = {**owner.device.handles, "lock": lock}
    with gpu.vk.Device.from_handles(**handles) as device, gpu.Bridge(device, route=route) as bridge:
        x = bridge.array(START)
        with bridge.record() as work:
            work.fill(x, 100)
        monkeypatch.setattr(_lane, "_LOCK_PATIENCE", 0.01)
        with lock, pytest.raises(gpu.WaitTimeoutError, match="release it before calling"):
            work.submit()
        add(bridge, x, 1)
        assert (x.numpy() == START + 1).all()


@pytest.mark.routes("nv", "nvx", "stream")
def test_the_librarys_own_buffer_is_acquired_for_an_inline_step(owner, bridge):
    """The dispatch's command gets the slot of a buffer that CUDA had last, so Vulkan has released it."""
    source = """#version 460
        layout(binding = 0) buffer X { int x[]; };
        void main() { x[gl_WorkGroupID.x] = 9; }"""
    shader, x, count = bridge.shader(source=source), bridge.array(START), bridge.array([3], "u4")
    with bridge.zeros(5, "u4") as spent, bridge.on_cuda(spent):
        pass
    bridge.synchronize()
    with owner.frame(bridge, x, count) as (handoff, commands), handoff.record(commands) as work:
        work.dispatch(shader, count, x)
    bridge.synchronize()
    with bridge.zeros(5, "u4") as other, bridge.on_cuda(other):
        pass
    assert x.numpy().tolist() == [9] * 3 + list(START[3:])


@pytest.mark.routes("nvx")
@pytest.mark.parametrize("waits_first", [False, True])
def test_weights_that_a_stream_has_used_are_taken_back_for_an_inline_run(owner, auto_bridge, path, waits_first):  # noqa: F811
    bridge, commands = auto_bridge, owner.begin()
    net, (x, skip, y, plain) = bridge.network(path), buffers(bridge)
    with bridge.record() as on_stream:
        on_stream.run(net, x, skip, out=(y, plain), route="stream")
    on_stream.submit()
    with bridge.on_vulkan(x, skip, y, plain) as handoff:
        waits = handoff.waits if waits_first else None
        handoff.acquire(commands)
        owner.fill(commands, y, 0)
        with handoff.record(commands) as work:
            work.run(net, x, skip, out=(y, plain))
        handoff.release(commands)
        owner.submit(commands, handoff.waits if waits is None else waits, handoff.signals)
        handoff.submitted()
    assert_right([y, plain])


@pytest.mark.routes("nvx")
def test_a_renderer_that_reads_its_waits_early_does_not_miss_an_update(owner, bridge, path):  # noqa: F811
    net, (x, skip, y, plain), commands = bridge.network(path), buffers(bridge), owner.begin()
    with latched(bridge, net._weights), bridge.on_vulkan(x, skip, y, plain, timeout=0.05) as handoff:
        assert handoff.waits
        handoff.acquire(commands)
        with pytest.raises(gpu.WaitTimeoutError), handoff.record(commands) as work:
            work.run(net, x, skip, out=(y, plain))


def test_a_submission_without_the_signals_is_not_waited_for(owner, bridge):
    x = bridge.array(START)
    with bridge.on_vulkan(x) as handoff, pytest.raises(gpu.ArgumentError, match="cannot have had"):
        handoff.submitted()
    assert (x.numpy(timeout=60) == START).all()


def test_a_submission_without_the_waits_is_reported(owner, bridge):
    x, commands = bridge.array(START), owner.begin()
    x.wait()
    with bridge.on_vulkan(x) as handoff:
        handoff.acquire(commands)
        handoff.release(commands)
        owner.submit(commands, (), handoff.signals)
        with pytest.raises(gpu.ArgumentError, match="lacked `waits`"):
            handoff.submitted()
