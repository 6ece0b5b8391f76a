"""Waiting for the GPU to catch up, when as much is in flight as a bridge allows."""

from __future__ import annotations

from ..._callers import warn
from ..._errors import WaitTimeoutError
from ..._waiting import Deadline
from ...vk.queues._timeline import Point, wait_for

_PATIENCE = 5.0


def wait_at_bound(point: Point, deadline: Deadline, amount: str, setting: str) -> None:
    """Block until `point`. The work may be waiting for this very thread, so a long wait says what to change."""
    advice = f"{amount} are in flight, so this call waits for the GPU. To allow more, raise bridge.{setting}"
    try:
        wait_for([point], min(deadline.left, _PATIENCE))
    except WaitTimeoutError as error:
        if not deadline.left:
            raise WaitTimeoutError(f"{advice} ({error})") from None
        warn(f"{advice}. If that work waits for a signal that this thread gives later, it will never end")
        wait_for([point], deadline.left)
