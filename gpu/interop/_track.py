"""The record of a buffer or image on a bridge, with the state that orders its uses."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from .._lifetime import Counter, Record, Resource
from ..vk._api import QUEUE_FAMILY_EXTERNAL, QUEUE_FAMILY_IGNORED, Raw, vk
from ..vk._barriers import move_buffer, move_image
from ..vk._core import Core
from ..vk._image import NativeImage
from ..vk._storage import Storage
from ._plan import Side

if TYPE_CHECKING:
    from ..vk._timeline import Point
    from ._lending import Loan


class Claim:
    """Says that code outside this library has a resource."""

    __slots__ = ()
    _holder = ""


class Escape(Claim):
    """A tensor was made outside any hand-off, so only synchronizing the context tells that its work has ended."""

    __slots__ = ()


class Lent(weakref.ref["Loan"], Claim):
    """The claim of an `on_cuda` block. It is weak, so that a block whose end Ctrl-C skipped becomes an escape."""

    __slots__ = ("scope",)
    _holder = "on_cuda"
    scope: Record | None

    def _has_reached(self, value: int) -> bool:
        loan = self()
        return loan is None or not loan._tracks

    __hash__, __eq__ = object.__hash__, object.__eq__  # a dead reference has no hash of its own


class Track(Record):
    """One for a whole buffer or image: shared by its slices and views, and not by its neighbours in a slab.

    Everything here changes only under the bridge's lock.
    """

    __slots__ = ("claim", "last", "layout", "memory", "offset", "on_write", "side", "span")

    def __init__(
        self,
        kind: str,
        label: str | None,
        bridge: Record,
        needs: Iterable[Record | Resource],
        side: Side,
        memory: Storage | NativeImage | None = None,
        offset: int = 0,
        nbytes: int = 0,
    ) -> None:
        self.last: Point | None = None
        self.side = side
        self.claim: Claim | None = None
        self.on_write: Callable[[], object] | None = None
        """Told of each write by this library."""
        self.memory = memory
        self.offset = offset
        self.span = nbytes
        """The bytes from `offset` that change sides together."""
        self.layout: int | None = None
        """The layout that a renderer keeps its image in, if that is not GENERAL."""
        Record.__init__(self, kind, label, needs=needs, nbytes=nbytes, group=bridge)

    def pending(self) -> tuple[Counter, int] | None:
        if type(claim := self.claim) is Lent:
            if claim() is not None:
                return claim, 0
            self.stalls = claim.scope
        last = self.last
        return last if last is not None and not last[0]._has_reached(last[1]) else None

    @property
    def loan(self) -> Loan | None:
        """The `on_cuda` block that has this now."""
        return self.claim() if isinstance(self.claim, Lent) else None

    @property
    def escaped(self) -> bool:
        """Whether CUDA work that we cannot follow may be using this."""
        return isinstance(self.claim, Escape) or (isinstance(self.claim, Lent) and self.loan is None)

    @property
    def mapped(self) -> bool:
        """Whether the host reads this memory directly."""
        return isinstance(self.memory, Storage) and bool(self.memory.mapped)


def transfers(core: Core, tracks: Iterable[Track], *, acquire: bool) -> list[Raw]:
    """The barriers that acquire whole resources from outside Vulkan, or release them."""
    families = (QUEUE_FAMILY_EXTERNAL, core.own_family) if acquire else (core.own_family, QUEUE_FAMILY_EXTERNAL)
    moves = []
    for track in tracks:
        if isinstance(track.memory, NativeImage):
            moves.append(move_image(track.memory, families, (vk.IMAGE_LAYOUT_GENERAL,) * 2))
        elif track.memory is not None and track.span:
            moves.append(move_buffer(track.memory, track.offset, track.span, families))
    return moves


def layout_changes(tracks: Iterable[Track], *, to_general: bool) -> list[Raw]:
    """The barriers that put a renderer's images into GENERAL for our steps, or back."""
    general, families = vk.IMAGE_LAYOUT_GENERAL, (QUEUE_FAMILY_IGNORED,) * 2
    return [
        move_image(track.memory, families, (track.layout, general) if to_general else (general, track.layout))
        for track in tracks
        if track.layout is not None and isinstance(track.memory, NativeImage)
    ]
