"""Records, their counts, and the queues in which they wait to be destroyed.

A record is held by its owner, by the records that need it, and by the blocks that `hold` it. Its count is the number of
those holders. Every change raises a count before it adds a holder, and removes a holder before it lowers a count. So an
interrupt can leave a count too high but never too low, and `_Repair` then counts the holders again.

When a count reaches zero, the record waits in `in_flight` if the GPU still uses it. If destroying it can stall, it is
then parked until a `trim`, under its scope: the record of its CUDA context. All other destroy callbacks run under
`lock`, so they take no other lock.
"""

from __future__ import annotations

import collections
import heapq
import itertools
import warnings
import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial, wraps
from threading import get_ident
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeVar, cast

from .._callers import caller
from .._errors import ClosedError, Error, OutOfMemoryError
from ._interrupts import Watch, dropped, holds, lock, request, requests, serve_requests

if TYPE_CHECKING:
    from ._resources import Resource

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

_MAX_PARKED_BYTES = 1 << 30
_MAX_PARKED_RECORDS = 1024


class Counter(Protocol):
    """Something that counts finished work upwards: a timeline semaphore, in practice."""

    def has_reached(self, value: int) -> bool:
        """Poll. Never raises: on a lost device everything counts as reached."""


in_flight: dict[Counter, list[tuple[int, int, Record]]] = {}
"""Unheld records that the GPU still uses: for each counter, a heap of (value, serial, record)."""
serials = itertools.count(1)

_live: dict[int, Record] = {}
_holds: dict[Watch, list[Record]] = {}
_parked: dict[Record, list[Record]] = {}
"""For each scope, the unheld records that wait for a trim."""
_parked_bytes = 0
_just_parked: set[Record] = set()
"""The closed scopes under which something has been parked, since `giving_up` last looked."""
_being_trimmed: dict[object, list[Record]] = {}
_ended: str | None = None
"""Why no driver may be called any more, as the end of a sentence."""
_used = False
_drop = dropped.append  # one bound method for all records, since more objects make garbage collection slower


def _bookkeeping(function: F) -> F:
    """Run under the lock, and ask for a repair if anything but one of our own refusals cuts it short."""

    @wraps(function)
    def locked(*arguments: Any) -> Any:
        try:
            with lock:
                return function(*arguments)
        except ClosedError:
            raise
        except BaseException:
            dropped.append(_REPAIR)
            raise
        finally:
            if requests:
                serve_requests()

    return cast(F, locked)


