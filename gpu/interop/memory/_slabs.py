"""Slabs: allocations that are exported, imported and mapped once, for the buffers cut from them."""

from __future__ import annotations

import ctypes
import mmap
from collections.abc import Callable
from contextlib import ExitStack

from ..._errors import OutOfMemoryError
from ..._handles import exported, native_kind
from ..._lifetime import Record, Resource, creation
from ...cuda._host import Registration
from ...cuda._shareable import ShareableMemory
from ...vk.memory._allocation import Placement, check_size
from ...vk.memory._storage import Storage, create_storage
from ...work._plan import Custody
from ..order._cuda_side import CudaSide
from ..order._tracker import Tracker

STAGING = "staging"
"""Host memory that only copies use, and CUDA never sees."""

_HOST_ALIGNMENT = 1 << 16
"""The most that `minImportedHostPointerAlignment` may be."""


class Slab(Resource):
    """One allocation: `storage` in Vulkan, and `pointer` on the far side if that sees it."""

    storage: Storage
    export: Callable[[], int]

    @creation
    def __init__(
        self, tracker: Tracker, memory: str, nbytes: int, label: str | None, placement: Placement | None = None
    ) -> None:
        """`placement` is for an allocation that one buffer has to itself: one to export, or one that is imported."""
        self._core, side = tracker.core, tracker.side
        check_size(self._core, nbytes)
        self.nbytes = nbytes
        self.pointer = 0
        self.allocator = "vulkan"
        self.custody = Custody.FRESH
        self.free: list[tuple[int, Custody]] = []
        """The offset of each free slot, and the custody that its last buffer left it in."""
        self.slots = 0
        with (
            Record("slab", label, needs=[tracker.queues._record], group=tracker.record) as record,
            ExitStack() as parts,
        ):
            if memory == STAGING or not side.imports:
                mapped = side.on_host or memory in (STAGING, "host")
                self._in_vulkan(parts, label, placement or Placement(mapped=mapped))
                self.pointer, self.custody = self.storage.mapped * side.on_host, Custody.PRIVATE
            elif memory == "vulkan":
                self._from_vulkan(side.cuda(), record, parts, label, placement or Placement(exportable=True))
            elif memory == "cuda":
                self._from_cuda(side.cuda(), parts, label)
            else:
                self._from_host(side.cuda(), record, parts, label)
            record.need(self.storage.record)
        self._record = record

    def _in_vulkan(self, parts: ExitStack, label: str | None, placement: Placement) -> None:
        self.storage = create_storage(self._core, self.nbytes, placement, label)
        parts.callback(self.storage.record.disown)
        assert self.storage.memory is not None
        self.export = self.storage.memory.export

    def _from_vulkan(
        self, cuda: CudaSide, record: Record, parts: ExitStack, label: str | None, placement: Placement
    ) -> None:
        self._in_vulkan(parts, label, placement)
        assert self.storage.memory is not None
        imported = parts.enter_context(cuda.import_memory(self.storage.memory, placement.handle))
        mapping = parts.enter_context(imported.map(self.nbytes, "u1"))
        record.need(mapping)
        self.pointer = mapping.pointer

    def _from_cuda(self, cuda: CudaSide, parts: ExitStack, label: str | None) -> None:
        shareable = ShareableMemory(cuda.parent, self.nbytes, label)
        with exported(shareable.export(), native_kind()) as handle:
            self._in_vulkan(parts, label, Placement(handle=handle, size=shareable.nbytes))
        assert self.storage.memory is not None
        self.storage.memory.record.own(shareable)
        self.pointer, self.export, self.allocator = shareable.pointer, shareable.export, "cuda"

    def _from_host(self, cuda: CudaSide, record: Record, parts: ExitStack, label: str | None) -> None:
        size = round_up(self.nbytes, _HOST_ALIGNMENT)
        with Record("host pages", label, nbytes=size) as pages:
            try:
                region = mmap.mmap(-1, size + _HOST_ALIGNMENT)
            except OSError as error:
                raise OutOfMemoryError(f"mapping {size:,} bytes of host memory failed: {error}", "mmap") from None
            pages.on_destroy(region.close, repeatable=True)
        parts.callback(pages.disown)
        address = round_up(ctypes.addressof(ctypes.c_char.from_buffer(region)), _HOST_ALIGNMENT)
        pinned = parts.enter_context(Registration(cuda.parent, address, size, needs=pages))
        self._in_vulkan(parts, label, Placement(host_address=address, size=size))
        assert self.storage.memory is not None
        self.storage.memory.record.need(pages)
        record.need(pinned)
        self.storage.mapped, self.pointer = address, pinned.pointer


def round_up(size: int, step: int) -> int:
    """The first multiple of `step` from `size` on."""
    return -(-size // step) * step
