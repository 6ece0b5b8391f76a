"""A program that runs ahead of the GPU is made to wait, and a device's own limits are checked."""

import threading

import numpy as np
import pytest

import gpu
from gpu.interop.order import _bounds
from tests.support import layer

from .helpers import latched, recorded

MIB = 1 << 20


def test_staging_in_flight_is_bounded(bridge):
    x, data = bridge.zeros(MIB, "u1"), np.ones(MIB, "u1")
    bridge.synchronize()
    assert bridge.max_staging_bytes == 256 * MIB
    bridge.max_staging_bytes = 3 * MIB
    with latched(bridge, x):
        for value in range(3):
            x.write(data * value)
        with pytest.raises(gpu.WaitTimeoutError, match=r"3,145,728 bytes.*bridge\.max_staging_bytes"):
            x.write(data * 7, timeout=0.01)
        bridge.max_staging_bytes = 4 * MIB
        x.write(data * 8, timeout=0.01)
    x.write(data * 9)
    assert (x.numpy() == 9).all()


def test_submissions_in_flight_are_bounded(bridge, shader):
    x = bridge.zeros(64, "i4")
    work = recorded(bridge, "dispatch", shader, 1, x, push=(gpu.param("n"),))
    bridge.synchronize()
    bridge.max_submissions = 6
    with latched(bridge, x):  # which is a submission too
        for _ in range(5):
            work.submit(n=1, timeout=0.01)
        with pytest.raises(gpu.WaitTimeoutError, match=r"bridge\.max_submissions"):
            work.submit(n=100, timeout=0.01)
    for _ in range(300):
        work.submit(n=1)
    assert x.numpy().tolist() == [305] * 64
    assert layer.Control().calls()["vkAllocateCommandBuffers"] < 40


