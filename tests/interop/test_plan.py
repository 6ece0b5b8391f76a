"""The planner against a happens-before model, since neither lavapipe nor validation would show a missing barrier.

The model builds a graph from nothing but what the planner asks for: barriers order the steps of a queue, streams and
the host run in order, and a wait follows the signal that it names. Every two conflicting steps must then be ordered
as they were written, and every use must find its resource on its own side.
"""

import itertools
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpu._steps import Engine, Step
from gpu.interop import _plan
from gpu.interop._plan import Side

ENGINES = [Engine.TRANSFER, Engine.COMPUTE, Engine.GRAPHICS, Engine.STREAM]
subsets = st.lists(st.integers(0, 3), max_size=2)
recordings = st.lists(st.tuples(st.sampled_from(ENGINES), subsets, subsets), min_size=1, max_size=8)
programs = st.tuples(st.lists(recordings, min_size=1, max_size=3), st.lists(st.integers(0, 2), min_size=1, max_size=6))


class Tracked:
    def __init__(self, side):
        self.last, self.side, self.owner = None, side, "outside" if side is Side.SHARED else None


class Model:
    def __init__(self):
        self.before = []  # for each node, all the nodes that happen before it
        self.on = {engine: [] for engine in ENGINES}
        self.signals = {engine: [] for engine in ENGINES}
        self.accesses = []

    def node(self, after):
        self.before.append(set(after).union(*(self.before[other] for other in after)))
        return len(self.before) - 1

    def submit(self, engine, steps, barriers, resources):
        waits = _plan.waits_for(resources, engine)
        fence = self.node([*self.on[engine], *(self.signals[other][value - 1] for other, value in waits.items())])
        self.on[engine].append(fence)
        for step, barrier in zip(steps, barriers, strict=True):
            if barrier or engine is Engine.STREAM:
                fence = self.node(self.on[engine])
            self.on[engine].append(node := self.node([fence]))
            self.accesses.append((node, *({each._record for each in side} for side in (step.reads, step.writes))))
        self.signals[engine].append(self.node(self.on[engine]))
        for resource in resources:
            resource.last = engine, len(self.signals[engine])

    def run(self, segment):
        resources = list(segment.resources)
        assert {each._record for step in segment.steps for each in (*step.reads, *step.writes)} == set(resources)
        assert all(step.engine <= segment.engine for step in segment.steps)
        if segment.engine is Engine.STREAM:
            assert all(step.engine is Engine.STREAM for step in segment.steps)
            if held := [each for each in resources if each.side is Side.VULKAN]:
                self.submit(Engine.COMPUTE, [], [], held)
                for each in held:
                    self.move(each, "vulkan", "outside")
            for each in resources:
                self.use(each, "outside")
                each.side = _plan.stream_turn(each.side)
        else:
            for each in resources:
                turn = _plan.vulkan_turn(each.side, each in segment.stream_next)
                if turn.acquire:
                    self.move(each, "outside", "vulkan")
                self.use(each, "vulkan")
                if turn.release:
                    self.move(each, "vulkan", "outside")
                each.side = turn.after
                assert each.side is not Side.SHARED or each.owner == "outside"
        self.submit(segment.engine, segment.steps, segment.barriers, resources)

    def use(self, resource, side):
        assert resource.owner in (None, side)
        resource.owner = side

    def move(self, resource, old, new):
        assert resource.owner == old
        resource.owner = new

    def check(self):
        for (first, read, wrote), (second, reads, writes) in itertools.combinations(self.accesses, 2):
            if wrote & (reads | writes) or read & writes:
                assert first in self.before[second]


def check(program):
    resources = [SimpleNamespace(_record=Tracked(side)) for side in (Side.FRESH,) * 3 + (Side.SHARED,)]
    described, order = program
    steps = [[Step(e, [resources[i] for i in r], [resources[i] for i in w]) for e, r, w in each] for each in described]
    plans = [_plan.split(each) for each in steps]
    for plan, original in zip(plans, steps, strict=True):
        assert [step for segment in plan for step in segment.steps] == original
    model = Model()
    for index in order:
        for segment in plans[index % len(plans)]:
            model.run(segment)
    model.check()


@settings(max_examples=400, derandomize=True, deadline=None)
@given(programs)
def test_every_conflict_is_ordered_and_every_use_owns_its_resource(program):
    check(program)


def _without_barriers(split):
    def broken(steps):
        segments = split(steps)
        for segment in segments:
            segment.barriers = [False] * len(segment.barriers)
        return segments

    return broken


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("split", _without_barriers),
        ("waits_for", lambda _: lambda resources, signaller: {}),
        ("vulkan_turn", lambda turn: lambda *arguments: turn(*arguments)._replace(acquire=False)),
        ("vulkan_turn", lambda turn: lambda *arguments: turn(*arguments)._replace(release=False)),
    ],
)
def test_the_model_notices_a_broken_planner(monkeypatch, name, damage):
    program = [[(Engine.COMPUTE, [], [0]), (Engine.COMPUTE, [0], []), (Engine.STREAM, [], [0])]], [0, 0]
    check(program)
    monkeypatch.setattr(_plan, name, damage(getattr(_plan, name)))
    with pytest.raises(AssertionError):
        check(program)


def test_readers_and_strangers_need_no_barrier():
    a, b, c = (SimpleNamespace(_record=name) for name in "abc")
    steps = [Step(Engine.TRANSFER, [a], [b]), Step(Engine.COMPUTE, [a], [c]), Step(Engine.COMPUTE, [], [a])]
    (segment,) = _plan.split(steps)
    assert (segment.engine, segment.barriers) == (Engine.COMPUTE, [False, False, True])
