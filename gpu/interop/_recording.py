"""Recordings: steps that are planned once and submitted at will."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from .._errors import ArgumentError
from .._lifetime import collect, dropped, holding, in_flight
from .._steps import Engine, Step
from .._waiting import Deadline
from ..vk._timeline import Point, Submission, wait_for
from ._explain import explain
from ._plan import split
from ._segments import Run, Runner, runner
from ._steps import Steps
from ._timing import Timers
from ._track import Track

if TYPE_CHECKING:
    from ._bridge import Bridge


class Recording(Steps):
    """Work for a bridge, immutable once its `with` block ends. Made by `Bridge.record`.

    It keeps what it uses alive, closed or not, and can be in flight several times at once.
    """

    def __init__(self, bridge: Bridge, label: str | None, timed: bool) -> None:
        super().__init__(bridge, label)
        self._timed = timed
        self._latest: list[Point] | None = None

    def submit(self, /, *, timeout: float | None = None, **values: object) -> Submission:
        """Enqueue the work, from any thread, with a value for each `gpu.param`.

        It does not wait for the GPU, except before a step on the cpu route and after a tensor was made outside
        `on_cuda`. `timeout` limits those waits; if one runs out, the steps from there on do not run.
        """
        if dropped or in_flight:
            collect()
        if not (self._finished and self._record.owned):
            self._check_finished()
        if (values or self._names) and values.keys() != self._names:
            raise ArgumentError(f"{self._name()} takes the values {sorted(self._names)}, not {sorted(values)}")
        hub, runners, record = self._hub, self._runners, self._record
        points: list[Point] = []
        deadline = None
        while True:
            with hub.lock:
                if not record.owned:
                    self._check_open()
                for data, name, offset, encode in self._late:  # again after a wait, in which another thread may submit
                    encoded = encode(values[name])
                    data[offset : offset + len(encoded)] = encoded
                hub.check()
                for track in self._tracks:
                    if track.claim is not None:
                        break
                else:
                    runners = self._enqueue(runners, points)
                    if not runners:
                        break
            deadline = deadline or Deadline(timeout)
            on_host = runners and runners[0].plan.engine is Engine.HOST
            hub.resolve(self._tracks, runners[0].tracks if on_host else (), deadline)
        self._latest = points
        if hub.core.messages:
            hub.core.raise_messages()
        return Submission(points)

    def explain(self) -> str:
        """The plan: each segment's queue, waits and transfers if submitted now, and each step's route and why."""
        with self._hub.lock:
            self._check_finished()
            return explain(self._runners, self._reasons)

    def timings(self, timeout: float | None = None) -> dict[str, float]:
        """The seconds that each labelled step took in the latest submit, which this waits for. Needs `timed=True`."""
        with holding(self):
            if not self._timed or self._latest is None:
                raise ArgumentError("timings need a recording made with bridge.record(timed=True), and submitted")
            wait_for(self._latest, timeout)
            return self._timers.read()

    def _finish(self) -> None:
        self._choices.clear()  # it refers back to this object, which would delay the release of a dropped one
        self._late: list[tuple[bytearray, str, int, Callable[[object], bytes]]] = []
        for step in self._steps:
            if step.late:
                step.data = data = bytearray(step.data)
                self._late += [(data, *late) for late in step.late]
        self._names = {name for _, name, _, _ in self._late}
        if "timeout" in self._names:
            raise ArgumentError("submit() has a timeout of its own: give gpu.param('timeout') another name")
        if self._timed:
            self._timers = Timers(self._hub, self._record, self._steps)
        plans = split(self._steps)
        self._tracks: Sequence[Track] = tuple({track: None for plan in plans for track in plan.resources})
        self._runners: Sequence[Runner] = [runner(self._hub, self._record, plan, self._wrap) for plan in plans]

    def _wrap(self, step: Step) -> Run:
        run = super()._wrap(step)
        return self._timers.around(step, run) if self._timed and step.label is not None else run

    def _enqueue(self, runners: Sequence[Runner], points: list[Point]) -> Sequence[Runner]:
        """Enqueue as many as can go without a host wait, and return the rest."""
        try:
            for each in runners:
                if not each.enqueue(points):
                    return runners[runners.index(each) :]
            return ()
        finally:
            self._record.uses.update(points)
