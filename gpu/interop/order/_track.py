"""The record of a buffer or image on a bridge, with the state that orders its uses."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from threading import get_ident
from typing import Any

from ..._array import Operand
from ..._errors import ArgumentError
from ..._lifetime import Counter, Record, Resource, Watch, name_of
from ..._waiting import Deadline
from ...code._scalars import refuse
from ...vk.memory._native_image import NativeImage
from ...vk.memory._storage import Storage
from ...vk.queues._timeline import Point
from ...work._plan import Custody


class Claim:
    """Gives one block of code some resources to itself, for as long as `watch` shows that the block runs.

    A `passing` claim is made by one of the library's calls, and other threads wait for it to end. Any other claim is
    for a block of the user's, which could last for ever, so other uses are refused.
    """

    lent: Sequence[Track] = ()
    """Those of `tracks` that the far side is using now."""
    strayed: Sequence[Track] = ()
    """Those that a tensor has taken to another stream than `stream`."""
    stream: int | None = None
    ticket: Any = None
    """What the far side needs to end the use."""
    scope: Record | None = None
    """What must be synchronized if the use is never ended."""
    patience: Deadline | None = None
    """Set while a function of the user's runs under it. A thread with no timeout waits only until then."""

    def __init__(self, holder: str, tracks: Sequence[Track], watch: Watch, passing: bool) -> None:
        self.holder, self.tracks, self.passing = holder, tracks, passing
        self.watch: Watch | None = watch
        self.thread = get_ident()

    @property
    def active(self) -> bool:
        """False once it has been ended, or an interrupt has skipped that."""
        return (watch := self.watch) is not None and watch() is not None

    def has_reached(self, value: int) -> bool:
        """As a `Counter`: whether it is over."""
        return not self.active


class Track(Record):
    """The record of a whole buffer or image. Its slices and views share it, and its neighbours in a slab do not.

    Only the tracker writes `last`, `custody`, `claim`, `escape` and `upload`.
    """

    __slots__ = (
        "claim", "custody", "escape", "last", "layout", "memory", "offset", "on_read", "on_write", "pointer", "span",
        "transient", "upload",
    )  # fmt: skip
    _DEPTH = 5

    def __init__(
        self,
        kind: str,
        label: str | None,
        bridge: Record | None,
        needs: Iterable[Record | Resource],
        custody: Custody,
        memory: Storage | NativeImage | None = None,
        offset: int = 0,
        nbytes: int = 0,
    ) -> None:
        self.last: Point | None = None
        self.custody = custody
        self.claim: Claim | None = None
        self.escape: object | None = None
        """Set while CUDA work that we cannot follow may be using it. Only synchronizing the context ends that."""
        self.upload: Claim | None = None
        """Active while a write to or from this memory waits to go along with the next submission."""
        self.on_write: Callable[[], object] | None = None
        """Told of each write by this library."""
        self.on_read: Callable[[Any, Any], object] | None = None
        """Given each view that is read to the host, and its data."""
        self.memory = memory
        self.pointer = 0
        """CUDA's address, or on the cpu route the host's, for the start of the VkBuffer. Zero if it has none."""
        self.offset = offset
        self.span = nbytes
        """The bytes from `offset` that an ownership transfer covers."""
        self.layout: int | None = None
        """The layout that a renderer keeps its image in, if that is not GENERAL."""
        self.transient = False
        """Whether each submit writes it before reading it, so that the order of two submits cannot show in it."""
        Record.__init__(self, kind, label, needs=needs, nbytes=nbytes, group=bridge)

    def pending(self) -> tuple[Counter, int] | None:
        if self.calls:
            return self, 0
        if (claim := self.claim) is not None:
            if claim.active:
                return claim, 0
            self.stalls = self.stalls or claim.scope
        if (upload := self.upload) is not None and upload.active:
            return upload, 0
        return self.last and self.running()

    def running(self) -> Point | None:
        """Its last use, unless that has ended."""
        last = self.last
        return last if last is not None and not last[0].has_reached(last[1]) else None

    @property
    def loan(self) -> Claim | None:
        """The claim under which the far side has this now: an `on_cuda` block's, or a `work.call`'s."""
        claim = self.claim
        mine = claim is not None and claim.active and (not claim.passing or claim.thread == get_ident())
        return claim if claim is not None and mine and self in claim.lent else None

    @property
    def mapped(self) -> bool:
        """Whether the host reads this memory directly."""
        return isinstance(self.memory, Storage) and bool(self.memory.mapped)


def tracks_of(bridge: Record, resources: Sequence[Any], what: str) -> list[Track]:
    """The distinct tracks of buffers and images, which must be this bridge's."""
    tracks = []
    for resource in resources:
        track = getattr(resource, "_record", None)
        if type(track) is not Track or track.group is not bridge:
            if not isinstance(resource, Operand):
                refuse(resource, what, "buffers and images")
            raise ArgumentError(f"{name_of(resource)} was not made by this bridge")
        tracks.append(track)
    return tracks if len(tracks) < 2 else list(dict.fromkeys(tracks))


def written(tracks: Iterable[Track]) -> None:
    """Call the `on_write` hooks of `tracks`. A hook may run foreign code, so the caller holds no lock."""
    for track in tracks:
        if track.on_write is not None:
            track.on_write()
