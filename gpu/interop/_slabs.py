"""Shared memory: slabs that are exported, imported and mapped once, and the buffers cut from them."""

from __future__ import annotations

import ctypes
import mmap
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from .._errors import ArgumentError, OutOfMemoryError
from .._handles import exported, native_kind
from .._lifetime import Record, Resource, allocate, lock, make_room
from ..vk._memory import Placement, check_size
from ..vk._storage import Storage, create_storage
from ._hub import Hub
from ._plan import Side
from ._track import Track

MEMORY_KINDS = ("vulkan", "cuda", "host")
STAGING = "staging"
"""Host memory that only copies use, and CUDA never sees."""

ALIGNMENT = 256
"""The most that any Vulkan device or CUDA type asks of a buffer's start."""

_SLAB = 2 << 20
_LARGEST_SLOT = 4 << 20
_MAX_IDLE_BYTES = 1 << 30
_HOST_ALIGNMENT = 1 << 16
"""The most that `minImportedHostPointerAlignment` may be."""


class Slab(Resource):
    """One allocation that both APIs see: `storage` in Vulkan, and `pointer` in CUDA or, on the cpu route, the host."""

    storage: Storage
    export: Callable[[], int]

    def __init__(
        self, hub: Hub, memory: str, nbytes: int, label: str | None, placement: Placement | None = None
    ) -> None:
        """`placement` is for an allocation that one buffer has to itself: one to export, or one that is imported."""
        check_size(hub.core, nbytes)
        self.nbytes = nbytes
        self.pointer = 0
        self.allocator = "vulkan"
        self.side = Side.PRIVATE if hub.cuda is None or memory == STAGING else Side.FRESH
        self.free: list[tuple[int, Side]] = []
        """The offset of each free slot, and the side that its last buffer left it on."""
        self.slots = 0
        with hub.leaving_nothing(), Record("slab", label, needs=[hub]) as record, ExitStack() as parts:
            if self.side is Side.PRIVATE:
                self._in_vulkan(hub, parts, label, placement or Placement(mapped=True))
                self.pointer = self.storage.mapped
            elif memory == "vulkan":
                self._from_vulkan(hub, record, parts, label, placement or Placement(exportable=True))
            elif memory == "cuda":
                self._from_cuda(hub, parts, label)
            else:
                self._from_host(hub, record, parts, label)
            record.need(self.storage.record)
        self._record = record

    def _in_vulkan(self, hub: Hub, parts: ExitStack, label: str | None, placement: Placement) -> None:
        self.storage = create_storage(hub.core, self.nbytes, placement, label)
        parts.callback(self.storage.record.disown)
        assert self.storage.memory is not None
        self.export = self.storage.memory.export

    def _from_vulkan(self, hub: Hub, record: Record, parts: ExitStack, label: str | None, placement: Placement) -> None:
        self._in_vulkan(hub, parts, label, placement)
        assert hub.cuda is not None and self.storage.memory is not None
        imported = parts.enter_context(hub.cuda.import_memory(self.storage.memory, placement.handle))
        mapping = parts.enter_context(imported.map(self.nbytes, "u1"))
        record.need(mapping)
        self.pointer = mapping.pointer

    def _from_cuda(self, hub: Hub, parts: ExitStack, label: str | None) -> None:
        assert hub.cuda is not None
        shareable = hub.cuda.context._shareable(self.nbytes, label)
        with shareable._record, exported(shareable.export(), native_kind()) as handle:
            self._in_vulkan(hub, parts, label, Placement(handle=handle, size=shareable.nbytes))
            assert self.storage.memory is not None
            self.storage.memory.record.own(shareable)
        self.pointer, self.export, self.allocator = shareable.pointer, shareable.export, "cuda"

    def _from_host(self, hub: Hub, record: Record, parts: ExitStack, label: str | None) -> None:
        assert hub.cuda is not None
        size = _round_up(self.nbytes, _HOST_ALIGNMENT)
        with Record("host pages", label, nbytes=size) as pages:
            try:
                region = mmap.mmap(-1, size + _HOST_ALIGNMENT)
            except OSError as error:
                raise OutOfMemoryError(f"mapping {size:,} bytes of host memory failed: {error}", "mmap") from None
            pages.on_destroy(region.close)
        parts.callback(pages.disown)
        address = _round_up(ctypes.addressof(ctypes.c_char.from_buffer(region)), _HOST_ALIGNMENT)
        pinned = parts.enter_context(hub.cuda.context._register_host(address, size, needs=pages))
        self._in_vulkan(hub, parts, label, Placement(host_address=address, size=size))
        assert self.storage.memory is not None
        self.storage.memory.record.need(pages)
        record.need(pinned)
        self.storage.mapped, self.pointer = address, pinned.pointer


