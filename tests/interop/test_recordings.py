import threading

import numpy as np
import pytest

import gpu
from tests.support import layer

from .helpers import ADD_FLOAT, KERNELS, latched, recorded, run

BY_ADDRESS = """#version 460
#extension GL_EXT_buffer_reference : require
layout(local_size_x_id = 0) in;
layout(constant_id = 1) const int STEP = 1;
layout(buffer_reference, std430, buffer_reference_align = 4) buffer Words { int v[]; };
layout(push_constant) uniform Push { Words x; int amount; };
void main() { x.v[gl_GlobalInvocationID.x] += amount * STEP; }
"""

TWO_SETS = """#version 460
layout(local_size_x = 4) in;
layout(set = 0, binding = 3) readonly buffer A { int a[]; };
layout(set = 2, binding = 0) buffer B { int b[]; };
layout(set = 0, binding = 1) uniform Settings { int gain; } settings;
void main() { b[gl_GlobalInvocationID.x] = a[gl_GlobalInvocationID.x] * settings.gain; }
"""


def test_a_kernel_and_a_shader_share_a_buffer(bridge, kernels, route):
    x = bridge.array(np.arange(1024, dtype="f4"))
    with bridge.record() as work:
        work.launch(kernels.function("scale"), 4, 256, x, gpu.param("gain"), 1024)
        work.dispatch(bridge.shader(source=ADD_FLOAT), 4, x, push=(1024,))
    work.submit(gain=2.0)
    work.submit(gain=0.5)
    np.testing.assert_array_equal(x.numpy(), np.arange(1024) + 1.5)
    assert bridge.route == route
    assert f"launch scale: route {route}" in work.explain()
    assert work.explain().count("segment") == (1 if route in ("nv", "nvx") else 2)
    assert ("nv" in {each["route"] for each in layer.Control().log("launch")}) == (route == "nv")


def test_many_rounds_in_one_recording(bridge, add, shader):
    x = bridge.zeros(64, "i4")
    with bridge.record() as work:
        for i in range(50):
            work.launch(add, 1, 64, x, i, 64)
            work.dispatch(shader, 1, x, push={"amount": 1})
    for _ in range(3):
        work.submit()
    assert x.numpy().tolist() == [3 * (sum(range(50)) + 50)] * 64


def test_each_submission_in_flight_keeps_its_own_values(bridge, shader):
    x = bridge.zeros(64, "i4")
    work = recorded(bridge, "dispatch", shader, 1, x, push=(gpu.param("amount"),))
    with latched(bridge, x):
        submissions = [work.submit(amount=1 << i) for i in range(20)]
        assert not any(submission.done for submission in submissions)
    submissions[-1].wait()
    assert all(submission.done for submission in submissions)
    assert x.numpy().tolist() == [(1 << 20) - 1] * 64


def test_structs_and_fills_take_params(bridge, kernels):
    x = bridge.empty(32, "f4")
    with bridge.record() as work:
        work.fill(x, gpu.param("start"))
        work.launch(kernels.function("affine"), 1, 32, x, gpu.param("by"))
    work.submit(start=2.0, by=np.array((1.5, 4), [("gain", "f4"), ("offset", "i4")])[()])
    assert x.numpy().tolist() == [7.0] * 32


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({}, "takes the values"),
        ({"n": 1, "m": 2}, "takes the values"),
        ({"n": 1.5}, "integer"),
        ({"n": 2**40}, "range"),
    ],
)
def test_bad_values_enqueue_nothing(bridge, add, shader, values, words):
    x = bridge.zeros(64, "i4")
    with bridge.record() as work:
        work.dispatch(shader, 1, x, push=(1,))
        work.launch(add, 1, 64, x, gpu.param("n"), 64)
    with pytest.raises(gpu.ArgumentError, match=words):
        work.submit(**values)
    assert not x.numpy().any()


