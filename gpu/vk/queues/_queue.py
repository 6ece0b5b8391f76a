"""A device's queues."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..._lifetime import check_open
from ..driver._api import to_int
from ..steps._commands import CommandBuffer
from ._lane import NativeQueue
from ._semaphore import SemaphoreUse
from ._timeline import Submission

if TYPE_CHECKING:
    from .._device import Device


class Queue:
    """A VkQueue. Made by its device, and usable from any thread."""

    def __init__(self, native: NativeQueue) -> None:
        self._native = native

    @property
    def device(self) -> Device:
        """The device that this belongs to."""
        return self._native.device

    @property
    def family(self) -> int:
        """The queue family's index."""
        return self._native.family

    @property
    def handle(self) -> int:
        """The VkQueue."""
        check_open(self._native.device)
        return to_int(self._native.raw)

    def record(self, *, label: str | None = None) -> CommandBuffer:
        """Start a command buffer for this queue; use it in a `with` block."""
        return CommandBuffer(self._native, label)

    def submit(self, *, waits: Sequence[SemaphoreUse] = (), signals: Sequence[SemaphoreUse] = ()) -> Submission:
        """Wait for and signal semaphores, with no commands between."""
        lane = self._native.own_lane()
        return lane.submit_alone([], lane, waits, signals)

    def __repr__(self) -> str:
        return f"<Queue {self._native.engine.name.lower()}, family {self.family}>"
