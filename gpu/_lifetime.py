"""Ownership of native handles, written once for both APIs.

Each handle has a `Record`: how to destroy it, which records it needs, and which GPU work still uses it. A `Resource`
is the user's wrapper, and owns one count on its record. A record whose count reaches zero is destroyed as soon as
that is safe and cannot stall, and only then lets go of what it needs. No order of closing can therefore free a handle
that something still depends on. docs/ownership.md states the rules for users.

`lock` is taken last: inside a bridge's or a queue's lock, never around one. Destroy callbacks run under it (stalling
ones excepted), so they take no other lock.
"""

from __future__ import annotations

import atexit
import heapq
import itertools
import os
import sys
import threading
import time
import warnings
import weakref
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, suppress
from types import TracebackType
from typing import Protocol, Self, TypeVar

from ._errors import ClosedError, Error, OutOfMemoryError

T = TypeVar("T")

CLOSE_TIMEOUT = 30.0
"""Seconds that closing a device, context or bridge waits for its work, by default."""

_EXIT_TIMEOUT = 5.0
_MAX_PARKED_BYTES = 1 << 30
_MAX_PARKED_RECORDS = 1024
_PACKAGE = os.path.dirname(__file__) + os.sep


class Counter(Protocol):
    """Something that counts finished GPU work upwards: a timeline semaphore, in practice."""

    def _has_reached(self, value: int) -> bool:
        """Poll. Never raises: on a lost device everything counts as reached."""


lock = threading.RLock()
dropped: deque[Record] = deque()
"""Records whose wrapper was collected. Finalizers append here and do nothing else."""
in_flight: dict[Counter, list[tuple[int, int, Record]]] = {}
"""Unheld records that the GPU still uses: for each counter, a heap of (value, serial, record)."""

_live: dict[int, Record] = {}
_parked: dict[Record, list[Record]] = {}
_parked_bytes = 0
_closed_scopes: set[Record] = set()
_locks: weakref.WeakSet[threading.RLock] = weakref.WeakSet([lock])
_serials = itertools.count(1)
_ended: str | None = None
_used = False


class Record:
    """The counted record of one native handle.

    Make it *before* the handle, so that what it needs cannot go away meanwhile, and use it as a context manager around
    the driver calls: an exception undoes every `on_destroy` so far.
    """

    __slots__ = (
        "_count", "_destroy", "_needs", "at_exit", "group", "kind", "label", "nbytes", "origin", "owned", "quiesce",
        "serial", "stalls", "uses",
    )  # fmt: skip

    def __init__(
        self,
        kind: str,
        label: str | None = None,
        *,
        needs: Iterable[Record | Resource] = (),
        nbytes: int = 0,
        stalls: Record | None = None,
        group: Record | None = None,
    ) -> None:
        """Hold `needs`, of which each `Resource` must be open and each `Record` alive.

        `stalls` marks a handle whose destruction can block, and names its scope (a CUDA context's record): it then
        waits for `trim`. `group` is the record of the bridge that closes this one along with itself.
        """
        global _used
        self.kind = kind
        self.label = label
        self.nbytes = nbytes
        self.stalls = stalls
        self.group = group
        self.owned = True
        self.uses: dict[Counter, int] = {}
        self.quiesce: Callable[[], object] | None = None  # a scope's: waits for all work before stalling destroys
        self.at_exit: Callable[[float], object] | None = None  # waits for the GPU, for at most that many seconds
        self.serial = next(_serials)
        self.origin = _caller()
        self._count = 1
        self._destroy: list[Callable[[], object]] = []
        with lock:
            if _ended:
                raise ClosedError(f"cannot make a {kind} {_ended}")
            self._needs = _hold_all(needs)
            _live[self.serial] = self
            _used = True

    def __str__(self) -> str:
        return f"{self.kind} {self.label!r}" if self.label else self.kind

    def __enter__(self) -> Self:
        with lock:  # its bridge could be closed, and this with it, while the handle is being made
            _hold_all([self])
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        with lock:
            if kind is not None:
                self.stalls = None  # nothing has used the handle yet, and a failed creation must leave nothing behind
                self.disown()
            _release([self])

    @property
    def alive(self) -> bool:
        """Whether anything still holds this record."""
        return self._count > 0

    def on_destroy(self, callback: Callable[[], object]) -> None:
        """Add a step to destruction. Steps run last first, and must not refer to the wrapper."""
        self._destroy.append(callback)

    def need(self, *others: Record | Resource) -> None:
        """Keep more records alive until this one is destroyed."""
        with lock:
            if self._count <= 0:
                raise ClosedError(f"{self} is closed")
            self._needs += _hold_all(others)

    def own(self, other: Resource) -> None:
        """Keep a private wrapper open and alive until this record is destroyed."""
        self.need(other)
        self.on_destroy(other._record.disown)

    def disown(self) -> None:
        """Give up the wrapper's count, once."""
        with lock:
            if self.owned:
                self.owned = False
                _release([self])

    def pending(self) -> tuple[Counter, int] | None:
        """A point that the GPU must still reach before the handle may go."""
        for counter, value in self.uses.items():
            if not counter._has_reached(value):
                return counter, value
        return None

    def ancestry(self) -> set[Record]:
        """This record and all that it needs, directly or not."""
        found, stack = {self}, [self]
        while stack:
            new = set(stack.pop()._needs) - found
            found |= new
            stack += new
        return found