def test_addresses_in_push_constants_and_specialization(bridge):
    x = bridge.zeros(10, "i4")
    shader = bridge.shader(source=BY_ADDRESS, constants={0: 4, "STEP": 3})
    assert shader.local_size == (4, 1, 1)
    run(bridge, "dispatch", shader, 1, push=(x[1:5], 2))
    assert x.numpy().tolist() == [0, 6, 6, 6, 6, 0, 0, 0, 0, 0]


def test_bindings_by_order_and_by_name(bridge):
    shader = bridge.shader(source=TWO_SETS)
    a, gain = bridge.array([1, 2, 3, 4], "i4"), bridge.array([3], "i4")
    outputs = [bridge.zeros(4, "i4") for _ in range(9)]
    with bridge.record() as work:
        work.dispatch(shader, 1, gain, a, outputs[0])
        for out in outputs[1:]:
            work.dispatch(shader, 1, b=out, a=a, settings=gain)
    work.submit()
    assert [out.numpy().tolist() for out in outputs] == [[3, 6, 9, 12]] * 9
    assert "barrier" not in work.explain()


def test_stored_addresses_with_uses(bridge, kernels, route):
    targets = [bridge.array([10 * i], "i4") for i in range(4)]
    table, out = bridge.array([each.address(route) for each in targets], "u8"), bridge.empty(4, "i4")
    with bridge.record() as work:
        with pytest.raises(gpu.ArgumentError, match="give route="):
            work.launch(kernels.function("follow"), 1, 4, table, out, uses=targets)
        work.launch(kernels.function("follow"), 1, 4, table, out, route=route, uses=targets)
    for each in targets:
        each.close()
    work.submit()
    assert out.numpy().tolist() == [0, 10, 20, 30]


def test_refused_steps_leave_the_recording_usable(bridge, add, shader, kernels):
    x, wide = bridge.zeros(1024, "i4", label="x"), bridge.zeros(1024, "f8")
    limit = bridge.device.limits["maxComputeWorkGroupCount"][1]
    with bridge.record() as work:
        for words, step in {
            "takes 3 arguments": lambda: work.launch(add, 1, 64, x, 1),
            "float64": lambda: work.launch(kernels.function("scale"), 1, 64, wide, 1.0, 64),
            "bridge.array": lambda: work.launch(add, 1, 64, np.zeros(4, "i4"), 1, 4),
            "grid": lambda: work.launch(add, 0, 64, x, 1, 4),
            "block": lambda: work.launch(add, 1, 2048, x, 1, 4),
            "shared memory": lambda: work.launch(add, 1, 64, x, 1, 4, shared_bytes=1 << 19),
            "route must be": lambda: work.launch(add, 1, 64, x, 1, 4, route="fast"),
            "takes a kernel": lambda: work.launch(shader, 1, 64, x),
            "takes a shader": lambda: work.dispatch(add, 1, x),
            "cannot take": lambda: work.dispatch(shader, 1, wide, push=(1,)),
            "multiple of": lambda: work.dispatch(shader, 1, x[1:], push=(1,)),
            "empty|cannot take": lambda: work.dispatch(shader, 1, x[:0], push=(1,)),
            "groups": lambda: work.dispatch(shader, (1, limit + 1), x, push=(1,)),
            "overlap": lambda: work.copy(src=x[:600], dst=x[424:]),
            "does not fit": lambda: work.copy(src=x[:4], dst=x[8:16]),
            "converts nothing": lambda: work.copy(src=wide, dst=x),
            "integer": lambda: work.fill(x, 0.5),
        }.items():
            with pytest.raises((gpu.ArgumentError, gpu.UnsupportedError), match=words):
                step()
        work.launch(add, 1, 64, x, 1, 4)
    work.submit()
    assert x.numpy().sum() == 4


def test_an_oversized_binding_is_refused(bridge, shader, monkeypatch):
    monkeypatch.setattr(bridge.device._core.limits, "maxStorageBufferRange", 1024)
    with pytest.raises(gpu.ArgumentError, match="at most 1,024 bytes"):
        recorded(bridge, "dispatch", shader, 1, bridge.empty(257, "i4"), push=(1,))


