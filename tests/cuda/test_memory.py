import gc
import threading
import weakref

import numpy as np
import pytest

import gpu
from gpu import _dlpack
from gpu._libcuda import call
from gpu.cuda._memory import DEVICE, HOST, pointer_kind

from .helpers import Interface, Tensor, briefly_held, held, kinds

pytestmark = pytest.mark.needs("driver")

PARTICLE = np.dtype([("position", "f4", 3), ("id", "u2")], align=True)


@pytest.mark.parametrize("dtype", ["u1", "?", "f2", "bfloat16", "i8", "c8", PARTICLE])
@pytest.mark.parametrize("shape", [(), (0, 3), (5, 3)])
def test_data_makes_the_round_trip(context, shape, dtype):
    with context.zeros(shape, dtype) as memory:
        assert not any(memory.numpy().tobytes())
        data = np.arange(memory.size).astype(memory.dtype).reshape(shape)
        memory.write(data)
        assert np.array_equal(memory.numpy(), data)


def test_slices_and_strided_host_arrays(context):
    memory = context.array(np.arange(12, dtype=">i4").reshape(4, 3))
    assert memory[1].pointer == memory.pointer + 12
    memory[1:3].write(np.arange(12, dtype="i4")[::2])
    memory[3].write([7, 8, 9])
    out = np.zeros((3, 4), "i4")
    memory.read(out.T)
    assert out.T.tolist() == [[0, 1, 2], [0, 2, 4], [6, 8, 10], [7, 8, 9]]


@pytest.mark.parametrize(
    ("data", "dtype"), [([1.5], "i4"), (np.array([300]), "u1"), ([2], "?"), ([1e6], "f2"), ([None], "f4")]
)
def test_a_value_that_does_not_fit_is_refused(context, data, dtype):
    memory = context.zeros(1, dtype)
    for mistake in (lambda: context.array(data, dtype), lambda: memory.write(list(data))):
        with pytest.raises(gpu.ArgumentError, match="cannot be converted"):
            mistake()
    assert memory.numpy() == 0


def test_floats_round_and_byte_order_is_converted(context):
    assert context.array([0.1], "f4").numpy() == np.float32(0.1)
    memory = context.array([2.0], "i4")
    assert memory.read(np.zeros(1, ">i4")) == 2
    memory.write(np.array([3], ">i4"))
    assert memory.numpy() == 3


def test_a_transposed_shape_is_refused_and_a_flat_one_is_taken(context):
    memory, tall = context.zeros((2, 3), "i4"), np.arange(6, dtype="i4").reshape(3, 2)
    for move in (memory.write, memory.read, lambda data: context.copy(src=context.array(data), dst=memory)):
        with pytest.raises(gpu.ArgumentError, match=r"shape \(3, 2\) does not fit: transpose"):
            move(tall)
    assert not memory.numpy().any()
    memory.write(tall.ravel())
    assert memory.numpy().tolist() == [[0, 1, 2], [3, 4, 5]]


def test_mismatched_data_is_refused(context):
    memory = context.zeros(4, "f4")
    frozen = np.zeros(4, "f4")
    frozen.flags.writeable = False
    for mistake, message in [
        (lambda: memory.write(np.zeros(4)), "holds float32, not float64"),
        (lambda: memory.write([1, 2]), "does not fit"),
        (lambda: memory.write("text"), "cannot live on a GPU"),
        (lambda: memory.write(Tensor(memory)), "on a GPU already"),
        (lambda: memory.read(np.zeros(3, "f4")), "does not fit"),
        (lambda: memory.read(frozen), "writable"),
        (lambda: context.array([object()]), "cannot live on a GPU"),
        (lambda: context.copy(src=np.zeros(4, "f4"), dst=memory), "Memory.write"),
        (lambda: context.copy(src=memory[:2], dst=memory[2:3]), "does not fit"),
        (lambda: context.copy(src=memory[:2], dst=memory[2:].view("i4")), "converts nothing"),
        (lambda: context.copy(src=memory[:2], dst=memory[2:].view("u1")), "converts nothing"),
        (lambda: context.copy(src=memory[:2], dst=memory[1:3]), "overlap"),
        (lambda: context.borrow(np.zeros(4)), "not a CUDA tensor"),
    ]:
        with pytest.raises(gpu.ArgumentError, match=message):
            mistake()


