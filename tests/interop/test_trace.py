"""Seeing where time goes: `bridge.trace`, and timings without labels."""

import itertools
import json

import numpy as np
import pytest

import gpu
from gpu.work._chrome_trace import HOST, Span, trace_events
from tests.support import layer

from .helpers import latched, recorded


def spans_in(events):
    return [event for event in events if event["ph"] == "X"]


def read(path):
    return json.loads(path.read_text())["traceEvents"]


def test_a_frame_is_traced_in_order_on_one_clock(bridge, add, shader, tmp_path):
    x = bridge.zeros(64, "i4")
    with bridge.record(label="shade") as shade:
        shade.dispatch(shader, 1, x, push=(1,))
    with bridge.record(label="kernel") as kernel:
        kernel.launch(add, 1, 64, x, 1, 64, route=bridge.routes[-1])
    bridge.synchronize()
    with bridge.trace(tmp_path / "frame.json"):
        for _ in range(2):
            shade.submit()
            kernel.submit()
            with bridge.on_cuda(x):
                pass
        assert x.numpy().tolist() == [4] * 64
    events = read(tmp_path / "frame.json")
    spans = spans_in(events)
    on_host = [span["name"] for span in spans if span["pid"] == 1]
    assert [on_host.count(name) for name in ("submit shade", "submit kernel", "on_cuda", "read")] == [2, 2, 2, 1]
    on_gpu = [span for span in spans if span["pid"] == 2 and span["name"] in ("shade", "kernel", "on_cuda")]
    assert [span["name"] for span in on_gpu] == (["shade", "kernel", "on_cuda"] if bridge.context else ["shade"]) * 2
    submits = [span for span in spans if span["name"] == "submit shade"]
    ran = [span for span in on_gpu if span["name"] == "shade"]
    assert all(0 <= submit["ts"] <= span["ts"] and span["dur"] >= 0 for submit, span in zip(submits, ran, strict=True))
    assert "GPU gaps" in {span["cat"] for span in spans}
    assert any(event["ph"] == "s" for event in events) or not bridge.context


def test_spans_and_gaps_account_for_all_the_gpus_time():
    point = object(), 1
    spans = [
        Span("main", "submit", HOST, 10.0, 10.0, 10.5),
        Span("queue", "draw", "ticks", 10.0, 500.0, 502.0, point=point),
        Span("stream", "network", "events", 10.1, 3.0, 4.0, waits=dict([point])),
        Span("queue", "later", "ticks", 15.0, 506.0, 507.0),
    ]
    anchors = [Span("stream", "anchor", "events", 20.0, 10.0, 10.0)]
    on_gpu = [span for span in spans_in(trace_events(spans, anchors, 10.0)) if span["pid"] == 2]
    assert [(span["name"], span["ts"] / 1e6) for span in on_gpu] == [
        ("draw", 0),
        ("hand-off: queue to stream", 2),
        ("network", 3),
        ("idle", 4),
        ("later", 6),
    ]
    assert all(first["ts"] + first["dur"] == second["ts"] for first, second in itertools.pairwise(on_gpu))


def test_nothing_starts_before_what_it_waited_for_however_late_the_anchors_ran():
    drawn, computed = (object(), 1), (object(), 1)
    spans = [
        Span("transfer", "copy", "other ticks", 10.2, 70.0, 71.0, waits=dict([computed])),
        Span("stream", "network", "events", 10.1, 3.0, 4.0, waits=dict([drawn]), point=computed),
        Span("queue", "draw", "ticks", 10.0, 500.0, 502.0, point=drawn),
    ]
    shown = [span for span in spans_in(trace_events(spans, [], 10.0)) if span["cat"] != "GPU gaps"]
    assert [(span["name"], span["ts"] / 1e6) for span in shown] == [("draw", 0), ("network", 2), ("copy", 3)]


def test_a_trace_costs_no_command_once_it_is_off(bridge, shader, tmp_path):
    x, control = bridge.zeros(64, "i4"), layer.Control()
    work = recorded(bridge, "dispatch", shader, 1, x, push=(1,))

    def command_buffers():
        work.submit()
        return control.log("submit")[-1]["command_buffers"]

    with bridge.trace(tmp_path / "on.json"):
        during = command_buffers()
    assert (during, command_buffers()) == (3, 1)


def test_a_trace_survives_exceptions_and_work_that_does_not_end(bridge, shader, tmp_path):
    x = bridge.zeros(64, "i4")
    work = recorded(bridge, "dispatch", shader, 1, x, push=(1,))
    with pytest.raises(KeyError), bridge.trace(tmp_path / "failed.json"):
        x.write(np.ones(64, "i4"))
        raise KeyError
    assert "write" in {span["name"] for span in spans_in(read(tmp_path / "failed.json"))}
    with latched(bridge, x), bridge.trace(tmp_path / "stuck.json", timeout=0.01):
        work.submit()
    assert {span["pid"] for span in spans_in(read(tmp_path / "stuck.json"))} == {1}
    assert x.numpy().tolist() == [2] * 64


def test_bad_traces_are_refused_before_the_work(bridge, tmp_path):
    for path in (tmp_path / "no" / "folder.json", tmp_path, None):
        with pytest.raises(gpu.ArgumentError, match=r"cannot write|under a path"), bridge.trace(path):
            pytest.fail("the block ran")
    with bridge.trace(tmp_path / "outer.json"), pytest.raises(gpu.ArgumentError, match="already"):
        bridge.trace(tmp_path / "inner.json").__enter__()


def test_a_bridge_can_be_closed_inside_its_trace(bridge, tmp_path):
    with bridge.trace(tmp_path / "closed.json"):
        bridge.zeros(4, "i4")
        bridge.close()
    assert "submit" in {span["name"] for span in spans_in(read(tmp_path / "closed.json"))}


def test_without_labels_every_step_is_timed(bridge, add, shader):
    x = bridge.zeros(64, "i4", label="x")
    with bridge.record(timed=True) as work:
        work.fill(x, 1)
        work.launch(add, 1, 64, x, 1, 64)
        work.dispatch(shader, 1, x, push=(1,))
        work.call(id, x)
    work.submit()
    seconds = work.timings()
    assert list(seconds) == ["0: fill Buffer 'x'", "1: launch add", "2: dispatch add", "3: call id"]
    assert min(seconds.values()) >= 0 and sum(seconds.values()) > 0
