import signal
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest

import gpu
from gpu._libcuda import bindings
from gpu.cuda._stream import stream_handle

from .helpers import briefly_held, capturing, held

pytestmark = pytest.mark.needs("driver")


@pytest.mark.parametrize("how", ["pooled", "supplied", "event", "handle"])
def test_wait_for_orders_two_streams(context, stream, how):
    source, middle, out = context.array([7], "i4"), context.zeros(1, "i4"), context.pinned(1, "i4")
    with context.stream() as producer, briefly_held(context, producer):
        context.copy(src=source, dst=middle, stream=producer)
        if how == "event":
            stream.wait_for(context.event().record(producer))
        else:
            event = context.event() if how == "supplied" else None
            stream.wait_for(producer.handle if how == "handle" else producer, event=event)
        context.copy(src=middle, dst=out, stream=stream)
        stream.synchronize()
        assert out.host == 7


@pytest.mark.needs("standin")
def test_without_wait_for_the_read_is_stale(context, stream):
    source, middle, out = context.array([7], "i4"), context.zeros(1, "i4"), context.pinned(1, "i4")
    with context.stream() as producer, held(context, producer):
        context.copy(src=source, dst=middle, stream=producer)
        context.copy(src=middle, dst=out, stream=stream)
        stream.synchronize()
        assert out.host == 0


@pytest.mark.needs("standin")
def test_wait_for_reuses_one_event_without_timing(context, stream, control):
    for _ in range(20):
        stream.wait_for(0)
    assert [entry["flags"] for entry in control.log("event")] == [2]


def test_waits_time_out_and_then_succeed(context, stream):
    event = context.event(label="frame")
    with held(context, stream):
        event.record(stream)
        assert not stream.done and not event.done
        with pytest.raises(gpu.WaitTimeoutError, match="Stream"):
            stream.synchronize(timeout=0.01)
        with pytest.raises(TimeoutError, match="'frame'"):
            event.wait(timeout=0)
    event.wait()
    stream.synchronize()
    assert stream.done and event.done


@pytest.mark.parametrize("waiter", ["stream", "event", "context", "read", "word"])
def test_waits_answer_ctrl_c(context, stream, waiter):
    event, word = context.event(), context.pinned(1, "i4")
    waits = {
        "stream": stream.synchronize,
        "event": event.wait,
        "context": context.synchronize,
        "read": lambda: word.numpy(stream=stream),
        "word": lambda: word.wait_until(1, timeout=10),
    }
    with held(context, stream), pytest.raises(KeyboardInterrupt):
        event.record(stream)
        threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
        waits[waiter]()
    stream.synchronize()


def test_timing_events_measure_in_order(context, stream):
    start, middle, end = (context.event(timing=True) for _ in range(3))
    with pytest.raises(gpu.ArgumentError, match="has not been recorded"):
        end.seconds_since(start)
    start.record(stream)
    with briefly_held(context, stream):
        middle.record(stream)
    end.record(stream)
    assert 0 < middle.seconds_since(start) <= end.seconds_since(start)
    with pytest.raises(gpu.ArgumentError, match="timing=True"):
        context.event().record().seconds_since(start)


def test_priorities_are_clamped_by_the_driver(context, stream):
    assert stream.priority == 0
    assert context.stream(priority=-1).priority == -1
    assert -100 < context.stream(priority=-100).priority < 0
    with pytest.raises(gpu.ArgumentError, match="priority"):
        context.stream(priority="high")


def test_whatever_stands_for_a_stream_is_accepted(context, stream):
    handle = stream.handle
    assert stream.__cuda_stream__() == (0, handle)
    for other in (
        stream,
        handle,
        np.uint64(handle),
        bindings().CUstream(handle),
        SimpleNamespace(__cuda_stream__=lambda: (0, handle)),
        SimpleNamespace(cuda_stream=handle, device_index=0),
    ):
        with context.borrow_stream(other) as borrowed:
            assert borrowed.handle == handle
    assert stream.done


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ("fast", "not a stream"),
        (1.0, "not a stream"),
        (-1, "integer from 0"),
        (True, "must be an integer"),
        (SimpleNamespace(__cuda_stream__=lambda: (1, 5)), r"must give \(0, handle\)"),
        (SimpleNamespace(cuda_stream=0, device_index=1), "on CUDA device 1"),
    ],
)
def test_anything_else_is_refused(context, other, message):
    with pytest.raises(gpu.ArgumentError, match=message):
        context.borrow_stream(other)


def test_a_closed_stream_is_refused_but_lives_under_its_borrower(context):
    stream = context.stream(label="old")
    borrowed = context.borrow_stream(stream)
    stream.close()
    with pytest.raises(gpu.ClosedError, match="'old'"):
        context.event().record(stream)
    borrowed.synchronize()


def test_the_default_is_pytorchs_stream_then_cupys_then_the_legacy_one(monkeypatch):
    torch_cuda = SimpleNamespace(_initialized=False)
    torch = SimpleNamespace(_C=SimpleNamespace(_cuda_getCurrentRawStream=lambda ordinal: 100 + ordinal))
    cupy_cuda = SimpleNamespace(get_current_stream=lambda ordinal: SimpleNamespace(ptr=200 + ordinal))
    monkeypatch.setitem(sys.modules, "torch", torch)
    monkeypatch.setitem(sys.modules, "torch.cuda", torch_cuda)
    monkeypatch.delitem(sys.modules, "cupy.cuda", raising=False)
    assert stream_handle(None, 1) == 0
    monkeypatch.setitem(sys.modules, "cupy.cuda", cupy_cuda)
    assert stream_handle(None, 1) == 201
    torch_cuda._initialized = True
    assert stream_handle(None, 1) == 101
    with gpu.cuda.Context.create() as private:
        assert private._stream(None) == 0
    with gpu.cuda.Context() as primary, gpu.cuda.Context.from_handle(primary.handle) as adopted:
        assert adopted._stream(None) == 100


def test_streams_have_ids_and_show_capture(context, stream):
    with context.stream() as other, context.bound():
        assert len({context._native.stream_id(handle) for handle in (0, stream.handle, other.handle)}) == 3
        assert not context._native.is_capturing(stream.handle)
        with capturing(context, stream):
            assert context._native.is_capturing(stream.handle)
            with pytest.raises(gpu.CudaError, match="end the capture first"):
                stream.synchronize()
