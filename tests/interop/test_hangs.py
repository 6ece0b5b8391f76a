"""A `work.call` function that waits for another thread, which waits for the call's memory, ends in an error."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import gpu
from gpu.interop.recording import _running

from .helpers import recorded


@pytest.fixture
def pool():
    with ThreadPoolExecutor() as pool:
        yield pool


@pytest.mark.parametrize(("patience", "timeout"), [((0, 0.05), None), ((0, 600), 0.5)], ids=["stated time", "timeout"])
def test_a_call_that_waits_for_a_worker_which_reads_its_buffer(bridge, pool, monkeypatch, patience, timeout):
    monkeypatch.setattr(_running, "_PATIENCE", patience)
    x = bridge.array([1, 2], "i4", label="x")
    work = recorded(bridge, "call", lambda x: pool.submit(x.numpy).result(60), x)
    bridge.synchronize()
    with pytest.raises(gpu.WaitTimeoutError, match=r"'x'.*work\.call function has not returned"):
        work.submit(timeout=timeout)
    assert x.numpy().tolist() == [1, 2]


def test_two_calls_that_read_each_others_buffer(bridge, pool, monkeypatch):
    monkeypatch.setattr(_running, "_PATIENCE", (0, 0.05))
    x, y, gate = bridge.zeros(4, "i4"), bridge.zeros(4, "i4"), threading.Barrier(2, timeout=60)
    one = recorded(bridge, "call", lambda _: (gate.wait(), y.numpy()), x)
    two = recorded(bridge, "call", lambda _: (gate.wait(), x.numpy()), y)
    errors = {type(each.exception(60)) for each in [pool.submit(one.submit), pool.submit(two.submit)]}
    assert errors - {type(None)} == {gpu.WaitTimeoutError}


@pytest.mark.parametrize(("patience", "timeout"), [((1, 30), None), ((0, 0), 60)], ids=["stated time", "own timeout"])
def test_a_call_that_is_only_slow_is_waited_for(bridge, pool, monkeypatch, patience, timeout):
    monkeypatch.setattr(_running, "_PATIENCE", patience)
    x, started = bridge.zeros(2, "i4"), threading.Event()
    with bridge.record() as work:
        work.call(lambda _: (started.set(), time.sleep(0.1)), x)
        work.fill(x, 4)
    submitting = pool.submit(work.submit)
    assert started.wait(60)
    assert x.numpy(timeout=timeout).tolist() == [4, 4]
    submitting.result()
