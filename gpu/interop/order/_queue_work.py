"""Work for a Vulkan queue: a planned segment that is submitted again and again, or a few steps that run once."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import compress, groupby
from operator import attrgetter
from typing import Any, TypeAlias

from ..._lifetime import Record
from ..._waiting import Deadline
from ...vk.queues._barriers import Command
from ...vk.queues._lane import Lane
from ...vk.queues._pools import Recorded
from ...vk.queues._timeline import Point
from ...vk.steps._encoding import commands_for
from ...work._access import Access
from ...work._plan import Segment, split, vulkan_moves
from ...work._steps import Step
from ._bounds import wait_at_bound
from ._enqueue import Outcome, Variant, bracket, with_barriers
from ._track import Track, written
from ._tracker import Replay, Tracker

_SHORT = 32
"""A run of up to this many commands shares a command buffer with the opening or closing barrier beside it."""
_MAX_VARIANTS = 16
_custody = attrgetter("custody")


class _Late(list[Any]):
    """A `Command` whose argument block each submit replaces."""


_Piece: TypeAlias = list[Any] | Recorded
"""Commands that are still to be recorded, or a command buffer."""


class QueueWork:
    """A segment for a Vulkan queue. Only the steps that hold a `gpu.param` are recorded again at a submit."""

    def __init__(self, tracker: Tracker, keeper: Record, segment: Segment, commands: Sequence[Command]) -> None:
        """`commands` has one for each step. `keeper` gives the command buffers back when it is destroyed."""
        self._tracker, self._keeper, self._segment = tracker, keeper, segment
        self._lane = tracker.queues.lane(segment.engine)
        self._name = keeper.label or str(segment.steps[0].action)
        self.tracks: Sequence[Track] = tuple(segment.resources)
        self.written: Sequence[Track] = segment.written()
        self.late_steps = [step for step in segment.steps if step.late]
        late = [bool(step.late) for step in segment.steps] if self.late_steps else []
        marked: list[Any] = [_Late(each) if is_late else each for each, is_late in zip(commands, late, strict=False)]
        self._late = list(compress(marked, late))
        self._variants: dict[tuple[int, ...], Variant] = {}
        self._replays: dict[object, Replay | None] = {}
        """The states that submits have met. A state gets its replay when it is met for the second time."""
        self._replay: Replay | None = None
        self._of_variants: list[Recorded] = []
        self._for_good: list[Recorded] = []
        keeper.on_destroy(partial(_give_back, 0, self._of_variants, self._for_good), repeatable=True)
        self._pieces = self._cut(with_barriers(tracker.queues, segment, marked or commands), late)
        with tracker.lock:
            self._prepare((self._lane.access | segment.accesses[0], False, *map(_custody, self.tracks)))

    def submit(self, values: Mapping[str, object], timeout: float | None) -> list[Point]:
        """Enqueue it as a whole recording, with a value for each `gpu.param`."""
        tracker, timeline = self._tracker, self._lane.timeline
        if tracker.open_recordings:
            tracker.open_recordings.check_submit(self._segment.steps)
        blocks = [step.filled(values) for step in self.late_steps] if values else ()
        if timeline.submitted - timeline.reached >= tracker.max_submissions:
            timeout = make_way(tracker, self._lane, timeout)
        with tracker.lock:
            if blocks:
                self._fill_in(blocks)
            if self._replay is not None and (point := tracker.replay(self._replay)):
                return [point]
        written(self.written)
        return [tracker.when_free(self.tracks, self._enqueue, blocks, timeout, (), False)]

    def run(self, claim: object, blocks: Sequence[bytes], deadline: Deadline) -> Point:
        """Enqueue it for a caller who has claimed the tracks, given the filled argument blocks of `late_steps`."""
        make_way(self._tracker, self._lane, deadline.left)
        written(self.written)
        with self._tracker.lock:
            self._tracker.check()
            return self._enqueue(blocks)

    def _enqueue(self, blocks: Sequence[bytes]) -> Point:
        tracker, lane, tracks = self._tracker, self._lane, self.tracks
        uploads = tracker.uploads
        if not uploads.tracks <= self._segment.resources.keys():
            tracker.flush_uploads()
        # The opening barrier covers the segment's first accesses anyway, so states that differ in those share a key.
        first = 0 if uploads.tracks else self._segment.accesses[0]
        key = (lane.access | first, bool(uploads.tracks), *map(_custody, tracks))
        commands, fresh, outcome = variant = self._variants.get(key) or self._prepare(key)
        state = key, *[track.last and track.last[0] for track in tracks]
        if state not in self._replays:
            if len(self._replays) >= _MAX_VARIANTS:
                self._replays.clear()
            self._replays[state] = None
        elif None not in state:
            replay = self._replays[state] or tracker.prepare_replay(variant, first)
            self._replay = self._replays[state] = replay
        self._fill_in(blocks)
        for slot, program in fresh:
            commands[slot] = lane.pools.for_next_submit(program)
        return tracker.enqueue(commands, outcome, self._name)

    def _fill_in(self, blocks: Sequence[bytes]) -> None:
        for command, block in zip(self._late, blocks):  # noqa: B905 (the keyword doubles the cost)
            command[1] = block

    def _cut(self, program: list[Command], late_steps: list[bool]) -> list[_Piece]:
        """Cut a program into runs of late commands and of others, and record the runs that are always the same."""
        runs = [(False, program)]
        if late_steps:
            late = []  # for each command. A barrier is late only between two late steps.
            for index, hazard in enumerate(self._segment.barriers):
                late += [late_steps[index - 1] and late_steps[index]] * hazard + [late_steps[index]]
            commands = iter(program)
            runs = [(is_late, [next(commands) for _ in same]) for is_late, same in groupby(late)]
        pieces: list[_Piece] = []
        for index, (is_late, run) in enumerate(runs):
            joins = index in (0, len(runs) - 1) and len(run) <= _SHORT
            pieces.append(run if is_late or joins else self._keep(run, self._for_good))
        return pieces

    def _prepare(self, key: tuple[int, ...]) -> Variant:
        """Make the variant for a key: the accesses before it, whether uploads go along, and each track's custody."""
        if len(self._variants) >= _MAX_VARIANTS:
            self._replay = None
            self._replays.clear()
            self._variants.clear()
            _give_back(self._lane.timeline.submitted, self._of_variants)
        earlier, along = key[:2]
        moves = vulkan_moves(self.tracks, self._segment.stream_next)
        follows = Access.TRANSFER if along else earlier
        opening, closing, access = bracket(self._tracker.queues, self._segment, moves, follows)
        pieces = list(self._pieces)
        pieces[:1] = [opening + pieces[0]] if isinstance(pieces[0], list) else [opening, pieces[0]]
        if closing:
            pieces[-1:] = [pieces[-1] + closing] if isinstance(pieces[-1], list) else [pieces[-1], closing]
        variant = Variant([], [], Outcome(self._lane, moves, access, self._keeper, bool(along)))
        if along:
            before = self._tracker.queues.barriers.between(earlier | Access.TRANSFER, Access.TRANSFER)
            variant.fresh.append((0, [before, (self._tracker.uploads.record, None)]))
            variant.commands.append(None)
        for piece in pieces:
            if isinstance(piece, Recorded):
                variant.commands.append(piece.raw)
            elif _Late in map(type, piece):
                variant.fresh.append((len(variant.commands), piece))
                variant.commands.append(None)
            else:
                variant.commands.append(self._keep(piece, self._of_variants).raw)
        self._variants[key] = variant
        return variant

    def _keep(self, commands: list[Command], among: list[Recorded]) -> Recorded:
        among.append(recorded := self._lane.pools.to_keep(commands))
        return recorded


