"""The pool, which cuts buffers from slabs and keeps the staging memory in flight within its bound."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from itertools import repeat
from typing import Literal, TypeAlias, TypeVar, get_args

from ..._dtypes import ShapeLike
from ..._errors import ArgumentError, show
from ..._lifetime import allocate, creation, holding, lock, make_room, record_of
from ..._waiting import Deadline
from ...vk.memory._allocation import Placement
from ...vk.queues._timeline import Point
from ...work._plan import Custody
from .._routes import Routes
from ..order._bounds import wait_at_bound
from ..order._track import Track
from ..order._tracker import Tracker
from ._addresses import Addresses
from ._buffer import Buffer, place
from ._shared import track_of
from ._slabs import STAGING, Slab, round_up
from ._staging import Stage, Stages

T = TypeVar("T")

MemoryKind: TypeAlias = Literal["vulkan", "cuda", "host"]
"""Who allocates a buffer: Vulkan, CUDA (cuMemCreate), or the host, whose pinned memory the processor sees too."""

MEMORY_KINDS = get_args(MemoryKind)
MAX_STAGING_BYTES = 256 << 20

ALIGNMENT = 256
"""The most that any Vulkan device or CUDA type asks of a buffer's start."""

_SLAB = 2 << 20
_LARGEST_SLOT = 4 << 20
_MAX_IDLE_BYTES = 1 << 30


