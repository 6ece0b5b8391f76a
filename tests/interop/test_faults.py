"""Fail every driver call in turn, on each side, during each kind of creation and submission."""

import contextlib
import itertools

import numpy as np
import pytest

import gpu
from tests.support import layer, leaks, standin

from .helpers import ADD, KERNELS, run
from .test_drawing import RED, instances, pipeline, quad


def opening(bridge):
    with gpu.Bridge(bridge.device, route=bridge.route):
        pass


def buffers(bridge):
    for memory in ("vulkan", "cuda", "host"):
        assert bridge.array([1, 2], "i4", memory=memory).numpy().tolist() == [1, 2]


def images(bridge):
    target, depth = bridge.image(width=2, height=2), bridge.image(width=2, height=2, format="depth32f")
    rows = {"vertices": quad(bridge, 0), "instances": instances(bridge, ((0, 0), RED))}
    run(bridge, "draw", pipeline(bridge), target=target, depth=depth, clear=0, push=(1.0,), **rows).wait()


def decided_draws(bridge):
    target, count = bridge.image(width=2, height=2), bridge.array([1], "u4")
    rows = {"vertices": quad(bridge, 0), "instances": instances(bridge, ((0, 0), RED))}
    rows["indices"] = bridge.array([0, 0, 1, 2], "u4")[1:]
    run(bridge, "draw", pipeline(bridge), target=target, instance_count=count, push=(1.0,), **rows).wait()
    bridge.sampler()


def submissions(bridge):
    x = bridge.zeros(64, "i4")
    with bridge.record(timed=True) as work:
        work.launch(bridge.module(KERNELS).function("add"), 1, 64, x, gpu.param("n"), 64, label="add")
        work.dispatch(bridge.shader(source=ADD), 1, x, push=(1,), label="shade")
    work.submit(n=1)
    with bridge.on_cuda(x):
        pass
    work.submit(n=2)
    assert x.numpy().tolist() == [5] * 64


def tensors(bridge):
    texels = np.arange(16, dtype="u1").reshape(2, 2, 4)
    with bridge.context.array(texels) if bridge.context else contextlib.nullcontext(texels.copy()) as tensor:
        x = bridge.array(tensor)
        x.read(out=tensor)
        assert (x.numpy() == texels).all()


def sharing(bridge):
    with bridge.export(bridge.array([3], "i4", exportable=True)) as exported:
        assert bridge.import_buffer(exported).numpy() == 3
    if bridge.context:
        with bridge.export(bridge.semaphore(exportable=True)) as exported:
            bridge.import_semaphore(exported)


def state():
    leaks.settle()
    return [control.live() for control in leaks.controls()], len(leaks.descriptors()), len(leaks.live_objects())


@pytest.mark.routes("cpu", "nvx", "stream")
@pytest.mark.parametrize("job", [opening, buffers, images, decided_draws, submissions, tensors, sharing])
@pytest.mark.parametrize("side", ["vulkan", "cuda"])
def test_each_call_may_fail(device, route, job, side, monkeypatch):
    if side == "cuda" and not standin.active():
        pytest.skip("only the stand-in driver can fail on request")
    control, code = (layer.Control(), -13) if side == "vulkan" else (standin.Control(), 999)
    leaks.settle()  # which frees what earlier tests have dropped
    monkeypatch.setattr("gc.collect", lambda: 0)  # closing must be enough, and collecting is slow
    with gpu.Bridge(device, route=route) as warm:
        job(warm)
    before = state()
    for nth in itertools.count(1):
        with gpu.Bridge(device, route=route) as bridge:
            with control.fail(None, code, nth=nth) as failure, contextlib.suppress(gpu.DriverError):
                job(bridge)
            assert bridge.array([nth], "i4").numpy(timeout=10) == nth
        assert state() == before, failure.fired
        if not failure.fired:
            break
    assert nth > 2


def test_running_out_of_memory_frees_cached_slabs_and_retries_once(bridge):
    control = layer.Control()
    bridge.empty(1 << 20, "u1").close()
    assert [each.label for each in leaks.live_objects() if each.kind == "slab"] == ["vulkan"]
    control.clear()
    with control.fail("vkAllocateMemory", -2):
        x = bridge.empty(4, "i4")
    assert control.calls()["vkFreeMemory"] == 1
    with control.fail("vkAllocateMemory", -2, times=None), pytest.raises(gpu.OutOfMemoryError) as caught:
        bridge.empty(5_000_000, "u1")
    assert "cannot allocate 5,000,000 bytes with 2,097,152 bytes held" in str(caught.value)
    assert control.calls()["vkAllocateMemory"] == 4
    x.write(np.arange(4, dtype="i4"))
    assert x.numpy().tolist() == [0, 1, 2, 3]


def test_a_failed_submit_publishes_nothing(bridge, shader):
    x = bridge.zeros(64, "i4")
    with layer.Control().fail("vkQueueSubmit", -1), pytest.raises(gpu.OutOfMemoryError, match="vkQueueSubmit"):
        run(bridge, "dispatch", shader, 1, x, push=(1,))
    assert not x.numpy(timeout=10).any()
