"""One signaller on a queue: its timeline, its command buffers and its submissions."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from .._errors import ArgumentError, DriverError
from .._lifetime import Resource, holding
from ._api import Raw, new, vk
from ._semaphore import Semaphore, TimelineSemaphore
from ._timeline import Point, Timeline

if TYPE_CHECKING:
    from ._queue import Queue

SemaphoreUse: TypeAlias = Semaphore | tuple[Semaphore, int | None]


class Lane(Resource):
    """Each user of a queue has a lane of its own, so that closing it leaves nothing on the device.

    Callers hold the device's lock for every method.
    """

    def __init__(self, queue: Queue, label: str, *, exportable: bool = False) -> None:
        self.queue = queue
        self.core = core = queue._core
        with (
            TimelineSemaphore(queue.device, exportable=exportable, label=label) as semaphore,
            core.child("VkCommandPool", label, needs=[semaphore]) as record,
        ):
            flags = vk.COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT
            info = new("VkCommandPoolCreateInfo", flags=flags, queueFamilyIndex=queue.family)
            self._pool = core.create(record, "CommandPool", info)
        self._record = record
        self._guard = core.lock
        self.timeline = timeline = semaphore._timeline
        self._uses = record.uses
        if not core.borrowed:
            record.at_exit = timeline.drain

        self.spare: deque[tuple[int, Raw]] = deque()
        """Command buffers, each free again once the timeline reaches its value. Anyone may append."""
        self._once = new("VkCommandBufferBeginInfo", flags=vk.COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT)
        self._again = new("VkCommandBufferBeginInfo", flags=vk.COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT)
        self._batch = _Batch(timeline._raw, 4)

    def begin(self, *, once: bool) -> Raw:
        """A command buffer, ready to record into. Return it through `spare`."""
        spare = self.spare
        cmd = spare.popleft()[1] if spare and self.timeline._has_reached(spare[0][0]) else self._allocate()
        if result := self.core.fn.vkBeginCommandBuffer(cmd, self._once if once else self._again):
            self.discard(cmd)
            self.core.check(result, "vkBeginCommandBuffer")
        return cmd

    def end(self, cmd: Raw) -> None:
        """Finish recording. After an error, the caller discards the command buffer."""
        if result := self.core.fn.vkEndCommandBuffer(cmd):
            self.core.check(result, "vkEndCommandBuffer")
        if self.core.messages:
            self.core.raise_messages()

    def discard(self, cmd: Raw) -> None:
        """Free a command buffer that is not in flight."""
        self.core.fn.vkFreeCommandBuffers(self.core.raw, self._pool, 1, [cmd])

    def trim(self) -> None:
        """Free the command buffers that are idle."""
        while self.spare and self.timeline._has_reached(self.spare[0][0]):
            self.discard(self.spare.popleft()[1])

    def submit(self, cmd: Raw | None, waits: Mapping[Any, int], signals: Sequence[tuple[Any, int]] = ()) -> Point:
        """Enqueue a command buffer after `waits`, and signal the timeline's next value, then `signals`.

        Both name a `Timeline` or a `Semaphore`, with a value.
        """
        batch, timeline = self._batch, self.timeline
        if waits or signals or batch.dirty or cmd is None:
            batch = self._batch = batch.prepare(cmd, waits, signals)
        batch.commands[0] = cmd or vk.NULL
        # Taken before the call: an interrupt just after it must not let the value be signalled twice.
        batch.signal_values[0] = timeline.submitted = value = timeline.submitted + 1
        core = self.core
        if core.queue_lock is None:
            result = core.fn.vkQueueSubmit(self.queue._raw, 1, batch.info, vk.NULL)
        else:
            with core.queue_lock:
                result = core.fn.vkQueueSubmit(self.queue._raw, 1, batch.info, vk.NULL)
        if result:
            timeline.submitted = value - 1
            core.check(result, "vkQueueSubmit")
        self._uses[timeline] = value
        return timeline, value

    def submit_with(
        self,
        cmd: Raw | None,
        after: Mapping[Timeline, int],
        waits: Sequence[SemaphoreUse],
        signals: Sequence[SemaphoreUse],
    ) -> Point:
        """As `submit`, with the user's semaphores, which are checked first and kept until the work is done."""
        waiting, signalling = self._unpack(waits), self._unpack(signals)
        with holding(*waiting, *signalling):
            wait_values = {semaphore: semaphore._check_wait(value) for semaphore, value in waiting.items()}
            signal_values = {semaphore: semaphore._check_signal(value) for semaphore, value in signalling.items()}
            point = self.submit(cmd, dict([*after.items(), *wait_values.items()]), list(signal_values.items()))
            for signalled, values in ((False, wait_values), (True, signal_values)):
                for semaphore, value in values.items():
                    semaphore._note(value, signalled=signalled)
                    semaphore._record.uses[self.timeline] = point[1]
        return point

    def settle(self, before: int, cause: BaseException) -> Point | None:
        """After an interrupt around a submit, return a point that follows it whether or not it was enqueued."""
        if isinstance(cause, DriverError) or self.timeline.submitted == before:
            return None
        return self.submit(None, {})

    def _unpack(self, uses: Sequence[SemaphoreUse]) -> dict[Semaphore, int | None]:
        unpacked: dict[Semaphore, int | None] = {}
        for use in uses:
            semaphore, value = use if isinstance(use, tuple) and len(use) == 2 else (use, None)
            if not isinstance(semaphore, Semaphore):
                raise ArgumentError(f"expected a binary semaphore or a (timeline semaphore, value) pair, not {use!r}")
            if semaphore._core is not self.core:
                raise ArgumentError(f"{semaphore._name()} belongs to another device")
            if semaphore in unpacked:
                raise ArgumentError(f"{semaphore._name()} is named twice")
            unpacked[semaphore] = value
        return unpacked

    def _allocate(self) -> Raw:
        out = vk.ffi.new("VkCommandBuffer *")
        info = new("VkCommandBufferAllocateInfo", commandPool=self._pool, commandBufferCount=1)
        self.core.call("vkAllocateCommandBuffers", info, out)
        return out[0]


