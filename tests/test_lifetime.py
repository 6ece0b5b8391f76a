"""The ownership rules, on records that stand for nothing native."""

import copy
import gc
import itertools

import pytest

import gpu
from gpu import _lifetime
from gpu._lifetime import Record, Resource, holding
from tests.support import leaks


class Thing(Resource):
    def __init__(self, log, name, *needs, **options):
        with Record("thing", name, needs=needs, **options) as self._record:
            self._record.on_destroy(lambda: log.append(name))


class Clock:
    now = 0

    def has_reached(self, value):
        return value <= self.now


@pytest.fixture
def log():
    with leaks.checked():
        yield []


def held_by(label):
    return next(each.held_by for each in gpu.live_objects() if each.label == label)


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_children_go_first_whatever_the_order_of_closing(log, order):
    device = Thing(log, "device")
    module = Thing(log, "module", device)
    things = [device, module, Thing(log, "function", module)]
    for index in order * 2:
        things[index].close()
    assert log == ["function", "module", "device"]


def test_a_closed_parent_makes_no_children_and_says_what_holds_it(log):
    parent = Thing(log, "parent", nbytes=12)
    with Thing(log, "child", parent):
        parent.close()
        with pytest.raises(gpu.ClosedError, match="Thing 'parent' is closed"):
            Thing(log, "late", parent)
        (entry,) = (each for each in gpu.live_objects() if each.label == "parent")
        assert (entry.kind, entry.nbytes, entry.held_by) == ("thing", 12, ("thing 'child'",))
        assert entry.made_at.startswith(__file__)


def test_failed_creation_undoes_its_steps_in_reverse(log):
    with Thing(log, "parent") as parent, pytest.raises(KeyError), Record("half", needs=[parent]) as record:
        record.on_destroy(lambda: log.append(1))
        record.on_destroy(lambda: log.append(2))
        raise KeyError
    assert log == [2, 1, "parent"]


def test_a_finalizer_only_queues(log):
    Thing(log, "dropped")
    gc.collect()
    assert log == []
    _lifetime.collect()
    assert log == ["dropped"]


def test_nothing_goes_under_the_gpu_or_a_call(log):
    first, second = Clock(), Clock()
    thing = Thing(log, "busy")
    thing._record.uses.update({first: 1, second: 2})
    with holding(thing):
        thing.close()
        assert held_by("busy") == ("a call in progress",)
    for first.now, second.now in ((0, 2), (1, 1)):
        assert held_by("busy") == ("work in flight",)
    second.now = 2
    _lifetime.collect()
    assert log == ["busy"]


def test_what_can_stall_waits_for_a_trim_or_for_too_much_to_wait(log):
    with Thing(log, "context") as context:
        context._record.quiesce = lambda: log.append("synchronize")
        for name in "ab":
            Thing(log, name, context, stalls=context._record).close()
        _lifetime.make_room()
        assert held_by("a") == ("the wait for trim()",)
        _lifetime.trim()
        assert log == ["synchronize", "a", "b"]
        Thing(log, "huge", context, stalls=context._record, nbytes=2 << 30).close()
        _lifetime.make_room()
        assert log[-1] == "huge"
        last = Thing(log, "last", context, stalls=context._record)
    last.close()
    assert log[-2:] == ["last", "context"]


def test_failed_cleanup_warns_and_goes_on(log):
    def fail():
        raise gpu.DriverError("no")

    thing = Thing(log, "stubborn")
    thing._record.on_destroy(fail)
    with pytest.warns(ResourceWarning, match="stubborn"):
        thing.close()
    assert log == ["stubborn"]


def test_handles_cannot_be_copied(log):
    with Thing(log, "one") as thing, pytest.raises(TypeError, match="native handle"):
        copy.copy(thing)


def test_the_leak_check_notices_a_leak():
    with pytest.raises(AssertionError, match="kept"), leaks.checked():
        kept = Thing([], "kept")
    kept.close()
