"""A CUDA context, and the things made from it."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias, Unpack

from numpy.typing import NDArray

from .._dtypes import ShapeLike, as_dtype
from .._errors import ArgumentError, ClosedError, ContextLostError, Error, show
from .._handles import HandleKind
from .._libcuda import Made, bindings, call, require
from .._lifetime import CLOSE_TIMEOUT, Record, Resource, creation, holding, trim
from .._waiting import Deadline
from ._arguments import address
from ._device import DeviceInfo, d3d11_ordinal, describe, device_handle, ordinal_of
from ._external import ExternalMemory, ExternalSemaphore
from ._host import HostMemory, new_pinned, pin
from ._memory import Memory, borrow, clear, copy, host_array, new_memory
from ._module import JitOptions, Module
from ._native import Native
from ._parent import Parent
from ._stream import Event, Stream, borrow_stream, new_event, new_stream, ours, stream_in
from ._tracking import Loans

if TYPE_CHECKING:
    from ..code.cuda._module import CompileOptions

Scheduling: TypeAlias = Literal["auto", "spin", "yield", "blocking"]
Kind: TypeAlias = Literal["primary", "created", "adopted"]

_SCHEDULING = {"auto": 0, "spin": 1, "yield": 2, "blocking": 4}
_MAP_HOST = 0x8


class Context(Resource):
    """A CUDA context. Any thread may use it: each call makes it current, and then restores the caller's.

    `Context(ordinal)` shares the device's primary context with PyTorch, CuPy and the rest of the process. `create`
    makes a private one; `current` and `from_handle` borrow someone else's. None of them changes what is current.

    Raises:
        UnavailableError: There is no NVIDIA driver.

    Examples:
        for info in gpu.cuda.devices():
            with gpu.cuda.Context(info.ordinal) as context:
                module = context.load_module(source="__global__ void f(int *x) { *x += 1; }")
                x = context.array([41], "i4")
                module.function().launch(1, 1, x)
                assert x.numpy().tolist() == [42]
    """

    @creation
    def __init__(self, device: int = 0, *, label: str | None = None) -> None:
        info, handle = describe(device), device_handle(device)
        with Record("CUDA context", label) as record:
            record.on_destroy(partial(_release_primary, retained := Made(), handle), repeatable=True)
            context = int(retained.by("cuDevicePrimaryCtxRetain", handle))
            self._open(record, Native(context, f"the primary context of {info}", "auto"), info, "primary", True)

    @classmethod
    @creation
    def create(
        cls, device: int = 0, *, scheduling: Scheduling = "auto", map_host: bool = True, label: str | None = None
    ) -> Self:
        """Make a private context. `scheduling` says whether a waiting thread spins, yields or sleeps."""
        flags = context_flags(scheduling, map_host)
        info, handle = describe(device), device_handle(device)
        # cuda.bindings 13 put a parameter first, and dropped the names of the numbered versions.
        arguments = (flags, handle) if hasattr(bindings(), "cuCtxCreate_v4") else (None, flags, handle)
        self = cls.__new__(cls)
        with Record("CUDA context", label) as record:
            record.on_destroy(partial((made := Made()).free, "cuCtxDestroy"), repeatable=True)
            context = int(made.by("cuCtxCreate", *arguments))
            call("cuCtxPopCurrent")
            native = Native(context, f"the context created on {info}", scheduling)
            record.on_destroy(partial(_destroy_created, native, made), repeatable=True)
            self._open(record, native, info, "created", False)
        return self

    @classmethod
    def for_d3d11(
        cls, device_pointer: int, *, scheduling: Scheduling = "auto", map_host: bool = True, label: str | None = None
    ) -> Self:
        """`create` a context on the GPU of an ID3D11Device. Provisional: this has never run on Windows."""
        return cls.create(d3d11_ordinal(device_pointer), scheduling=scheduling, map_host=map_host, label=label)

    @classmethod
    def current(cls, *, label: str | None = None) -> Self:
        """Borrow the calling thread's current context, as `from_handle` does."""
        require()
        handle = int(call("cuCtxGetCurrent"))
        if not handle:
            raise ArgumentError("no CUDA context is current on this thread: open one with gpu.cuda.Context(ordinal)")
        return cls.from_handle(handle, label=label)

    @classmethod
    @creation
    def from_handle(cls, handle: int, *, label: str | None = None) -> Self:
        """Borrow a CUcontext. Its owner keeps it, and must not destroy it until this and its children are closed."""
        context = address(handle, "a context handle")
        if not context:
            raise ArgumentError("the context handle is null")
        require()
        self = cls.__new__(cls)
        with Record("adopted CUDA context", label) as record:
            native = Native(context, f"the adopted context {context:#x}", "auto")
            with native.bound():
                device = int(call("cuCtxGetDevice"))
            self._open(record, native, describe(ordinal_of(device)), "adopted", _is_primary(context, device))
        return self

    def _open(self, record: Record, native: Native, device: DeviceInfo, kind: Kind, is_primary: bool) -> None:
        self._native, self._device, self._kind, self._is_primary = native, device, kind, is_primary
        self._loans = Loans()
        self._stream = partial(stream_in, native, device.ordinal, is_primary)
        record.on_destroy(native.release, repeatable=True)
        record.quiesce = native.quiesce
        record.stalls = record  # letting go of a context can wait for the GPU, so only a trim may do it
        if kind != "adopted":
            record.at_exit = native.drain
        self._record = record

    @property
    def device(self) -> DeviceInfo:
        """The GPU."""
        return self._device

    @property
    def kind(self) -> Kind:
        """How this was opened."""
        return self._kind

    @property
    def handle(self) -> int:
        """The CUcontext, valid until this is closed."""
        self._check_open()
        return self._native.handle

    @property
    def id(self) -> int:
        """The driver's id for the context as it was when opened. A reset keeps the handle, but not the id."""
        return self._native.id

    @contextmanager
    def bound(self) -> Iterator[Self]:
        """Make the context current on this thread for a block, for other code's sake. Blocks may nest."""
        try:
            with holding(self):
                self._native.push()  # even if it is current already: the block might replace the top of the stack
                try:
                    yield self
                finally:
                    self._native.leave(True)
        finally:
            if self.closed:
                trim(self._record)

    def synchronize(self, timeout: float | None = None) -> None:
        """Block until all work in the context has ended, other libraries' too, or raise WaitTimeoutError."""
        Deadline(timeout)
        with holding(self):
            if timeout is not None and self._native.raw.cuCtxRecordEvent is None:
                # Before CUDA 12.5 a context's work cannot be polled, so another thread makes the call that blocks.
                waiter = threading.Thread(target=self._synchronize_quietly, daemon=True)
                waiter.start()
                self._native.wait(lambda: not waiter.is_alive(), timeout, self._native.name)
            self._native.synchronize(timeout)

    def trim(self) -> None:
        """Free the memory, modules and imports that have been closed or dropped. Synchronizes, if there are any."""
        trim(self._record)

    def close(self, timeout: float | None = CLOSE_TIMEOUT) -> None:
        """Refuse new children, wait for the GPU and `trim`. The context itself goes with its last child.

        After a WaitTimeoutError it is closed all the same, and the next trim finishes the job.
        """
        self._close_waiting(self._close_steps, timeout)

    def stream(self, *, priority: int = 0, label: str | None = None) -> Stream:
        """Make a stream that runs beside the default one. Lower priorities run first; the driver clamps them."""
        return new_stream(parent_of(self), priority, label)

    def borrow_stream(self, stream: object = None, *, label: str | None = None) -> Stream:
        """Wrap another library's stream, or a handle. Closing the wrapper does not destroy it."""
        return borrow_stream(parent_of(self), stream, label)

    def event(self, *, timing: bool = False, label: str | None = None) -> Event:
        """Make an event. One with `timing` costs more, and has `seconds_since`."""
        return new_event(parent_of(self), timing, label)

    def empty(self, shape: ShapeLike, dtype: object, *, label: str | None = None) -> Memory:
        """Allocate device memory."""
        return new_memory(parent_of(self), shape, dtype, label)

    @creation
    def zeros(self, shape: ShapeLike, dtype: object, *, label: str | None = None) -> Memory:
        """Allocate device memory and clear it. Blocks, so that any stream can use the result."""
        with self._filling(self.empty(shape, dtype, label=label)) as memory:
            clear(memory)
        return memory

    @creation
    def array(self, data: object, dtype: object = None, *, label: str | None = None) -> Memory:
        """Allocate device memory and copy host data into it. Blocks, so that any stream can use the result.

        Raises:
            ArgumentError: A value does not fit `dtype`. Floats may round.
        """
        array = host_array(data, None if dtype is None else as_dtype(dtype))
        with self._filling(self.empty(array.shape, array.dtype, label=label)) as memory:
            memory.write(array)
        return memory

    def pinned(self, shape: ShapeLike, dtype: object, *, label: str | None = None) -> HostMemory:
        """Allocate host memory that is zeroed, pinned and mapped for kernels."""
        return new_pinned(parent_of(self), shape, dtype, label)

    def pin(self, array: NDArray[Any], *, label: str | None = None) -> HostMemory:
        """Map a NumPy array for kernels, and keep it alive. Memory that its owner has pinned stays the owner's."""
        return pin(parent_of(self), array, label)

    @creation
    def borrow(self, tensor: object, *, stream: object = None, label: str | None = None) -> Memory:
        """Wrap another library's contiguous CUDA tensor, ready for use on `stream`, and keep it alive. No copy."""
        with holding(self, *ours(stream)), self._native.bound():
            memory = borrow(parent_of(self), tensor, self._stream(stream), "the tensor", label)
        if memory is None:
            raise ArgumentError(f"this {type(tensor).__name__} is not a CUDA tensor: copy it in with Context.array")
        return memory

    @creation
    def copy(self, *, src: object, dst: object, stream: object = None) -> None:
        """Enqueue a copy between device memory, pinned memory and other libraries' CUDA tensors. Does not block."""
        copy(parent_of(self), src, dst, stream)

    def load_module(
        self,
        path: object = None,
        *,
        source: str | bytes | None = None,
        jit: JitOptions | None = None,
        label: str | None = None,
        **options: Unpack[CompileOptions],
    ) -> Module:
        """Load CUDA C++, PTX, a cubin or a fatbin, from a file or from `source`, or another library's compiled code.

        Raises:
            CompileError: It does not build or load.
        """
        from ..code.cuda._module import load

        self._check_open()
        return Module(parent_of(self), load(path, source=source, **options), jit, label)

    def import_memory(
        self,
        handle: int,
        nbytes: int,
        *,
        kind: HandleKind | str | None = None,
        dedicated: bool = False,
        label: str | None = None,
    ) -> ExternalMemory:
        """Import a whole allocation of `nbytes`. The caller keeps `handle`, whether or not this succeeds."""
        return ExternalMemory(parent_of(self), handle, nbytes, kind, dedicated, label)

    def import_semaphore(
        self, handle: int, *, timeline: bool = True, kind: HandleKind | str | None = None, label: str | None = None
    ) -> ExternalSemaphore:
        """Import a semaphore or a Direct3D 11 fence. The caller keeps `handle`, whether or not this succeeds."""
        return ExternalSemaphore(parent_of(self), handle, timeline, kind, label)

    def __repr__(self) -> str:
        return f"<{self._name()} {self._kind} on {self._device}{' (closed)' if self.closed else ''}>"

    def _close_steps(self, deadline: Deadline) -> None:
        with suppress(ClosedError), holding(self._record):
            self._record.disown()
            self._native.quiesce(deadline.left)
        trim(self._record)

    def _synchronize_quietly(self) -> None:
        with suppress(Error):  # the waiting thread meets the same error when it synchronizes
            self.synchronize()

    @contextmanager
    def _filling(self, memory: Memory) -> Iterator[Memory]:
        """Free new memory if filling it fails. The fill may be running even so, which is why this trims."""
        try:
            yield memory
        except BaseException as error:
            memory.close()
            if isinstance(error, Error):  # after Ctrl-C, do not wait again
                with suppress(Error):
                    self.trim()
            raise


