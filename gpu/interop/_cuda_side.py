"""CUDA's view of a bridge: imported memory and timelines, and a timeline of its own for each stream."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from .._errors import ContextLostError, VulkanError
from .._handles import exported, native_kind
from .._lifetime import Record, Resource, lock
from ..vk._external import export_handle
from ..vk._memory import Memory
from ..vk._semaphore import TimelineSemaphore
from ..vk._timeline import Timeline

if TYPE_CHECKING:
    from ..cuda import Context, ExternalMemory, ExternalSemaphore, Function
    from ..cuda._native import Native
    from ..vk import Device

_MAX_STREAM_TIMELINES = 32


class CudaSide(Resource):
    """Callers hold the bridge's lock, except for `import_memory`."""

    def __init__(self, device: Device, context: Context) -> None:
        self.context = context
        self._device = device
        self._imports: dict[Timeline, ExternalSemaphore] = {}
        self._by_stream: dict[int, Timeline] = {}
        self.strided_copy: Function | None = None
        with Record("CUDA side of a bridge", needs=[context]) as record, context.stream(label="bridge") as stream:
            record.need(stream)
            self.stream = stream.handle
            """Where recorded launches on the stream route go."""
        self._record = record

    def import_memory(self, memory: Memory, handle: int | None = None) -> ExternalMemory:
        """Show Vulkan memory to CUDA, through `handle` or a new export. The import keeps the memory alive."""
        if handle is None:
            with exported(memory.export(), native_kind()) as handle:
                return self.import_memory(memory, handle)
        imported = self.context.import_memory(
            handle, memory.size, dedicated=memory.dedicated, label=memory.record.label
        )
        imported._record.need(memory.record)
        return imported

    def semaphore(self, timeline: Timeline) -> ExternalSemaphore:
        """CUDA's import of a timeline."""
        imported = self._imports.get(timeline)
        if imported is None:
            with exported(export_handle(timeline.core, "Semaphore", timeline._raw), native_kind()) as handle:
                imported = self.context.import_semaphore(handle, label=timeline.record.label)
            imported._record.need(timeline.record)
            self._record.own(imported)
            self._imports[timeline] = imported
        return imported

    def timeline(self, stream: int) -> Timeline:
        """The timeline that `stream` signals. Two streams never share one, since they could signal out of order."""
        identity = self.context._stream_id(stream)  # handles are reused, ids are not
        timeline = self._by_stream.get(identity)
        if timeline is None:
            timeline = self._by_stream[identity] = self._idle_timeline() or self._new_timeline()
        return timeline

    def timelines(self) -> list[Timeline]:
        """Every stream's timeline."""
        return list(self._by_stream.values())

    def abandon_if_lost(self) -> None:
        """Signal what a lost context never will, so that Vulkan's queues can drain."""
        try:
            _check_healthy(self.context._native, self.stream)
        except ContextLostError:
            for timeline in self.timelines():
                if not timeline._has_reached(timeline.submitted):
                    with suppress(VulkanError):  # the device may be lost too, or the signal have come after all
                        timeline.signal(timeline.submitted)

    def watcher(self) -> Callable[[], None]:
        """A check for long host waits, which a lost context would otherwise leave waiting for ever."""
        return partial(_check_healthy, self.context._native, self.stream, self._record)

    def _idle_timeline(self) -> Timeline | None:
        """Take over a timeline with nothing pending, so that short-lived streams do not pile semaphores up."""
        if len(self._by_stream) >= _MAX_STREAM_TIMELINES:
            for identity, timeline in self._by_stream.items():
                if timeline._has_reached(timeline.submitted):
                    return self._by_stream.pop(identity)
        return None

    def _new_timeline(self) -> Timeline:
        with TimelineSemaphore(self._device, exportable=True, label="CUDA stream") as semaphore:
            self.semaphore(semaphore._timeline)
        semaphore._timeline.watch = self.watcher()
        return semaphore._timeline


def _check_healthy(native: Native, stream: int, owner: Record | None = None) -> None:
    with lock:  # which keeps the stream from being destroyed meanwhile
        if owner is None or owner.owned:
            with native.bound():
                native.stream_done(stream)  # a query reports a sticky error, which the context's id does not
