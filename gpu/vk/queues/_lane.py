"""One signaller on a queue: its timeline, its command buffers and its submissions."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, TypeAlias

from ..._errors import WaitTimeoutError
from ..._lifetime import Resource, check_open, collect, creation, holding, record_of
from ..._waiting import poll
from ...work._steps import Engine
from ..driver._api import Raw, new, vk
from ..driver._core import core_of
from ._pools import CommandPools
from ._semaphore import SemaphoreUse, SemaphoreUses, own_timeline
from ._timeline import Point, Submission, Timeline

if TYPE_CHECKING:
    from .._device import Device

Publish: TypeAlias = Callable[[Point], object]
"""Notes that a submission has been made, given the point at which it ends. It must bear being called twice."""

_NONE: Mapping[Any, int] = MappingProxyType({})
_LOCK_PATIENCE = 30.0
_PlainLock: Any = type(threading.Lock())


class NativeQueue:
    """A VkQueue, and the widest kind of work that it can run. `Queue` is its public face."""

    def __init__(self, device: Device, raw: Raw, family: int) -> None:
        self.device, self.raw, self.family = device, raw, family
        flags = core_of(device).physical.family_flags[family]
        self.engine = Engine.TRANSFER
        if flags & vk.QUEUE_COMPUTE_BIT:
            self.engine = Engine.GRAPHICS if flags & vk.QUEUE_GRAPHICS_BIT else Engine.COMPUTE
        self.name = f"{self.engine.name.lower()} queue"
        self.lane: Lane | None = None
        """The lane of the device's own command buffers, once there has been one."""

    def own_lane(self) -> Lane:
        """`lane`, which is made on first use."""
        with core_of(self.device).lock:
            check_open(self.device)
            if self.lane is None:
                lane = Lane(self, self.name)
                self.lane, record_of(lane).kept = lane, True
            return self.lane


class Lane(Resource):
    """Each user of a queue has a lane of its own, so that closing it leaves nothing on the device.

    Callers hold the device's lock to submit.
    """

    @creation
    def __init__(self, queue: NativeQueue, label: str, *, shared: bool = False) -> None:
        self.queue = queue
        self.core = core = core_of(queue.device)
        with core.child("VkCommandPool", label) as record:
            self.timeline = own_timeline(queue.device, record, label, twin=shared)
            self.pools = CommandPools(core, record, queue.family, self.timeline)
        self._record = record
        self._uses = record.uses
        self.access = 0
        """The `Access` bits of the steps since the last barrier on all memory, for whoever plans its barriers."""
        self._infos: dict[object, SubmitInfo] = {}
        self._submit = core.fn.vkQueueSubmit

    def submit(
        self,
        commands: Sequence[Raw],
        waits: Mapping[Any, int],
        share: bool = False,
        signals: Mapping[Any, int] = _NONE,
        publish: Publish = id,
    ) -> Point:
        """Enqueue command buffers after `waits`, and signal the timeline's next value, then `signals`.

        Both map what has a `raw` VkSemaphore to a value. With `share`, CUDA can wait for the point too.
        """
        shape = (len(commands), len(waits), share, len(signals))
        info = self._infos.get(shape) or self._infos.setdefault(shape, self.new_info(*shape))
        info.load(commands, waits, signals)
        return self.send(info, publish)

    def new_info(self, commands: int, waits: int, share: bool, signals: int = 0) -> SubmitInfo:
        """Room for a submission of that shape."""
        own = [self.timeline, *([self.timeline.twin] if share and self.timeline.twin else [])]
        return SubmitInfo(self.queue.raw, commands, waits, own, signals)

    def send(self, info: SubmitInfo, publish: Publish) -> Point:
        """Enqueue `info` as it stands. Every submission ends here.

        If the driver gets the work, `publish` runs to its end, wherever an interrupt lands. Otherwise it does not run.
        """
        timeline, lock = self.timeline, self.core.queue_lock
        point = timeline, (value := timeline.submitted + 1)
        info.signal_values[0] = info.signal_values[info.last_own] = value
        try:
            # No interrupt can come between an assignment and the call to C that follows it.
            if lock is None:
                timeline.submitted = self._uses[timeline] = value
                result = self._submit(*info.arguments)
            else:
                _await_release(lock)
                with lock:
                    timeline.submitted = self._uses[timeline] = value
                    result = self._submit(*info.arguments)
            if result:
                timeline.submitted = self._uses[timeline] = value - 1
                self.core.check(result, "vkQueueSubmit")
            publish(point)
        except BaseException:
            if timeline.submitted == value:
                publish(point)
            raise
        return point

    def submit_with(
        self,
        commands: Sequence[Raw],
        after: Mapping[Any, int],
        waits: Sequence[SemaphoreUse],
        signals: Sequence[SemaphoreUse],
        publish: Publish,
    ) -> Point:
        """As `submit`, with the user's semaphores, which are checked first and kept until the work is done."""
        uses = SemaphoreUses(self.core, waits, signals)
        with holding(*uses.semaphores):
            wait_values, signal_values = uses.check()

            def publish_all(point: Point) -> None:
                uses.note(point)
                publish(point)

            return self.submit(commands, {**after, **wait_values}, True, signal_values, publish_all)

    def submit_alone(
        self, commands: Sequence[Raw], keeper: Resource, waits: Sequence[SemaphoreUse], signals: Sequence[SemaphoreUse]
    ) -> Submission:
        """A submit with no bridge, which takes the device's lock itself. `keeper` lives until the work has ended."""
        collect()
        with holding(keeper), self.core.lock:
            self.core.check_not_lost()
            point = self.submit_with(commands, {}, waits, signals, lambda point: record_of(keeper).uses.update([point]))
        self.core.raise_messages()
        return Submission([point])


def _await_release(lock: Any) -> None:
    """Wait for a renderer's plain lock to be free, since taking it would hang if this thread has it already."""
    if type(lock) is _PlainLock and lock.locked() and not poll(lambda: not lock.locked(), _LOCK_PATIENCE, 0):
        raise WaitTimeoutError(
            f"the lock that from_handles was given has been held for {_LOCK_PATIENCE:g} s, so nothing can be "
            "submitted: release it before calling the library"
        )


class SubmitInfo:
    """A VkSubmitInfo of one shape, built once and overwritten for each submission. Its first signals are the lane's."""

    def __init__(self, queue: Raw, commands: int, waits: int, own: Sequence[Timeline], signals: int) -> None:
        make, signals = vk.ffi.new, len(own) + signals
        self.last_own = len(own) - 1
        self.commands = make("VkCommandBuffer[]", commands)
        self.waits, self.wait_values = make("VkSemaphore[]", waits), make("uint64_t[]", waits)
        self.signals, self.signal_values = make("VkSemaphore[]", signals), make("uint64_t[]", signals)
        self.signals[0 : len(own)] = [timeline.raw for timeline in own]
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
        """Fill it in. `waits` and `signals` are as for `Lane.submit`."""
        self.commands[0 : len(commands)] = commands
        if waits:
            for index, (awaited, value) in enumerate(waits.items()):
                self.waits[index], self.wait_values[index] = awaited.raw, value
        if signals:
            for index, (signalled, value) in enumerate(signals.items(), self.last_own + 1):
                self.signals[index], self.signal_values[index] = signalled.raw, value
