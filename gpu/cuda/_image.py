"""An imported image, and the surface and texture objects through which kernels reach it."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from .._libcuda import Made, bindings, call
from .._lifetime import Record, Resource, allocate
from ._parent import Parent

if TYPE_CHECKING:
    from ._external import ExternalMemory

Address: TypeAlias = Literal["clamp", "repeat", "mirror", "border"]

_ADDRESS_MODES = {"repeat": 0, "clamp": 1, "mirror": 2, "border": 3}
_READ_AS_INTEGER = 0x1
_NORMALIZED_COORDINATES = 0x2
_SRGB = 0x10


class MipmappedArray(Resource):
    """A CUmipmappedArray on imported memory. Its methods trust that the caller holds its record."""

    def __init__(self, parent: Parent, memory: ExternalMemory, handle: int, description: Any) -> None:
        self._native = native = parent.native
        self._objects: dict[object, int] = {}
        self._making = threading.Lock()
        with Record("CUDA image", memory.label, needs=[memory, parent.context], stalls=parent.record) as record:
            with native.bound():
                made = native.freed_by(record, "cuMipmappedArrayDestroy")
                attempt = partial(made.by, "cuExternalMemoryGetMappedMipmappedArray", handle, description)
                self.handle = int(allocate(attempt, memory.nbytes))
            record.nbytes = memory.nbytes
        self._record = record

    def level(self, level: int) -> int:
        """The CUarray of one mip level, which lives as long as this does."""
        with self._native.bound():
            return int(call("cuMipmappedArrayGetLevel", self.handle, level))

    def surface(self, level: int) -> int:
        """The surface object for one mip level."""
        return self._cached(level, partial(self._make_surface, level), "cuSurfObjectDestroy")

    def texture(
        self, *, linear: bool, address: Address, normalized_read: bool, srgb: bool, levels: tuple[int, int]
    ) -> int:
        """A texture object with normalized coordinates, over `levels` (the first, and how many): one, or all."""
        flags = _NORMALIZED_COORDINATES | (0 if normalized_read else _READ_AS_INTEGER) | (_SRGB if srgb else 0)
        key = (linear, address, flags, *levels)
        return self._cached(key, partial(self._make_texture, *key), "cuTexObjectDestroy")

    def _cached(self, key: object, make: Callable[[Made], int], destroy: str) -> int:
        with self._making:
            if key not in self._objects:
                with self._native.bound():
                    self._objects[key] = make(self._native.freed_by(self._record, destroy))
            return self._objects[key]

    def _make_surface(self, level: int, made: Made) -> int:
        driver = bindings()
        resource = driver.CUDA_RESOURCE_DESC()
        resource.resType = driver.CUresourcetype.CU_RESOURCE_TYPE_ARRAY
        resource.res.array.hArray = driver.CUarray(self.level(level))
        return int(made.by("cuSurfObjectCreate", resource))

    def _make_texture(self, linear: bool, address: Address, flags: int, first: int, count: int, made: Made) -> int:
        driver = bindings()
        resource = driver.CUDA_RESOURCE_DESC()
        resource.resType = driver.CUresourcetype.CU_RESOURCE_TYPE_MIPMAPPED_ARRAY
        resource.res.mipmap.hMipmappedArray = driver.CUmipmappedArray(self.handle)
        sampling = driver.CUDA_TEXTURE_DESC()
        sampling.addressMode = [driver.CUaddress_mode(_ADDRESS_MODES[address])] * 3
        sampling.filterMode = sampling.mipmapFilterMode = driver.CUfilter_mode(int(linear))
        sampling.flags = flags
        # A texture of a level's own array would look for its layers in the wrong places.
        sampling.minMipmapLevelClamp, sampling.maxMipmapLevelClamp = first, first + count - 1
        return int(made.by("cuTexObjectCreate", resource, sampling, None))
