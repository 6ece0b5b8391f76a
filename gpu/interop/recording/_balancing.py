"""Moving a recording's launches to the stream, where timing them shows that this pays."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from ..._errors import Error
from ..._lifetime import Record, creation
from ...vk.queues._timeline import Point
from ...work._steps import Step
from ..kernels._module import kernel_of
from ..kernels._weighing import CROSSING, Trial, weigh
from ..memory._buffer import Buffer
from ..memory._shared import is_shared
from ._builder import BridgeBuilder
from ._routing import Cut
from ._running import Runner
from ._timing import Timers


class Balance:
    """The launches of one recording that the queue may slow down, and its runner for each choice of routes."""

    def __init__(self, builder: BridgeBuilder, timed: Sequence[int]) -> None:
        self._tracker, self._keeper, self._router, self._timed = builder.tracker, builder.record, builder.router, timed
        self._unbound, self._steps = builder.steps, builder.bound  # only the cpu route binds one step as several
        self._trials: dict[int, Trial] = {}
        self._on_stream: dict[int, Step] = {}
        self._runners: dict[frozenset[int], Runner] = {}
        self._probe: Record | None = None
        for index, step in enumerate(self._steps if self._router.cuts else ()):
            # Results must not change, and each route has its own way to sample an image and its own copy of a table.
            buffers = [use.operand for use in step.uses if type(use.operand) is Buffer and is_shared(use.operand)]
            if (cut := self._router.cuts.get(step.action)) and cut.free and len(buffers) == len(step.uses):
                launch: Any = self._unbound[index].action
                key = kernel_of(launch.kernel).symbol, launch.geometry, *(each.nbytes for each in buffers)
                self._trials[index] = launch.kernel._module._trials.get_or_start(key, cut.occupancy)

    def choose(self) -> tuple[Runner, bool]:
        """The runner for what is known so far, and whether that is final."""
        moved, *untimed = weigh(self._trials)
        steps = self._with_moved(moved)
        if moved not in self._runners:
            self._runners[moved] = self._build(self._keeper, steps, self._timed)
        return self._runners[moved], not any(untimed)

    @creation
    def probe(self, values: Mapping[str, object], timeout: float | None) -> tuple[Runner, list[Point]] | None:
        """Make a submit that times what is not yet known, unless one is still in flight."""
        moved, time_in_queue, time_on_stream = weigh(self._trials)
        if (self._probe is not None and self._probe.needs) or not (time_in_queue or time_on_stream):
            return None
        steps = self._with_moved(moved | time_on_stream)
        self._probe = keeper = Record("timed submit", self._keeper.label, needs=[self._keeper])
        runner = self._build(keeper, steps, [*self._timed, *time_in_queue, *time_on_stream])
        points = runner.submit(values, timeout)
        samples = {index: self._trials[index].in_queue for index in time_in_queue & self._trials.keys()}
        samples |= {index: self._trials[index].on_stream for index in time_on_stream & self._trials.keys()}
        if self._tracker.record.owned and runner.timers is not None:
            keeper.on_destroy(partial(_harvest, runner.timers, samples))
        keeper.disown()
        return runner, points

    def note(self, index: int) -> str:
        """What `explain` adds to the reason for a step's route."""
        if index in self._trials:
            return f"; {self._trials[index]}, where crossing to the stream takes {CROSSING * 1e3:.2f} ms"
        return cost_in_queue(self._router.cuts.get(self._steps[index].action))

    @creation
    def _build(self, keeper: Record, steps: Sequence[Step], timed: Sequence[int]) -> Runner:
        return Runner(self._tracker, keeper, steps, timed)

    def _with_moved(self, indices: frozenset[int]) -> Sequence[Step]:
        for index in indices - self._on_stream.keys():
            try:
                self._on_stream[index] = self._router.on_stream(self._unbound[index], "faster there")
            except Error:  # the stream was only an offer, and the queue has taken the launch already
                self._on_stream[index] = self._steps[index]
                self._trials.pop(index, None)
        if not indices:
            return self._steps
        return [self._on_stream[index] if index in indices else step for index, step in enumerate(self._steps)]


def cost_in_queue(cut: Cut | None) -> str:
    """What a launch that must stay in the queue may lose there."""
    if cut is None:
        return ""
    ratio = cut.occupancy.stream / cut.occupancy.queue
    return f"; {cut.occupancy}, so it may take up to {ratio:.1f} times as long here"


def _harvest(timers: Timers, samples: Mapping[int, list[float]]) -> None:
    with suppress(Error):  # a lost side is for the next call to report
        seconds = timers.keep()
        for index, times in samples.items():
            times.append(seconds[index])
