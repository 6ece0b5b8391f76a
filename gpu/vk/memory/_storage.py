"""A VkBuffer, and typed ranges of one."""

from __future__ import annotations

import ctypes
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._array import DeviceArray
from ..._errors import ArgumentError
from ..._lifetime import Record, name_of
from ..driver._api import Raw, new, to_int, vk
from ..driver._core import Core
from ._allocation import Memory, Placement, allocate, check_size

_USES = (
    "TRANSFER_SRC",
    "TRANSFER_DST",
    "STORAGE_BUFFER",
    "UNIFORM_BUFFER",
    "UNIFORM_TEXEL_BUFFER",
    "STORAGE_TEXEL_BUFFER",
    "VERTEX_BUFFER",
    "INDEX_BUFFER",
    "INDIRECT_BUFFER",
    "SHADER_DEVICE_ADDRESS",
)


class Storage:
    """A VkBuffer with its addresses. Whoever makes one owns `record`."""

    def __init__(self, core: Core, record: Record, raw: Raw, usage: int, memory: Memory | None) -> None:
        self.core = core
        self.record = record
        self.raw = raw
        self.usage = usage
        self.memory = memory
        self.mapped = memory.mapped if memory else 0
        self.address = 0
        if usage & vk.BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT:
            self.address = core.fn.vkGetBufferDeviceAddress(core.raw, new("VkBufferDeviceAddressInfo", buffer=raw))


def create_storage(core: Core, nbytes: int, placement: Placement, label: str | None) -> Storage:
    """Make a buffer fit for every use, with memory of its own."""
    check_size(core, nbytes)
    usage = sum(_bit(use) for use in _USES)
    types = placement.handle_types(core)
    external = new("VkExternalMemoryBufferCreateInfo", handleTypes=types) if types else None
    info = new("VkBufferCreateInfo", pNext=external, size=max(nbytes, 1), usage=usage, **core.sharing)
    with core.child("VkBuffer", label) as record:
        raw = core.create(record, "Buffer", info)
        core.name_object(raw, vk.OBJECT_TYPE_BUFFER, label)
        dedicated = new("VkMemoryDedicatedRequirements")
        needed = new("VkMemoryRequirements2", pNext=dedicated)
        core.fn.vkGetBufferMemoryRequirements2(core.raw, new("VkBufferMemoryRequirementsInfo2", buffer=raw), needed)
        if dedicated.requiresDedicatedAllocation:
            placement = replace(placement, dedicated=True)
        memory = allocate(core, record, placement, needed.memoryRequirements, buffer=raw)
        core.call("vkBindBufferMemory", raw, memory.raw, 0, subject=record)
        core.raise_messages()
        return Storage(core, record, raw, usage, memory)


class BufferRange(DeviceArray):
    """A typed range of a VkBuffer, which starts `_start` bytes into it."""

    _storage: Storage
    _why_constant = ""
    """What a refusal says, for a kind of buffer that cannot be written to."""

    @property
    def handle(self) -> int:
        """The VkBuffer, which may hold other buffers too: always use it with `offset`."""
        self._check_open()
        return to_int(self._storage.raw)

    @property
    def offset(self) -> int:
        """Where this starts in `handle`, in bytes."""
        return self._start


def storage_of(buffer: BufferRange) -> Storage:
    """The VkBuffer that a buffer is a range of."""
    return buffer._storage


def require_usage(buffer: BufferRange, use: str) -> None:
    """Raise unless a buffer may be used in the way that a VkBufferUsageFlagBits names."""
    if not buffer._storage.usage & _bit(use):
        raise ArgumentError(f"{name_of(buffer)} was not created with VK_BUFFER_USAGE_{use}_BIT")
    if use == "TRANSFER_DST" and buffer._why_constant:
        raise ArgumentError(f"{name_of(buffer)} {buffer._why_constant}")


def device_address(buffer: BufferRange) -> int:
    """The address that shaders and in-queue kernels see."""
    if not buffer._storage.address:
        require_usage(buffer, "SHADER_DEVICE_ADDRESS")
    return buffer._storage.address + buffer._start


def host_array(buffer: BufferRange) -> NDArray[Any]:
    """The mapped memory itself, with nothing to keep it alive."""
    memory = (ctypes.c_char * buffer.nbytes).from_address(buffer._storage.mapped + buffer.offset)
    return np.ndarray(buffer.shape, buffer.dtype, memoryview(memory))


def _bit(use: str) -> int:
    return int(getattr(vk, f"BUFFER_USAGE_{use}_BIT"))
