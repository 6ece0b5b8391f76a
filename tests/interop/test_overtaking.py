"""A call that runs at once is refused inside an open recording, exactly where it would overtake a step that matters."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpu
from tests.networks.test_saved import assert_right, buffers, path  # noqa: F401

from .helpers import recorded, run


def enter(block):
    with block:
        pass


def wait_for_signal(bridge, x):
    bridge.wait(bridge.semaphore(1), x, value=1)


READS = {
    "numpy": lambda bridge, x: x.numpy(),
    "asarray": lambda bridge, x: np.asarray(x),
    "array": lambda bridge, x: bridge.array(x),
    "read into a buffer": lambda bridge, x: x.read(out=bridge.empty(x.shape, "i4")),
    "submit that reads": lambda bridge, x: run(bridge, "copy", src=x, dst=bridge.empty(x.shape, "i4")),
}
WRITES = {
    "write": lambda bridge, x: x.write(np.ones(x.shape, "i4")),
    "read into it": lambda bridge, x: bridge.zeros(x.shape, "i4").read(out=x),
    "submit that writes": lambda bridge, x: run(bridge, "fill", x, 1),
    "mapped": lambda bridge, x: x.mapped(),
    "dlpack": lambda bridge, x: x.__dlpack__(),
}
WHOLE = {
    "submit of a call": lambda bridge, x: run(bridge, "call", id, x),
    "on_cuda": lambda bridge, x: enter(bridge.on_cuda(x)),
    "on_vulkan": lambda bridge, x: enter(bridge.on_vulkan(x)),
    "signal": lambda bridge, x: bridge.signal(bridge.semaphore(), x, value=1),
    "wait": wait_for_signal,
}
CALLS = READS | WRITES | WHOLE


def refused():
    return pytest.raises(gpu.ArgumentError, match=r"runs now.*Recording 'open'.*'x'.*submit it first")


@pytest.fixture
def x(bridge):
    return bridge.zeros(8, "i4", memory="host", label="x")


@pytest.mark.parametrize("name", CALLS)
def test_after_a_recorded_write_every_use_is_refused(bridge, x, name):
    call, other = CALLS[name], bridge.zeros(8, "i4", memory="host")
    with bridge.record(label="open") as work:
        call(bridge, x)
        work.fill(x, 5)
        call(bridge, other)
        with refused():
            call(bridge, x)
    work.submit()
    assert x.numpy().tolist() == [5] * 8
    call(bridge, x)


@pytest.mark.parametrize("name", CALLS)
def test_after_a_recorded_read_only_writes_are_refused(bridge, x, name):
    with bridge.record(label="open") as work:
        work.copy(src=x, dst=bridge.empty(8, "i4"))
        if name in READS:
            CALLS[name](bridge, x)
        else:
            with refused():
                CALLS[name](bridge, x)


@pytest.mark.parametrize("name", READS | WRITES)
def test_other_bytes_of_the_buffer_are_free_unless_a_step_has_its_address(bridge, add, x, name):
    with bridge.record(label="open") as work:
        work.fill(x[:4], 5)
        CALLS[name](bridge, x[4:])
        with refused():
            CALLS[name](bridge, x[3:5])
        work.launch(add, 1, 4, x[:4], 1, 4)
        with refused():
            CALLS[name](bridge, x[4:])


def test_a_submit_that_is_replayed_is_refused_too(bridge, x):
    inner = recorded(bridge, "fill", x, 1)
    for _ in range(5):
        inner.submit()
    with bridge.record(label="open") as work:
        work.fill(x, 2)
        with refused():
            inner.submit()


def test_an_image_counts_by_layer(bridge):
    image, data = bridge.image(width=2, height=2, layers=2, label="x"), np.ones((2, 2, 4), "u1")
    with bridge.record(label="open") as work:
        work.fill(image.layer(0), 0)
        image.layer(1).write(data)
        for call in (image.numpy, lambda: image.layer(0).write(data), lambda: image.layer(0).write(data[..., :3])):
            with refused():
                call()


def test_the_remedy_of_a_recorded_copy_gives_the_order_as_written(bridge, x):
    seen = bridge.empty((2, 8), "i4")
    with bridge.record() as work:
        for row in range(2):
            work.copy(src=bridge.array([row + 1] * 8, "i4"), dst=x)
            work.copy(src=x, dst=seen[row])
    work.submit()
    assert seen.numpy().tolist() == [[1] * 8, [2] * 8]


def test_another_thread_is_not_refused(bridge, x):
    with bridge.record() as work, ThreadPoolExecutor() as pool:
        work.fill(x, 5)
        assert not pool.submit(x.numpy).result().any()


SCALE = "__constant__ int k; __global__ void scale(int* x) { *x = k; }"
COUNT = "__device__ int k; __global__ void count() { k++; }"


@pytest.mark.routes("cpu", "stream")
def test_a_variable_is_not_set_before_the_launches_above(bridge, x):
    module = bridge.module(source=SCALE, symbols={"k": np.int32(1)})
    inner = recorded(bridge, "launch", module.function(), 1, 1, bridge.empty(1, "i4"))
    with bridge.record() as work:
        module.write_symbol("k", np.int32(2))
        work.launch(module.function(), 1, 1, x)
        with pytest.raises(gpu.ArgumentError, match=r"write_symbol\(\) runs now.*as an argument"):
            module.write_symbol("k", np.int32(3))
        inner.submit()
        assert module.read_symbol("k", "i4") == 2
    work.submit()
    assert x.numpy()[0] == 2


@pytest.mark.routes("cpu", "stream")
def test_a_variable_that_kernels_change_is_not_read_before_them(bridge):
    module = bridge.module(source=COUNT, symbols=["k"])
    with bridge.record() as work:
        work.launch(module.function(), 1, 1)
        with pytest.raises(gpu.ArgumentError, match=r"read_symbol\(\) runs now"):
            module.read_symbol("k", "i4")
    work.submit()
    assert module.read_symbol("k", "i4") == 1


@pytest.mark.routes("nvx", "stream")
def test_a_networks_weights_are_not_changed_before_its_run_above(bridge, path):  # noqa: F811
    net, (x, skip, y, plain), other = bridge.network(path), buffers(bridge), buffers(bridge)
    inner = recorded(bridge, "run", net, *other[:2], out=other[2:])
    with bridge.record() as work:
        work.run(net, x, skip, out=(y, plain))
        with pytest.raises(gpu.ArgumentError, match=r"update\(\) runs now.*weights"):
            net.update({"matrix": np.zeros((4, 3), "f4")})
        inner.submit()  # which shares only the intermediates
    work.submit()
    assert_right([y, plain])
    assert_right(other[2:])