class Pool:
    """Slabs by kind of memory and slot size. Slots come and go in constant time, under the lifetime lock.

    The harness sets the two hooks, which apply to the user's buffers and not to the library's own.
    """

    write_rearranged: Callable[..., None]
    """Writes an image from data in another layout. That takes a recording, so the bridge supplies it."""

    def __init__(self, tracker: Tracker, routes: Routes) -> None:
        self.tracker, self.routes = tracker, routes
        self.max_staging_bytes = MAX_STAGING_BYTES
        self.stages = Stages(tracker)
        self.margins = 0, 0
        """Bytes to leave before and after each buffer."""
        self.on_buffer: Callable[[Buffer, tuple[int, int]], object] | None = None
        """Given each new buffer, and its margins."""
        self.empty_caches: Callable[[], object] = lambda: None
        """Has PyTorch give back what it has of this bridge's memory and does not use."""
        self.addresses: Addresses[Buffer] = Addresses()
        self._with_room: defaultdict[tuple[str, int], dict[Slab, None]] = defaultdict(dict)
        self._staged: deque[tuple[Point, int]] = deque()
        """The copies that may be in flight, each with how many bytes had been staged before it."""
        self._staged_bytes = 0

    @creation
    def buffer(self, shape: ShapeLike, dtype: object, memory: str, exportable: bool, label: str | None) -> Buffer:
        """A buffer for the user."""
        self.tracker.check()
        if memory != "vulkan":
            _check_memory_kind(memory, exportable)
        buffer, (before, after) = Buffer(self, shape, dtype), self.margins
        nbytes = before + buffer.nbytes + after
        if exportable:
            placement = Placement(exportable=True, mapped=self.tracker.side.on_host)
            slab, track = self.alone(nbytes, memory, label, placement)
            buffer._exportable = slab
        else:
            slab, track = self._take(nbytes, memory, label)
        place(buffer, track, slab.pointer, track.offset + before)
        if self.on_buffer is not None:
            self.on_buffer(buffer, (before, after))
        return buffer

    @creation
    def scratch(self, shape: ShapeLike, dtype: object, memory: str = STAGING, label: str | None = "staging") -> Buffer:
        """A buffer for the library's own use."""
        self.tracker.check()
        buffer = Buffer(self, shape, dtype)
        slab, track = self._take(buffer.nbytes, memory, label)
        place(buffer, track, slab.pointer, track.offset, listed=False)
        return buffer

    def buffer_at(self, address: int) -> tuple[Buffer, int] | None:
        """The open buffer that a Vulkan, CUDA or host address points into or just past, and the offset into it.

        Raises:
            ArgumentError: The address is in the pool's memory but in no open buffer, or it could mean two buffers.
        """
        return self.addresses.find(address)

    @creation
    def through_staging(self, shape: ShapeLike, dtype: object, use: Callable[[Buffer], T], memory: str = STAGING) -> T:
        """Call `use` with a scratch buffer, which counts towards the bound until its work has ended."""
        with self.scratch(shape, dtype, memory) as staging, holding(staging):
            result, track = use(staging), track_of(staging)
            if track.last is not None:
                with self.tracker.lock:
                    self._staged.append((track.last, self._staged_bytes))
                    self._staged_bytes += track.span
                    self._forget_finished()
            return result

    @creation
    def new_stage(self, nbytes: int) -> Stage | None:
        """One more for `stages`, unless they would then take more than a quarter of `max_staging_bytes`."""
        if 4 * (self.stages.nbytes + nbytes) > self.max_staging_bytes:
            return None
        self.tracker.check()
        slab, track = self._take(nbytes, STAGING, "staging")
        return Stage(track, slab.storage)

    def wait_for_room(self, timeout: float | None) -> float | None:
        """Block while the staging memory in flight is at its bound. Returns what is left of `timeout`."""
        deadline = Deadline(timeout)
        while True:
            with self.tracker.lock:
                self._forget_finished()
                oldest, before = self._staged[0] if self._staged else (None, 0)
                if oldest is None or self._staged_bytes - before < self.max_staging_bytes:
                    return timeout and deadline.left
            wait_at_bound(oldest, deadline, f"{self._staged_bytes - before:,} bytes of staging", "max_staging_bytes")

    def alone(self, nbytes: int, memory: str, label: str | None, placement: Placement) -> tuple[Slab, Track]:
        """An allocation for one buffer only."""
        with self._new_slab(memory, max(nbytes, 1), nbytes, label, placement) as slab:
            self.addresses.add_region(slab.storage, slab.pointer, slab.nbytes)
            return slab, Track("Buffer", label, self.tracker.record, (slab,), slab.custody, slab.storage, 0, nbytes)

    def trim(self) -> None:
        """Free what is waiting, and then every slab that has no buffer in it. Blocks."""
        self.stages.close()
        self.tracker.trim()
        with lock:
            for shelf, slab in self._idle():
                del shelf[slab]
                record_of(slab).disown()
        self.tracker.trim()

    @contextmanager
    def leaving_nothing(self) -> Iterator[None]:
        """For a `creation`: if the block fails, free its CUDA handles now, which would otherwise wait for a trim."""
        try:
            yield
        except Exception:
            self.tracker.trim()
            raise

    def _take(self, nbytes: int, memory: str, label: str | None) -> tuple[Slab, Track]:
        """A slot for a new buffer. It returns to its slab when the track is destroyed."""
        make_room()
        slot = _slot_size(nbytes)
        shelf, bridge = self._with_room[memory, slot], self.tracker.record
        while True:
            with lock:
                for slab in shelf:
                    offset, custody = slab.free[-1]
                    track = Track("Buffer", label, bridge, (record_of(slab),), custody, slab.storage, offset, nbytes)
                    del slab.free[-1]
                    if not slab.free:
                        del shelf[slab]
                    track.span = slot
                    track.on_destroy(_GiveBack(shelf, slab, track))
                    return slab, track
            self._grow(shelf, memory, slot, nbytes)

    def _grow(self, shelf: dict[Slab, None], memory: str, slot: int, nbytes: int) -> None:
        if sum(slab.nbytes for _, slab in self._idle()) > _MAX_IDLE_BYTES:
            self.trim()
        size = slot if slot > _LARGEST_SLOT else round_up(8 * slot, _SLAB)
        slab = self._new_slab(memory, size, nbytes, memory)
        self.addresses.add_region(slab.storage, slab.pointer, size, slot)
        slab.slots = size // slot
        slab.free = list(zip(reversed(range(0, slab.slots * slot, slot)), repeat(slab.custody)))
        with lock:
            shelf[slab], record_of(slab).kept = None, True

    def _new_slab(
        self, memory: str, size: int, wanted: int, label: str | None, placement: Placement | None = None
    ) -> Slab:
        def attempt() -> Slab:
            with self.leaving_nothing():
                return Slab(self.tracker, memory, size, label, placement)

        return allocate(attempt, wanted, self.trim)

    def _idle(self) -> list[tuple[dict[Slab, None], Slab]]:
        with lock:
            shelves = list(self._with_room.values())
            return [(shelf, slab) for shelf in shelves for slab in shelf if len(slab.free) == slab.slots]

    def _forget_finished(self) -> None:
        while self._staged and self._staged[0][0][0].has_reached(self._staged[0][0][1]):
            self._staged.popleft()


def _check_memory_kind(memory: object, exportable: bool) -> None:
    if memory not in MEMORY_KINDS:
        raise ArgumentError(f"memory must be one of {MEMORY_KINDS}, not {show(memory)}")
    if exportable and memory == "host":
        raise ArgumentError('memory="host" cannot be exported: use multiprocessing.shared_memory, or another kind')


@dataclass(slots=True)
class _GiveBack:
    """Returns a slot to its slab. It is one object where a `partial` is three, so garbage collection runs less."""

    shelf: dict[Slab, None]
    slab: Slab
    track: Track

    def __call__(self) -> None:
        with lock:
            if record_of(self.slab).owned:
                free = self.track.offset, min(self.track.custody, Custody.RELEASED)
                self.shelf[self.slab] = None
                self.slab.free.append(free)


@lru_cache(256)
def _slot_size(nbytes: int) -> int:
    """Four sizes to each doubling, so that a slot wastes at most a fifth of itself."""
    if nbytes > _LARGEST_SLOT:
        return round_up(nbytes, _SLAB)
    return round_up(nbytes or 1, max(ALIGNMENT, 1 << max(nbytes.bit_length() - 3, 0)))
