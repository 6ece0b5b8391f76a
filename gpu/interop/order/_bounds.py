"""Waiting for the GPU to catch up, when as much is in flight as a bridge allows."""

from __future__ import annotations

import math

from ..._errors import WaitTimeoutError
from ..._waiting import Deadline
from ...vk.queues._timeline import Point, awaited_in_vain, wait_for

_PATIENCE = 10.0
"""Seconds that a call with no timeout waits here, while the GPU waits for a value that nobody has submitted."""


def wait_at_bound(point: Point, deadline: Deadline, amount: str, setting: str) -> None:
    """Block until `point`. The work may be waiting for a signal that this very thread means to give later."""
    advice = f"{amount} are in flight, so this call waits for the GPU. To allow more, raise bridge.{setting}"
    while True:
        try:
            return wait_for([point], _PATIENCE if deadline.left == math.inf else deadline.left)
        except WaitTimeoutError as error:
            if deadline.left < math.inf:
                raise WaitTimeoutError(f"{advice} ({error})") from None
        if stuck := awaited_in_vain(point[0].core):
            raise WaitTimeoutError(
                f"{advice}. For {_PATIENCE:g} s the GPU has waited for {stuck[0].record} to reach {stuck[1]}, which "
                "nobody here has submitted: signal that first or, if somebody else will, pass a longer timeout="
            )
