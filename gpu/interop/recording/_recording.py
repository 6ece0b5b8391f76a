"""Recordings: steps that are planned once and submitted at will."""

from __future__ import annotations

from collections.abc import Mapping

from ..._dtypes import whole_number
from ..._errors import ArgumentError
from ..._lifetime import collect, creation, dropped, finish, holding, in_flight, requests
from ...vk.queues._timeline import Point, Submission, wait_for
from ...work._explain import explain
from ...work._program import Program
from ..memory._pool import Pool
from ._balancing import Balance
from ._builder import BridgeBuilder
from ._running import Runner
from ._verbs import Verbs


class Recording(Verbs):
    """Work for a bridge, immutable once its `with` block ends. Made by `Bridge.record`.

    It keeps what it uses alive, closed or not, and can be in flight several times at once.
    """

    @creation
    def __init__(self, pool: Pool, label: str | None, timed: bool) -> None:
        super().__init__(BridgeBuilder("Recording", pool, label))
        self._tracker, self._core, self._timed = pool.tracker, pool.tracker.core, timed
        self._settled_names: frozenset[str] | None = None
        """The names of its params, once it is finished and its routes are final."""
        self._latest: list[Point] | None = None
        self._earlier: tuple[Runner, list[Point]] | None = None
        """The latest submit that may not have been `_runner`'s."""

    def submit(self, /, *, timeout: float | None = None, **values: object) -> Submission:
        """Enqueue the work, from any thread, with a value for each `gpu.param`. No other use comes between its steps.

        It waits only before a step on the cpu route, after a tensor was made outside `on_cuda`, while another thread's
        call has the same memory, and when `Bridge.max_submissions` are in flight. `timeout` limits those waits; if one
        runs out, the steps from there on do not run.

        Raises:
            ArgumentError: A `gpu.param` has no value or one that does not fit, or a resource is lent.
            KernelError: A kernel failed on the cpu route.
        """
        record = self._record
        record.calls += 1
        try:
            if values.keys() == self._settled_names and record.owned and self._tracker.trace is None:
                points = self._runner.submit(values, timeout)
            else:
                points = self._submit_slowly(values, timeout)
        finally:
            record.calls -= 1
            if not record.owned:
                finish()
            elif dropped or in_flight or requests:
                collect()
        self._latest = points
        if self._core.messages:
            self._core.raise_messages()
        return Submission(points)

    def explain(self, limit: int | None = 40) -> str:
        """The plan: each segment's queue, waits and transfers if submitted now, and each step's route and why.

        It lists at most `limit` steps of each segment, or with None all of them.
        """
        limit = None if limit is None else whole_number(limit, "limit")
        with holding(self):
            self._builder.check_finished()
            self._choose_runner()
            outlooks = self._tracker.preview(self._runner.segments)
            return explain(outlooks, limit, self._tracker.queues.barriers.wide, self._balance.note)

    def timings(self, timeout: float | None = None) -> dict[str, float]:
        """The seconds that each labelled step took in the latest submit, which this waits for. Needs `timed=True`.

        Where no step has a label, all are timed, under names such as "0: launch blur".

        Examples:
            with bridge.record(timed=True) as work:
                work.fill(bridge.empty(1 << 20, "f4"), 0, label="clear")
            work.submit()
            print(f"{work.timings()['clear'] * 1e6:.0f} microseconds")
        """
        with holding(self):
            if not self._timed or self._latest is None:
                raise ArgumentError("timings need a recording made with bridge.record(timed=True), and submitted")
            points, earlier = self._latest, self._earlier
            runner = earlier[0] if earlier and earlier[1] is points else self._runner
            wait_for(points, timeout)
            measured = runner.timers.read() if runner.timers else {}
        seconds: dict[str, float] = {}
        for index, name in self._timed_names.items():
            seconds[name] = seconds.get(name, 0.0) + measured[index]
        return seconds

    def _finish(self) -> None:
        self._program, steps = Program(tuple(self._builder.steps)), self._builder.bound
        self._names = self._program.params
        if "timeout" in self._names:
            raise ArgumentError("submit() has a timeout of its own: give gpu.param('timeout') another name")
        self._timed_names = {}
        if self._timed:
            labelled = {index: str(step.label) for index, step in enumerate(steps) if step.label is not None}
            self._timed_names = labelled or {index: f"{index}: {step.action}" for index, step in enumerate(steps)}
        self._balance = Balance(self._builder, list(self._timed_names))
        self._choose_runner()

    def _choose_runner(self) -> None:
        if self._settled_names is None:
            self._runner, final = self._balance.choose()
            self._settled_names = self._names if final else None

    def _submit_slowly(self, values: Mapping[str, object], timeout: float | None) -> list[Point]:
        """A submit that is wrong, or traced, or whose routes are still being weighed."""
        self._builder.check_finished()
        if values.keys() != self._names:
            raise ArgumentError(f"{self._name()} takes the values {sorted(self._names)}, not {sorted(values)}")
        with self._tracker.span(f"submit {self.label}" if self.label else "submit"):
            probe = None
            if self._settled_names is None:
                with holding(self):
                    collect()  # which takes in the times of the last probe, if that has ended
                    if not (probe := self._balance.probe(values, timeout)):
                        self._choose_runner()
            runner = self._runner
            self._earlier = probe or (runner, runner.submit(values, timeout))
            return self._earlier[1]