class Record:
    """The counted record of one native handle.

    Make it *before* the handle, so that what it needs cannot go away meanwhile, and use it as a context manager around
    the driver calls: an exception undoes every `on_destroy` so far.
    """

    __slots__ = (
        "_counted", "_destroy", "_owner", "at_exit", "calls", "count", "group", "kept", "kind", "label", "nbytes",
        "needs", "origin", "owned", "quiesce", "serial", "stalls", "thread", "uses", "waited",
    )  # fmt: skip
    _DEPTH = 2
    """How many stack frames are certainly the library's own. The search for the user's line skips them."""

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
        self.kind = kind
        self.label = label
        self.nbytes = nbytes
        self.stalls = stalls
        self.group = group
        self.owned = True  # whether its wrapper is still open
        self._counted = True  # whether the wrapper still counts as a holder, which can be so for a while after a close
        self.kept = False  # whether the library has stored it, so that it outlives a creation that fails
        self.waited = False  # whether a close() has finished waiting for its work
        self.count = 1
        self.calls = 0  # a cheaper hold for hot paths, which add one to it and only then check `owned`
        self.uses: dict[Counter, int] = {}
        self.quiesce: Callable[[], object] | None = None  # a scope's: waits for all work before stalling destroys
        self.at_exit: Callable[[float], object] | None = None  # waits for the GPU, for at most that many seconds
        self.origin = caller(self._DEPTH)
        self.thread = get_ident()
        self._owner: _Owner | None = None
        self._destroy: list[Callable[[], object]] = []
        self._register(needs)

    def __str__(self) -> str:
        return f"{self.kind} {self.label!r}" if self.label else self.kind

    def __enter__(self) -> Self:
        self.calls += 1  # its bridge could be closed, and this with it, while the handle is being made
        if self.count <= 0:
            self.calls -= 1
            raise ClosedError(f"{self} is closed")
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.calls -= 1
        if kind is not None:
            self.stalls = None  # nothing has used the handle yet, and a failed creation must leave nothing behind
            self.disown()
        if self.group is not None and not self.group.owned:
            request(trim_closed)  # its bridge was closed meanwhile, and had to leave this behind

    @property
    def alive(self) -> bool:
        """Whether anything still holds this record."""
        return self.count > 0

    def on_destroy(self, callback: Callable[[], object], *, repeatable: bool = False) -> None:
        """Add a step to destruction. Steps run last first, and must not refer to the wrapper.

        After an interrupt, a `repeatable` step is run again, and any other is taken as done.
        """
        self._destroy.append(_Repeatable(callback) if repeatable else callback)

    def belongs_to(self, owner: object) -> None:
        """Queue the release for when `owner` is collected. The first owner stands: later ones are its views."""
        if self._owner is None and self._counted:
            reference = _Owner(owner, _drop)
            reference.record = self
            self._owner = reference

    @_bookkeeping
    def need(self, *others: Record | Resource) -> None:
        """Keep more records alive until this one is destroyed."""
        if self.count <= 0:
            raise ClosedError(f"{self} is closed")
        self.needs += _count_up(others)

    @_bookkeeping
    def own(self, other: Resource) -> None:
        """Keep a private wrapper open and alive until this record is destroyed."""
        self.need(other)
        self.on_destroy(other._record.disown, repeatable=True)
        other._record.kept = True

    def give_up(self) -> None:
        """`disown` for a caller who has the lock already, as `giving_up` does."""
        self.owned = False
        if self._counted:
            self._counted, self._owner = False, None
            _count_down([self])

    disown = _bookkeeping(give_up)
    """Give up the wrapper's count, once."""

    def pending(self) -> tuple[Counter, int] | None:
        """A point that the GPU, or a call, must still reach before the handle may go."""
        if self.calls:
            return self, 0
        for counter, value in self.uses.items():
            if not counter.has_reached(value):
                return counter, value
        return None

    def has_reached(self, value: int) -> bool:
        """As a `Counter`: whether its calls have ended."""
        return not self.calls

    def ancestry(self) -> set[Record]:
        """This record and all that it needs, directly or not."""
        found, stack = {self}, [self]
        while stack:
            new = set(stack.pop().needs) - found
            found |= new
            stack += new
        return found

    @_bookkeeping
    def _register(self, needs: Iterable[Record | Resource]) -> None:
        global _used
        if _ended:
            raise ClosedError(f"cannot make a {self.kind} {_ended}")
        if self.group is not None and not self.group.owned:
            raise ClosedError(f"{self.group} is closed")
        self.serial = next(serials)
        self.needs = _count_up(needs)
        _live[self.serial] = self
        _used = True

    def _run_callbacks(self) -> None:
        steps = self._destroy
        while steps:
            callback = steps[-1]
            repeatable = type(callback) is _Repeatable
            if not repeatable:
                del steps[-1]
            try:
                callback()
            except Error as error:
                warnings.warn(f"destroying {self} failed, so it is leaked: {error}", ResourceWarning, stacklevel=1)
            if repeatable:
                del steps[-1]


class _Repeatable(partial[object]):
    """A step of destruction that is run again after an interrupt."""

    __slots__ = ()


class _Owner(weakref.ref[Any]):
    """Notices that a wrapper was collected. A `__del__` would do, but Python swallows a Ctrl-C that lands in one."""

    __slots__ = ("record",)
    record: Record

    def disown(self) -> None:
        self.record.disown()


class _Repair:
    """Counts every record's holders again after an interrupt, and retires those that have none."""

    def disown(self) -> None:
        global _parked_bytes
        live = records()
        counts = collections.Counter(itertools.chain(*(record.needs for record in live), *_holds.values()))
        for record in live:
            record.count = counts[record] + record._counted
        _parked_bytes = sum(record.nbytes for parked in _parked.values() for record in parked)
        queued = {record for record, _ in waiting()}.union(*_being_trimmed.values())
        for record in [record for record in live if not record.count and record not in queued]:
            _count_down(_retire(record))


_REPAIR = _Repair()


@_bookkeeping
def hold(watch: Watch, needs: Iterable[Record | Resource]) -> None:
    """Keep `needs` alive until `release`, or until the watched block has ended. Raises if one is closed already."""
    watch.on_loss = release
    held = _count_up(needs)
    _holds.setdefault(watch, []).extend(held)


@_bookkeeping
def release(watch: Watch) -> None:
    """End a `hold`. May be repeated."""
    _count_down(_holds.pop(watch, []))


@_bookkeeping
def giving_up(lower_counts: Callable[[], object]) -> list[Record]:
    """Call something that lowers counts. Returns the closed scopes that it has left in need of a trim."""
    _just_parked.clear()
    if not _ended:
        lower_counts()
    return list(_just_parked)


def collect() -> None:
    """Destroy what has been dropped or has finished on the GPU. Polls, and blocks only for this thread's `requests`."""
    if not _ended and not holds(lock):
        if dropped or in_flight:
            collect_now()
        if requests:
            serve_requests()