@pytest.mark.parametrize("nbytes", [1 << 46, 1 << 70])
def test_too_much_is_out_of_memory(context, nbytes):
    with pytest.raises(gpu.OutOfMemoryError, match=f"cannot allocate {nbytes:,} bytes"):
        context.empty(nbytes, "u1")


def test_memory_closed_under_running_work_is_not_reused(context, stream):
    source, out = context.array([7] * 64, "i4"), context.zeros(64, "i4")
    pointer = source.pointer
    with briefly_held(context, stream):
        context.copy(src=source, dst=out, stream=stream)
        source.close()
        assert context.array([9] * 64, "i4").pointer != pointer
        context.trim()
    assert (out.numpy() == 7).all()
    with pytest.raises(gpu.ClosedError):
        source.numpy()


@pytest.mark.parametrize("consumer", ["numpy", "dlpack", "interface"])
def test_readers_wait_for_our_work_on_other_streams(context, stream, consumer):
    source, memory, out = context.array([7], "i4"), context.zeros(1, "i4"), context.pinned(1, "i4")
    with context.stream() as producer, briefly_held(context, producer):
        context.copy(src=source, dst=memory, stream=producer)
        if consumer == "numpy":
            assert memory.numpy() == 7
            return
        tensor = Tensor(memory) if consumer == "dlpack" else Interface(memory, **memory.__cuda_array_interface__)
        context.copy(src=tensor, dst=out, stream=stream)
        stream.synchronize()
        assert out.host == 7


@pytest.mark.needs("standin")
def test_use_on_many_streams_does_not_pile_up_events(context, control):
    source, target = context.zeros(1, "i4"), context.zeros(1, "i4")
    before = control.live().get("event", 0)
    for _ in range(200):
        with context.stream() as stream:
            context.copy(src=source, dst=target, stream=stream)
            stream.synchronize()
    assert control.live()["event"] < before + 40


@pytest.mark.parametrize("first", ["memory", "capsule"])
def test_an_export_keeps_the_memory_in_either_drop_order(context, first):
    memory = context.empty(4, "f4")
    pointer, capsules = memory.pointer, [memory.__dlpack__(max_version=(1, 0))]
    drops = [memory.close, capsules.clear][:: 1 if first == "memory" else -1]
    for drop in drops:
        with context.bound():
            assert pointer_kind(pointer) == DEVICE
        drop()
        context.trim()
    assert kinds() == ["CUDA context"]


def test_an_array_interface_keeps_the_memory_past_close(context):
    memory = context.array([1, 2], "i4")
    with context.borrow(Interface(memory, **memory.__cuda_array_interface__)) as consumer:
        memory.close()
        del memory
        context.trim()
        assert consumer.numpy().tolist() == [1, 2]


def test_exports_describe_the_slice_and_refuse_copies(context):
    memory = context.empty((4, 3), "bfloat16")
    seen = _dlpack.foreign(memory[1:3], 0)
    assert (seen.pointer, seen.shape, seen.dtype, seen.ordinal) == (memory.pointer + 6, (2, 3), memory.dtype, 0)
    for request in ({"copy": True}, {"dl_device": (1, 0)}):
        with pytest.raises(BufferError):
            memory.__dlpack__(**request)


def test_a_foreign_tensor_is_kept_until_its_work_has_ended(context, stream):
    memory, out = context.array([7], "i4"), context.zeros(1, "i4")
    tensor = Interface(memory)
    alive = weakref.ref(tensor)
    with held(context, stream):
        context.copy(src=tensor, dst=out, stream=stream)
        del tensor
        assert "borrowed tensor" in kinds() and alive()
    stream.synchronize()
    assert "borrowed tensor" not in kinds() and not alive()


