"""Memory and semaphores that another API made."""

from __future__ import annotations

import threading
from functools import partial
from typing import Any

from .._dtypes import ShapeLike, whole_number
from .._errors import ArgumentError, show
from .._handles import HandleKind, import_with, native_kind
from .._libcuda import Made, bindings, failure
from .._lifetime import Record, Resource, allocate, creation, holding, make_room
from ._image import MipmappedArray
from ._memory import Memory, blank, place
from ._parent import Parent
from ._raw import ffi
from ._stream import ours
from ._tracking import History

_DEDICATED = 1
_MEMORY_TYPES = {
    HandleKind.FD: "OPAQUE_FD",
    HandleKind.WIN32: "OPAQUE_WIN32",
    HandleKind.WIN32_KMT: "OPAQUE_WIN32_KMT",
    HandleKind.D3D11: "D3D11_RESOURCE",
    HandleKind.D3D11_KMT: "D3D11_RESOURCE_KMT",
}
_TIMELINE_TYPES = {
    HandleKind.FD: "TIMELINE_SEMAPHORE_FD",
    HandleKind.WIN32: "TIMELINE_SEMAPHORE_WIN32",
    HandleKind.D3D11: "D3D11_FENCE",
}
_BINARY_TYPES = {
    HandleKind.FD: "OPAQUE_FD",
    HandleKind.WIN32: "OPAQUE_WIN32",
    HandleKind.WIN32_KMT: "OPAQUE_WIN32_KMT",
}


def _as_kind(kind: HandleKind | str | None) -> HandleKind:
    try:
        return native_kind() if kind is None else HandleKind(kind)
    except ValueError:
        raise ArgumentError(f"a handle's kind is one of {[k.value for k in HandleKind]}, not {show(kind)}") from None


def _import(made: Made, name: str, description: Any, handle: int, kind: HandleKind) -> int:
    def call(value: int) -> None:
        if kind is HandleKind.FD:
            description.handle.fd = value
        else:
            description.handle.win32.handle = value
        made.by(name, description)

    import_with(handle, kind, call)
    return made.value


class ExternalMemory(Resource):
    """An allocation of Vulkan's or Direct3D's, imported. Made by `Context.import_memory`."""

    @creation
    def __init__(
        self,
        parent: Parent,
        handle: int,
        nbytes: int,
        kind: HandleKind | str | None,
        dedicated: bool,
        label: str | None,
    ) -> None:
        kind = _as_kind(kind)
        self._parent = parent
        self._nbytes = nbytes = whole_number(nbytes, "the size of imported memory", 1)
        self._address = 0
        self._history = History()
        self._mapping = threading.Lock()
        driver, native = bindings(), parent.native
        description = driver.CUDA_EXTERNAL_MEMORY_HANDLE_DESC()
        description.type = getattr(
            driver.CUexternalMemoryHandleType, f"CU_EXTERNAL_MEMORY_HANDLE_TYPE_{_MEMORY_TYPES[kind]}"
        )
        description.size = nbytes
        description.flags = _DEDICATED if dedicated or kind in (HandleKind.D3D11, HandleKind.D3D11_KMT) else 0
        with (
            parent.stalling_record("imported CUDA memory", label) as record,
            native.bound(),
        ):
            made = native.freed_by(record, "cuDestroyExternalMemory")
            self._handle = allocate(partial(_import, made, "cuImportExternalMemory", description, handle, kind), nbytes)
            record.nbytes = nbytes
        self._record = record

    @property
    def handle(self) -> int:
        """The CUexternalMemory, valid until this is closed."""
        self._check_open()
        return self._handle

    @property
    def nbytes(self) -> int:
        """The size of the whole allocation."""
        return self._nbytes

    @creation
    def map(self, shape: ShapeLike, dtype: object, *, offset: int = 0) -> Memory:
        """An array that starts `offset` bytes in. It keeps the import alive."""
        memory = blank(Memory, self._parent, shape, dtype)
        offset = whole_number(offset, "the offset")
        if offset + memory.nbytes > self._nbytes:
            raise ArgumentError(f"{memory.nbytes:,} bytes at {offset:,} do not fit the {self._nbytes:,} imported")
        if offset % memory.dtype.alignment:
            raise ArgumentError(f"offset {offset} is not aligned for {memory.dtype}")
        with Record("CUDA mapping", self.label, needs=[self, self._parent.context]) as record:
            address = self._map_whole() + offset
        return place(memory, address, record, self._history)

    def _details(self) -> str:
        return f"{self._nbytes:,} bytes"

    def _map_whole(self) -> int:
        """Mappings that overlap need not be coherent, so there is only ever one."""
        native = self._parent.native
        with self._mapping, native.bound():
            if not self._address:
                description = bindings().CUDA_EXTERNAL_MEMORY_BUFFER_DESC()
                description.size = self._nbytes
                made = native.freed_by(self._record, "cuMemFree")
                attempt = partial(made.by, "cuExternalMemoryGetMappedBuffer", self._handle, description)
                self._address = int(allocate(attempt, self._nbytes))
        return self._address

    def _map_image(
        self,
        *,
        width: int,
        height: int,
        depth: int,
        format: int,
        channels: int,
        flags: int,
        levels: int,
        offset: int = 0,
    ) -> MipmappedArray:
        """The image that the exporter bound at `offset`. Sizes and flags follow CUDA_ARRAY3D_DESCRIPTOR."""
        description = bindings().CUDA_EXTERNAL_MEMORY_MIPMAPPED_ARRAY_DESC()
        description.offset = offset
        description.numLevels = levels
        array = description.arrayDesc
        array.Width, array.Height, array.Depth = width, height, depth
        array.Format, array.NumChannels, array.Flags = bindings().CUarray_format(format), channels, flags
        return MipmappedArray(self._parent, self, self._handle, description)


