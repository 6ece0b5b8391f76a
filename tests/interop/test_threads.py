"""Threads that meet on one bridge. Each waits on events, so none of these tests depends on speed."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpu
from gpu.code.cuda._module import ModuleCode
from gpu.cpu import _module as cpu_module
from gpu.cuda import Function
from tests.support import leaks

from .helpers import ADD, KERNELS, recorded

PATIENCE = 60


@contextlib.contextmanager
def stuck_in(monkeypatch, owner, name, call):
    """Keep another thread, which makes `call`, inside a method until the block ends."""
    inside, leave, method = threading.Event(), threading.Event(), getattr(owner, name)

    def slow(*arguments, **keywords):
        if threading.current_thread() is not threading.main_thread():
            inside.set()
            assert leave.wait(PATIENCE)
        return method(*arguments, **keywords)

    monkeypatch.setattr(owner, name, slow)
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(call)
        try:
            assert inside.wait(PATIENCE), future.exception(0)
            yield future
            assert not future.done()
        finally:
            leave.set()


def use_other_memory(bridge, shader):
    y = bridge.array(np.ones(64, "i4"))
    recorded(bridge, "dispatch", shader, 1, y, push=(1,)).submit()
    with bridge.on_cuda(y):
        pass
    assert y.numpy(timeout=PATIENCE).tolist() == [2] * 64


def test_a_submit_is_atomic(bridge, kernels):
    value, total = bridge.zeros(1, "i4"), bridge.zeros(1, "i4")
    with bridge.record() as work:
        work.fill(value, gpu.param("v"))
        work.launch(kernels.function("sum_into"), 1, 1, value, total, total, 1, route=bridge.routes[-1])
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda v: [work.submit(v=v) for _ in range(150)], (1, 1000)))
    assert total.numpy() == 150 * 1001


@pytest.mark.routes("cpu", "stream")
def test_a_launch_that_blocks_holds_up_only_its_own_memory(bridge, add, shader, monkeypatch):
    """As a long kernel does on the cpu route, or a launch into a full stream."""
    x = bridge.zeros(4, "i4")
    launcher = (cpu_module.HostFunction, "launch") if bridge.route == "cpu" else (Function, "_enqueue")
    work = recorded(bridge, "launch", add, 1, 4, x, 1, 4)
    with stuck_in(monkeypatch, *launcher, work.submit) as submit:
        use_other_memory(bridge, shader)
        for wait in (x.numpy, x.wait, work.submit, lambda timeout: x.write(np.ones(4, "i4"), timeout=timeout)):
            with pytest.raises(gpu.WaitTimeoutError, match="another thread"):
                wait(timeout=0.01)
    submit.result()
    assert x.numpy().tolist() == [1] * 4


def test_a_compile_holds_up_nothing(bridge, shader, monkeypatch):
    with stuck_in(monkeypatch, ModuleCode, "build", lambda: bridge.module(KERNELS)) as module:
        use_other_memory(bridge, shader)
        bridge.synchronize(PATIENCE)
    assert "add" in module.result().kernel_names


@pytest.mark.routes("cpu")
def test_closing_behind_a_kernel_times_out_and_ends_later(device, route, monkeypatch):
    bridge = gpu.Bridge(device, route=route)
    work = recorded(bridge, "launch", bridge.module(KERNELS).function("add"), 1, 4, bridge.zeros(4, "i4"), 1, 4)
    with stuck_in(monkeypatch, cpu_module.HostFunction, "launch", work.submit):
        with pytest.raises(gpu.WaitTimeoutError):
            bridge.close(timeout=0.01)
        assert bridge.closed and work.closed


@pytest.mark.needs("cuda")
def test_a_full_stream_holds_up_no_other_thread():
    """Behind a kernel of about a second the stream fills, and the driver then blocks the thread that launches."""
    with leaks.checked(), gpu.Bridge(route="stream") as bridge, ThreadPoolExecutor(1) as pool:
        x, shader, add = bridge.zeros(4, "i4"), bridge.shader(source=ADD), bridge.module(KERNELS).function("add")
        y = bridge.zeros(64, "i4")
        other = recorded(bridge, "dispatch", shader, 1, y, push=(1,))
        other.submit()
        y.numpy()
        with bridge.record() as work:
            for _ in range(5000):
                work.launch(add, 1, 4, x, 1, 4)
        with bridge.record() as slow:
            slow.launch(bridge.module(KERNELS).function("slow_set"), 1, 4, x, 0, 4, 150_000_000, 0)
        slow.submit()
        submit = pool.submit(work.submit)
        while x._record.claim is None and not submit.done():
            pass
        with pytest.raises(gpu.WaitTimeoutError):
            x.numpy(timeout=0.01)
        other.submit()
        assert not submit.done()
        submit.result()
        assert (x.numpy().tolist(), y.numpy().tolist()) == ([5000] * 4, [2] * 64)


def test_what_is_made_during_a_close_is_closed_or_refused(device, route):
    makers = [
        lambda bridge: bridge.shader(source=ADD),
        lambda bridge: bridge.empty(5 << 20, "u1"),
        lambda bridge: bridge.image(width=2, height=2),
        lambda bridge: bridge.module(KERNELS).function("add"),
        lambda bridge: bridge.semaphore(),
    ]

    def make_until_closed(bridge, make, made, started):
        with contextlib.suppress(gpu.ClosedError):
            for _ in range(50):
                made.append(make(bridge))
                started.set()

    with ThreadPoolExecutor(1) as pool:
        for make in makers * 2:
            bridge, made, started = gpu.Bridge(device, route=route), [], threading.Event()
            maker = pool.submit(make_until_closed, bridge, make, made, started)
            assert started.wait(PATIENCE)
            bridge.close()
            maker.result()
            assert all(each.closed for each in made)
