"""Closing and dropping things at the worst moments."""

import contextlib
import gc
import itertools
import os
import signal
import threading

import numpy as np
import pytest

import gpu
from gpu._waiting import Deadline
from gpu.interop.order._track import Track
from gpu.vk.memory._storage import host_array
from gpu.work._steps import Engine
from tests.support import layer, leaks, standin

from .helpers import ADD, KERNELS, child, latched, recorded, run


def test_a_buffer_closed_under_a_slow_kernel_is_not_reused(bridge, kernels):
    x = bridge.empty(64, "i4")
    run(bridge, "launch", kernels.function("slow_set"), 1, 64, x, -1, 64, 200_000, 0)
    x.close()
    kernels.close()
    fresh = [bridge.array(np.full(64, i, "i4")) for i in range(4)]
    bridge.synchronize()
    assert [set(each.numpy()) for each in fresh] == [{0}, {1}, {2}, {3}]


def test_work_in_flight_holds_all_that_it_uses(bridge):
    x, shader = bridge.zeros(64, "i4", label="x"), bridge.shader(source=ADD, label="add")
    out = bridge.empty(64, "i4")
    bridge.synchronize()  # or the fill might still hold x
    with latched(bridge, out):
        with bridge.record(label="work") as work:
            work.dispatch(shader, 1, x, push=(4,))
            work.copy(src=x, dst=out)
        work.submit()
        del x, shader, work
        gc.collect()
        held = {each.label: each.held_by for each in leaks.live_objects()}
        assert (held["work"], held["add"], held["x"]) == (("work in flight",), *[("Recording 'work'",)] * 2)
    assert out.numpy().tolist() == [4] * 64
    assert not {"x", "add", "work"} & {each.label for each in leaks.live_objects()}


def test_any_order_of_closing(device, route):
    for order in list(itertools.permutations(range(5)))[::7]:
        before = leaks.live_objects()
        bridge = gpu.Bridge(device, route=route)
        x, module = bridge.zeros(4, "i4"), bridge.module(KERNELS)
        function = module.function("add")
        work = recorded(bridge, "launch", function, 1, 4, x, 1, 4)
        objects = [bridge, x, module, function, work]
        for index in order:
            if not work.closed:
                work.submit()
            objects[index].close()
        assert leaks.live_objects() == before


def test_a_closed_bridge_closes_what_it_made(bridge, add, shader, kernels):
    x, image, semaphore = bridge.zeros(4, "i4"), bridge.image(width=1, height=1), bridge.semaphore()
    work = recorded(bridge, "fill", x, 1)
    submission = work.submit()
    bridge.close()
    assert all(each.closed for each in (x, image, semaphore, work, add, shader, kernels))
    assert submission.done
    submission.wait()
    for use in (x.numpy, image.numpy, work.submit, bridge.record, bridge.synchronize, lambda: bridge.empty(1, "u1")):
        with pytest.raises(gpu.ClosedError):
            use()


def test_a_dropped_bridge_is_collected(route):
    with leaks.checked():
        bridge = gpu.Bridge(route="nvx" if route == "nv" else route)
        x = bridge.zeros(4, "i4")
        run(bridge, "launch", bridge.module(KERNELS).function("add"), 1, 4, x, 1, 4)
        del bridge
        gc.collect()
        assert x.numpy().tolist() == [1] * 4
        del x
        for _ in range(3):
            leaks.settle()


def test_a_close_that_times_out_frees_nothing_under_the_gpu(device, route):
    bridge, gate = gpu.Bridge(device, route=route), device.timeline_semaphore()
    x = bridge.zeros(64, "i4", label="x")
    assert gate.handle
    bridge.wait(gate, x, value=1, trusted=True)
    submission = run(bridge, "fill", x, 1)
    try:
        with pytest.raises(gpu.WaitTimeoutError):
            bridge.close(timeout=0.01)
        assert bridge.closed
        assert "x" in {each.label for each in leaks.live_objects()}
    finally:
        gate.signal(1)
    submission.wait(10)


def test_ctrl_c_ends_a_wait_and_the_bridge_goes_on(bridge):
    x = bridge.zeros(4, "i4")
    with latched(bridge, x), pytest.raises(KeyboardInterrupt):
        submission = run(bridge, "fill", x, 3)
        threading.Timer(0.02, os.kill, (os.getpid(), signal.SIGINT)).start()
        submission.wait(30)
    assert x.numpy().tolist() == [3] * 4