def parent_of(context: Context) -> Parent:
    """What a context's children, and a bridge, need of it."""
    return Parent(context, context._record, context._native, context._loans, context._stream)


def context_flags(scheduling: str, map_host: bool) -> int:
    """The flags for cuCtxCreate."""
    if not isinstance(scheduling, str) or scheduling not in _SCHEDULING:
        raise ArgumentError(f"scheduling is one of {list(_SCHEDULING)}, not {show(scheduling)}")
    return _SCHEDULING[scheduling] | (_MAP_HOST if map_host else 0)


def _is_primary(context: int, device: int) -> bool:
    _, active = call("cuDevicePrimaryCtxGetState", device)
    if not active:  # retaining it would start it
        return False
    retained = Made()
    try:
        primary = int(retained.by("cuDevicePrimaryCtxRetain", device))
        retained.free("cuDevicePrimaryCtxRelease", device)
    except BaseException:
        _release_primary(retained, device)
        raise
    return primary == context


def _release_primary(retained: Made, device: int) -> None:
    # A reset leaves the count as it was, so ours is still there to give back.
    with suppress(ContextLostError):
        retained.free("cuDevicePrimaryCtxRelease", device)


def _destroy_created(native: Native, made: Made) -> None:
    try:
        native.check_alive()
        made.free("cuCtxDestroy")
    except ContextLostError:
        made.forget()
