"""What this package has enqueued on some memory, for those who read it next or want to let go of it.

Streams belong to the caller and may be destroyed at any time, so work is remembered by an event and not by its stream.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable

from .._errors import Error
from .._lifetime import Record, lock
from ._native import Native
from ._raw import ffi

_MAX_STREAMS = 32
_RELAXED_CAPTURE = 2


class Mark:
    """The point that a stream had got to. Its event returns to the pool when nothing refers to the mark."""

    __slots__ = ("__weakref__", "event", "native")

    def __init__(self, native: Native, stream: int) -> None:
        self.native = native
        self.event = native.event_for(self)
        native.record(self.event, stream)

    def passed(self) -> bool:
        """Poll, under the lifetime lock. Safe while a graph is being captured; on a lost context all has passed."""
        native = self.native
        if native.released:
            return True
        mode = ffi().new("int *", _RELAXED_CAPTURE)
        exchange = native.raw.cuThreadExchangeStreamCaptureMode
        try:
            with native.bound():
                failed = exchange(mode)
                try:
                    return native.event_done(self.event)
                finally:
                    if not failed:
                        exchange(mode)
        except Error:
            return True


class History:
    """The last use of some memory on each stream."""

    __slots__ = ("_marks",)

    def __init__(self) -> None:
        self._marks: dict[int, Mark] = {}

    def add(self, stream_id: int, mark: Mark) -> None:
        """Note a use. The caller holds the lifetime lock."""
        if len(self._marks) >= _MAX_STREAMS and stream_id not in self._marks:
            self._marks = {key: old for key, old in self._marks.items() if not old.passed()}
        self._marks[stream_id] = mark

    def precede(self, native: Native, stream: int) -> None:
        """Hold `stream` back until every use so far has ended. A capture cannot wait for work outside it."""
        if self._marks and not native.is_capturing(stream):
            own = native.stream_id(stream)
            with lock:
                for stream_id, mark in self._marks.items():
                    if stream_id != own and not mark.native.released:
                        native.enqueue_wait(stream, mark.event)


class Loans:
    """Counts finished work that used other libraries' tensors, so that their records can outlast it."""

    def __init__(self) -> None:
        self._pending: deque[Mark] = deque()
        self._finished = 0

    def extend(self, records: Iterable[Record], mark: Mark) -> None:
        """Keep `records` until `mark`. The caller holds them, and the lifetime lock."""
        self.has_reached(self._finished + 2)  # drops up to two finished marks for each new one, so none pile up
        self._pending.append(mark)
        for record in records:
            record.uses[self] = self._finished + len(self._pending)

    def has_reached(self, value: int) -> bool:
        while self._finished < value and self._pending and self._pending[0].passed():
            self._pending.popleft()
            self._finished += 1
        return self._finished >= value
