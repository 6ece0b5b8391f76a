"""A launch that repeats an earlier one takes a shorter way, which must check and order just as much."""

import pytest

import gpu

SOURCE = """
__global__ void add(const float *x, float *y, float k) { *y += *x * k; }
__global__ void wide(float4 *x) { x->x = 1; }
__global__ void first(float **t, float *y) { *y += *t[0]; }
"""


@pytest.fixture
def kernel(bridge):
    return bridge.module(source=SOURCE).function


def test_each_has_its_own_buffers_numbers_and_params(bridge, kernel):
    add, (a, b, c) = kernel("add"), (bridge.array([value], "f4") for value in (1, 0, 0))
    with bridge.record() as work:
        for x, y, k in [(a, b, 2.0), (b, c, 3.0), (a, b, 5.0), (b, c, gpu.param("k")), (a.address(), c, 100.0)]:
            work.launch(add, 1, 1, x, y, k)
    work.submit(k=10)
    assert (b.numpy(), c.numpy()) == (7, 6 + 70 + 100)


def test_a_table_is_followed_each_time(bridge, kernel):
    first, y = kernel("first"), bridge.zeros(1, "f4")
    with bridge.record() as work:
        for value in (1, 10):
            work.launch(first, 1, 1, bridge.pointers([bridge.array([value], "f4")]), y)
        with pytest.raises(gpu.ArgumentError, match="buffers are not known"):
            work.launch(first, 1, 1, bridge.zeros(1, "u8"), y)
    work.submit()
    assert y.numpy() == 11


def test_what_is_wrong_is_still_refused(bridge, kernel):
    wide, x, y = kernel("wide"), bridge.zeros(8, "f4"), bridge.zeros(4, "f4")
    with bridge.record() as work:
        for buffer in (x, y, y):
            work.launch(wide, 1, 1, buffer)
        y.close()
        with pytest.raises(gpu.ClosedError):
            work.launch(wide, 1, 1, y)
        with pytest.raises(gpu.ArgumentError, match="aligned to 16"):
            work.launch(wide, 1, 1, x[1:5])
        with pytest.raises(gpu.ArgumentError, match="must be an integer"):
            work.launch(wide, True, 1, x)
        wide.close()
        with pytest.raises(gpu.ClosedError):
            work.launch(wide, 1, 1, x)
    assert "3 steps" in repr(work)
