"""Streams and events, ours and other libraries'."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any, Self

from .._dtypes import whole_number
from .._errors import ArgumentError, show
from .._libcuda import check
from .._lifetime import Record, Resource, collect, creation, holding, name_of
from ._arguments import address
from ._native import DISABLE_TIMING, Native
from ._parent import Parent

if TYPE_CHECKING:
    from ._context import Context

_NON_BLOCKING = 1
_MAX_HANDLE = (1 << 64) - 1


def current_stream(ordinal: int) -> int:
    """PyTorch's current stream if PyTorch has started CUDA, else CuPy's if imported, else the legacy default."""
    torch = sys.modules.get("torch.cuda")
    if torch is not None and getattr(torch, "_initialized", False):
        # The public function builds a Stream object, which takes several microseconds.
        quick = getattr(sys.modules["torch"]._C, "_cuda_getCurrentRawStream", None)
        return quick(ordinal) if quick else torch.current_stream(ordinal).cuda_stream  # type: ignore[no-any-return]
    cupy = sys.modules.get("cupy.cuda")
    return 0 if cupy is None else int(cupy.get_current_stream(ordinal).ptr)


def stream_handle(stream: Any, ordinal: int) -> int:
    """The CUstream of anything that stands for a stream on device `ordinal`. None is the `current_stream`."""
    if stream is None:
        return current_stream(ordinal)
    if type(stream) is int and 0 <= stream <= _MAX_HANDLE:
        return stream
    if isinstance(stream, Stream):
        _check_device(stream._parent.context.device.ordinal, ordinal)
        stream._parent.native.check_alive()
        return stream.handle
    if hasattr(stream, "cuda_stream"):  # PyTorch
        _check_device(getattr(stream, "device_index", -1), ordinal)
        return int(stream.cuda_stream)
    if hasattr(stream, "__cuda_stream__"):
        _check_device(getattr(stream, "device_id", -1), ordinal)
        return _from_protocol(stream)
    if type(stream).__module__.startswith("cupy") and hasattr(stream, "ptr"):  # before CuPy 14
        return int(stream.ptr)
    if hasattr(stream, "__index__") or type(stream).__name__ in ("CUstream", "cudaStream_t", "c_void_p"):
        return address(stream, "a stream handle")
    raise ArgumentError(f"a {type(stream).__name__} is not a stream: pass a handle, or an object with __cuda_stream__")


def stream_in(native: Native, ordinal: int, is_primary: bool, stream: object) -> int:
    """`stream_handle` for one context. Other libraries' current streams belong to the primary context."""
    if stream is None:
        return current_stream(ordinal) if is_primary else 0
    handle = stream_handle(stream, ordinal)
    if isinstance(stream, Stream) and stream._parent.native.id != native.id:
        raise ArgumentError(f"{name_of(stream)} belongs to another context")
    return handle


def _check_device(actual: int, wanted: int) -> None:
    if actual not in (wanted, -1):
        raise ArgumentError(f"that stream is on CUDA device {actual}, and the work is for device {wanted}")


def _from_protocol(stream: Any) -> int:
    described = stream.__cuda_stream__
    if callable(described):  # an early draft of the protocol made it an attribute
        described = described()
    if not isinstance(described, tuple) or len(described) != 2 or described[0] != 0:
        raise ArgumentError(f"{type(stream).__name__}.__cuda_stream__ must give (0, handle), not {show(described)}")
    return whole_number(described[1], "a stream handle")


def ours(stream: object) -> tuple[Stream, ...]:
    """What `holding` must keep of a `stream=` argument: a `Stream`, and nothing for a stream of another library."""
    return (stream,) if isinstance(stream, Stream) else ()


