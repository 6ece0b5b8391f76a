"""One signaller on a queue: its timeline, its command buffers and its submissions."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, TypeAlias

from .._errors import ArgumentError, DriverError
from .._lifetime import Resource, holding
from ._api import Raw, new, vk
from ._semaphore import Semaphore, own_timeline
from ._timeline import Point, Timeline

if TYPE_CHECKING:
    from ._queue import Queue

SemaphoreUse: TypeAlias = Semaphore | tuple[Semaphore, int | None]

_PILE = 8
_NONE: Mapping[Any, int] = MappingProxyType({})


class Lane(Resource):
    """Each user of a queue has a lane of its own, so that closing it leaves nothing on the device.

    Callers hold the device's lock for every method.
    """

    def __init__(self, queue: Queue, label: str, *, shared: bool = False) -> None:
        self.queue = queue
        self.core = core = queue._core
        with core.child("VkCommandPool", label) as record:
            self.timeline = own_timeline(queue.device, record, label, twin=shared)
            flags = vk.COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT
            info = new("VkCommandPoolCreateInfo", flags=flags, queueFamilyIndex=queue.family)
            self._pool = core.create(record, "CommandPool", info)
        self._record = record
        self._guard = core.lock
        self._uses = record.uses

        self.spare: deque[tuple[int, Raw]] = deque()
        """Command buffers, each free again once the timeline reaches its value. Anyone may append."""
        self._once = new("VkCommandBufferBeginInfo", flags=vk.COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT)
        self._again = new("VkCommandBufferBeginInfo", flags=vk.COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT)
        self._batches: dict[object, _Batch] = {}
        self._submit = core.fn.vkQueueSubmit

    def begin(self, *, once: bool) -> Raw:
        """A command buffer, ready to record into. Return it through `spare`."""
        spare, timeline = self.spare, self.timeline
        # Asking the driver only once several have piled up lets one answer free them all.
        if len(spare) >= _PILE:
            timeline._has_reached(spare[0][0])
        cmd = spare.popleft()[1] if spare and spare[0][0] <= timeline._reached else self._allocate()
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
        # Taken before the call: an interrupt just after it must not let the value be signalled twice.
        timeline.submitted = value = timeline.submitted + 1
        batch.signal_values[0] = batch.signal_values[batch.own - 1] = value
        if self.core.queue_lock is None:
            result = self._submit(*batch.arguments)
        else:
            with self.core.queue_lock:
                result = self._submit(*batch.arguments)
        if result:
            timeline.submitted = value - 1
            self.core.check(result, "vkQueueSubmit")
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
            point = self.submit([cmd] if cmd else [], dict([*after.items(), *wait_values.items()]), True, signal_values)
            for signalled, values in ((False, wait_values), (True, signal_values)):
                for semaphore, value in values.items():
                    semaphore._note(value, signalled=signalled)
                    semaphore._record.uses[self.timeline] = point[1]
        return point

    def settle(self, before: int, cause: BaseException) -> Point | None:
        """After an interrupt around a submit, return a point that follows it whether or not it was enqueued."""
        if isinstance(cause, DriverError) or self.timeline.submitted == before:
            return None
        return self.submit([], {}, True)

    def _unpack(self, uses: Sequence[SemaphoreUse]) -> dict[Semaphore, int | None]:
        unpacked: dict[Semaphore, int | None] = {}
        for use in uses if isinstance(uses, Iterable) else [uses]:
            semaphore, value = use if isinstance(use, tuple) and len(use) == 2 else (use, None)
            if not isinstance(semaphore, Semaphore):
                raise ArgumentError(f"expected a binary semaphore or a (timeline semaphore, value) pair, not {use!r}")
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

    def _allocate(self) -> Raw:
        out = vk.ffi.new("VkCommandBuffer *")
        info = new("VkCommandBufferAllocateInfo", commandPool=self._pool, commandBufferCount=1)
        self.core.call("vkAllocateCommandBuffers", info, out)
        return out[0]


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
