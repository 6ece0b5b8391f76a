"""Typed memory that CUDA can address, and copies between it, the host and other libraries' tensors."""

from __future__ import annotations

from collections.abc import Container, Iterable
from contextlib import ExitStack, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from .. import _dlpack
from .._array import DeviceArray
from .._dtypes import ShapeLike, whole_number
from .._errors import ArgumentError, ContextLostError, CudaError, OutOfMemoryError
from .._host import as_host_array, check_dtype, check_fit, convert, host_data
from .._libcuda import INVALID_VALUE, Made, bindings, call, check
from .._lifetime import Record, allocate, check_open, collect, creation, holding, lock, name_of, record_of
from ._native import Native
from ._parent import Parent
from ._stream import ours
from ._tracking import History, Mark

if TYPE_CHECKING:
    from ._context import Context

HOST = 1
DEVICE = 2
_MAX_BYTES = 1 << 62


def pointer_kind(pointer: int) -> int | None:
    """HOST for pinned memory, DEVICE for device memory, or None for an address that CUDA does not know."""
    try:
        memory_type = bindings().CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE
        return int(call("cuPointerGetAttribute", memory_type, pointer)) or None
    except CudaError as error:
        if error.code != INVALID_VALUE:
            raise
        return None


def free(native: Native, made: Made, name: str, kind: int, pointer: int = 0) -> None:
    """Free what was made, at `pointer` if given. After a reset the same address may be somebody else's allocation."""
    if made:
        with suppress(ContextLostError), native.bound():
            if pointer_kind(pointer := pointer or made.value) == kind:
                made.free(name, pointer)


class Memory(DeviceArray):
    """A contiguous array that kernels can address. Made by `Context.empty`, `zeros`, `array` and `borrow`.

    Launches and copies run in the order of their own stream. `numpy`, `read`, `write` and exports also wait for the
    launches and copies that this package has enqueued on the memory, on any stream.
    """

    _parent: Parent
    _address: int
    _history: History
    _borrowed = False
    _readonly = False

    @property
    def context(self) -> Context:
        """The context that this memory belongs to."""
        return self._parent.context

    @property
    def pointer(self) -> int:
        """The device address of the first element, valid until this is closed."""
        self._check_open()
        return self._address + self._start

    def numpy(self, *, stream: object = None, timeout: float | None = None) -> NDArray[Any]:
        """A host copy, taken after the work now in `stream`. Blocks."""
        return self.read(np.empty(self._shape, self._dtype), stream=stream, timeout=timeout)

    def read(self, out: NDArray[Any], *, stream: object = None, timeout: float | None = None) -> NDArray[Any]:
        """Copy into a NumPy array of this shape and dtype, and return that. Blocks."""
        if not isinstance(out, np.ndarray) or not out.flags.writeable:
            raise ArgumentError("out must be a writable NumPy array; Context.copy takes CUDA tensors")
        check_dtype(out.dtype, self._dtype, self._name())
        check_fit(out.shape, self._shape, self._name())
        packed = out if out.flags.c_contiguous and out.dtype == self._dtype else np.empty(out.shape, self._dtype)
        self._transfer(packed.ctypes.data, self.pointer, stream, timeout)
        if packed is not out:
            out[...] = packed
        return out

    def write(self, data: object, *, stream: object = None, timeout: float | None = None) -> None:
        """Copy in host data: an array of this shape and dtype, or Python numbers that fit them. Blocks."""
        self._check_writable("the destination")
        array = np.ascontiguousarray(host_data(_on_host(data), self._shape, self._dtype, self._name()), self._dtype)
        self._transfer(self.pointer, array.ctypes.data, stream, timeout)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _dlpack.CUDA, self._parent.context.device.ordinal

    @creation
    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        device = self.__dlpack_device__()
        _dlpack.check_request(device, dl_device, copy)
        self._prepare_export(None if stream == -1 else whole_number(stream or 0, "DLPack's stream"))
        record = Record("exported tensor", self.label, needs=[self])
        pointer = self._address + self._start
        return _dlpack.export(pointer, self._shape, self._dtype, device=device, record=record, max_version=max_version)

    @property
    @creation
    def __cuda_array_interface__(self) -> dict[str, object]:
        self._prepare_export(0)
        # This protocol has no deleter: a consumer keeps the wrapper, so the wrapper must keep the memory past close().
        if "_keeper" not in self.__dict__:
            record = Record("exported tensor", self.label, needs=[self])
            self._keeper, record.kept = _dlpack.Keeper(record), True
        return _dlpack.array_interface(self.pointer, self._shape, self._dtype, 0)

    def _prepare_export(self, stream: int | None) -> None:
        native = self._parent.native
        with holding(self, self._parent.record), native.bound():
            if self._readonly:
                raise BufferError(f"{self._name()} is read-only: export the tensor that it was borrowed from")
            if stream is not None:
                self._history.precede(native, stream)

    def _check_writable(self, what: str) -> None:
        if self._readonly:
            raise ArgumentError(f"{what} is read-only, says the library that owns it")

    def _transfer(self, dst: int, src: int, stream: object, timeout: float | None) -> None:
        native = self._parent.native
        with holding(self, self._parent.record, *ours(stream)), native.bound():
            handle = self._parent.stream(stream)
            self._history.precede(native, handle)
            # A copy with pageable memory blocks inside the driver, so wait first, where a timeout and Ctrl-C work.
            native.wait_for_stream(handle, timeout, f"the stream that copies {self._name()}")
            native.copy(dst, src, self._nbytes, handle)
            check("cuStreamSynchronize", native.raw.cuStreamSynchronize(handle))


_M = TypeVar("_M", bound=Memory)


