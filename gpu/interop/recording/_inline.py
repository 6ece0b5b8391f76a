"""Steps that go straight into a renderer's command buffer."""

from __future__ import annotations

from collections.abc import Iterable

from ..._array import Operand
from ..._errors import ArgumentError, UnsupportedError
from ...vk.driver._api import Raw
from ...vk.steps._encoding import commands_for
from ...work._access import Access
from ...work._actions import Call
from ...work._explain import Outlook, explain
from ...work._plan import Moves, split
from ...work._steps import Step
from .._routes import QUEUE_ROUTES
from ..memory._pool import Pool
from ..order._enqueue import bracket, with_barriers
from ..order._handoff import Handoff
from ._balancing import cost_in_queue
from ._drawing import DrawingBuilder

_STAY = Moves((), (), ())
_REMEDY = "which cannot run inside a command buffer: submit it with bridge.record() before the hand-off"


class InlineRecording(DrawingBuilder):
    """Steps that go straight into a renderer's command buffer when the `with` block ends. Made by `Handoff.record`.

    It takes the steps of a `Recording`, but has no `submit`. The steps are recorded anew each time, so they take values
    in place of `gpu.param`. They may use only what the hand-off has been lent. One that would have to leave the queue,
    such as `call` or a launch on the stream, raises `UnsupportedError`.
    """

    def __init__(self, pool: Pool, handoff: Handoff, cmd: Raw, label: str | None) -> None:
        super().__init__(pool, label)
        self._handoff, self._cmd = handoff, cmd

    def explain(self, limit: int | None = 40) -> str:
        """The steps so far with their barriers, and what a launch may lose by having no choice of route."""
        outlooks = [Outlook(segment, "the renderer's command buffer", (), _STAY) for segment in split(self._steps)]
        wide = self._tracker.queues.barriers.wide
        return explain(outlooks, limit, wide, lambda index: cost_in_queue(self._cuts.get(self._steps[index].action)))

    def _check_route(self, what: str, route: str, reason: str, slower: str | None = None) -> None:
        if route not in QUEUE_ROUTES:
            other = f", or pass route={slower!r} to run it here more slowly" if slower else ""
            raise UnsupportedError(f"{what} is on the {route} route ({reason}), {_REMEDY}{other}")

    def _add(self, step: Step | None, label: str | None, uses: Iterable[Operand] = ()) -> None:
        if step is not None and isinstance(step.action, Call):
            raise UnsupportedError(f"the step '{step.action}' is Python code, {_REMEDY}")
        super()._add(step, label, uses)

    def _finish(self) -> None:
        handoff, queues = self._handoff, self._tracker.queues
        handoff._expect("the end of record()", "acquired")
        if any(step.late for step in self._steps):
            raise ArgumentError("these steps are recorded anew each time, so pass values in place of gpu.param")
        for segment in split(self._steps):
            for track in segment.resources:
                handoff._take_along(track, track in self._private)
            # The renderer's own commands lie on both sides, so the barriers at the edges cover all memory.
            opening, closing, _ = bracket(queues, segment, _STAY, Access.UNKNOWN)
            program = with_barriers(queues, segment, commands_for(self._core, segment.steps))
            for function, argument in (*opening, *program, *closing, queues.barriers.between(Access.UNKNOWN, 0)):
                function(self._cmd, argument)
        self._core.raise_messages()