def test_a_recording_is_immutable_and_an_exception_discards_it(bridge):
    x = bridge.zeros(4, "i4")
    with bridge.record() as work, pytest.raises(gpu.ArgumentError, match="still being recorded"):
        work.submit()
    with pytest.raises(gpu.ArgumentError, match="finished"):
        work.fill(x, 1)
    assert work.submit().done
    with pytest.raises(KeyError), bridge.record() as broken:
        broken.fill(x, 1)
        raise KeyError
    with pytest.raises(gpu.ClosedError):
        broken.submit()
    assert not x.numpy().any()


def test_objects_of_another_bridge_are_refused(bridge, add, route):
    with gpu.Bridge(bridge.device, route=route) as other, other.record() as work:
        with pytest.raises(gpu.ArgumentError, match="another bridge"):
            work.launch(add, 1, 1, other.empty(1, "i4"), 1, 1)
        with pytest.raises(gpu.ArgumentError, match="not made by this bridge"):
            work.fill(bridge.empty(1, "i4"), 1)
        with pytest.raises(gpu.ArgumentError, match="not made by this bridge"), other.on_cuda(bridge.empty(1, "i4")):
            pass


def test_copies_go_to_the_transfer_queue(bridge):
    a, b = bridge.array([1, 2], "i4"), bridge.empty(2, "i4")
    layer.Control().clear()
    run(bridge, "copy", src=a, dst=b)
    assert [each["family"] for each in layer.Control().log("submit")] == [bridge.device.transfer_queue.family]
    assert b.numpy().tolist() == [1, 2]


def test_a_wait_times_out_with_both_values(bridge, shader):
    x = bridge.zeros(64, "i4")
    with latched(bridge, x):
        submission = run(bridge, "dispatch", shader, 1, x, push=(1,))
        with pytest.raises(TimeoutError, match=r"to reach \d+; it is at \d+"):
            submission.wait(0.01)
        for wait in (x.wait, bridge.synchronize, lambda timeout: x.numpy(timeout=timeout)):
            with pytest.raises(gpu.WaitTimeoutError):
                wait(0)
    assert x.numpy().tolist() == [1] * 64


def test_waiting_for_a_value_that_nobody_submitted_is_refused(bridge):
    x, semaphore = bridge.zeros(4, "i4"), bridge.semaphore()
    with pytest.raises(gpu.ArgumentError, match="nobody has submitted"):
        bridge.wait(semaphore, x, value=1)
    bridge.signal(semaphore, x, value=3)
    bridge.wait(semaphore, x, value=2)
    semaphore.wait(3, timeout=10)
    assert semaphore.value == 3


def test_labelled_steps_are_timed(bridge, kernels, shader):
    x = bridge.zeros(64, "i4")
    with bridge.record(timed=True) as work:
        work.fill(x, 1, label="fill")
        work.launch(kernels.function("slow_set"), 1, 64, x, 5, 64, 1000, 0, label="kernel")
        work.dispatch(shader, 1, x, push=(1,), label="shader")
        work.dispatch(shader, 1, x, push=(1,))
    work.submit()
    seconds = work.timings()
    assert list(seconds) == ["fill", "kernel", "shader"]
    assert seconds["kernel"] > 0
    assert x.numpy().tolist() == [7] * 64