class Resource:
    """A wrapper that owns a record: `close()`, `with`, and a finalizer that only queues the release."""

    _record: Record
    _guard: AbstractContextManager[object] = lock
    """Held while closing. A wrapper whose users check it under a lock of their own, and not by `holding`, sets that."""

    @property
    def label(self) -> str | None:
        """The name that errors, debuggers and `gpu.live_objects()` show."""
        return self._record.label

    @property
    def closed(self) -> bool:
        """Whether this wrapper can no longer be used."""
        return not self._record.owned

    def close(self) -> None:
        """End the use of this object, any number of times. Its handle goes once nothing else needs it."""
        record = self._record
        if not record.owned:
            return
        # The last child of a closed context finishes closing it, which may stall.
        closing = [scope for scope in record.ancestry() if scope.quiesce and not scope.owned] if _closed_scopes else ()
        with self._guard:
            record.disown()
        if dropped or in_flight:
            collect()
        for scope in closing:
            trim(scope)

    def __enter__(self) -> Self:
        self._check_open()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.close()

    def __del__(self, queue: Callable[[Record], None] = dropped.append) -> None:
        record = self.__dict__.get("_record")
        if record is not None and record.owned:
            queue(record)

    def __repr__(self) -> str:
        return f"<{self._name()}{' (closed)' if self.closed else ''}>"

    def __reduce__(self) -> str | tuple[object, ...]:
        raise TypeError(f"{self._name()} owns a native handle, so it cannot be copied or pickled")

    def _name(self) -> str:
        name = type(self).__name__
        return f"{name} {self.label!r}" if self.label else name

    def _check_open(self) -> None:
        if self.closed:
            raise ClosedError(f"{self._name()} cannot be used {_ended}" if _ended else f"{self._name()} is closed")


class holding:
    """Keeps handles alive for the length of a call, whatever other threads close. Raises if one is closed already."""

    __slots__ = ("_held",)

    def __init__(self, *needs: Record | Resource) -> None:
        with lock:
            self._held = _hold_all(needs)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        with lock:
            _release(self._held)


def collect() -> None:
    """Destroy what has been dropped or has finished on the GPU. Polls, and never blocks."""
    if _ended:
        return
    with lock:
        while dropped:
            dropped.popleft().disown()
        for counter, heap in list(in_flight.items()):
            while heap and counter._has_reached(heap[0][0]):
                _release(_retire(heapq.heappop(heap)[2]))
            if not heap:
                in_flight.pop(counter, None)


def trim(scope: Record | None = None) -> None:
    """Also destroy the handles whose destruction can stall: those of `scope` and of closed scopes, or all. Blocks."""
    global _parked_bytes
    collect()
    while not _ended:
        with lock:
            ready = next((s for s in _parked if scope is None or s is scope or not s.owned), None)
            if ready is None:
                return
            batch = _parked.pop(ready)
            _parked_bytes -= sum(record.nbytes for record in batch)
        try:
            if ready.quiesce:
                ready.quiesce()
        except BaseException:
            with lock:
                for record in batch:
                    _park(record, ready)
            raise
        for record in batch:
            freed = _destroy(record)
            with lock:
                _release(freed)
        collect()


def trim_closed() -> None:
    """Finish closing contexts that were dropped, or outlived by a tensor or a block. Blocks if there are any."""
    collect()
    for scope in list(_parked):
        if not scope.owned:
            trim(scope)


def make_room() -> None:
    """What every allocation does first: collect, and trim if too much is waiting for that."""
    if dropped or in_flight:
        collect()
    if _parked and (_parked_bytes > _MAX_PARKED_BYTES or sum(map(len, list(_parked.values()))) > _MAX_PARKED_RECORDS):
        trim()