def blank(kind: type[_M], parent: Parent, shape: ShapeLike, dtype: object) -> _M:
    """An array that has no address and no record yet."""
    memory = kind()
    memory._set_layout(shape, dtype)
    if memory.nbytes > _MAX_BYTES:
        raise OutOfMemoryError(f"cannot allocate {memory.nbytes:,} bytes: no address space is that large")
    memory._parent, memory._history = parent, History()
    return memory


def place(memory: _M, address: int, record: Record, shared: History | None = None) -> _M:
    """Finish a `blank` array. Arrays that may overlap, such as those of one import, have a `shared` history."""
    memory._address, memory._history, memory._record = address, shared or memory._history, record
    return memory


@creation
def new_memory(parent: Parent, shape: ShapeLike, dtype: object, label: str | None) -> Memory:
    """`Context.empty`."""
    memory, native = blank(Memory, parent, shape, dtype), parent.native
    size = memory.nbytes
    with parent.stalling_record("CUDA memory", label) as record, native.bound():
        record.on_destroy(partial(free, native, made := Made(), "cuMemFree", DEVICE), repeatable=True)
        memory._address = int(allocate(partial(made.by, "cuMemAlloc", max(size, 1)), size))
        record.nbytes = size
    memory._record = record
    return memory


@creation
def borrow(parent: Parent, tensor: object, stream: int, what: str, label: str | None) -> Memory | None:
    """Wrap another library's CUDA tensor for use on `stream`. None if it is not one. The context is current."""
    found = _dlpack.foreign(tensor, stream)
    if found is None:
        return None
    if not found.contiguous:
        raise ArgumentError(
            f"{what} is not contiguous (shape {found.shape}, strides {found.strides} bytes): "
            "pass tensor.contiguous() or cupy.ascontiguousarray(array)"
        )
    if found.ordinal not in (None, parent.context.device.ordinal):
        raise ArgumentError(f"{what} is on CUDA device {found.ordinal}, and the work is for {parent.context.device}")
    if found.stream is not None:
        parent.native.order(first=found.stream, then=stream)
    collect()
    memory = blank(Memory, parent, found.shape, found.dtype)
    memory._address, memory._readonly, memory._borrowed = found.pointer, found.readonly, True
    memory._record = Record("borrowed tensor", label)
    record_of(memory).on_destroy([found.owner].clear)
    return memory


def clear(memory: Memory) -> None:
    """Fill new memory with zeros, and wait for that."""
    native = memory._parent.native
    with native.bound():
        stream = memory._parent.stream(None)
        if memory.nbytes:
            check("cuMemsetD8Async", native.raw.cuMemsetD8Async(memory._address, 0, memory.nbytes, stream))
        native.wait_for_stream(stream, None, f"the stream that clears {name_of(memory)}")


def any_readonly(arrays: Iterable[Memory], written: Container[object]) -> bool:
    """Whether one of the `arrays` that are `written` is a tensor that its library calls read-only."""
    return any(array._readonly and array in written for array in arrays)


def host_array(data: Any, dtype: np.dtype[Any] | None) -> NDArray[Any]:
    """`data` as a NumPy array, converted to `dtype` if there is one."""
    return as_host_array(_on_host(data)) if dtype is None else convert(_on_host(data), dtype)


def _on_host(data: object) -> object:
    if _dlpack.is_on_gpu(data):
        raise ArgumentError(f"this {type(data).__name__} is on a GPU already: use Context.copy or Context.borrow")
    return data


def as_memory(parent: Parent, value: object, stream: int, what: str, cleanup: ExitStack) -> Memory | None:
    """`value` as memory of this context, or None if it is not on a GPU. A loan ends with `cleanup`."""
    if isinstance(value, Memory):
        if value._parent.native.id != parent.native.id:
            check_open(value)
            value._parent.native.check_alive()
            raise ArgumentError(f"{what}, {name_of(value)}, belongs to another context")
        return value
    borrowed = borrow(parent, value, stream, what, None)
    return borrowed and cleanup.enter_context(borrowed)


def note_use(parent: Parent, stream: int, arrays: Iterable[Memory], *others: History) -> None:
    """Remember work just enqueued on `arrays`, which the caller holds. What a graph uses, its owner must keep."""
    native = parent.native
    if native.is_capturing(stream):
        return
    stream_id, mark = native.stream_id(stream), Mark(native, stream)
    with lock:
        borrowed = []
        for array in arrays:
            array._history.add(stream_id, mark)
            if array._borrowed:
                borrowed.append(record_of(array))
        for history in others:
            history.add(stream_id, mark)
        if borrowed:
            parent.loans.extend(borrowed, mark)


def copy(parent: Parent, src: object, dst: object, stream: object) -> None:
    """`Context.copy`."""
    with holding(parent.context, *ours(stream)), parent.native.bound(), ExitStack() as cleanup:
        handle = parent.stream(stream)
        source = as_memory(parent, src, handle, "src", cleanup)
        target = as_memory(parent, dst, handle, "dst", cleanup)
        if source is None or target is None:
            what, value = ("src", src) if source is None else ("dst", dst)
            raise ArgumentError(
                f"{what}, a {type(value).__name__}, is not memory that CUDA can address: "
                "use Memory.write or Memory.read, or pin it with Context.pin"
            )
        if source.dtype != target.dtype:
            raise ArgumentError(
                f"src holds {source.dtype} and dst {target.dtype}, and a copy converts nothing: to copy the bytes, "
                "use view(), after Context.borrow for another library's tensor"
            )
        check_fit(source.shape, target.shape, "dst")
        target._check_writable("dst")
        with holding(source, target):
            if abs(source.pointer - target.pointer) < source.nbytes:
                raise ArgumentError("src and dst overlap: copy through a third array")
            parent.native.copy(target.pointer, source.pointer, source.nbytes, handle)
            note_use(parent, handle, (source, target))
