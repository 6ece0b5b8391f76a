"""Living with code that cuts into the library on its own thread: finalizers, signal handlers and Ctrl-C.

Python lets them in when a function starts, when a loop repeats, and just after a call to C has returned. So:

- An assignment followed at once by a call to C is one step, which nothing can split.
- An `except` or `finally` clause always starts, but an `__exit__` written in Python can be skipped whole.
- Any lock may already be held further up the same stack.
"""

from __future__ import annotations

import threading
import warnings
import weakref
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from .._errors import Error

F = TypeVar("F")


class Droppable(Protocol):
    """Something that holds records, and can give them up."""

    def disown(self) -> None:
        """Give it up. May be repeated."""


lock = threading.RLock()
"""Covers every record. It is taken last: inside a device's lock, never around one."""
locks: weakref.WeakSet[threading.RLock] = weakref.WeakSet([lock])

dropped: deque[Droppable] = deque()
"""What the next `collect` gives up. Weak references append themselves here, which runs no Python code."""
requests: dict[int, deque[Callable[[], object]]] = {}
"""For each thread, the closing that it asked for while it held one of our locks."""


def new_lock() -> threading.RLock:
    """A registered lock: a `close()` under it puts off its waiting, and a forked child finds it free."""
    locks.add(made := threading.RLock())
    return made


def holds(one: threading.RLock) -> bool:
    """Whether this thread holds a lock."""
    return one._is_owned()  # type: ignore[attr-defined,no-any-return]


def holds_any_lock() -> bool:
    """Whether this thread is somewhere that must not block."""
    return any(map(holds, list(locks)))


def request(action: Callable[[], object]) -> None:
    """Have this thread call `action` once it holds none of our locks."""
    requests.setdefault(threading.get_ident(), deque()).append(action)


def serve_requests() -> None:
    """Do what this thread has put off, if it now can. Nobody is left to catch an error, so that becomes a warning."""
    thread = threading.get_ident()
    if thread in requests and not holds_any_lock():
        for action in requests.pop(thread, ()):
            try:
                action()
            except Error as error:
                warnings.warn(f"a close() that interrupted another call failed: {error}", ResourceWarning, stacklevel=1)


def to_the_end(action: Callable[[], object]) -> None:
    """Call something that may be repeated, and once more if an interrupt cuts it short."""
    try:
        action()
    except BaseException:
        action()
        raise


class Watch(weakref.ref[Any]):
    """Tells whether a `with` block still runs. Should the block end unnoticed, `on_loss` is called by `collect`."""

    on_loss: Callable[[Watch], object] | None = None
    __hash__, __eq__ = object.__hash__, object.__eq__  # a dead reference has no hash of its own

    def disown(self) -> None:
        if self.on_loss is not None:
            self.on_loss(self)


class Block:
    """A context manager that copes with its `__exit__` being skipped. That method must be decorated with `watched`."""

    _next_watch: Watch | None = None

    def _start_watch(self) -> Watch:
        """For `__enter__`. Where that was called by hand, the block counts as running while this object lives."""
        watch, self._next_watch = self._next_watch, None
        return watch if watch is not None and watch() is not None else Watch(self, dropped.append)


if TYPE_CHECKING:

    def watched(method: F) -> F: ...

else:

    class watched:
        """Decorates a `Block`'s `__exit__`, so that the end of its `with` statement can be noticed.

        The statement looks `__exit__` up first, and keeps the result for just as long as it runs. So each look-up makes
        a new object, and a `Watch` on that object dies with the statement, even if `__exit__` is never called.
        """

        def __init__(self, method):
            self._method = method

        def __get__(self, block, kind=None):
            if block is None:
                return self._method
            leave = partial(self._method, block)
            block._next_watch = Watch(leave, dropped.append)
            return leave
