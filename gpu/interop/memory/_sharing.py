"""Exporting buffers, images and semaphores to other processes, and importing theirs."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import TYPE_CHECKING

from ..._array import whole_of
from ..._errors import ArgumentError, OutOfMemoryError, show
from ..._handles import exported, native_kind
from ..._lifetime import allocate, creation, holding, name_of
from ...vk import BinarySemaphore, TimelineSemaphore
from ...vk.driver._core import core_of
from ...vk.memory._allocation import Memory, Placement
from ...vk.memory._image import part_of
from ...vk.memory._native_image import create_image
from ...vk.memory._storage import storage_of
from ...work._plan import Custody
from ..order._track import tracks_of
from ._buffer import Buffer, place
from ._descriptions import Description, dtype_to_json, header
from ._exported import Exported, require_descriptors
from ._image import Image

if TYPE_CHECKING:
    from ._pool import Pool


@creation
def export(pool: Pool, resource: object) -> Exported:
    """See `Bridge.export`."""
    require_descriptors()
    info = pool.tracker.queues.device.info
    if isinstance(resource, TimelineSemaphore | BinarySemaphore):
        if core_of(resource) is not pool.tracker.core:
            raise ArgumentError(f"{name_of(resource)} belongs to another device")
        description = {**header("semaphore", info), "timeline": isinstance(resource, TimelineSemaphore)}
        return _package(description, resource.export_handle())
    if not isinstance(resource, Buffer | Image):
        raise ArgumentError(f"export takes a buffer, an image or a semaphore, not {show(resource)}")
    (track,) = tracks_of(pool.tracker.record, [resource], "export")
    if not resource._exportable:
        raise ArgumentError(f"{name_of(resource)} was not made with exportable=True")

    def give_away(_: None) -> None:
        pool.tracker.release([track])
        pool.tracker.give_away(track)

    with holding(resource):
        if isinstance(resource, Buffer):
            if resource.nbytes != whole_of(resource).nbytes:
                raise ArgumentError("a handle shows a whole buffer, not a slice: export the whole, or a copy")
            slab, memory = resource._exportable, storage_of(resource).memory
            assert slab is not None and memory is not None
            make_handle = slab.export
            layout = {"shape": list(resource.shape), "dtype": dtype_to_json(resource.dtype), "offset": resource.offset}
            description = {**header("buffer", info), **layout, "allocator": slab.allocator}
        else:
            if whole_of(resource) is not resource:
                raise ArgumentError("a handle shows a whole image, not a level or layer: export the whole")
            native = part_of(resource).native
            assert native.memory is not None
            memory, make_handle = native.memory, native.memory.export
            geometry = {**asdict(native.spec), "format": resource.format, "usage": native.usage, "flags": native.flags}
            description = {**header("image", info), **geometry}
        pool.tracker.when_free([track], give_away)
        return _package(description | _allocation(memory), make_handle())


@creation
def import_buffer(pool: Pool, given: Exported, label: str | None) -> Buffer:
    """See `Bridge.import_buffer`."""
    description = _checked(pool, given, "buffer")
    shape, dtype, offset = description.array()
    buffer = Buffer(pool, shape, dtype)
    with holding(given), _explaining_size():
        placement = _placement(description, given.handle, mapped=pool.tracker.side.on_host)
        slab, track = pool.alone(offset + buffer.nbytes, "vulkan", label, placement)
    pool.tracker.give_away(track)
    place(buffer, track, slab.pointer, offset)
    return buffer


@creation
def import_image(pool: Pool, given: Exported, label: str | None) -> Image:
    """See `Bridge.import_image`."""
    description = _checked(pool, given, "image")
    spec, made = description.image(), (description.number("usage", 1), description.optional("flags") or 0)
    with holding(given), _explaining_size():
        placement = _placement(description, given.handle, mapped=False)

        def make() -> Image:
            native = create_image(pool.tracker.core, spec, placement, label, made)
            # The layer never saw the exporter put this in GENERAL, and doing that again could discard its contents.
            native.core.excuse(native.record, "DrawState-InvalidImageLayout", native.raw)
            return Image(pool, native, Custody.SHARED, handle=given.handle)

        return allocate(make, placement.size, pool.trim)


@creation
def import_semaphore(pool: Pool, given: Exported, label: str | None) -> TimelineSemaphore | BinarySemaphore:
    """See `Bridge.import_semaphore`."""
    kind = TimelineSemaphore if _checked(pool, given, "semaphore").flag("timeline", True) else BinarySemaphore
    with holding(given):
        return kind(pool.tracker.queues.device, imported=given.handle, label=label, group=pool.tracker.record)


@contextmanager
def _explaining_size() -> Iterator[None]:
    try:
        yield
    except OutOfMemoryError as error:
        message = f"{error}. A driver also says this when the description's size is above the memory's own"
        raise OutOfMemoryError(message, error.call, error.code) from None


def _package(description: dict[str, object], handle: int) -> Exported:
    with exported(handle, native_kind()):
        return Exported(description, handle)


def _allocation(memory: Memory) -> dict[str, object]:
    return {"size": memory.size, "memory_type": memory.memory_type, "dedicated": memory.dedicated}


def _checked(pool: Pool, given: object, kind: str) -> Description:
    if not isinstance(given, Exported):
        raise ArgumentError(f"importing takes a gpu.Exported, not {show(given)}")
    description = Description(given._description)
    description.check(kind, pool.tracker.queues.device.info)
    return description


def _placement(description: Description, handle: int, *, mapped: bool) -> Placement:
    size, status = description.number("size", 1), os.fstat(handle)
    if stat.S_ISREG(status.st_mode) and status.st_size < size:  # as with lavapipe; other drivers check for themselves
        raise ArgumentError(f"the description's size is {size:,} bytes, and its descriptor holds {status.st_size:,}")
    memory_type, dedicated = description.optional("memory_type"), description.flag("dedicated")
    return Placement(mapped=mapped, handle=handle, size=size, memory_type=memory_type, dedicated=dedicated)