def test_pinned_memory_is_seen_from_both_sides(context, stream):
    pinned, memory = context.pinned(4, "i4"), context.empty(4, "i4")
    view = pinned.host
    assert not view.any()
    view[:] = [1, 2, 3, 4]
    context.copy(src=pinned, dst=memory, stream=stream)
    context.copy(src=memory[:2], dst=pinned[2:], stream=stream)
    stream.synchronize()
    assert pinned[2:].host.tolist() == [1, 2]
    pinned.close()
    context.trim()
    assert view.tolist() == [1, 2, 1, 2]


def test_pinning_an_array_keeps_it_and_is_undone(context):
    array = np.arange(5000, dtype="i4")
    address, alive = array.ctypes.data, weakref.ref(array)
    context.pin(array).close()
    with context.pin(array) as whole:
        part = context.pin(array[10:20])
        assert part.pointer == whole.pointer + 40
    context.trim()
    part.write(np.zeros(10, "i4"))
    assert not array[10:20].any()
    part.close()
    context.trim()
    with context.bound():
        assert pointer_kind(address) is None
    del array
    assert not alive()


def test_memory_that_the_caller_pinned_stays_the_callers(context):
    array = np.arange(5000, dtype="i4")
    with context.bound():
        call("cuMemHostRegister", array.ctypes.data, array.nbytes, 3)
        with context.pin(array[100:102]) as mapped:
            assert mapped.numpy().tolist() == [100, 101]
        context.trim()
        assert pointer_kind(array.ctypes.data) == HOST
        call("cuMemHostUnregister", array.ctypes.data)


def test_what_cannot_be_pinned(context):
    array = np.zeros(1 << 14, "i4")
    for bad in ([1, 2], array[::2], array[:0], np.frombuffer(b"abcd", "u1"), array.view(">i4")):
        with pytest.raises(gpu.ArgumentError, match="pin"):
            context.pin(bad)
    with context.pin(array[:4096]), pytest.raises(gpu.ArgumentError, match="pinned already"):
        context.pin(array)


def test_the_spin_wait_sees_a_kernel(context, stream, module):
    flags = context.pinned(2, "i4")
    publish = module.function("publish")
    with briefly_held(context, stream):
        publish.launch(1, 1, flags[1], 5, stream=stream)
        flags[1].wait_until(5, timeout=20)
    assert flags.host.tolist() == [0, 5]


def test_the_spin_wait_lets_threads_run_and_times_out(context):
    word = context.pinned(1, "u8", label="frame")
    setter = threading.Timer(0.01, word.host.fill, [9])
    setter.start()
    word.wait_until(3, at_least=True, timeout=10)
    setter.join()
    with pytest.raises(gpu.WaitTimeoutError, match=r"'frame' holds 9 after 0\.01 s of waiting for 3"):
        word.wait_until(3, timeout=0.01)
    with pytest.raises(gpu.ArgumentError, match="integer from 0"):
        word.wait_until(-1)
    for bad in (word.view("u4"), word.view("f8")):
        with pytest.raises(gpu.ArgumentError, match="only one integer"):
            bad.wait_until(0)


def test_a_word_that_is_closed_during_its_spin_wait_outlasts_it(context, monkeypatch):
    word, seen = context.pinned(1, "i4", label="word"), []

    def close_it():
        word.close()
        context.trim()
        seen.extend(live.label for live in gpu.live_objects())

    with monkeypatch.context() as patch, pytest.raises(gpu.WaitTimeoutError):
        patch.setattr(context._native, "check_alive", close_it)
        word.wait_until(1, timeout=0)
    context.trim()
    assert "word" in seen and kinds() == ["CUDA context"]


def test_dropped_memory_waits_for_a_trim(context):
    context.empty(16, "u1", label="dropped")
    gc.collect()
    (live,) = [live for live in gpu.live_objects() if live.label == "dropped"]
    assert (live.nbytes, live.held_by) == (16, ("the wait for trim()",))
    context.trim()
    assert kinds() == ["CUDA context"]
