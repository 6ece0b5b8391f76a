"""What a submission to a Vulkan queue is made of: its steps' commands, the barriers around them, and its outcome."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ..._lifetime import Record
from ...vk.driver._api import Raw
from ...vk.queues._barriers import Command, barrier
from ...vk.queues._lane import Lane
from ...work._access import Access
from ...work._plan import Moves, Segment
from ._queues import Queues, layout_changes


class Outcome(NamedTuple):
    """What the tracker notes once a submission has been made."""

    lane: Lane
    moves: Moves
    access: int
    """The lane's `access` afterwards."""
    keeper: Record | None = None
    """A record that must live until the submission has ended."""
    takes_uploads: bool = False


class Variant(NamedTuple):
    """A segment's command buffers for one state of its tracks."""

    commands: list[Raw]
    fresh: list[tuple[int, Sequence[Command]]]
    """The places in `commands` that are recorded anew for each submit, each with what to record."""
    outcome: Outcome


def with_barriers(queues: Queues, segment: Segment, commands: Sequence[Command]) -> list[Command]:
    """The commands of a segment's steps, with the planned barriers between them."""
    barriers = map(queues.barriers.between, segment.accesses, segment.accesses[1:])
    program = []
    for command, hazard in zip(commands, segment.barriers, strict=True):
        if hazard:
            program.append(next(barriers))
        program.append(command)
    return program


def bracket(queues: Queues, segment: Segment, moves: Moves, earlier: int) -> tuple[list[Command], list[Command], int]:
    """The commands that go before a segment and after it, and the accesses that the next barrier must cover.

    `earlier` has the accesses of the steps that come before it on its queue.
    """
    core, barriers, tracks = queues.core, queues.barriers, segment.resources
    first, last = segment.accesses[0], segment.accesses[-1]
    earlier |= first | Access.UNKNOWN * core.borrowed  # a renderer's own commands may have come between
    before = queues.transfers(moves.acquire, acquire=True) + layout_changes(tracks, to_general=True)
    if not before:
        opening = barriers.between(earlier, first)
    elif len(moves.acquire) < len(tracks):
        opening = barrier(core, barriers.masks(earlier, first), before)
    else:  # acquiring a resource orders it already, and a barrier on all memory is dear just after a switch from CUDA
        opening, last = barrier(core, None, before), last | earlier
    after = queues.transfers(moves.release, acquire=False) + layout_changes(tracks, to_general=False)
    to_host = any(track.mapped for track in segment.written())
    if to_host or core.without_handoffs:
        # After a kernel this barrier is wide, since no test fails without it and so none proves a narrow one.
        wide = core.without_handoffs or any(access & Access.KERNEL for access in segment.accesses)
        masks = barriers.masks(Access.UNKNOWN if wide else last, last)
        return [opening], [barrier(core, masks, after, to_host=to_host)], last
    return [opening], [barrier(core, None, after)] if after else [], last