class ExternalSemaphore(Resource):
    """A semaphore of Vulkan's or a fence of Direct3D's, imported. Made by `Context.import_semaphore`."""

    @creation
    def __init__(
        self, parent: Parent, handle: int, timeline: bool, kind: HandleKind | str | None, label: str | None
    ) -> None:
        kind = _as_kind(kind)
        name = (_TIMELINE_TYPES if timeline else _BINARY_TYPES).get(kind)
        if name is None:
            style = "timeline" if timeline else "binary"
            raise ArgumentError(f"CUDA cannot import a {style} semaphore from a handle of kind {kind.value!r}")
        make_room()
        driver, native = bindings(), parent.native
        description = driver.CUDA_EXTERNAL_SEMAPHORE_HANDLE_DESC()
        description.type = getattr(driver.CUexternalSemaphoreHandleType, f"CU_EXTERNAL_SEMAPHORE_HANDLE_TYPE_{name}")
        with parent.stalling_record("imported CUDA semaphore", label) as record, native.bound():
            made = native.freed_by(record, "cuDestroyExternalSemaphore")
            self._handle = _import(made, "cuImportExternalSemaphore", description, handle, kind)
        self._parent, self._timeline, self._record = parent, timeline, record
        self._array = ffi().new("size_t[1]", [self._handle])
        self._raw, self._scratch = native.raw, native.raw.scratch

    @property
    def handle(self) -> int:
        """The CUexternalSemaphore, valid until this is closed."""
        self._check_open()
        return self._handle

    def signal(self, value: int | None = None, *, stream: object = None) -> None:
        """Enqueue a signal: of `value` for a timeline, or without one for a binary semaphore."""
        with holding(self, *ours(stream)), self._parent.native.bound():
            self._signal(*self._checked(stream, value))

    def wait(self, value: int | None = None, *, stream: object = None) -> None:
        """Hold `stream` back until the semaphore is signalled. The host does not wait.

        Submit the signal first: a wait on the GPU cannot time out.
        """
        with holding(self, *ours(stream)), self._parent.native.bound():
            self._wait(*self._checked(stream, value))

    def _details(self) -> str:
        return "timeline" if self._timeline else "binary"

    def _checked(self, stream: object, value: int | None) -> tuple[int, int]:
        if (value is None) == self._timeline:
            raise ArgumentError(
                f"{self._name()} is {'a timeline: give a' if self._timeline else 'binary: give no'} value"
            )
        handle = self._parent.stream(stream)
        if self._timeline and self._parent.native.is_capturing(handle):
            raise ArgumentError("a timeline cannot be used while a graph is being captured: replays repeat its value")
        return handle, 0 if value is None else whole_number(value, "a semaphore's value")

    def _signal(self, stream: int, value: int) -> None:
        parameters = self._scratch.semaphore
        parameters[0] = value
        if code := self._raw.cuSignalSemaphores(self._array, parameters, 1, stream):
            raise failure("cuSignalExternalSemaphoresAsync", code)

    def _wait(self, stream: int, value: int) -> None:
        parameters = self._scratch.semaphore
        parameters[0] = value
        if code := self._raw.cuWaitSemaphores(self._array, parameters, 1, stream):
            raise failure("cuWaitExternalSemaphoresAsync", code)
