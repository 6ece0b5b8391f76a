"""A submit that the tracker replays does all that the first one did."""

import pytest

import gpu
from gpu.interop.order._tracker import Tracker
from gpu.work._steps import Engine

from .helpers import recorded


@pytest.fixture
def replayed(bridge, shader, monkeypatch):
    """A buffer of tens, and a recording that adds one to it and whose last submit was a replay."""
    x, points, replay = bridge.zeros(64, "i4"), [], Tracker.replay
    monkeypatch.setattr(Tracker, "replay", lambda *arguments: points.append(replay(*arguments)) or points[-1])
    work = recorded(bridge, "dispatch", shader, 1, x, push=(1,))
    for _ in range(10):
        work.submit()
    assert points[-1] is not None
    return x, work


def test_a_hook_that_is_set_later_hears_of_each_write(replayed):
    (x, work), heard = replayed, []
    x._record.on_write = lambda: heard.append(True)
    for _ in range(3):
        work.submit()
    assert len(heard) == 3


def test_a_lent_buffer_is_refused(bridge, replayed):
    x, work = replayed
    with bridge.on_vulkan(x), pytest.raises(gpu.ArgumentError, match="is lent"):
        work.submit()


def test_ctrl_c_just_after_the_driver_has_the_work_still_orders_it(bridge, replayed, monkeypatch):
    (x, work), lane = replayed, bridge._tracker.queues.lanes[Engine.COMPUTE]
    submit = lane._submit

    def interrupted(*arguments):
        monkeypatch.setattr(lane, "_submit", submit)
        submit(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(lane, "_submit", interrupted)
    before = lane.timeline.submitted
    with pytest.raises(KeyboardInterrupt):
        work.submit()
    assert x._record.last == (lane.timeline, before + 1)
    assert x.numpy().tolist() == [11] * 64
