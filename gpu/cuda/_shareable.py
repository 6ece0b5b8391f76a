"""Device memory that CUDA allocates and another API imports."""

from __future__ import annotations

import os
from contextlib import ExitStack, suppress
from functools import partial

from .._dtypes import whole_number
from .._errors import ContextLostError
from .._handles import HandleKind, native_kind
from .._libcuda import Made, bindings, call
from .._lifetime import Resource, allocate, holding
from ._native import Native
from ._parent import Parent
from ._raw import ffi

_HANDLE_TYPES = {HandleKind.FD: 1, HandleKind.WIN32: 2}
_OBJECT_ATTRIBUTES_SIZE = 48


class ShareableMemory(Resource):
    """Memory from cuMemCreate: `nbytes`, rounded up to the driver's granularity, mapped at `pointer`."""

    def __init__(self, parent: Parent, nbytes: int, label: str | None) -> None:
        nbytes = whole_number(nbytes, "the size of shareable memory", 0, 1 << 62)
        driver = bindings()
        self._native = native = parent.native
        self._kind = native_kind()
        self._type = driver.CUmemAllocationHandleType(_HANDLE_TYPES[self._kind])
        properties, access = driver.CUmemAllocationProp(), driver.CUmemAccessDesc()
        properties.type = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.requestedHandleTypes = self._type
        access.flags = driver.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
        for location in (properties.location, access.location):
            location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
            location.id = parent.context.device.ordinal
        if self._kind is HandleKind.WIN32:
            # An OBJECT_ATTRIBUTES that gives only its length asks for the process's default security.
            self._security = ffi().new("uint64_t[6]", [_OBJECT_ATTRIBUTES_SIZE])
            properties.win32HandleMetaData = int(ffi().cast("size_t", self._security))
        minimum = driver.CUmemAllocationGranularity_flags.CU_MEM_ALLOC_GRANULARITY_MINIMUM

        with (
            parent.stalling_record("shareable CUDA memory", label) as record,
            native.bound(),
        ):
            step = int(call("cuMemGetAllocationGranularity", properties, minimum))
            self.nbytes = size = -(-max(nbytes, 1) // step) * step
            memory, addresses, mapping = Made(), Made(), Made()
            record.on_destroy(partial(_undo, native, memory, addresses, mapping, size), repeatable=True)
            self._handle = int(allocate(partial(memory.by, "cuMemCreate", size, properties, 0), size))
            self.pointer = int(addresses.by("cuMemAddressReserve", size, 0, 0, 0))
            mapping.by("cuMemMap", self.pointer, size, 0, self._handle, 0)
            call("cuMemSetAccess", self.pointer, size, [access], 1)
            record.nbytes = size
        self._record = record

    def export(self) -> int:
        """A new handle of this platform's kind, which the caller must close."""
        with holding(self), self._native.bound():
            handle = int(call("cuMemExportToShareableHandle", self._handle, self._type, 0))
        if self._kind is HandleKind.FD:
            os.set_inheritable(handle, False)
        return handle


def _undo(native: Native, memory: Made, addresses: Made, mapping: Made, size: int) -> None:
    """This memory belongs to the process and survives a reset, so it is freed with or without its context."""
    with ExitStack() as stack:
        with suppress(ContextLostError):
            stack.enter_context(native.bound())
        for made, name in ((mapping, "cuMemUnmap"), (addresses, "cuMemAddressFree")):
            with suppress(ContextLostError):
                if made:
                    made.free(name, addresses.value, size)
        with suppress(ContextLostError):
            memory.free("cuMemRelease")
