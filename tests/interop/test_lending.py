"""`on_cuda`, with our own CUDA side and NumPy as the consumers. Other libraries are in test_tensors.py."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import gpu
from gpu._libcuda import call
from gpu.cuda._external import ExternalSemaphore
from tests.support import layer, leaks, standin

from .helpers import KERNELS, recorded, run

ON_GPU = ("nv", "nvx", "stream")


@pytest.fixture
def cuda(bridge):
    """A stream that is not the default, and the kernels, outside the bridge."""
    with bridge.context.stream() as stream, bridge.context.load_module(KERNELS) as module:
        yield stream, module


def stale_reads(bridge, cuda, rounds):
    stream, module = cuda
    x, seen = bridge.zeros(1, "i4"), bridge.zeros(rounds, "i4")
    slow, pointer = module.function("slow_set"), x.address("stream")
    for index in range(rounds):
        with bridge.on_cuda(x, stream=stream):
            # It must outlast the recording below on a busy host, or a missing wait would not show.
            slow.launch(1, 1, pointer, index + 1, 1, 300_000, 0, stream=stream)
        run(bridge, "copy", src=x, dst=seen[index : index + 1])
    return np.count_nonzero(seen.numpy() != np.arange(1, rounds + 1))


@pytest.mark.routes("stream")
def test_a_slow_producer_is_never_read_early(bridge, cuda):
    assert stale_reads(bridge, cuda, 1000) == 0


@pytest.mark.routes("stream")
def test_that_test_fails_without_the_wait(bridge, cuda, monkeypatch):
    monkeypatch.setattr("gpu.interop.order._tracker.waits_for", lambda resources, signaller: {})
    monkeypatch.setattr(ExternalSemaphore, "_wait", lambda *arguments: None)
    if standin.active():
        standin.Control().delay(0.002)
    assert stale_reads(bridge, cuda, 50) > 0


@pytest.mark.routes(*ON_GPU)
def test_the_stream_waits_for_vulkan_and_streams_for_each_other(bridge, kernels, cuda):
    stream, module = cuda
    x = bridge.zeros(64, "i4")
    run(bridge, "launch", kernels.function("slow_set"), 1, 64, x, 5, 64, 100_000, 0)
    with bridge.context.stream() as other:
        for each in (stream, other, None, stream):
            with bridge.on_cuda(x, stream=each) as loan:
                module.function("add").launch(1, 64, x.address("stream"), 1, 64, stream=loan.stream)
    assert x.numpy().tolist() == [9] * 64


@pytest.mark.routes("stream")
def test_short_lived_streams_do_not_pile_up_semaphores(bridge):
    x = bridge.zeros(4, "i4")
    for _ in range(50):
        with bridge.context.stream() as stream, bridge.on_cuda(x, stream=stream):
            pass
        x.wait()
    assert sum(each.label == "CUDA stream" and each.kind == "VkSemaphore" for each in leaks.live_objects()) == 32


@pytest.mark.routes("stream")
def test_a_stream_that_moves_between_threads_keeps_one_semaphore(bridge):
    x, stream = bridge.zeros(4, "i4"), bridge.context.stream()

    def lend(value):
        x.write([value] * 4)
        with bridge.on_cuda(x, stream=stream):
            pass
        return x.numpy()[0]

    with contextlib.ExitStack() as threads:
        for value in range(5):
            assert threads.enter_context(ThreadPoolExecutor(1)).submit(lend, value).result() == value
    assert sum(each.label == "CUDA stream" and each.kind == "VkSemaphore" for each in leaks.live_objects()) == 1


def test_a_lent_buffer_cannot_be_used_or_lent_again(bridge):
    x = bridge.zeros(4, "i4", label="x")
    work = recorded(bridge, "fill", x, 1)
    with bridge.on_cuda(x[:2], x[2:]):
        for use in (work.submit, x.numpy, lambda: x.write([1] * 4), bridge.on_cuda(x).__enter__):
            with pytest.raises(gpu.ArgumentError, match="Buffer 'x' is lent to on_cuda"):
                use()
    work.submit()
    assert x.numpy().tolist() == [1] * 4


def test_an_exception_still_ends_the_loan(bridge, shader):
    x = bridge.zeros(64, "i4")
    with pytest.raises(KeyError), bridge.on_cuda(x):
        raise KeyError
    run(bridge, "dispatch", shader, 1, x, push=(3,)).wait(10)
    assert x.numpy().tolist() == [3] * 64


def test_foreign_things_cannot_be_lent(bridge):
    with pytest.raises(gpu.ArgumentError, match=r"bridge\.array"), bridge.on_cuda(np.zeros(3)):
        pass


def test_closing_inside_the_block_is_safe(bridge):
    x = bridge.zeros(4, "i4")
    with bridge.on_cuda(x):
        x.close()
        bridge.close()
    assert "Buffer" not in {each.kind for each in leaks.live_objects()}


@contextlib.contextmanager
def capturing(context, stream):
    from cuda.bindings import driver

    with context.bound():
        call("cuStreamBeginCapture", stream.handle, driver.CUstreamCaptureMode(0))
        try:
            yield
        finally:
            call("cuGraphDestroy", call("cuStreamEndCapture", stream.handle))


@pytest.mark.routes("stream")
def test_hand_offs_are_refused_during_capture_which_survives_collection(bridge, cuda):
    x, doomed = bridge.zeros(4, "i4"), [bridge.module(KERNELS), bridge.empty(8 << 20, "u1")]
    with capturing(bridge.context, cuda[0]):
        with pytest.raises(gpu.ArgumentError, match="graph"), bridge.on_cuda(x, stream=cuda[0]):
            pass
        doomed.clear()
        assert "the wait for trim()" in {holder for each in leaks.live_objects() for holder in each.held_by}
    assert x.numpy().tolist() == [0] * 4


@pytest.mark.routes("stream")
def test_a_tensor_copy_is_refused_during_capture(bridge, cuda):
    x = bridge.zeros(2, "i4")
    with bridge.context.array([1, 2], "i4") as source:
        interface = SimpleNamespace(__cuda_array_interface__=source.__cuda_array_interface__)
        with capturing(bridge.context, cuda[0]), pytest.raises(gpu.ArgumentError, match="graph"):
            x.write(interface, stream=cuda[0])
        assert x.numpy().tolist() == [0, 0]
        x.write(interface, stream=cuda[0])
        assert x.numpy().tolist() == [1, 2]


@pytest.mark.routes("cpu")
def test_numpy_borrows_on_the_cpu_route(bridge, shader):
    x = bridge.zeros(64, "i4")
    run(bridge, "dispatch", shader, 1, x, push=(2,))
    with bridge.on_cuda(x) as loan:
        view = np.from_dlpack(x)
        view *= 3
    assert loan.stream is None
    assert not hasattr(x, "__cuda_array_interface__")
    assert x.numpy().tolist() == [6] * 64


@pytest.mark.routes(*ON_GPU)
def test_an_export_outside_a_block_synchronizes_once(bridge, cuda, monkeypatch):
    stream, module = cuda
    x, native = bridge.zeros(64, "i4"), bridge.context._native
    module.function("slow_set").launch(1, 64, bridge.context.borrow(x, stream=stream), 8, 64, 100_000, 0, stream=stream)
    calls, synchronize = [], native.synchronize
    monkeypatch.setattr(native, "synchronize", lambda timeout: calls.append(synchronize(timeout)))
    assert x.numpy().tolist() == x.numpy().tolist() == [8] * 64
    assert len(calls) == 1


@pytest.mark.routes(*ON_GPU)
def test_exported_memory_is_reused_only_after_a_trim(bridge):
    x = bridge.zeros(64, "i4", label="x")
    place = x.offset
    bridge.synchronize()  # or the fill might still hold it
    with bridge.on_cuda(x):
        capsule = x.__dlpack__(max_version=(1, 0))
    x.close()
    assert [each.held_by for each in leaks.live_objects() if each.kind == "Buffer" and each.label == "x"] == [
        ("exported tensor 'x'",)
    ]
    del capsule
    bridge.synchronize()
    with bridge.empty(64, "i4") as other:
        assert other.offset != place
        bridge.trim()
        assert bridge.empty(64, "i4").offset == place


@pytest.mark.routes(*ON_GPU)
def test_cuda_memory_is_written_and_read_with_any_strides(bridge, cuda):
    class Strided:
        def __init__(self, memory, view, whole):
            start = view.ctypes.data - whole.ctypes.data
            self.__cuda_array_interface__ = {
                "version": 3,
                "shape": view.shape,
                "typestr": view.dtype.str,
                "strides": view.strides,
                "data": (memory.pointer + start, False),
            }

    for dtype in ("u1", "f2", "f4", "c16"):
        whole = np.arange(120).astype(dtype).reshape(4, 5, 6)
        for cut in (lambda a: a, lambda a: a.transpose(2, 0, 1), lambda a: a[::-1, 1:4, ::2]):
            with bridge.context.array(whole) as source, bridge.context.zeros(whole.shape, dtype) as target:
                x = bridge.array(Strided(source, cut(whole), whole))
                np.testing.assert_array_equal(x.numpy(), cut(whole))
                x.read(out=Strided(target, cut(whole), whole), stream=cuda[0])
                x.wait()
                np.testing.assert_array_equal(cut(target.numpy()), cut(whole))


@pytest.mark.routes("stream")
def test_a_recycled_slot_changes_sides_properly(bridge):
    """The layer reports a range that is released, or acquired, twice running."""
    for size, order in enumerate(["vc", "vc", "cv", "cv", "c", "v", "c"], 1):
        with bridge.empty(size, "i4") as x:
            for side in order:
                if side == "v":
                    run(bridge, "fill", x, size)
                else:
                    with bridge.on_cuda(x):
                        pass
            x.wait()
    assert not layer.Control().violations()


@pytest.mark.routes("stream")
def test_a_stream_closed_inside_the_block_lasts_until_its_end(bridge, cuda):
    x, stream = bridge.zeros(1, "i4"), bridge.context.stream()
    with bridge.on_cuda(x, stream=stream), stream:
        cuda[1].function("slow_set").launch(1, 1, x.address("stream"), 4, 1, 100_000, 0, stream=stream)
    assert x.numpy() == 4


@pytest.mark.routes("stream")
def test_our_own_cuda_memory_is_copied_like_any_tensor(bridge):
    with bridge.context.array([1, 2], "i4") as source, bridge.context.zeros(2, "i4") as target:
        assert bridge.array(source).read(out=target).numpy().tolist() == [1, 2]


def test_validation_sees_a_queue_that_is_awaited_only_through_a_stream(bridge):
    """Otherwise it would report the image as destroyed while in use."""
    with bridge.image(width=2, height=2) as image:
        with bridge.on_cuda(image):
            pass
        assert not image.numpy().any()
    bridge.synchronize()


def test_warps_cpu_device_gets_the_memory_itself_and_numpy_a_copy(bridge):
    x = bridge.array([1, 2], "i4")
    bridge.synchronize()
    np.asarray(x)[:] = 0
    as_warp_asks = eval("lambda value: value.__array_interface__", {"__name__": "warp.context"})
    if bridge.route == "cpu":
        np.asarray(SimpleNamespace(__array_interface__=as_warp_asks(x)))[1] = 5
        assert x.numpy().tolist() == [1, 5]
    else:
        with pytest.raises(gpu.ArgumentError, match="Warp's CUDA device"):
            as_warp_asks(x)
