"""The two moments after which no driver is called: the interpreter's exit, and a fork."""

from __future__ import annotations

import atexit
import os
import time
from contextlib import suppress

from .._errors import Error
from ._interrupts import locks
from ._records import end, forget_everything, has_ended

_EXIT_TIMEOUT = 5.0


@atexit.register
def _at_exit() -> None:
    """Let the GPU finish, then stop calling drivers. The system reclaims handles; destroying them could only hang."""
    deadline = time.monotonic() + _EXIT_TIMEOUT
    for record in reversed(end("after the interpreter has begun to exit")):
        if record.at_exit:
            with suppress(Error):
                record.at_exit(max(deadline - time.monotonic(), 0.0))


def _after_fork() -> None:
    # Another thread may have held a lock at the fork, and no thread but this one exists now.
    for each in locks:
        each._at_fork_reinit()  # type: ignore[attr-defined]
    end("in a forked child: start workers with multiprocessing's 'spawn' method")
    if has_ended():
        forget_everything()
        _skip_native_exit_handlers()


def _skip_native_exit_handlers() -> None:
    """A driver's handlers wait for threads that a forked child does not have. Python's own cleanup still runs first."""
    import ctypes

    libc = ctypes.CDLL(None)
    if hasattr(libc, "on_exit"):  # whose handlers get the exit status, and run last first
        libc.on_exit(libc._exit, None)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
