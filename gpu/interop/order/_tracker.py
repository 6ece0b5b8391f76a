"""The tracker: the one owner of a bridge's ordering.

A use of some resources goes through it in one of two ways:

- Work for a Vulkan queue is quick to submit, so `when_free` runs `enqueue` under the ordering lock. `replay` does the
  same in one pass, for a segment whose resources are in the same state as at an earlier submit.
- Anything that can take long runs without the lock: a kernel on the host, a launch into a full stream, a user's block.
  `begin` claims the resources for it, and `end` gives them up.

Either way, each track then gets its new last use and custody. If work has started and no timeline value marks its end,
`abort` notes that instead, and the next use synchronizes the far side.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from threading import get_ident
from typing import Any, NamedTuple, TypeVar

from ..._errors import ArgumentError, ContextLostError, DeviceLostError, DriverError, WaitTimeoutError
from ..._lifetime import Block, Record, Resource, collect, holding, requests, trim, watched
from ..._waiting import Deadline, poll
from ...vk.driver._api import Raw, vk
from ...vk.queues._barriers import barrier
from ...vk.queues._lane import Lane, Publish, SubmitInfo
from ...vk.queues._semaphore import SemaphoreUse
from ...vk.queues._timeline import Point, Timeline, wait_for
from ...work._access import Access
from ...work._explain import Outlook
from ...work._plan import AFTER_STREAM, Custody, Moves, Segment, vulkan_moves, waits_for
from ...work._steps import Engine
from ._enqueue import Outcome, Variant
from ._far_side import FarSide
from ._open_recordings import OpenRecordings
from ._preview import preview
from ._queues import Queues, Timelines
from ._tracer import Tracer
from ._track import Claim, Track
from ._uploads import Uploads

T = TypeVar("T")

MAX_SUBMISSIONS = 4096

_UNTRACED = nullcontext()
_IN_A_CALL = (
    ", whose work.call function has not returned. If that function waits for this thread, have it use the memory "
    "itself, as one of the call's resources. If it is only slow, pass a longer timeout= here"
)


class Replay(NamedTuple):
    """A variant that is ready to be submitted again, and the state that it was made for."""

    variant: Variant
    info: SubmitInfo
    publish: Publish
    tracks: frozenset[Track]
    states: list[tuple[Track, Custody, Timeline, int | None]]
    """Each track, its custody, the timeline of its last use, and the index of the wait for that if one is needed."""
    covered: int
    """`Access` bits that the opening barrier covers whether or not the lane's last steps had them."""
    access: int
    """The lane's `access` beforehand, together with `covered`."""