def test_ctrl_c_just_after_a_submit_still_orders_the_work(bridge, shader, monkeypatch):
    x, lane = bridge.zeros(64, "i4"), bridge._tracker.queues.lanes[Engine.COMPUTE]
    work, submit = recorded(bridge, "dispatch", shader, 1, x, push=(1,)), lane._submit

    def interrupted(*arguments):
        monkeypatch.setattr(lane, "_submit", submit)
        submit(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(lane, "_submit", interrupted)
    with pytest.raises(KeyboardInterrupt):
        work.submit()
    work.close()
    assert x.numpy(timeout=10).tolist() == [1] * 64


def test_exit_with_open_handles_a_tensor_and_a_busy_daemon_thread(route):
    script = """
        import threading
        bridge = gpu.Bridge(route=ROUTE)
        x, y = bridge.zeros(64, "i4"), bridge.zeros(4, "i4")
        capsule = y.__dlpack__()
        with bridge.record() as work:
            work.launch(bridge.module(KERNELS).function("slow_set"), 1, 64, x, 1, 64, 10_000, 0)
            work.dispatch(bridge.shader(source=ADD), 1, x, push=(1,))
        started = threading.Event()

        def spin():
            try:
                while True:
                    work.submit()
                    work.submit().wait()
                    started.set()
            except gpu.ClosedError:
                pass

        threading.Thread(target=spin, daemon=True).start()
        started.wait()
    """
    assert child(script, route).stderr == ""


def test_a_forked_child_cannot_use_the_gpu_and_harms_nothing(route):
    script = """
        import os, sys, threading
        with gpu.Bridge(route=ROUTE) as bridge:
            x = bridge.array([1, 2], "i4")
            steps = [threading.Event() for _ in "ab"]

            def hold_the_lock():
                with bridge._tracker.lock:
                    steps[0].set()
                    steps[1].wait()

            threading.Thread(target=hold_the_lock).start()
            steps[0].wait()
            if not (pid := os.fork()):
                for use in (x.numpy, bridge.synchronize, gpu.vk.Device):
                    try:
                        use()
                    except gpu.ClosedError as error:
                        print("spawn" in str(error), flush=True)
                x.close()
                print("buffered")
                sys.exit(7)
            steps[1].set()
            status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            run(bridge, "fill", x[:1], 5)
            print(status, x.numpy().tolist())
    """
    assert child(script, route, 40).stdout.split("\n") == ["True", "True", "True", "buffered", "7 [5, 2]", ""]


@pytest.mark.routes("nvx", "stream")
def test_after_somebody_elses_reset(route):
    script = """
        from cuda.bindings import driver
        bridge = gpu.Bridge(route=ROUTE)
        buffers = [bridge.array([1, 2], "i4", memory=memory) for memory in ("vulkan", "cuda", "host")]
        work = recorded(bridge, "launch", bridge.module(KERNELS).function("add"), 1, 2, buffers[0], 1, 2)
        work.submit().wait()
        assert not driver.cuDevicePrimaryCtxReset(0)[0]
        with gpu.Bridge(route=ROUTE) as new:
            y = new.array([7, 8], "i4")
            x = buffers[0]
            for use in (work.submit, x.numpy, lambda: bridge.empty(1, "u1"), bridge.on_cuda(x).__enter__):
                try:
                    use()
                except gpu.ContextLostError:
                    print("lost")
            bridge.close()
            run(new, "launch", new.module(KERNELS).function("add"), 1, 2, y, 1, 2, route="stream")
            print(y.numpy().tolist())
        print(gpu.live_objects())
    """
    assert child(script, route).stdout.split("\n") == [*["lost"] * 4, "[8, 9]", "[]", ""]


@pytest.mark.needs("standin")
def test_a_sticky_error_ends_waits_and_closing_works():
    control = standin.Control()
    with leaks.checked():
        bridge = gpu.Bridge()
        x = bridge.zeros(4, "i4")
        with contextlib.ExitStack() as faulted:
            with control.hold():
                with bridge.on_cuda(x):
                    pass
                faulted.enter_context(control.sticky(700))
                with pytest.raises(gpu.ContextLostError, match="restart"):
                    x.numpy(timeout=10)
                bridge._tracker.drain(
                    Deadline(10)
                )  # how closing starts; the stand-in frees nothing while a stream is held
            bridge.close(timeout=10)
        assert "VkBuffer" not in {each.kind for each in leaks.live_objects()}
        for each in leaks.controls():
            each.clear()  # unlike a dead stream, the stand-in's went on to repeat the signal


def test_a_lost_device_is_reported_and_closes(route):
    control = layer.Control()
    with leaks.checked():
        bridge = gpu.Bridge(route="nvx" if route == "nv" else route)
        x = bridge.zeros(4, "i4")
        work = recorded(bridge, "fill", x, 1)
        bridge.synchronize()
        with control.fail("vkQueueSubmit", -4), pytest.raises(gpu.DeviceLostError, match="vkQueueSubmit"):
            work.submit()
        for use in (work.submit, x.numpy, lambda: bridge.empty(1, "u1")):
            with pytest.raises(gpu.DeviceLostError, match="open another"):
                use()
        bridge.close()


def test_a_hundred_bridges(device, route):
    leaks.settle()
    counts = []
    for index in range(100):
        with gpu.Bridge(device, route=route) as bridge:
            x = bridge.array([index], "i4")
            run(bridge, "copy", src=x, dst=(y := bridge.empty(1, "i4")))
            assert y.numpy() == index
        counts.append(len(leaks.descriptors()))
    assert counts[-1] <= counts[9]


@pytest.mark.parametrize("use", ["write", "numpy"])
def test_closing_in_the_middle_of_a_copy_to_or_from_the_host(bridge, monkeypatch, use):
    """As another thread could. An image always goes through a staging buffer, which must stay mapped."""
    image = bridge.image(width=64, height=64)

    def close_first(staging):
        bridge.close()
        assert staging._storage.record.alive
        return host_array(staging)

    monkeypatch.setattr("gpu.interop.memory._shared.host_array", close_first)
    if use == "numpy":
        assert not image.numpy().any()
    else:
        with pytest.raises(gpu.ClosedError):
            image.write(np.ones(image.shape, "u1"))


def test_closing_in_the_middle_of_a_step(bridge, shader):
    x, pools = bridge.zeros(64, "i4"), layer.Control().live().get("VkDescriptorPool", 0)
    with pytest.raises(gpu.ClosedError), bridge.record() as work:
        work.dispatch(shader, 1, x, push=(1,))
        bridge.close()
        assert work.closed
        assert layer.Control().live()["VkDescriptorPool"] == pools + 1
    assert "Recording" not in {each.kind for each in leaks.live_objects()}


def test_a_slot_given_back_during_an_allocation_is_not_given_out_twice(bridge, monkeypatch):
    """A finalizer of the user's can close a buffer whenever Python allocates."""
    doomed, make = bridge.empty(4, "i4"), Track.__init__
    monkeypatch.setattr(Track, "__init__", lambda *arguments: make(*arguments) or doomed.close())
    buffers = [bridge.empty(4, "i4") for _ in range(3)]
    assert len({each.offset for each in buffers}) == 3


def test_dropped_bridges_do_not_pile_up(route):
    with leaks.checked():
        for _ in range(3):
            gc.collect()
            bridge = gpu.Bridge(route="nvx" if route == "nv" else route, label="dropped")
            assert [each.label for each in leaks.live_objects()].count("dropped") == 1
            assert sum(each.kind == "bridge queues" for each in leaks.live_objects()) == 1
            bridge.zeros(1, "i4").wait()
            del bridge
        for _ in range(3):
            leaks.settle()


def test_closing_in_the_middle_of_a_creation(bridge, monkeypatch):
    fn = bridge.device._core.fn
    create = fn.vkCreateComputePipelines

    def close_first(*arguments):
        bridge.close()
        return create(*arguments)

    monkeypatch.setattr(fn, "vkCreateComputePipelines", close_first)
    assert bridge.shader(source=ADD).closed


def test_a_block_whose_end_was_skipped_does_not_keep_its_buffer(bridge, shader):
    """Ctrl-C can land between entering a `with` block and its body."""
    x = bridge.zeros(64, "i4")
    bridge.on_cuda(x).__enter__()
    run(bridge, "dispatch", shader, 1, x, push=(1,))
    assert x.numpy(timeout=10).tolist() == [1] * 64
    bridge.on_cuda(x).__enter__()
