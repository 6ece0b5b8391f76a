"""Pointers inside arguments: integer addresses, structs and tables."""

import gc

import numpy as np
import pytest

import gpu

from .helpers import latched, recorded, run

SOURCE = """
struct Range { float *data; int count; };
struct Job { Range in; float *out; float gain; };
__global__ void direct(float *x, float *y) { *y = *x; }
__global__ void put(float *x) { *x = 666; }
__global__ void as_integer(unsigned long long x, float *y) { *y = *(float *)x; }
__global__ void gather(float **t, float *y) { y[threadIdx.x] = t[threadIdx.x] ? *t[threadIdx.x] : -1; }
__global__ void scatter(float *const *t) { *t[threadIdx.x] = 10 + threadIdx.x; }
__global__ void deep(float ***t, float *y) { *y = *t[0][1]; }
__global__ void swap(float **t) { float *first = t[0]; t[0] = t[1]; t[1] = first; }
__global__ void roomy(float **t) { extern __shared__ float s[]; s[0] = 5; *t[0] = s[0]; }
__global__ void scale(Job job) {
    if (threadIdx.x < job.in.count) job.out[threadIdx.x] = job.in.data[threadIdx.x] * job.gain;
}
"""

FOLLOW = """#version 460
#extension GL_EXT_buffer_reference : require
layout(buffer_reference, buffer_reference_align = 4) buffer Cell { float value; };
layout(binding = 0) readonly buffer Table { Cell cells[]; };
void main() { Cell cell = cells[gl_GlobalInvocationID.x]; cell.value += 1; }
"""


@pytest.fixture
def kernel(bridge):
    return bridge.module(source=SOURCE).function


def after_held_fill(bridge, x, work, y):
    """What `work` leaves in `y`, when it is submitted while a fill of `x` with 7 is held back."""
    with latched(bridge, x):
        run(bridge, "fill", x, 7)
        if bridge.route != "cpu":  # whose submit waits for what comes before it
            work.submit()
    if bridge.route == "cpu":
        work.submit()
    return y.numpy().tolist()


def test_an_integer_address_counts_as_its_buffer(bridge, kernel):
    x, y = bridge.zeros(4, "f4", label="x"), bridge.zeros(1, "f4")
    for name in ("direct", "as_integer"):
        x.write(np.zeros(4, "f4"))
        assert after_held_fill(bridge, x, recorded(bridge, "launch", kernel(name), 1, 1, x.address() + 8, y), y) == [7]


def test_an_integer_address_follows_the_launch_to_any_route(bridge, kernel):
    x, y = bridge.array([1, 2], "f4"), bridge.zeros(1, "f4")
    for given in ("vulkan", *bridge.routes):
        for route in bridge.routes:
            y.write([0.0])
            run(bridge, "launch", kernel("direct"), 1, 1, x.address(given) + 4, y, route=route)
            assert y.numpy().tolist() == [2]


def test_an_integer_address_keeps_its_buffer(bridge, kernel):
    x = bridge.zeros(1000, "f4")
    address = x.address()
    work = recorded(bridge, "launch", kernel("put"), 1, 1, address)
    x.close()
    other = bridge.zeros(1000, "f4")
    work.submit().wait()
    assert not other.numpy().any()
    with pytest.raises(gpu.ArgumentError, match="in no open buffer"):
        recorded(bridge, "launch", kernel("put"), 1, 1, address)


def test_a_struct_by_its_members_names(bridge, kernel):
    x, y = bridge.zeros(4, "f4"), bridge.zeros(4, "f4")
    job = {"in": {"data": x[1:], "count": 2}, "out": y, "gain": gpu.param("gain")}
    for gain, route in enumerate(bridge.routes, 2):
        x.write([1.0, 2, 3, 4])
        recorded(bridge, "launch", kernel("scale"), 1, 4, job, route=route).submit(gain=gain)
        assert y.numpy().tolist() == [2 * gain, 3 * gain, 0, 0]
    work = recorded(bridge, "launch", kernel("scale"), 1, 4, job | {"gain": 1})
    assert after_held_fill(bridge, x, work, y) == [7, 7, 0, 0]


def test_a_table_is_right_on_every_route(bridge, kernel):
    a, b, y = bridge.array([1, 2], "f4"), bridge.array([3], "f4"), bridge.zeros(4, "f4")
    table = bridge.pointers([a[1:], None, b, a])
    assert len(table) == 4 and table[2:].targets == (b, a)
    for route in bridge.routes:
        y.write(np.zeros(4, "f4"))
        run(bridge, "launch", kernel("gather"), 1, 4, table, y, route=route)
        assert y.numpy().tolist() == [2, -1, 3, 1]
        run(bridge, "launch", kernel("gather"), 1, 2, table[2:], y, route=route)
        run(bridge, "launch", kernel("deep"), 1, 1, bridge.pointers([table[1:]]), y[3:], route=route)
        assert y.numpy().tolist() == [3, 1, 3, 3]


