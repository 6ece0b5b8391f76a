"""CUDA as a bridge's far side: imported memory and timelines, and streams that wait for them and signal them."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from threading import get_ident
from typing import TYPE_CHECKING, Self

from ... import _dlpack
from ..._errors import ArgumentError, ContextLostError, VulkanError
from ..._handles import exported, native_kind
from ..._lifetime import Record, Resource, creation
from ..._waiting import Deadline
from ...cuda._context import parent_of
from ...vk.driver._external import export_handle
from ...vk.memory._allocation import Memory
from ...vk.queues._semaphore import TimelineSemaphore, timeline_of
from ...vk.queues._timeline import Point, Timeline
from ...work._plan import waits_for
from ._queues import Queues
from ._track import Claim, Track

if TYPE_CHECKING:
    from ...cuda import Context, ExternalMemory, ExternalSemaphore, Function
    from ...cuda._native import Native

_CAPTURE = "a hand-off cannot be captured in a CUDA graph, whose replays would repeat its semaphore values"
_MAX_STREAM_TIMELINES = 32


class CudaSide(Resource):
    """See `FarSide`. Any CUDA call blocks when its stream is full, so none is made under the ordering lock."""

    name = "CUDA stream"
    on_host, imports = False, True

    @creation
    def __init__(self, queues: Queues, context: Context) -> None:
        self.context = context
        self.ordinal: int | None = context.device.ordinal
        self.parent = parent_of(context)
        self.native = self.parent.native
        self.scope: Record | None = self.parent.record
        self.check, self.stream = self.native.check_alive, self.parent.stream
        self.functions: dict[object, Function] = {}
        """The library's own kernels, once built."""
        self._device, self._lock, self._timelines = queues.device, queues.core.lock, queues.timelines
        self._semaphores: dict[Timeline, ExternalSemaphore] = {}
        self._signallers: dict[tuple[int, int], Timeline] = {}
        """A timeline for each pair of a stream's id and a thread. Two that shared one could signal out of order."""
        self._record = record = Record("CUDA side of a bridge", needs=[context])
        with self.native.bound():
            self._legacy_stream = self.native.stream_id(0)
        self._watch = partial(_check_healthy, self.native, self._new_stream(), record)
        self.idle_streams = [self._new_stream()]
        """Streams for recorded launches. Each submit takes one for itself, so a full stream blocks no other submit."""
        for timeline in queues.timelines.of_queues:
            self._share(timeline)
            timeline.watch = self._watch
        queues._record.own(self)

    def cuda(self) -> Self:
        return self

    def dlpack_device(self) -> tuple[int, int]:
        return _dlpack.CUDA, self.context.device.ordinal

    def take_stream(self) -> int:
        """A stream of the bridge's own. Append it to `idle_streams` afterwards."""
        try:
            return self.idle_streams.pop()
        except IndexError:
            return self._new_stream()

    def begin_use(self, claim: Claim, tracks: Sequence[Track], stream: int | None, timeout: float | None) -> None:
        native = self.native
        assert stream is not None
        if (pushed := native.enter_unless_capturing(stream)) is None:
            raise ArgumentError(_CAPTURE)
        try:
            claim.ticket = key = native.stream_id(stream) if stream else self._legacy_stream, claim.thread
            for other, value in waits_for(tracks, self._signallers.get(key) or self._new_signaller(key)).items():
                (self._semaphores.get(other) or self._share(other))._wait(stream, value)
        finally:
            if pushed:
                native.leave(pushed)

    def end_use(self, claim: Claim) -> Point:
        native, stream = self.native, claim.stream
        assert stream is not None
        key = claim.ticket[0], get_ident()
        if (pushed := native.enter_unless_capturing(stream)) is None:
            raise ArgumentError(f"{_CAPTURE}: end the capture inside the block")
        try:
            while True:
                with self._lock:
                    if (timeline := self._signallers.get(key)) is not None:
                        timeline.taken = value = timeline.taken + 1
                        break
                self._new_signaller(key)  # another thread or stream has taken over our timeline
            self._semaphores[timeline]._signal(stream, value)
            timeline.submitted = value
            return timeline, value
        finally:
            if pushed:
                native.leave(pushed)

    def synchronize(self, deadline: Deadline) -> None:
        self.native.synchronize(deadline.left)

    def abandon_if_lost(self) -> None:
        try:
            self._watch()
        except ContextLostError:
            for timeline in self._timelines.of_streams:
                if not timeline.has_reached(timeline.submitted):
                    with suppress(VulkanError):  # the device may be lost too, or the signal have come after all
                        timeline.signal(timeline.submitted)

    def import_memory(self, memory: Memory, handle: int | None = None) -> ExternalMemory:
        """Show Vulkan memory to CUDA, through `handle` or a new export. The import keeps the memory alive."""
        if handle is None:
            with exported(memory.export(), native_kind()) as handle:
                return self.import_memory(memory, handle)
        label = memory.record.label
        imported = self.context.import_memory(handle, memory.size, dedicated=memory.dedicated, label=label)
        imported._record.need(memory.record)
        return imported

    @creation
    def _new_stream(self) -> int:
        with self.context.stream(label="bridge") as stream:
            self._record.need(stream)
            return stream.handle

    @creation
    def _share(self, timeline: Timeline) -> ExternalSemaphore:
        """Import a timeline into CUDA, through its exportable twin if it has one."""
        source = timeline.twin or timeline
        with exported(export_handle(source.core, "Semaphore", source.raw, source.record), native_kind()) as handle:
            imported = self.context.import_semaphore(handle, label=source.record.label)
        imported._record.need(source.record)
        self._record.own(imported)
        self._semaphores[timeline] = imported
        return imported

    @creation
    def _new_signaller(self, key: tuple[int, int]) -> Timeline:
        """A timeline for a stream and thread.

        An idle one is taken over if it is the same stream's, or if there are too many. So neither a pool of threads nor
        short-lived streams pile up semaphores.
        """
        with self._lock:
            full = len(self._signallers) >= _MAX_STREAM_TIMELINES
            for other, timeline in self._signallers.items():
                if (full or other[0] == key[0]) and timeline.has_reached(timeline.taken):
                    del self._signallers[other]
                    self._signallers[key] = timeline
                    return timeline
        with TimelineSemaphore(self._device, exportable=True, label=self.name) as semaphore:
            self._share(timeline := timeline_of(semaphore))
        timeline.watch, timeline.upstream = self._watch, self._timelines.of_queues
        with self._lock:
            self._timelines.of_streams.append(timeline)
            self._signallers[key] = timeline
        return timeline


def _check_healthy(native: Native, idle_stream: int, owner: Record) -> None:
    """Raise if the context is lost. Long waits on the host call this, since they would otherwise never end."""
    owner.calls += 1
    try:
        if owner.owned:
            with native.bound():
                native.stream_done(idle_stream)  # a query reports a sticky error, which the context's id does not
    finally:
        owner.calls -= 1
