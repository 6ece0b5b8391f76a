"""Finalizers, signal handlers and Ctrl-C that cut into the library. `python -m tools.sweep` tries every point."""

import re
import subprocess
import sys

import pytest

import gpu
from gpu._lifetime import Record, Resource, collect
from tests.support.interruptions import AtCollection, AtSignal
from tools import sweep

from .helpers import ROOT, child, recorded


@pytest.mark.routes("cpu", "stream")
@pytest.mark.parametrize("kind", sweep.KINDS)
def test_a_sample_of_the_points_of_every_call(route, kind):
    """In a child, since a fault here is a crash or a deadlock. Each try opens a bridge, which a GPU is slow at."""
    calls = [name for name in sweep.CALLS if name not in ("open", "close") or not sweep.has_gpu()]
    command = [sys.executable, "-m", "tools.sweep", "--route", route, "--kinds", kind]
    command += ["--sample", "1" if sweep.has_gpu() else "3"]
    done = subprocess.run([*command, "--calls", *calls], cwd=ROOT, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    assert int(re.search(r"(\d+) interruptions, 0 failed", done.stdout)[1]) > len(calls) / 2


@pytest.mark.parametrize("when", [AtCollection, AtSignal])
def test_an_owner_that_is_closed_while_it_takes_a_part_leaves_no_part_behind(when):
    def attempt(nth):
        whole, part = Resource(), Resource()
        whole._record, part._record = Record("whole"), Record("part")
        countdown, refused = when(nth, whole.close), False
        try:
            countdown.run(lambda: whole._record.own(part))
        except gpu.ClosedError:
            refused = not part._record.kept  # then `creation` closes it
        whole.close()
        collect()
        alive = part._record.alive
        part.close()
        assert refused or not alive, countdown.where
        return len(countdown.places)

    points = attempt(None)
    assert points > 3
    for nth in range(1, points + 1):
        attempt(nth)


def test_two_threads_whose_finalizers_close_things(route):
    script = """
        import faulthandler, gc, threading
        faulthandler.dump_traceback_later(100, exit=True)
        gc.set_threshold(20)

        class Pass:
            def __init__(self):
                self.x, self.itself = bridge.empty(64, "i4"), self
                self.work = recorded(bridge, "fill", self.x, 1)

            def __del__(self):
                self.work.close()
                self.x.close()

        def frames():
            for _ in range(150):
                (each := Pass()).work.submit()
                sums.append(int(each.x.numpy().sum()))

        with gpu.Bridge(route=ROUTE) as bridge:
            sums, threads = [], [threading.Thread(target=frames) for _ in range(2)]
            [thread.start() for thread in threads]
            [thread.join() for thread in threads]
        print(sums == [64] * 300, gpu.live_objects())
    """
    assert child(script, route).stdout.strip() == "True []"


@pytest.mark.routes("nv", "nvx", "stream")
def test_a_finalizer_closes_a_buffer_as_its_write_is_put_off(route):
    script = """
        with gpu.Bridge(route=ROUTE) as bridge:
            x, uploads = bridge.zeros(4, "i4"), bridge._tracker.uploads
            bridge.synchronize()
            uploads.accepts = lambda track: x.close() or True
            try:
                x.write(np.ones(4, "i4"))
            except gpu.ClosedError:
                print("refused", uploads.tracks)
        print(gpu.live_objects())
    """
    assert child(script, route).stdout.split() == ["refused", "set()", "[]"]


def test_hostile_text_and_nesting_are_argument_errors(bridge, add, shader):
    deep, x = [], bridge.zeros(64, "i4")
    for _ in range(5000):
        deep = [deep]
    for refused in (
        lambda: bridge.module(source="__global__ void k() {}", defines={"A": "\ud800"}),
        lambda: bridge.module(source="__global__ void k() {}", defines={"A": deep}),
        lambda: bridge.module(source="__global__ void k() {}", options=["-DA=\ud800"]),
        lambda: bridge.shader(source="#version 460\nvoid main() {}", defines={"A": "\ud800"}),
        lambda: bridge.array(deep),
        lambda: bridge.empty(deep, "i4"),
        lambda: bridge.empty(4, deep),
        lambda: x.write(deep),
        lambda: recorded(bridge, "fill", x, deep),
        lambda: recorded(bridge, "launch", add, 1, 1, x, deep, 1),
        lambda: recorded(bridge, "launch", add, deep, 1, x, 1, 1),
        lambda: recorded(bridge, "launch", deep, 1, 1),
        lambda: recorded(bridge, "launch", add, 1, 1, x, 1, 1, route=deep),
        lambda: recorded(bridge, "dispatch", deep, 1),
        lambda: recorded(bridge, "dispatch", shader, deep, x, push=(1,)),
        lambda: recorded(bridge, "dispatch", shader, 1, x, push=deep),
        lambda: recorded(bridge, "dispatch", shader, 1, deep, push=(1,)),
        lambda: recorded(bridge, "call", deep),
        lambda: bridge.on_cuda(deep).__enter__(),
        lambda: bridge.image(width=deep, height=1),
        lambda: bridge.empty(1, "i4", memory=deep),
        lambda: gpu.Bridge(deep),
        lambda: gpu.Bridge(route=deep),
        lambda: gpu.param(deep),
        lambda: x.wait(deep),
    ):
        with pytest.raises(gpu.ArgumentError):
            refused()