@_bookkeeping
def collect_now() -> None:
    """The part of `collect` that runs under the lock."""
    for counter, heap in list(in_flight.items()):
        while heap and counter.has_reached(heap[0][0]):
            _count_down(_retire(heapq.heappop(heap)[2]))
        if not heap:
            del in_flight[counter]
    while dropped:  # last, since destroying can drop more
        dropped[0].disown()
        dropped.popleft()


def trim(scope: Record | None = None) -> None:
    """Also destroy the handles whose destruction can stall: those of `scope` and of closed scopes, or all. Blocks."""
    collect()
    while not _ended and _trim_one_scope(scope):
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
            held = sum(r.nbytes for r in records() if not any(n.nbytes for n in r.ancestry() - {r}))
        message = f"cannot allocate {nbytes:,} bytes with {held:,} bytes held by this library: {error}"
        raise OutOfMemoryError(message, error.call, error.code) from None


def records() -> list[Record]:
    """Every record not yet destroyed, oldest first."""
    return list(_live.values())


def close_group(group: Record) -> None:
    """Close a bridge's record, after which none joins its group, and then every wrapper made through it."""
    group.disown()
    for record in reversed(records()):
        if record.group is group:
            record.disown()


def waiting() -> list[tuple[Record, str]]:
    """The records that nothing holds, each with what its destruction waits for."""
    with lock:
        on_gpu = [(entry[2], "work in flight") for heap in in_flight.values() for entry in heap]
        return on_gpu + [(record, "the wait for trim()") for parked in _parked.values() for record in parked]


def check_usable() -> None:
    """Raise in a forked child or after the exit hook, for driver calls that involve no record."""
    if _ended:
        raise ClosedError(f"the GPU cannot be used {_ended}")


def closed_error(name: object) -> ClosedError:
    """The error for using something that is closed."""
    return ClosedError(f"{name} cannot be used {_ended}" if _ended else f"{name} is closed")


def end(reason: str) -> list[Record]:
    """Stop calling drivers for good, if any was ever called. Returns the records that this closes."""
    global _ended
    if _ended or not _used:
        return []
    _ended = reason
    for record in (live := records()):
        record.owned = False
    return live


def has_ended() -> bool:
    """Whether `end` has taken effect."""
    return _ended is not None


def forget_everything() -> None:
    """For a forked child, whose records describe the parent's handles."""
    for table in (_live, _holds, _parked, in_flight, dropped, requests):
        table.clear()


def _trim_one_scope(scope: Record | None) -> bool:
    ticket = object()
    try:
        ready = _take_parked(scope, ticket)
        if ready is None:
            return False
        if ready.quiesce:
            ready.quiesce()
        for record in _being_trimmed[ticket]:
            record._run_callbacks()
            with lock:
                _count_down(_forget(record))
        return True
    except BaseException:
        _being_trimmed.pop(ticket, None)
        dropped.append(_REPAIR)  # which parks the rest again
        raise
    finally:
        _being_trimmed.pop(ticket, None)


def _take_parked(scope: Record | None, ticket: object) -> Record | None:
    global _parked_bytes
    with lock:
        for ready in _parked:
            if scope is None or ready is scope or not ready.owned:
                _being_trimmed[ticket] = parked = _parked.pop(ready)
                _parked_bytes -= sum([record.nbytes for record in parked])
                return ready
    return None


def _count_up(needs: Iterable[Record | Resource]) -> list[Record]:
    held = []
    for need in needs:
        if not isinstance(need, Record):
            need._check_open()
            need = need._record
        elif need.count <= 0 or _ended:
            raise closed_error(need)
        held.append(need)
    for record in held:
        record.count += 1
    return held


def _count_down(stack: list[Record]) -> None:
    while stack and not _ended:
        record = stack.pop()
        record.count -= 1
        if record.count == 0:
            stack += _retire(record)


def _retire(record: Record) -> list[Record]:
    """Destroy an unheld record, or queue it. Returns the records that it let go of."""
    global _parked_bytes
    point = record.pending()
    if point is not None:
        heapq.heappush(in_flight.setdefault(point[0], []), (point[1], record.serial, record))
        return []
    if record.stalls is not None:
        _parked.setdefault(record.stalls, []).append(record)
        _parked_bytes += record.nbytes
        if not record.stalls.owned:
            _just_parked.add(record.stalls)
        return []
    record._run_callbacks()
    return _forget(record)


def _forget(record: Record) -> list[Record]:
    _just_parked.discard(record)
    del _live[record.serial]
    freed, record.needs = record.needs, []
    return freed