class Stream(Resource):
    """A CUDA stream. Made by `Context.stream` or `Context.borrow_stream`. Closing it lets its work finish."""

    _parent: Parent
    _handle: int

    def _details(self) -> str:
        return f"{self._handle:#x} on device {self._parent.context.device.ordinal}"

    @property
    def context(self) -> Context:
        """The context that this stream runs in."""
        return self._parent.context

    @property
    def handle(self) -> int:
        """The CUstream, valid until this is closed."""
        self._check_open()
        return self._handle

    @property
    def priority(self) -> int:
        """The priority that the driver gave it. Lower numbers run first."""
        native = self._parent.native
        with holding(self), native.bound():
            status = native.raw.scratch.status
            check("cuStreamGetPriority", native.raw.cuStreamGetPriority(self._handle, status))
            return int(status[0])

    @property
    def done(self) -> bool:
        """Whether all its work has ended. Never blocks."""
        native = self._parent.native
        with holding(self), native.bound():
            return native.stream_done(self._handle)

    def synchronize(self, timeout: float | None = None) -> None:
        """Block until the work now in it has ended, or raise WaitTimeoutError."""
        native = self._parent.native
        with holding(self), native.bound():
            native.wait_for_stream(self._handle, timeout, self._name())

    def wait_for(self, other: object, *, event: Event | None = None) -> None:
        """Hold later work on this stream back until `other`, a stream or an `Event`, has done what it has now.

        The host does not wait. Streams are ordered through a pooled event without timing, or through `event`.
        """
        if event is not None:
            if not isinstance(event, Event) or isinstance(other, Event):
                raise ArgumentError("event= takes a gpu.cuda.Event, and only when waiting for a stream")
            self._check_open()
            other = event.record(other)
        native = self._parent.native
        if isinstance(other, Event):
            with holding(self, other), native.bound():
                other._parent.native.check_alive()
                native.enqueue_wait(self._handle, other._handle)
            return
        # An event is recorded in its own context, but any other can wait for it.
        source = other._parent if isinstance(other, Stream) else self._parent
        with holding(self, *ours(other)), source.native.bound(), source.native.pooled_event() as pooled:
            source.native.record(pooled, source.stream(other))
            with native.bound():
                native.enqueue_wait(self._handle, pooled)

    def __cuda_stream__(self) -> tuple[int, int]:
        self._check_open()
        self._parent.native.check_alive()
        return 0, self._handle


class Event(Resource):
    """A point in a stream. Made by `Context.event`."""

    _parent: Parent
    _handle: int
    _timing: bool
    _recorded = False

    def _details(self) -> str:
        return f"{'with' if self._timing else 'without'} timing"

    @property
    def handle(self) -> int:
        """The CUevent, valid until this is closed."""
        self._check_open()
        return self._handle

    @property
    def done(self) -> bool:
        """Whether the work before its last `record` has ended. Never blocks."""
        native = self._parent.native
        with holding(self), native.bound():
            return native.event_done(self._handle)

    def record(self, stream: object = None) -> Self:
        """Stand for the work now in `stream`, and return this event."""
        native = self._parent.native
        with holding(self, *ours(stream)), native.bound():
            native.record(self._handle, self._parent.stream(stream))
        self._recorded = True
        return self

    def wait(self, timeout: float | None = None) -> None:
        """Block until it is `done`, or raise WaitTimeoutError."""
        native = self._parent.native
        with holding(self), native.bound():
            native.wait(lambda: native.event_done(self._handle), timeout, f"the stream before {self._name()}")

    def seconds_since(self, start: Event, timeout: float | None = None) -> float:
        """The GPU's time from `start` to this event. Blocks until both are done."""
        for event in (start, self):
            if not isinstance(event, Event) or not event._timing:
                raise ArgumentError(f"{event!r} does not keep time: make it with context.event(timing=True)")
            if not event._recorded:
                raise ArgumentError(f"{name_of(event)} has not been recorded")
        if start._parent.native.id != self._parent.native.id:
            raise ArgumentError("the two events belong to different contexts")
        native = self._parent.native
        with holding(self, start), native.bound():
            handles = (start._handle, self._handle)
            native.wait(lambda: all(map(native.event_done, handles)), timeout, f"the stream before {self._name()}")
            return native.seconds_between(*handles)


@creation
def new_stream(parent: Parent, priority: int, label: str | None) -> Stream:
    """`Context.stream`."""
    priority = whole_number(priority, "a stream's priority", -(1 << 31), (1 << 31) - 1)
    collect()
    stream, native = Stream(), parent.native
    with Record("CUDA stream", label, needs=[parent.context]) as record, native.bound():
        made = native.freed_by(record, "cuStreamDestroy")
        stream._handle = int(made.by("cuStreamCreateWithPriority", _NON_BLOCKING, priority))
    stream._parent, stream._record = parent, record
    return stream


@creation
def borrow_stream(parent: Parent, stream: object, label: str | None) -> Stream:
    """`Context.borrow_stream`."""
    wrapper = Stream()
    with Record("borrowed CUDA stream", label, needs=[parent.context, *ours(stream)]) as record:
        parent.native.check_alive()
        wrapper._handle = parent.stream(stream)
        record.on_destroy([stream].clear)
    wrapper._parent, wrapper._record = parent, record
    return wrapper


@creation
def new_event(parent: Parent, timing: bool, label: str | None) -> Event:
    """`Context.event`."""
    collect()
    event, native = Event(), parent.native
    with Record("CUDA event", label, needs=[parent.context]) as record, native.bound():
        made = native.freed_by(record, "cuEventDestroy")
        event._handle = int(made.by("cuEventCreate", 0 if timing else DISABLE_TIMING))
    event._parent, event._timing, event._record = parent, timing, record
    return event
