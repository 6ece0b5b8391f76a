"""Lending buffers and images to the far side: for an `on_cuda` block, a segment, a copy, or a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Self

from ..._array import Operand
from ..._errors import ContextLostError, UnsupportedError
from ..._lifetime import Block, Resource, check_open, hold, let_go, record_of, requests, watched
from ...vk.queues._timeline import Point, wait_for
from ...work._plan import Custody
from ...work._steps import Use
from ._track import Claim, Track, tracks_of
from ._tracker import Tracker, claiming

_PRIVATE, _VULKAN = Custody.PRIVATE, Custody.VULKAN


def lend(
    tracker: Tracker, claim: Claim, tracks: Sequence[Track], stream: int | None, name: str, timeout: float | None = None
) -> None:
    """Order the far side after the last uses of claimed tracks. Without `take_back`, ending the claim aborts them."""
    for track in tracks:
        if track.custody is _VULKAN:
            tracker.release(tracks)
            break
    tracker.side.begin_use(claim, tracks, stream, timeout)
    claim.stream, claim.lent = stream, tracks
    if tracker.trace is not None:
        tracker.trace.lent(claim, name)


def take_back(tracker: Tracker, claim: Claim) -> Point | None:
    """Make what the far side has been given since `lend` the last use of the tracks."""
    trace = tracker.trace
    if trace is not None:
        trace.ending(claim)
    point = tracker.side.end_use(claim)
    if point is not None:
        tracker.returned(claim, point)
        if trace is not None:
            trace.ended(claim, point)
    claim.lent = ()
    if claim.strayed:
        tracker.abort(claim.strayed)
        claim.strayed = ()
    return point


def check_shared(tracker: Tracker, tracks: Sequence[Track]) -> None:
    """Raise for a resource that the far side cannot see."""
    for track in tracks:
        if track.custody is _PRIVATE and not tracker.side.on_host:
            raise UnsupportedError(f"{track} is not shared with CUDA: copy it to a buffer that is")


class Loan(Block):
    """The block of `Bridge.on_cuda`.

    Attributes:
        stream: The CUstream that has the resources, or None on the cpu route.
    """

    stream: int | None = None

    def __init__(self, tracker: Tracker, resources: Sequence[Operand], stream: object, timeout: float | None) -> None:
        self._tracker = tracker
        self._resources = resources
        self._given = stream
        self._timeout = timeout

    def __enter__(self) -> Self:
        tracker, watch = self._tracker, self._start_watch()
        tracks = tracks_of(tracker.record, self._resources, "on_cuda")
        if tracker.open_recordings:
            uses = [Use(each, 0, True) for each in self._resources]
            tracker.open_recordings.check("on_cuda", uses, "record the block as work.call(function, *resources)")
        self.stream = stream = tracker.side.stream(self._given)
        self._claim = claim = Claim("on_cuda", tracks, watch, False)
        try:
            # Claiming comes first: a resource that is closed after this is kept until the block ends.
            tracker.begin(claim, self._timeout, tracks if tracker.side.on_host else ())
            for resource in self._resources:
                if resource._view_closed or not resource._record.owned:
                    check_open(resource)
            check_shared(tracker, tracks)
            if self._given is not None or not tracks:
                hold(watch, [record_of(tracker.queues), *([self._given] if isinstance(self._given, Resource) else [])])
            lend(tracker, claim, tracks, stream, "on_cuda")
        except BaseException:
            self._end(claim)
            raise
        return self

    @watched
    def __exit__(self, kind: type[BaseException] | None, error: object, traceback: object) -> None:
        tracker, claim = self._tracker, self._claim
        try:
            point = take_back(tracker, claim) if tracker.record.owned else None
            if not tracker.record.owned and point is not None:  # a close came just now, and missed this work
                wait_for([point], None)
        except ContextLostError:
            if kind is None:
                raise
        finally:
            self._end(claim)

    def __repr__(self) -> str:
        return f"<Loan of {list(self._resources)}{'' if self.stream is None else f' to stream {self.stream:#x}'}>"

    def _end(self, claim: Claim) -> None:
        tracker, watch = self._tracker, claim.watch
        tracker.end(claim)
        if watch is not None and (watch.on_loss or requests):
            let_go(watch)
        if not tracker.record.owned:  # the bridge was closed inside the block, and this finishes that
            tracker.trim()


def prepare_export(tracker: Tracker, track: Track, stream: int | None) -> int | None:
    """Make a resource safe for a tensor that is about to be used on `stream`, and return that stream.

    None takes the stream of the `on_cuda` block, or outside one the default stream. Outside a block, or on another
    stream than the block's, we cannot see the tensor's work end, so the next use synchronizes the context.
    """
    side, loan = tracker.side, track.loan
    if side.on_host:
        if loan is None:
            tracker.when_free([track], bool, idle=[track])
        return None
    native = side.cuda().native
    track.stalls = side.scope  # a deleter does not prove that the consumer's kernels have ended
    if loan is None:
        stream = side.stream(None) if stream is None else stream
        with claiming(tracker, "a tensor", [track], None, settle=False) as claim:
            lend(tracker, claim, [track], stream, "tensor")  # with no take_back, so the next use synchronizes
        return stream
    assert loan.stream is not None
    if stream is None or (stream or 1) == (loan.stream or 1):  # 0 and 1 are both the legacy default stream
        return loan.stream
    with native.bound():
        native.order(first=loan.stream, then=stream)
    loan.strayed = list({*loan.strayed, track})
    return stream
