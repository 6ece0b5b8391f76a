"""Borrowing a renderer's own buffers and images."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..._dtypes import ShapeLike, whole_number
from ..._errors import ArgumentError, show
from ..._lifetime import Record, creation
from ...vk.driver._api import from_user, new, vk
from ...vk.driver._core import Core
from ...vk.driver._external import require_sharing
from ...vk.memory._allocation import Memory
from ...vk.memory._native_image import ImageSpec, NativeImage
from ...vk.memory._storage import Storage
from ...work._plan import Custody
from ..order._track import Track
from ._buffer import Buffer, place
from ._image import Image
from ._shared import track_of

if TYPE_CHECKING:
    from ._pool import Pool


@dataclass(frozen=True, kw_only=True)
class BorrowedMemory:
    """A renderer's VkDeviceMemory, allocated for export as an opaque handle, and where a resource is bound in it.

    Attributes:
        handle: The VkDeviceMemory, as an integer or a cffi or ctypes handle.
        size: The bytes of the whole allocation.
        offset: Where the buffer or image is bound in it.
        dedicated: Whether it was allocated for that one resource, with VkMemoryDedicatedAllocateInfo.
        exported: A descriptor or NT handle that the renderer has exported from it, and still owns. Without one, each
            wrap exports its own, which Windows allows only once for each allocation.
    """

    handle: object
    size: int
    offset: int = 0
    dedicated: bool = False
    exported: int | None = None


def is_cube(flags: int) -> bool:
    """Whether VkImageCreateFlags ask for a cube."""
    return bool(whole_number(flags, "flags") & vk.IMAGE_CREATE_CUBE_COMPATIBLE_BIT)


@creation
def wrap_buffer(
    pool: Pool,
    handle: object,
    shape: ShapeLike,
    dtype: object,
    usage: int,
    offset: int,
    memory: BorrowedMemory | None,
    label: str | None,
) -> Buffer:
    """See `Bridge.wrap_buffer`."""
    tracker, core, buffer = pool.tracker, _adopted(pool), Buffer(pool, shape, dtype)
    raw, end = from_user(handle, "VkBuffer"), whole_number(offset, "offset") + buffer.nbytes
    needed = new("VkMemoryRequirements")
    core.fn.vkGetBufferMemoryRequirements(core.raw, raw, needed)
    if end > needed.size:
        raise ArgumentError(f"{buffer.nbytes:,} bytes at {offset:,} do not fit a VkBuffer of at most {needed.size:,}")
    pointer = 0
    with pool.leaving_nothing(), core.child("borrowed VkBuffer", label) as record:
        storage = Storage(core, record, raw, whole_number(usage, "usage"), None)
        if memory is not None and tracker.side.imports:
            with (
                tracker.side.cuda().import_memory(_borrow(core, record, memory), memory.exported) as imported,
                imported.map(end, "u1", offset=memory.offset) as mapping,
            ):
                pointer = mapping.pointer
                track = Track("Buffer", label, tracker.record, [tracker.queues, mapping], Custody.VULKAN, storage)
        else:
            track = Track("Buffer", label, tracker.record, [tracker.queues, record], Custody.PRIVATE, storage)
    record.disown()
    track.offset, track.nbytes, track.span = offset, buffer.nbytes, buffer.nbytes
    place(buffer, track, pointer, offset)
    return buffer


@creation
def wrap_image(
    pool: Pool,
    handle: object,
    spec: ImageSpec,
    usage: int,
    flags: int,
    layout: int,
    memory: BorrowedMemory | None,
    label: str | None,
) -> Image:
    """See `Bridge.wrap_image`."""
    core, general = _adopted(pool), whole_number(layout, "layout") == vk.IMAGE_LAYOUT_GENERAL
    if layout in (vk.IMAGE_LAYOUT_UNDEFINED, vk.IMAGE_LAYOUT_PREINITIALIZED) or (memory and not general):
        raise ArgumentError("a wrapped image needs a layout to return to, and one shared with CUDA needs GENERAL")
    shared = memory is not None and pool.tracker.side.imports and not spec.format.is_depth
    if shared and spec.levels != spec.shareable_levels:
        raise ArgumentError(f"CUDA finds the layers of this image only with 1 or {spec.shareable_levels} mip levels")
    with core.child("borrowed VkImage", label) as record:
        native = NativeImage(core, record, from_user(handle, "VkImage"), spec, whole_number(usage, "usage"), flags)
        if memory is not None and shared:
            native.memory = _borrow(core, record, memory)
    exported, offset = (memory.exported, memory.offset) if memory else (None, 0)
    image = Image(pool, native, Custody.VULKAN if shared else Custody.PRIVATE, handle=exported, offset=offset)
    track_of(image).layout = None if general else layout
    return image


def _adopted(pool: Pool) -> Core:
    core = pool.tracker.core
    if not core.borrowed:
        raise ArgumentError("only a bridge on an adopted device, from Device.from_handles, can wrap Vulkan handles")
    return core


def _borrow(core: Core, record: Record, memory: BorrowedMemory) -> Memory:
    if not isinstance(memory, BorrowedMemory):
        raise ArgumentError(f"memory= takes a gpu.BorrowedMemory, not {show(memory)}")
    require_sharing(core, "Memory")
    raw, size = from_user(memory.handle, "VkDeviceMemory"), whole_number(memory.size, "the memory's size", 1)
    return Memory(core, record, raw, size, dedicated=memory.dedicated)
