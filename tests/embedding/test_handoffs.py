import contextlib

import numpy as np
import pytest
import vulkan as vk
from numpy.testing import assert_array_equal

import gpu
from tests.support import layer, leaks

from .owner import ADD, DOUBLE, EVERY_USE, IN_QUEUE, START, WORDS, add


@pytest.fixture
def x(bridge):
    return bridge.array(START, label="x")


def test_each_side_sees_what_the_other_wrote(owner, bridge, x):
    seen = []
    for number in range(1, 6):
        add(bridge, x, 100)
        with owner.frame(bridge, x) as (_, commands):
            seen.append(owner.snapshot(commands, x.handle, x.offset))
            owner.fill(commands, x, number)
    add(bridge, x, 1000)
    assert_array_equal(x.numpy(), 1005)
    assert_array_equal(seen, [START + 100, *(np.full(WORDS, 100 + number) for number in range(1, 5))])


def test_the_submission_waits_for_our_work_and_ours_for_it(owner, bridge, x):
    """One queue runs in order anyway, so results alone would not show a missing semaphore."""
    control, y = layer.Control(), bridge.empty(WORDS, "i4")
    y.write(x)
    ours = control.log("submit")[-1]["signals"]
    with owner.frame(bridge, y) as (handoff, _):
        waits, signals = handoff.waits, handoff.signals
    x.write(y)
    assert [list(wait) for wait in waits] == ours[:1]
    assert len(signals) == (2 if bridge.context else 1)  # the second is for CUDA
    assert list(signals[0]) in control.log("submit")[-1]["waits"]


def test_steps_run_between_the_renderers_commands(owner, bridge, route, x):
    double, kernel = bridge.shader(source=DOUBLE), bridge.module(source=ADD).function()
    with owner.frame(bridge, x) as (handoff, commands):
        owner.fill(commands, x, 10)
        with handoff.record(commands) as work:
            work.dispatch(double, WORDS, x)
            if route in IN_QUEUE:
                work.launch(kernel, 1, WORDS, x, 1)
            else:
                with pytest.raises(gpu.UnsupportedError, match=rf"{route} route.*bridge\.record"):
                    work.launch(kernel, 1, WORDS, x, 1)
            work.dispatch(double, WORDS, x)
        seen = owner.snapshot(commands, x.handle, x.offset)
    assert_array_equal([x.numpy(), seen], 42 if route in IN_QUEUE else 40)


def test_counts_and_uniform_values_in_a_frame(owner, bridge, x):
    source = """#version 460
        layout(binding = 0) buffer X { int x[]; }; layout(binding = 1) uniform U { int value; };
        void main() { x[gl_WorkGroupID.x] = value; }"""
    shader, count = bridge.shader(source=source), bridge.array([3], "u4")
    with bridge.zeros(5, "u4") as spent, bridge.on_cuda(spent):
        pass  # the step's own buffer may now get a slot that CUDA had last
    bridge.synchronize()
    with owner.frame(bridge, x, count) as (handoff, commands), handoff.record(commands) as work:
        work.dispatch(shader, count, x, {"value": -7})
    assert_array_equal(x.numpy(), [-7] * 3 + list(START[3:]))


def test_steps_are_limited_to_what_was_lent(owner, bridge, x):
    other = bridge.zeros(WORDS, "i4", label="other")
    with (
        owner.frame(bridge, x) as (handoff, commands),
        pytest.raises(gpu.ArgumentError, match=r"'other'.*on_vulkan"),
        handoff.record(commands) as work,
    ):
        work.copy(src=other, dst=x)
    assert_array_equal(x.numpy(), START)


def test_a_lent_buffer_cannot_be_used_or_lent_again(bridge, x):
    with bridge.on_vulkan(x):
        for use in (x.numpy, lambda: add(bridge, x, 1), bridge.on_vulkan(x[2:]).__enter__, bridge.on_cuda(x).__enter__):
            with pytest.raises(gpu.ArgumentError, match="lent to on_vulkan"):
                use()
    assert_array_equal(x.numpy(), START)


def test_calls_out_of_order_are_refused(owner, bridge, x):
    commands, handoff = owner.begin(), bridge.on_vulkan(x)

    def refused(*calls):
        for call in calls:
            with pytest.raises(gpu.ArgumentError, match="out of order"):
                call(commands)

    refused(handoff.acquire, lambda _: handoff.waits, lambda _: handoff.submitted())
    with handoff:
        refused(handoff.record, handoff.release)
        handoff.acquire(commands)
        refused(handoff.acquire)
        owner.fill(commands, x, 3)
        handoff.release(commands)
        refused(handoff.acquire, handoff.record, handoff.release)
        owner.submit(commands, handoff.waits, handoff.signals)
        handoff.submitted()
        refused(lambda _: handoff.submitted(), lambda _: handoff.signals)
    refused(lambda _: handoff.__enter__())
    assert_array_equal(x.numpy(), 3)


def test_handoffs_may_be_submitted_in_another_order_than_they_began(owner, bridge, x):
    y = bridge.array(START)
    for number in range(3):
        add(bridge, x, 1)
        add(bridge, y, 1)
        with owner.frame(bridge, x) as (first, outer), owner.frame(bridge, y) as (second, inner):
            assert first.signals[0][0] != second.signals[0][0]
            owner.fill(outer, x, 10 + number)
            owner.fill(inner, y, 20 + number)
    assert (x.numpy()[0], y.numpy()[0]) == (12, 22)


