import ctypes
import os
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpu
import gpu.cuda
from gpu import _lifetime
from gpu._libcuda import call
from gpu._targets import query_target
from gpu.cuda import Context
from tests.support import standin

from .helpers import KERNELS, context_flags, current, held, kinds, run_child

pytestmark = pytest.mark.needs("driver")


def test_devices_are_described():
    devices = gpu.cuda.devices()
    assert [device.ordinal for device in devices] == list(range(call("cuDeviceGetCount")))
    assert len({device.uuid for device in devices}) == len(devices)
    assert all(d.name.isprintable() and d.total_memory > 1 << 28 and d.compute_capability >= (5, 0) for d in devices)
    assert gpu.cuda.driver_version() >= 12000


def test_vulkan_finds_its_compile_target_by_the_same_uuid():
    version = gpu.cuda.driver_version()
    for device in gpu.cuda.devices():
        major, minor = device.compute_capability
        assert query_target(device.uuid) == (major * 10 + minor, version)
    assert query_target(uuid.UUID(int=1)) == (None, version)


@pytest.mark.parametrize("open_one", [Context, Context.create, gpu.cuda.primary_context_is_active])
def test_a_bad_ordinal_gives_the_device_count(open_one):
    count = len(gpu.cuda.devices())
    for ordinal in (-1, count, 1 << 40):
        with pytest.raises(gpu.ArgumentError, match=f"no CUDA device {ordinal}: CUDA sees {count} device"):
            open_one(ordinal)
    for ordinal in ("0", 0.0, True, None):
        with pytest.raises(gpu.ArgumentError, match="must be an integer"):
            open_one(ordinal)


def test_the_primary_context_is_shared_and_not_made_current(context):
    before = current()
    with Context(0, label="second") as second:
        assert (second.handle, second.id, second.kind) == (context.handle, context.id, "primary")
        assert "'second' primary on device 0" in repr(second)
        assert current() == before
    assert gpu.cuda.primary_context_is_active(0)
    assert context.array([1], "i4").numpy() == 1


def test_a_created_context_has_its_flags_and_blocks_nest(context):
    before = current()
    with Context.create(0, scheduling="blocking", map_host=True) as created:
        assert current() == before
        assert context_flags(created) & 0x7 == 4
        assert created.id != context.id
        with created.bound():
            with context.bound():
                assert current() == context.handle
                assert created.array([5], "i4").numpy() == 5
                assert current() == context.handle
            assert current() == created.handle
            with ThreadPoolExecutor(1) as pool:
                assert pool.submit(current).result() == 0
        assert current() == before
        with created.empty(4, "u1") as theirs, context.empty(4, "u1") as mine, created.stream() as their_stream:
            with pytest.raises(gpu.ArgumentError, match="belongs to another context"):
                context.copy(src=theirs, dst=mine)
            with pytest.raises(gpu.ArgumentError, match="belongs to another context"):
                mine.numpy(stream=their_stream)
            with context.stream() as stream, held(created, their_stream):
                stream.wait_for(their_stream)
                assert not stream.done


def test_bound_restores_after_an_exception_and_after_the_block_changes_the_context(context):
    before = current()
    with pytest.raises(KeyError), context.bound():
        raise KeyError
    assert current() == before
    with Context.create() as other, context.bound():
        with context.bound():
            call("cuCtxSetCurrent", other.handle)
        assert current() == context.handle


def test_an_adopted_context_is_only_borrowed():
    with Context.create() as owner:
        with owner.bound():
            adopted = Context.current()
        with adopted:
            assert (adopted.kind, adopted.id, adopted.device) == ("adopted", owner.id, owner.device)
            assert adopted.array([3], "i4").numpy() == 3
        with Context.from_handle(ctypes.c_void_p(owner.handle)) as again:
            assert again.id == owner.id
        assert owner.array([4], "i4").numpy() == 4


def test_adopting_nothing_is_refused():
    with ThreadPoolExecutor(1) as pool, pytest.raises(gpu.ArgumentError, match="no CUDA context is current"):
        pool.submit(Context.current).result()
    for handle in (0, None):
        with pytest.raises(gpu.ArgumentError, match="null"):
            Context.from_handle(handle)
    with pytest.raises(gpu.ArgumentError, match="scheduling is one of"):
        Context.create(scheduling="busy")


def test_a_closed_context_makes_no_children_and_goes_with_the_last():
    context = Context(label="parent")
    memory = context.array([1, 2], "i4")
    context.close()
    context.close()
    for make in (context.stream, context.event, context.synchronize, lambda: context.empty(1, "u1")):
        with pytest.raises(gpu.ClosedError, match="'parent' is closed"):
            make()
    assert memory.numpy().tolist() == [1, 2]
    assert "CUDA context" in kinds()
    memory.close()
    assert "CUDA context" not in kinds()


def test_closing_inside_bound_waits_for_the_block_to_end():
    context = Context()
    with context.bound():
        context.close()
        assert "CUDA context" in kinds()
    assert "CUDA context" not in kinds()


def test_collecting_never_lets_go_of_a_context():
    Context(label="dropped")
    (live,) = [live for live in gpu.live_objects() if live.label == "dropped"]
    assert live.held_by == ("the wait for trim()",)
    _lifetime.trim()
    assert "CUDA context" not in kinds()


