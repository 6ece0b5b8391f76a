"""One signaller on a queue: its timeline, its command buffers and its submissions."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, TypeAlias

from ..._errors import ArgumentError, show
from ..._lifetime import Resource, creation, holding
from ..driver._api import Raw, new, vk
from ._pools import CommandPools
from ._semaphore import Semaphore, own_timeline
from ._timeline import Point, Timeline

if TYPE_CHECKING:
    from ._queue import Queue

SemaphoreUse: TypeAlias = Semaphore | tuple[Semaphore, int | None]

_NONE: Mapping[Any, int] = MappingProxyType({})


class Lane(Resource):
    """Each user of a queue has a lane of its own, so that closing it leaves nothing on the device.

    Callers hold the device's lock to submit.
    """

    @creation
    def __init__(self, queue: Queue, label: str, *, shared: bool = False) -> None:
        self.queue = queue
        self.core = core = queue._core
        with core.child("VkCommandPool", label) as record:
            self.timeline = own_timeline(queue.device, record, label, twin=shared)
            self.pools = CommandPools(core, record, queue.family, self.timeline)
        self._record = record
        self._uses = record.uses
        self.access = 0
        """The `Access` bits of the steps since the last barrier on all memory, for whoever plans its barriers."""
        self._batches: dict[object, SubmitInfo] = {}
        self._submit = core.fn.vkQueueSubmit

    def submit(
        self, commands: Sequence[Raw], waits: Mapping[Any, int], share: bool = False, signals: Mapping[Any, int] = _NONE
    ) -> Point:
        """Enqueue command buffers after `waits`, and signal the timeline's next value, then `signals`.

        Both map a `Timeline` or a `Semaphore` to a value. With `share`, CUDA can wait for the point too.
        """
        shape = (len(commands), len(waits), share, len(signals))
        batch = self._batches.get(shape) or self._batches.setdefault(shape, self.new_batch(*shape))
        batch.load(commands, waits, signals)
        self.send(batch, self.timeline.submitted + 1)
        return self.timeline, self.timeline.submitted

    def new_batch(self, commands: int, waits: int, share: bool, signals: int = 0) -> SubmitInfo:
        """Room for a submission of that shape."""
        own = [self.timeline, *([self.timeline.twin] if share and self.timeline.twin else [])]
        return SubmitInfo(self.queue._raw, commands, waits, own, signals)

    def send(self, batch: SubmitInfo, value: int) -> None:
        """Enqueue a batch as it stands, to signal `value`, which is the timeline's next."""
        timeline = self.timeline
        batch.signal_values[0] = batch.signal_values[batch.last_own] = value
        # Noted just before the call, so that an interrupt finds either both done or neither.
        if self.core.queue_lock is None:
            timeline.submitted = self._uses[timeline] = value
            result = self._submit(*batch.arguments)
        else:
            with self.core.queue_lock:
                timeline.submitted = self._uses[timeline] = value
                result = self._submit(*batch.arguments)
        if result:
            timeline.submitted = self._uses[timeline] = value - 1
            self.core.check(result, "vkQueueSubmit")

    def submit_with(
        self,
        cmd: Raw | None,
        after: Mapping[Any, int],
        waits: Sequence[SemaphoreUse],
        signals: Sequence[SemaphoreUse],
    ) -> Point:
        """As `submit`, with the user's semaphores, which are checked first and kept until the work is done."""
        waiting, signalling = self._unpack(waits), self._unpack(signals)
        with holding(*waiting, *signalling):
            wait_values = {semaphore: semaphore._check_wait(value) for semaphore, value in waiting.items()}
            signal_values = {semaphore: semaphore._check_signal(value) for semaphore, value in signalling.items()}
            before = self.timeline.submitted

            def note() -> None:
                for signalled, values in ((False, wait_values), (True, signal_values)):
                    for semaphore, value in values.items():
                        semaphore._note(value, signalled=signalled)
                        semaphore._record.uses[self.timeline] = before + 1

            try:
                point = self.submit([cmd] if cmd else [], {**after, **wait_values}, True, signal_values)
                note()
            except BaseException:
                if self.timeline.submitted != before:
                    note()
                raise
        return point

    def _unpack(self, uses: Sequence[SemaphoreUse]) -> dict[Semaphore, int | None]:
        unpacked: dict[Semaphore, int | None] = {}
        for use in uses if isinstance(uses, Iterable) else [uses]:
            semaphore, value = use if isinstance(use, tuple) and len(use) == 2 else (use, None)
            if not isinstance(semaphore, Semaphore):
                raise ArgumentError(f"expected a binary semaphore or (timeline semaphore, value), not {show(use)}")
            if semaphore._core is not self.core:
                raise ArgumentError(f"{semaphore._name()} belongs to another device")
            if semaphore in unpacked:
                raise ArgumentError(f"{semaphore._name()} is named twice")
            unpacked[semaphore] = value
        return unpacked


class SubmitInfo:
    """A VkSubmitInfo of one shape, built once and overwritten for each submission. Its first signals are the lane's."""

    def __init__(self, queue: Raw, commands: int, waits: int, own: Sequence[Timeline], signals: int) -> None:
        make, signals = vk.ffi.new, len(own) + signals
        self.last_own = len(own) - 1
        self.commands = make("VkCommandBuffer[]", commands)
        self.waits, self.wait_values = make("VkSemaphore[]", waits), make("uint64_t[]", waits)
        self.signals, self.signal_values = make("VkSemaphore[]", signals), make("uint64_t[]", signals)
        self.signals[0 : len(own)] = [timeline._raw for timeline in own]
        values = new(
            "VkTimelineSemaphoreSubmitInfo",
            waitSemaphoreValueCount=waits,
            pWaitSemaphoreValues=self.wait_values,
            signalSemaphoreValueCount=signals,
            pSignalSemaphoreValues=self.signal_values,
        )
        info = new(
            "VkSubmitInfo",
            pNext=values,
            waitSemaphoreCount=waits,
            pWaitSemaphores=self.waits,
            pWaitDstStageMask=[vk.PIPELINE_STAGE_ALL_COMMANDS_BIT] * waits,
            commandBufferCount=commands,
            pCommandBuffers=self.commands,
            signalSemaphoreCount=signals,
            pSignalSemaphores=self.signals,
        )
        self.arguments = (queue, 1, info, vk.NULL)

    def load(self, commands: Sequence[Raw], waits: Mapping[Any, int], signals: Mapping[Any, int] = _NONE) -> None:
        """Fill it in. `waits` and `signals` map a `Timeline` or a `Semaphore` to a value."""
        self.commands[0 : len(commands)] = commands
        if waits:
            for index, (awaited, value) in enumerate(waits.items()):
                self.waits[index], self.wait_values[index] = awaited._raw, value
        if signals:
            for index, (signalled, value) in enumerate(signals.items(), self.last_own + 1):
                self.signals[index], self.signal_values[index] = signalled._raw, value