def run_once(tracker: Tracker, steps: Sequence[Step], name: str, timeout: float | None = None) -> Point:
    """Submit a few of the library's own steps, which one queue can run. The caller holds their operands."""
    queues, (segment,) = tracker.queues, split(steps)
    lane = queues.lane(segment.engine)
    program = with_barriers(queues, segment, commands_for(queues.core, steps))

    def enqueue(_: None) -> Point:
        moves = vulkan_moves(segment.resources)
        opening, closing, access = bracket(queues, segment, moves, lane.access)
        cmd = lane.pools.for_next_submit([*opening, *program, *closing])
        return tracker.enqueue([cmd], Outcome(lane, moves, access), name)

    timeout = make_way(tracker, lane, timeout)
    written(segment.written())
    point = tracker.when_free(list(segment.resources), enqueue, None, timeout)
    tracker.core.raise_messages()
    return point


def make_way(tracker: Tracker, lane: Lane, timeout: float | None) -> float | None:
    """Block until a lane has room for one more submission. Returns what is left of `timeout`."""
    timeline = lane.timeline
    oldest = timeline.submitted - tracker.max_submissions + 1
    if timeline.has_reached(oldest):
        return timeout
    deadline = Deadline(timeout)
    wait_at_bound((timeline, oldest), deadline, f"{tracker.max_submissions:,} submissions", "max_submissions")
    return deadline.left


def _give_back(after: int, *lists: list[Recorded]) -> None:
    for recorded in lists:
        while recorded:
            recorded.pop().give_back(after)