def test_synchronize_and_close_take_a_timeout():
    context = Context()
    with context.stream() as stream, held(context, stream):
        with pytest.raises(gpu.WaitTimeoutError, match="primary context"):
            context.synchronize(timeout=0.01)
        with pytest.raises(gpu.ArgumentError, match="timeout"):
            context.close(timeout=-1)
        assert not context.closed
        stream.close()
        with pytest.raises(gpu.WaitTimeoutError):
            context.close(timeout=0.01)
        assert context.closed


def test_synchronize_takes_a_timeout_on_a_driver_that_cannot_poll_a_context(context, monkeypatch):
    monkeypatch.setattr(context._native.raw, "cuCtxRecordEvent", None)
    others = set(threading.enumerate())
    with context.stream() as stream:
        with held(context, stream), pytest.raises(gpu.WaitTimeoutError):
            context.synchronize(timeout=0.01)
        context.synchronize(timeout=10)
        assert stream.done
    for thread in set(threading.enumerate()) - others:
        if thread.name.endswith("(_synchronize_quietly)"):
            thread.join()


def test_every_call_works_from_fresh_threads_at_once(context, scale):
    start = threading.Barrier(4)

    def work(gain):
        start.wait()
        with context.stream() as stream, context.array(np.ones(8, "f4")) as ones, context.zeros(8, "f4") as out:
            for step in range(25):
                scale.launch(1, 8, ones, out, gain + step, 8, stream=stream)
                assert (out.numpy(stream=stream) == gain + step).all()
            context.event().record(stream).wait()
            context.load_module(KERNELS).close()
        context.trim()
        return current()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, [100.0, 200.0, 300.0, 400.0])) == [0] * 4


def test_forking_and_exiting_with_everything_open():
    run_child("""
        import os, threading, time
        assert gpu.cuda.devices() and not gpu.cuda.primary_context_is_active(0)
        context = gpu.cuda.Context()
        memory, stream, flag = context.array([1], "i4"), context.stream(), context.pinned(1, "i4")
        capsule, view = memory.__dlpack__(), flag.host
        child = os.fork()
        if not child:
            for use in (memory.numpy, gpu.cuda.Context, gpu.cuda.devices):
                with pytest.raises(gpu.ClosedError, match="forked child"):
                    use()
            memory.close()
            context.close()
            raise SystemExit(0)
        assert os.waitpid(child, 0)[1] == 0
        assert memory.numpy() == 1
        threading.Thread(target=flag.wait_until, args=(1,), daemon=True).start()
    """)


@pytest.mark.needs("standin")
def test_devices_follow_cuda_visible_devices():
    environment = standin.environment([90, 80, 86]) | {"CUDA_VISIBLE_DEVICES": "2,0"}
    code = """
        for ordinal in (0, 1):
            with gpu.cuda.Context(ordinal) as context, context.bound(), gpu.cuda.Context.current() as adopted:
                assert adopted.device == context.device == gpu.cuda.devices()[ordinal]
                print(context.device.uuid, context.device.compute_capability)
    """
    expected = [f"{standin.device_uuid(2)} (8, 6)", f"{standin.device_uuid(0)} (9, 0)"]
    assert run_child(code, environment).splitlines() == expected


def test_with_every_device_hidden_opening_says_why():
    code = """
        assert gpu.cuda.devices() == []
        for open_one in (gpu.cuda.Context, gpu.cuda.open_all):
            with pytest.raises(gpu.UnavailableError, match="CUDA_VISIBLE_DEVICES"):
                open_one()
    """
    run_child(code, {**os.environ, "CUDA_VISIBLE_DEVICES": ""})


@pytest.mark.needs("standin")
@pytest.mark.parametrize(("scheduling", "flags"), [("auto", 0), ("spin", 1), ("yield", 2), ("blocking", 4)])
def test_the_flags_that_reach_the_driver(control, scheduling, flags):
    Context.create(1, scheduling=scheduling, map_host=False).close()
    assert [(entry["device"], entry["flags"]) for entry in control.log("context")] == [(1, flags)]


@pytest.mark.needs("standin")
def test_an_adopted_context_that_its_owner_destroys_is_lost():
    with Context.create() as owner:
        adopted = Context.from_handle(owner.handle)
        memory, stream = adopted.empty(4, "u1"), adopted.stream()
    with pytest.raises(gpu.ContextLostError, match="adopted context"):
        memory.numpy()
    for thing in (adopted, memory, stream):
        thing.close()
    assert not kinds()


@pytest.mark.needs("standin")
def test_a_driver_for_cuda_12_0_is_enough_and_an_older_one_is_not():
    code = """
        with gpu.cuda.Context() as context, context.array([1], "i4") as memory:
            context.load_module(source=PTX).function().launch(1, 1)
            context.synchronize(timeout=1)
            assert memory.numpy() == 1
    """
    run_child(code, standin.environment(driver_version=12000))
    code = """
        with pytest.raises(gpu.UnavailableError):
            gpu.cuda.Context()
    """
    run_child(code, standin.environment(driver_version=11080))


@pytest.mark.needs("standin")
def test_entering_a_current_context_is_one_call(context, control):
    with context.bound():
        control.clear()
        context._native.leave(context._native.enter())
        assert control.calls() == {"cuCtxGetId": 1}
    assert context._native.enter()
    assert current() == context.handle
    context._native.leave(True)