class Tracker(Resource):
    """It owns the bridge's record, so the bridge stays open for as long as anything made through it refers to this."""

    def __init__(self, queues: Queues, side: FarSide, label: str | None) -> None:
        self.queues, self.side = queues, side
        self.core = queues.core
        self.lock = queues.core.lock
        """The ordering lock. Nothing that can take long, and none of the user's code, runs under it."""
        self.uploads = Uploads(queues.barriers)
        self.open_recordings = OpenRecordings()
        self.max_submissions = MAX_SUBMISSIONS
        self.trace: Tracer | None = None
        self._claims: set[Claim] = set()
        self._line: dict[object, Sequence[Track]] = {}
        """The calls that wait for a passing claim to end, in the order that they came, with the tracks they want."""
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

        It blocks for at most `timeout`, and raises for a resource that is lent. The waiting uploads are sent first;
        without `flush`, they may be left to the action.
        """
        try:
            with self.lock:
                self.check()
                if not (self._line or idle or (flush and self.uploads.tracks)):
                    for track in tracks:
                        if track.claim is not None or track.escape is not None:
                            break
                    else:
                        return action(argument)
            return self._in_turn(tracks, partial(action, argument), Deadline(timeout), idle, True)
        finally:
            if requests:
                collect()

    def enqueue(self, commands: Sequence[Raw], outcome: Outcome, name: str) -> Point:
        """Submit command buffers as the next use of the outcome's tracks, which are free or the caller's.

        The caller holds the ordering lock, as for `join`, `replay`, `prepare_replay` and `flush_uploads`.
        """
        lane, moves = outcome[:2]
        waits = waits_for([track for track, _ in moves.after], lane.timeline)
        if self.trace is not None:
            commands = self.trace.around(lane, commands, name, waits)
        return lane.submit(commands, waits, moves.release != (), publish=partial(self._publish, *outcome))

    def prepare_replay(self, variant: Variant, covered: int) -> Replay:
        """Get a variant ready for `replay`, in the state that its tracks and its lane are in now."""
        lane, moves = variant.outcome[:2]
        tracks = [track for track, _ in moves.after]
        waits = waits_for(tracks, lane.timeline)
        slots = {timeline: slot for slot, timeline in enumerate(waits)}
        states = [(track, track.custody, track.last[0], slots.get(track.last[0])) for track in tracks]
        info = lane.new_info(len(variant.commands), len(waits), moves.release != ())
        info.load([cmd or vk.NULL for cmd in variant.commands], waits)
        publish = partial(self._publish, *variant.outcome)
        return Replay(variant, info, publish, frozenset(tracks), states, covered, lane.access | covered)

    def replay(self, replay: Replay) -> Point | None:
        """Submit a variant again, at half the cost of `when_free` and `enqueue`. None if the state calls for those."""
        (_, fresh, (lane, _, _, _, takes_uploads)), info, publish, tracks, states, covered, access = replay
        if self._line or self.trace or self.core.lost or not self.record.owned or lane.access | covered != access:
            return None
        uploaded = self.uploads.tracks
        if not (uploaded and uploaded <= tracks) if takes_uploads else uploaded:
            return None
        for track, custody, source, slot in states:
            timeline, value = track.last  # type: ignore[misc]
            if track.custody is not custody or timeline is not source or track.claim or track.escape or track.on_write:
                return None
            if slot is not None and value > info.wait_values[slot]:
                info.wait_values[slot] = value
        self.side.check()
        for slot, program in fresh:
            info.commands[slot] = lane.pools.for_next_submit(program)
        return lane.send(info, publish)

    def join(self, tracks: Sequence[Track], waits: Sequence[SemaphoreUse], signals: Sequence[SemaphoreUse]) -> Point:
        """Put the user's semaphores between the earlier and the later uses of `tracks`."""
        lane = self.queues.lanes[Engine.COMPUTE]
        publish = partial(self.commit, [(track, track.custody) for track in tracks])
        return lane.submit_with([], waits_for(tracks, lane.timeline), waits, signals, publish)

    def flush_uploads(self) -> None:
        """Submit the waiting writes. Each buffer's go separately, since another's may be held up by a semaphore."""
        if self.uploads.tracks:
            for track in list(self.uploads.tracks):
                lane = self.queues.last_lane([track])
                opening = self.queues.barriers.between(lane.access | Access.TRANSFER, Access.TRANSFER)
                cmd = lane.pools.for_next_submit([opening, (self.uploads.record, track)])
                self.enqueue([cmd], Outcome(lane, vulkan_moves([track]), Access.TRANSFER), "write")
            self.uploads.clear()

    def release(self, tracks: Sequence[Track]) -> None:
        """Hand those of `tracks` that are in Vulkan's custody over to the far side, in a submission of their own."""
        with self.lock:
            if held := tuple([track for track in tracks if track.custody is Custody.VULKAN]):
                lane, transfers = self.queues.last_lane(held), self.queues.transfers(held, acquire=False)
                cmd = lane.pools.for_next_submit([barrier(self.core, None, transfers)])
                moves = Moves((), held, [(track, Custody.RELEASED) for track in held])
                self.enqueue([cmd], Outcome(lane, moves, lane.access), "release to CUDA")

    def begin(self, claim: Claim, timeout: float | None, idle: Sequence[Track] = (), settle: bool = True) -> None:
        """Wait as `when_free` does, and give the claim its resources. One that is closed later stays until `end`.

        Without `settle`, it does not wait for aborted work. So making a second tensor does not wait for the first.
        """
        with self.lock:
            if self.record.owned and not (self._line or idle or self.uploads.tracks or self.core.lost):
                for track in claim.tracks:
                    if track.claim or track.escape:
                        break
                else:
                    return self._grant(claim)
        return self._in_turn(claim.tracks, partial(self._grant, claim), Deadline(timeout), idle, settle)

    def commit(self, custodies: Iterable[tuple[Any, Custody]], point: Point | None) -> None:
        """Make `point` the last use of some resources, and give each its new custody. May be repeated."""
        with self.lock:
            for track, custody in custodies:
                track.last, track.custody = point, custody

    def returned(self, claim: Claim, point: Point) -> None:
        """`commit`, for the far side's use of what a claim has lent it."""
        with self.lock:
            for track in claim.lent:
                track.last, track.custody = point, AFTER_STREAM[track.custody]
            claim.lent = ()

    def abort(self, tracks: Iterable[Track]) -> None:
        """Note that the far side may be using `tracks` in work that we cannot follow."""
        if (scope := self.side.scope) is not None:
            with self.lock:
                for track in tracks:
                    track.escape, track.custody, track.stalls = object(), AFTER_STREAM[track.custody], scope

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
        """Note that another process may use a resource from now on. Vulkan must have released it."""
        self.commit([(track, Custody.SHARED)], track.last)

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
        """What submitting `segments` would do now."""
        return preview(self.queues, self.side, segments)

    def claims(self) -> list[Claim]:
        """Those that are active."""
        return [claim for claim in list(self._claims) if claim.active]

    def has_passing_claim(self) -> bool:
        """Whether this thread is inside a call that has claimed something."""
        return any(claim.passing and claim.thread == get_ident() for claim in self.claims())

    def send_uploads(self) -> None:
        """Submit the waiting writes, or drop them if the device fails, so that closing can go on."""
        with self.lock:
            with suppress(DriverError):
                self.flush_uploads()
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

    def _publish(
        self, lane: Lane, moves: Moves, access: int, keeper: Record | None, takes_uploads: bool, point: Point
    ) -> None:
        """Note the `Outcome` of a submission that ends at `point`. May be repeated."""
        lane.access = access
        if keeper is not None:
            keeper.uses[point[0]] = point[1]
        for track, custody in moves.after:
            track.last, track.custody = point, custody
        if takes_uploads:
            self.uploads.clear()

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
                    self.flush_uploads()
                    wait = self._obstacle(tracks, idle, settle, place)
                    if wait is None:
                        return action()
                wait(deadline)
        finally:
            self._line.pop(place, None)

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
            self._line.setdefault(place, tracks)  # or a thread that submits in a loop would keep the others out
            return partial(_wait_for_claims, claims) if claims else partial(self._wait_for_turn, ahead)
        self._line.pop(place, None)
        if settle and any(track.escape is not None for track in tracks):
            return partial(self.settle, tracks)
        running = [point for track in idle if (point := track.running())]
        return (lambda deadline: wait_for(running, deadline.left)) if running else None

    def _ahead_of(self, place: object, tracks: Sequence[Track]) -> object | None:
        """An earlier call in the line for one of `tracks`. A thread with a claim skips the line, which may await it."""
        if self._line and not self.has_passing_claim():
            for other, wanted in list(self._line.items()):
                if other is place:
                    break
                if not set(wanted).isdisjoint(tracks):
                    return other
        return None

    def _wait_for_turn(self, ahead: object, deadline: Deadline) -> None:
        if not poll(lambda: ahead not in self._line, deadline.left, 0):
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


def _wait_for_claims(claims: Sequence[Claim], deadline: Deadline) -> None:
    for claim in claims:
        over_or_overdue = partial(_is_over_or_overdue, claim, deadline.left == math.inf)
        if not poll(over_or_overdue, deadline.left, 0) or (claim.active and over_or_overdue()):
            names = ", ".join(map(str, claim.tracks[:4])) or "the bridge"
            advice = "" if claim.patience is None else _IN_A_CALL
            raise WaitTimeoutError(f"the time ran out while another thread had {names} for {claim.holder}{advice}")


def _is_over_or_overdue(claim: Claim, unlimited: bool) -> bool:
    """A function of the user's may be waiting for this very thread, so it is not waited for without a limit."""
    patience = claim.patience
    return not claim.active or (unlimited and patience is not None and not patience.left)