def test_threads_share_recordings_and_buffers(route):
    # Without validation: the layer of Debian 12 stalls when several threads wait on one timeline.
    with gpu.Bridge(route="nvx" if route == "nv" else route) as bridge:
        add, x = bridge.module(KERNELS).function("add"), bridge.zeros(64, "i4")
        work = recorded(bridge, "launch", add, 1, 64, x, gpu.param("n"), 64)
        failures = []

        def worker(n):
            try:
                for _ in range(25):
                    work.submit(n=n)
                    with bridge.array([n], "i4") as own:
                        run(bridge, "launch", add, 1, 1, own, 1, 1)
                        assert own.numpy() == n + 1
            except BaseException as error:
                failures.append(error)

        threads = [threading.Thread(target=worker, args=(n,)) for n in (1, 10, 100, 1000)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert not failures
        assert x.numpy().tolist() == [25 * 1111] * 64


@pytest.mark.parametrize("late", [(0,), (2,), (99,), (1, 3), (0, 99), (50, 51, 52, 98)])
def test_only_the_steps_with_params_are_recorded_again(bridge, shader, late, monkeypatch):
    x, fn = bridge.zeros(64, "i4"), bridge.device._core.fn
    calls, dispatch = [], fn.vkCmdDispatch
    monkeypatch.setattr(fn, "vkCmdDispatch", lambda *arguments: calls.append(dispatch(*arguments)))
    with bridge.record() as work:
        for index in range(100):
            work.dispatch(shader, 1, x, push=(gpu.param("n") if index in late else 1,))
    work.submit(n=10)
    work.submit(n=0)
    calls.clear()
    work.submit(n=100)
    assert len(calls) == len(late) == work.explain(limit=None).count("recorded again at each submit, for n")
    assert x.numpy().tolist() == [110 * len(late) + 3 * (100 - len(late))] * 64


@pytest.mark.parametrize("between", ["write", "other write", "copy", "lend", "launch", "signal", "tensor"])
def test_a_submit_that_has_become_routine_notices_what_came_between(bridge, shader, add, between):
    x, y, semaphore = bridge.zeros(64, "i4"), bridge.zeros(64, "i4"), bridge.semaphore()
    work = recorded(bridge, "dispatch", shader, 1, x, push=(gpu.param("n"),))
    copy = recorded(bridge, "copy", src=y, dst=x)
    launch = recorded(bridge, "launch", add, 1, 64, x, 1000, 64, route=bridge.routes[-1])
    model = other = 0
    for turn, disturbed in enumerate([0, 0, 0, 1, 0, 0, 1, 1, 1, 1, 0, 1, 0, 0, 1], 1):
        match between * disturbed:
            case "write":
                x.write(np.full(64, model := 50 * turn, "i4"))
            case "other write":
                y.write(np.full(64, other := turn, "i4"))
            case "copy":
                copy.submit()
                model = 0
            case "lend":
                with bridge.on_cuda(x), pytest.raises(gpu.ArgumentError, match="lent to on_cuda"):
                    work.submit(n=1)
            case "launch":
                launch.submit()
                model += 1000
            case "signal":
                bridge.signal(semaphore, x, value=turn)
            case "tensor":
                x.__dlpack__()
        work.submit(n=turn)
        model += turn
    assert (x.numpy().tolist(), y.numpy().tolist()) == ([model] * 64, [other] * 64)
    bridge.close()
    with pytest.raises(gpu.ClosedError):
        work.submit(n=1)


def test_a_dispatch_like_an_earlier_one_is_checked_all_the_same(bridge, shader):
    x = bridge.zeros(128, "i4")
    first, second = x[:64], x[64:]
    with bridge.record() as work:
        for amount in (1, gpu.param("n"), 100):
            work.dispatch(shader, 1, first, push=(amount,), label="again")
        work.dispatch(shader, 1, second, push=(5,))
        work.dispatch(shader, 2, x, push=(1000,))
        work.dispatch(shader, 1, x, push=(1000,))
        with pytest.raises(gpu.ArgumentError, match="amount"):
            work.dispatch(shader, 1, first, push=(0.5,))
        first.close()
        with pytest.raises(gpu.ClosedError):
            work.dispatch(shader, 1, first, push=(1,))
    work.submit(n=10)
    assert x.numpy()[[0, 64]].tolist() == [2111, 1005]
    assert work.explain().count("[again]") == 3
