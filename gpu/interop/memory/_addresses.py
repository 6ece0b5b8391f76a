"""Finding the buffer that an integer address points into."""

from __future__ import annotations

import weakref
from dataclasses import dataclass, field
from functools import partial
from typing import Generic, TypeVar

from ..._errors import ArgumentError
from ...vk.memory._storage import BufferRange, Storage

B = TypeVar("B", bound=BufferRange)


@dataclass(slots=True)
class _Region(Generic[B]):
    """One VkBuffer, and the buffers that have been placed in it."""

    bases: set[int]
    """Where it starts, for Vulkan and for the far side."""
    nbytes: int
    """Its size if the pool made it. Otherwise 0, since only the parts that have a buffer are then the bridge's."""
    slot: int
    """The size of its slots, if it is cut into equal ones."""
    buffers: dict[int, weakref.ref[B]] = field(default_factory=dict)
    """By the offset of their slot. Each entry stays until the slot's next buffer replaces it."""

    def open_buffers_at(self, offset: int) -> list[tuple[B, int]]:
        """Those that hold `offset` or end there, each with the offset into it."""
        slots = {at - at % self.slot for at in (offset, offset - 1)} if self.slot else list(self.buffers)
        near = [reference() for slot in slots if (reference := self.buffers.get(slot))]
        found = [(each, offset - each.offset) for each in near if each is not None and not each.closed]
        return [(each, inside) for each, inside in found if 0 <= inside <= each.nbytes]


class Addresses(Generic[B]):
    """The address ranges of a bridge's buffers. It keeps none of them alive."""

    def __init__(self) -> None:
        self._regions: dict[Storage, _Region[B]] = {}

    def add_region(self, storage: Storage, pointer: int, nbytes: int = 0, slot: int = 0) -> _Region[B]:
        """List a VkBuffer until it is destroyed. `pointer` is its address on the far side, or 0."""
        storage.record.on_destroy(partial(self._regions.pop, storage, None), repeatable=True)
        return self._regions.setdefault(storage, _Region({storage.address, pointer} - {0}, nbytes, slot))

    def add(self, buffer: B, storage: Storage, pointer: int, slot_offset: int) -> None:
        """List a new buffer."""
        region = self._regions.get(storage) or self.add_region(storage, pointer)
        region.buffers[slot_offset] = weakref.ref(buffer)

    def find(self, address: int) -> tuple[B, int] | None:
        """See `Pool.buffer_at`."""
        found: list[tuple[B, int]] = []
        ours = False
        for region in list(self._regions.values()):
            for base in region.bases:
                if base <= address and (address - base <= region.nbytes or not region.nbytes):
                    found += region.open_buffers_at(address - base)
                    ours |= address - base < region.nbytes
        found = [(buffer, offset) for buffer, offset in found if offset < buffer.nbytes] or found[:1]
        if len(found) > 1:
            raise ArgumentError(
                f"the address {address:#x} could mean {found[0][0]!r} or {found[1][0]!r}: pass the buffer itself"
            )
        if ours and not found:
            raise ArgumentError(
                f"the address {address:#x} is in this bridge's memory, but in no open buffer: its buffer has been "
                "closed or dropped, or the offset is out of range. Keep the buffer open, or pass it in place of this"
            )
        return found[0] if found else None
