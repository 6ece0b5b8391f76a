"""The tracker: the one owner of a bridge's ordering.

A use of some resources goes through it in one of two ways. Work for a Vulkan queue is quick to enqueue, so `when_free`
has it done under the ordering lock. Anything that can take long, such as a kernel on the host, a launch into a full
stream or a user's block, runs without the lock: `begin` claims the resources for it, and `end` gives them up. Either
way, `commit` publishes the new last use and side; and `abort` stands in where work has started that has no point.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from threading import get_ident
from typing import TYPE_CHECKING, Any, TypeVar

from ..._errors import ArgumentError, ContextLostError, DeviceLostError, DriverError, WaitTimeoutError
from ..._lifetime import Block, Record, Resource, collect, holding, requests, trim, watched
from ..._waiting import Deadline, poll
from ...vk.queues._timeline import Point, wait_for
from ...work._explain import Outlook
from ...work._plan import AFTER_STREAM, Segment, Side, stream_moves, vulkan_moves, waits_for
from ._far_side import FarSide
from ._open_recordings import OpenRecordings
from ._queues import Queues, Timelines
from ._track import Claim, Track
from ._uploads import Uploads

if TYPE_CHECKING:
    from ..recording._trace import Trace

T = TypeVar("T")

MAX_SUBMISSIONS = 4096

_UNTRACED = nullcontext()


class Tracker(Resource):
    """It owns the bridge's record, so the bridge stays open for as long as anything made through it is around."""

    def __init__(self, queues: Queues, side: FarSide, label: str | None) -> None:
        self.queues, self.side = queues, side
        self.core = queues.core
        self.lock = queues.core.lock
        """The ordering lock. Nothing that can take long, and none of the user's code, runs under it."""
        self.uploads = Uploads(queues.barriers)
        self.open_recordings = OpenRecordings()
        self.max_submissions = MAX_SUBMISSIONS
        self.trace: Trace | None = None
        self._claims: set[Claim] = set()
        self.line: dict[object, Sequence[Track]] = {}
        """What each call that waits for a passing claim wants, first come first."""
        self._record = self.record = Record("Bridge", label)
        self.record.own(queues)

    def check(self) -> None:
        """Raise if the bridge is closed, or either side lost."""
        if self.core.lost or not self.record.owned:
            self._check_open()
            self.core.check_not_lost()
        self.side.check()

    def when_free(
        self,
        tracks: Sequence[Track],
        action: Callable[[Any], T],
        argument: object = None,
        timeout: float | None = None,
        idle: Sequence[Track] = (),
        flush: bool = True,
    ) -> T:
        """Call `action(argument)` under the lock, once nobody else has `tracks` and `idle` have no GPU work.

        It blocks for at most `timeout`, and raises for a resource that is lent. Without `flush`, the action sees to
        the uploads.
        """
        try:
            with self.lock:
                self.check()
                if not (self.line or idle or (flush and self.uploads.tracks)):
                    for track in tracks:
                        if track.claim is not None or track.escape is not None:
                            break
                    else:
                        return action(argument)
            return self._in_turn(tracks, partial(action, argument), Deadline(timeout), idle, True)
        finally:
            if requests:
                collect()

    def begin(self, claim: Claim, timeout: float | None, idle: Sequence[Track] = (), settle: bool = True) -> None:
        """Wait as `when_free` does, and give the claim its resources. One that is closed now stays until `end`.

        Without `settle`, it follows aborted work unordered, as one tensor may follow another.
        """
        with self.lock:
            if self.record.owned and not (self.line or idle or self.uploads.tracks or self.core.lost):
                for track in claim.tracks:
                    if track.claim or track.escape:
                        break
                else:
                    return self._grant(claim)
        return self._in_turn(claim.tracks, partial(self._grant, claim), Deadline(timeout), idle, settle)

    def commit(self, sides: Iterable[tuple[Any, Side]], point: Point | None) -> None:
        """Make `point` the last use of some resources, and give each its new side. May be repeated."""
        with self.lock:
            for track, side in sides:
                track.last, track.side = point, side

    def returned(self, claim: Claim, point: Point) -> None:
        """`commit`, for the far side's use of what a claim has lent it."""
        with self.lock:
            for track in claim.lent:
                track.last, track.side = point, AFTER_STREAM[track.side]
            claim.lent = ()

    def abort(self, tracks: Iterable[Track]) -> None:
        """Note that the far side may be using `tracks` in work that we cannot follow."""
        if (scope := self.side.scope) is not None:
            with self.lock:
                for track in tracks:
                    track.escape, track.side, track.stalls = object(), AFTER_STREAM[track.side], scope

    def end(self, claim: Claim) -> None:
        """Give up a claim, and abort whatever the far side has not handed back. May be repeated."""
        with self.lock:
            if claim.lent or claim.strayed:
                self.abort([*claim.lent, *claim.strayed])
                claim.lent = claim.strayed = ()
            for track in claim.tracks:
                if track.claim is claim:
                    track.claim = None
            claim.watch = None
            self._claims.discard(claim)

    def give_away(self, track: Track) -> None:
        """Another process has a handle to this, or will. Vulkan has released it."""
        self.commit([(track, Side.SHARED)], track.last)

    def settle(self, tracks: Sequence[Track], deadline: Deadline) -> None:
        """Block until what was aborted on `tracks` has ended."""
        if escapes := [(track, track.escape) for track in tracks if track.escape is not None]:
            with holding(self.queues._record):
                self.side.synchronize(deadline)
            with self.lock:
                for track, escape in escapes:
                    if track.escape is escape:
                        track.escape = None

    def preview(self, segments: Sequence[Segment]) -> list[Outlook]:
        """What submitting `segments` would do now: their own moves and commits, made on copies of the tracks."""
        with self.lock:
            copies = {track: _Copy.of(track) for segment in segments for track in segment.resources}
        outlooks = []
        for segment in segments:
            used = [copies[track] for track in segment.resources]
            if segment.in_queue:
                where = sys.intern(str(self.queues.lane(segment.engine).label))
                moves = vulkan_moves(used, [copies[track] for track in segment.stream_next])
            else:
                where, moves = sys.intern(self.side.name), stream_moves(used)
            outlooks.append(Outlook(segment, where, list(waits_for(used, where)), moves))
            ended: Any = None if self.side.on_host and not segment.in_queue else (where, 1)
            self.commit(moves.after, ended)
        return outlooks

    def claims(self) -> list[Claim]:
        """Those that are active."""
        return [claim for claim in list(self._claims) if claim.active]

    def has_passing_claim(self) -> bool:
        """Whether this thread is inside a call that has claimed something."""
        return any(claim.passing and claim.thread == get_ident() for claim in self.claims())

    def send_uploads(self) -> None:
        """Submit the small writes that are waiting, or drop them if the device fails. For closing."""
        with self.lock:
            with suppress(DriverError):
                self.uploads.flush(self)
            self.uploads.clear()

    def everything(self) -> list[Point]:
        """The points after which all work so far has ended."""
        return self.when_free((), Timelines.everything, self.queues.timelines)

    def drain(self, deadline: Deadline) -> None:
        """Block until other threads' calls and all work have ended, or can no longer run, as closing needs."""
        _wait_for_claims([claim for claim in self.claims() if claim.passing], deadline)
        while True:
            with self.lock:
                self.side.abandon_if_lost()
                points = self.queues.timelines.everything()
            with suppress(ContextLostError):  # the next round lets the queues go on without that context
                with suppress(DeviceLostError):
                    wait_for(points, deadline.left)
                return

    def span(self, name: str) -> AbstractContextManager[object]:
        """Around a call, to show it in the trace if there is one."""
        return _UNTRACED if self.trace is None else self.trace.call(name)

    def trim(self) -> None:
        """Free this bridge's handles that wait for a trim. Blocks if there are any."""
        trim(self.side.scope or self.record)

    def _name(self) -> str:
        return str(self.record)

    def _grant(self, claim: Claim) -> None:
        claim.scope = self.side.scope
        self._claims.add(claim)
        for track in claim.tracks:
            track.claim = claim

    def _in_turn(
        self, tracks: Sequence[Track], action: Callable[[], T], deadline: Deadline, idle: Sequence[Track], settle: bool
    ) -> T:
        place = object()
        try:
            while True:
                with self.lock:
                    self.check()
                    self.uploads.flush(self)
                    wait = self._obstacle(tracks, idle, settle, place)
                    if wait is None:
                        return action()
                wait(deadline)
        finally:
            self.line.pop(place, None)

    def _obstacle(
        self, tracks: Sequence[Track], idle: Sequence[Track], settle: bool, place: object
    ) -> Callable[[Deadline], object] | None:
        """How to wait for the first thing that keeps a use from starting, or None if nothing does."""
        claims = []
        for track in tracks:
            if (claim := track.claim) is None:
                continue
            if not claim.active:
                self.end(claim)
            elif claim.passing and claim.thread != get_ident():
                claims.append(claim)
            else:
                raise ArgumentError(f"{track} is lent to {claim.holder}: leave that block first")
        if claims or (ahead := self._ahead_of(place, tracks)):
            self.line.setdefault(place, tracks)  # or a thread that submits in a loop would keep the others out
            return partial(_wait_for_claims, claims) if claims else partial(self._wait_for_turn, ahead)
        self.line.pop(place, None)
        if settle and any(track.escape is not None for track in tracks):
            return partial(self.settle, tracks)
        running = [point for track in idle if (point := track.running())]
        return (lambda deadline: wait_for(running, deadline.left)) if running else None

    def _ahead_of(self, place: object, tracks: Sequence[Track]) -> object | None:
        """An earlier call that waits for one of `tracks`. It may be waiting for this thread, if that has a claim."""
        if self.line and not self.has_passing_claim():
            for other, wanted in list(self.line.items()):
                if other is place:
                    break
                if not set(wanted).isdisjoint(tracks):
                    return other
        return None

    def _wait_for_turn(self, ahead: object, deadline: Deadline) -> None:
        if not poll(lambda: ahead not in self.line, deadline.left, 0):
            raise WaitTimeoutError("the time ran out behind other threads that are waiting for the same memory")


