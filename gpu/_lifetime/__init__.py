"""Ownership of native handles, written once for both APIs. docs/ownership.md states the rules for users.

Each handle has a `Record`: how to destroy it, which records it needs, and which GPU work still uses it. A `Resource`
is the user's wrapper, and owns one count on its record. A record whose count reaches zero is destroyed as soon as
that is safe and cannot stall, and only then lets go of what it needs. No order of closing can therefore free a handle
that something still depends on.
"""

from . import _process as _process
from ._interrupts import Block, Watch, dropped, lock, new_lock, request, requests, to_the_end, watched
from ._records import (
    Counter,
    Record,
    allocate,
    check_usable,
    close_group,
    closed_error,
    collect,
    hold,
    in_flight,
    make_room,
    records,
    trim,
    trim_closed,
    waiting,
)
from ._resources import CLOSE_TIMEOUT, Resource, check_open, creation, finish, holding, let_go, name_of, record_of

__all__ = [
    "CLOSE_TIMEOUT", "Block", "Counter", "Record", "Resource", "Watch", "allocate", "check_open", "check_usable",
    "close_group", "closed_error", "collect", "creation", "dropped", "finish", "hold", "holding", "in_flight", "let_go",
    "lock", "make_room", "name_of", "new_lock", "record_of", "records", "request", "requests", "to_the_end", "trim",
    "trim_closed", "waiting", "watched",
]  # fmt: skip
