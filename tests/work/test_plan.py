"""The planner against a happens-before model, since neither lavapipe nor validation would show a missing barrier.

The model builds a graph from nothing but what the planner asks for: barriers order the steps of a queue, streams and
the host run in order, and a wait follows the signal that it names. Every two conflicting steps must then be ordered
as they were written, by barriers that name both their accesses, and every use must find its resource on its own side.
"""

import itertools
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpu.work import _hazards, _plan
from gpu.work._access import Access
from gpu.work._plan import Custody
from gpu.work._steps import WHOLE, Engine, Step, Use

ENGINES = [Engine.TRANSFER, Engine.COMPUTE, Engine.GRAPHICS, Engine.STREAM]
ACCESSES = [Access.STORAGE, Access.UNIFORM, Access.TRANSFER, Access.COLOUR]
subsets = st.lists(st.integers(0, 3), max_size=1)
spans = st.lists(st.tuples(st.integers(0, 5), st.integers(1, 3)), min_size=1, max_size=2)
uses = st.lists(st.tuples(st.integers(0, 3), st.sampled_from(ACCESSES), st.booleans(), spans), max_size=2)
recordings = st.lists(st.tuples(st.sampled_from(ENGINES), subsets, subsets, uses), min_size=1, max_size=8)
programs = st.tuples(st.lists(recordings, min_size=1, max_size=3), st.lists(st.integers(0, 2), min_size=1, max_size=6))


def step(engine, reads=(), writes=(), uses=()):
    addressed = [Use(each, 0, False) for each in reads] + [Use(each, 0, True) for each in writes]
    return Step(SimpleNamespace(engine=engine, access=Access.KERNEL), [*uses, *addressed])


def all_uses(step):
    return [use._replace(access=use.access or step.action.access) for use in step.uses]


def conflict(first, second):
    shared = any(a < d and c < b for a, b in first.spans for c, d in second.spans)
    return first.operand is second.operand and shared and (first.writes or second.writes)


class Tracked:
    def __init__(self, side):
        self.last, self.custody, self.owner = None, side, "outside" if side is Custody.SHARED else None


class Model:
    def __init__(self):
        self.before = []  # for each node, all the nodes that happen before it
        self.on = {engine: [] for engine in ENGINES}
        self.signals = {engine: [] for engine in ENGINES}
        self.uses = []
        self.masks = {engine: [] for engine in ENGINES}  # each barrier's node, and the accesses before and after it
        self.last_access = dict.fromkeys(ENGINES, 0)

    def node(self, after):
        self.before.append(set(after).union(*(self.before[other] for other in after)))
        return len(self.before) - 1

    def submit(self, segment, resources):
        engine, accesses = segment.engine, iter(segment.accesses)
        waits = _plan.waits_for(resources, engine)
        awaited = [self.signals[other][value - 1] for other, value in waits.items()]
        for index, (step, barrier) in enumerate(zip(segment.steps or [None], segment.barriers or [False], strict=True)):
            if index == 0 or barrier or engine is Engine.STREAM:
                self.on[engine].append(fence := self.node([*self.on[engine], *awaited]))
            if step and (index == 0 or barrier):
                self.masks[engine].append((fence, self.last_access[engine], access := next(accesses)))
                self.last_access[engine] = access
            if step:
                self.on[engine].append(node := self.node([fence]))
                self.uses += [(node, engine, use) for use in all_uses(step)]
        self.signals[engine].append(self.node(self.on[engine]))
        for resource in resources:
            resource.last = engine, len(self.signals[engine])

    def run(self, segment):
        resources = list(segment.resources)
        assert {use.operand._record for step in segment.steps for use in all_uses(step)} == set(resources)
        assert all(step.action.engine <= segment.engine for step in segment.steps)
        if segment.in_queue:
            moves = _plan.vulkan_moves(resources, segment.stream_next)
            for each in resources:
                if each in moves.acquire:
                    self.move(each, "outside", "vulkan")
                self.use(each, "vulkan")
                if each in moves.release:
                    self.move(each, "vulkan", "outside")
        else:
            assert all(step.action.engine is Engine.STREAM for step in segment.steps)
            moves = _plan.stream_moves(resources)
            if moves.release:
                self.submit(_plan.Segment(Engine.COMPUTE), moves.release)
            for each in resources:
                if each in moves.release:
                    self.move(each, "vulkan", "outside")
                self.use(each, "outside")
        for each, side in moves.after:
            each.custody = side
            assert side is not Custody.SHARED or each.owner == "outside"
        self.submit(segment, resources)

    def use(self, resource, side):
        assert resource.owner in (None, side)
        resource.owner = side

    def move(self, resource, old, new):
        assert resource.owner == old
        resource.owner = new

    def check(self):
        for (first, engine, earlier), (second, other, later) in itertools.combinations(self.uses, 2):
            if first != second and conflict(earlier, later):
                assert first in self.before[second]
                if engine is other and engine is not Engine.STREAM:  # a semaphore needs no masks
                    between = [masks for node, *masks in self.masks[engine] if first < node < second]
                    assert between[0][0] & earlier.access and between[-1][1] & later.access


