"""`on_cuda`: lending buffers and images to a CUDA stream for a block, and the tensors made from them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

from .._array import Operand
from .._errors import ArgumentError, ContextLostError, UnsupportedError
from .._lifetime import Record, Resource, holding
from .._waiting import Deadline
from ..code._scalars import refuse
from ._hub import CAPTURE, Hub
from ._plan import Side
from ._track import Lent, Track

if TYPE_CHECKING:
    from ..cuda import Context
    from ._bridge import Bridge

_PRIVATE = Side.PRIVATE


def tracks_of(bridge: Record, resources: Sequence[Any], what: str) -> list[Track]:
    """The distinct tracks of buffers and images, which must be this bridge's."""
    tracks = []
    for resource in resources:
        if not isinstance(resource, Operand):
            refuse(resource, what, "buffers and images")
        track = resource._record
        if type(track) is not Track or track.group is not bridge:
            raise ArgumentError(f"{resource._name()} was not made by this bridge")
        tracks.append(track)
    return tracks if len(tracks) < 2 else list(dict.fromkeys(tracks))


class Loan:
    """The block of `Bridge.on_cuda`. `stream` is the CUstream that has the resources, or None on the cpu route."""

    __slots__ = (
        "__weakref__",
        "_bridge",
        "_given",
        "_hold",
        "_identity",
        "_resources",
        "_strayed",
        "_timeout",
        "_tracks",
        "stream",
    )

    def __init__(self, bridge: Bridge, resources: Sequence[Operand], stream: object, timeout: float | None) -> None:
        self._bridge = bridge
        self._resources = resources
        self._given = stream
        self._timeout = timeout
        self._tracks: Sequence[Track] = ()
        self._strayed: Sequence[Track] = ()
        self._hold: holding | None = None
        self.stream: int | None = None

    def __enter__(self) -> Self:
        bridge = self._bridge
        hub, context = bridge._hub, bridge._context
        tracks = tracks_of(bridge._record, self._resources, "on_cuda")
        if context is None:
            hub.when_free(tracks, lambda: self._begin(hub, tracks, None), self._timeout, idle=True)
            return self
        self.stream = context._stream(self._given)
        while True:
            with hub.lock:
                for track in tracks:
                    if track.claim is not None:
                        break
                else:
                    self._begin(hub, tracks, context)
                    return self
            hub.resolve(tracks, (), Deadline(self._timeout))

    def __exit__(self, kind: type[BaseException] | None, error: object, traceback: object) -> None:
        hub, context, stream = self._bridge._hub, self._bridge._context, self.stream
        try:
            with hub.lock:
                try:
                    if context is not None and stream is not None:
                        self._signal(hub, context, stream)
                finally:
                    self._end()
        except ContextLostError:
            if kind is None:
                raise
        finally:
            if not hub._record.owned:  # the bridge was closed inside the block, and this finishes that
                hub.trim()

    def _begin(self, hub: Hub, tracks: Sequence[Track], context: Context | None) -> None:
        self._tracks, claim = tracks, Lent(self)
        claim.scope = context._record if context else None
        try:
            # Claiming comes first: a resource that another thread closes after this is kept until the block ends.
            for track in tracks:
                track.claim = claim
                if context is not None and track.side is _PRIVATE:
                    raise UnsupportedError(f"{track} is not shared with CUDA: copy it to a buffer that is")
            for resource in self._resources:
                if resource._view_closed or not resource._record.owned:
                    resource._check_open()
            if hub.core.lost or not self._bridge._record.owned:
                self._bridge._check_usable()
            if context is not None and (stream := self.stream) is not None:
                if isinstance(self._given, Resource):
                    self._hold = holding(self._given)
                pushed = context._enter()
                try:
                    self._identity = hub.enter_stream(tracks, stream)
                finally:
                    if pushed:
                        context._leave(pushed)
        except BaseException:
            self._end()
            raise

    def _signal(self, hub: Hub, context: Context, stream: int) -> None:
        if not hub._record.owned:
            hub.escape(self._tracks)
            return
        pushed = context._enter()
        try:
            if context._is_capturing(stream):
                raise ArgumentError(f"{CAPTURE}: end the capture inside the block")
            hub.leave_stream(self._tracks, stream, self._identity)
        except BaseException:
            hub.escape(self._tracks)
            raise
        finally:
            if pushed:
                context._leave(pushed)
        if self._strayed:
            hub.escape(self._strayed)

    def _end(self) -> None:
        for track in self._tracks:
            if type(track.claim) is Lent:
                track.claim = None
        self._tracks = self._strayed = ()
        if self._hold is not None:
            self._hold.__exit__()
            self._hold = None


def prepare_export(hub: Hub, track: Track, stream: int | None) -> int | None:
    """Make a resource safe for a tensor that is about to be used on `stream`, and return that stream.

    None takes the stream of the `on_cuda` block, or outside one the default stream. Outside a block, or on another
    stream than the block's, we cannot see the tensor's work end, so the next use synchronizes the context.
    """
    cuda = hub.cuda
    if cuda is None:
        if track.loan is None:
            hub.when_free([track], lambda: None, idle=True)
        return None
    with hub.lock, cuda.context._native.bound():
        hub._check_open()
        loan = track.loan
        track.stalls = cuda.context._record  # a deleter does not prove that the consumer's kernels have ended
        if loan is not None:
            assert loan.stream is not None
            if stream is None or _same_stream(stream, loan.stream):
                return loan.stream
            cuda.context._native.order(first=loan.stream, then=stream)
            loan._strayed = list({*loan._strayed, track})
            return stream
        if track.claim is not None and not track.escaped:
            raise ArgumentError(f"{track} is lent to {track.claim._holder}: leave that block first")
        stream = cuda.context._stream(None) if stream is None else stream
        hub.enter_stream([track], stream)
        hub.escape([track])
        return stream


def _same_stream(first: int, second: int) -> bool:
    return (first or 1) == (second or 1)  # 0 and 1 are both the legacy default stream
