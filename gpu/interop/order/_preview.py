"""What submitting some segments would do now, for `Recording.explain`."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ...work._explain import Outlook
from ...work._plan import Custody, Segment, stream_moves, vulkan_moves, waits_for
from ._far_side import FarSide
from ._queues import Queues
from ._track import Track


@dataclass(eq=False)
class _Copy:
    """A track's state. It names the signaller of its last use by an interned label, which `waits_for` can compare."""

    name: str
    last: tuple[Any, int] | None
    custody: Custody

    @classmethod
    def of(cls, track: Track) -> _Copy:
        return cls(str(track), track.last and (sys.intern(str(track.last[0].record.label)), 1), track.custody)

    def __str__(self) -> str:
        return self.name


def preview(queues: Queues, side: FarSide, segments: Sequence[Segment]) -> list[Outlook]:
    """Play the segments' moves through on copies of their tracks."""
    with queues.core.lock:
        copies = {track: _Copy.of(track) for segment in segments for track in segment.resources}
    outlooks = []
    for segment in segments:
        used = [copies[track] for track in segment.resources]
        if segment.in_queue:
            where = sys.intern(str(queues.lane(segment.engine).label))
            moves = vulkan_moves(used, [copies[track] for track in segment.stream_next])
        else:
            where, moves = sys.intern(side.name), stream_moves(used)
        outlooks.append(Outlook(segment, where, list(waits_for(used, where)), moves))
        for copy, custody in moves.after:
            copy.last, copy.custody = None if side.on_host and not segment.in_queue else (where, 1), custody
    return outlooks
