"""Closing a bridge. Each step here may be repeated, so that a second `close()` finishes an interrupted one."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._errors import Error
from .._lifetime import Record, close_group, collect, record_of, records
from .._waiting import Deadline
from ..vk import Device
from .order._tracker import Tracker

if TYPE_CHECKING:
    from ..cuda import Context


def check_can_leave(tracker: Tracker, deadline: Deadline) -> None:
    """Wait for the GPU, and raise if closing would still leave something on an adopted device."""
    tracker.send_uploads()
    tracker.drain(deadline)
    collect()
    base = record_of(tracker.queues)
    users = [_tensor(record) for record in records() if record.kind == "exported tensor" and base in record.ancestry()]
    users += {"an open hand-off" for claim in tracker.claims() if not claim.passing}
    users += {"an open recording" for _ in tracker.open_recordings.running()}
    if users:
        raise Error(f"{tracker.record} cannot leave the adopted device while these use it: {', '.join(users)}")


def close_everything(tracker: Tracker, device: Device | None, context: Context | None, deadline: Deadline) -> None:
    """Close what was made through a bridge, wait for its work, and close the sides that it opened itself."""
    close_group(tracker.record)
    tracker.send_uploads()
    try:
        tracker.drain(deadline)
        if context is not None:
            context.close(deadline.left)
        tracker.trim()
    except BaseException:
        if context is not None:
            record_of(context).disown()  # only let go: a later trim frees what is left once the work ends
        raise
    finally:
        if device is not None:
            device.close(deadline.left)
    tracker.core.raise_messages()


def _tensor(record: Record) -> str:
    buffer = record.needs[0]
    made, taken = ("{}:{}".format(*each.origin) for each in (buffer, record))
    return f"an exported tensor of {buffer} ({buffer.nbytes:,} bytes, made at {made}), which was taken at {taken}"