class claiming(Block):
    """A passing claim for a block of the library's own. The other arguments are those of `Tracker.begin`."""

    def __init__(self, tracker: Tracker, holder: str, tracks: Sequence[Track], *waiting: Any, **how: Any) -> None:
        self._tracker, self._holder, self._tracks, self._waiting, self._how = tracker, holder, tracks, waiting, how

    def __enter__(self) -> Claim:
        self._claim = claim = Claim(self._holder, self._tracks, self._start_watch(), True)
        self._tracker.begin(claim, *self._waiting, **self._how)
        return claim

    @watched
    def __exit__(self, *_: object) -> None:
        self._tracker.end(self._claim)


@dataclass(eq=False)
class _Copy:
    """A track's state, with signallers by name."""

    name: str
    last: tuple[Any, int] | None
    side: Side

    @classmethod
    def of(cls, track: Track) -> _Copy:
        return cls(str(track), track.last and (sys.intern(str(track.last[0].record.label)), 1), track.side)

    def __str__(self) -> str:
        return self.name


def _wait_for_claims(claims: Sequence[Claim], deadline: Deadline) -> None:
    for claim in claims:
        if not poll(partial(claim.has_reached, 0), deadline.left, 0):
            names = ", ".join(map(str, claim.tracks[:4])) or "the bridge"
            raise WaitTimeoutError(f"the time ran out while another thread had {names} for {claim.holder}")
