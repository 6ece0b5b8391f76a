"""A device's queues."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..._lifetime import check_open, collect, holding, record_of
from ...work._steps import Engine
from ..driver._api import Raw, to_int, vk
from ..steps._commands import CommandBuffer
from ._lane import Lane, SemaphoreUse
from ._timeline import Submission

if TYPE_CHECKING:
    from .._device import Device


class Queue:
    """A VkQueue. Made by its device, and usable from any thread."""

    def __init__(self, device: Device, raw: Raw, family: int) -> None:
        self._device = device
        self._core = device._core
        self._raw = raw
        self._family = family
        flags = self._core.physical.family_flags[family]
        self._engine = Engine.TRANSFER
        if flags & vk.QUEUE_COMPUTE_BIT:
            self._engine = Engine.GRAPHICS if flags & vk.QUEUE_GRAPHICS_BIT else Engine.COMPUTE
        self._lane: Lane | None = None

    @property
    def device(self) -> Device:
        """The device that this belongs to."""
        return self._device

    @property
    def family(self) -> int:
        """The queue family's index."""
        return self._family

    @property
    def handle(self) -> int:
        """The VkQueue."""
        check_open(self._device)
        return to_int(self._raw)

    def record(self, *, label: str | None = None) -> CommandBuffer:
        """Start a command buffer for this queue; use it in a `with` block."""
        return CommandBuffer(self, label)

    def submit(self, *, waits: Sequence[SemaphoreUse] = (), signals: Sequence[SemaphoreUse] = ()) -> Submission:
        """Wait for and signal semaphores, with no commands between."""
        return self._submit(None, waits, signals)

    def __repr__(self) -> str:
        return f"<Queue {self._engine.name.lower()}, family {self._family}>"

    def _own_lane(self) -> Lane:
        with self._core.lock:
            check_open(self._device)
            if self._lane is None:
                lane = Lane(self, f"{self._engine.name.lower()} queue")
                self._lane, record_of(lane).kept = lane, True
            return self._lane

    def _submit(
        self, commands: CommandBuffer | None, waits: Sequence[SemaphoreUse], signals: Sequence[SemaphoreUse]
    ) -> Submission:
        collect()
        lane = commands._lane if commands else self._own_lane()
        with holding(commands or lane), self._core.lock:
            if commands:
                commands._check_finished()
            self._core.check_not_lost()
            uses = record_of(commands).uses if commands else {}
            raws = [commands._raw] if commands else []
            point = lane.submit_with(raws, {}, waits, signals, lambda point: uses.update([point]))
        self._core.raise_messages()
        return Submission([point])
