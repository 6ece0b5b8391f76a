"""`work.call`: Python code as a step."""

import threading
import time

import numpy as np
import pytest

import gpu
from tests.interop.helpers import ADD, recorded


@pytest.fixture
def add(bridge):
    return bridge.shader(source=ADD)


def around(bridge, add, x, function):
    """Adds 1 before the call, and 10 after it."""
    with bridge.record() as work:
        work.dispatch(add, 1, x, push=[1])
        work.call(function, x)
        work.dispatch(add, 1, x, push=[10])
    return work


def test_it_runs_at_each_submit_on_the_submitting_thread(bridge, add):
    x, calls = bridge.zeros(4, "i4"), []
    work = around(bridge, add, x, lambda given: calls.append((given, threading.get_ident())))
    assert not calls and "call <lambda>" in work.explain()
    work.submit()
    (thread := threading.Thread(target=work.submit)).start()
    thread.join()
    assert calls == [(x, threading.get_ident()), (x, thread.ident)]
    assert x.numpy().tolist() == [22] * 4


def test_pytorch_between_two_shaders(bridge, add, torch):
    x = bridge.zeros(4, "i4")
    work = around(bridge, add, x, lambda x: torch.from_dlpack(x).mul_(2))
    for _ in range(3):
        work.submit()
    assert x.numpy().tolist() == [84] * 4


@pytest.mark.needs("cuda", "cupy", "jax")
@pytest.mark.routes("nvx")
def test_cupy_and_jax(bridge, add):
    import cupy
    import jax.numpy as jnp

    x, sums = bridge.zeros(4, "i4"), []

    def double(x):
        cupy.from_dlpack(x)[...] *= 2

    works = around(bridge, add, x, double), around(bridge, add, x, lambda x: sums.append(int(jnp.from_dlpack(x).sum())))
    for work in works * 2:
        work.submit()
    assert (x.numpy().tolist(), sums) == ([69] * 4, [4 * 13, 4 * 59])


@pytest.mark.parametrize("kind", [ZeroDivisionError, KeyboardInterrupt])
def test_an_exception_leaves_the_bridge_usable(bridge, add, kind):
    x, errors = bridge.zeros(4, "i4"), [kind()]

    def fail_once(_):
        if errors:
            raise errors.pop()

    work = around(bridge, add, x, fail_once)
    with pytest.raises(kind):
        work.submit()
    assert x.numpy().tolist() == [1] * 4
    work.submit()
    assert x.numpy().tolist() == [12] * 4


def test_what_it_wrote_before_an_exception_is_kept(bridge, add, torch):
    def fail(x):
        torch.from_dlpack(x).mul_(5)
        raise KeyError

    x = bridge.zeros(4, "i4")
    with pytest.raises(KeyError):
        around(bridge, add, x, fail).submit()
    assert x.numpy().tolist() == [5] * 4


def test_it_may_use_other_buffers_but_not_wait_for_its_own(bridge, add):
    x, other = bridge.zeros(4, "i4"), bridge.zeros(4, "i4")
    around(bridge, add, x, lambda _: other.write(other.numpy() + 1)).submit()
    assert other.numpy().tolist() == [1] * 4
    with pytest.raises(gpu.ArgumentError, match="is lent to"):
        around(bridge, add, x, np.asarray).submit()


def test_it_may_close_everything(bridge, add):
    x = bridge.zeros(4, "i4")
    with pytest.raises(gpu.ClosedError):
        around(bridge, add, x, lambda _: bridge.close()).submit()
    assert x.closed


def test_it_is_timed_and_traced(bridge, tmp_path):
    with bridge.record(timed=True) as work:
        work.call(lambda _: time.sleep(0.02), bridge.zeros(1, "i4"), label="nap")
    with bridge.trace(tmp_path / "trace.json"):
        work.submit()
    assert list(work.timings()) == ["nap"] and work.timings()["nap"] > 0
    assert '"nap"' in (tmp_path / "trace.json").read_text()


def test_wrong_arguments(bridge):
    with pytest.raises(gpu.ArgumentError, match="a function and then its buffers"):
        recorded(bridge, "call", bridge.zeros(1, "i4"))
    with pytest.raises(gpu.ArgumentError, match="a buffer or an image"):
        recorded(bridge, "call", print, 3)
