"""One signaller on a queue: its timeline, its command buffers and its submissions."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, TypeAlias

from .._errors import ArgumentError, show
from .._lifetime import Resource, creation, holding
from ._api import Raw, new, vk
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
        self._batches: dict[object, _Batch] = {}
        self._submit = core.fn.vkQueueSubmit

    def submit(
        self, commands: Sequence[Raw], waits: Mapping[Any, int], share: bool = False, signals: Mapping[Any, int] = _NONE
    ) -> Point:
        """Enqueue command buffers after `waits`, and signal the timeline's next value, then `signals`.

        Both map a `Timeline` or a `Semaphore` to a value. With `share`, CUDA can wait for the point too.
        """
        timeline = self.timeline
        shape = (len(commands), len(waits), share, len(signals))
        batch = self._batches.get(shape) or self._new_batch(shape)
        batch.commands[0 : shape[0]] = commands
        index = 0
        for awaited, value in waits.items():
            batch.waits[index], batch.wait_values[index] = awaited._raw, value
            index += 1  # noqa: SIM113 (enumerate costs a tenth of this method)
        if signals:
            for index, (signalled, value) in enumerate(signals.items(), batch.own):
                batch.signals[index], batch.signal_values[index] = signalled._raw, value
        value = batch.signal_values[0] = batch.signal_values[batch.own - 1] = timeline.submitted + 1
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
        return timeline, value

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

    def _new_batch(self, shape: tuple[int, int, bool, int]) -> _Batch:
        commands, waits, share, signals = shape
        own = [self.timeline, *([self.timeline.twin] if share and self.timeline.twin else [])]
        batch = self._batches[shape] = _Batch(self.queue._raw, commands, waits, own, signals)
        return batch


class _Batch:
    """A VkSubmitInfo of one shape, built once and overwritten for each submission. Its first signals are the lane's."""

    def __init__(self, queue: Raw, commands: int, waits: int, own: Sequence[Timeline], signals: int) -> None:
        make, signals = vk.ffi.new, len(own) + signals
        self.own = len(own)
        self.commands = make("VkCommandBuffer[]", commands)
        self.waits, self.wait_values = make("VkSemaphore[]", waits), make("uint64_t[]", waits)
        self.signals, self.signal_values = make("VkSemaphore[]", signals), make("uint64_t[]", signals)
        self.signals[0 : self.own] = [timeline._raw for timeline in own]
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