@pytest.mark.parametrize("raises", [False, True])
@pytest.mark.parametrize("calls", range(4))
def test_a_frame_that_is_dropped_leaves_the_earlier_state(owner, bridge, x, calls, raises):
    double = bridge.shader(source=DOUBLE)

    def record(commands):
        with handoff.record(commands) as work:
            work.dispatch(double, WORDS, x)

    add(bridge, x, 1)
    commands = owner.begin()
    with pytest.raises(KeyError) if raises else contextlib.nullcontext(), bridge.on_vulkan(x) as handoff:
        for call in [handoff.acquire, record, handoff.release][:calls]:
            call(commands)
        if raises:
            raise KeyError
    add(bridge, x, 1)
    with owner.frame(bridge, x) as (handoff, commands):
        record(commands)
    assert_array_equal(x.numpy(timeout=30), 2 * (START + 2))


def test_an_exception_after_the_submit_keeps_the_frame(owner, bridge, x):
    commands = owner.begin()
    with pytest.raises(KeyError), bridge.on_vulkan(x) as handoff:
        handoff.acquire(commands)
        owner.fill(commands, x, 4)
        handoff.release(commands)
        owner.submit(commands, handoff.waits, handoff.signals)
        handoff.submitted()
        raise KeyError
    add(bridge, x, 1)
    assert_array_equal(x.numpy(), 5)


def test_frames_pile_up_with_no_host_wait(owner, bridge, route, x):
    double, kernel = bridge.shader(source=DOUBLE), bridge.module(source=ADD).function()
    with bridge.record() as between:
        if route == "cpu":  # a kernel there runs on the host, so it must wait
            between.dispatch(double, WORDS, x)
        else:
            between.launch(kernel, 1, WORDS, x, 1)
    between.submit().wait()  # a driver may stall in a kernel's first launch
    with owner.gate() as gate:
        for _ in range(3):
            with owner.frame(bridge, x, waits=gate) as (handoff, commands), handoff.record(commands) as work:
                work.dispatch(double, WORDS, x)
            last = between.submit(timeout=0)
        assert not last.done
    assert_array_equal(x.numpy(), 128 * START if route == "cpu" else 8 * START + 15)


def test_a_resize_frees_nothing_under_a_frame_in_flight(owner, bridge):
    control = layer.Control()
    old = bridge.image(width=4, height=4, format="r32i")
    old.write(START.reshape(old.shape))
    x, images = bridge.empty(old.shape, "i4"), control.live()["VkImage"]
    with owner.gate() as gate:
        with owner.frame(bridge, old, x, waits=gate) as (handoff, commands), handoff.record(commands) as work:
            work.copy(src=old, dst=x)
        old.close()
        assert control.live()["VkImage"] == images
    new = bridge.image(width=9, height=7, format="r32i")
    assert_array_equal(x.numpy().ravel(), START)
    assert not new.numpy().any()
    bridge.trim()
    assert control.live()["VkImage"] == images


def test_a_frame_loop_does_not_grow(owner, bridge, x):
    double, counts = bridge.shader(source=DOUBLE), []
    for _ in range(12):
        with owner.frame(bridge, x) as (handoff, commands), handoff.record(commands) as work:
            work.dispatch(double, WORDS, x)
        x.wait()
        counts.append(len(leaks.live_objects()))
    assert counts[-1] <= max(counts[:4])
    assert_array_equal(x.numpy(), START << 12)


def test_binary_semaphores_order_our_work_as_a_swapchain_would(owner, device, bridge, x):
    raw = owner.make("Semaphore"), owner.make("Semaphore")
    theirs, _ = owner.buffer(4 * WORDS)
    canvas, double = bridge.wrap_buffer(theirs, WORDS, "i4", usage=EVERY_USE), bridge.shader(source=DOUBLE)
    with bridge.record() as work:
        work.dispatch(double, WORDS, canvas)
    with device.wrap_semaphore(raw[0]) as acquired, device.wrap_semaphore(raw[1]) as drawn:
        for number in range(1, 4):
            with owner.commands(signals=[(raw[0], 0)]) as commands:
                vk.vkCmdFillBuffer(commands, theirs, 0, 4 * WORDS, number)
            bridge.wait(acquired, canvas)
            assert [acquired.handle, 0] in layer.Control().log("submit")[-1]["waits"]
            work.submit()
            bridge.signal(drawn, canvas)
            with owner.commands(waits=[(raw[1], 0)]) as commands:
                seen = owner.snapshot(commands, theirs)
            owner.device.wait()
            assert_array_equal(seen, 2 * number)
        with pytest.raises(gpu.ArgumentError, match="binary"):
            bridge.signal(drawn, canvas, value=1)


def test_a_renderers_timeline_is_awaited_on_the_host_unless_trusted(owner, device, bridge, x):
    with owner.gate() as [(raw, value)], device.wrap_semaphore(raw, timeline=True) as timeline:
        with pytest.raises(gpu.WaitTimeoutError):
            bridge.wait(timeline, x, value=value, timeout=0.01)
        bridge.wait(timeline, x, value=value, trusted=True)
        with pytest.raises(gpu.WaitTimeoutError):
            x.wait(timeout=0.01)
    assert_array_equal(x.numpy(), START)