def check(program):
    resources = [SimpleNamespace(_record=Tracked(side)) for side in (Custody.FRESH,) * 3 + (Custody.SHARED,)]

    def make(engine, reads, writes, uses):
        parts = [Use(resources[i], how, writes, [(a, a + n) for a, n in spans]) for i, how, writes, spans in uses]
        return step(engine, [resources[i] for i in reads], [resources[i] for i in writes], parts)

    described, order = program
    steps = [[make(*each) for each in recording] for recording in described]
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


def _with_one_access(split):
    def broken(steps):
        segments = split(steps)
        for segment in segments:
            segment.accesses = [Access.KERNEL] * len(segment.accesses)
        return segments

    return broken


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("split", _without_barriers),
        ("split", _with_one_access),
        ("waits_for", lambda _: lambda resources, signaller: {}),
        ("vulkan_turn", lambda turn: lambda *arguments: turn(*arguments)._replace(acquire=False)),
        ("vulkan_turn", lambda turn: lambda *arguments: turn(*arguments)._replace(release=False)),
    ],
)
def test_the_model_notices_a_broken_planner(monkeypatch, name, damage):
    uniform = (0, Access.UNIFORM, False, [(0, 1)])
    program = (
        [[(Engine.COMPUTE, [], [0], []), (Engine.COMPUTE, [], [], [uniform]), (Engine.STREAM, [], [0], [])]],
        [0, 0],
    )
    check(program)
    monkeypatch.setattr(_plan, name, damage(getattr(_plan, name)))
    with pytest.raises(AssertionError):
        check(program)


def test_readers_and_strangers_need_no_barrier():
    a, b, c = (SimpleNamespace(_record=name) for name in "abc")
    steps = [step(Engine.TRANSFER, [a], [b]), step(Engine.COMPUTE, [a], [c]), step(Engine.COMPUTE, [], [a])]
    (segment,) = _plan.split(steps)
    assert (segment.engine, segment.barriers) == (Engine.COMPUTE, [False, False, True])


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.booleans(), spans), max_size=8))
def test_a_barrier_comes_only_where_ranges_conflict(accesses):
    x, batch, since = SimpleNamespace(_record="x"), _hazards.Batch({}), []
    for writes, ranges in accesses:
        use = Use(x, Access.TRANSFER, writes, [(start, start + length) for start, length in ranges])
        needed = any(conflict(earlier, use) for earlier in since)
        assert batch.add(step(Engine.TRANSFER, uses=[use])) == needed
        since = [use] if needed else [*since, use]


def test_an_address_covers_its_whole_buffer():
    x = SimpleNamespace(_record="x")
    part = step(Engine.TRANSFER, uses=[Use(x, Access.TRANSFER, True, [(4096, 8192)])])
    assert Use(x, 0, False).spans == WHOLE
    assert _plan.split([part, step(Engine.COMPUTE, [x]), part])[0].barriers == [False, True, True]
