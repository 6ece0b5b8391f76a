"""Steps that go straight into a renderer's command buffer."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable
from typing import TypeAlias

from ..._errors import ArgumentError
from ..._lifetime import creation
from ...vk.driver._api import Raw
from ...vk.steps._encoding import commands_for
from ...work._access import Access
from ...work._explain import Outlook, explain
from ...work._plan import Moves, split
from ..memory._pool import Pool
from ..order._enqueue import bracket, with_barriers
from ..order._track import Track
from ._balancing import cost_in_queue
from ._builder import BridgeBuilder
from ._verbs import Verbs

_STAY = Moves((), (), ())

_TakeAlong: TypeAlias = Callable[[Iterable[Track], Container[object]], None]
"""Tells the hand-off what the steps use, and which of that is the library's own. It raises if the rest is not lent."""


class InlineRecording(Verbs):
    """Steps that go straight into a renderer's command buffer when the `with` block ends. Made by `Handoff.record`.

    It takes the steps of a `Recording`, but has no `submit`. The steps are recorded anew each time, so they take values
    in place of `gpu.param`. They may use only what the hand-off has been lent. One that would have to leave the queue,
    such as `call` or a launch on the stream, raises `UnsupportedError`.
    """

    @creation
    def __init__(self, pool: Pool, take_along: _TakeAlong, cmd: Raw, label: str | None) -> None:
        super().__init__(BridgeBuilder("InlineRecording", pool, label, inline=True))
        self._take_along, self._cmd = take_along, cmd

    def explain(self, limit: int | None = 40) -> str:
        """The steps so far with their barriers, and what a launch may lose by having no choice of route."""
        steps, cuts = self._builder.bound, self._builder.router.cuts
        outlooks = [Outlook(segment, "the renderer's command buffer", (), _STAY) for segment in split(steps)]
        wide = self._builder.tracker.queues.barriers.wide
        return explain(outlooks, limit, wide, lambda index: cost_in_queue(cuts.get(steps[index].action)))

    def _finish(self) -> None:
        builder, queues = self._builder, self._builder.tracker.queues
        if any(step.late for step in builder.bound):
            raise ArgumentError("these steps are recorded anew each time, so pass values in place of gpu.param")
        segments = split(builder.bound)
        self._take_along({track: None for segment in segments for track in segment.resources}, builder.private)
        for segment in segments:
            # The renderer's own commands lie on both sides, so the barriers at the edges cover all memory.
            opening, closing, _ = bracket(queues, segment, _STAY, Access.UNKNOWN)
            program = with_barriers(queues, segment, commands_for(builder.core, segment.steps))
            for function, argument in (*opening, *program, *closing, queues.barriers.between(Access.UNKNOWN, 0)):
                function(self._cmd, argument)
        builder.core.raise_messages()