def allocate(attempt: Callable[[], T], nbytes: int, free_more: Callable[[], object] = trim) -> T:
    """Call `attempt`; if memory runs out, free what is cached or waiting and try once more."""
    make_room()
    with suppress(OutOfMemoryError):
        return attempt()
    free_more()
    try:
        return attempt()
    except OutOfMemoryError as error:
        with lock:
            # Imports and slab slots count bytes that something beneath them counts too.
            held = sum(r.nbytes for r in _live.values() if not any(n.nbytes for n in r.ancestry() - {r}))
        message = f"cannot allocate {nbytes:,} bytes with {held:,} bytes held by this library: {error}"
        raise OutOfMemoryError(message, error.call, error.code) from None


def new_lock() -> threading.RLock:
    """A lock that a forked child finds free, so that it raises where it would otherwise hang."""
    _locks.add(made := threading.RLock())
    return made


def records() -> list[Record]:
    """Every record not yet destroyed, oldest first."""
    with lock:
        return list(_live.values())


def close_group(group: Record, *, since: int = 0) -> None:
    """Close every wrapper that was made through a bridge, or those with a serial above `since`."""
    for record in reversed(records()):
        if record.group is group and record.serial > since:
            record.disown()


def waiting() -> list[tuple[Record, str]]:
    """The records that nothing holds, each with what its destruction waits for."""
    with lock:
        # Copies, because a finalizer of the user's can close something at any allocation.
        on_gpu = list(itertools.chain.from_iterable(in_flight.values()))
        for_trim = list(itertools.chain.from_iterable(_parked.values()))
    return [(each[2], "work in flight") for each in on_gpu] + [(each, "the wait for trim()") for each in for_trim]


def check_usable() -> None:
    """Raise in a forked child or after the exit hook, for driver calls that involve no record."""
    if _ended:
        raise ClosedError(f"the GPU cannot be used {_ended}")


def _caller() -> tuple[str, int]:
    frame = sys._getframe(2)
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def _hold_all(needs: Iterable[Record | Resource]) -> list[Record]:
    held = []
    for need in needs:
        if isinstance(need, Resource):
            need._check_open()
            need = need._record
        elif need._count <= 0 or _ended:
            raise ClosedError(f"{need} cannot be used {_ended}" if _ended else f"{need} is closed")
        held.append(need)
    for record in held:
        record._count += 1
    return held


def _release(stack: list[Record]) -> None:
    while stack and not _ended:
        record = stack.pop()
        record._count -= 1
        if record._count == 0:
            stack += _retire(record)
        elif record.quiesce and not record.owned:
            _closed_scopes.add(record)


def _retire(record: Record) -> list[Record]:
    """Destroy an unheld record, or queue it. Returns the records that it let go of."""
    point = record.pending()
    if point is not None:
        heapq.heappush(in_flight.setdefault(point[0], []), (point[1], record.serial, record))
        return []
    if record.stalls is not None:
        _park(record, record.stalls)
        return []
    return _destroy(record)


def _park(record: Record, scope: Record) -> None:
    global _parked_bytes
    _parked.setdefault(scope, []).append(record)
    _parked_bytes += record.nbytes


def _destroy(record: Record) -> list[Record]:
    while record._destroy:
        try:
            record._destroy.pop()()
        except Error as error:
            warnings.warn(f"destroying {record} failed, so it is leaked: {error}", ResourceWarning, stacklevel=1)
    with lock:
        del _live[record.serial]
        _closed_scopes.discard(record)
        freed, record._needs = record._needs, []
    return freed


def _end(reason: str) -> None:
    global _ended
    _ended = reason
    for record in list(_live.values()):
        record.owned = False


def _after_fork() -> None:
    # Another thread may have held a lock at the fork, and no thread but this one exists now.
    for each in _locks:
        each._at_fork_reinit()  # type: ignore[attr-defined]
    if _used:
        _end("in a forked child: start workers with multiprocessing's 'spawn' method")
        for table in (_live, _parked, in_flight, dropped):
            table.clear()
        _skip_native_exit_handlers()


def _skip_native_exit_handlers() -> None:
    """A driver's handlers wait for threads that a forked child does not have. Python's own cleanup still runs first."""
    import ctypes

    libc = ctypes.CDLL(None)
    if hasattr(libc, "on_exit"):  # whose handlers get the exit status, and run last first
        libc.on_exit(libc._exit, None)


@atexit.register
def _at_exit() -> None:
    """Let the GPU finish, then stop calling drivers. The system reclaims handles; destroying them could only hang."""
    if _ended:
        return
    _end("after the interpreter has begun to exit")
    deadline = time.monotonic() + _EXIT_TIMEOUT
    for record in reversed(list(_live.values())):
        if record.at_exit:
            with suppress(Error):
                record.at_exit(max(deadline - time.monotonic(), 0.0))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