class _Batch:
    """A VkSubmitInfo built once and overwritten for each submission. Its first signal is the lane's own."""

    def __init__(self, own: Raw, capacity: int) -> None:
        make = vk.ffi.new
        self.capacity = capacity
        self.dirty = True
        self.commands = make("VkCommandBuffer[1]")
        self.wait_semaphores = make("VkSemaphore[]", capacity)
        self.wait_values = make("uint64_t[]", capacity)
        self.signal_semaphores = make("VkSemaphore[]", capacity + 1)
        self.signal_values = make("uint64_t[]", capacity + 1)
        self.signal_semaphores[0] = own
        self.counts = (-1, -1, -1)
        self.values = new(
            "VkTimelineSemaphoreSubmitInfo",
            pWaitSemaphoreValues=self.wait_values,
            pSignalSemaphoreValues=self.signal_values,
        )
        self.info = new(
            "VkSubmitInfo",
            pNext=self.values,
            pWaitSemaphores=self.wait_semaphores,
            pWaitDstStageMask=[vk.PIPELINE_STAGE_ALL_COMMANDS_BIT] * capacity,
            pCommandBuffers=self.commands,
            pSignalSemaphores=self.signal_semaphores,
        )

    def prepare(self, cmd: Raw | None, waits: Mapping[Any, int], signals: Sequence[tuple[Any, int]]) -> _Batch:
        counts = (len(waits), len(signals) + 1, int(cmd is not None))
        if counts != self.counts:
            if max(counts) > self.capacity:
                return _Batch(self.signal_semaphores[0], 2 * max(counts)).prepare(cmd, waits, signals)
            self.info.waitSemaphoreCount = self.values.waitSemaphoreValueCount = counts[0]
            self.info.signalSemaphoreCount = self.values.signalSemaphoreValueCount = counts[1]
            self.info.commandBufferCount = counts[2]
            self.counts = counts
            self.dirty = counts != (0, 1, 1)
        for index, (awaited, value) in enumerate(waits.items()):
            self.wait_semaphores[index] = awaited._raw
            self.wait_values[index] = value
        for index, (signalled, value) in enumerate(signals, 1):
            self.signal_semaphores[index] = signalled._raw
            self.signal_values[index] = value
        return self
