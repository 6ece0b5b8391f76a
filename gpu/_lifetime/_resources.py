"""The wrappers that own records, and the ways in which a call makes, holds and closes them."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from functools import partial, wraps
from threading import get_ident
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

from .._errors import ClosedError, Error, WaitTimeoutError
from .._waiting import Deadline
from ._interrupts import Block, Watch, dropped, holds, holds_any_lock, lock, request, requests, watched
from ._records import (
    Record,
    closed_error,
    collect,
    collect_now,
    giving_up,
    has_ended,
    hold,
    in_flight,
    records,
    release,
    serials,
    trim,
    trim_closed,
)

F = TypeVar("F", bound=Callable[..., Any])

CLOSE_TIMEOUT = 30.0
"""Seconds that closing a device, context or bridge waits for its work, by default."""


class _TakesOwnership:
    """Makes a wrapper the owner of the record that it is given. Without `__get__`, reading stays a plain look-up."""

    def __set__(self, wrapper: Resource, record: Record) -> None:
        wrapper.__dict__["_record"] = record
        record.belongs_to(wrapper)


class Resource:
    """A wrapper that owns a record. It has `close()` and `with`, and dropping it only queues the release."""

    if TYPE_CHECKING:
        _record: Record
    else:
        _record = _TakesOwnership()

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
        if holds(lock):  # a finalizer or a signal handler has cut into our bookkeeping
            record.owned = False
            dropped.append(record)
        else:
            finish(record.give_up)

    def __enter__(self) -> Self:
        self._check_open()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<{' '.join(filter(None, [self._name(), self._details(), '(closed)' * self.closed]))}>"

    def __reduce__(self) -> str | tuple[object, ...]:
        raise TypeError(f"{self._name()} owns a native handle, so it cannot be copied or pickled")

    def _name(self) -> str:
        name = type(self).__name__
        return f"{name} {self.label!r}" if self.label else name

    def _details(self) -> str:
        """What the repr says after the name. It calls no driver, since the object may be closed."""
        return ""

    def _check_open(self) -> None:
        if self.closed:
            raise closed_error(self._name())

    def _is_interrupting(self) -> bool:
        """Whether this thread is in the middle of something that closing would wait for."""
        return holds_any_lock()

    def _close_waiting(self, steps: Callable[[Deadline], None], timeout: float | None) -> None:
        """`close`, for what waits for the GPU. `steps` disown the record, and must bear being repeated.

        Each further `close()` runs them again, until one run has closed the object without being interrupted.
        """
        record, deadline = self._record, Deadline(timeout)
        if record.waited or has_ended():
            collect()
        elif self._is_interrupting():
            record.owned = False
            for each in records():
                each.owned &= each.group is not record
            request(partial(self._close_waiting, steps, timeout))
        else:
            try:
                steps(deadline)
            except Error:
                record.waited = not record.owned
                raise
            record.waited = True


def record_of(resource: Resource) -> Record:
    """The record that a resource owns, or shares with what it is a view of."""
    return resource._record


def name_of(resource: Resource) -> str:
    """A resource's class and label, for messages."""
    return resource._name()


def check_open(resource: Resource) -> None:
    """Raise `ClosedError` if a resource is closed."""
    resource._check_open()


class holding(Block):
    """Keeps handles alive for a block, whatever is closed meanwhile. Raises on entry if one is closed already."""

    def __init__(self, *needs: Record | Resource) -> None:
        self._needs = needs

    def __enter__(self) -> Watch:
        """The result is for `hold`, should the block come to need more."""
        self._watch = watch = self._start_watch()
        hold(watch, self._needs)
        return watch

    @watched
    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind in (WaitTimeoutError, KeyboardInterrupt):  # `let_go` may block, which this caller does not want
            release(self._watch)
        else:
            let_go(self._watch)
        del self._watch


def let_go(watch: Watch) -> None:
    """End a `hold`, and destroy whatever was closed meanwhile. May block, as `finish` does."""
    finish(partial(release, watch))


def finish(lower_counts: Callable[[], object] = collect_now) -> None:
    """Call `lower_counts`, and collect. If that frees a closed context's child, trim that context, which blocks."""
    for scope in giving_up(lower_counts):
        request(partial(trim, scope))
    if dropped or in_flight or requests:
        collect()


def creation(function: F) -> F:
    """Decorates a call that makes records. If it fails at any point, they are closed, except those that are `kept`."""

    @wraps(function)
    def create(*arguments: Any, **keywords: Any) -> Any:
        start = next(serials)
        try:
            return function(*arguments, **keywords)
        except BaseException as error:
            _abandon(start)
            if isinstance(error, ClosedError):  # a close() may have had to leave those records behind
                request(trim_closed)
            raise
        finally:
            if dropped or requests:
                collect()

    return cast(F, create)


def _abandon(start: int) -> None:
    thread = get_ident()
    for record in itertools.takewhile(lambda record: record.serial > start, reversed(records())):
        if record.thread == thread and not record.kept:
            record.calls = 0
            record.disown()
    collect()
