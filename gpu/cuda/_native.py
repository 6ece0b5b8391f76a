"""A CUcontext as the driver sees it: making it current, noticing that it is gone, and waiting for its work.

Destroy callbacks may refer to a `Native`, which owns no record, but not to the `Context` that wraps it.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

from .._errors import ContextLostError, CudaError, WaitTimeoutError
from .._libcuda import NOT_READY, Made, call, check, failure
from .._lifetime import Record, lock
from .._waiting import Deadline, poll
from ._raw import ffi, raw

DISABLE_TIMING = 2
_CAPTURE_UNSUPPORTED = 900
_CAPTURE_IMPLICIT = 906
_GONE = (4, 201, 709)  # CUDA_ERROR_DEINITIALIZED, CUDA_ERROR_INVALID_CONTEXT and CUDA_ERROR_CONTEXT_IS_DESTROYED
_SPIN_SECONDS = {"spin": math.inf, "blocking": 0.0}


class Native:
    """A CUcontext until its next reset. A reset keeps the handle and changes the id, so only the id is trusted.

    Any thread may call. Methods that take a stream or an event need the context to be current.
    """

    def __init__(self, handle: int, name: str, scheduling: str) -> None:
        self.raw = raw()
        self.handle = handle
        self.name = name
        self.released = False
        self.spare_events: list[int] = []
        self._events: list[Made] = []
        self._lent_events: dict[weakref.ref[object], int] = {}
        self._unused: list[weakref.ref[object]] = []
        self._scratch = self.raw.scratch
        self._spin = _SPIN_SECONDS.get(scheduling, 0.001)
        self._latest_id = word = ffi().new("uint64_t *")  # threads can share it: they all ask the same question
        check("cuCtxGetId", self.raw.cuCtxGetId(handle, word))
        self.id: int = word[0]

    def check_alive(self) -> None:
        """Raise ContextLostError if the context was reset or destroyed. Needs no current context."""
        code = self.raw.cuCtxGetId(self.handle, self._latest_id)
        if code or self._latest_id[0] != self.id:
            self._raise_lost(code)

    def _raise_lost(self, code: int) -> NoReturn:
        if code and code not in _GONE:
            raise failure("cuCtxGetId", code)
        message = f"{self.name} was reset or destroyed by other code, with all it held: open a new context"
        raise ContextLostError(message, "cuCtxGetId", code or _GONE[-1])

    def enter(self) -> bool:
        """Make the context current, and say whether that took a push."""
        word = self._scratch.word
        # The current context's id shows, in one call, both that it is this one and that it is alive.
        if not self.raw.cuCtxGetId(0, word) and word[0] == self.id:
            return False
        self.push()
        return True

    def enter_unless_capturing(self, stream: int) -> bool | None:
        """`enter`, for work on `stream`. If that `is_capturing`, nothing is entered and the result is None."""
        raw, (word, status) = self.raw, self._scratch.word_and_status
        current = not raw.cuCtxGetId(0, word) and word[0] == self.id
        if current and not (raw.cuStreamIsCapturing(stream, status) or status[0]):
            return False
        if not current:
            self.push()
        capturing = True
        try:
            capturing = self.is_capturing(stream)
        finally:
            self.leave(capturing and not current)
        return None if capturing else not current

    def push(self) -> None:
        """Put the context on this thread's stack."""
        self.check_alive()
        if code := self.raw.cuCtxPushCurrent(self.handle):
            raise failure("cuCtxPushCurrent", code)

    def leave(self, pushed: bool) -> None:
        """Restore what was current before `enter`."""
        if pushed and (code := self.raw.cuCtxPopCurrent(self._scratch.word)):
            raise failure("cuCtxPopCurrent", code)

    def bound(self) -> Bound:
        """`enter` and `leave` around a block."""
        return Bound(self)

    def freed_by(self, record: Record, name: str) -> Made:
        """Room for a handle that `record` frees with the call `name`, unless the context is gone by then."""
        made = Made()

        def free() -> None:
            if made:
                with suppress(ContextLostError), self.bound():
                    made.free(name)

        record.on_destroy(free, repeatable=True)
        return made

    def stream_id(self, stream: int) -> int:
        """A number that, unlike the handle, no other stream of this process ever has."""
        word = self._scratch.word
        if code := self.raw.cuStreamGetId(stream, word):
            raise failure("cuStreamGetId", code)
        return word[0]  # type: ignore[no-any-return]

    def is_capturing(self, stream: int) -> bool:
        """Whether work on `stream` goes into a graph, or would break the capture of one."""
        status = self._scratch.status
        code = self.raw.cuStreamIsCapturing(stream, status)
        if code and code != _CAPTURE_IMPLICIT:  # that is the legacy stream, while another captures
            raise failure("cuStreamIsCapturing", code)
        return bool(code or status[0])

    def copy(self, dst: int, src: int, nbytes: int, stream: int) -> None:
        """Enqueue a copy between any two addresses."""
        if nbytes and (code := self.raw.cuMemcpyAsync(dst, src, nbytes, stream)):
            raise failure("cuMemcpyAsync", code)

    def take_event(self) -> int:
        """An event without timing. Append it to `spare_events` afterwards."""
        try:
            return self._lent_events.pop(self._unused.pop()) if self._unused else self.spare_events.pop()
        except IndexError:
            self._events.append(made := Made())
        return int(made.by("cuEventCreate", DISABLE_TIMING))

    def event_for(self, user: object) -> int:
        """An event without timing, which returns to the pool when `user` is collected."""
        event = self._lent_events[weakref.ref(user, self._unused.append)] = self.take_event()
        return event

    @contextmanager
    def pooled_event(self) -> Iterator[int]:
        """Borrow an event. A stream's wait takes a snapshot of it, so it can go back as soon as that is enqueued."""
        event = self.take_event()
        try:
            yield event
        finally:
            self.spare_events.append(event)

    def record(self, event: int, stream: int) -> None:
        """Make `event` stand for the work now in `stream`."""
        check("cuEventRecord", self.raw.cuEventRecord(event, stream))

    def enqueue_wait(self, stream: int, event: int) -> None:
        """Hold `stream` back until `event`."""
        check("cuStreamWaitEvent", self.raw.cuStreamWaitEvent(stream, event, 0))

    def order(self, *, first: int, then: int) -> None:
        """Hold the stream `then` back until the work now in the stream `first` has ended."""
        with self.pooled_event() as event:
            self.record(event, first)
            self.enqueue_wait(then, event)

    def event_done(self, event: int) -> bool:
        """Poll an event."""
        return _ready("cuEventQuery", self.raw.cuEventQuery(event))

    def seconds_between(self, start: int, end: int) -> float:
        """The time from one finished event to another. Needs no current context."""
        with self.bound():
            return float(call("cuEventElapsedTime", start, end)) / 1000

    def stream_done(self, stream: int) -> bool:
        """Poll a stream."""
        return _ready("cuStreamQuery", self.raw.cuStreamQuery(stream))

    def wait(self, done: Callable[[], bool], timeout: float | None, what: str) -> None:
        """Block until `done`, as the context's scheduling flag asks."""
        if not poll(done, timeout, self._spin):
            raise WaitTimeoutError(f"{what} still has work to do after {timeout:.3g} s")

    def wait_for_stream(self, stream: int, timeout: float | None, what: str) -> None:
        """Block until the work now in `stream` has ended."""
        if self.is_capturing(stream):
            message = f"{what} cannot be waited for while a graph is being captured: end the capture first"
            raise CudaError(message, "cuStreamIsCapturing", _CAPTURE_UNSUPPORTED)
        Deadline(timeout)
        if not self.stream_done(stream):
            with self.pooled_event() as event:  # the stream itself might never be idle, if other threads feed it
                self.record(event, stream)
                self.wait(lambda: self.event_done(event), timeout, what)
            if not self.stream_done(stream):
                return
        check("cuStreamSynchronize", self.raw.cuStreamSynchronize(stream))  # prints what kernels have printed

    def drain(self, timeout: float | None) -> None:
        """Poll until the work now in the context has ended. Does nothing if the driver cannot, as before 12.5."""
        record_all = self.raw.cuCtxRecordEvent
        if record_all is not None:
            with self.bound(), self.pooled_event() as event:
                if not record_all(self.handle, event):  # a real fault is for cuCtxSynchronize to report
                    self.wait(lambda: self.event_done(event), timeout, self.name)

    def synchronize(self, timeout: float | None) -> None:
        """Block until the work of every stream has ended."""
        with self.bound():
            self.drain(timeout)
            call("cuCtxSynchronize")

    def quiesce(self, timeout: float | None = None) -> None:
        """`synchronize`, for closing: a lost context has no work left, and a close may be repeated after `release`."""
        if not self.released:
            with suppress(ContextLostError):
                self.synchronize(timeout)

    def release(self) -> None:
        """Destroy the pooled events. Nothing uses the context after this."""
        with lock:
            self.released = True
        if any(self._events):
            with suppress(ContextLostError), self.bound():
                for event in self._events:
                    event.free("cuEventDestroy")


class Bound:
    """Keeps a context current for a block."""

    __slots__ = ("_native", "_pushed")

    def __init__(self, native: Native) -> None:
        self._native = native

    def __enter__(self) -> None:
        self._pushed = self._native.enter()

    def __exit__(self, *_: object) -> None:
        self._native.leave(self._pushed)


def _ready(name: str, code: int) -> bool:
    if code and code != NOT_READY:
        raise failure(name, code)
    return not code