class Pool:
    """Slabs by kind of memory and slot size. Slots come and go in constant time, under the lifetime lock."""

    def __init__(self, hub: Hub, bridge: Record) -> None:
        self._hub = hub
        self._bridge = bridge
        self._slabs: dict[Slab, dict[Slab, None]] = {}
        self._with_room: defaultdict[tuple[str, int], dict[Slab, None]] = defaultdict(dict)

    def take(self, nbytes: int, memory: str, label: str | None) -> tuple[Slab, Track]:
        """A slot for a new buffer. It returns to its slab when the track is destroyed."""
        make_room()
        slot = _slot_size(nbytes)
        shelf = self._with_room[memory, slot]
        while True:
            with lock:
                for slab in shelf:
                    # Taken before anything allocates: the collector could run a finalizer that gives a slot back.
                    offset, side = slab.free.pop()
                    if not slab.free:
                        del shelf[slab]
                    track = Track("Buffer", label, self._bridge, (slab,), side, slab.storage, offset, nbytes)
                    track.span = slot
                    track.on_destroy(partial(_give_back, shelf, slab, track))
                    return slab, track
            self._grow(shelf, memory, slot, nbytes)

    def alone(self, nbytes: int, memory: str, label: str | None, placement: Placement) -> tuple[Slab, Track]:
        """An allocation for one buffer only."""
        make = partial(Slab, self._hub, memory, max(nbytes, 1), label, placement)
        with allocate(make, nbytes, self.trim) as slab:
            return slab, Track("Buffer", label, self._bridge, (slab,), slab.side, slab.storage, 0, nbytes)

    def trim(self) -> None:
        """Free what is waiting, and then every slab that has no buffer in it. Blocks."""
        self._hub.trim()
        self._drop(self._idle())
        self._hub.trim()

    def close(self) -> None:
        """Let go of every slab. Each is freed after the last buffer in it."""
        self._drop(list(self._slabs))

    def _grow(self, shelf: dict[Slab, None], memory: str, slot: int, nbytes: int) -> None:
        if sum(slab.nbytes for slab in self._idle()) > _MAX_IDLE_BYTES:
            self.trim()
        size = slot if slot > _LARGEST_SLOT else _round_up(8 * slot, _SLAB)
        slab = allocate(partial(Slab, self._hub, memory, size, memory), nbytes, self.trim)
        slab.slots = size // slot
        slab.free = [(index * slot, slab.side) for index in reversed(range(slab.slots))]
        with lock:
            self._slabs[slab] = shelf
            shelf[slab] = None

    def _idle(self) -> list[Slab]:
        with lock:
            return [slab for shelf in list(self._with_room.values()) for slab in shelf if len(slab.free) == slab.slots]

    def _drop(self, slabs: list[Slab]) -> None:
        with lock:
            for slab in slabs:
                self._slabs.pop(slab, {}).pop(slab, None)
                slab._record.disown()


def check_memory_kind(memory: object, exportable: bool) -> None:
    """Raise unless users may ask for this."""
    if memory not in MEMORY_KINDS:
        raise ArgumentError(f"memory must be one of {MEMORY_KINDS}, not {memory!r}")
    if exportable and memory == "host":
        raise ArgumentError('memory="host" cannot be exported: use multiprocessing.shared_memory, or another kind')


def _give_back(shelf: dict[Slab, None], slab: Slab, track: Track) -> None:
    with lock:
        slab.free.append((track.offset, min(track.side, Side.RELEASED)))
        if slab._record.owned:
            shelf[slab] = None


def _slot_size(nbytes: int) -> int:
    """Four sizes to each doubling, so that a slot wastes at most a fifth of itself."""
    if nbytes > _LARGEST_SLOT:
        return _round_up(nbytes, _SLAB)
    return _round_up(nbytes or 1, max(ALIGNMENT, 1 << max(nbytes.bit_length() - 3, 0)))


def _round_up(size: int, step: int) -> int:
    return -(-size // step) * step