def test_a_table_follows_a_launch_that_leaves_the_queue(bridge, kernel):
    if bridge.route in ("nv", "nvx") and "stream" not in bridge._pool.routes.tried:
        pytest.skip("the bridge insists on its route")
    x = bridge.zeros(1, "f4")
    run(bridge, "launch", kernel("roomy"), 1, 1, bridge.pointers([x]), shared_bytes=60_000)
    assert x.numpy().tolist() == [5]


def test_a_table_orders_its_buffers(bridge, kernel):
    x, y = bridge.zeros(1, "f4"), bridge.zeros(1, "f4")
    work = recorded(bridge, "launch", kernel("deep"), 1, 1, bridge.pointers([bridge.pointers([None, x])]), y)
    assert after_held_fill(bridge, x, work, y) == [7]
    run(bridge, "launch", kernel("scatter"), 1, 2, bridge.pointers([x, y]))
    assert (x.numpy().item(), y.numpy().item()) == (10, 11)


def test_a_table_holds_its_buffers(bridge, kernel):
    a, b, y = bridge.array([1], "f4", label="held"), bridge.array([2], "f4"), bridge.zeros(2, "f4")
    table = bridge.pointers([a, b])
    a.close()
    del a, b
    gc.collect()
    bridge.synchronize()
    others = [bridge.zeros(1, "f4") for _ in range(4)]
    run(bridge, "launch", kernel("gather"), 1, 2, table, y)
    assert y.numpy().tolist() == [1, 2] and not any(each.numpy().any() for each in others)
    table.close()
    gc.collect()
    bridge.synchronize()
    bridge.trim()
    assert "held" not in [each.label for each in gpu.live_objects()]


def test_a_shader_follows_a_table(bridge):
    a, b = bridge.array([1], "f4"), bridge.array([2], "f4")
    with bridge.record() as work:
        work.dispatch(bridge.shader(source=FOLLOW), 2, bridge.pointers([a, b]))
        work.copy(src=a, dst=b)
    assert "barrier" in work.explain()
    work.submit()
    assert b.numpy().tolist() == [2]


def test_unknown_targets_are_refused_with_remedies_that_work(bridge, kernel):
    x, y = bridge.array([4], "f4"), bridge.zeros(1, "f4")
    stored = bridge.array([x.address()], "u8")
    with pytest.raises(gpu.ArgumentError, match=r"bridge\.pointers.*uses=.*route="):
        recorded(bridge, "launch", kernel("gather"), 1, 1, stored, y)
    run(bridge, "launch", kernel("gather"), 1, 1, stored, y, uses=[x], route=bridge.route)
    assert y.numpy().tolist() == [4]


def test_a_table_of_the_wrong_type_is_refused(bridge, kernel):
    y = bridge.zeros(1, "f4")
    gather = kernel("gather")
    for _ in range(3):  # after which these kinds of argument have a shortcut
        recorded(bridge, "launch", gather, 1, 1, bridge.pointers([y]), y)
    with pytest.raises(gpu.ArgumentError, match="int32"):
        recorded(bridge, "launch", gather, 1, 1, bridge.pointers([y, bridge.zeros(1, "i4")]), y)
    with pytest.raises(gpu.ArgumentError, match=r"bridge\.pointers"):
        recorded(bridge, "launch", kernel("deep"), 1, 1, bridge.pointers([bridge.array([y.address()], "u8")]), y)


def test_a_table_that_may_change_stays_on_one_side(bridge, kernel):
    a, b, y = bridge.array([1], "f4"), bridge.array([2], "f4"), bridge.zeros(2, "f4")
    table = bridge.pointers([a, b])
    run(bridge, "launch", kernel("swap"), 1, 1, table)
    run(bridge, "launch", kernel("gather"), 1, 2, table, y)
    assert y.numpy().tolist() == [2, 1]
    with pytest.raises(gpu.ArgumentError, match="each have their own copy"):
        if bridge.route in ("stream", "cpu"):
            recorded(bridge, "dispatch", bridge.shader(source=FOLLOW), 2, table)
        else:
            recorded(bridge, "launch", kernel("gather"), 1, 2, table, y, route="stream")


def test_a_table_cannot_be_changed_from_outside(bridge):
    x = bridge.zeros(2, "u8")
    table = bridge.pointers([x, None], label="layers")
    assert table.numpy().tolist() == [x.address("vulkan"), 0]
    for change in (
        lambda: table.write(x),
        lambda: x.read(out=table),
        lambda: recorded(bridge, "fill", table[1:], 0),
        lambda: recorded(bridge, "copy", src=x, dst=table),
        lambda: np.from_dlpack(table),
    ):
        with pytest.raises(gpu.ArgumentError, match="'layers' is a table"):
            change()


def test_what_makes_no_table(bridge):
    x = bridge.zeros(2, "f4")
    for wrong in (x, 3, [np.zeros(2)], [x.address()], [bridge.image(width=1, height=1)]):
        with pytest.raises(gpu.ArgumentError, match="buffer"):
            bridge.pointers(wrong)
    assert len(bridge.pointers([])) == 0
    x.close()
    with pytest.raises(gpu.ClosedError):
        bridge.pointers([x])