def test_a_moderate_amount_can_wait_for_a_later_signal(bridge, shader):
    x, data = bridge.zeros(MIB // 4, "i4"), np.ones(MIB // 4, "i4")
    work = recorded(bridge, "dispatch", shader, 1, x, push=(gpu.param("n"),))
    with latched(bridge, x):
        for n in range(60):
            x.write(data, timeout=0)
            work.submit(n=n, timeout=0)
    assert x.numpy()[0] == 60


@pytest.mark.parametrize("setting", ["max_submissions", "max_staging_bytes"])
def test_a_wait_at_a_bound_for_a_value_that_nobody_has_submitted_ends(bridge, monkeypatch, setting):
    x, data = bridge.zeros(MIB, "u1"), np.ones(MIB, "u1")
    bridge.synchronize()
    monkeypatch.setattr(_bounds, "_PATIENCE", 0.01)
    with latched(bridge, x):
        x.write(data)
        setattr(bridge, setting, 1)
        with pytest.raises(gpu.WaitTimeoutError, match=rf"{setting}.*'latch' to reach 1, which nobody"):
            x.write(data * 2)
    assert (x.numpy() == 1).all()


@pytest.mark.filterwarnings("ignore:the NVIDIA driver")
def test_a_longer_timeout_waits_at_a_bound_for_another_threads_signal(monkeypatch):
    """Validation is off, since layer 1.3.239 at times stalls on a signal from the host that another thread awaits."""
    with gpu.Bridge(allow_cpu=True) as bridge:
        x, semaphore = bridge.zeros(4, "i4"), bridge.semaphore()
        work = recorded(bridge, "fill", x, 3)
        assert semaphore.handle
        bridge.wait(semaphore, x, value=1, trusted=True)
        work.submit()
        bridge.max_submissions = 1
        monkeypatch.setattr(_bounds, "_PATIENCE", 0)
        (timer := threading.Timer(0.1, semaphore.signal, [1])).start()
        work.submit(timeout=60)
        timer.join()
        assert x.numpy().tolist() == [3] * 4


def test_work_that_is_only_slow_is_waited_for_at_a_bound(bridge, monkeypatch):
    x = bridge.zeros(4 * MIB, "i4")
    work = recorded(bridge, "fill", x, gpu.param("n"))
    with latched(bridge, x):  # a wait whose value has come is no reason to give up later
        pass
    bridge.max_submissions = 1
    monkeypatch.setattr(_bounds, "_PATIENCE", 0)
    for n in range(5):
        work.submit(n=n)
    assert (x.numpy() == 4).all()


@pytest.mark.parametrize("name", ["max_staging_bytes", "max_submissions"])
def test_a_bound_is_a_positive_integer(bridge, name):
    for bad in (0, -1, 1.5, None, "1"):
        with pytest.raises(gpu.ArgumentError, match=name):
            setattr(bridge, name, bad)


@pytest.mark.routes("nv", "nvx", "stream")
@pytest.mark.parametrize("words", [64, 16384])
def test_small_writes_travel_with_the_next_submit(bridge, shader, words):
    x, control = bridge.zeros(words, "i4"), layer.Control()
    work = recorded(bridge, "dispatch", shader, words // 64, x, push=(1,))
    work.submit()
    control.clear()
    for value in range(5):
        data = np.full(words, value, "i4")
        x.write(data)
        data[:] = -1
        work.submit()
    assert len(control.log("submit")) == 5
    assert x.numpy().tolist() == [5] * words


@pytest.mark.routes("nv", "nvx", "stream")
def test_a_stage_is_reused_only_after_its_write_and_stays_within_bounds(bridge):
    rows, size = 12, 64 << 10
    x, seen = bridge.zeros(size, "u1"), bridge.zeros((rows, size), "u1")
    copies, stages = [recorded(bridge, "copy", src=x, dst=seen[row]) for row in range(rows)], bridge._pool.stages
    bridge.max_staging_bytes = 32 * size
    for first in (1, 101):
        with latched(bridge, x):
            for row, copy in enumerate(copies):
                x.write(np.full(size, first + row, "u1"))
                copy.submit()
        assert (seen.numpy() == np.arange(first, first + rows)[:, None]).all()
        assert stages.nbytes == 8 * size
    x.write(np.full(size, 7, "u1"))
    bridge.trim()
    assert not stages.nbytes and (x.numpy() == 7).all()


def test_a_staged_write_takes_any_offset_and_strides(bridge):
    x, data = bridge.zeros(10_001, "u1"), (np.arange(20_000) % 251).astype("u1")[::-2]
    x[1:].write(data)
    x[2:5].write(np.uint8([1, 2, 3]))
    assert x.numpy().tolist() == [0, data[0], 1, 2, 3, *data[4:]]


@pytest.mark.parametrize("then", ["numpy", "on_cuda", "copy", "launch", "close", "large write"])
def test_nobody_can_tell_that_a_small_write_waited(bridge, add, then):
    x, y = bridge.zeros(2048, "i4"), bridge.zeros(2048, "i4")
    copy, launch = recorded(bridge, "copy", src=x, dst=y), recorded(bridge, "launch", add, 1, 2, x, 1, 2)
    x[:2].write(np.int32([1, 2]))
    x[1:3].write(np.int32([3, 4]))
    if then == "on_cuda":
        with bridge.on_cuda(x):
            assert not bridge._tracker.uploads.tracks
    elif then == "launch":
        launch.submit()
    elif then == "close":
        x.close()
    elif then == "large write":
        x.write(np.full(2048, 7, "i4"))
    if then != "numpy":
        copy.submit()
    expected = {"launch": [2, 4, 4], "large write": [7, 7, 7]}.get(then, [1, 3, 4])
    assert (x if then == "numpy" else y).numpy()[:3].tolist() == expected


def test_the_number_of_allocations_is_checked(bridge, monkeypatch):
    core = bridge.device._core
    bridge.empty(5 * MIB, "u1").close()  # an idle slab, which makes way
    monkeypatch.setattr(core.limits, "maxMemoryAllocationCount", len(core.allocations) + 1)
    images = [bridge.image(width=1, height=1) for _ in range(2)]
    with pytest.raises(gpu.OutOfMemoryError, match="allocations at a time"):
        bridge.image(width=1, height=1)
    images.pop().close()
    bridge.synchronize()
    bridge.image(width=1, height=1)


def test_a_buffer_that_must_have_its_allocation_to_itself_gets_it(bridge, monkeypatch):
    fn, ffi = bridge.device._core.fn, gpu.vk.driver._api.vk.ffi
    query = fn.vkGetBufferMemoryRequirements2

    def dedicated_only(device, info, needed):
        query(device, info, needed)
        ffi.cast("VkMemoryDedicatedRequirements *", needed.pNext).requiresDedicatedAllocation = True

    monkeypatch.setattr(fn, "vkGetBufferMemoryRequirements2", dedicated_only)
    for x in (bridge.array([5], "i4"), shared := bridge.array([5], "i4", exportable=True)):
        assert x._storage.memory.dedicated and x.numpy() == 5
    with bridge.export(shared) as exported:
        assert exported.description["dedicated"] and bridge.import_buffer(exported).numpy() == 5
