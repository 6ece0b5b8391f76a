"""Device memory: choosing a type, allocating, importing, exporting and mapping."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from ..._errors import ArgumentError, OutOfMemoryError, UnavailableError
from ..._handles import import_with, native_kind
from ..._lifetime import Record
from ..driver._api import Raw, chain, new, to_int, vk
from ..driver._core import Core, handle_for
from ..driver._external import HOST_ALLOCATION, export_handle, memory_import, opaque_type, require_sharing
from ..driver._features import HOST_MEMORY


@dataclass(frozen=True)
class Placement:
    """Where a buffer's or image's memory comes from."""

    mapped: bool = False
    """Visible to the host, and mapped."""
    exportable: bool = False
    handle: int | None = None
    """A file descriptor or NT handle to import. The caller still owns it afterwards."""
    host_address: int | None = None
    """The page-aligned address of host memory to import."""
    size: int = 0
    """The size of what is imported."""
    memory_type: int | None = None
    dedicated: bool = False

    def handle_types(self, core: Core) -> int:
        """The external handle types to declare. Raises if the device lacks the extension."""
        if self.host_address is not None:
            core.require(HOST_MEMORY, 'memory="host"')
            return HOST_ALLOCATION
        if self.exportable or self.handle is not None:
            require_sharing(core, "Memory")
            return opaque_type()
        return 0


class Memory:
    """A VkDeviceMemory: ours, made by `allocate`, or a renderer's."""

    def __init__(self, core: Core, record: Record, raw: Raw, size: int, *, dedicated: bool = False) -> None:
        self.core = core
        self.record = record
        self.raw = raw
        self.size = size
        self.dedicated = dedicated
        self.memory_type: int | None = None
        self.mapped = 0

    def export(self) -> int:
        """A new handle, which the caller owns."""
        return export_handle(self.core, "Memory", self.raw, self.record)


def allocate(core: Core, owner: Record, placement: Placement, needed: Raw, **target: Raw) -> Memory:
    """Allocate for one `buffer=` or `image=` with those VkMemoryRequirements. It lives as long as `owner`."""
    size = placement.size or needed.size
    if needed.size > size:
        raise ArgumentError(f"{owner} needs {needed.size:,} bytes, and the imported memory has {size:,}")
    memory_type = _choose_type(core, placement, needed.memoryTypeBits)
    flags = new("VkMemoryAllocateFlagsInfo", flags=vk.MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT)
    extras = [
        flags if "buffer" in target else None,
        new("VkMemoryDedicatedAllocateInfo", **target) if placement.dedicated else None,
        new("VkExportMemoryAllocateInfo", handleTypes=opaque_type()) if placement.exportable else None,
    ]
    if placement.host_address is not None:
        pointer = vk.ffi.cast("void *", placement.host_address)
        extras.append(new("VkImportMemoryHostPointerInfoEXT", handleType=HOST_ALLOCATION, pHostPointer=pointer))

    if len(core.allocations) >= (most := core.limits.maxMemoryAllocationCount):
        raise OutOfMemoryError(
            f"{core.physical.info.name} allows {most:,} allocations at a time. Each image takes one, as does each "
            "buffer that is exportable or above 4 MiB: close some, or use layers and slices"
        )
    with core.child("VkDeviceMemory", owner.label, nbytes=size) as record:
        record.on_destroy(partial(core.allocations.discard, record), repeatable=True)
        core.allocations.add(record)
        out = handle_for(record, "VkDeviceMemory", core.fn.vkFreeMemory, core.raw)

        def call(handle: int | None) -> None:
            info = new("VkMemoryAllocateInfo", allocationSize=size, memoryTypeIndex=memory_type)
            info = chain(info, *extras, None if handle is None else memory_import(handle))
            core.make("vkAllocateMemory", info, vk.NULL, out, subject=owner)

        if placement.handle is None:
            call(None)
        else:
            import_with(placement.handle, native_kind(), call)
        memory = Memory(core, record, out[0], size, dedicated=placement.dedicated)
        memory.memory_type = memory_type
        if placement.mapped:
            address = vk.ffi.new("void **")
            core.call("vkMapMemory", memory.raw, 0, size, 0, address, subject=owner)
            memory.mapped = to_int(address[0])
        owner.need(record)
    record.disown()
    return memory


def check_size(core: Core, nbytes: int) -> None:
    """Refuse an allocation above the device's limit, which some drivers do not check."""
    limit = core.physical.max_allocation
    if nbytes > min(limit, 1 << 62):
        raise OutOfMemoryError(f"{nbytes:,} bytes is more than the {limit:,} that this device allows in one allocation")


def _choose_type(core: Core, placement: Placement, allowed: int) -> int:
    if placement.host_address is not None:
        properties = new("VkMemoryHostPointerPropertiesEXT")
        pointer = vk.ffi.cast("void *", placement.host_address)
        core.call("vkGetMemoryHostPointerPropertiesEXT", HOST_ALLOCATION, pointer, properties)
        allowed &= properties.memoryTypeBits
    visible = vk.MEMORY_PROPERTY_HOST_VISIBLE_BIT | vk.MEMORY_PROPERTY_HOST_COHERENT_BIT
    on_host = placement.mapped or placement.host_address is not None
    required = visible if on_host else 0
    preferred = vk.MEMORY_PROPERTY_HOST_CACHED_BIT if on_host else vk.MEMORY_PROPERTY_DEVICE_LOCAL_BIT
    flags = core.physical.memory_flags
    types = [i for i in range(len(flags)) if allowed >> i & 1 and flags[i] & required == required]
    if placement.memory_type is not None:
        if placement.memory_type not in types:
            raise ArgumentError(f"memory type {placement.memory_type} cannot be used here; these can: {types}")
        return placement.memory_type
    if not types:
        raise UnavailableError(f"{core.physical.info.name} has no memory type for this resource")
    return min(types, key=lambda i: not flags[i] & preferred)
